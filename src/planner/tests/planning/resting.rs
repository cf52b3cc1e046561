//! A pool that needs room soon after a drain stops evicting for a while.

use ebbtide_planner::{KeepReason, Plan, UnplacedReason};

use super::remembering::{MINUTE, Passes};
use crate::case::Case;

/// The pods of `n` would fit on `home`, and a pod of 4 cores nowhere.
fn pool(scale_down: &str) -> Case {
    let case = Case::new().pool(&format!("scale_down: {{{scale_down}}}")).evicting_lone_replicas().permanent("home", 3);
    case.node("n").running("web-0", "1", "n")
}

/// Once a pod of 4 cores has been given a node.
fn grown(pool: &Case) -> Case {
    pool.clone().node("new").running("big-0", "4", "new")
}

/// A drain is seen at that minute, and a machine is bought `later`.
fn drain_and_buy(passes: &mut Passes, pool: &Case, minute: u64, later: u64) {
    passes.at(minute * MINUTE, &pool.clone().draining("old").running("api-0", "1", "old"));
    assert_eq!(passes.added((minute + later) * MINUTE, &pool.clone().waiting(1, "big", "4", "")), 1);
}

fn reason(plan: &Plan, node: &str) -> KeepReason {
    plan.pools[0].keep.iter().find(|keep| keep.node == node).unwrap().reason
}

#[test]
fn a_rest_holds_nodes_with_pods_through_a_restart_and_lets_empty_ones_go() {
    let (pool, mut passes) = (pool(""), Passes::default());
    drain_and_buy(&mut passes, &pool, 0, 1);
    passes.restart();
    let plan = passes.at(2 * MINUTE, &grown(&pool).node("empty"));
    assert_eq!((reason(&plan, "n"), reason(&plan, "empty")), (KeepReason::Resting, KeepReason::Waiting));
    assert_eq!(plan.next_pass.unwrap().to_string(), "2026-06-01T12:11:00Z");
    assert_eq!(reason(&passes.at(11 * MINUTE, &grown(&pool)), "n"), KeepReason::Waiting);
}

#[test]
fn each_drain_in_vain_doubles_the_rest_up_to_max_rest() {
    // Beside this pod, the others' coming and going is no fall.
    let pool = pool("max_rest: 30m").permanent("full", 200).running("steady-0", "200", "full");
    let (mut passes, mut minute) = (Passes::default(), 0);
    for length in [10, 20, 30, 30] {
        drain_and_buy(&mut passes, &pool, minute, 1);
        minute += 1 + length;
        assert_eq!(reason(&passes.at(minute * MINUTE - 1, &grown(&pool)), "n"), KeepReason::Resting, "{length}");
        assert_eq!(reason(&passes.at(minute * MINUTE, &grown(&pool)), "n"), KeepReason::Waiting, "{length}");
    }
    passes.at((minute + 30) * MINUTE, &grown(&pool));
    assert_eq!(passes.0.timers["p"].cooldown, None, "a long calm starts the count again");
}

#[test]
fn a_rest_ends_as_soon_as_the_pods_ask_for_clearly_less() {
    for (cpu, expected) in [("3900m", KeepReason::Resting), ("3800m", KeepReason::Waiting)] {
        let mut passes = Passes::default();
        drain_and_buy(&mut passes, &pool(""), 0, 1);
        let plan = passes.at(2 * MINUTE, &pool("").node("new").running("big-0", cpu, "new"));
        assert_eq!(reason(&plan, "n"), expected, "{cpu}");
    }
}

#[test]
fn a_rest_ends_when_a_rise_that_came_during_it_is_over() {
    let (pool, mut passes) = (pool(""), Passes::default());
    drain_and_buy(&mut passes, &pool, 0, 1);
    assert_eq!(passes.added(2 * MINUTE, &grown(&pool).waiting(2, "burst", "4", "")), 2);
    assert_eq!(reason(&passes.at(3 * MINUTE, &grown(&pool)), "n"), KeepReason::Waiting);
}

#[test]
fn there_is_no_rest_after_a_late_purchase_an_empty_node_or_with_max_rest_at_zero() {
    for (options, later) in [("", 10), ("max_rest: 0s", 1)] {
        let mut passes = Passes::default();
        drain_and_buy(&mut passes, &pool(options), 0, later);
        assert_eq!(passes.0.timers["p"].cooldown, None, "{options}");
    }
    let mut passes = Passes::default();
    passes.at(0, &pool("").draining("old"));
    assert_eq!(passes.added(MINUTE, &pool("").waiting(1, "big", "4", "")), 1);
    assert_eq!(passes.0.timers["p"].cooldown, None);
}

#[test]
fn a_drain_that_is_called_off_for_lack_of_room_begins_a_rest() {
    let (case, mut passes) = (pool("").draining("old").running("web-1", "1", "old"), Passes::default());
    passes.at(0, &case);
    let plan = passes.at(200, &case.waiting(2, "evicted", "3", "").waiting(1, "more", "3", ""));
    assert_eq!((plan.pools[0].add.len(), plan.pools[0].reclaim.len()), (0, 1));
    assert_eq!(passes.0.timers["p"].cooldown.as_ref().unwrap().until.to_string(), "2026-06-01T12:10:00.2Z");
}

