//! A CSV file whose columns are found by their headers, and whose cells have units. Traces and price lists are both.

mod cells;
mod columns;
mod dates;
mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

pub use crate::spreadsheet::DecimalMark;
pub use cells::Measure;
pub(crate) use cells::{period_of, price};
pub use columns::{Field, Resource, field};
pub(crate) use columns::{chosen_field, plain};
pub use dates::DateOrder;
pub use table::{Layout, Row, Table};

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
    /// Needed only where the file does not show it.
    #[serde(default)]
    pub dates: Option<DateOrder>,
}
