use super::group;
use crate::case::Case;

fn busy() -> Case {
    Case::new().pool("setpoint: 0.6").node("n").running("web-0", "3", "n")
}

#[test]
fn a_small_gap_is_closed_with_a_small_machine_that_the_pods_can_use() {
    assert_eq!(busy().another_group(&group("huge", 96, "price: 23")).outcome(), "add 1 g");
    let tainted = "name: odd, price: 0.5, node: {taints: [{key: odd, effect: NoSchedule}]}";
    assert_eq!(busy().another_group(tainted).outcome(), "add 1 g");
}

#[test]
fn a_resource_that_no_group_offers_has_no_say() {
    let case =
        Case::new().pool("setpoint: 0.6").permanent("gpu", 4).and("status: {allocatable: {nvidia.com/gpu: '1'}}");
    let uses_gpu = "spec: {containers: [{resources: {requests: {nvidia.com/gpu: '1'}}}]}";
    assert_eq!(case.running("model-0", "1", "gpu").and(uses_gpu).node("empty").outcome(), "remove empty");
}

#[test]
fn daemons_alone_keep_no_node() {
    assert_eq!(Case::new().pool("setpoint: 0.5").node("n").daemon("agent-0", "3", "n").outcome(), "remove n");
}

#[test]
fn an_excluded_resource_has_no_say_but_its_pods_still_get_nodes() {
    let case = busy().pool("usage: {excluded_resources: [cpu]}");
    assert_eq!(case.outcome(), "nothing");
    assert_eq!(case.waiting(1, "more", "2", "").outcome(), "add 1 g");
}

#[test]
fn daemons_are_counted_deducted_or_ignored() {
    let outcome = |daemons: &str| {
        let case = Case::new().pool(&format!("setpoint: 0.4, usage: {{daemons: {daemons}}}")).node("n");
        case.daemon_set("agent", "1", "").daemon("agent-0", "1", "n").running("web-0", "1500m", "n").outcome()
    };
    // Usage is 2.5 of 4 cores, 1.5 of 3, and 1.5 of 4.
    assert_eq!(["counted", "deducted", "ignored"].map(outcome), ["add 2 g", "add 1 g", "nothing"]);
}
