//! What the chart's admission policies let through, and what they refuse. Every daemon of the suite runs under them.

use ebbtide_model::{Labels, Selector, keys};
use kube::Client;
use serde_json::{Value, json};

use super::tools::*;
use crate::harness::*;

const CONFIG: &str = "
providers:
  capi: {kind: cluster-api, namespace: default}
  ray: {kind: desired-state, namespace: default, name: ray, fields: {desired: spec.workers.wanted}}
pools:
- name: batch
  max_nodes: 9
  drain: {force: true}
  provisioning_requests: true
  groups: [{name: small, provider: capi}, {name: vm, provider: ray, selector: 'size=vm'}]
- {name: watched, max_nodes: 9, mode: observe}
";
const BATCH: (&str, &str) = (keys::POOL, "batch");
const NOT_OURS: &str = "may only take its own marks off";
const NOT_DELETED: &str = "may only delete the nodes";

/// Tries writes as one service account. They are dry runs, so each meets the object as the test made it.
struct Writer(Client);

impl Writer {
    async fn of(plane: &ControlPlane, config: &str, values: Value) -> Self {
        Self(client_of(&plane.chart_account(&plane.write("ebbtide.yaml", config), values)).await)
    }

    async fn attempt(&self, method: &str, path: &str, body: Value) -> Result<Value, (u16, String)> {
        let mut body = if body.is_null() { json!({}) } else { body };
        if method == "DELETE" {
            body["dryRun"] = json!(["All"]);
        }
        try_call_as(&self.0, method, &format!("{path}?dryRun=All"), Some(body)).await
    }

    async fn may(&self, method: &str, path: &str, body: Value) {
        let answer = self.attempt(method, path, body.clone()).await;
        assert!(answer.is_ok(), "{method} {path} {body}: {answer:?}");
    }

    /// The reason shows that the rule in question refused, and not RBAC, validation or an error in an expression.
    async fn may_not(&self, method: &str, path: &str, body: Value, reason: &str) {
        let answer = self.attempt(method, path, body.clone()).await;
        let is_refused = |(code, text): &(u16, String)| *code == 403 && text.contains(POLICY) && text.contains(reason);
        assert!(answer.as_ref().is_err_and(is_refused), "{method} {path} {body} is not {reason:?}: {answer:?}");
    }
}

