//! The stand-in behind HTTPS, and what its VMs do when they boot.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use axum::Json;
use axum::response::IntoResponse;
use http::StatusCode;
use hyper::ext::ReasonPhrase;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::{Cluster, TEMPLATE, TOKEN, Vm};
use crate::providers::gate::Gate;
use crate::providers::platform::{Names, Platform, small_node, write};
use crate::providers::tls::Authority;

pub const JOIN_TOKEN: &str = "abcdef.0123456789abcdef";

pub struct Proxmox {
    cluster: Arc<Mutex<Cluster>>,
    gate: Gate,
    pub folder: TempDir,
}

impl Proxmox {
    pub async fn start() -> Self {
        let (folder, authority) = (TempDir::new().unwrap(), Authority::new());
        write(folder.path(), "ca.pem", &authority.pem());
        write(folder.path(), "token", TOKEN);
        let worker = format!(
            "version: v1alpha1\nmachine:\n    type: worker # A comment.\ncluster:\n    token: {JOIN_TOKEN}\n\
             ---\napiVersion: v1alpha1\nkind: HostnameConfig\nauto: stable\n"
        );
        write(folder.path(), "worker.yaml", &worker);
        let cluster = Arc::new(Mutex::new(Cluster::new()));
        let shared = cluster.clone();
        let backend = move |call| {
            let mut cluster = shared.lock().unwrap();
            let (status, mut body) = cluster.answer(&call).map_or_else(|it| it, |data| (200, json!({"data": data})));
            let message = body.as_object_mut().filter(|_| cluster.is_old).and_then(|body| body.remove("message"));
            let mut response = (StatusCode::from_u16(status).unwrap(), Json(body)).into_response();
            if let Some(Value::String(message)) = message {
                response.extensions_mut().insert(ReasonPhrase::try_from(message.trim().to_owned()).unwrap());
            }
            Box::pin(async move { response }) as _
        };
        Self { cluster, gate: Gate::start(Some(&authority), Arc::new(backend)).await, folder }
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap()
    }

    /// It fails if two have the name.
    pub fn vm(&self, name: &str) -> Option<(u32, Vm)> {
        let mut named =
            self.cluster().vms.clone().into_iter().filter(|(_, vm)| vm.config.get("name").is_some_and(|it| it == name));
        let (first, second) = (named.next(), named.next());
        assert!(second.is_none(), "there are two VMs called {name}");
        first
    }

    /// The YAML documents of a file on the image in the VM's drive.
    pub fn seed(&self, vm: &Vm, file: &str) -> Option<Vec<Value>> {
        let volume = vm.config.get("ide2")?.strip_suffix(",media=cdrom")?;
        let image = self.cluster().isos.get(&(vm.host.clone(), volume.to_owned()))?.clone();
        let text = read_cidata(&image, file)?;
        Some(serde_yaml::Deserializer::from_slice(text).map(|it| Value::deserialize(it).unwrap()).collect())
    }
}

/// Finds a file as Linux does in an ISO 9660 volume when it has no Joliet.
fn read_cidata<'a>(image: &'a [u8], file: &str) -> Option<&'a [u8]> {
    let number = |bytes: &[u8]| u32::from_le_bytes(bytes[..4].try_into().unwrap()) as usize;
    let extent = |record: &[u8]| &image[number(&record[2..]) * 2048..][..number(&record[10..])];
    let descriptor = &image[16 * 2048..];
    assert_eq!((&descriptor[..6], descriptor[40..72].trim_ascii_end()), (&b"\x01CD001"[..], &b"CIDATA"[..]));
    let mut records = extent(&descriptor[156..]);
    while records[0] > 0 {
        let name = String::from_utf8_lossy(&records[33..][..records[32].into()]).to_lowercase();
        if name.strip_suffix(".;1") == Some(file) {
            return Some(extent(records));
        }
        records = &records[records[0].into()..];
    }
    None
}

#[async_trait(?Send)]
impl Platform for Proxmox {
    fn config(&self) -> Value {
        let file = |name| self.folder.path().join(name);
        json!({
            "kind": "proxmox", "endpoints": [self.gate.url], "token": {"file": file("token")}, "ca_file": file("ca.pem"),
            "vmids": {"first": 5000, "last": 5099}, "template": TEMPLATE, "hosts": ["pve1", "pve2"],
            "join": {"talos": {"file": file("worker.yaml")}}, "refresh": "500ms",
        })
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    async fn add_group(&self, _id: &str) {}

    async fn machines(&self, id: &str) -> Names {
        let vms = self.cluster().vms.clone().into_values();
        let of_group =
            vms.filter(|vm| vm.config.get("description").is_some_and(|it| it.contains(&format!(" group={id} "))));
        of_group.map(|vm| self.vm(&vm.config["name"]).unwrap().1.config["name"].clone()).collect()
    }

    /// A copy of one of our VMs, description and all.
    async fn add_stranger(&self, id: &str) -> String {
        let (_, mut copy) = self.vm(self.machines(id).await.first().unwrap()).unwrap();
        copy.config.insert("name".into(), "theirs".into());
        let mut cluster = self.cluster();
        let vmid = (5000..).find(|vmid| !cluster.vms.contains_key(vmid)).unwrap();
        cluster.vms.insert(vmid, copy);
        "theirs".into()
    }

    async fn sell_out(&self, _id: &str) {
        self.cluster().host_memory_gib = 4;
    }

    /// As Talos would join. A VM on the first host has no provider ID, and one on the second has that of its address.
    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        let (vmid, vm) = self.vm(machine).filter(|(_, vm)| vm.is_running)?;
        let documents = self.seed(&vm, "user-data")?;
        let mut node = small_node(documents[1]["hostname"].as_str()?);
        node["metadata"]["labels"].as_object_mut()?.extend(documents[0]["machine"]["nodeLabels"].as_object()?.clone());
        node["spec"]["taints"] = documents[0]["machine"]["kubelet"]["extraConfig"]["registerWithTaints"].clone();
        node["spec"]["providerID"] =
            json!((vm.host == "pve2").then(|| format!("talos://nocloud/192.0.2.{}", vmid % 100)));
        Some(node)
    }
}
