//! The stand-in on loopback, and what its servers do when they boot.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use axum::Json;
use axum::response::IntoResponse;
use ebbtide_model::keys;
use http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::project::{Project, TOKEN};
use crate::harness::objects;
use crate::providers::gate::{Call, Gate};
use crate::providers::platform::{Names, Platform, write};

pub const JOIN_TOKEN: &str = "ghijkl.0123456789abcdef";

pub struct Hetzner {
    project: Arc<Mutex<Project>>,
    gate: Gate,
    pub folder: TempDir,
}

impl Hetzner {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        write(folder.path(), "token", TOKEN);
        write(folder.path(), "worker.yaml", &format!("machine:\n  type: worker\ncluster:\n  token: {JOIN_TOKEN}\n"));
        let project = Arc::new(Mutex::new(Project::new()));
        let shared = project.clone();
        let backend = move |call: Call| {
            let mut project = shared.lock().unwrap();
            let (status, body) = project.answer(&call).unwrap_or_else(|(status, code, message)| {
                (status, json!({"error": {"code": code, "message": message, "details": {}}}))
            });
            let headers =
                [("ratelimit-limit", 3600.to_string()), ("ratelimit-remaining", project.requests_left.to_string())];
            let response = (StatusCode::from_u16(status).unwrap(), headers, Json(body)).into_response();
            Box::pin(std::future::ready(response)) as _
        };
        Self { project, gate: Gate::start(None, Arc::new(backend)).await, folder }
    }

    pub fn project(&self) -> MutexGuard<'_, Project> {
        self.project.lock().unwrap()
    }
}

#[async_trait(?Send)]
impl Platform for Hetzner {
    fn config(&self) -> Value {
        let file = |name: &str| json!({"file": self.folder.path().join(name)});
        json!({
            "kind": "hetzner", "url": format!("{}/v1", self.gate.url), "token": file("token"), "image": "os=talos",
            "join": {"talos": file("worker.yaml")}, "network": "kubernetes", "ssh_keys": ["admin"], "refresh": "500ms",
            "owner": "ebbtide",
        })
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn requirements(&self) -> Option<Vec<&'static str>> {
        Some(vec!["ebbtide.dev/instance-cpu=2", "kubernetes.io/arch=amd64"])
    }

    async fn add_group(&self, _id: &str) {}

    async fn work(&self, _id: &str) {
        let mut project = self.project();
        for server in project.servers.iter_mut().filter(|server| server["status"] == "initializing") {
            server["status"] = "running".into();
        }
    }

    async fn finish_deletions(&self, _id: &str) {
        self.project().servers.retain(|server| server["status"] != "deleting");
    }

    async fn machines(&self, id: &str) -> Names {
        let project = self.project();
        let live = project.servers.iter().filter(|it| it["labels"][keys::GROUP] == id && it["status"] != "deleting");
        live.map(|server| server["name"].as_str().unwrap().to_owned()).collect()
    }

    /// A copy of one of our servers, labels and all.
    async fn add_stranger(&self, id: &str) -> String {
        let ours = self.machines(id).await.pop_first().unwrap();
        let mut project = self.project();
        let mut copy = project.server(&ours).unwrap().clone();
        copy["name"] = "theirs".into();
        copy["id"] = (1_u64 << 40).into();
        project.servers.push(copy);
        "theirs".into()
    }

    async fn sell_out(&self, id: &str) {
        self.leave_stock(id, 0).await;
    }

    async fn leave_stock(&self, _id: &str, count: u32) {
        self.project().stock = Some(count);
    }

    /// As Talos would join, with the provider ID that the cloud controller manager gives it.
    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        let mut project = self.project();
        let server = project.server(machine).filter(|server| server["status"] == "running")?.clone();
        let talos: Value = serde_yaml::from_str(project.orders[machine]["user_data"].as_str()?).unwrap();
        let (talos, figure) = (&talos["machine"], |name: &str| server["server_type"][name].as_f64().unwrap());
        let (cpu, memory) = (figure("cores") * 1000.0 - 50.0, (figure("memory") * 950.0 - 300.0).round());
        let mut node =
            objects::node(talos["network"]["hostname"].as_str()?, &format!("{cpu}m"), &format!("{memory}Mi"), &[]);
        node["status"]["allocatable"]["ephemeral-storage"] = format!("{}M", figure("disk") * 850.0).into();
        node["metadata"]["labels"].as_object_mut()?.extend(talos["nodeLabels"].as_object()?.clone());
        if server["server_type"]["architecture"] == "arm" {
            node["metadata"]["labels"][keys::ARCH] = "arm64".into();
        }
        node["spec"]["taints"] = talos["kubelet"]["extraConfig"]["registerWithTaints"].clone();
        node["spec"]["providerID"] = format!("hcloud://{}", server["id"]).into();
        Some(node)
    }
}