async fn start() -> Option<ControlPlane> {
    needs_kubernetes(30)?;
    ControlPlane::start(Options::API_ONLY).await
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// Each is `key=value:effect` or `key:effect`.
fn taints(taints: &[&str]) -> Value {
    let taint = |text: &&str| {
        let (rest, effect) = text.split_once(':').unwrap();
        let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
        json!({"key": key, "value": value, "effect": effect})
    };
    json!({"spec": {"taints": Value::from_iter(taints.iter().map(taint))}})
}

fn drained() -> Value {
    let mut marks = taints(&["ebbtide.dev/terminating=1780000000:NoSchedule"]);
    marks["metadata"] =
        json!({"labels": {keys::EXCLUDE_FROM_LOAD_BALANCERS: "ebbtide"}, "annotations": {keys::DRAIN_REASON: "empty"}});
    marks
}

fn undrained() -> Value {
    let metadata =
        json!({"labels": {keys::EXCLUDE_FROM_LOAD_BALANCERS: null}, "annotations": {keys::DRAIN_REASON: null}});
    json!({"metadata": metadata, "spec": {"taints": []}})
}

async fn node(plane: &ControlPlane, name: &str, labels: &[(&str, &str)]) -> String {
    plane.apply(objects::idle_node(name, "4", "16Gi", labels)).await;
    format!("{NODES}/{name}")
}

#[tokio::test]
async fn on_a_node_of_its_pools_it_may_write_only_its_own_marks() {
    let Some(plane) = start().await else { return };
    let daemon = Writer::of(&plane, CONFIG, json!({})).await;
    let ours = &node(&plane, "ours", &[BATCH, ("team", "a")]).await;
    for key in keys::STEERING_TAINTS {
        let effect = if [keys::STARTING, keys::FINISHING].contains(&key) { "NoSchedule" } else { "PreferNoSchedule" };
        daemon.may("PATCH", ours, taints(&[&format!("{key}:{effect}")])).await;
    }
    daemon.may("PATCH", ours, drained()).await;
    daemon.may("PATCH", ours, labels(json!({keys::GROUP: "small", "size": "vm", keys::WORKER_TYPE: "burst"}))).await;
    daemon.may("PATCH", ours, annotations(json!({keys::WORKER_TTL: "2030-01-01", keys::RESERVED: "true"}))).await;
    daemon.may("DELETE", ours, Value::Null).await;

    plane.patch(ours, taints(&["gpu=1:NoSchedule"])).await;
    plane.patch(ours, annotations(json!({keys::DO_NOT_DISRUPT: "true", keys::WORKER_TTL: "2030-01-01"}))).await;
    plane.patch(ours, labels(json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: ""}))).await;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"});
    for (patch, reason) in [
        (taints(&[]), "its own taints"),
        (taints(&["gpu=2:NoSchedule"]), "its own taints"),
        (taints(&["gpu=1:NoSchedule", "other:NoSchedule"]), "its own taints"),
        (taints(&["gpu=1:NoSchedule", "ebbtide.dev/terminating:NoExecute"]), "its own taints"),
        (json!({"spec": {"unschedulable": true}}), "its own taints"),
        (json!({"spec": {"providerID": "aws:///i-1"}}), "its own taints"),
        (labels(json!({"team": "b"})), "its pools' labels"),
        (labels(json!({"team": null})), "its pools' labels"),
        (labels(json!({"secure": "true"})), "its pools' labels"),
        (labels(json!({"size": "other"})), "its pools' labels"),
        (labels(json!({keys::ZONE: "a"})), "its pools' labels"),
        (labels(json!({keys::POOL: "watched"})), "its pools' labels"),
        (labels(json!({keys::WORKER_TYPE: "permanent"})), "its pools' labels"),
        (labels(json!({keys::CONTROL_PLANE_ROLES[0]: ""})), "its pools' labels"),
        (labels(json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: null})), "its pools' labels"),
        (labels(json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: "ebbtide"})), "its pools' labels"),
        (annotations(json!({keys::DO_NOT_DISRUPT: null})), "its own annotations"),
        (annotations(json!({keys::WORKER_TTL: null})), "its own annotations"),
        (annotations(json!({"other": "1"})), "its own annotations"),
        (json!({"metadata": {"finalizers": ["example.com/hold"]}}), "owners or finalizers"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "owners or finalizers"),
    ] {
        daemon.may_not("PATCH", ours, patch, reason).await;
    }
    // The policy holds nobody else.
    plane.patch(ours, json!({"spec": {"unschedulable": true}})).await;
    daemon.may_not("PATCH", ours, json!({"spec": {"unschedulable": false}}), "its own taints").await;

    // A drain that began under the former key can still be called off.
    let renamed = Writer::of(&plane, &format!("drain_taint: example.com/leaving{CONFIG}"), json!({})).await;
    let leaving = &node(&plane, "leaving", &[BATCH]).await;
    renamed.may("PATCH", leaving, taints(&["example.com/leaving=1780000000:NoSchedule"])).await;
    renamed.may_not("PATCH", leaving, drained(), "its own taints").await;
    plane.patch(leaving, drained()).await;
    renamed.may("PATCH", leaving, undrained()).await;
}

