use super::{group, zone};
use crate::case::{Case, REQUIRED};

const PIN: &str = "clusterman.com/safe_to_evict";

#[test]
fn an_unknown_drain_reason_lifts_no_protection() {
    let case = Case::new().draining("n").annotated("ebbtide.dev/drain-reason", "Underused");
    assert_eq!(case.running("db-0", "1", "n").annotated(PIN, "false").outcome(), "reclaim n");
}

#[test]
fn a_node_object_that_is_being_deleted_gives_up_no_pod() {
    let case = Case::new().draining("n").and("metadata: {deletionTimestamp: '2026-06-01T11:59:00Z'}");
    assert_eq!(case.clone().running("db-0", "1", "n").annotated(PIN, "false").reason("n"), "pod-pinned");
    assert_eq!(case.and("metadata: {labels: {worker-type: permanent}}").reason("n"), "permanent");
}

#[test]
fn no_pod_is_evicted_to_a_zone_that_its_rival_has_yet_to_leave() {
    let in_zone = |case: Case, name: &str| case.and(&format!("metadata: {{{}}}", zone(name)));
    let term = "topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: rival}}";
    let avoids =
        format!("spec: {{nodeSelector: {{disk: fast}}, affinity: {{podAntiAffinity: {{{REQUIRED}: [{{{term}}}]}}}}}}");
    let fast = "metadata: {labels: {disk: fast}}";
    let case = Case::new().pool("scale_down: {replace: false}");
    let (slow, wants_slow) = ("metadata: {labels: {disk: slow}}", "spec: {nodeSelector: {disk: slow}}");
    let case = in_zone(case.permanent("b-home", 2), "b").and(fast);
    let case = in_zone(case.permanent("c-home", 2), "c").and(slow);
    let case = in_zone(case.node("b"), "b").running("rival-0", "1", "b").and(wants_slow);
    let case = in_zone(case.node("a"), "a").and(fast).running("web-0", "2", "a").and(&avoids);
    assert_eq!(case.outcome(), "remove b; remove a");
    // Another node takes the one disruption that the rival's budget has left.
    let held = case.budget("rival", 1).draining("first").running("rival-1", "1", "first").and(wants_slow);
    assert_eq!((held.reason("b"), held.reason("a")), ("budget".into(), "waiting".into()));
}

#[test]
fn nothing_is_bought_for_a_node_past_its_ttl_that_cannot_leave() {
    let case = Case::new().group("ttl: 1h").pool("min_nodes: 1").node("old").running("db-0", "1", "old");
    assert_eq!(case.budget("db", 0).outcome(), "nothing");
}

#[test]
fn a_cordoned_node_does_not_stand_in_for_a_usable_one() {
    let case = Case::new().pool("min_nodes: 1").node("usable").node("out").and("spec: {unschedulable: true}");
    assert_eq!(case.reason("usable"), "min-nodes");
}

#[test]
fn the_largest_pod_chooses_which_drain_is_called_off() {
    let case = Case::new().another_group(&group("small", 2, "price: 0.5")).draining("large").draining("small");
    let case = case.and("metadata: {labels: {ebbtide.dev/group: small}}, status: {allocatable: {cpu: '2'}}");
    assert_eq!(case.waiting(1, "a", "3", "").waiting(1, "b", "1", "").outcome(), "reclaim large; remove small");
}
