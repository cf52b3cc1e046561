//! The Kubernetes API as paths and JSON. Every call but `try_call` fails the test if it is refused.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ControlPlane, DEADLINE, wait_for, wait_until};

pub const NODES: &str = "/api/v1/nodes";
pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

impl ControlPlane {
    /// The error holds the status code, or 0 if there was no answer. A PATCH is a merge patch.
    pub async fn try_call(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value, (u16, String)> {
        try_call_as(&self.client, method, path, body).await
    }

    /// Tries again while the server is only busy, as it is just after a start or a new definition.
    async fn call_patiently(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value, (u16, String)> {
        let answer = async || match self.try_call(method, path, body.clone()).await {
            Err((429 | 503, _)) => None,
            Err((0, _)) if method == "GET" => None,
            answer => Some(answer),
        };
        wait_for(&format!("{method} {path} is answered"), answer).await
    }

    async fn call(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let answer = self.call_patiently(method, path, body).await;
        answer.unwrap_or_else(|(code, message)| panic!("{method} {path}: {code} {message}"))
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Option<Value> {
        match self.call_patiently("GET", path, None).await {
            Ok(object) => Some(object),
            Err((404, _)) => None,
            Err((code, message)) => panic!("GET {path}: {code} {message}"),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call("GET", path, None).await["items"].take()).unwrap()
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.call("POST", collection, Some(object)).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.call("PATCH", path, Some(patch)).await
    }

    pub async fn delete(&self, path: &str) {
        self.call("DELETE", path, None).await;
    }

    /// Creates or updates any object, by default in the namespace `default`. It waits until the kind is served.
    /// The `status` is set too, if there is one.
    pub async fn apply(&self, object: Value) -> Value {
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), &object["kind"]);
        let root = if version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{version}") };
        let resource = wait_for(&format!("{kind} is served"), async || {
            let served = self.get(&root).await?;
            let mut resources = served["resources"].as_array()?.iter();
            resources.find(|r| r["kind"] == *kind && !r["name"].as_str().unwrap().contains('/')).cloned()
        })
        .await;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        let path = format!("{root}{scope}/{}/{}", resource["name"].as_str().unwrap(), name(&object));
        let applied = self.call("PATCH", &format!("{path}?fieldManager=test&force=true"), Some(object.clone())).await;
        if object["status"].is_null() || kind == "CustomResourceDefinition" {
            return applied;
        }
        self.patch(&format!("{path}/status"), json!({"status": object["status"]})).await
    }

    /// Applies each document.
    pub async fn apply_yaml(&self, yaml: &str) {
        let objects: Vec<_> =
            serde_yaml::Deserializer::from_str(yaml).map(|d| Value::deserialize(d).unwrap()).collect();
        for object in objects.into_iter().filter(|object| !object.is_null()) {
            self.apply(object).await;
        }
    }

    pub async fn scale(&self, deployment: &str, replicas: u32) {
        self.patch(&format!("{DEPLOYMENTS}/{deployment}"), json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn nodes(&self) -> Vec<Value> {
        self.list(NODES).await
    }

    pub async fn node(&self, name: &str) -> Option<Value> {
        self.get(&format!("{NODES}/{name}")).await
    }

    /// The pods of the namespace `default` that match a selector such as `app=web`, or all for `""`.
    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        self.list(&format!("{PODS}?labelSelector={selector}")).await
    }

    /// How many of those pods are Ready and not being deleted.
    pub async fn ready_pods(&self, selector: &str) -> usize {
        let pods = self.pods(selector).await;
        pods.iter().filter(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()).count()
    }

    /// Waits until there are exactly this many nodes, all Ready and past their not-ready taint.
    pub async fn wait_for_nodes(&self, count: usize) {
        let is_usable = |node: &Value| is_ready(node) && !has_taint(node, "node.kubernetes.io/not-ready");
        wait_until(&format!("there are {count} nodes, all Ready"), async || {
            let nodes = self.nodes().await;
            nodes.len() == count && nodes.iter().all(is_usable)
        })
        .await;
    }

    /// Silences a swarm node's kubelet, and marks the node as the node lifecycle controller would have at `since`.
    pub async fn kill_node(&self, name: &str, since: ebbtide_model::Time) {
        let path = format!("{NODES}/{name}");
        self.patch(&path, json!({"metadata": {"annotations": {"swarm.ebbtide.dev/fault": "dead"}}})).await;
        let unknown = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": since});
        self.patch(&format!("{path}/status"), json!({"status": {"conditions": [unknown]}})).await;
    }
}

/// As [`ControlPlane::try_call`], with another client.
pub async fn try_call_as(
    client: &kube::Client,
    method: &str,
    path: &str,
    body: Option<Value>,
) -> Result<Value, (u16, String)> {
    let kind = match method {
        "PATCH" if path.contains("fieldManager=") => "application/apply-patch+yaml",
        "PATCH" => "application/merge-patch+json",
        _ => "application/json",
    };
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind).body(body);
    match tokio::time::timeout(DEADLINE, client.request_text(request.unwrap())).await.unwrap() {
        Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
        Err(kube::Error::Api(status)) => Err((status.code, status.message)),
        Err(error) => Err((0, error.to_string())),
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(name).collect()
}

/// For a node or a pod.
pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}