/// Why `n` stays, once a pool that rests has changed like this.
fn reason_in_a_rest(change: impl FnOnce(Case) -> Case) -> (KeepReason, Plan) {
    let (pool, mut passes) = (pool(""), Passes::default());
    drain_and_buy(&mut passes, &pool, 0, 1);
    let plan = passes.at(2 * MINUTE, &change(grown(&pool)));
    (reason(&plan, "n"), plan)
}

#[test]
fn a_rest_gives_way_only_for_nodes_that_count_towards_the_limit_that_a_pod_waits_at() {
    let gpu = "node: {allocatable: {cpu: '8', nvidia.com/gpu: '1'}}";
    let gpu_pool = format!("name: q, groups: [{{name: h, {gpu}}}]");
    let (other_pool, full_group) = (|case: Case| case.another_pool(&gpu_pool), format!("name: h, max_nodes: 0, {gpu}"));
    // Only a machine of `h` takes a pod of 8 cores.
    let cases: [(&dyn Fn(Case) -> Case, _, _); 7] = [
        (&|case| case.pool("max_nodes: 3"), "4", KeepReason::Waiting),
        (&|case| case.group("max_nodes: 2"), "4", KeepReason::Waiting),
        (&|case| case.another_group(&full_group), "8", KeepReason::Resting),
        (&|case| case.another_pool(&format!("max_nodes: 0, {gpu_pool}")), "8", KeepReason::Resting),
        (&|case| other_pool(case).config("limits: {max_nodes: 3}"), "8", KeepReason::Waiting),
        (&|case| other_pool(case).config("limits: {max_resources: {cpu: 12}}"), "8", KeepReason::Waiting),
        (&|case| other_pool(case).config("limits: {max_resources: {nvidia.com/gpu: 0}}"), "8", KeepReason::Resting),
    ];
    for (at, (limited, cpu, expected)) in cases.into_iter().enumerate() {
        assert_eq!(reason_in_a_rest(limited).0, KeepReason::Resting, "case {at}, with no pod waiting");
        let (reason, plan) = reason_in_a_rest(|case| limited(case).waiting(1, "late", cpu, ""));
        assert_eq!((plan.unplaced[0].reason, reason), (UnplacedReason::Limit, expected), "case {at}");
    }
}

#[test]
fn a_rest_gives_way_to_a_replacement_that_a_limit_stalls() {
    let (reason, plan) = reason_in_a_rest(|case| case.pool("max_uptime: 1h, max_nodes: 2"));
    assert!(plan.migrations[0].detail.contains("no successor"), "{:?}", plan.migrations);
    assert_eq!(reason, KeepReason::Waiting);
}

#[test]
fn a_stalled_replacement_ends_no_rest_in_a_group_that_could_not_succeed_it() {
    for (cpu, expected) in [("3", KeepReason::Waiting), ("7", KeepReason::Resting)] {
        let (reason, plan) = reason_in_a_rest(|case| {
            let case = case.pool("max_uptime: 3000d").group("max_nodes: 2");
            let case = case.another_group("name: h, max_nodes: 0, node: {allocatable: {cpu: '8'}}").node("aged");
            case.and("metadata: {creationTimestamp: '2001-01-01T00:00:00Z', labels: {ebbtide.dev/group: h}}")
                .and("status: {allocatable: {cpu: '8'}}")
                .running("db-0", cpu, "aged")
        });
        assert!(plan.migrations[0].detail.contains("no successor"), "{:?}", plan.migrations);
        assert_eq!(reason, expected, "for a pod of {cpu} cores");
    }
}

#[test]
fn a_pod_that_repels_its_like_does_not_rule_out_its_own_zone_for_the_successor() {
    let term = "{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: db}}}";
    let rule = format!("podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}");
    let (reason, plan) = reason_in_a_rest(|case| {
        let zone = "topology.kubernetes.io/zone: a";
        let case = case.pool("max_uptime: 3000d").group(&format!("max_nodes: 2, node: {{labels: {{{zone}}}}}"));
        (case.another_group("name: h, max_nodes: 0").node("aged"))
            .and("metadata: {creationTimestamp: '2001-01-01T00:00:00Z', labels: {ebbtide.dev/group: h}}")
            .and(&format!("metadata: {{labels: {{{zone}}}}}"))
            .running("db-0", "3", "aged")
            .and(&format!("metadata: {{labels: {{app: db}}}}, spec: {{affinity: {{{rule}}}}}"))
    });
    assert!(plan.migrations[0].detail.contains("no successor"), "{:?}", plan.migrations);
    // Both nodes are free to go, and the room on `home` goes to the pod of `aged`.
    assert_eq!(reason, KeepReason::NoHome);
}
