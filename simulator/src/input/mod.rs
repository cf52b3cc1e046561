//! Loads and machine types from outside: CSV files, saved clusters and recordings.

mod cells;
pub mod machine_types;
pub mod recording;
mod table;
pub mod trace;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use ebbtide_formats::spreadsheet::DecimalMark;
use serde::Deserialize;

pub const GPU: &str = "nvidia.com/gpu";
/// The node label that holds the model of its GPUs, in lower case.
const GPU_MODEL: &str = "nvidia.com/gpu.product";

/// A CSV file, and how to read it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sheet {
    pub csv: PathBuf,
    /// By field: `HEADER` or `HEADER:UNIT`. A field that is left out is found by its usual headers.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// Needed only where the file does not show it.
    #[serde(default)]
    pub decimal: Option<DecimalMark>,
}

/// Any text as a name or the value of a label.
fn label_value(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
        .to_lowercase()
}
