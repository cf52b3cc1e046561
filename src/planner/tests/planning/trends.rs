//! What changes while the load is moving, and how a burst and soft spread are bought for.

use ebbtide_planner::{Home, Plan, PodEdit};

use super::remembering::{MINUTE, Passes};
use super::{group, zone};
use crate::case::{Case, rather_apart};

fn with_pods(case: Case, app: &str, count: usize, node: &str) -> Case {
    (0..count).fold(case, |case, at| case.running(&format!("{app}-{node}-{at}"), "500m", node))
}

fn bought(plan: &Plan) -> Vec<(&str, u32)> {
    plan.pools[0].add.iter().map(|add| (add.group.as_str(), add.count)).collect()
}

#[test]
fn a_steady_rise_buys_a_large_machine_and_a_single_burst_does_not() {
    let cluster = |pods: usize| {
        let case = Case::new().another_group(&group("large", 16, "price: 4")).permanent("home", pods as u32 / 2);
        with_pods(case, "web", pods, "home")
    };
    let buys_after = |load: fn(u64) -> usize| {
        let mut passes = Passes::default();
        (0..10).for_each(|period| drop(passes.at(period * 10 * MINUTE, &cluster(load(period)))));
        let waiting = cluster(load(9)).waiting(1, "api", "500m", "");
        passes.at(100 * MINUTE, &waiting);
        passes.at(100 * MINUTE + 1000, &waiting)
    };
    assert_eq!(bought(&buys_after(|period| 10 + 6 * period as usize)), [("large", 1)]);
    assert_eq!(bought(&buys_after(|period| if period < 8 { 10 } else { 64 })), [("g", 1)]);
    assert_eq!(bought(&buys_after(|period| 64 - 6 * period as usize)), [("g", 1)]);
}

/// The minute at which the node `n`, which has this many of its eight pods, is removed.
fn removed_at(pods: usize, moves_until: u64) -> u64 {
    let mut passes = Passes::default();
    let is_removed = |minute: &u64| {
        let case = with_pods(
            Case::new().permanent("home", 16),
            "web",
            2 + minute.min(&moves_until).rem_euclid(2) as usize,
            "home",
        );
        !passes.at(minute * MINUTE, &with_pods(case.node("n"), "web", pods, "n")).pools[0].remove.is_empty()
    };
    (0..200).find(is_removed).unwrap()
}

#[test]
fn while_the_load_moves_a_node_waits_as_long_as_its_evictions_are_worth() {
    assert_eq!([0, 2, 4, 8].map(|pods| removed_at(pods, 1000)), [10, 10, 30, 120]);
    assert_eq!(removed_at(8, 0), 10, "the load stands still");
    assert_eq!(removed_at(8, 20), 50, "the load stops moving");
}

#[test]
fn the_lightest_node_empties_first_and_a_spread_workload_keeps_a_pod_in_each_zone() {
    let spread = format!("spec: {{{}}}", rather_apart("api", "topology.kubernetes.io/zone"));
    let node = |case: Case, name: &str, own: &str| case.node(name).and(&format!("metadata: {{{}}}", zone(own)));
    let cluster = |on_full: usize| {
        let case = node(node(Case::new(), "full", "a"), "light", "b");
        let case = with_pods(with_pods(case, "web", on_full, "full"), "web", 1, "light");
        let api = [("api-0", "full"), ("api-1", "full"), ("api-2", "light")];
        api.into_iter().fold(case, |case, (name, on)| case.running(name, "100m", on).and(&spread))
    };
    let mut passes = Passes::default();
    assert_eq!(passes.at(0, &cluster(6)).pools[0].steps.pod_adjustments, []);
    let steps = passes.at(MINUTE, &cluster(5)).pools.remove(0).steps;
    let costs: Vec<_> = steps.pod_adjustments.iter().map(|it| (it.pod.key.name.as_str(), it.edit)).collect();
    let cost = |cost| PodEdit::DeletionCost(Some(cost));
    assert_eq!(costs, [("api-0", cost(1)), ("api-2", cost(1)), ("web-light-0", cost(-1_000_000))]);
    let is_emptying =
        |it: &&ebbtide_planner::Adjustment| it.edit.add_taints.iter().any(|it| it.key == "ebbtide.dev/emptying");
    assert_eq!(
        steps.adjustments.iter().filter(is_emptying).map(|it| it.node.name.as_str()).collect::<Vec<_>>(),
        ["light"]
    );
}

#[test]
fn the_untried_twins_of_a_refused_pod_are_demand() {
    let untried = |case: Case, app: &str| {
        let mut more = Case::new().waiting(11, app, "1", "").objects.split_off(1);
        more.iter_mut().for_each(|pod| pod["status"]["conditions"] = serde_json::json!([]));
        Case { objects: [case.objects, more].concat(), ..case }
    };
    let refused = || Case::new().waiting(1, "web", "1", "");
    assert_eq!(untried(refused(), "web").outcome(), "add 3 g");
    assert!(untried(refused(), "api").outcome().starts_with("add 1 g; ignored api-1 not-refused"));
    assert!(untried(Case::new(), "web").outcome().starts_with("ignored"));
}

#[test]
fn soft_spread_breaks_ties_and_buys_nothing() {
    let homes = |case: Case| {
        let plan = case.plan();
        let homes = plan.placed.iter().filter(|it| it.pod.name.starts_with("pair")).map(|it| it.home.clone());
        (homes.collect::<std::collections::BTreeSet<Home>>().len(), bought(&plan).iter().map(|it| it.1).sum::<u32>())
    };
    let pair = || Case::new().waiting(2, "pair", "2", &rather_apart("pair", "kubernetes.io/hostname"));
    assert_eq!(homes(pair()), (1, 1));
    assert_eq!(homes(pair().waiting(4, "web", "1", "")), (2, 2));

    let apart = rather_apart("web", "topology.kubernetes.io/zone");
    for (taken, expected) in [("a", "other"), ("b", "g")] {
        let case = Case::new()
            .group(&format!("node: {{{}}}", zone("a")))
            .another_group(&format!("name: other, node: {{{}}}", zone("b")));
        let case =
            case.permanent("home", 1).and(&format!("metadata: {{{}}}", zone(taken))).running("web-9", "1", "home");
        assert_eq!(bought(&case.waiting(1, "web", "1", &apart).plan()), [(expected, 1)]);
    }
}

#[test]
fn a_machine_that_was_bought_for_growth_is_not_replaced_while_the_load_grows() {
    let replaces = |created: &str| {
        let mut passes = Passes::default();
        let at = |period: u64| {
            let pods = 10 + 2 * period as usize;
            let case = Case::new().another_group(&group("large", 16, "price: 4")).permanent("home", pods as u32 / 2);
            let case = with_pods(case, "web", pods, "home");
            let large =
                case.clone().node_of("n", "large", 16).and(&format!("metadata: {{creationTimestamp: '{created}'}}"));
            passes.added(period * 10 * MINUTE, &if period < 9 { case } else { with_pods(large, "web", 1, "n") })
        };
        (0..13).map(at).sum::<u32>() > 0
    };
    assert_eq!(["2026-06-01T06:00:00Z", "2026-06-01T13:25:00Z"].map(replaces), [true, false]);
}