#[tokio::test]
async fn on_any_other_node_it_may_only_take_its_marks_off() {
    let Some(plane) = start().await else { return };
    let daemon = Writer::of(&plane, CONFIG, json!({})).await;
    let control_plane =
        keys::CONTROL_PLANE_ROLES.map(|role| (role, "")).into_iter().chain([(keys::LEGACY_ROLE, "master")]);
    let others =
        [vec![(keys::POOL, "other")], vec![(keys::POOL, "watched")], vec![BATCH, (keys::WORKER_TYPE, "permanent")]];
    let all = control_plane.map(|role| (vec![BATCH, role], true)).chain(others.map(|labels| (labels, false)));
    for (at, (its_labels, is_control_plane)) in all.enumerate() {
        let path = &node(&plane, &format!("n{at}"), &its_labels).await;
        for patch in [drained(), taints(&["ebbtide.dev/candidate:PreferNoSchedule"]), labels(json!({keys::GROUP: "g"}))]
        {
            daemon.may_not("PATCH", path, patch, NOT_OURS).await;
        }
        daemon.may_not("PATCH", path, labels(json!({keys::WORKER_TYPE: "burst"})), NOT_OURS).await;
        daemon.may_not("DELETE", path, Value::Null, NOT_DELETED).await;

        // It was relabelled, or its pool left the config, in the middle of a drain.
        plane.patch(path, drained()).await;
        daemon.may("PATCH", path, undrained()).await;
        match is_control_plane {
            true => daemon.may_not("DELETE", path, Value::Null, NOT_DELETED).await,
            false => daemon.may("DELETE", path, Value::Null).await,
        }
    }
    let theirs = &node(&plane, "theirs", &[(keys::POOL, "other")]).await;
    daemon.may_not("PATCH", theirs, labels(json!({keys::POOL: "batch"})), "its pools' labels").await;
    let values = json!({"admissionPolicy": {"extraSelectors": ["clusterman.com/pool=other"]}});
    Writer::of(&plane, CONFIG, values).await.may("PATCH", theirs, drained()).await;
}

#[tokio::test]
async fn only_a_new_node_may_be_labelled_into_a_pool() {
    let Some(plane) = start().await else { return };
    let patient = Writer::of(&plane, CONFIG, json!({})).await;
    let strict = Writer::of(&plane, CONFIG, json!({"admissionPolicy": {"newNodeAge": "3s"}})).await;
    let (bare, adoption) = (&node(&plane, "bare", &[]).await, labels(json!({keys::POOL: "batch"})));
    let is_too_old = async || strict.attempt("PATCH", bare, adoption.clone()).await.is_err();
    wait_until("the node is three seconds old", is_too_old).await;
    patient.may("PATCH", bare, adoption.clone()).await;
    patient.may("DELETE", bare, Value::Null).await;
    strict.may_not("PATCH", bare, adoption.clone(), NOT_OURS).await;

    // Its kubelet reports, as a live one does every few minutes.
    let reported = plane.patch(&format!("{bare}/status"), json!({"status": {"capacity": {"pods": "9"}}})).await;
    strict.may_not("DELETE", bare, Value::Null, NOT_DELETED).await;
    let mut backdated = reported["metadata"]["managedFields"].clone();
    for write in backdated.as_array_mut().unwrap() {
        write["time"] = reported["metadata"]["creationTimestamp"].clone();
    }
    for times in [backdated, json!([{}])] {
        for mut patch in [json!({}), adoption.clone()] {
            patch["metadata"]["managedFields"] = times.clone();
            strict.may_not("PATCH", bare, patch, NOT_OURS).await;
        }
    }
}

#[tokio::test]
async fn a_refused_label_leaves_no_taint_behind() {
    let Some(plane) = start().await else { return };
    let config = plane.config(&crate::daemon::fixture::config("1h"));
    let _swarm = plane.swarm(Some(&config), &["--replicas", "small=1"]).await;
    plane.wait_for_nodes(1).await;
    let path = format!("{NODES}/small-1");
    plane.patch(&path, taints(&["ebbtide.dev/finishing:NoSchedule"])).await;
    plane.patch(&path, labels(json!({keys::POOL: null}))).await;

    let account = plane.chart_account(&config, json!({"admissionPolicy": {"newNodeAge": "0s"}}));
    let mut command = plane.command(&["run", "--config", config.to_str().unwrap()]);
    let mut daemon = Process::spawn("ebbtide run", command.env("KUBECONFIG", account));
    daemon.wait_for_output("give it that pool's labels").await;
    let node = plane.get(&path).await.unwrap();
    assert!(!has_taint(&node, keys::FINISHING) && node["metadata"]["labels"][keys::POOL].is_null(), "{node}");
}

