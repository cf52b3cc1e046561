//! How a pool's nodes are replaced by a migration, or for their `max_uptime`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CountOrPercent, values};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migration {
    /// Whether NodeMigration objects are acted on. If not, they are skipped. `max_uptime` holds either way.
    pub enabled: bool,
    /// How many nodes are replaced at once: a count, or a percentage of the pool that is rounded up.
    pub rate: CountOrPercent,
    /// Which nodes are replaced first.
    pub precedence: Precedence,
    /// Spare nodes to add before a migration's first drain: a count, or a percentage of the pool that is rounded up.
    pub prescaling: CountOrPercent,
    /// How long a new machine may take to become a usable node. At most, and by default, `startup_timeout`.
    #[serde(with = "values::optional_duration")]
    #[schemars(with = "Option<String>")]
    pub boot_timeout: Option<Duration>,
    /// An attempt fails once more drains than this were given up.
    pub allowed_failed_drains: u32,
    /// An attempt fails if it takes longer than this. Time under a brake, or outside the windows, does not count.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub expected_duration: Duration,
    /// A migration fails once this many attempts have, unless the last was only slow and did replace a node.
    pub max_attempts: u32,
    /// Remove no node for lack of use while a migration is in progress.
    pub hold_scale_down: bool,
}

impl Default for Migration {
    fn default() -> Self {
        Self {
            enabled: true,
            rate: CountOrPercent::Count(1),
            precedence: Precedence::default(),
            prescaling: CountOrPercent::Count(0),
            boot_timeout: None,
            allowed_failed_drains: 3,
            expected_duration: Duration::from_hours(2),
            max_attempts: 5,
            hold_scale_down: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Precedence {
    /// The highest uptime first.
    #[default]
    Oldest,
    /// The fewest pods to move first.
    FewestPods,
    /// Zone by zone, in the order of their names.
    Zone,
}
