//! Homes that the scheduler would accept, but that a saving may not count on.

use ebbtide_model::keys::{ARCH, HOSTNAME, ZONE};

use crate::case::{Case, rather_apart, spread_over};

fn labelled(key: &str, value: &str) -> String {
    format!("metadata: {{labels: {{{key}: {value}}}}}")
}

/// One replica is on `n` in zone a, and the other on `home` in zone b.
fn pair(spec: &str) -> Case {
    let spec = format!("spec: {{{spec}}}");
    let case = Case::new().permanent("home", 8).and(&labelled(ZONE, "b")).running("dns-0", "1", "home").and(&spec);
    case.node("n").and(&labelled(ZONE, "a")).running("dns-1", "1", "n").and(&spec)
}

fn softly_spread(key: &str) -> String {
    spread_over("dns", &[key]).replace("DoNotSchedule", "ScheduleAnyway")
}

#[test]
fn pods_that_prefer_to_be_apart_are_not_brought_together() {
    for rule in [rather_apart("dns", HOSTNAME), rather_apart("dns", ZONE), softly_spread(HOSTNAME), softly_spread(ZONE)]
    {
        assert_eq!(pair(&rule).reason("n"), "kept-apart", "{rule}");
        assert_eq!(pair(&rule).pool("scale_down: {keep_apart: false}").reason("n"), "underused", "{rule}");
    }
    assert_eq!(pair("").reason("n"), "underused");
}

#[test]
fn another_host_will_do_but_another_host_of_the_same_zone_will_not() {
    let with_spare = |rule: String, zone| pair(&rule).permanent("spare", 8).and(&labelled(ZONE, zone)).reason("n");
    assert_eq!(with_spare(rather_apart("dns", HOSTNAME), "b"), "underused");
    assert_eq!(with_spare(rather_apart("dns", ZONE), "b"), "kept-apart");
    assert_eq!(with_spare(rather_apart("dns", ZONE), "c"), "underused");
}

#[test]
fn a_preference_does_not_keep_a_node_past_its_ttl() {
    assert_eq!(pair(&rather_apart("dns", HOSTNAME)).group("ttl: 1h").reason("n"), "ttl-expired");
}

/// The only room for the pod of `n` is on arm64.
fn beside_arm(spec: &str) -> Case {
    let case = Case::new().permanent("home", 8).and(&labelled(ARCH, "arm64")).node("n").and(&labelled(ARCH, "amd64"));
    case.running("web-0", "1", "n").and(&format!("spec: {{{spec}}}"))
}

#[test]
fn a_pod_moves_only_to_an_architecture_that_it_names_or_that_a_sibling_runs_on() {
    assert_eq!(beside_arm("").reason("n"), "architecture");
    let term = format!("matchExpressions: [{{key: {ARCH}, operator: In, values: [amd64, arm64]}}]");
    let required = format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{{term}}}]}}");
    assert_eq!(beside_arm(&format!("affinity: {{nodeAffinity: {{{required}}}}}")).reason("n"), "underused");
    assert_eq!(beside_arm("").running("web-1", "1", "home").reason("n"), "underused");
    assert_eq!(beside_arm("").config("pods: {any_architecture: true}").reason("n"), "underused");
}

#[test]
fn a_node_stays_if_the_scheduler_would_prefer_the_untried_architecture() {
    let with_amd = |load: &str| {
        let case = beside_arm("").permanent("amd", 8).and(&labelled(ARCH, "amd64"));
        case.running("other-0", "4", load).reason("n")
    };
    assert_eq!((with_amd("amd"), with_amd("home")), ("architecture".into(), "underused".into()));
}

#[test]
fn nothing_is_bought_for_a_node_whose_pod_would_go_astray_all_the_same() {
    let in_a_vast_pool = || beside_arm("").permanent("vast", 64).and(&labelled(ARCH, "arm64"));
    let amd = format!("node: {{labels: {{{ARCH}: amd64}}}}");
    for case in [
        in_a_vast_pool().group(&amd).group("ttl: 1h"),
        in_a_vast_pool().group(&amd).pool("max_uptime: 1h"),
        in_a_vast_pool().another_group(&format!("name: cheap, price: 0.2, {amd}")),
    ] {
        assert_eq!((case.outcome(), case.reason("n")), ("nothing".into(), "architecture".into()));
    }
}

#[test]
fn a_sibling_of_another_revision_proves_nothing() {
    let case = beside_arm("").and(&labelled("controller-revision-hash", "old")).running("web-1", "1", "home");
    assert_eq!(case.and(&labelled("controller-revision-hash", "new")).reason("n"), "architecture");
}
