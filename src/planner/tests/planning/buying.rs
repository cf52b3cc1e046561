use super::{group, zone};
use crate::case::{Case, spread_over};

#[test]
fn rates_price_the_groups_that_state_no_price() {
    let lean = "name: lean, price: null, node: {allocatable: {memory: 4Gi}}";
    let case = Case::new().group("price: null").another_group(lean).config("prices: {per_core: 0.03, per_gib: 0.005}");
    let case = case.waiting(1, "web", "3", "");
    assert_eq!(case.outcome(), "add 1 lean");
    assert!((case.plan().pools[0].groups[0].price.unwrap() - 0.2).abs() < 1e-9);
}

#[test]
fn without_prices_the_least_is_wasted() {
    let case = Case::new().group("price: null").another_group(&group("big", 16, "price: null"));
    assert_eq!(case.clone().waiting(1, "web", "3", "").outcome(), "add 1 g");
    assert_eq!(case.waiting(5, "web", "3", "").outcome(), "add 1 big");
}

#[test]
fn a_group_of_higher_priority_is_used_up_first_whatever_its_price() {
    let case = Case::new().another_group("name: reserved, price: 3, priority: 1, max_nodes: 2");
    assert_eq!(case.waiting(3, "web", "3", "").outcome(), "add 1 g; add 2 reserved");
}

#[test]
fn spot_nodes_keep_to_their_share_above_the_floor() {
    let case = Case::new().another_group("name: spot, price: 0.3, spot: true").waiting(10, "web", "3", "");
    assert_eq!(case.outcome(), "add 10 spot");
    assert_eq!(case.pool("spot: {max_share: 0.5, on_demand_floor: 2}").outcome(), "add 6 g; add 4 spot");
}

#[test]
fn the_last_on_demand_node_outlasts_the_spot_nodes() {
    let case = Case::new().another_group("name: spot, price: 0.3, spot: true").pool("spot: {on_demand_floor: 1}");
    let case = case.node("paid").node_of("cheap", "spot", 4).running("db-0", "3", "cheap");
    assert_eq!(case.annotated("clusterman.com/safe_to_evict", "false").reason("paid"), "on-demand-floor");
}

fn in_three_zones() -> Case {
    let case = Case::new().group(&format!("node: {{{}}}", zone("a")));
    ["b", "c"].iter().fold(case, |case, it| case.another_group(&format!("name: g{it}, node: {{{}}}", zone(it))))
}

#[test]
fn equal_groups_grow_evenly_over_their_zones() {
    let case = in_three_zones().node("n").and(&format!("metadata: {{{}}}", zone("a"))).running("db-0", "4", "n");
    assert_eq!(case.waiting(5, "web", "3", "").outcome(), "add 1 g; add 2 gb; add 2 gc");
}

#[test]
fn equal_groups_shrink_evenly_over_their_zones() {
    let mut case = in_three_zones().pool("min_nodes: 3");
    for (name, group, it) in
        [("a1", "g", "a"), ("b1", "gb", "b"), ("c1", "gc", "c"), ("c2", "gc", "c"), ("c3", "gc", "c")]
    {
        case = case.node_of(name, group, 4).and(&format!("metadata: {{{}}}", zone(it)));
    }
    assert_eq!(case.outcome(), "remove c1; remove c2");
}

#[test]
fn pods_that_spread_get_no_larger_machine_than_they_fill() {
    let case = Case::new().group(&format!("node: {{{}}}", zone("a")));
    let case = case.another_group(&format!("name: big, price: 3, node: {{allocatable: {{cpu: '16'}}, {}}}", zone("a")));
    let spread = spread_over("web", &["topology.kubernetes.io/zone"]);
    assert_eq!(case.waiting(18, "web", "1", &spread).outcome(), "add 1 big; add 1 g");
}

#[test]
fn a_tight_max_nodes_tips_the_mix_towards_larger_machines() {
    let case = Case::new().another_group(&group("big", 16, "price: 5")).waiting(8, "web", "4", "");
    assert_eq!(case.outcome(), "add 8 g");
    assert_eq!(case.pool("max_nodes: 2").outcome(), "add 2 big");
}

#[test]
fn each_limit_holds_purchases_back_and_says_so() {
    let case = Case::new().waiting(3, "web", "3", "");
    for limit in ["max_nodes: 2", "max_price: 2.5", "max_resources: {cpu: 11}"] {
        let limited = case.clone().config(&format!("limits: {{{limit}}}"));
        assert_eq!(limited.outcome(), "add 2 g; unplaced web-2 limit", "{limit}");
        assert_eq!(limited.plan().brakes[0].kind.to_string(), "limit");
    }
    assert_eq!(case.pool("max_add: 2").outcome(), "add 2 g; unplaced web-2 max-add");
}

#[test]
fn headroom_is_bought_and_kept() {
    let case = Case::new().pool("headroom: [{count: 2, requests: {cpu: 3}}]").node("busy").running("db-0", "4", "busy");
    assert_eq!(case.outcome(), "add 2 g");
    let case = case.node("n1").node("n2").node("n3");
    assert_eq!(case.plan().pools[0].remove.len(), 1);
}

#[test]
fn a_timetable_raises_min_nodes_while_its_window_is_open() {
    let at = |hour: u32| {
        let window = format!("{{cron: '0 {hour} * * *', duration: 2h, time_zone: Europe/Berlin}}");
        Case::new().pool(&format!("min_nodes: 1, timetable: [{{window: {window}, min_nodes: 3}}]"))
    };
    assert_eq!(at(13).outcome(), "add 3 g");
    assert_eq!(at(15).outcome(), "add 1 g");
    assert_eq!(at(15).plan().next_pass.unwrap().to_string(), "2026-06-01T13:00:00Z");
}
