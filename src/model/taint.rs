//! Taints and tolerations.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Operator};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: Name,
    #[serde(default)]
    pub value: Name,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: impl Into<Name>, value: impl Into<Name>, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }

    /// Whether the taint keeps out every pod that does not tolerate it.
    pub fn is_hard(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == self.effect)
                && toleration.key.as_ref().is_none_or(|key| *key == self.key)
                && toleration.accepts(&self.value)
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// Each part that is `None` matches anything, so the operator `Exists` is a `value` of `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Effect>,
    /// `Gt` or `Lt`: the taint's value must be a number above or below `value`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Operator>,
}

impl Toleration {
    fn accepts(&self, taint: &Name) -> bool {
        let Some(own) = &self.value else { return true };
        let numbers = || taint.parse::<i64>().ok().zip(own.parse::<i64>().ok());
        match self.comparison {
            Some(Operator::Gt) => numbers().is_some_and(|(taint, own)| taint > own),
            Some(_) => numbers().is_some_and(|(taint, own)| taint < own),
            None => own == taint,
        }
    }
}
