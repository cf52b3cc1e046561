//! A replicated workload keeps one Ready replica, with or without a budget.

use ebbtide_planner::Plan;

use super::remembering::Passes;
use crate::case::{Case, NOW};

const UNREADY: &str = "status: {conditions: [{status: 'False'}]}";

fn home() -> Case {
    Case::new().permanent("home", 8)
}

fn evicted(plan: &Plan) -> Vec<&str> {
    plan.pools.iter().flat_map(|pool| &pool.steps.evictions).map(|eviction| eviction.pod.key.name.as_str()).collect()
}

#[test]
fn of_two_nodes_with_one_replica_each_only_one_drains() {
    let case = home().node("a").running("dns-0", "1", "a").node("b").running("dns-1", "1", "b");
    assert_eq!((case.outcome(), case.reason("b")), ("remove a".into(), "last-replica".into()));
}

#[test]
fn the_last_ready_replica_keeps_its_node_while_another_is_not_ready() {
    let case = home().node("n").running("dns-2", "1", "n");
    assert_eq!(case.clone().running("dns-1", "1", "home").reason("n"), "underused");
    assert_eq!(case.clone().running("dns-1", "1", "home").and(UNREADY).reason("n"), "last-replica");
    assert_eq!(case.waiting(1, "dns", "1", "").reason("n"), "last-replica");
}

#[test]
fn the_revisions_of_a_deployment_or_its_like_are_one_workload() {
    for revision in [
        "labels: {pod-template-hash: REVISION}, ownerReferences: [{name: dns-REVISION}]",
        "labels: {rollouts-pod-template-hash: REVISION}, ownerReferences: [{name: dns-REVISION}]",
        "labels: {deploymentconfig: dns}, ownerReferences: [{kind: ReplicationController, name: dns-REVISION}]",
    ] {
        let of = |name| format!("metadata: {{{}}}", revision.replace("REVISION", name));
        let case = home().node("n").running("dns-0", "1", "n").and(&of("old")).running("dns-1", "1", "home");
        assert_eq!(case.and(&of("new")).and(UNREADY).reason("n"), "last-replica", "{revision}");
    }
}

#[test]
fn a_replica_on_a_node_under_a_termination_notice_is_not_counted_on() {
    let notice = "spec: {taints: [{key: aws-node-termination-handler/spot-itn, effect: NoSchedule}]}";
    let case = home().permanent("doomed", 4).and(notice).running("dns-0", "1", "doomed");
    assert_eq!(case.node("n").running("dns-1", "1", "n").reason("n"), "last-replica");
}

#[test]
fn the_second_replica_on_a_node_waits_for_the_successor_of_the_first_through_a_restart() {
    let (second, mut passes) = (home().draining("n").running("dns-1", "1", "n"), Passes::default());
    let both = second.clone().running("dns-0", "1", "n");
    assert_eq!(evicted(&passes.at(0, &both)), ["dns-0"]);
    passes.restart();
    assert!(!evicted(&passes.at(1000, &both)).contains(&"dns-1"), "the view still shows dns-0 as Ready");
    let ending = both.and(&format!("metadata: {{deletionTimestamp: '{NOW}'}}"));
    assert_eq!(evicted(&passes.at(2000, &ending)), [""; 0]);
    assert_eq!(evicted(&passes.at(3000, &second)), [""; 0], "dns-1 only looks like a lone replica");
    let succeeded = second.running("dns-2", "1", "home");
    assert_eq!(evicted(&passes.at(4000, &succeeded.clone().and(UNREADY))), [""; 0]);
    assert_eq!(evicted(&passes.at(5000, &succeeded)), ["dns-1"]);
}

#[test]
fn two_pools_do_not_evict_both_replicas_at_once() {
    let in_other_pool = "metadata: {labels: {clusterman.com/pool: q}}";
    let case = home().another_pool("name: q").draining("a").running("dns-0", "1", "a");
    let case = case.permanent("other-home", 8).and(in_other_pool).draining("b").and(in_other_pool);
    assert_eq!(evicted(&Passes::default().at(0, &case.running("dns-1", "1", "b"))), ["dns-0"]);
}

#[test]
fn no_node_becomes_removable_until_an_evicted_pod_has_been_replaced_or_given_up_on() {
    let home = || home().evicting_lone_replicas();
    let (rest, terminating) =
        (home().node("n").running("db-0", "2", "n"), format!("metadata: {{deletionTimestamp: '{NOW}'}}"));
    let draining = rest.clone().draining("old").running("web-0", "1", "old");
    let is_held = |plan: Plan| plan.pools[0].keep.iter().any(|it| it.node == "n" && it.detail.contains("still moving"));
    let just_evicted = || {
        let mut passes = Passes::default();
        assert_eq!(evicted(&passes.at(0, &home().draining("old").running("web-0", "1", "old"))), ["web-0"]);
        passes.restart();
        assert!(is_held(passes.at(9000, &draining.clone().and(&terminating))));
        passes
    };
    assert!(!is_held(just_evicted().at(9100, &rest.clone().running("web-1", "1", "home"))));
    let mut unreplaced = just_evicted();
    assert!(is_held(unreplaced.at(11_000, &rest)));
    assert!(!is_held(unreplaced.at(12_000, &rest)));
}

#[test]
fn a_job_of_the_same_owner_is_no_replica() {
    let case = home().running("dns-9", "1", "home").and("spec: {restartPolicy: Never}");
    let case = case.running("dns-1", "1", "home").and(UNREADY).node("n").running("dns-0", "1", "n");
    assert_eq!(case.reason("n"), "last-replica");
}
