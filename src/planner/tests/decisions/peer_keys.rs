//! The annotations and taints that workloads bring from other autoscalers.

use ebbtide_model::keys::*;

use crate::case::Case;

const REMOVED: &str = "underused";

/// The pod was added last, and has a home elsewhere.
fn movable_pod() -> Case {
    Case::new().permanent("home", 8).node("n1").running("web", "1", "n1")
}

#[test]
fn safe_to_evict_pins_unless_it_reads_as_true() {
    for key in SAFE_TO_EVICT {
        for (value, reason) in
            [("false", "pod-pinned"), ("No", "pod-pinned"), ("maybe", "pod-pinned"), ("YES", REMOVED)]
        {
            assert_eq!(movable_pod().annotated(key, value).reason("n1"), reason, "{key}={value}");
        }
    }
    let in_conflict = movable_pod().annotated(SAFE_TO_EVICT[0], "true").annotated(SAFE_TO_EVICT[1], "false");
    assert_eq!(in_conflict.reason("n1"), "pod-pinned");
}

#[test]
fn safe_to_evict_lifts_the_blockers() {
    for (patch, reason) in [
        ("metadata: {ownerReferences: null}", "bare-pod"),
        ("spec: {volumes: [{name: v, emptyDir: {}}]}", "local-storage"),
        ("spec: {volumes: [{name: v, hostPath: {path: /data}}]}", "local-storage"),
        ("spec: {volumes: [{name: v, emptyDir: {medium: Memory}}]}", REMOVED),
        ("spec: {volumes: [{name: istio-data, emptyDir: {}}]}", REMOVED),
        ("spec: {volumes: [{name: opentelemetry-auto-instrumentation-java, emptyDir: {}}]}", REMOVED),
        ("spec: {volumes: [{name: istio-database, emptyDir: {}}]}", "local-storage"),
        ("spec: {volumes: [{name: istio-data, hostPath: {path: /data}}]}", "local-storage"),
        ("spec: {tolerations: [{operator: Exists}]}", "tolerates-drain"),
    ] {
        let case = movable_pod().and(patch);
        assert_eq!(case.reason("n1"), reason, "{patch}");
        assert_eq!(case.annotated(SAFE_TO_EVICT[1], "true").reason("n1"), REMOVED, "{patch}");
    }
}

#[test]
fn every_local_volume_must_be_named_as_safe() {
    let case = movable_pod().and("spec: {volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {path: /b}}]}");
    assert_eq!(case.clone().annotated(SAFE_LOCAL_VOLUMES, "a").reason("n1"), "local-storage");
    assert_eq!(case.annotated(SAFE_LOCAL_VOLUMES, "b,a").reason("n1"), REMOVED);
}

#[test]
fn a_pod_that_cluster_api_would_wait_for_is_left_to_finish() {
    let labelled = |value| movable_pod().and(&format!("metadata: {{labels: {{cluster.x-k8s.io/drain: {value}}}}}"));
    assert_eq!(["wait-completed", "skip"].map(|value| labelled(value).reason("n1")), ["pod-finishing", REMOVED]);
}

#[test]
fn a_pod_marked_on_completion_is_left_to_finish() {
    let case = movable_pod().annotated(SAFE_TO_EVICT[1], "on-completion");
    assert_eq!(case.reason("n1"), "pod-finishing");
    assert_eq!(case.and("status: {phase: Succeeded}").outcome(), "remove n1");
}

#[test]
fn do_not_disrupt_holds_for_ever_or_for_its_duration() {
    let started = "status: {startTime: '2026-06-01T11:00:00Z'}";
    for (value, patch, reason) in [
        ("true", started, "pod-pinned"),
        ("1h30m", started, "pod-pinned"),
        ("1.5h", started, "pod-pinned"),
        ("30m", started, REMOVED),
        ("30m", "", "pod-pinned"),
        ("false", started, REMOVED),
    ] {
        assert_eq!(movable_pod().annotated(DO_NOT_DISRUPT, value).and(patch).reason("n1"), reason, "{value} {patch}");
    }
    let plan = movable_pod().annotated(DO_NOT_DISRUPT, "1h30m").and(started).plan();
    assert_eq!(plan.next_pass, Some("2026-06-01T12:30:00Z".parse().unwrap()));
}

#[test]
fn an_annotation_pins_a_node() {
    for key in [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT] {
        assert_eq!(Case::new().node("n1").annotated(key, "true").reason("n1"), "node-pinned");
        assert_eq!(Case::new().node("n1").annotated(key, "false").reason("n1"), REMOVED);
    }
}

#[test]
fn a_pods_own_delay_can_only_lengthen_the_wait() {
    let minute_old = "metadata: {creationTimestamp: '2026-06-01T11:59:00Z'}, \
        status: {conditions: [{lastTransitionTime: '2026-06-01T11:59:00Z'}]}";
    let delayed = |delay| Case::new().waiting(1, "web", "1", "").and(minute_old).annotated(SCALE_UP_DELAY, delay);
    assert_eq!(delayed("30s").outcome(), "add 1 g");
    assert_eq!(delayed("10m").outcome(), "unplaced web-0 waiting");
    assert_eq!(delayed("30s").pool("scale_up: {after: 5m}").outcome(), "unplaced web-0 waiting");
}

#[test]
fn a_pod_marked_as_a_daemon_needs_no_home() {
    let case = Case::new().node("n1").running("agent", "1", "n1");
    assert_eq!(case.reason("n1"), "no-home");
    assert_eq!(case.annotated(DAEMONSET_POD, "true").outcome(), "remove n1");
}

fn young_node_with(taint: &str) -> Case {
    let case = Case::new().node("n1").and("metadata: {creationTimestamp: '2026-06-01T11:58:00Z'}");
    case.and(&format!("spec: {{taints: [{{key: {taint}, effect: NoSchedule}}]}}"))
}

#[test]
fn a_node_with_a_startup_taint_is_room_to_come() {
    for taint in ["startup-taint.cluster-autoscaler.kubernetes.io/cni", "karpenter.sh/unregistered", "example.com/own"]
    {
        let case = young_node_with(taint).group("node: {startup_taints: [example.com/own]}");
        assert_eq!(case.reason("n1"), "starting");
        assert_eq!(case.waiting(2, "web", "3", "").outcome(), "add 1 g", "{taint}");
    }
}

#[test]
fn a_status_taint_is_not_expected_on_the_next_node() {
    let case = young_node_with("status-taint.cluster-autoscaler.kubernetes.io/busy").running("db", "1", "n1");
    assert_eq!(case.waiting(1, "web", "1", "").plan().pools[0].add[0].count, 1);
}

#[test]
fn a_node_that_another_autoscaler_drains_offers_no_room_and_is_left_alone() {
    for taint in FOREIGN_DRAIN_TAINTS {
        let case = young_node_with(taint).waiting(1, "web", "1", "tolerations: [{operator: Exists}]");
        assert_eq!((case.outcome(), case.reason("n1")), ("add 1 g".into(), "leaving-elsewhere".into()));
    }
}

#[test]
fn the_taint_of_an_autoscaler_that_we_took_over_from_is_ours() {
    let case = Case::new().config("drain_taint: clusterman.yelp.com/terminating").node("n");
    let case = case.and("spec: {taints: [{key: clusterman.yelp.com/terminating, value: '1', effect: NoSchedule}]}");
    assert_eq!(case.outcome(), "remove n");
    assert_eq!(case.waiting(1, "web", "1", "").outcome(), "reclaim n");
}