#[tokio::test]
async fn the_policy_reads_each_selector_as_ebbtide_does() {
    let Some(plane) = start().await else { return };
    let sets: [&[(&str, &str)]; 6] = [
        &[],
        &[("a", "1")],
        &[("a", "2"), ("example.com/b", "")],
        &[("a", "x"), ("c", "in")],
        &[("a", "")],
        &[("a", "10"), ("example.com/b", "y.z"), ("in", "1")],
    ];
    for (at, set) in sets.iter().enumerate() {
        node(&plane, &format!("n{at}"), set).await;
    }
    for texts in [
        &[""][..],
        &["a=1", " a == 2 , example.com/b= "],
        &["a!=1,!c"],
        &["a in (x, 2),example.com/b", "a in()"],
        &["a notin (1,2,), ! example.com/b"],
        &["a>1,a < 10", "c=in", "in in (1)"],
    ] {
        let pool = |(at, text)| json!({"name": format!("p{at}"), "max_nodes": 1, "selector": text});
        let config = json!({"pools": Value::from_iter(texts.iter().enumerate().map(pool))}).to_string();
        let daemon = Writer::of(&plane, &config, json!({"admissionPolicy": {"newNodeAge": "0s"}})).await;
        for (at, set) in sets.iter().enumerate() {
            let (path, labels) = (format!("{NODES}/n{at}"), Labels::from_iter(set.iter().copied()));
            match texts.iter().any(|text| text.parse::<Selector>().unwrap().matches(&labels)) {
                true => daemon.may("PATCH", &path, drained()).await,
                false => daemon.may_not("PATCH", &path, drained(), NOT_OURS).await,
            }
        }
    }
}

#[tokio::test]
async fn a_catalogue_adds_only_its_providers_labels() {
    let Some(plane) = start().await else { return };
    let ours = &node(&plane, "ours", &[BATCH]).await;
    for (kind, label, may_be_any) in [
        ("ec2", "karpenter.k8s.aws/instance-cpu", false),
        ("hetzner", "csi.hetzner.cloud/location", false),
        ("webhook", "rack", true),
    ] {
        let group = "{name: any, provider: p, requirements: [], node: {labels: {team: a}}}";
        let config = format!("{{providers: {{p: {{kind: {kind}}}}}, pools: [{{name: batch, groups: [{group}]}}]}}");
        let daemon = Writer::of(&plane, &config, json!({})).await;
        daemon.may("PATCH", ours, labels(json!({label: "1", keys::ZONE: "a", "team": "a"}))).await;
        assert_eq!(daemon.attempt("PATCH", ours, labels(json!({"team": "b"}))).await.is_ok(), may_be_any);
        for key in [keys::ARCH, keys::WORKER_TYPE, "node-role.kubernetes.io/edge", "a.node-restriction.kubernetes.io/b"]
        {
            daemon.may_not("PATCH", ours, labels(json!({key: "x"})), "its pools' labels").await;
        }
    }
}

/// It is on a node, and its controller is `web-abc`.
async fn pod(plane: &ControlPlane, name: &str, controller: &str, marks: Value) -> String {
    let mut pod = objects::pod(name, "1", "1Gi");
    let owner = json!({"apiVersion": "apps/v1", "kind": controller, "name": "web-abc", "uid": "1", "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod["spec"]["nodeName"] = "ours".into();
    if marks[keys::SURGE].is_null() {
        pod["metadata"]["labels"][keys::POD_TEMPLATE_HASH] = "abc".into();
    }
    pod["metadata"]["annotations"] = marks;
    plane.apply(pod).await;
    format!("{PODS}/{name}")
}

fn surge(hash: Option<&str>, from: Option<&str>) -> Value {
    json!({"metadata": {"labels": {keys::POD_TEMPLATE_HASH: hash}, "annotations": {keys::SURGE: from}}})
}

fn cost(cost: Option<&str>) -> Value {
    annotations(json!({keys::DELETION_COST: cost, keys::OUR_DELETION_COST: cost}))
}

fn eviction(name: &str, options: Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options})
}

