//! Machines that are paid for already.

use super::group;
use crate::case::Case;

/// The group `g` costs 1 for four cores, and `big` costs 3 for eight.
fn committed(size: &str) -> Case {
    let commitment = format!("commitments: [{{name: deal, covers: 'ebbtide.dev/group=big', {size}}}]");
    Case::new().evicting_lone_replicas().another_group(&group("big", 8, "price: 3")).config(&commitment)
}

#[test]
fn what_is_paid_for_is_filled_first_and_no_further() {
    for size in ["count: 2", "list_price: 7"] {
        assert_eq!(committed(size).waiting(1, "web", "1", "").outcome(), "add 1 big");
        assert_eq!(committed(size).waiting(24, "web", "1", "").outcome(), "add 2 big; add 2 g");
        let in_use = committed(size).node_of("n", "big", 8).running("db-0", "8", "n");
        assert_eq!(in_use.waiting(16, "web", "1", "").outcome(), "add 1 big; add 2 g");
    }
    let add = committed("count: 1").waiting(1, "web", "1", "").plan().pools.remove(0).add.remove(0);
    assert_eq!((add.commitment.as_deref(), add.price), (Some("deal"), Some(0.0)));
}

#[test]
fn a_marginal_price_is_weighed_like_any_other() {
    assert_eq!(committed("count: 9, marginal_share: 0.9").waiting(8, "web", "1", "").outcome(), "add 2 g");
    assert_eq!(committed("count: 9, marginal_share: 0.5").waiting(8, "web", "1", "").outcome(), "add 1 big");
}

#[test]
fn a_commitment_is_never_left_idle_for_a_saving() {
    let case = committed("count: 1").node_of("paid", "big", 8);
    assert_eq!((case.outcome(), case.reason("paid")), ("nothing".into(), "paid-for".into()));
    let case = case.running("api-0", "1", "paid").node("n").running("web-0", "3", "n");
    assert_eq!((case.outcome(), case.plan().pools[0].price), ("remove n".into(), Some(1.0)));
}

#[test]
fn of_more_nodes_than_are_paid_for_the_emptiest_can_go() {
    let case = committed("count: 1").node_of("a", "big", 8).node_of("b", "big", 8);
    assert_eq!(case.running("web-0", "1", "a").running("api-0", "5", "b").outcome(), "remove a");
}

#[test]
fn pods_move_to_a_commitment_that_lies_idle() {
    assert_eq!(committed("count: 1").node("n").running("web-0", "4", "n").outcome(), "add 1 big; remove n");
}

#[test]
fn a_spot_machine_is_never_covered() {
    let case = Case::new().group("spot: true").config("commitments: [{name: plan, list_price: 9}]").node("n");
    assert_eq!(case.outcome(), "remove n");
}

#[test]
fn what_is_paid_for_comes_before_a_group_of_higher_priority() {
    assert_eq!(committed("count: 1").group("priority: 9").waiting(12, "web", "1", "").outcome(), "add 1 big; add 1 g");
}

#[test]
fn an_empty_node_that_is_paid_for_makes_way_for_a_pod_that_waits_at_a_limit() {
    let case = committed("count: 1").pool("max_nodes: 1").another_group(&group("huge", 16, "price: 9"));
    assert_eq!(case.node_of("paid", "big", 8).waiting(1, "web", "12", "").plan().pools[0].remove.len(), 1);
}

#[test]
fn a_node_that_is_paid_for_stays_if_its_removal_makes_no_room() {
    let case = committed("count: 1").another_group(&group("huge", 16, "price: 9"));
    let case = case.node_of("paid", "big", 8).waiting(1, "web", "12", "");
    for case in [case.clone().pool("max_resources: {cpu: 15}"), case.config("limits: {max_price: 5}")] {
        assert_eq!(case.reason("paid"), "paid-for");
    }
}

#[test]
fn small_machines_that_are_paid_for_do_not_use_up_the_room_that_a_large_pod_needs() {
    let case = committed("count: 1").pool("max_nodes: 1").another_group(&group("huge", 16, "price: 9"));
    let case = case.waiting(1, "large", "12", "").waiting(4, "small", "1", "");
    assert_eq!(case.outcome(), "add 1 huge");
}

#[test]
fn a_commitment_does_not_draw_pods_that_spread_into_one_zone() {
    let in_zone = |zone: &str| {
        format!("name: {zone}, price: 1, node: {{allocatable: {{cpu: '4', memory: 16Gi}}, {}}}", super::zone(zone))
    };
    let mut case = Case::new();
    case.config["pools"][0]["groups"] = serde_json::json!([]);
    let spread = crate::case::spread_over("web", &[ebbtide_model::keys::ZONE]);
    let case = case.another_group(&in_zone("a")).another_group(&in_zone("b")).waiting(6, "web", "1", &spread);
    for commitment in ["covers: 'topology.kubernetes.io/zone=a', count: 2", "list_price: 1"] {
        let outcome = case.clone().config(&format!("commitments: [{{name: deal, {commitment}}}]")).outcome();
        assert_eq!(outcome, "add 1 a; add 1 b", "{commitment}");
    }
}
