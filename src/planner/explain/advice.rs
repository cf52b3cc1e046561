//! The advice that `explain` gives for each reason. `None` where there is nothing to do but wait.

use crate::{Home, IgnoreReason, KeepReason, ReclaimReason, RemoveReason, UnplacedReason};

const SEE_STATUS: &str = "`ebbtide status` shows each brake, and when it lifts.";

pub fn for_kept(reason: KeepReason) -> Option<&'static str> {
    use KeepReason::*;
    Some(match reason {
        Starting | LeavingElsewhere | Needed | Virtual => return None,
        Gang => "Wait for the gang to end.",
        SharedClaim => "Give each pod a claim of its own from a template, or run replicas that use another claim.",
        PodFinishing => "Wait. If the work may be lost, mark the pod safe to evict, or set `scale_down.evict.jobs`.",
        Partition => "Mend the network. If the machines are lost, remove them with `ebbtide nodes destroy --force`.",
        LocalVolume => "Move the data, and delete the volume's claim.",
        LastReplica => "Wait for the workload's other pods, or find out why they are not Ready.",
        LoneReplica => {
            "Add a replica. If a gap in service is acceptable, annotate the pod with `ebbtide.dev/lone-replica=evict`."
        }
        KeptApart => "Take the preference off the pods, or set `scale_down.keep_apart` to false.",
        Architecture => "Name the pod's architectures in its node affinity, or set `pods.any_architecture`.",
        Permanent => "Only a node of a group can go. Check the group's `selector` and the node's `worker-type` label.",
        NotOurs => "If a provider does own its machine, add that group to the config, or check the group's `selector`.",
        OutsideSelector => "Give the node the labels of its pool's `selector`, or correct the selector.",
        Cordoned => "Run `kubectl uncordon` on it to hand it back.",
        Unready => "Repair the node, or lower `scale_down.dead_after` to have such nodes removed sooner.",
        NodePinned => "Take the annotation off the node.",
        Reserved => "Take the annotation `ebbtide.dev/reserved` off the node, or bring its `worker-ttl` forward.",
        PodPinned => "Take the annotation off the pod, or run such pods on permanent nodes.",
        BarePod => "Give the pod a controller, mark it safe to evict, or set `scale_down.evict.bare_pods`.",
        LocalStorage => {
            "If the data may be lost, mark the pod safe to evict, or set `scale_down.evict.empty_dir` or `host_path`."
        }
        ToleratesDrain => "Give the pod's toleration a key, so that it does not cover the drain's taint.",
        NotModelled => "Move the pod by hand, or run such pods on permanent nodes.",
        Budget => "Add replicas or loosen the budget until it allows a disruption, and let only one cover each pod.",
        NoHome => "Lower the pod's requests or loosen its constraints. `ebbtide explain pod` shows what refuses it.",
        MinNodes => "Lower the pool's `min_nodes`, or the group's minimum at its provider.",
        Setpoint => "Raise the pool's `setpoint`, or narrow its `margin`.",
        Headroom => "Lower the pool's `headroom`, or the size of the CapacityBuffer.",
        OnDemandFloor => "Lower `spot.on_demand_floor`, or raise `spot.max_share`.",
        InUse => "Raise `scale_down.usage_threshold` or `scale_down.max_pods`, or unset `scale_down.empty_only`.",
        TooYoung => "Wait, or lower `scale_down.min_age`.",
        PaidFor => "Removing it saves nothing until its billing period or its commitment ends.",
        OutsideWindow => "Wait for the next window, or widen `scale_down.windows`.",
        Resting => "Wait, or lower `scale_down.max_rest`.",
        Waiting => "Wait, or lower `scale_down.after`.",
        MaxRemove => {
            "Wait for its turn, or raise the pool's `max_remove`, `disruption_budgets` or `scale_down.max_pods`."
        }
        Queued => "Wait for its turn, or raise the pool's `migration.rate`. `ebbtide migrate list` shows the progress.",
        Migration => "Wait for the migration, or end it with `ebbtide migrate stop`.",
        GrowOnly => "Set the pool's `mode` to `active`.",
        Brake => SEE_STATUS,
    })
}

pub fn for_removed(reason: RemoveReason) -> Option<&'static str> {
    use RemoveReason::*;
    match reason {
        Underused | Replaced | TtlExpired | AtRisk | Dead | Sick | DaemonShutOut | Migration | MaxUptime | Drifted => {
            Some("To keep it, annotate it with `cluster-autoscaler.kubernetes.io/scale-down-disabled=true`.")
        }
        Interrupted | Requested => None,
    }
}

pub fn for_reclaimed(reason: ReclaimReason) -> Option<&'static str> {
    (reason == ReclaimReason::NoHome).then_some(KeepReason::NoHome).and_then(for_kept)
}

pub fn for_unplaced(reason: UnplacedReason) -> &'static str {
    use UnplacedReason::*;
    match reason {
        TooBig => "Lower the pod's requests, or add a group of larger machines.",
        NoGroupFits => "Loosen what the groups refuse, or add a group whose `node` has the labels that the pod needs.",
        NoPool => "Add a group to a pool, or widen the pool's `pods` filter.",
        Limit => "Raise the limit: `max_nodes` of the pool or the group, the provider's maximum, or `limits`.",
        MaxAdd => "Wait for the machines that are starting, or raise the pool's `max_add`.",
        Brake => SEE_STATUS,
        Waiting => "Wait, or lower `scale_up.after` or the pod's own `pod-scale-up-delay`.",
        Gang => "Create the members that the gang lacks, lower its minimum, or lift what keeps room from them.",
        NotModelled => "Add a node for it by hand, or keep one with `min_nodes`.",
        PurchasesDidNotHelp => "Compare the group's `node` with its real nodes, and read the pod's scheduler events.",
    }
}

pub fn for_placed(home: &Home) -> &'static str {
    match home {
        Home::Node(_) => "The scheduler should bind it once that node is open. If it does not, read the pod's events.",
        Home::Ordered { .. } => "The machine has to join. `ebbtide status` shows how long it has taken.",
        Home::New { .. } => {
            "A daemon has to order the machine: one that is no dry run, for a pool that does not only observe."
        }
    }
}

pub fn for_ignored(reason: IgnoreReason) -> &'static str {
    use IgnoreReason::*;
    match reason {
        Gated => "Whatever set the gate must lift it.",
        Filler => "Raise the pod's priority, or lower `pods.filler_priority_below`.",
        Daemon => "Give the DaemonSet a priority that lets it preempt, or lower its requests.",
        NotModelled => {
            "Check that the pod's scheduler is running. If it fits pods as usual, name it in `pods.schedulers`."
        }
        Requested => "The conditions of its ProvisioningRequest say what is being done.",
        Nominated => "The pods that it preempts have to end.",
        Terminating => "Nothing will. Its owner has to make another pod.",
        NotRefused => "The scheduler has to try it. If that takes long, check that the scheduler is running.",
    }
}
