//! The rules of a plan, one small cluster each.

use crate::case::{Case, one_a_host};

/// Twenty nodes that each run this many pods of half a core, in a pool with a setpoint.
fn at_setpoint(pods_on: impl Fn(usize) -> usize) -> Case {
    (0..20).fold(Case::new().pool("setpoint: 0.7, margin: 0.1"), |case, at| {
        let node = format!("n{at}");
        (0..pods_on(at)).fold(case.node(&node), |case, pod| case.running(&format!("web-{at}-{pod}"), "500m", &node))
    })
}

#[test]
fn waiting_pods_get_the_cheapest_mix_that_holds_them() {
    assert_eq!(Case::new().waiting(7, "web", "1", "").outcome(), "add 2 g");
    let case = Case::new().another_group("name: big, price: 3, node: {allocatable: {cpu: '16', memory: 64Gi}}");
    assert_eq!(case.waiting(10, "web", "2", "").outcome(), "add 1 big; add 1 g");
}

#[test]
fn a_taint_rules_out_the_cheaper_group() {
    let case = Case::new().another_group("name: cheap, price: 0.1, node: {taints: [{key: spot, effect: NoSchedule}]}");
    assert_eq!(case.clone().waiting(1, "web", "1", "").outcome(), "add 1 g");
    assert_eq!(case.waiting(1, "web", "1", "tolerations: [{key: spot, operator: Exists}]").outcome(), "add 1 cheap");
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it() {
    let sidecar = "{name: sidecar, restartPolicy: Always, resources: {requests: {cpu: 500m}}}";
    let init = "{name: init, resources: {requests: {cpu: '2'}}}";
    let outcome = |list: String| Case::new().waiting(2, "web", "500m", &format!("initContainers: [{list}]")).outcome();
    assert_eq!(outcome(format!("{sidecar}, {init}")), "add 2 g");
    assert_eq!(outcome(format!("{init}, {sidecar}")), "add 1 g");
}

#[test]
fn anti_affinity_needs_a_node_for_each_replica() {
    assert_eq!(Case::new().waiting(5, "web", "100m", &one_a_host("web")).outcome(), "add 5 g");
}

#[test]
fn anti_affinity_keeps_a_node_in_both_directions() {
    for holder in ["web", "db"] {
        let spec = |app: &str, other: &str| {
            if app == holder { format!("spec: {{{}}}", one_a_host(other)) } else { String::new() }
        };
        let case = Case::new().permanent("home", 8).running("db", "1", "home").and(&spec("db", "web"));
        assert_eq!(case.node("n1").running("web", "1", "n1").and(&spec("web", "db")).reason("n1"), "no-home");
    }
}

#[test]
fn nothing_is_bought_for_a_pod_that_it_would_not_help() {
    assert_eq!(Case::new().waiting(1, "web", "6", "").outcome(), "unplaced web-0 too-big");
    assert_eq!(
        Case::new().waiting(1, "web", "1", "nodeSelector: {gpu: a100}").outcome(),
        "unplaced web-0 no-group-fits"
    );
}

#[test]
fn gated_pods_and_fillers_are_not_demand() {
    assert_eq!(Case::new().waiting(1, "web", "1", "schedulingGates: [{name: queue}]").outcome(), "ignored web-0 gated");
    assert_eq!(Case::new().waiting(1, "web", "1", "priority: -11").outcome(), "ignored web-0 filler");
    assert_eq!(Case::new().waiting(1, "web", "1", "priority: -10").outcome(), "add 1 g");
}

#[test]
fn a_nominated_pod_is_not_demand_and_holds_its_room() {
    let case = Case::new().node("n1").waiting(1, "urgent", "3", "").and("status: {nominatedNodeName: n1}");
    assert_eq!(case.outcome(), "ignored urgent-0 nominated");
    assert_eq!(case.waiting(1, "web", "3", "").outcome(), "add 1 g; ignored urgent-0 nominated");
}

#[test]
fn a_pod_that_is_not_modelled_causes_no_purchase_and_keeps_its_node() {
    for spec in ["resourceClaims: [{name: gpu}]", "schedulerName: volcano"] {
        assert_eq!(Case::new().waiting(1, "web", "1", spec).outcome(), "unplaced web-0 not-modelled");
        let case = Case::new().permanent("home", 8).node("n1").running("web", "1", "n1");
        assert_eq!(case.and(&format!("spec: {{{spec}}}")).reason("n1"), "not-modelled");
    }
}

#[test]
fn a_pod_that_fits_two_pools_is_bought_for_once() {
    let plan = Case::new().another_pool("name: q, groups: [{name: h}]").waiting(1, "web", "1", "").plan();
    assert_eq!(plan.pools.iter().flat_map(|pool| &pool.add).map(|add| add.count).sum::<u32>(), 1);
}

#[test]
fn a_budget_with_no_disruption_left_keeps_its_pods_node() {
    let case = Case::new().permanent("home", 32).node("n1").node("n2").budget("db", 0).budget("web", 1);
    let case = case.running("db", "1", "n1").running("web-1", "1", "n2");
    assert_eq!((case.outcome(), case.reason("n1")), ("remove n2".into(), "budget".into()));
    assert_eq!(case.node("n3").running("web-2", "2", "n3").outcome(), "remove n2");
}

#[test]
fn permanent_nodes_stay() {
    let case = Case::new().permanent("plain", 4).node("marked").and("metadata: {labels: {worker-type: permanent}}");
    let case = case.node("master").and("metadata: {labels: {node-role.kubernetes.io/control-plane: ''}}");
    assert_eq!(case.node("burst").outcome(), "remove burst");
}

#[test]
fn the_node_whose_largest_pod_is_smallest_goes_first() {
    let case = Case::new().pool("max_remove: 1").permanent("home", 32).node("n1").running("big", "2", "n1").node("n2");
    let case = (0..3).fold(case, |case, at| case.running(&format!("small-{at}"), "500m", "n2"));
    let case = case.node("n3").running("heavy", "250m", "n3");
    assert_eq!(case.and("spec: {containers: [{resources: {requests: {memory: 8Gi}}}]}").outcome(), "remove n2");
}

#[test]
fn a_node_goes_at_its_ttl_and_a_reserved_one_stays_until_then() {
    let case = Case::new().permanent("home", 8).node("n1").annotated("worker-ttl", "2026-06-01T11:00:00");
    let case = case.running("web", "1", "n1").node("n2").annotated("worker-ttl", "2026-06-01T13:00:00Z");
    let case = case.annotated("ebbtide.dev/reserved", "true");
    assert_eq!((case.reason("n1"), case.reason("n2")), ("ttl-expired".into(), "reserved".into()));
}

#[test]
fn a_pool_follows_its_setpoint_outside_the_margin() {
    assert_eq!(at_setpoint(|_| 7).outcome(), "add 5 g");
    assert_eq!(at_setpoint(|at| if at < 4 { 6 } else { 5 }).outcome(), "nothing");
    assert_eq!(at_setpoint(|_| 4).plan().pools[0].remove.len(), 5);
}

#[test]
fn a_toleration_may_compare_a_taints_value_as_a_number() {
    let case = Case::new().group("node: {taints: [{key: sla, value: '950', effect: NoSchedule}]}");
    for (operator, value, fits) in [("Gt", 900, true), ("Gt", 950, false), ("Lt", 990, true), ("Lt", 950, false)] {
        let tolerations = format!("tolerations: [{{key: sla, operator: {operator}, value: '{value}'}}]");
        assert_eq!(
            case.clone().waiting(1, "web", "1", &tolerations).outcome() == "add 1 g",
            fits,
            "{operator} {value}"
        );
    }
}

#[test]
fn a_pod_that_needs_a_feature_moves_only_to_a_node_that_declares_it() {
    let with_home = |features: &str| {
        let case = Case::new().evicting_lone_replicas().permanent("home", 8);
        let case = case.and(&format!("status: {{declaredFeatures: [{features}]}}")).node("n").running("web", "1", "n");
        case.and("spec: {hostNetwork: true, hostUsers: false}").reason("n")
    };
    assert_eq!(
        (with_home("Other"), with_home("UserNamespacesHostNetworkSupport")),
        ("no-home".into(), "underused".into())
    );
}
