//! Loads and machine types from outside: CSV files, saved clusters and recordings.

mod load;
mod machine_types;
mod pods;
mod recording;
mod trace;

use crate::scenario::Sheet;

pub use load::load;
pub use pods::{is_load, service_of};

pub const GPU: &str = "nvidia.com/gpu";
/// The node label that holds the model of its GPUs, in lower case.
const GPU_MODEL: &str = "nvidia.com/gpu.product";

/// Any text as a name or the value of a label.
fn label_value(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
        .to_lowercase()
}
