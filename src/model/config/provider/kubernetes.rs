//! The settings of providers that talk to a Kubernetes API.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, default_refresh, require, require_url};
use crate::config::values;
use crate::keys;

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
}

/// Adds and removes names in a map in a custom resource. A group's `id` is the value that its names get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DesiredStateConfig {
    /// The namespace of the resource. Leave it out for one that has none.
    pub namespace: Option<String>,
    /// The name of the resource.
    pub name: String,
    /// Its group and version.
    #[serde(default = "default_api_version")]
    pub api_version: String,
    /// Its kind, as URLs name it.
    #[serde(default = "default_plural")]
    pub plural: String,
    /// Where it keeps what. The defaults are those of VMRayCluster.
    #[serde(default)]
    pub fields: Fields,
    /// How long a name that is in only one of the two maps holds the group.
    #[serde(default = "default_settle_timeout", with = "values::duration")]
    #[schemars(with = "String")]
    pub settle_timeout: Duration,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
    /// A kubeconfig file for the cluster that holds the resource. The default is the cluster that is being scaled.
    pub kubeconfig: Option<PathBuf>,
    /// A context of that kubeconfig.
    pub context: Option<String>,
    /// That cluster's URL, in place of a kubeconfig.
    pub server: Option<String>,
    /// A file with the bearer token for `server`.
    pub token_file: Option<PathBuf>,
    /// A PEM file with the CA of `server`. The default is the system's roots.
    pub ca_file: Option<PathBuf>,
}

fn default_api_version() -> String {
    "vmray.broadcom.com/v1alpha1".into()
}

fn default_plural() -> String {
    "vmrayclusters".into()
}

fn default_settle_timeout() -> Duration {
    Duration::from_secs(600)
}

/// Paths are field names joined by dots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    /// The path of the map from each wanted machine's name to its group's `id`.
    pub desired: String,
    /// The path of the map from each existing machine's name to its status.
    pub current: String,
    /// The path of the most names that `desired` may hold, or null if there is no such field.
    pub max: Option<String>,
    /// The path of the most names of one group, with `*` for its `id`. It counts only where the resource has it.
    pub group_max: Option<String>,
    /// The path of the state within a machine's status. It is empty if the status is the state itself.
    pub state: String,
    /// The states of a machine that runs.
    pub running: Vec<String>,
    /// The states of a machine that has failed. It counts as starting for `settle_timeout`, as the operator may try again.
    pub failed: Vec<String>,
    /// The path of a state that must be among `running` for the operator to act. It counts only where the resource has it.
    pub ready: Option<String>,
}

impl Default for Fields {
    fn default() -> Self {
        Self {
            desired: "spec.autoscaler_desired_workers".into(),
            current: "status.current_workers".into(),
            max: Some("spec.common_node_config.max_workers".into()),
            group_max: Some("spec.common_node_config.available_node_types.*.max_workers".into()),
            state: "vm_status".into(),
            running: vec!["running".into()],
            failed: vec!["failure".into()],
            ready: Some("status.head_node_status.ray_status".into()),
        }
    }
}

impl DesiredStateConfig {
    pub fn api_server(&self) -> ApiServer {
        let Self { kubeconfig, context, server, token_file, ca_file, .. } = self.clone();
        ApiServer { kubeconfig, context, server, token_file, ca_file }
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.kubeconfig, &mut self.token_file, &mut self.ca_file].into_iter().flatten()
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.namespace.iter().try_for_each(|namespace| require_name(namespace, "namespace"))?;
        require_name(&self.name, "name")?;
        require_name(&self.plural, "plural")?;
        let parts = self.api_version.split_once('/');
        let is_whole = parts.is_some_and(|(group, version)| [group, version].into_iter().all(keys::is_dns_subdomain));
        require(is_whole, "api_version", "write a group and a version, such as example.com/v1")?;
        let is_in_spec =
            self.fields.desired.strip_prefix("spec.").is_some_and(|rest| !rest.split('.').any(str::is_empty));
        require(is_in_spec, "fields.desired", "write a path under spec, such as spec.workers")?;
        require(!self.fields.current.is_empty(), "fields.current", "write a path, such as status.workers")?;
        self.api_server().validate()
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
