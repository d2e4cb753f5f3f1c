//! The constructor's options, and those that a launch shares with it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use napi::ValueType;
use relay_macros::{FromJs, Options};

use super::arguments::{GuestPath, STRINGS, expand_tilde, positive_time, starts_with_tilde};
use super::input::{FromJs, Given, Input, optional};
use super::unknown_options::OptionsOf;
use super::warnings;
use crate::budget::{Budget, floor_to_u64};
use crate::data::declare;
use crate::egress::{Destination, Egress, Network, Secret};
use crate::error::{Error, Result};
use crate::provider::injected::InjectedProvider;
use crate::provider::native::{self, MsbLocation};
use crate::provider::{
    BackendConfig, Machine, Mount, MountSource, Pairs, Provider, RegistryAuth, Source, Spawner,
    needs_native,
};
use crate::runtime::commands::MAX_OUTPUT_BYTES;
use crate::runtime::{Runtime, Settings};

pub const CONSTRUCTOR: (&str, &str) = ("runtime", "MicrosandboxRuntime");

inventory::submit!(OptionsOf {
    owner: CONSTRUCTOR,
    keys: RuntimeOptions::keys
});

#[derive(FromJs)]
pub struct Opening {
    options: Result<RuntimeOptions>,
    msb: Msb,
    pub is_injected: bool,
    pub has_logger: bool,
}

#[derive(FromJs)]
struct Msb {
    path: Option<String>,
    install_command: String,
}

#[derive(Options)]
struct RuntimeOptions {
    backend: Result<BackendConfig>,
    #[js(flatten)]
    launch: Result<LaunchDefaults>,
    /// Read by itself too, since a lookup needs it and no other setting of a launch.
    #[js(flatten)]
    egress: Result<EgressOptions>,
    #[js(read = optional(host_folder))]
    home: Option<PathBuf>,
    home_dir: Option<String>,
    replace_existing: bool,
    name_prefix: Option<String>,
    #[js(read = optional(run_state_dir))]
    run_state_dir: Option<String>,
    shell: Option<String>,
    connect_timeout_ms: Option<Budget>,
    lookup_timeout_ms: Option<Budget>,
    backend_queue_timeout_ms: Result<Option<Budget>>,
    list_page_size: Option<f64>,
    #[js(read = optional(max_output_bytes))]
    max_output_bytes: Option<usize>,
    #[js(read = optional(Input::limit))]
    max_log_bytes: Option<u64>,
    files_as_user: Option<bool>,
    _sdk: Given,
    #[js(read = hook)]
    _logger: Given,
    #[js(read = hook)]
    _on_reclaim_failure: Given,
}

#[derive(FromJs)]
struct LaunchDefaults {
    image: Result<Option<String>>,
    #[js(read = |name| name.is_truthy().then(|| name.string()).transpose())]
    snapshot: Option<String>,
    #[js(read = Input::env, ts = STRINGS)]
    env: Pairs,
    #[js(flatten)]
    machine: MachineOptions,
}

/// The settings that a launch may give too.
#[derive(FromJs)]
pub struct MachineOptions {
    cpus: Option<u8>,
    memory_mib: Option<u32>,
    disk_mib: Option<u32>,
    #[js(read = seconds)]
    idle_timeout_seconds: Option<u64>,
    #[js(read = seconds)]
    max_duration_seconds: Option<u64>,
    #[js(read = optional(positive_time))]
    lifetime_ms: Option<Duration>,
    workdir: Option<GuestPath>,
    #[js(read = optional(Input::filled_string))]
    user: Option<String>,
    registry_auth: Option<Login>,
    #[js(flatten)]
    egress: EgressOptions,
    #[js(read = optional(mounts))]
    mounts: Option<Vec<MountOptions>>,
}

#[derive(FromJs)]
struct EgressOptions {
    #[js(read = optional(network))]
    network: Option<Network>,
    #[js(read = optional(secrets))]
    secrets: Option<Vec<SecretOptions>>,
}

#[derive(FromJs)]
struct MountOptions {
    guest_path: GuestPath,
    #[js(read = optional(host_folder))]
    host_path: Option<PathBuf>,
    #[js(read = optional(volume_name))]
    volume: Option<String>,
    read_only: Option<bool>,
}

#[derive(FromJs)]
struct Login {
    username: String,
    password: String,
}

#[derive(FromJs)]
pub struct SecretOptions {
    #[js(read = secret_name)]
    env: String,
    #[js(read = secret_value)]
    value: String,
    #[js(read = secret_hosts, ts = "Array<string>")]
    hosts: Vec<Destination>,
}

