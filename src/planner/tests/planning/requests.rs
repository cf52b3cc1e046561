//! ProvisioningRequests and CapacityBuffers.

use ebbtide_model::{Brake, BrakeKind};
use ebbtide_planner::{Input, Memory, Purpose};

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, NOW, one_a_host};

const ATOMIC: &str = "best-effort-atomic-scale-up";
const CHECK: &str = "check-capacity";

/// With the PodTemplate `unit`, whose pods need a node each.
fn opted_in() -> Case {
    let template = "metadata: {labels: {app: unit}}, spec: {containers: [{resources: {limits: {cpu: 3}}}]}";
    Case::new().pool("provisioning_requests: true, capacity_buffers: true, max_remove: 9").object(&format!(
        "apiVersion: v1, kind: PodTemplate, metadata: {{namespace: apps, name: unit}}, template: {{{template}}}"
    ))
}

impl Case {
    fn request(self, name: &str, class: &str, count: u32) -> Self {
        let sets = format!("podSets: [{{podTemplateRef: {{name: unit}}, count: {count}}}]");
        self.object("apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest")
            .and(&format!("metadata: {{namespace: apps, name: {name}, creationTimestamp: '{NOW}'}}"))
            .and(&format!("spec: {{provisioningClassName: {class}.autoscaling.x-k8s.io, {sets}}}"))
    }

    fn provisioned(self, status: &str, reason: &str) -> Self {
        let condition = format!("type: Provisioned, status: '{status}', reason: {reason}, lastTransitionTime: '{NOW}'");
        self.and(&format!("status: {{conditions: [{{{condition}}}]}}"))
    }

    fn consuming(self) -> Self {
        self.annotated("autoscaling.x-k8s.io/consume-provisioning-request", "job")
    }

    fn buffer(self, spec: &str) -> Self {
        self.object(
            "apiVersion: autoscaling.x-k8s.io/v1beta1, kind: CapacityBuffer, metadata: {namespace: apps, name: spare}",
        )
        .and(&format!("spec: {{{spec}}}"))
    }

    /// The last condition that a pass of the loop would write, for each object.
    fn written_after(&self, minutes: u64) -> Vec<String> {
        let updates = Passes::default().at(minutes * MINUTE, self).requests.into_iter().filter_map(|it| it.update);
        let last = updates.filter_map(|update| update.conditions.into_iter().rfind(|it| it.kind != "Accepted"));
        last.map(|it| format!("{}={} {}", it.kind, it.holds, it.reason)).collect()
    }
}

#[test]
fn an_atomic_request_is_provisioned_only_once_its_nodes_are_ready() {
    let asked = opted_in().request("job", ATOMIC, 2);
    assert_eq!(
        (asked.outcome(), asked.written_after(0)),
        ("add 2 g".into(), vec!["Provisioned=false CapacityIsOrdered".into()])
    );
    let half = asked.provisioned("False", "CapacityIsOrdered").node("a");
    assert_eq!((half.outcome(), half.reason("a")), ("add 1 g".into(), "needed".into()));
    assert_eq!(half.node("b").written_after(1), ["Provisioned=true CapacityIsProvisioned"]);
}

#[test]
fn a_request_that_cannot_be_met_buys_nothing_gives_nodes_back_and_says_why() {
    let case = opted_in().pool("max_nodes: 2").request("job", ATOMIC, 3).node("a");
    assert_eq!(
        (case.outcome(), case.written_after(0)),
        ("remove a".into(), vec!["Provisioned=false CapacityIsNotFound".into()])
    );
    assert!(case.plan().requests[0].detail.ends_with("the pool p is at its max_nodes of 2"));
    assert_eq!(case.written_after(7 * 24 * 60), ["Failed=true Expired"]);
    assert_eq!(opted_in().request("job", ATOMIC, 2_000_000_000).outcome(), "nothing");
}

#[test]
fn a_check_buys_nothing_and_no_room_is_promised_twice() {
    let case = opted_in().node("a").request("first", CHECK, 1).request("second", CHECK, 1);
    assert_eq!(case.outcome(), "nothing");
    assert_eq!(case.written_after(0), ["Provisioned=true CapacityIsFound", "Provisioned=false CapacityIsNotFound"]);
    assert_eq!(case.and("spec: {parameters: {noRetry: 'true'}}").written_after(0)[1], "Failed=true CapacityIsNotFound");
}

