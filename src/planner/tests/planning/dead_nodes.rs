//! Silent nodes: which are only cut off, and which must make way.

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, NOW};

impl Case {
    /// It was Ready until that time of the day, and it is noon.
    fn silent(self, name: &str, zone: &str, since: &str) -> Self {
        let condition = format!("status: Unknown, lastTransitionTime: '2026-06-01T{since}:00Z'");
        self.in_zone(name, zone).and(&format!("status: {{conditions: [{{{condition}}}]}}"))
    }

    fn in_zone(self, name: &str, zone: &str) -> Self {
        self.node(name).and(&format!("metadata: {{{}}}", super::zone(zone)))
    }
}

/// Six nodes in zone a that are full, so that two silent ones do not trip `many-unready`.
fn busy() -> Case {
    let node = |case: Case, name: &&str| case.in_zone(name, "a").running(&format!("{name}-0"), "4", name);
    ["a0", "a1", "a2", "a3", "a4", "a5"].iter().fold(Case::new(), node)
}

#[test]
fn nodes_that_fall_silent_together_are_kept_and_their_pods_get_new_machines() {
    let together = busy().silent("x", "a", "11:00").silent("y", "a", "11:02");
    assert_eq!((together.outcome(), together.reason("x")), ("nothing".into(), "partition".into()));
    assert_eq!(together.waiting(1, "web", "3", "").outcome(), "add 1 g");
    assert_eq!(busy().silent("x", "a", "11:00").silent("y", "a", "11:20").outcome(), "remove x; remove y");
}

#[test]
fn they_go_after_the_timeout_unless_their_whole_zone_is_silent() {
    let since_nine = |zone| busy().silent("x", zone, "09:00").silent("y", zone, "09:00");
    assert_eq!(since_nine("a").outcome(), "remove x; remove y");
    assert_eq!(since_nine("a").pool("scale_down: {partition_timeout: 4h}").outcome(), "nothing");
    assert_eq!(since_nine("b").outcome(), "nothing");
}

#[test]
fn a_silent_zone_gives_way_one_node_at_a_time_to_pods_that_wait_at_the_limit() {
    let at_limit = |since| busy().silent("x", "b", since).silent("y", "b", since).pool("max_nodes: 8");
    let outcome = |since| at_limit(since).waiting(2, "web", "3", "").plan().pools[0].remove.len();
    assert_eq!((outcome("11:00"), outcome("09:00")), (0, 1));
}

#[test]
fn a_cordoned_node_has_longer_to_come_back_but_not_for_ever() {
    let cordoned = |since| busy().silent("x", "a", since).and("spec: {unschedulable: true}").reason("x");
    assert_eq!((cordoned("11:00"), cordoned("09:00")), ("cordoned".into(), "dead".into()));
}

#[test]
fn a_pin_keeps_a_dead_node_until_its_pod_is_deleted() {
    let pinned =
        busy().silent("x", "a", "11:00").running("db-0", "1", "x").annotated("karpenter.sh/do-not-disrupt", "true");
    assert_eq!(pinned.reason("x"), "pod-pinned");
    assert_eq!(pinned.and(&format!("metadata: {{deletionTimestamp: '{NOW}'}}")).reason("x"), "dead");
}

#[test]
fn a_dead_node_that_is_not_ours_to_remove_does_not_fill_the_limit() {
    let foreign = busy().silent("x", "a", "11:00").and("metadata: {labels: {ebbtide.dev/group: null}}");
    assert_eq!(foreign.pool("max_nodes: 7").waiting(1, "web", "3", "").outcome(), "add 1 g");
}

#[test]
fn when_a_partition_heals_the_nodes_that_are_still_silent_get_their_time_again() {
    let back = format!("status: {{conditions: [{{lastTransitionTime: '{NOW}'}}]}}");
    let one_is_back = busy().silent("x", "b", "09:00").in_zone("y", "b").and(&back).running("web-0", "4", "y");
    let restarting = busy().silent("x", "b", "09:00").silent("y", "b", "12:00");
    let new_node =
        one_is_back.clone().in_zone("y", "b").and(&back).and(&format!("metadata: {{creationTimestamp: '{NOW}'}}"));
    for case in [&one_is_back, &restarting, &new_node] {
        assert_eq!(case.reason("x"), "partition");
    }
    assert_eq!(Passes::default().at(15 * MINUTE, &one_is_back).pools[0].remove[0].node, "x");
}

#[test]
fn the_last_node_of_a_partition_is_not_taken_for_one_that_died_alone() {
    let (last, mut passes) = (busy().silent("x", "b", "11:00"), Passes::default());
    passes.at(0, &last.clone().silent("y", "b", "11:00"));
    passes.restart();
    assert!(passes.at(MINUTE, &last).pools[0].remove.is_empty());
    assert_eq!(last.outcome(), "remove x");
}

#[test]
fn nodes_whose_kubelet_never_posted_a_status_are_no_partition() {
    let never = "status: {conditions: [{reason: NodeStatusNeverUpdated}]}";
    let case = busy().silent("x", "b", "11:00").and(never).silent("y", "b", "11:00").and(never);
    assert_eq!(case.outcome(), "remove x; remove y");
}

#[test]
fn neither_the_pin_of_a_daemon_nor_a_stuck_finalizer_keeps_a_dead_node() {
    let dead = busy().silent("x", "a", "09:00");
    let pinned = dead.clone().daemon("agent-0", "0", "x").annotated("karpenter.sh/do-not-disrupt", "true");
    assert_eq!(pinned.outcome(), "remove x");
    assert_eq!(dead.and("metadata: {deletionTimestamp: '2026-06-01T09:00:00Z'}").outcome(), "remove x");
}
