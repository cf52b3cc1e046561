//! The config file: its types, and loading it with errors that name the line and the fix.

mod brakes;
mod discovered;
mod drain;
mod group;
mod infer;
mod load;
mod migration;
mod pool;
mod prices;
pub mod provider;
mod provision;
#[cfg(test)]
pub(crate) mod reference;
mod root;
mod scale_down;
mod sizing;
pub mod spreadsheet;
mod validate;
pub mod values;
mod window;
pub(crate) mod yaml;

pub use brakes::Brakes;
pub use drain::Drain;
pub use group::{Group, GroupNode};
pub use migration::{Migration, Precedence};
pub use pool::{Headroom, Mode, PodFilter, Pool, ScaleUp, Spot, TimetableEntry};
pub use provision::Provision;
pub use root::{Config, Limits, PodRules, Prices};
pub use scale_down::{Evict, ScaleDown};
pub use sizing::{DaemonUsage, LimitUnit, Usage};
pub use values::CountOrPercent;
pub use window::Window;
pub use yaml::{ConfigError, parse_yaml, read_yaml};
