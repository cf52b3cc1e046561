use std::time::Duration;

use ebbtide_model::Time;
use ebbtide_planner::{Input, Memory, Plan, Purpose};

use super::group;
use crate::case::{Case, NOW};

/// Passes of the loop, with the planner's memory carried between them.
#[derive(Default)]
pub struct Passes(pub Memory);

impl Passes {
    pub fn at(&mut self, millis: u64, case: &Case) -> Plan {
        let (config, snapshot) = case.read();
        let now = NOW.parse::<Time>().unwrap() + Duration::from_millis(millis);
        let (config, snapshot, memory) = (&config, &snapshot, &self.0);
        let outcome = ebbtide_planner::plan(Input {
            config,
            snapshot,
            memory,
            brakes: &[],
            purpose: Purpose::Loop,
            now,
            seed: 0,
        });
        self.0 = outcome.memory;
        outcome.plan
    }

    pub fn added(&mut self, millis: u64, case: &Case) -> u32 {
        self.at(millis, case).pools[0].add.iter().map(|add| add.count).sum()
    }

    /// Only what is stored in the cluster is left.
    pub fn restart(&mut self) {
        let timers = self.0.timers.clone();
        self.0 = Memory { timers, ..Memory::default() };
    }
}

pub const MINUTE: u64 = 60_000;

#[test]
fn the_wait_before_removal_survives_a_restart_and_starts_again_after_use() {
    let (idle, mut passes) = (Case::new().node("n"), Passes::default());
    assert_eq!(passes.at(0, &idle).next_pass.unwrap().to_string(), "2026-06-01T12:10:00Z");
    passes.at(5 * MINUTE, &idle.clone().running("web-0", "1", "n"));
    passes.at(6 * MINUTE, &idle);
    passes.restart();
    assert!(passes.at(15 * MINUTE, &idle).pools[0].remove.is_empty());
    assert_eq!(passes.at(16 * MINUTE, &idle).pools[0].remove.len(), 1);
}

#[test]
fn what_live_nodes_taught_lasts_through_zero_until_the_group_changes() {
    let (mut passes, hungry) = (Passes::default(), Case::new().waiting(1, "web", "3900m", ""));
    passes.at(0, &Case::new().node("n").and("status: {allocatable: {cpu: 3800m}}"));
    passes.restart();
    assert_eq!(passes.at(MINUTE, &hungry).unplaced[0].detail, "needs 3.9 cpu; the largest group offers 3.8");
    assert_eq!(passes.added(2 * MINUTE, &hungry.group("node: {allocatable: {cpu: 3950m}}")), 1);
}

#[test]
fn full_machines_are_ordered_at_once_and_the_remainder_when_the_pods_stop_coming() {
    let case = Case::new().another_group(&group("big", 16, "price: 3"));
    let mut passes = Passes::default();
    passes.at(0, &case);
    let burst = case.waiting(17, "web", "1", "");
    assert_eq!(passes.added(1000, &burst), 1);
    assert_eq!(passes.added(1499, &burst), 1);
    assert_eq!(passes.added(1500, &burst), 2);
}

#[test]
fn purchases_stop_when_the_nodes_that_join_refuse_the_pod() {
    let mut case = Case::new().group("node: {taints: []}").waiting(1, "web", "1", "");
    let mut passes = Passes::default();
    for round in 0..2 {
        assert_eq!(passes.added(round * 2 * MINUTE, &case), 1);
        let joined = format!("metadata: {{creationTimestamp: '2026-06-01T12:0{}:00Z'}}", 2 * round + 1);
        case = case.node(&format!("n{round}")).and(&joined).and("spec: {taints: [{key: odd, effect: NoSchedule}]}");
    }
    passes.restart();
    let plan = passes.at(4 * MINUTE, &case);
    assert!(plan.pools[0].add.is_empty());
    assert_eq!(plan.unplaced[0].reason.to_string(), "purchases-did-not-help");
    assert_eq!(passes.added(65 * MINUTE, &case), 1, "the brake lifts by itself");
}

#[test]
fn a_useless_node_counts_once_even_if_it_is_ready_in_the_second_that_it_joins() {
    let (case, mut passes) = (Case::new().group("node: {taints: []}").waiting(1, "web", "1", ""), Passes::default());
    passes.at(0, &case);
    let case = case.node("n").and("metadata: {creationTimestamp: '2026-06-01T12:01:00Z'}");
    let case = case.and("spec: {taints: [{key: odd, effect: NoSchedule}]}");
    for later in [600, 700, 1500, 5000] {
        assert_eq!(passes.added(MINUTE + later, &case), 1, "{later}");
    }
}

