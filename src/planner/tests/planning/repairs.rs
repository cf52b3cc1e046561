//! Nodes that are Ready, and are replaced because they are sick or too full for a daemon.

use ebbtide_model::BrakeKind;
use ebbtide_planner::Plan;

use super::group;
use super::remembering::{MINUTE, Passes};
use crate::case::{Case, REQUIRED};

impl Case {
    /// A node with a pod that no other such node has room for.
    fn busy(self, name: &str, patch: &str) -> Self {
        self.running(&format!("web-{name}"), "3", name).node(name).and(patch)
    }
}

fn reporting(condition: &str, status: &str, since: &str) -> String {
    format!(
        "status: {{conditions: [{{}}, {{type: {condition}, status: '{status}', lastTransitionTime: '2026-06-01T{since}:00Z'}}]}}"
    )
}

fn deadlocked(since: &str) -> String {
    reporting("KernelDeadlock", "True", since)
}

fn joined(at: &str) -> String {
    format!("metadata: {{creationTimestamp: '2026-06-01T{at}:00Z'}}")
}

fn with_sick(patch: &str) -> Case {
    Case::new().busy("fine", "").busy("sick", patch)
}

fn has_stopped(plan: &Plan) -> bool {
    plan.brakes.iter().any(|brake| brake.kind == BrakeKind::FutileRepairs)
}

#[test]
fn a_rule_needs_its_type_its_status_and_its_time() {
    for (condition, outcome) in [
        (deadlocked("11:50"), "add 1 g; remove sick"),
        (deadlocked("11:51"), "nothing"),
        (reporting("KernelDeadlock", "False", "06:00"), "nothing"),
        (reporting("AcceleratedHardwareReady", "False", "11:00"), "add 1 g; remove sick"),
        (reporting("Overheated", "True", "06:00"), "nothing"),
    ] {
        assert_eq!(with_sick(&condition).outcome(), outcome, "{condition}");
    }
    let own = with_sick(&reporting("Overheated", "True", "11:58"));
    assert_eq!(own.pool("repair: {conditions: [{type: Overheated, status: true, after: 1m}]}").reason("sick"), "sick");
    assert_eq!(with_sick(&deadlocked("06:00")).pool("repair: {conditions: []}").outcome(), "nothing");
}

#[test]
fn the_replacement_is_ready_before_the_drain_and_one_node_goes_at_a_time() {
    let (case, mut passes) = (with_sick(&deadlocked("11:00")).busy("also", &deadlocked("11:00")), Passes::default());
    let first = passes.at(0, &case).pools.remove(0);
    assert_eq!((first.add[0].count, first.add[0].reason.to_string()), (1, "repair".into()));
    assert!(first.remove.len() == 1 && first.remove[0].waits_for_replacement && first.steps.evictions.is_empty());
    let second = passes.at(2 * MINUTE, &case.node("new").and(&joined("12:01"))).pools.remove(0);
    assert_eq!((second.add.len(), second.remove.len(), second.steps.evictions.len()), (0, 1, 1));
}

#[test]
fn pins_and_budgets_keep_a_sick_node() {
    let sick = || with_sick(&deadlocked("11:00"));
    assert_eq!(sick().annotated("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true").outcome(), "nothing");
    assert_eq!(sick().budget("web", 0).outcome(), "nothing");
    assert_eq!(sick().pool("disruption_budgets: [{nodes: 0}]").outcome(), "nothing");
}

#[test]
fn a_node_that_reports_trouble_offers_no_room() {
    let pair = |patch: &str| {
        Case::new().permanent("home", 8).and(patch).running("web-0", "1", "home").node("n").running("web-1", "1", "n")
    };
    assert_eq!((pair("").reason("n"), pair(&deadlocked("11:59")).reason("n")), ("underused".into(), "no-home".into()));
}

#[test]
fn repairs_stop_when_the_replacements_fall_sick_and_resume_after_a_day() {
    let (sick, mut passes) = (with_sick(&deadlocked("11:00")), Passes::default());
    assert_eq!(passes.added(0, &sick), 1);
    let replaced = sick.clone().node("new").and(&joined("12:01")).and(&deadlocked("12:01"));
    for minutes in [2, 4, 30] {
        let plan = passes.at(minutes * MINUTE, &replaced);
        assert!(plan.pools[0].add.is_empty() && plan.pools[0].steps.evictions.is_empty(), "{minutes}: {plan:?}");
        assert_eq!(has_stopped(&plan), minutes > 2);
    }
    assert_eq!(passes.added(31 * MINUTE, &sick), 1, "one bad machine may be chance");
    passes.at(40 * MINUTE, &sick.clone().node("newer").and(&joined("12:32")).and(&deadlocked("12:32")));
    passes.restart();
    assert!(has_stopped(&passes.at(12 * 60 * MINUTE, &sick)));
    assert_eq!(passes.added(12 * 60 * MINUTE, &sick), 0);
    assert_eq!(passes.added(25 * 60 * MINUTE, &sick), 1);
}

#[test]
fn a_node_too_full_for_a_daemon_is_replaced_by_one_that_holds_everything() {
    const PORT: &str = "spec: {containers: [{ports: [{containerPort: 80, hostPort: 80}]}]}";
    let here = "nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n]}]}]";
    let shut_out = |cpu: &str| {
        let case = Case::new().another_group(&group("big", 8, "price: 1.9")).node("n").running("web-0", "2", "n");
        let case = case.running("web-1", "1900m", "n").daemon_set("agent", cpu, "");
        case.waiting(1, "agent", cpu, &format!("affinity: {{nodeAffinity: {{{REQUIRED}: {{{here}}}}}}}"))
            .and("metadata: {ownerReferences: [{kind: DaemonSet}]}")
    };
    assert_eq!(shut_out("500m").outcome(), "add 1 big; remove n; ignored agent-0 daemon");
    let left_alone = [
        shut_out("500m").pool("repair: {daemons: false}"),
        shut_out("500m").and("spec: {priority: -100}"),
        shut_out("500m").and("status: {conditions: [{lastTransitionTime: '2026-06-01T11:59:00Z'}]}"),
        shut_out("5"),
        shut_out("500m").and(PORT).daemon("proxy", "1m", "n").and(PORT),
    ];
    for (at, case) in left_alone.iter().enumerate() {
        assert!(case.plan().pools[0].remove.is_empty(), "{at}");
    }
}

#[test]
fn a_daemon_of_low_priority_takes_no_room_on_a_new_node() {
    let class = "apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: placeholder}, value: -100";
    let case = |patch| Case::new().object(class).daemon_set("filler", "3", patch).waiting(4, "web", "1", "");
    assert_eq!(
        (case("priorityClassName: placeholder").outcome(), case("").outcome()),
        ("add 1 g".into(), "add 4 g".into())
    );
}

#[test]
fn headroom_stops_buying_machines_that_come_sick() {
    let (mut case, mut passes) = (Case::new().pool("headroom: [{count: 1, requests: {cpu: 3}}]"), Passes::default());
    for minute in [1, 3] {
        assert_eq!(passes.added((minute - 1) * MINUTE, &case), 1);
        let at = format!("12:0{minute}");
        case = case.node(&format!("n{minute}")).and(&joined(&at)).and(&deadlocked(&at));
    }
    assert_eq!(passes.added(4 * MINUTE, &case), 0);
}
