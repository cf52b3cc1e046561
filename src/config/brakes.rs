//! When a pool's brakes come on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CountOrPercent;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Brakes {
    /// Nothing is removed while more of the pool's nodes than this are unready. One unready node never is too many.
    pub max_unready: CountOrPercent,
    /// The most machines with no Node that are being removed at once.
    pub max_strays: u32,
}

impl Default for Brakes {
    fn default() -> Self {
        Self { max_unready: CountOrPercent::Percent(33), max_strays: 3 }
    }
}
