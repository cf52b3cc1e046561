//! A gang is bought for whole or not at all, and no member is evicted for a saving.

use ebbtide_model::snapshot::{Answer, GroupView};
use ebbtide_planner::{Purpose, UnplacedReason};

use super::remembering::{MINUTE, Passes};
use super::{group, zone};
use crate::case::{Case, audited_plan};

/// How each API defines the gang `train` of `SIZE` members, and how a pod joins it.
const APIS: [(&str, &str); 4] = [
    (
        "apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, spec: {minMember: SIZE}",
        "metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}",
    ),
    (
        "apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, spec: {minMember: SIZE}",
        "metadata: {annotations: {scheduling.k8s.io/group-name: train}}, spec: {schedulerName: volcano}",
    ),
    (
        "apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, spec: {schedulingPolicy: {gang: {minCount: SIZE}}}",
        "spec: {schedulingGroup: {podGroupName: train}}",
    ),
    (
        "apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, spec: {podGroups: [{name: all, policy: {gang: {minCount: SIZE}}}]}",
        "spec: {workloadRef: {name: train, podGroup: all}}",
    ),
];
const NATIVE: (&str, &str) = APIS[2];

impl Case {
    fn gang(self, (definition, _): (&str, &str), size: u32) -> Self {
        let definition = definition.replace("SIZE", &size.to_string());
        self.config("pods: {schedulers: [volcano]}")
            .object(&format!("metadata: {{namespace: apps, name: train}}, {definition}"))
    }

    /// Each needs a node of its own.
    fn members(self, (_, link): (&str, &str), count: u32) -> Self {
        (0..count).fold(self, |case, at| {
            case.waiting(1, "train", "3", "").and(&format!("metadata: {{name: train-{at}, uid: train-{at}}}")).and(link)
        })
    }

    fn added_and_unplaced(&self) -> (u32, Vec<UnplacedReason>) {
        let plan = self.plan();
        (
            plan.pools.iter().flat_map(|it| &it.add).map(|it| it.count).sum(),
            plan.unplaced.iter().map(|it| it.reason).collect(),
        )
    }
}

#[test]
fn a_gang_gets_all_its_machines_within_every_limit_or_none() {
    for api in APIS {
        let case = Case::new().gang(api, 4).members(api, 4);
        assert_eq!(case.outcome(), "add 4 g", "{api:?}");
        for limit in ["pools: [{max_nodes: 3}]", "pools: [{groups: [{max_nodes: 3}]}]", "limits: {max_price: 3.5}"] {
            assert_eq!(
                case.clone().config(limit).added_and_unplaced(),
                (0, vec![UnplacedReason::Gang; 4]),
                "{api:?} {limit}"
            );
        }
    }
}

#[test]
fn a_refusal_says_how_many_members_would_fit_and_why_no_more() {
    let plan = Case::new().pool("max_nodes: 3").gang(NATIVE, 4).members(NATIVE, 4).plan();
    let expected = "its gang train needs room for 4 pods, and only 3 can have any: the pool p is at its max_nodes of 3";
    assert_eq!(plan.unplaced[0].detail, expected);
}

#[test]
fn nothing_is_bought_for_a_gang_that_lacks_members() {
    for api in APIS {
        assert_eq!(Case::new().gang(api, 4).members(api, 3).added_and_unplaced(), (0, vec![UnplacedReason::Gang; 3]));
    }
    let gated = Case::new().gang(NATIVE, 2).members(NATIVE, 2).and("spec: {schedulingGates: [{name: quota}]}");
    assert_eq!(gated.added_and_unplaced().0, 0);
    let tasks = Case::new().gang(APIS[1], 2).and("spec: {minTaskMember: {leader: 1}}").members(APIS[1], 2);
    assert_eq!(tasks.added_and_unplaced().0, 0);
    assert_eq!(tasks.annotated("volcano.sh/task-spec", "leader").outcome(), "add 2 g");
}

