//! The policy that the config file states. `ebbtide-formats` reads and validates the file.

mod brakes;
mod commitment;
mod discovered;
mod disruption;
mod drain;
mod group;
mod migration;
mod pool;
pub mod provider;
mod provision;
mod repair;
mod root;
mod scale_down;
mod sizing;
pub mod values;
mod window;

pub use brakes::Brakes;
pub use commitment::Commitment;
pub use disruption::{Disruption, DisruptionBudget};
pub use drain::Drain;
pub use group::{Group, GroupDevices, GroupNode};
pub use migration::{Migration, Precedence};
pub use pool::{Headroom, Mode, PodFilter, Pool, ScaleUp, Spot, TimetableEntry};
pub use provision::Provision;
pub use repair::{BadCondition, Repair};
pub use root::{Config, Limits, PodRules, Prices};
pub use scale_down::{Evict, LoneReplicas, ScaleDown};
pub use sizing::{DaemonUsage, LimitUnit, Usage};
pub use values::CountOrPercent;
pub use window::Window;
