//! A node with the only copy of a bound volume stays.

use crate::case::{Case, tied_to, uses_claim};

fn idle() -> Case {
    Case::new().node("n").and("metadata: {labels: {topology.kubernetes.io/zone: a, topology.topolvm.io/node: n}}")
}

#[test]
fn a_volume_on_the_node_keeps_it_and_a_network_disk_does_not() {
    let by_driver =
        |key: &str, value| idle().bound_claim("data", &format!("csi: {{driver: d}}, {}", tied_to(key, value)));
    assert_eq!(idle().local_volume("data", "n").reason("n"), "local-volume");
    assert_eq!(by_driver("topology.topolvm.io/node", "n").reason("n"), "local-volume");
    assert_eq!(by_driver("topology.kubernetes.io/zone", "a").reason("n"), "underused");
    assert_eq!(idle().local_volume("data", "other").reason("n"), "underused");
}

#[test]
fn neither_a_ttl_nor_death_lifts_the_protection() {
    assert_eq!(idle().local_volume("data", "n").group("ttl: 1h").reason("n"), "local-volume");
    let dead = idle().and("status: {conditions: [{status: Unknown}]}");
    assert_eq!((dead.reason("n"), dead.local_volume("data", "n").reason("n")), ("dead".into(), "local-volume".into()));
}

#[test]
fn a_volume_that_no_claim_holds_keeps_no_node() {
    let volume = format!("local: {{path: /disk}}, {}", tied_to("kubernetes.io/hostname", "n"));
    let volume = format!("apiVersion: v1, kind: PersistentVolume, metadata: {{name: data}}, spec: {{{volume}}}");
    for (phase, reason) in [("Available", "underused"), ("Released", "underused"), ("Bound", "local-volume")] {
        assert_eq!(idle().object(&volume).and(&format!("status: {{phase: {phase}}}")).reason("n"), reason, "{phase}");
    }
}

#[test]
fn one_of_several_copies_stays() {
    let copies = format!("csi: {{driver: d}}, {}", tied_to("kubernetes.io/hostname", "a, b"));
    assert_eq!(Case::new().node("a").node("b").bound_claim("data", &copies).outcome(), "remove b");
}

#[test]
fn a_local_volume_that_names_no_single_node_keeps_the_nodes_that_may_have_its_data() {
    let nodes = || Case::new().permanent("home", 8).node("a").node("b");
    let on_either = format!("local: {{path: /disk}}, {}", tied_to("kubernetes.io/hostname", "a, b"));
    assert_eq!(nodes().bound_claim("data", &on_either).outcome(), "nothing");
    for volume in [on_either.as_str(), "hostPath: {path: /disk}"] {
        let used = nodes().bound_claim("data", volume).running("db-0", "1", "b");
        assert_eq!(used.and(&format!("spec: {{{}}}", uses_claim("data"))).outcome(), "remove a", "{volume}");
    }
}

#[test]
fn a_key_whose_value_differs_from_node_to_node_names_one_node_unless_it_is_a_zone() {
    for (key, outcome) in [("example.com/machine-id", "remove b"), ("example.com/zone", "remove a; remove b")] {
        let labelled = |value| format!("metadata: {{labels: {{{key}: {value}}}}}");
        let case = Case::new().node("a").and(&labelled("one")).node("b").and(&labelled("two"));
        assert_eq!(
            case.bound_claim("data", &format!("csi: {{driver: d}}, {}", tied_to(key, "one"))).outcome(),
            outcome
        );
    }
}
