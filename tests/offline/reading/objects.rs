//! What is kept of each API object.

use ebbtide_formats::dump::read_text;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Labels, Operator, Pod, Role, Unmodelled, keys};

fn state(yaml: &str) -> ClusterState {
    read_text(yaml).unwrap().state
}

fn pod(body: &str) -> Pod {
    state(&format!("{{kind: Pod, metadata: {{name: p, labels: {{app: a}}}}, {body}}}")).pods().next().unwrap().clone()
}

fn container(name: &str, cpu: &str) -> String {
    format!("name: {name}, resources: {{requests: {{cpu: {cpu}}}}}")
}

#[test]
fn a_pods_size_is_the_schedulers() {
    let [one, two, tiny] = [("a", "1"), ("b", "2"), ("c", "400u")].map(|(name, cpu)| container(name, cpu));
    let sidecar = format!("{{{one}, restartPolicy: Always}}");
    let resized = "containerStatuses: [{name: b, allocatedResources: {cpu: 1}, resources: {requests: {cpu: 1500m}}}]";
    let infeasible = "conditions: [{type: PodResizePending, reason: Infeasible}]";
    let swapped =
        "containerStatuses: [{name: a, resources: {requests: {cpu: 2}}}, {name: b, resources: {requests: {cpu: 1}}}]";
    for (body, millicores) in [
        (format!("spec: {{containers: [{{{one}}}, {{{two}}}]}}, status: {{{swapped}}}"), 4000),
        (format!("spec: {{containers: [{{{tiny}}}, {{{tiny}}}]}}"), 1),
        (format!("spec: {{containers: [{{{one}}}], initContainers: [{{{two}}}, {sidecar}]}}"), 2000),
        (format!("spec: {{containers: [{{{one}}}], initContainers: [{sidecar}, {{{two}}}]}}"), 3000),
        (
            format!("spec: {{containers: [{{{one}}}], overhead: {{cpu: 250m}}, resources: {{requests: {{cpu: 4}}}}}}"),
            4250,
        ),
        (format!("spec: {{containers: [{{{one}}}], resources: {{limits: {{cpu: 4}}}}}}"), 1000),
        ("spec: {containers: [{}], resources: {limits: {cpu: 4}}}".into(), 4000),
        ("spec: {containers: [{resources: {limits: {cpu: 0.5}}}]}".into(), 500),
        (format!("spec: {{containers: [{{{two}}}]}}, status: {{{resized}}}"), 2000),
        (format!("spec: {{containers: [{{{two}}}]}}, status: {{{resized}, {infeasible}}}"), 1500),
    ] {
        assert_eq!(pod(&body).spec.requests.cpu(), millicores, "{body}");
    }
}

#[test]
fn ports_volumes_and_label_keys_are_resolved() {
    let spec = pod("spec: {hostNetwork: true, containers: [{ports: [{containerPort: 53, protocol: UDP}]}],
        volumes: [{name: tmp, ephemeral: {}}, {name: ram, emptyDir: {medium: Memory}}, {name: disk, emptyDir: {}},
                  {name: old, awsElasticBlockStore: {volumeID: 'aws://a/vol-1'}}],
        affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
            [{topologyKey: zone, labelSelector: {}, mismatchLabelKeys: [app, absent]}]}}}")
    .spec;
    assert_eq!(spec.host_ports[0].port, 53);
    assert_eq!(spec.claims, ["p-tmp"]);
    assert_eq!(spec.local_volumes.iter().map(|volume| &volume.name).collect::<Vec<_>>(), [&"disk"]);
    assert_eq!((&*spec.inline_disks[0].driver, &*spec.inline_disks[0].handle), ("ebs.csi.aws.com", "vol-1"));
    let merged = &spec.anti_affinity[0].selector.as_ref().unwrap().requirements;
    assert_eq!((merged.len(), merged[0].operator), (1, Operator::NotIn));
    assert_eq!(spec.anti_affinity[0].namespaces, ["default"]);
}

#[test]
fn the_pods_of_a_daemon_set_share_one_spec() {
    let on = |node: &str| {
        format!(
            "- {{kind: Pod, metadata: {{name: {node}, ownerReferences: [{{kind: DaemonSet, name: d, controller: true}}]}},
                spec: {{nodeName: {node}, affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
                {{nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}]}}}}}}}}}}\n"
        )
    };
    let state = state(&(on("a") + &on("b")));
    assert_eq!(state.pods_on("a")[0].spec, state.pods_on("b")[0].spec);
    assert_eq!(state.pods_on("a")[0].spec.role, Role::Daemon);
}

#[test]
fn an_odd_object_is_named_and_errs_on_the_side_of_keeping_nodes() {
    let dump = read_text(
        "- {kind: Node, metadata: {name: n, annotations: [x]}}
- {kind: Pod, metadata: {name: p}, spec: {containers: [{resources: {requests: {cpu: lots}}}], nodeName: n}}
- {kind: PodDisruptionBudget, metadata: {name: b}, spec: {selector: 7}, status: {disruptionsAllowed: 3}}",
    )
    .unwrap();
    assert_eq!(dump.warnings[0], "the text:1: Node n was read only in part: metadata.annotations is not a map");
    assert_eq!(dump.warnings.len(), 3);
    assert!(dump.state.nodes["n"].annotations.has(keys::SCALE_DOWN_DISABLED, "true"));
    let spec = &dump.state.pods_on("n")[0].spec;
    assert!(matches!(spec.unmodelled, Some(Unmodelled::Unreadable(_))));
    assert!(dump.state.budgets.values().all(|budget| budget.stale && budget.covers(spec)));
}

#[test]
fn an_empty_selector_covers_every_pod_only_in_policy_v1() {
    for (version, covers) in [("v1", true), ("v1beta1", false)] {
        let state = state(&format!(
            "apiVersion: policy/{version}\nitems:\n- metadata: {{name: b}}\n  spec: {{selector: {{}}}}\nkind: PodDisruptionBudgetList"
        ));
        let selector = state.budgets.values().next().unwrap().selector.clone();
        assert_eq!(selector.is_some_and(|selector| selector.matches(&Labels::default())), covers);
    }
}
