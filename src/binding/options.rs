//! The constructor's options, and those that a launch shares with it.

use std::path::PathBuf;

use super::input::Input;
use crate::budget::{Budget, floor_to_u64};
use crate::egress::{Destination, Egress, Network, Secret};
use crate::error::{Error, Result};
use crate::provider::native::MsbLocation;
use crate::provider::{BackendConfig, Machine, RegistryAuth, Source};
use crate::runtime::{MAX_OUTPUT_BYTES, Settings};

pub fn settings(options: &Input) -> Result<Settings> {
    let string = |key| options.get(key)?.optional(Input::string);
    let defaults = Settings::new(launch_defaults(options));
    options.get("logger")?.callback()?;
    options.get("onReclaimFailure")?.callback()?;
    Ok(Settings {
        home_dir: string("homeDir")?,
        replace_existing: options.get("replaceExisting")?.flag()?,
        name_prefix: string("namePrefix")?.unwrap_or_default(),
        run_state_dir: string("runStateDir")?.map_or(defaults.run_state_dir, |dir| {
            dir.trim_end_matches('/').to_owned()
        }),
        shell: string("shell")?.unwrap_or(defaults.shell),
        connect_timeout: budget(&options.get("connectTimeoutMs")?)?
            .unwrap_or(defaults.connect_timeout),
        lookup_timeout: budget(&options.get("lookupTimeoutMs")?)?
            .unwrap_or(defaults.lookup_timeout),
        list_page_size: (options.get("listPageSize")?.optional(Input::number)?)
            .unwrap_or(defaults.list_page_size),
        max_output_bytes: max_output_bytes(options)?,
        max_log_bytes: options.get("maxLogBytes")?.optional(Input::limit)?,
        files_as_user: options.get("filesAsUser")?.flag()?,
        launch_defaults: defaults.launch_defaults,
    })
}

pub fn queue_budget(options: &Input) -> Result<Budget> {
    Ok(budget(&options.get("backendQueueTimeoutMs")?)?.unwrap_or(Budget::from_ms(30_000.0)))
}

fn budget(ms: &Input) -> Result<Option<Budget>> {
    Ok(ms.optional(Input::number)?.map(Budget::from_ms))
}

pub fn max_output_bytes(options: &Input) -> Result<Option<usize>> {
    options.get("maxOutputBytes")?.optional(|limit| {
        let bytes = floor_to_u64(limit.number()?);
        if bytes == 0 {
            return Err(limit.invalid("must be 1 or more"));
        }
        Ok(usize::try_from(bytes).map_or(MAX_OUTPUT_BYTES, |bytes| bytes.min(MAX_OUTPUT_BYTES)))
    })
}

pub fn backend(backend: &Input) -> Result<BackendConfig> {
    if !backend.is_object() {
        return match backend.loose_string().as_deref() {
            Ok("local") => Ok(BackendConfig::Local),
            _ => Err(backend.invalid(
                r#"must be "local", { kind: "cloud", apiKey } or { kind: "cloud", profile }"#,
            )),
        };
    }
    if let Some(profile) = backend.get("profile")?.optional(Input::string)? {
        return Ok(BackendConfig::Profile(profile));
    }
    Ok(BackendConfig::Cloud {
        url: backend.get("url")?.optional(Input::string)?,
        api_key: backend.get("apiKey")?.string()?,
    })
}

/// A folder on this machine. Its path goes into records that other processes read.
pub fn home(home: &Input) -> Result<PathBuf> {
    let mut path = PathBuf::from(home.filled_string()?);
    if let (Ok(rest), Some(users_home)) = (path.strip_prefix("~"), std::env::home_dir()) {
        path = users_home.join(rest);
    }
    std::path::absolute(&path).map_err(|error| Error::host_io(&path, error))
}

pub fn msb(msb: &Input) -> Result<MsbLocation> {
    Ok(MsbLocation {
        packaged: msb.get("path")?.optional(Input::string)?.map(Into::into),
        install_command: msb
            .get("installCommand")?
            .optional(Input::string)?
            .unwrap_or_default(),
    })
}

