//! The settings of providers that talk to a Kubernetes API.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, require, require_url};
use crate::config::Group;
use crate::model::keys;

/// Scales MachineDeployments and standalone MachineSets. A group's `id` is the name of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterApiConfig {
    /// The namespace of the Machines.
    pub namespace: String,
    /// A kubeconfig file for the management cluster. The default is the cluster that is being scaled.
    pub kubeconfig: Option<PathBuf>,
    /// A context of that kubeconfig.
    pub context: Option<String>,
    /// The management cluster's URL, in place of a kubeconfig.
    pub server: Option<String>,
    /// A file with the bearer token for `server`.
    pub token_file: Option<PathBuf>,
    /// A PEM file with the CA of `server`. The default is the system's roots.
    pub ca_file: Option<PathBuf>,
}

impl ClusterApiConfig {
    pub fn api_server(&self) -> ApiServer {
        let Self { kubeconfig, context, server, token_file, ca_file, .. } = self.clone();
        ApiServer { kubeconfig, context, server, token_file, ca_file }
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.kubeconfig, &mut self.token_file, &mut self.ca_file].into_iter().flatten()
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require_name(&self.namespace, "namespace")?;
        self.api_server().validate()
    }

    pub(super) fn validate_group(group: &Group) -> Result<(), Invalid> {
        require_name(group.id(), if group.id.is_some() { "id" } else { "name" })
    }
}

/// How to reach a Kubernetes API. With nothing set, it is the cluster that is being scaled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiServer {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl ApiServer {
    fn validate(&self) -> Result<(), Invalid> {
        require(self.context.is_none() || self.kubeconfig.is_some(), "context", "set `kubeconfig` too")?;
        let Some(server) = &self.server else {
            require(self.token_file.is_none(), "token_file", "it is for `server`; set that too")?;
            return require(self.ca_file.is_none(), "ca_file", "it is for `server`; set that too");
        };
        require(self.kubeconfig.is_none(), "server", "set either `server` or `kubeconfig`, not both")?;
        require(self.token_file.is_some(), "server", "it needs credentials; set `token_file` too")?;
        require_url(server, "server")
    }
}

/// Such a name goes into a URL's path as it is.
pub(super) fn require_name(name: &str, key: &'static str) -> Result<(), Invalid> {
    let message = format!("{name:?} cannot name a Kubernetes object; use lower-case letters, digits, `-` and `.`");
    require(keys::is_dns_subdomain(name), key, message)
}