#[test]
fn small_nodes_that_were_bought_for_other_pods_do_not_stop_purchases_for_a_large_one() {
    let mut case = Case::new().another_group(&group("big", 16, "price: 5")).waiting(1, "large", "8", "");
    let mut passes = Passes::default();
    for round in 0..4 {
        assert_eq!(passes.added(round * 2 * MINUTE, &case), 1, "round {round}");
        let joined = format!("metadata: {{creationTimestamp: '2026-06-01T12:0{}:00Z'}}", 2 * round + 1);
        case = case.node(&format!("n{round}")).and(&joined);
    }
}

#[test]
fn a_booting_node_is_held_and_then_opened_for_its_own_pods() {
    let joined = |rest: &str| {
        let case = Case::new().waiting(1, "large", "3", "").waiting(1, "small", "1", "").node("n");
        case.and(&format!("metadata: {{creationTimestamp: '{NOW}'}}, {rest}"))
    };
    let mut passes = Passes::default();
    let held = passes.at(0, &joined("status: {conditions: [{status: 'False'}]}")).pools.remove(0).steps.adjustments;
    assert_eq!(held[0].edit.add_taints[0].to_string(), "ebbtide.dev/starting:NoSchedule");
    let ready = joined("spec: {taints: [{key: ebbtide.dev/starting, effect: NoSchedule}]}");
    let opened = passes.at(2000, &ready).pools.remove(0).steps.adjustments.remove(0);
    assert_eq!((opened.nominate.len(), opened.edit.remove_taints), (2, vec!["ebbtide.dev/starting".into()]));
}

#[test]
fn a_pod_that_would_never_lose_its_nomination_gets_none() {
    let case = Case::new().waiting(1, "large", "3", "").waiting(1, "small", "1", "");
    let case = case.and("spec: {preemptionPolicy: Never}").node("n").and(&format!(
        "metadata: {{creationTimestamp: '{NOW}'}}, spec: {{taints: [{{key: ebbtide.dev/starting, effect: NoSchedule}}]}}"
    ));
    let opened = Passes::default().at(0, &case).pools.remove(0).steps.adjustments.remove(0);
    assert_eq!(Vec::from_iter(opened.nominate.iter().map(|pod| pod.key.name.as_str())), ["large-0"]);
}

#[test]
fn the_nodes_for_replicas_that_prefer_to_be_apart_open_together_or_after_a_short_wait() {
    let joined = |is_m_ready: &str| {
        let apart = crate::case::rather_apart("dns", ebbtide_model::keys::HOSTNAME);
        let mut case = Case::new().waiting(2, "large", "3", "").waiting(2, "dns", "100m", &apart);
        for (node, is_ready) in [("m", is_m_ready), ("n", "True")] {
            case = case.node(node).and(&format!(
                "metadata: {{creationTimestamp: '{NOW}'}}, \
                 spec: {{taints: [{{key: ebbtide.dev/starting, effect: NoSchedule}}]}}, \
                 status: {{conditions: [{{status: '{is_ready}', lastTransitionTime: '{NOW}'}}]}}"
            ));
        }
        case
    };
    let opened = |millis: u64, case: &Case| {
        let adjustments = Passes::default().at(millis, case).pools.remove(0).steps.adjustments;
        adjustments.iter().filter(|it| it.is_joint).map(|it| it.node.name.to_string()).collect::<String>()
    };
    assert_eq!(opened(2000, &joined("False")), "");
    assert_eq!(opened(2000, &joined("True")), "mn");
    assert_eq!(opened(16_000, &joined("False")), "n");
}

#[test]
fn a_pool_whose_pods_keep_changing_is_searched_briefly_until_they_settle() {
    let case = |millicores: u64| {
        Case::new().evicting_lone_replicas().node("n").running("web-0", &format!("{millicores}m"), "n")
    };
    let mut passes = Passes::default();
    let mut search_at = |minute: u64, millicores: u64| {
        let next_pass = passes.at(minute * MINUTE, &case(millicores)).next_pass;
        let search =
            serde_json::to_value(&passes.0.hints).unwrap()["pools"].as_object().unwrap()["p"]["search"].clone();
        (search["changes"].as_u64().unwrap(), next_pass.map(|time| time.to_string()))
    };
    for round in 0..4 {
        assert_eq!(search_at(10 * round, 1000 + round).0, round + 1);
    }
    assert_eq!(search_at(40, 2000).0, 5);
    assert_eq!(search_at(89, 2000), (5, Some("2026-06-01T13:30:00Z".into())));
    assert_eq!(search_at(90, 2000), (0, None));
}

#[test]
fn evictions_that_the_cap_holds_back_are_looked_at_again_soon() {
    let case = Case::new().config("limits: {max_evictions: 1}").permanent("home", 8).running("web-2", "1", "home");
    let case = case.draining("n").running("web-0", "1", "n").and(&format!("metadata: {{deletionTimestamp: '{NOW}'}}"));
    let plan = Passes::default().at(0, &case.running("web-1", "1", "n"));
    assert!(plan.pools[0].steps.evictions.is_empty());
    assert_eq!(plan.next_pass.unwrap().to_string(), "2026-06-01T12:00:00.5Z");
}
