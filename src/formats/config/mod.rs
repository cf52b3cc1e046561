//! Loads a config file or folder, with errors that name the line and the fix.

mod document;
mod folder;
mod load;
mod prices;
mod validate;
pub mod yaml;

pub use document::parse_config;
pub use folder::{Composed, MAIN_FILE, Texts, files_in};
pub use load::{load_config, load_tolerantly, override_config, validate_config, with_pools};
pub use yaml::{ConfigError, parse_yaml, read_yaml};
