//! The settings of each kind of provider.

mod kubernetes;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Group;
pub use kubernetes::{ApiServer, ClusterApiConfig};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ProviderConfig {
    ClusterApi(ClusterApiConfig),
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// Dotted, and relative to the provider or the group that was validated.
    pub key: &'static str,
    /// The cause and the fix.
    pub message: String,
}

impl ProviderConfig {
    /// Makes relative paths start at `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let paths: Vec<&mut PathBuf> = match self {
            Self::ClusterApi(config) => config.paths().collect(),
        };
        for path in paths {
            *path = folder.join(&path);
        }
    }

    /// It reads no file and asks no server.
    pub fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::ClusterApi(config) => config.validate(),
        }
    }

    /// Whether this provider can make the machines of `group`.
    pub fn validate_group(&self, group: &Group) -> Result<(), Invalid> {
        match self {
            Self::ClusterApi(_) => ClusterApiConfig::validate_group(group),
        }
    }
}

fn require(holds: bool, key: &'static str, message: impl Into<String>) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid { key, message: message.into() }) }
}

/// Credentials travel to this address, so plain HTTP is for this host only.
fn require_url(text: &str, key: &'static str) -> Result<(), Invalid> {
    let Ok(url) = reqwest::Url::parse(text) else {
        return require(false, key, "this is not a URL; write one such as https://host.example:8443");
    };
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    require(is_plain, key, "the URL holds a user, a password or a query; name credentials by file or variable")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let is_private = url.scheme() == "https" || url.scheme() == "http" && is_loopback;
    require(is_private, key, "write an https:// URL; http:// is allowed only for a loopback address")
}
