//! Brakes: conditions under which ebbtide holds back a scale-up or a scale-down. A brake lifts without intervention
//! once its cause has cleared.

use serde::{Deserialize, Serialize};

use super::{Name, Time};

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
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BrakeKind {
    /// Someone ran `ebbtide pause`.
    Paused,
    /// A watch is broken, so the watch cache may be out of date.
    StaleView,
    /// The pool's stored state cannot be read or written, so no intent can be recorded.
    StateUnavailable,
    /// Nodes vanished that we did not remove.
    NodeLoss,
    ManyUnready,
    /// Nodes became unready together, and are kept in case they have only lost their network.
    Partition,
    /// The group is sold out, is failing, or its machines do not join.
    BackOff,
    /// Someone else keeps changing the group's size, or another autoscaler manages it.
    Contested,
    /// The provider is in the middle of an operation, such as a rollout.
    Unsettled,
    /// The group cannot be listed.
    ProviderUnavailable,
    /// The node's last drain failed and was cancelled.
    DrainFailed,
    /// Machines bought for a workload did not help it.
    FutilePurchases,
    /// New nodes fall sick too, so no sick node is replaced.
    FutileRepairs,
    /// Machines with no Node are kept for now, because of a rate limit or because they may still be in use.
    Strays,
    /// A limit over all pools is reached.
    Limit,
    /// As many evictions are under way as are allowed.
    EvictionCap,
}

impl BrakeKind {
    /// Whether nothing is bought within the brake's scope.
    pub fn stops_growth(self) -> bool {
        use BrakeKind::*;
        matches!(self, Paused | StaleView | StateUnavailable | BackOff | Contested | ProviderUnavailable)
    }

    /// Whether nothing is drained or destroyed within the brake's scope.
    pub fn stops_removal(self) -> bool {
        use BrakeKind::*;
        matches!(
            self,
            Paused
                | StaleView
                | StateUnavailable
                | NodeLoss
                | ManyUnready
                | Contested
                | Unsettled
                | ProviderUnavailable
                | DrainFailed
        )
    }
}

/// A brake that is on. It covers its pool, or only the group or the node that it names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Brake {
    pub kind: BrakeKind,
    pub pool: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    pub detail: String,
    /// When the brake lifts, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Brake {
    pub fn on_pool(kind: BrakeKind, pool: &Name, detail: impl Into<String>) -> Self {
        Self { kind, pool: pool.clone(), group: None, node: None, detail: detail.into(), until: None }
    }

    pub fn on_group(kind: BrakeKind, pool: &Name, group: &Name, detail: impl Into<String>) -> Self {
        Self { group: Some(group.clone()), ..Self::on_pool(kind, pool, detail) }
    }

    pub fn covers(&self, pool: &Name, group: Option<&Name>, node: Option<&Name>) -> bool {
        self.pool == *pool
            && self.group.as_ref().is_none_or(|own| Some(own) == group)
            && self.node.as_ref().is_none_or(|own| Some(own) == node)
    }
}
