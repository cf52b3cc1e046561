//! When a pool's brakes come on.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CountOrPercent, values};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Brakes {
    /// Nothing is removed while more of the pool's nodes than this have turned unready within
    /// `scale_down.partition_timeout`. One unready node never is too many.
    pub max_unready: CountOrPercent,
    /// The most machines with no Node that are being removed at once.
    pub max_strays: u32,
    /// Nothing is removed after more nodes than this vanished within five minutes.
    pub max_lost: CountOrPercent,
    /// How long a pool is held after a loss of nodes, and a group after someone else last changed its size.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub hold: Duration,
    /// How long nothing is bought from a group after it first fails. It doubles with each further failure.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub back_off: Duration,
    /// The longest back-off.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub max_back_off: Duration,
}

impl Default for Brakes {
    fn default() -> Self {
        Self {
            max_unready: CountOrPercent::Percent(33),
            max_strays: 3,
            max_lost: CountOrPercent::Percent(20),
            hold: Duration::from_mins(10),
            back_off: Duration::from_mins(1),
            max_back_off: Duration::from_mins(30),
        }
    }
}
