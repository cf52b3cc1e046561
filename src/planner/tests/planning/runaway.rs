//! Whatever the model of the scheduler gets wrong, it costs a few machines a day.

use std::time::Duration;

use ebbtide_model::Time;
use ebbtide_model::keys::ZONE;

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, NOW, one_a_host};

/// Plays a day in which each machine joins after a minute, looking as `joined` says, and goes when a plan removes it.
/// `waiting` gives the pods of each pass. Returns how many machines were bought.
fn bought_in_a_day(waiting: impl Fn(u64) -> Case, joined: &str) -> usize {
    let (mut passes, mut births, mut removed) = (Passes::default(), Vec::<u64>::new(), Vec::<String>::new());
    for minute in (0..24 * 60).step_by(5) {
        let mut case = waiting(minute);
        let nodes = births.iter().enumerate().map(|(at, born)| (format!("new{at}"), born));
        for (name, born) in nodes.filter(|(name, _)| !removed.contains(name)) {
            let time = NOW.parse::<Time>().unwrap() + Duration::from_mins(*born);
            case = case.node(&name).and(&format!("metadata: {{creationTimestamp: '{time}'}}")).and(joined);
        }
        let plan = passes.at(minute * MINUTE, &case).pools.remove(0);
        births.extend(plan.add.iter().flat_map(|add| (0..add.count).map(|_| minute + 1)));
        removed.extend(plan.remove.iter().map(|removal| removal.node.to_string()));
        passes.restart();
    }
    births.len()
}

const REFUSING: &str = "spec: {taints: [{key: odd, effect: NoSchedule}]}";

#[test]
fn nodes_that_refuse_the_pod_are_bought_ever_less_often() {
    let waiting = |_| Case::new().group("node: {taints: []}").waiting(1, "web", "3", "");
    assert_eq!(bought_in_a_day(waiting, REFUSING), 5);
}

#[test]
fn a_clock_that_is_ahead_of_the_api_server_hides_no_failure() {
    let (mut case, mut passes) =
        (Case::new().group("node: {taints: []}").waiting(1, "web", "3", ""), Passes::default());
    for minute in 0..2 {
        assert_eq!(passes.added((10 + minute) * MINUTE, &case), 1);
        let joined = format!("metadata: {{creationTimestamp: '2026-06-01T12:0{minute}:30Z'}}");
        case = case.node(&format!("n{minute}")).and(&joined).and(REFUSING);
    }
    assert_eq!(passes.added(12 * MINUTE, &case), 0);
}

#[test]
fn a_node_in_the_wrong_zone_counts_before_it_is_ready() {
    let case = Case::new().group(&format!("node: {{{}}}", super::zone("c")));
    let (mut case, mut passes) =
        (case.waiting(1, "web", "3", &format!("nodeSelector: {{{ZONE}: c}}")), Passes::default());
    for minute in 0..2 {
        assert_eq!(passes.added(minute * MINUTE, &case), 1);
        let joined = format!("metadata: {{creationTimestamp: '2026-06-01T12:0{minute}:30Z', {}}}", super::zone("a"));
        case = case.node(&format!("n{minute}")).and(&joined).and("status: {conditions: null}");
    }
    assert_eq!(passes.added(2 * MINUTE, &case), 0);
}

#[test]
fn after_one_failure_many_pods_get_one_machine_at_a_time() {
    let waiting = |_| Case::new().group("node: {taints: []}").waiting(10, "web", "3", "");
    assert_eq!(bought_in_a_day(waiting, REFUSING), 10 + 4);
}

#[test]
fn a_pod_that_seems_to_fit_and_still_waits_is_noticed_too() {
    let bought = bought_in_a_day(|_| Case::new().waiting(1, "web", "3", ""), "");
    assert!((1..=6).contains(&bought), "{bought}");
}

#[test]
fn jobs_under_ever_new_names_count_as_one_workload() {
    let job = |minute: u64| format!("job{}", minute / 30);
    let waiting =
        |minute| Case::new().group("node: {taints: []}").waiting(1, &job(minute), "3", "restartPolicy: Never");
    assert_eq!(bought_in_a_day(waiting, REFUSING), 5);
}

#[test]
fn a_new_node_of_a_group_that_spans_zones_is_not_taken_to_be_in_a_new_one() {
    let one_a_zone = one_a_host("db").replace("kubernetes.io/hostname", ZONE);
    let replica = |case: Case, zone: &&str| {
        let case = case.node(zone).and(&format!("metadata: {{{}}}", super::zone(zone)));
        case.running(&format!("db-{zone}"), "3", zone).and(&format!("spec: {{{one_a_zone}}}"))
    };
    let plan = ["a", "b"].iter().fold(Case::new(), replica).waiting(1, "db", "3", &one_a_zone).plan();
    assert_eq!((plan.pools[0].add.len(), plan.unplaced.len()), (0, 1));
}

#[test]
fn the_usual_startup_taints_cause_no_second_purchase() {
    for key in [
        "node.cilium.io/agent-not-ready",
        "efs.csi.aws.com/agent-not-ready",
        "cni.istio.io/not-ready",
        "k8s.ovn.org/network-unavailable",
        "node.cluster.x-k8s.io/uninitialized",
    ] {
        let young =
            format!("metadata: {{creationTimestamp: '{NOW}'}}, spec: {{taints: [{{key: {key}, effect: NoSchedule}}]}}");
        let case = Case::new().group("node: {taints: []}").node("n").and(&young);
        assert_eq!(case.waiting(1, "web", "3", "").outcome(), "nothing", "{key}");
    }
}
