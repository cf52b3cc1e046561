//! The reasons that a plan gives for its decisions. The variants' doc comments are shown to users, in `explain` and in
//! docs/planning.md.

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray, strum::EnumMessage)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }
    };
}

reasons! {
    /// Why machines are bought.
    AddReason {
        /// Pods wait that fit nowhere else.
        PendingPods,
        /// The pool is below its `min_nodes`, or a group below its provider's minimum.
        MinNodes,
        /// Usage is above the setpoint by more than the margin.
        Setpoint,
        /// The pool's `headroom` does not fit.
        Headroom,
        /// A ProvisioningRequest asks for room.
        ProvisioningRequest,
        /// A CapacityBuffer does not fit.
        CapacityBuffer,
        /// They take the pods of nodes in `remove`.
        Replacement,
        /// Each replaces a node for a migration or `max_uptime`.
        Migration,
        /// Each replaces a node that is sick, or too full for one of its daemons.
        Repair,
        /// They are the spare nodes of `migration.prescaling`.
        Prescaling,
        /// Someone ordered them with `ebbtide nodes provision`.
        Requested,
    }
}

reasons! {
    /// Why a drain is cancelled.
    ReclaimReason {
        /// Pods wait that fit on it.
        PendingPods,
        /// The pool needs it for its `min_nodes`, setpoint or headroom, or for a CapacityBuffer.
        Needed,
        /// One of its pods no longer fits on any node that stays.
        NoHome,
        /// It, or one of its pods, may no longer be disrupted.
        Pinned,
        /// It is permanent, not ours, cordoned or cut off, or its pool no longer removes nodes.
        NotRemovable,
        /// Its migration has ended, or it is no longer one that has to be replaced.
        NotDue,
    }
}

reasons! {
    /// Why a node goes. A draining node has this in its annotation `ebbtide.dev/drain-reason`.
    RemoveReason {
        /// It is empty, or its pods fit on the nodes that stay.
        Underused,
        /// Cheaper or preferred machines take its pods.
        Replaced,
        /// It is past its TTL.
        TtlExpired,
        /// It has been unready for `scale_down.dead_after`. Its machine goes without a drain.
        Dead,
        /// Its provider is about to take it away.
        Interrupted,
        /// Its provider has warned that it may soon take it away.
        AtRisk,
        /// Someone asked for it.
        Requested,
        /// It is Ready, but has had one of the conditions in `repair.conditions` for too long.
        Sick,
        /// It is too full for a DaemonSet pod that has waited for `scale_down.after`.
        DaemonShutOut,
        /// It fails the condition of a migration.
        Migration,
        /// It is older than its pool's `max_uptime`.
        MaxUptime,
        /// A new machine would have another image.
        Drifted,
    }
}

impl RemoveReason {
    /// Whether the node is removed only to save money, so that pending pods may cancel its drain.
    pub fn is_for_lack_of_use(self) -> bool {
        matches!(self, Self::Underused | Self::Replaced)
    }

    /// Whether the node goes even if its pods have nowhere to go.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Interrupted | Self::Requested)
    }

    /// Whether the node is removed by a rollout, which waits for a replacement node to be Ready.
    pub fn is_rolling(self) -> bool {
        self.is_repair() || matches!(self, Self::Migration | Self::MaxUptime | Self::Drifted)
    }

    pub fn is_repair(self) -> bool {
        matches!(self, Self::Sick | Self::DaemonShutOut)
    }

    /// Nodes with a lower value are removed first.
    pub(super) fn urgency(self) -> u8 {
        match self {
            Self::Interrupted | Self::Requested => 0,
            Self::AtRisk | Self::TtlExpired => 1,
            Self::Dead => 2,
            Self::Sick | Self::DaemonShutOut | Self::Migration | Self::MaxUptime | Self::Drifted => 3,
            Self::Underused | Self::Replaced => 4,
        }
    }
}

reasons! {
    /// Why a machine with no Node is destroyed.
    DestroyReason {
        /// It did not join within `startup_timeout`.
        NeverJoined,
        /// Its provider reports that it failed.
        Failed,
        /// Its Node has been gone for `startup_timeout`.
        Stray,
        /// Someone asked for it with `ebbtide nodes destroy`.
        Requested,
    }
}