#[test]
fn members_beyond_the_minimum_get_what_the_limit_leaves() {
    let case = Case::new().pool("max_nodes: 3").gang(NATIVE, 2).members(NATIVE, 5);
    assert_eq!(case.added_and_unplaced(), (3, vec![UnplacedReason::Limit; 2]));
}

#[test]
fn a_member_that_the_scheduler_has_not_refused_needs_room_too() {
    let api = APIS[1];
    let case = Case::new().gang(api, 3).members(api, 3).and("status: {conditions: [{reason: Schedulable}]}");
    assert_eq!(case.and("metadata: {labels: {role: leader}}").outcome(), "add 3 g");
}

#[test]
fn only_the_schedulers_that_the_config_names_are_planned_for() {
    let case = Case::new().gang(APIS[1], 2).members(APIS[1], 2).config("pods: {schedulers: null}");
    assert_eq!(case.added_and_unplaced(), (0, vec![UnplacedReason::NotModelled; 2]));
}

#[test]
fn max_add_paces_the_orders_and_does_not_split_the_decision() {
    let case = Case::new().pool("max_add: 2").gang(NATIVE, 5).members(NATIVE, 5);
    assert_eq!(case.added_and_unplaced(), (2, vec![UnplacedReason::MaxAdd; 3]));
    assert_eq!(case.pool("max_nodes: 4").added_and_unplaced().0, 0);
}

#[test]
fn a_gang_with_a_topology_key_is_bought_in_the_cheapest_domain_that_holds_it() {
    let zones = Case::new().group(&format!("max_nodes: 2, node: {{{}}}", zone("a")));
    let zones = zones
        .another_group(&group("dear", 4, "price: 3"))
        .pool(&format!("groups: [{{}}, {{node: {{{}}}}}]", zone("b")));
    let confined = |size| {
        let case = zones.clone().gang(NATIVE, size);
        case.and("spec: {schedulingConstraints: {topology: [{key: topology.kubernetes.io/zone}]}}")
            .members(NATIVE, size)
    };
    assert_eq!((confined(2).outcome(), confined(3).outcome()), ("add 2 g".into(), "add 3 dear".into()));
    assert_eq!(zones.gang(NATIVE, 3).members(NATIVE, 3).outcome(), "add 1 dear; add 2 g");
}

#[test]
fn the_nodes_that_have_come_stay_while_the_rest_can_and_go_when_they_cannot() {
    let case = Case::new().gang(NATIVE, 3).members(NATIVE, 3).node("a").node("b");
    assert_eq!((case.outcome(), case.reason("a")), ("add 1 g".into(), "needed".into()));
    let plan = case.pool("max_nodes: 2, max_remove: 2").plan();
    assert_eq!((plan.pools[0].remove.len(), plan.unplaced.len()), (2, 3));
}

#[test]
fn a_group_that_cannot_deliver_does_not_leave_another_with_half_a_gang() {
    let case = Case::new().another_group("name: few, max_nodes: 2, price: 0.5").gang(NATIVE, 3).members(NATIVE, 3);
    let (config, mut snapshot) = case.read();
    let answer = Answer::Failed { error: "down".into(), last: None };
    snapshot.groups.insert(
        config.pools[0].key_of(&config.pools[0].groups[0]),
        GroupView { answer, ..GroupView::listed(ebbtide_model::Listing::default()) },
    );
    assert!(audited_plan(&config, &snapshot, Purpose::Loop).pools[0].add.is_empty());
}

#[test]
fn a_gang_that_waits_for_its_last_machine_is_not_taken_for_a_failed_purchase() {
    let (case, mut passes) = (Case::new().gang(NATIVE, 2).members(NATIVE, 2), Passes::default());
    assert_eq!(passes.added(0, &case), 2);
    let one = case.node("a").and("metadata: {creationTimestamp: '2026-06-01T12:01:00Z'}");
    for minutes in [2, 20, 40, 41] {
        assert_eq!(passes.added(minutes * MINUTE, &one), 1, "after {minutes} minutes");
    }
}

