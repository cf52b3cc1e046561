//! How much may be ordered by hand.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provision {
    /// The most workers in one order.
    pub max_count: u32,
    /// The shortest TTL.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub min_ttl: Duration,
    /// The longest TTL. An extension may reach this far from the present.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub max_ttl: Duration,
}

impl Default for Provision {
    fn default() -> Self {
        Self { max_count: 10, min_ttl: Duration::from_hours(1), max_ttl: Duration::from_hours(168) }
    }
}
