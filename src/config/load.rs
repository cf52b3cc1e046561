//! Reading a config file.

use std::path::Path;

use super::Config;

/// A config that cannot be used. The program exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text =
            std::fs::read_to_string(path).map_err(|error| ConfigError(format!("{}: {error}", path.display())))?;
        Self::parse(&text, path)
    }

    /// `origin` names the text in errors, and is where relative paths start.
    pub fn parse(text: &str, origin: &Path) -> Result<Self, ConfigError> {
        serde_yaml::from_str(text).map_err(|error| ConfigError(format!("{}: {error}", origin.display())))
    }
}