reasons! {
    /// Why a node stays.
    KeepReason {
        /// It is a permanent node.
        Permanent,
        /// It is a virtual node, and no machine. It counts towards no limit, and no pod is planned onto it.
        Virtual,
        /// No provider lists its machine as ours.
        NotOurs,
        /// Its machine is of this pool, but it does not match the pool's selector.
        OutsideSelector,
        /// Someone else cordoned it.
        Cordoned,
        /// Another autoscaler, or its provider, is removing it.
        LeavingElsewhere,
        /// It is not yet a usable node.
        Starting,
        /// It is unready, but not yet for `scale_down.dead_after`.
        Unready,
        /// It became unready together with other nodes, and may only be cut off.
        Partition,
        /// An annotation on the node forbids its removal.
        NodePinned,
        /// It was ordered by hand, and its TTL has not run out.
        Reserved,
        /// An annotation on one of its pods forbids eviction.
        PodPinned,
        /// One of its pods runs to completion, and is left to finish.
        PodFinishing,
        /// One of its pods has no controller.
        BarePod,
        /// One of its pods has a `hostPath` or an `emptyDir` on disk, other than the scratch volume of a known sidecar.
        LocalStorage,
        /// It holds the only copy of a bound PersistentVolume.
        LocalVolume,
        /// One of its pods tolerates the drain's taint, and would come back.
        ToleratesDrain,
        /// One of its pods uses something that the planner does not model.
        NotModelled,
        /// A disruption budget has no disruption left or a stale status, or two cover one pod.
        Budget,
        /// One of its pods is the last Ready replica of its workload, or will be once other nodes have drained.
        LastReplica,
        /// One of its pods is the only replica of its workload, and cannot be moved without a gap.
        LoneReplica,
        /// One of its pods is a member of a running gang.
        Gang,
        /// Some of its pods share a resource claim, and could not all move at once.
        SharedClaim,
        /// One of its pods fits on no node that stays.
        NoHome,
        /// One of its pods could only move next to pods that it prefers to be apart from.
        KeptApart,
        /// One of its pods would land on a CPU architecture that it is not known to run on.
        Architecture,
        /// It is needed for pending pods, for a ProvisioningRequest, or for the pods of nodes that are being removed.
        Needed,
        /// The pool is at its `min_nodes`, or the group at its provider's minimum.
        MinNodes,
        /// The pool is at its setpoint, or within the margin.
        Setpoint,
        /// The pool's `headroom`, or a CapacityBuffer, would not fit without it.
        Headroom,
        /// Without it, too much of the pool would be spot nodes.
        OnDemandFloor,
        /// It is used above `scale_down.usage_threshold`, or has more pods than `empty_only` or `max_pods` allow.
        InUse,
        /// It is younger than `scale_down.min_age`.
        TooYoung,
        /// Its billing period is already paid for, or a commitment pays for it.
        PaidFor,
        /// No window in `scale_down.windows` is open.
        OutsideWindow,
        /// The pool needed capacity again soon after its last drain, so it is in a scale-down cooldown.
        Resting,
        /// It is removable, but not yet for `scale_down.after`, or for as long as its evictions are worth.
        Waiting,
        /// It is removable, but `max_remove`, `disruption_budgets` or `scale_down.max_pods` lets no more leave now.
        MaxRemove,
        /// A migration, a repair, drift or `max_uptime` will replace it, but its replacement cannot begin yet.
        Queued,
        /// A migration pauses the pool's scale-down.
        Migration,
        /// The pool's mode is `grow-only`.
        GrowOnly,
        /// A brake is on.
        Brake,
    }
}

impl KeepReason {
    /// Whether the reason says only why removing the node saves nothing or is not worth it. Such a reason is not
    /// reported as the obstacle of a migration, which buys a replacement node first.
    pub(super) fn is_only_against_savings(self) -> bool {
        use KeepReason::*;
        match self {
            LoneReplica | Gang | NoHome | KeptApart | Architecture | Needed | MinNodes | Setpoint | Headroom
            | OnDemandFloor | InUse | TooYoung | Resting | Migration => true,
            Permanent | Virtual | SharedClaim | NotOurs | OutsideSelector | Cordoned | LeavingElsewhere | Starting
            | Unready | Partition | NodePinned | Reserved | PodPinned | PodFinishing | BarePod | LocalStorage
            | LocalVolume | ToleratesDrain | NotModelled | Budget | LastReplica | PaidFor | OutsideWindow | Waiting
            | MaxRemove | Queued | GrowOnly | Brake => false,
        }
    }
}

reasons! {
    /// Why nothing is bought for a pod that is demand.
    UnplacedReason {
        /// No group has the resources for it.
        TooBig,
        /// Some other rule of the scheduler refuses it on every group.
        NoGroupFits,
        /// No pool that has groups buys for it.
        NoPool,
        /// A `max_nodes`, or a limit over all pools, is reached.
        Limit,
        /// `max_add` machines are starting already.
        MaxAdd,
        /// A brake stops scale-up in every group that it fits.
        Brake,
        /// It has not waited for `scale_up.after`, or pods are still arriving.
        Waiting,
        /// It uses something that the planner does not model.
        NotModelled,
        /// Its gang lacks members, or they cannot all have room.
        Gang,
        /// Machines bought for it did not help it.
        PurchasesDidNotHelp,
    }
}

reasons! {
    /// Why a waiting pod is not demand.
    IgnoreReason {
        /// It has a scheduling gate.
        Gated,
        /// The scheduler has chosen a node for it, and is preempting other pods or preparing to bind it.
        Nominated,
        /// Its priority is below `pods.filler_priority_below`.
        Filler,
        /// It is a DaemonSet's pod, and so is meant for one node.
        Daemon,
        /// Its ProvisioningRequest buys for it.
        Requested,
        /// It is being deleted.
        Terminating,
        /// The scheduler has refused neither it nor a pod of the same spec.
        NotRefused,
        /// It waits for another scheduler, which has not refused it.
        NotModelled,
    }
}
