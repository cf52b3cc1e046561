//! The settings of the `webhook` provider.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, SecretRef, default_owner, default_refresh, require, require_url, require_word};
use crate::config::values;

/// Asks a server of yours to list, create and delete machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    /// What comes before `/groups/<id>/machines` and `/catalogue`.
    pub url: String,
    /// A bearer token.
    pub token: Option<SecretRef>,
    /// A client certificate, as PEM.
    pub client_certificate: Option<SecretRef>,
    /// Its private key, as PEM.
    pub client_key: Option<SecretRef>,
    /// A PEM file with the server's CA. The default is the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A template for each machine's user data.
    pub user_data: Option<SecretRef>,
    /// Marks the machines of this installation. Give each cluster that shares the server its own.
    #[serde(default = "default_owner")]
    pub owner: String,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
    /// How long the catalogue is reused. It is read only for groups with `requirements`.
    #[serde(default = "default_catalogue_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub catalogue_refresh: Duration,
}

fn default_catalogue_refresh() -> Duration {
    Duration::from_mins(1)
}

impl WebhookConfig {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let secrets = [&mut self.token, &mut self.client_certificate, &mut self.client_key, &mut self.user_data];
        SecretRef::files(secrets.map(Option::as_mut)).chain(&mut self.ca_file)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require_url(&self.url, "url")?;
        require_word(&self.owner, "owner")?;
        let has_certificate = self.client_certificate.is_some();
        require(!has_certificate || self.client_key.is_some(), "client_certificate", "set `client_key` too")?;
        require(has_certificate || self.client_key.is_none(), "client_key", "set `client_certificate` too")?;
        require(
            has_certificate || self.token.is_some(),
            "url",
            "it needs credentials; set `token` or `client_certificate`",
        )
    }
}
