//! Every metric. A test holds the table in `docs/metrics.md` to this one.

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Gauge,
    Counter,
    /// With these upper bounds.
    Histogram(&'static [f64]),
}

#[derive(Debug)]
pub(super) struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

const QUICK: Kind = Kind::Histogram(&[0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0]);
const SLOW: Kind = Kind::Histogram(&[1.0, 5.0, 15.0, 30.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1200.0, 3600.0]);
const GAUGE: Kind = Kind::Gauge;
const COUNTER: Kind = Kind::Counter;

/// The values of `step`, `call` and `error`.
pub(super) const STEPS: &str = "list order cancel joined remove taint inspect give-back delete-node evict nominate deletion-cost \
    undo-surge adjust record-migration update-status \
     load-state store-state";
pub(super) const CALLS: [&str; 4] = ["list", "order", "remove", "joined"];
pub(super) const CALL_ERRORS: [&str; 4] = ["sold-out", "conflict", "refused", "unavailable"];

macro_rules! catalog {
    ($($id:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub(super) static $id: Metric =
            Metric { name: concat!("ebbtide_", $name), kind: $kind, labels: &[$(stringify!($label)),*], help: $help };)*
        pub(super) static ALL: &[&Metric] = &[$(&$id),*];
    };
}

catalog! {
    BUILD_INFO: GAUGE "build_info" [version] "Always 1.";
    DRY_RUN: GAUGE "dry_run" [] "1 in a dry run.";
    LEADER: GAUGE "leader" [] "1 while this replica runs the loop: it holds the Lease, or is a dry run.";
    VIEW_LOADED: GAUGE "view_loaded" [] "1 once every kind of object has been listed in full.";
    VIEW_AGE: GAUGE "view_age_seconds" [] "How long some watch has been broken. 0 while all are up.";
    LAST_PASS: GAUGE "last_pass_timestamp_seconds" [] "When the loop last came round.";
    CONFIG_OK: GAUGE "config_last_reload_successful" [] "0 while the config, or some file of it, is refused.";
    FILE_REFUSED: GAUGE "config_file_refused" [file] "1 for each file of a config folder that is refused.";
    CONFIG_RELOADS: COUNTER "config_reloads_total" [result] "Changes of the config file, applied or refused.";

    POOL_INFO: GAUGE "pool_info" [pool, mode] "Always 1.";
    POOL_CAPACITY: GAUGE "pool_resource_capacity" [pool, resource] "The total allocatable of the pool's nodes.";
    POOL_ALLOCATED: GAUGE "pool_resource_allocated" [pool, resource] "What the pods on them request, daemons included.";
    POOL_DAEMONSETS: GAUGE "pool_resource_daemonsets" [pool, resource] "The part of that which DaemonSet pods request.";
    POOL_PENDING: GAUGE "pool_resource_pending" [pool, resource] "What the demand that falls to the pool requests.";
    POOL_NODES: GAUGE "pool_nodes" [pool] "Nodes of the pool, permanent ones included.";
    POOL_TARGET: GAUGE "pool_target_nodes" [pool] "Nodes and machines once the plan is carried out.";
    POOL_MIN: GAUGE "pool_min_nodes" [pool] "The configured min_nodes.";
    POOL_MAX: GAUGE "pool_max_nodes" [pool] "The configured max_nodes.";
    POOL_PRICE: GAUGE "pool_hourly_price" [pool] "What the pool's machines cost an hour, if its groups have prices.";
    POOL_IDLE_PRICE: GAUGE "pool_idle_hourly_price" [pool] "The part of that which pays for room that no pod asks for.";
    SETTLED_PRICE: GAUGE "settled_hourly_price" [] "What all pools' machines would cost an hour once nothing was left to change.";
    BLOCKED_PRICE: GAUGE "blocked_hourly_price" [blocker] "How much less they would then cost if every blocker of this kind were lifted. The kinds may overlap.";

    GROUP_CAPACITY: GAUGE "group_resource_capacity" [pool, group, resource] "The total allocatable of the nodes that match the group's selector.";
    GROUP_ALLOCATED: GAUGE "group_resource_allocated" [pool, group, resource] "What the pods on them request.";
    GROUP_PENDING: GAUGE "group_resource_pending" [pool, group, resource] "What the pods that wait for its new machines request.";
    GROUP_NODES: GAUGE "group_nodes" [pool, group, state] "Nodes and machines that are starting, ready, unready or leaving.";
    GROUP_TARGET: GAUGE "group_target_nodes" [pool, group] "Machines once the plan is carried out.";
    GROUP_PRICE: GAUGE "group_hourly_price" [pool, group] "What all of the group's machines cost an hour, if it has a price.";
    GROUP_IDLE_PRICE: GAUGE "group_idle_hourly_price" [pool, group] "The part of that which pays for room that no pod asks for.";
    GROUP_KEPT: GAUGE "group_kept_nodes" [pool, group, reason] "Nodes of the group that stay.";

    PLANNED: GAUGE "planned_nodes" [pool, action, reason] "What the plan would add, reclaim, remove or destroy.";
    KEPT: GAUGE "kept_nodes" [pool, reason] "Nodes that stay.";
    PLACED: GAUGE "placed_pods" [] "Pending pods that the plan has room for.";
    UNPLACED: GAUGE "unplaced_pods" [pool, reason] "Pending pods that nothing is bought for, by the pool that came closest, if any.";
    IGNORED: GAUGE "ignored_pods" [reason] "Waiting pods that are not demand.";
    MIGRATIONS: GAUGE "migrations" [pool, status] "NodeMigration objects. The pool is empty if the config has none of that name.";
    MIGRATION_NODES: GAUGE "migration_nodes" [pool, state] "Nodes that a migration or max_uptime still has to replace: waiting or leaving.";
    BRAKES: GAUGE "brakes" [pool, group, brake] "Brakes that are on. The group is empty unless the brake is on one group.";

    ORDERED: COUNTER "machines_ordered_total" [pool, group, reason] "Machines ordered.";
    DESTROYED: COUNTER "machines_destroyed_total" [pool, group, reason] "Machines destroyed that had no Node.";
    DRAINS_BEGUN: COUNTER "drains_begun_total" [pool, group] "Drains begun.";
    DRAINS_CANCELLED: COUNTER "drains_cancelled_total" [pool] "Drains called off or given up.";
    REMOVED: COUNTER "nodes_removed_total" [pool, group, reason] "Nodes removed, with their machines.";
    EVICTIONS: COUNTER "evictions_total" [pool, group, result] "Evictions, accepted or refused.";
    SURGES: COUNTER "surges_total" [pool, group] "Lone replicas whose successor was started before their eviction.";
    ATTEMPTS_FAILED: COUNTER "migration_attempts_failed_total" [pool] "Attempts of migrations that failed.";
    ERRORS: COUNTER "errors_total" [pool, step] "Steps of the loop that failed.";
    PROVIDER_ERRORS: COUNTER "provider_errors_total" [provider, call, error] "Provider calls that failed: sold-out, conflict, refused or unavailable.";

    PASS_DURATION: QUICK "pass_duration_seconds" [] "How long it took to make a plan.";
    POD_WAIT: SLOW "pod_wait_seconds" [pool] "From the scheduler's refusal of a pod until it was on a node of the pool.";
    BOOT_DURATION: SLOW "boot_duration_seconds" [pool, group] "From a machine's order until it was a usable node.";
    DRAIN_DURATION: SLOW "drain_duration_seconds" [pool, group] "From a drain's beginning until the node was removed.";
    PROVIDER_DURATION: QUICK "provider_call_duration_seconds" [provider, call] "How long provider calls took: list, order, remove or joined.";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_metrics() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
        let listed: Vec<_> = manual.lines().filter(|line| line.starts_with("| `ebbtide_")).collect();
        let row = |m: &&Metric| format!("| `{}` | {} | {} | {} |", m.name, m.kind, m.labels.join(", "), m.help);
        let rows: Vec<_> = ALL.iter().map(row).collect();
        assert!(listed == rows, "the table in docs/metrics.md should read:\n{}", rows.join("\n"));
        let steps = manual.lines().find(|line| line.starts_with("The `step` of an error")).unwrap();
        assert_eq!(steps.split('`').skip(3).step_by(2).collect::<Vec<_>>().join(" "), STEPS);
    }
}