#[derive(Options)]
struct CloudOptions {
    profile: Option<String>,
    url: Result<Option<String>>,
    api_key: Result<String>,
    _kind: Given,
}

impl Opening {
    pub fn runtime(
        self,
        inject: impl FnOnce(Budget) -> InjectedProvider,
        spawn: Spawner,
    ) -> Result<Arc<Runtime>> {
        let options = self.options?;
        let provider: Arc<dyn Provider> = match (self.is_injected, options.home) {
            (true, Some(_)) => return Err(needs_native("home")),
            (true, None) => Arc::new(inject(
                options
                    .backend_queue_timeout_ms?
                    .unwrap_or(Budget::from_ms(30_000.0)),
            )),
            (false, home) => {
                let msb = MsbLocation {
                    packaged: self.msb.path.map(Into::into),
                    install_command: self.msb.install_command,
                };
                native::provider(options.backend, msb, home)?
            }
        };
        let home_dir = options.home_dir.as_deref();
        let env = (options.launch.as_ref()).map(|launch| launch.env.clone());
        let env = env.unwrap_or_default();
        let defaults = Settings::new(options.launch.and_then(|launch| launch.resolve(home_dir)));
        let settings = Settings {
            home_dir: options.home_dir,
            replace_existing: options.replace_existing,
            name_prefix: options.name_prefix.unwrap_or_default(),
            run_state_dir: options.run_state_dir.unwrap_or(defaults.run_state_dir),
            shell: options.shell.unwrap_or(defaults.shell),
            connect_timeout: options
                .connect_timeout_ms
                .unwrap_or(defaults.connect_timeout),
            lookup_timeout: options.lookup_timeout_ms.unwrap_or(defaults.lookup_timeout),
            list_page_size: options.list_page_size.unwrap_or(defaults.list_page_size),
            max_output_bytes: options.max_output_bytes,
            max_log_bytes: options.max_log_bytes,
            files_as_user: options.files_as_user.unwrap_or(!self.is_injected),
            policy: options.egress.map(|egress| egress.resolve().digest()),
            launch_defaults: defaults.launch_defaults,
            env,
        };
        Ok(Runtime::new(settings, provider, spawn))
    }
}

impl LaunchDefaults {
    fn resolve(self, home_dir: Option<&str>) -> Result<(Source, Machine)> {
        let source = match self.snapshot {
            Some(snapshot) => Source::Snapshot(snapshot),
            None => Source::Image(self.image?.unwrap_or_default()),
        };
        let mut machine = self.machine.resolve(home_dir)?;
        if let Some(auth) = &mut machine.registry_auth {
            auth.given_for = Some(source.clone());
        }
        Ok((source, machine))
    }
}

impl EgressOptions {
    fn resolve(self) -> Egress {
        Egress {
            network: self.network,
            secrets: (self.secrets).map(|all| all.into_iter().map(Secret::from).collect()),
        }
    }
}

impl From<SecretOptions> for Secret {
    fn from(SecretOptions { env, value, hosts }: SecretOptions) -> Self {
        Self { env, value, hosts }
    }
}

impl MachineOptions {
    pub fn resolve(self, home_dir: Option<&str>) -> Result<Machine> {
        let auth = |Login { username, password }| RegistryAuth {
            username,
            password,
            given_for: None,
        };
        let mount = |options: MountOptions| {
            Ok(Mount {
                guest_path: options.guest_path.under(home_dir)?,
                is_read_only: options.read_only.unwrap_or(options.volume.is_none()),
                source: match options.volume {
                    Some(name) => MountSource::Volume(name),
                    None => MountSource::Host(options.host_path.unwrap_or_default()),
                },
            })
        };
        let mounts = self
            .mounts
            .map(|all| all.into_iter().map(mount).collect::<Result<_>>());
        Ok(Machine {
            mounts: mounts.transpose()?,
            cpus: self.cpus,
            memory_mib: self.memory_mib,
            disk_mib: self.disk_mib,
            workdir: self.workdir.map(|path| path.under(home_dir)).transpose()?,
            user: self.user,
            registry_auth: self.registry_auth.map(auth),
            egress: self.egress.resolve(),
            idle_timeout_seconds: self.idle_timeout_seconds,
            max_duration_seconds: self.max_duration_seconds,
            lifetime: self.lifetime_ms,
        })
    }
}

