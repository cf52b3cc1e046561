//! Capacity that is paid for whether or not it is used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::{Name, Selector};

/// Reserved instances, a capacity reservation or a savings plan: on-demand machines that are paid for already.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commitment {
    /// How plans refer to it.
    pub name: Name,
    /// The node labels of the machines that it pays for, in kubectl's syntax. The default is any on-demand machine.
    #[serde(default, with = "values::optional_selector")]
    #[schemars(with = "Option<String>")]
    pub covers: Option<Selector>,
    /// How many machines it pays for.
    #[serde(default)]
    pub count: Option<u32>,
    /// In place of `count`, for a savings plan: what the machines that it pays for would cost an hour at list price.
    #[serde(default)]
    pub list_price: Option<f64>,
    /// The share of a machine's list price that is still due for running it.
    #[serde(default)]
    pub marginal_share: f64,
}

impl Commitment {
    /// In the unit of [`Self::taken_by`].
    pub fn size(&self) -> f64 {
        self.count.map(f64::from).or(self.list_price).unwrap_or(0.0)
    }

    /// How much of the commitment one machine with this list price takes.
    pub fn taken_by(&self, list_price: f64) -> f64 {
        if self.count.is_some() { 1.0 } else { list_price }
    }
}
