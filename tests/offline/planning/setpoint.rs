use super::group;
use crate::decisions::case::Case;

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
