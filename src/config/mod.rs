//! The config file: its types, and loading it with errors that name the line and the fix.

mod brakes;
mod drain;
mod group;
mod load;
mod pool;
pub mod provider;
mod root;
mod values;
mod window;

pub use brakes::Brakes;
pub use drain::Drain;
pub use group::{Group, GroupNode};
pub use load::ConfigError;
pub use pool::{Evict, Headroom, Mode, PodFilter, Pool, ScaleDown, ScaleUp, Spot, TimetableEntry};
pub use root::{Config, Limits, PodRules, Prices};
pub use values::CountOrPercent;
pub use window::Window;
