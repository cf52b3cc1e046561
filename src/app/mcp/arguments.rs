//! What each tool takes. An unknown argument is an error, so that a misspelt `dry_run` destroys nothing.

use ebbtide_model::Name;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Savings {
    /// Tell spending by this label of the pods or of their namespaces. The default is by namespace.
    #[serde(default)]
    pub by_label: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListWorkers {
    /// Only workers of this type.
    #[serde(default)]
    pub type_filter: Option<TypeFilter>,
    /// Only workers of this pool.
    #[serde(default)]
    pub pool: Option<Name>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum TypeFilter {
    All,
    Permanent,
    Burst,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetWorkerDetails {
    /// The worker's name.
    pub worker_id: Name,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProvisionWorkers {
    /// How many workers: from 1 to 10, unless the config says otherwise.
    #[schemars(range(min = 1))]
    pub count: u32,
    /// Hours from now until they are drained and destroyed: from 1 to 168, unless the config says otherwise.
    pub ttl: f64,
    /// A group's size (such as small, medium or large), instance type or name. Not needed if there is one group.
    #[serde(default)]
    pub size: Option<Name>,
    /// The group, as NAME or POOL/NAME. get_capacity lists them.
    #[serde(default)]
    pub group: Option<Name>,
    /// Return only once they are Ready, which may take minutes, and give their names.
    #[serde(default)]
    pub wait: bool,
    /// Make the checks, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainWorker {
    /// The worker's name.
    pub worker_id: Name,
    /// Also evict pods that are pinned, have no controller, or would lose local data. Budgets still hold.
    #[serde(default)]
    pub force: bool,
    /// Seconds that each pod may take to stop.
    #[serde(default = "default_grace_period")]
    pub grace_period: u32,
    /// Make the checks, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

fn default_grace_period() -> u32 {
    300
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DestroyWorker {
    /// The worker's name.
    pub worker_id: Name,
    /// Destroy it even if it is pinned or not drained. Its pods are lost, whatever their budgets say.
    #[serde(default)]
    pub force: bool,
    /// Make the checks, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// A node's name. Give this or pod.
    #[serde(default)]
    pub node: Option<Name>,
    /// A pod, as NAMESPACE/NAME. Give this or node.
    #[serde(default)]
    pub pod: Option<String>,
}