#[tokio::test]
async fn on_a_pod_it_may_write_only_nominations_costs_and_surges() {
    let Some(plane) = start().await else { return };
    let daemon = Writer::of(&plane, CONFIG, json!({})).await;
    plane.apply(objects::pod("waiting", "1", "1Gi")).await;
    let waiting = &format!("{PODS}/waiting/status");
    let mut nomination = json!({"status": {"nominatedNodeName": "ours"}});
    daemon.may_not("PATCH", waiting, nomination.clone(), "its own nomination").await;
    nomination["metadata"] = json!({"annotations": {keys::NOMINATED: "ours"}});
    daemon.may("PATCH", waiting, nomination).await;
    plane.patch(waiting, json!({"status": {"nominatedNodeName": "preempted"}})).await;
    daemon.may_not("PATCH", waiting, json!({"status": {"nominatedNodeName": null}}), "its own nomination").await;

    let web = &pod(&plane, "web", "ReplicaSet", json!({})).await;
    let status = &format!("{web}/status");
    daemon.may("PATCH", status, cost(Some("-1"))).await;
    daemon.may("PATCH", status, surge(None, Some("web-abc"))).await;
    for (patch, reason) in [
        (json!({"status": {"phase": "Failed"}}), "its own nomination"),
        (json!({"status": {"podIP": "192.0.2.1"}}), "its own nomination"),
        (json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}), "its own nomination"),
        (labels(json!({"app": "bank"})), "its own labels and annotations"),
        (labels(json!({"app": null})), "its own labels and annotations"),
        (annotations(json!({keys::SAFE_TO_EVICT[0]: "true"})), "its own labels and annotations"),
        (annotations(json!({keys::LONE_REPLICA: "evict"})), "its own labels and annotations"),
        (annotations(json!({keys::DELETION_COST: "1"})), "a deletion cost as its own"),
        (surge(None, None), "its own ReplicaSet"),
        (surge(None, Some("bank-abc")), "its own ReplicaSet"),
        (surge(Some("other"), None), "its own ReplicaSet"),
        (surge(Some("abc"), Some("web-abc")), "its own ReplicaSet"),
        (json!({"metadata": {"finalizers": ["example.com/hold"]}}), "owners or finalizers"),
    ] {
        daemon.may_not("PATCH", status, patch, reason).await;
    }
    let surged = &(pod(&plane, "surged", "ReplicaSet", json!({keys::SURGE: "web-abc"})).await + "/status");
    daemon.may("PATCH", surged, surge(Some("abc"), None)).await;
    daemon.may_not("PATCH", surged, surge(Some("other"), None), "its own ReplicaSet").await;
    let costly = &(pod(&plane, "costly", "ReplicaSet", json!({keys::DELETION_COST: "7"})).await + "/status");
    for ours in [Some("1"), Some("7"), None] {
        daemon.may_not("PATCH", costly, cost(ours), "not over someone else's").await;
    }

    let (evict, at_once) = (&format!("{web}/eviction"), json!({"gracePeriodSeconds": 0}));
    daemon.may("POST", evict, eviction("web", json!({}))).await;
    daemon.may_not("POST", evict, eviction("web", at_once.clone()), "grace period").await;
    daemon.may("DELETE", web, Value::Null).await;
    daemon.may_not("DELETE", web, at_once, "grace period").await;
    let of_a_daemon = pod(&plane, "agent", "DaemonSet", json!({})).await;
    let mirror = pod(&plane, "etcd", "Node", json!({"kubernetes.io/config.mirror": "1"})).await;
    for path in [of_a_daemon, mirror, format!("{PODS}/waiting")] {
        daemon.may_not("DELETE", &path, Value::Null, "pods that a drain moves").await;
    }
}

