//! A pod that runs to completion is left to finish.

use ebbtide_planner::Plan;

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, one_a_host};

/// The pod would fit on `home`.
fn with_pod(patch: &str) -> Case {
    Case::new().permanent("home", 8).node("n").running("work-0", "1", "n").and(patch)
}

fn with_job() -> Case {
    with_pod("spec: {restartPolicy: Never}")
}

fn taints_added(plan: &Plan) -> Vec<String> {
    let edits = plan.pools[0].steps.adjustments.iter().flat_map(|adjustment| &adjustment.edit.add_taints);
    edits.map(ToString::to_string).collect()
}

#[test]
fn a_pod_of_any_controller_that_does_not_restart_it_keeps_its_node() {
    for (patch, reason) in [
        ("spec: {restartPolicy: Never}", "pod-finishing"),
        ("spec: {restartPolicy: OnFailure}, metadata: {ownerReferences: [{kind: Workflow}]}", "pod-finishing"),
        ("metadata: {ownerReferences: [{kind: Job}]}", "pod-finishing"),
        ("spec: {restartPolicy: Always}", "underused"),
        ("spec: {restartPolicy: Never}, status: {phase: Succeeded}", "underused"),
    ] {
        assert_eq!(with_pod(patch).reason("n"), reason, "{patch}");
    }
}

#[test]
fn the_pod_or_the_pool_can_allow_the_eviction() {
    assert_eq!(with_job().annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true").outcome(), "remove n");
    assert_eq!(with_job().pool("scale_down: {evict: {jobs: true}}").outcome(), "remove n");
}

#[test]
fn a_surplus_node_is_avoided_by_new_pods_and_goes_as_soon_as_its_work_is_done() {
    let mut passes = Passes::default();
    assert_eq!(taints_added(&passes.at(0, &with_job())), ["ebbtide.dev/candidate:PreferNoSchedule"]);
    assert!(passes.at(30 * MINUTE, &with_job()).pools[0].remove.is_empty());
    assert_eq!(passes.at(31 * MINUTE, &with_job().and("status: {phase: Succeeded}")).pools[0].remove.len(), 1);
}

#[test]
fn a_node_whose_room_is_needed_is_not_avoided() {
    let needed = Case::new().node("n").running("work-0", "3", "n").and("spec: {restartPolicy: Never}");
    assert_eq!(taints_added(&Passes::default().at(0, &needed)), Vec::<String>::new());
}

#[test]
fn a_node_past_its_ttl_is_closed_and_its_job_is_not_evicted() {
    let plan = Passes::default().at(0, &with_job().group("ttl: 1h"));
    assert!(plan.pools[0].remove.is_empty() && plan.pools[0].steps.evictions.is_empty());
    assert!(taints_added(&plan).contains(&"ebbtide.dev/finishing:NoSchedule".to_owned()));
}

#[test]
fn a_waiting_pod_does_not_count_on_the_end_of_a_pod_that_a_passive_drain_leaves_running() {
    let one_a_pool = one_a_host("db").replace("kubernetes.io/hostname", "clusterman.com/pool");
    let case = Case::new().pool("drain: {passive: true}").another_pool("name: q").permanent("home", 8).draining("n");
    let case =
        case.running("db-9", "1", "n").and(&format!("spec: {{{one_a_pool}}}")).waiting(1, "db", "1", &one_a_pool);
    assert_eq!(case.plan().pools[1].add.len(), 1);
}

#[test]
fn a_drain_is_called_off_for_a_job_that_arrived_before_the_taint() {
    let case = Case::new().permanent("home", 8).draining("n").running("work-0", "1", "n");
    assert_eq!(case.and("spec: {restartPolicy: Never}").outcome(), "reclaim n");
}