fn launch_defaults(options: &Input) -> Result<(Source, Machine)> {
    let snapshot = options.get("snapshot")?;
    let source = if snapshot.is_truthy() {
        Source::Snapshot(snapshot.string()?)
    } else {
        Source::Image(options.get("image")?.string()?)
    };
    let mut machine = Machine {
        idle_timeout_seconds: seconds(&options.get("idleTimeoutSeconds")?)?,
        max_duration_seconds: seconds(&options.get("maxDurationSeconds")?)?,
        ..machine(options, options.get("homeDir")?.string().ok().as_deref())?
    };
    if let Some(auth) = &mut machine.registry_auth {
        auth.given_for = Some(source.clone());
    }
    Ok((source, machine))
}

/// A time that no sandbox will see the end of is no limit.
fn seconds(seconds: &Input) -> Result<Option<u32>> {
    if seconds
        .optional(Input::number)?
        .is_some_and(|seconds| seconds > f64::from(u32::MAX))
    {
        return Ok(None);
    }
    seconds.optional(Input::u32)
}

/// The settings that a launch may give too.
pub fn machine(options: &Input, home_dir: Option<&str>) -> Result<Machine> {
    let cpus = options
        .get("cpus")?
        .optional(|cpus| cpus.whole_number(u8::MAX.into()))?;
    Ok(Machine {
        cpus: cpus.and_then(|cpus| u8::try_from(cpus).ok()),
        memory_mib: options.get("memoryMiB")?.optional(Input::u32)?,
        disk_mib: options.get("diskMiB")?.optional(Input::u32)?,
        workdir: options
            .get("workdir")?
            .optional(|path| path.guest_path(|| home_dir.map(str::to_owned)))?,
        user: options.get("user")?.optional(Input::filled_string)?,
        registry_auth: options.get("registryAuth")?.optional(|auth| {
            Ok(RegistryAuth {
                username: auth.get("username")?.string()?,
                password: auth.get("password")?.string()?,
                given_for: None,
            })
        })?,
        egress: Egress {
            network: options.get("network")?.optional(network)?,
            secrets: options.get("secrets")?.optional(secrets)?,
        },
        ..Machine::default()
    })
}

fn network(network: &Input) -> Result<Network> {
    if network.loose_string().is_ok_and(|word| word == "none") {
        return Ok(Network::None);
    }
    if !network.is_object() || network.is_array() {
        return Err(network.invalid(r#"must be "none" or { allow: [...] }"#));
    }
    refuse_other_keys(network, &["allow"])?;
    let allowed = network.get("allow")?.list(|rule| {
        Destination::parse(&rule.string()?).ok_or_else(|| {
            rule.invalid("must be a domain, a suffix such as *.example.com or a CIDR, with no scheme, port or path")
        })
    })?;
    Ok(Network::Allow(allowed))
}

fn secrets(list: &Input) -> Result<Vec<Secret>> {
    let secrets = list.list(secret)?;
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = secrets.iter().find(|secret| !names.insert(&secret.env)) {
        return Err(list.invalid(format!("names the variable {} twice", twice.env)));
    }
    Ok(secrets)
}

fn secret(secret: &Input) -> Result<Secret> {
    refuse_other_keys(secret, &["env", "value", "hosts"])?;
    let (env, value, hosts) = (
        secret.get("env")?,
        secret.get("value")?,
        secret.get("hosts")?,
    );
    let secret = Secret {
        env: env.filled_string()?,
        value: value.filled_string()?,
        hosts: hosts.list(|host| {
            Destination::parse(&host.string()?)
                .filter(|host| !matches!(host, Destination::Cidr(_)))
                .ok_or_else(|| {
                    host.invalid("must be a domain or a suffix such as *.example.com, with no scheme, port or path")
                })
        })?,
    };
    if secret.env.contains('=') {
        return Err(env.invalid("must not contain \"=\""));
    }
    // It is pasted into HTTP headers, where a line break would end the header.
    if secret.value.contains(['\r', '\n']) {
        return Err(value.invalid("must not contain a line break"));
    }
    if secret.hosts.is_empty() {
        return Err(hosts.invalid("must name at least one host"));
    }
    Ok(secret)
}

/// A `deny` or a `ports` that was ignored would look like protection.
fn refuse_other_keys(object: &Input, known: &[&str]) -> Result<()> {
    for key in object.keys()? {
        let field = object.get(&key)?;
        if field.is_given() && !known.contains(&key.as_str()) {
            return Err(field.invalid(format!(
                "is not an option. Known here: {}",
                known.join(", ")
            )));
        }
    }
    Ok(())
}
