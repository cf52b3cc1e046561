//! The settings of each kind of provider.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::provider::cluster_api::ClusterApiConfig;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ProviderConfig {
    ClusterApi(ClusterApiConfig),
}