#[test]
fn a_booking_holds_its_nodes_until_it_is_consumed_or_ten_minutes_old() {
    let booked = opted_in().node("a").node("b").request("job", ATOMIC, 2).provisioned("True", "CapacityIsProvisioned");
    assert_eq!(booked.outcome(), "nothing");
    assert_eq!(booked.written_after(10), ["BookingExpired=true CapacityReservationTimeExpired"]);
    let half = booked.running("job-0", "3", "a").consuming();
    assert_eq!(half.outcome(), "nothing");
    assert_eq!(
        half.running("job-1", "3", "b").consuming().written_after(1),
        ["BookingExpired=true CapacityBookingConsumed"]
    );
}

#[test]
fn a_consuming_pod_is_demand_only_once_its_request_has_ended() {
    let with_pod = |case: Case| case.waiting(1, "job", "3", "").consuming().outcome();
    assert_eq!(with_pod(opted_in().request("job", ATOMIC, 1)), "add 1 g; ignored job-0 requested");
    let ended =
        opted_in().request("job", ATOMIC, 5).and("status: {conditions: [{type: BookingExpired, status: 'True'}]}");
    assert_eq!(with_pod(ended), "add 1 g");
}

#[test]
fn a_missing_template_is_waited_for_and_then_fails_the_request() {
    let case = opted_in().request("job", ATOMIC, 1).and("spec: {podSets: [{podTemplateRef: {name: other}}]}");
    assert_eq!(case.written_after(0), ["Provisioned=false CapacityIsNotFound"]);
    assert_eq!(case.written_after(2), ["Failed=true FailedToCreatePods"]);
}

#[test]
fn an_api_that_cannot_be_read_fails_no_request() {
    let no_templates = Case::new().pool("provisioning_requests: true");
    let no_claims = opted_in().and("template: {spec: {resourceClaims: [{name: a, resourceClaimTemplateName: gpu}]}}");
    for case in [no_templates, no_claims] {
        assert_eq!(case.request("job", ATOMIC, 1).written_after(5), ["Provisioned=false CapacityIsNotFound"]);
    }
}

#[test]
fn a_template_with_an_ephemeral_volume_is_bought_for() {
    let case = opted_in().and("template: {spec: {volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {}}}]}}");
    assert_eq!(case.request("job", ATOMIC, 2).outcome(), "add 2 g");
}

#[test]
fn a_request_keeps_its_packing_from_pass_to_pass() {
    let template = |case: Case, (name, cpu): (&str, &str)| {
        let spec = format!("spec: {{containers: [{{resources: {{limits: {{cpu: {cpu}}}}}}}]}}");
        case.object(&format!(
            "apiVersion: v1, kind: PodTemplate, metadata: {{namespace: apps, name: {name}}}, template: {{{spec}}}"
        ))
    };
    let sets = "[{podTemplateRef: {name: large}, count: 2}, {podTemplateRef: {name: small}, count: 4}]";
    let case = [("large", "1700m"), ("small", "1150m")].into_iter().fold(opted_in(), template);
    let (case, mut passes) =
        (case.request("job", ATOMIC, 1).and(&format!("spec: {{podSets: {sets}}}")), Passes::default());
    assert_eq!(passes.added(0, &case), 2);
    let joined = "metadata: {creationTimestamp: '2026-06-01T12:01:00Z'}";
    assert_eq!(passes.added(2 * MINUTE, &case.node("a").and(joined).node("b").and(joined)), 0);
}

#[test]
fn a_request_whose_last_machine_never_comes_is_tried_less_and_less() {
    let (asked, mut passes) = (opted_in().request("job", ATOMIC, 2), Passes::default());
    for minute in [0, 4] {
        assert_eq!(passes.added(minute * MINUTE, &asked), 2);
        let half = asked
            .clone()
            .node("a")
            .and(&format!("metadata: {{creationTimestamp: '2026-06-01T12:0{}:00Z'}}", minute + 1));
        assert_eq!(passes.added((minute + 2) * MINUTE, &half), 1);
        assert_eq!(passes.added((minute + 3) * MINUTE, &half.pool("max_nodes: 1")), 0);
    }
    assert_eq!((passes.added(8 * MINUTE, &asked), passes.added(70 * MINUTE, &asked)), (0, 2));
}

#[test]
fn room_is_held_only_in_pools_that_have_opted_in() {
    let other = "name: other, provisioning_requests: true, capacity_buffers: true";
    let case = opted_in().pool("provisioning_requests: false, capacity_buffers: false").another_pool(other).node("a");
    assert_eq!(case.clone().buffer("podTemplateRef: {name: unit}, replicas: 1").reason("a"), "underused");
    assert_eq!(case.request("job", CHECK, 1).reason("a"), "underused");
}

