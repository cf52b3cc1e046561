//! Running a command line, and looking at what it did.

use std::path::PathBuf;

use ebbtide_model::Time;
use serde_json::{Value, json};

use crate::harness::*;

pub const TERMINATING: &str = "ebbtide.dev/terminating";

/// `line` is split at spaces.
pub async fn run(plane: &ControlPlane, line: &str) -> Finished {
    plane.ebbtide(&line.split_whitespace().collect::<Vec<_>>()).await
}

pub async fn json_of(plane: &ControlPlane, line: &str) -> Value {
    run(plane, &format!("{line} -o json")).await.json()
}

/// The command must exit with that code, and say each of these on standard error.
pub async fn refused(plane: &ControlPlane, line: &str, code: i32, words: &[&str]) -> Finished {
    let outcome = run(plane, line).await;
    assert!(
        outcome.code == Some(code) && words.iter().all(|word| outcome.stderr.contains(word)),
        "{line}: {outcome:#?}"
    );
    outcome
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

pub async fn annotation(plane: &ControlPlane, node: &str, key: &str) -> Value {
    plane.node(node).await.unwrap()["metadata"]["annotations"][key].clone()
}

pub async fn annotate(plane: &ControlPlane, path: &str, key: &str, value: Value) {
    plane.patch(path, json!({"metadata": {"annotations": {key: value}}})).await;
}

pub async fn is_cordoned(plane: &ControlPlane, node: &str) -> bool {
    plane.node(node).await.unwrap()["spec"]["unschedulable"] == true
}

/// A pod with no controller, bound to that node.
pub fn pod_on(node: &str, name: &str) -> Value {
    let mut pod = objects::pod(name, "500m", "1G");
    pod["spec"]["nodeName"] = node.into();
    pod
}

pub async fn stored_state(plane: &ControlPlane, pool: &str) -> Value {
    let map = plane.get(&format!("/api/v1/namespaces/kube-system/configmaps/ebbtide-state-{pool}")).await;
    map.map_or(Value::Null, |map| serde_json::from_str(map["data"]["state.json"].as_str().unwrap()).unwrap())
}

/// The kubeconfig of a new account with these rules, in every namespace or only in `default`.
pub async fn account(plane: &ControlPlane, name: &str, everywhere: bool, rules: Value) -> PathBuf {
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
    plane.apply(json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await;
    plane
        .apply(json!({
            "apiVersion": version, "kind": if everywhere { "ClusterRoleBinding" } else { "RoleBinding" },
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }))
        .await;
    let rule = &rules[0];
    let attributes = json!({"namespace": "default", "verb": rule["verbs"][0], "resource": rule["resources"][0]});
    let review =
        json!({"spec": {"user": format!("system:serviceaccount:default:{name}"), "resourceAttributes": attributes}});
    wait_until("the role is in force", async || {
        plane.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await["status"]["allowed"]
            == true
    })
    .await;
    plane.kubeconfig_of("default", name).await
}