/// Defines the kind with no schema, makes one object of it, and returns the object's path.
async fn custom(plane: &ControlPlane, group: &str, kind: &str, mut object: Value) -> String {
    let (plural, is_namespaced) = (format!("{}s", kind.to_lowercase()), kind != "NodeMigration");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let scope = if is_namespaced { "Namespaced" } else { "Cluster" };
    plane
        .apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
        }))
        .await;
    (object["apiVersion"], object["kind"]) = (format!("{group}/v1").into(), kind.into());
    let namespace = if is_namespaced { "/namespaces/default" } else { "" };
    format!("/apis/{group}/v1{namespace}/{plural}/{}", name(&plane.apply(object).await))
}

#[tokio::test]
async fn it_may_write_only_its_own_records_and_never_its_config() {
    let Some(plane) = start().await else { return };
    let daemon = Writer::of(&plane, CONFIG, json!({})).await;
    let maps = "/api/v1/namespaces/kube-system/configmaps";
    let state = |name: &str| json!({"metadata": {"name": name, "labels": {"ebbtide.dev/state": "batch"}}});
    daemon.may("POST", maps, state("ebbtide-state-batch")).await;
    daemon.may_not("POST", maps, state("coredns"), "hold its state").await;
    for name in ["ebbtide", "ebbtide-state-of-another"] {
        plane.create(maps, json!({"metadata": {"name": name}})).await;
        daemon.may_not("PUT", &format!("{maps}/{name}"), state(name), "hold its state").await;
    }

    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    daemon.may("POST", leases, json!({"metadata": {"name": "ebbtide"}})).await;
    daemon.may_not("POST", leases, json!({"metadata": {"name": "kube-scheduler"}}), "its own Lease").await;

    let events = "/apis/events.k8s.io/v1/namespaces/default/events";
    let event = |controller: &str| {
        json!({
            "metadata": {"name": "e"}, "eventTime": "2026-06-01T12:00:00.000000Z", "type": "Normal", "action": "a",
            "reason": "r", "reportingController": controller, "reportingInstance": "i", "regarding": {"kind": "Node"},
        })
    };
    daemon.may("POST", events, event("ebbtide")).await;
    daemon.may_not("POST", events, event("kubelet"), "its own name").await;

    let migration = json!({"metadata": {"name": "roll"}, "spec": {"pool": "batch"}});
    let migration = &custom(&plane, "clusterman.yelp.com", "NodeMigration", migration).await;
    daemon.may("PATCH", migration, labels(json!({keys::MIGRATION_STATUS: "completed"}))).await;
    for patch in [json!({"spec": {"pool": "other"}}), labels(json!({"a": "b"})), annotations(json!({"a": "b"}))] {
        daemon.may_not("PATCH", migration, patch, "a migration's progress").await;
    }

    let request = custom(&plane, "autoscaling.x-k8s.io", "ProvisioningRequest", json!({"metadata": {"name": "job"}}));
    let status = &(request.await + "/status");
    daemon.may("PATCH", status, json!({"status": {"conditions": []}})).await;
    daemon
        .may_not("PATCH", status, json!({"status": {"provisioningClassDetails": {"a": "b"}}}), "the conditions")
        .await;
}

