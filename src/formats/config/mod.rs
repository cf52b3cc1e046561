//! Loads a config file, with errors that name the line and the fix.

mod load;
mod prices;
mod validate;
pub mod yaml;

pub use load::{load_config, override_config, parse_config, validate_config};
pub use yaml::{ConfigError, parse_yaml, read_yaml};
