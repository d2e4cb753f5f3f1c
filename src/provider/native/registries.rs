//! The host's client of image registries. It follows microsandbox's `config.json`, as a launch's pull does.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use microsandbox::LocalBackend;
pub use oci_client::Reference;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use parking_lot::Mutex;

use super::errors::{convert, redact, root_cause};
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::blocking;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
/// A registry says nothing until it has all of a layer.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];

#[derive(Clone)]
pub struct Login {
    /// As [`registry_of`] gives it.
    pub registry: String,
    pub username: String,
    pub password: String,
}

pub fn registry_of(image: &str) -> Option<String> {
    Some(
        image
            .parse::<Reference>()
            .ok()?
            .resolve_registry()
            .to_owned(),
    )
}

/// For one call, since a client remembers each login that it has used.
pub struct Registries {
    backend: Arc<LocalBackend>,
    certificates: Vec<Vec<u8>>,
    logins: Mutex<HashMap<String, RegistryAuth>>,
    reader: OnceLock<Client>,
    uploader: OnceLock<Client>,
}

impl Registries {
    /// Of two logins for one registry, the first counts.
    pub(super) async fn new(backend: Arc<LocalBackend>, logins: Vec<Login>) -> Result<Self> {
        let certificates = backend.config().resolve_ca_certs().await;
        let logins = (logins.into_iter().rev())
            .map(|it| (it.registry, RegistryAuth::Basic(it.username, it.password)));
        Ok(Self {
            certificates: certificates.map_err(|error| convert(&error, &[]))?,
            backend,
            logins: Mutex::new(logins.collect()),
            reader: OnceLock::new(),
            uploader: OnceLock::new(),
        })
    }

    fn client(&self, slot: &OnceLock<Client>, timeout: Duration) -> Result<Client> {
        if let Some(client) = slot.get() {
            return Ok(client.clone());
        }
        let certificate = |data: &Vec<u8>| Certificate {
            encoding: CertificateEncoding::Pem,
            data: data.clone(),
        };
        let client = Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(self.backend.config().insecure_registries()),
            extra_root_certificates: self.certificates.iter().map(certificate).collect(),
            // Not every registry takes a blob in chunks.
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(timeout),
            ..ClientConfig::default()
        });
        let client = client.map_err(|error| {
            SdkClass::REGISTRY.error(format!("No registry client could be made: {error}"))
        })?;
        Ok(slot.get_or_init(|| client).clone())
    }

    /// Without a login of the call's, it is microsandbox's stored one, or Docker's.
    async fn auth(&self, image: &Reference) -> Result<RegistryAuth> {
        if let Some(auth) = self.logins.lock().get(image.resolve_registry()) {
            return Ok(auth.clone());
        }
        let (backend, registry) = (self.backend.clone(), image.registry().to_owned());
        let stored = blocking(move || {
            (backend.config().resolve_registry_auth(&registry))
                .map_err(|error| convert(&error, &[]))
        });
        let auth = RegistryAuth::from(&stored.await?);
        (self.logins.lock()).insert(image.resolve_registry().to_owned(), auth.clone());
        Ok(auth)
    }

    async fn reader(&self, image: &Reference) -> Result<(Client, RegistryAuth)> {
        let (client, auth) = (
            self.client(&self.reader, SILENCE_TIMEOUT)?,
            self.auth(image).await?,
        );
        (client.store_auth_if_needed(image.resolve_registry(), &auth)).await;
        Ok((client, auth))
    }

    async fn uploader(&self, image: &Reference) -> Result<Client> {
        let (client, auth) = (
            self.client(&self.uploader, UPLOAD_TIMEOUT)?,
            self.auth(image).await?,
        );
        let authorized = client.auth(image, &auth, RegistryOperation::Push).await;
        authorized.map_err(|error| failure("pushed", image, &auth, &error))?;
        Ok(client)
    }

    pub async fn digest(&self, image: &Reference) -> Result<String> {
        let (client, auth) = self.reader(image).await?;
        let digest = client.fetch_manifest_digest(image, &auth).await;
        digest.map_err(|error| failure("pulled", image, &auth, &error))
    }

    pub async fn manifest(&self, image: &Reference) -> Result<Bytes> {
        let (client, auth) = self.reader(image).await?;
        let pulled = client
            .pull_manifest_raw(image, &auth, &MANIFEST_TYPES)
            .await;
        Ok(pulled
            .map_err(|error| failure("pulled", image, &auth, &error))?
            .0)
    }

    pub async fn blob(
        &self,
        image: &Reference,
        digest: &str,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let ((client, auth), image) = (self.reader(image).await?, image.clone());
        let pieces = client.pull_blob_stream(&image, digest).await;
        let pieces = pieces.map_err(|error| failure("pulled", &image, &auth, &error))?;
        Ok((pieces.map_err(move |error| failure("pulled", &image, &auth, &error.into()))).boxed())
    }

    /// Unless the repository has it.
    pub async fn push_blob(&self, image: &Reference, digest: &str, path: &Path) -> Result<()> {
        let (reader, auth) = self.reader(image).await?;
        // Some registries refuse the question while the repository is new.
        if reader.blob_exists(image, digest).await.unwrap_or(false) {
            return Ok(());
        }
        // SAFETY: a blob is never written to once it has its name.
        let mapped =
            std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        let content = Bytes::from_owner(mapped.map_err(|error| Error::host_io(path, error))?);
        let pushed = self
            .uploader(image)
            .await?
            .push_blob(image, content, digest)
            .await;
        pushed
            .map(drop)
            .map_err(|error| failure("pushed", image, &auth, &error))
    }

    pub async fn push_manifest(
        &self,
        image: &Reference,
        bytes: Vec<u8>,
        media_type: &'static str,
    ) -> Result<()> {
        let (client, auth) = (self.uploader(image).await?, self.auth(image).await?);
        let media_type = reqwest::header::HeaderValue::from_static(media_type);
        let pushed = client.push_manifest_raw(image, bytes, media_type).await;
        pushed
            .map(drop)
            .map_err(|error| failure("pushed", image, &auth, &error))
    }
}

fn failure(
    verb: &str,
    image: &Reference,
    auth: &RegistryAuth,
    error: &OciDistributionError,
) -> Error {
    let said = match error {
        OciDistributionError::RequestError(request) => root_cause(request).unwrap_or(request),
        _ => error,
    };
    let password = match auth {
        RegistryAuth::Basic(_, password) => password,
        _ => "",
    };
    let said = redact(said.to_string(), &[password]);
    let advice = match (error, auth) {
        (OciDistributionError::RequestError(error), _) if error.is_connect() => {
            "Plain HTTP and extra CAs are set under `registries` in microsandbox's config.json"
        }
        (_, RegistryAuth::Anonymous) => {
            "Check its name and tag, and give `registryAuth` if it needs a login"
        }
        _ => "Check its name and tag, and the login",
    };
    SdkClass::REGISTRY.error(format!(
        "The image \"{image}\" could not be {verb}: {}. {advice}",
        summary(&said)
    ))
}