declare!(r#""none" | { allow: readonly string[] }"#: Network);
declare!(r#""local" | { kind: "cloud"; url?: string; apiKey?: string; profile?: string }"#: BackendConfig);

impl FromJs for BackendConfig {
    fn read(backend: &Input) -> Result<Self> {
        if backend.kind != ValueType::Object {
            return match backend.loose_string().as_deref() {
                Ok("local") => Ok(Self::Local),
                _ => Err(backend.invalid(
                    r#"must be "local", { kind: "cloud", apiKey } or { kind: "cloud", profile }"#,
                )),
            };
        }
        let cloud = CloudOptions::read(backend)?;
        Ok(match cloud.profile {
            Some(profile) => Self::Profile(profile),
            None => Self::Cloud {
                url: cloud.url?,
                api_key: cloud.api_key?,
            },
        })
    }
}

pub fn hook(hook: &Input) -> Result<Given> {
    if hook.is_given() && hook.kind != ValueType::Function {
        return Err(hook.invalid("must be a function"));
    }
    Given::read(hook)
}

fn run_state_dir(input: &Input) -> Result<String> {
    let folder = input.string()?;
    // To expand it would hide the records that other clients keep in a folder named `~`.
    if starts_with_tilde(&folder) {
        return Err(input.invalid(
            "starts with ~, which is not expanded here. Give an absolute path, or start with ./~ for a folder of that name",
        ));
    }
    Ok(folder.trim_end_matches('/').to_owned())
}

pub fn max_output_bytes(limit: &Input) -> Result<usize> {
    match usize::try_from(floor_to_u64(limit.number()?)) {
        Ok(0) => Err(limit.invalid("must be 1 or more")),
        bytes => Ok(bytes.unwrap_or(usize::MAX).min(MAX_OUTPUT_BYTES)),
    }
}

/// A folder on this machine. Its path goes into records that other processes read.
fn host_folder(folder: &Input) -> Result<PathBuf> {
    let path = expand_tilde(folder, folder.filled_string()?)?;
    std::path::absolute(&path).map_err(|error| Error::host_io(&path, error))
}

/// A time that no sandbox will see the end of is no limit, and lifts the runtime's.
fn seconds(seconds: &Input) -> Result<Option<u64>> {
    match seconds.number() {
        Ok(seconds) if seconds > f64::from(u32::MAX) => Ok(Some(u64::MAX)),
        _ => Ok(Option::<u32>::read(seconds)?.map(u64::from)),
    }
}

pub fn network(network: &Input) -> Result<Network> {
    if network.loose_string().is_ok_and(|word| word == "none") {
        return Ok(Network::None);
    }
    if network.kind != ValueType::Object || network.is_array() {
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

pub fn secrets(list: &Input) -> Result<Vec<SecretOptions>> {
    let secrets = list.list(|secret| {
        refuse_other_keys(secret, &SecretOptions::keys())?;
        SecretOptions::read(secret)
    })?;
    let mut names = HashSet::new();
    if let Some(twice) = secrets.iter().find(|secret| !names.insert(&secret.env)) {
        return Err(list.invalid(format!("names the variable {} twice", twice.env)));
    }
    Ok(secrets)
}

fn secret_name(input: &Input) -> Result<String> {
    let name = input.filled_string()?;
    if name.contains('=') {
        return Err(input.invalid("must not contain \"=\""));
    }
    warnings::env(input, &vec![(name.clone(), String::new())]);
    Ok(name)
}

/// It is pasted into HTTP headers, where a line break would end the header.
fn secret_value(input: &Input) -> Result<String> {
    let value = Some(input.filled_string()?).filter(|value| !value.contains(['\r', '\n']));
    value.ok_or_else(|| input.invalid("must not contain a line break"))
}

fn secret_hosts(input: &Input) -> Result<Vec<Destination>> {
    let hosts = input.list(|host| {
        let parsed = Destination::parse(&host.string()?);
        let problem =
            "must be a domain or a suffix such as *.example.com, with no scheme, port or path";
        parsed
            .filter(|host| !matches!(host, Destination::Cidr(_)))
            .ok_or_else(|| host.invalid(problem))
    })?;
    if hosts.is_empty() {
        return Err(input.invalid("must name at least one host"));
    }
    Ok(hosts)
}

fn mounts(list: &Input) -> Result<Vec<MountOptions>> {
    list.list(|mount| {
        refuse_other_keys(mount, &MountOptions::keys())?;
        let options = MountOptions::read(mount)?;
        if options.host_path.is_some() == options.volume.is_some() {
            return Err(mount.invalid("must have one of `hostPath` and `volume`"));
        }
        Ok(options)
    })
}

/// Locally it names a folder.
pub fn volume_name(input: &Input) -> Result<String> {
    let name = Some(input.string()?).filter(|name| native::is_valid_name(name));
    name.ok_or_else(|| {
        input.invalid("must be up to 128 letters, digits, dots, hyphens and underscores, the first a letter or a digit")
    })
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