#[tokio::test]
async fn it_may_resize_its_groups_but_not_reshape_them() {
    const MARK: &str = "cluster.x-k8s.io/delete-machine";
    let Some(plane) = start().await else { return };
    let daemon = Writer::of(&plane, CONFIG, json!({})).await;
    let of_cluster_api = async |kind, name: &str, labels: Value| {
        let object = json!({"metadata": {"name": name, "labels": labels}, "spec": {"replicas": 1, "version": "1"}});
        custom(&plane, "cluster.x-k8s.io", kind, object).await
    };
    let reshaping = [json!({"spec": {"version": "2"}}), labels(json!({"a": "b"})), annotations(json!({"a": "b"}))];
    for kind in ["MachineDeployment", "MachineSet"] {
        let group = &of_cluster_api(kind, "small", json!({})).await;
        daemon.may("PATCH", group, json!({"spec": {"replicas": 2}})).await;
        for patch in reshaping.clone() {
            daemon.may_not("PATCH", group, patch, "but its replicas").await;
        }
    }
    let (deployment, marking) = ("cluster.x-k8s.io/deployment-name", annotations(json!({MARK: "ebbtide/1"})));
    let ours = &of_cluster_api("Machine", "ours", json!({deployment: "small"})).await;
    daemon.may("PATCH", ours, marking.clone()).await;
    daemon.may("DELETE", ours, Value::Null).await;
    plane.patch(ours, annotations(json!({MARK: "yes"}))).await;
    for patch in reshaping.iter().cloned().chain([annotations(json!({MARK: null}))]) {
        daemon.may_not("PATCH", ours, patch, "its own mark").await;
    }
    for (name, its_labels) in [
        ("theirs", json!({deployment: "large"})),
        ("cp", json!({deployment: "small", "cluster.x-k8s.io/control-plane": ""})),
    ] {
        let machine = &of_cluster_api("Machine", name, its_labels).await;
        daemon.may_not("PATCH", machine, marking.clone(), "of its groups").await;
        daemon.may_not("DELETE", machine, Value::Null, "of its groups").await;
        plane.patch(machine, marking.clone()).await;
        daemon.may("PATCH", machine, annotations(json!({MARK: null}))).await;
    }

    let ray = json!({"metadata": {"name": "ray"}, "spec": {"version": "1", "workers": {"image": "a"}}});
    let ray = &custom(&plane, "vmray.broadcom.com", "VMRayCluster", ray).await;
    let mut order = annotations(json!({"machine.ebbtide.dev/a": "{}"}));
    order["spec"] = json!({"workers": {"wanted": {"a": "vm"}}});
    daemon.may("PATCH", ray, order).await;
    for patch in reshaping.into_iter().chain([json!({"spec": {"workers": {"image": "b"}}})]) {
        daemon.may_not("PATCH", ray, patch, "the map of wanted machines").await;
    }
}

#[tokio::test]
async fn the_cleanup_hook_may_only_take_marks_off() {
    let Some(plane) = start().await else { return };
    plane.write("ebbtide.yaml", CONFIG);
    let values = format!("--set dryRun=false --set image.repository={IMAGE} --set-file config=ebbtide.yaml");
    let hook = format!("helm template ebbtide deploy/chart -n default {values} --show-only templates/cleanup.yaml");
    plane.apply_yaml(&run(&plane, &hook).await.success()).await;
    let account = plane.kubeconfig_of("default", "ebbtide-cleanup").await;
    let cleanup = Writer(client_of(&account).await);

    let ours = &node(&plane, "ours", &[BATCH]).await;
    let web = &(pod(&plane, "web", "ReplicaSet", json!({})).await + "/status");
    for (path, patch, reason) in [
        (ours, drained(), NOT_OURS),
        (web, cost(Some("1")), "only take marks off"),
        (web, surge(None, Some("web-abc")), "only take marks off"),
    ] {
        let is_refused =
            async || cleanup.attempt("PATCH", path, patch.clone()).await.is_err_and(|it| it.1.contains(POLICY));
        wait_until("the policy takes effect", is_refused).await;
        cleanup.may_not("PATCH", path, patch, reason).await;
    }

    plane.patch(ours, taints(&["ebbtide.dev/emptying:PreferNoSchedule"])).await;
    plane.patch(web, cost(Some("1"))).await;
    let surged = &(pod(&plane, "surged", "ReplicaSet", json!({keys::SURGE: "web-abc"})).await + "/status");
    cleanup.may("PATCH", surged, surge(Some("abc"), None)).await;
    let cleaned = plane.ebbtide(&["cleanup", "--kubeconfig", account.to_str().unwrap()]).await.success();
    assert_eq!(cleaned, "surges undone: 1\ndeletion costs removed: 1\nnodes untainted: 1\n");
}
