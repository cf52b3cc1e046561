//! A virtual node is no machine.

use crate::case::Case;

const MARKS: [&str; 3] = [
    "metadata: {labels: {type: virtual-kubelet}}",
    "metadata: {labels: {eks.amazonaws.com/compute-type: fargate}}",
    "spec: {taints: [{key: virtual-kubelet.io/provider, value: azure, effect: NoSchedule}]}",
];

fn with_virtual(mark: &str) -> Case {
    Case::new().node("virtual").and("status: {allocatable: {cpu: '10000'}}").and(mark)
}

#[test]
fn it_counts_towards_no_limit_and_teaches_nothing_about_its_group() {
    for mark in MARKS {
        let case = with_virtual(mark).pool("max_nodes: 2, max_resources: {cpu: 100}").waiting(2, "web", "3", "");
        assert_eq!((case.outcome(), case.reason("virtual")), ("add 2 g".into(), "virtual".into()), "{mark}");
    }
}

#[test]
fn no_pod_is_moved_onto_it() {
    for mark in MARKS {
        let case = with_virtual(mark).evicting_lone_replicas().node("n").running("web-0", "1", "n");
        assert_eq!(case.reason("n"), "no-home", "{mark}");
    }
}