#[test]
fn one_namespace_cannot_use_up_the_pass() {
    let case = (0..5).fold(opted_in(), |case, at| case.request(&format!("huge-{at}"), CHECK, 10_000));
    let plan = case.request("job", CHECK, 1).and("metadata: {namespace: other}").plan();
    assert!(plan.requests.iter().any(|it| it.object.namespace == "other"));
}

#[test]
fn what_is_not_ours_to_answer_is_left_alone() {
    let both = |case: Case| case.buffer("podTemplateRef: {name: unit}, replicas: 1").request("job", ATOMIC, 1);
    for pool in ["provisioning_requests: false, capacity_buffers: false", "pods: {namespaces: [other]}"] {
        let case = both(opted_in().pool(pool));
        assert_eq!((case.outcome(), case.plan().requests), ("nothing".into(), vec![]), "{pool}");
    }
    for patch in
        ["spec: {provisioningClassName: queued-provisioning.gke.io}", "spec: {parameters: {processorInstance: ca}}"]
    {
        assert_eq!(opted_in().request("job", ATOMIC, 1).and(patch).plan().requests, [], "{patch}");
    }
    assert_eq!(both(opted_in()).written_after(0).len(), 2);
    assert_eq!(both(opted_in().pool("mode: observe")).written_after(0), [""; 0]);
    assert!(both(opted_in()).plan().requests.iter().all(|it| it.update.is_none()), "a preview writes nothing");
}

#[test]
fn a_daemon_that_is_paused_or_has_a_stale_view_writes_no_status() {
    let (config, snapshot) = &opted_in().node("a").request("job", CHECK, 1).read();
    for kind in [BrakeKind::Paused, BrakeKind::StaleView] {
        let (brakes, now) = (&[Brake::on_pool(kind, &"p".into(), "")], NOW.parse().unwrap());
        let input =
            Input { config, snapshot, memory: &Memory::default(), brakes, purpose: Purpose::Loop, now, seed: 0 };
        assert_eq!(ebbtide_planner::plan(input).plan.requests[0].update, None);
    }
}

#[test]
fn a_buffer_keeps_the_larger_of_its_count_and_its_share_within_its_limits() {
    let web = (0..4).fold(opted_in(), |case, at| {
        case.node(&format!("n{at}")).running(&format!("web-{at}"), "3", &format!("n{at}")).of_deployment()
    });
    for (spec, outcome) in [
        ("podTemplateRef: {name: unit}, replicas: 2", "add 2 g"),
        ("podTemplateRef: {name: unit}, limits: {cpu: 10}", "add 3 g"),
        ("scalableRef: {kind: Deployment, name: web}, percentage: 60, replicas: 1", "add 3 g"),
        ("scalableRef: {kind: Deployment, name: web}, percentage: 60, limits: {cpu: 7}", "add 2 g"),
        ("scalableRef: {kind: Deployment, name: absent}, replicas: 1", "nothing"),
        ("podTemplateRef: {name: unit}, replicas: 2, provisioningStrategy: other", "nothing"),
    ] {
        assert_eq!(web.clone().buffer(spec).outcome(), outcome, "{spec}");
    }
    let held = opted_in().node("a").buffer("podTemplateRef: {name: unit}, replicas: 1");
    assert_eq!(
        (held.reason("a"), held.written_after(0)),
        ("headroom".into(), vec!["Provisioning=true FakePodsInjected".into()])
    );
}

#[test]
fn units_keep_their_rules_among_themselves_and_attract_no_real_pod() {
    let small = |rules: &str| {
        opted_in().and(&format!("template: {{spec: {{containers: [{{resources: {{limits: {{cpu: 1}}}}}}], {rules}}}}}"))
    };
    assert_eq!(small(&one_a_host("unit")).buffer("podTemplateRef: {name: unit}, replicas: 3").outcome(), "add 3 g");
    let follower = format!("spec: {{{}}}", one_a_host("unit").replace("podAntiAffinity", "podAffinity"));
    let case =
        small("").permanent("home", 8).node("n").running("web-0", "1", "n").and(&follower).evicting_lone_replicas();
    assert_eq!(case.buffer("podTemplateRef: {name: unit}, replicas: 1").reason("n"), "no-home");
}
