//! The parts of OCI's and Docker's image formats that a build reads. None of them is trusted.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// What registries accept.
pub const MAX_MANIFEST_BYTES: usize = 4 << 20;
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// It is checked when it is read, so it is safe in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from(Sha256::new_with_prefix(bytes))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let hex = text.strip_prefix("sha256:")?;
        let is_hex = hex
            .bytes()
            .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && hex.len() == 64).then(|| Self(text.to_owned()))
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }
}

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        Self(format!("sha256:{}", hex::encode(hasher.finalize())))
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a digest is not SHA-256")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, text: &mut fmt::Formatter) -> fmt::Result {
        text.write_str(&self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing)]
    pub platform: Option<Platform>,
}

#[derive(Clone, Deserialize)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
}

/// An image's manifest, or an index of those.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    media_type: Option<String>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    #[serde(default)]
    pub manifests: Vec<Descriptor>,
}

impl Manifest {
    pub fn media_type(&self) -> &str {
        let by_shape = if self.is_image() { MANIFEST } else { INDEX };
        self.media_type.as_deref().unwrap_or(by_shape)
    }

    pub fn is_image(&self) -> bool {
        self.config.is_some()
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers.iter().flatten())
    }

    /// The two formats differ in their media types. Annotations and foreign URLs are left out.
    pub fn as_oci(&self) -> Option<Vec<u8>> {
        let as_type = |descriptor: &Descriptor, media_type: String| Descriptor {
            media_type,
            ..descriptor.clone()
        };
        let as_layer = |layer: &Descriptor| {
            let suffix = match layer.media_type.rsplit(['.', '+']).next() {
                Some("gzip") => "+gzip",
                Some("zstd") => "+zstd",
                _ => "",
            };
            as_type(layer, format!("{LAYER}{suffix}"))
        };
        let document = serde_json::json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": as_type(self.config.as_ref()?, CONFIG.to_owned()),
            "layers": Vec::from_iter(self.layers.iter().flatten().map(as_layer)),
        });
        Some(document.to_string().into_bytes())
    }
}
