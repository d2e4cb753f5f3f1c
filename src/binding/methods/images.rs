//! `buildImage`, and the calls that list and remove what it has kept.

use std::path::PathBuf;
use std::sync::Arc;

use super::commands::{Text, on_output};
use super::launch::report_to_caller;
use super::prelude::*;
use crate::binding::options::network;
use crate::egress::{Egress, Network};
use crate::error::Error;
use crate::provider::native::registries::{Login, Reference, registry_of};
use crate::provider::{Machine, Pairs};
use crate::runtime::images::{BuildCacheInfo, BuiltImage, BuiltImageInfo, Request};

const DEFAULT_MAX_BYTES: u64 = 32 << 30;
/// Each goes to the builder as one argument or variable, of which Linux allows 128 KiB.
const MAX_VALUE_BYTES: usize = 120 << 10;

#[derive(Options)]
struct BuildImageOptions {
    #[js(read = host_path, ts = "string")]
    context: PathBuf,
    #[js(read = optional(Input::filled_string))]
    dockerfile: Option<String>,
    #[js(read = named_values, ts = "Record<string, string | undefined> | undefined")]
    args: Pairs,
    #[js(read = optional(Input::filled_string))]
    target: Option<String>,
    #[js(read = named_values, ts = "Record<string, string | undefined> | undefined")]
    build_secrets: Pairs,
    #[js(read = optional(tagged_image), ts = "string | undefined")]
    push: Option<Reference>,
    #[js(read = one_or_more, ts = "object | undefined")]
    registry_auth: Vec<LoginOptions>,
    pull: bool,
    no_cache: bool,
    #[js(read = optional(Input::filled_string))]
    cache_key: Option<String>,
    #[js(read = optional(Input::filled_string))]
    builder_image: Option<String>,
    cpus: Option<u8>,
    memory_mib: Option<u32>,
    disk_mib: Option<u32>,
    #[js(read = optional(network))]
    network: Option<Network>,
    #[js(read = optional(Input::limit))]
    max_bytes: Option<u64>,
    on_output: Option<Callback<Text>>,
    _signal: Given,
}

#[derive(FromJs)]
struct LoginOptions {
    username: String,
    password: String,
    #[js(read = optional(registry))]
    registry: Option<String>,
}

#[method]
async fn build_image(call: Call, options: BuildImageOptions) -> Result<BuiltImage> {
    let building = Box::pin(call.images.build(options.resolve()?));
    call.context.until_closed(building).await
}

#[method]
async fn list_built_images(call: Call) -> Result<Vec<BuiltImageInfo>> {
    call.images.list().await
}

#[method]
async fn remove_built_image(call: Call, image: String) -> Result<()> {
    call.images.remove(image).await
}

#[method]
async fn list_build_caches(call: Call) -> Result<Vec<BuildCacheInfo>> {
    call.images.list_caches().await
}

#[method]
async fn remove_build_cache(call: Call, cache_key: String) -> Result<()> {
    call.images.remove_cache(cache_key).await
}

impl BuildImageOptions {
    fn resolve(self) -> Result<Request> {
        let pushed_to = self
            .push
            .as_ref()
            .map(|to| to.resolve_registry().to_owned());
        // A Dockerfile must not be the one to choose who is sent a password.
        let login = |login: LoginOptions| {
            let problem = "is required without `push`, so that the login goes to no other registry";
            Ok(Login {
                registry: (login.registry.or(pushed_to.clone()))
                    .ok_or_else(|| Error::invalid("registryAuth.registry", problem))?,
                username: login.username,
                password: login.password,
            })
        };
        Ok(Request {
            logins: self
                .registry_auth
                .into_iter()
                .map(login)
                .collect::<Result<_>>()?,
            context: self.context,
            dockerfile: self.dockerfile.map(PathBuf::from),
            args: self.args,
            target: self.target.map(|stage| stage.to_ascii_lowercase()),
            secrets: self.build_secrets,
            push: self.push,
            pull: self.pull,
            no_cache: self.no_cache,
            cache_key: self.cache_key,
            builder_image: self.builder_image,
            machine: Machine {
                cpus: self.cpus,
                memory_mib: self.memory_mib,
                disk_mib: self.disk_mib,
                egress: Egress {
                    network: self.network,
                    secrets: None,
                },
                ..Machine::default()
            },
            max_bytes: self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            on_output: self
                .on_output
                .map(|callback| on_output([Some(("onOutput", callback)), None])),
            on_reclaim_failure: Arc::new(report_to_caller),
        })
    }
}

fn named_values(input: &Input) -> Result<Pairs> {
    let pairs = input.sparse_env()?;
    for (name, value) in &pairs {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
        let problem = match name.chars().all(is_plain) {
            false => "must be named with letters, digits, `_`, `-` and `.` alone",
            true if value.len() > MAX_VALUE_BYTES => "is over the limit of 120 KiB",
            true => continue,
        };
        return Err(input.get(name)?.invalid(problem));
    }
    Ok(pairs)
}

/// As Docker tells a registry from a user's name.
fn is_host(word: &str) -> bool {
    word.contains(['.', ':']) || word == "localhost"
}

/// With no registry in it, the name would publish the image on Docker Hub.
fn tagged_image(input: &Input) -> Result<Reference> {
    let text = input.string()?;
    let has_registry = (text.trim().split_once('/')).is_some_and(|(first, _)| is_host(first));
    let reference = text.trim().parse::<Reference>().ok();
    (reference.filter(|it| has_registry && it.digest().is_none())).ok_or_else(|| {
        input.invalid(
            r#"must be "registry/name:tag" in lower case, such as "docker.io/team/agent:3""#,
        )
    })
}

/// Docker's own settings write one as a URL.
fn registry(input: &Input) -> Result<String> {
    let text = input.string()?.trim().to_lowercase();
    let host = text
        .rsplit("://")
        .next()
        .and_then(|rest| rest.split('/').next());
    (host
        .filter(|host| is_host(host))
        .and_then(|host| registry_of(&format!("{host}/image"))))
    .ok_or_else(|| input.invalid(r#"must be a host, such as "registry.example.com""#))
}

fn one_or_more(input: &Input) -> Result<Vec<LoginOptions>> {
    if input.is_array() {
        return input.list(LoginOptions::read);
    }
    Ok(Vec::from_iter(Option::read(input)?))
}