#[test]
fn purchases_for_a_gang_stop_when_their_nodes_refuse_it() {
    let (mut case, mut passes) =
        (Case::new().group("node: {taints: []}").gang(NATIVE, 2).members(NATIVE, 2), Passes::default());
    for round in 0..2 {
        assert_eq!(passes.added(round * 2 * MINUTE, &case), 2);
        for name in ["a", "b"] {
            let joined = format!("metadata: {{creationTimestamp: '2026-06-01T12:0{}:00Z'}}", 2 * round + 1);
            case = case
                .node(&format!("{name}{round}"))
                .and(&joined)
                .and("spec: {taints: [{key: odd, effect: NoSchedule}]}");
        }
    }
    assert_eq!((passes.added(4 * MINUTE, &case), passes.added(5 * MINUTE, &case)), (0, 0));
    assert_eq!(passes.added(65 * MINUTE, &case), 2);
}

#[test]
fn no_member_of_a_running_gang_is_evicted_for_a_saving() {
    for api in APIS {
        let running = |size| {
            let case =
                Case::new().gang(api, size).permanent("home", 8).node("n").running("train-0", "1", "home").and(api.1);
            case.running("train-1", "1", "n")
                .and(api.1)
                .annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")
        };
        assert_eq!((running(2).reason("n"), running(1).reason("n")), ("gang".into(), "underused".into()), "{api:?}");
        let mut without_its_group = running(2);
        without_its_group.objects.remove(0);
        assert_eq!(without_its_group.reason("n"), "gang");
    }
}

#[test]
fn a_failed_member_does_not_count_towards_the_minimum() {
    let api = APIS[1];
    let ended = |phase: &str| {
        let case = Case::new().gang(api, 3).permanent("home", 1).running("old", "1", "home").and(api.1);
        case.and(&format!("status: {{phase: {phase}}}")).members(api, 2).added_and_unplaced().0
    };
    assert_eq!((ended("Succeeded"), ended("Failed")), (2, 0));
}

#[test]
fn a_pool_that_observes_takes_no_share_of_a_gang() {
    let case = Case::new().pool("max_nodes: 2").another_pool("name: watched, mode: observe, max_nodes: 2");
    assert_eq!(case.gang(NATIVE, 4).members(NATIVE, 4).added_and_unplaced().0, 0);
}

#[test]
fn members_that_different_pools_admit_are_bought_for_together() {
    let case = Case::new().pool("pods: {selector: role=leader}");
    let case = case.another_pool("name: workers, pods: {selector: role!=leader}").gang(NATIVE, 3).members(NATIVE, 3);
    let plan = case.and("metadata: {labels: {role: leader}}").plan();
    assert_eq!(Vec::from_iter(plan.pools.iter().map(|pool| pool.add[0].count)), [1, 2]);
}

#[test]
fn a_gang_that_fits_a_limit_only_when_packed_well_is_bought_for() {
    let member = |case: Case, (at, cpu): (usize, &&str)| case.waiting(1, &format!("m{at}"), cpu, "").and(NATIVE.1);
    let case = Case::new().pool("max_nodes: 2").gang(NATIVE, 6);
    let sizes = ["1700m", "1700m", "1150m", "1150m", "1150m", "1150m"];
    assert_eq!(sizes.iter().enumerate().fold(case, member).outcome(), "add 2 g");
}

#[test]
fn a_member_is_moved_only_within_its_gangs_domain() {
    let sick = "status: {conditions: [{}, {type: KernelDeadlock, status: 'True', lastTransitionTime: '2026-06-01T06:00:00Z'}]}";
    let in_zone = |name: &str| format!("metadata: {{labels: {{topology.kubernetes.io/zone: {name}}}}}");
    let reason = |home: &str| {
        let case = Case::new().pool("max_nodes: 2").evicting_lone_replicas().gang(NATIVE, 1);
        let case = case.and("spec: {schedulingConstraints: {topology: [{key: topology.kubernetes.io/zone}]}}");
        let case = case.permanent("home", 8).and(&in_zone(home)).node("n").and(&in_zone("a")).and(sick);
        case.running("train-0", "1", "n").and(NATIVE.1).reason("n")
    };
    assert_eq!((reason("a"), reason("b")), ("sick".into(), "no-home".into()));
}
