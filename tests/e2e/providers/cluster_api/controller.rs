//! Cluster API's real definitions, and a MachineSet controller that acts only when a test lets it.

use std::cell::{Cell, RefCell};

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::harness::{ControlPlane, name, shared_data};
use crate::providers::gate::{self, Gate};
use crate::providers::platform::{Names, Platform, small_node, write};

pub const MARK: &str = "cluster.x-k8s.io/delete-machine";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

pub struct ClusterApi<'a> {
    pub plane: &'a ControlPlane,
    version: &'static str,
    gate: Gate,
    serial: Cell<u32>,
    sold_out: RefCell<Names>,
    paused: RefCell<Names>,
}

impl<'a> ClusterApi<'a> {
    /// v1beta2 is served beside v1beta1, as it is upstream. v1beta1 is served alone, as it was before.
    pub async fn install(plane: &'a ControlPlane, version: &'static str) -> Option<Self> {
        for plural in ["machines", "machinesets", "machinedeployments"] {
            let text = std::fs::read_to_string(shared_data(&format!("crds/cluster.x-k8s.io_{plural}.yaml"))?).unwrap();
            let mut definition: Value = serde_yaml::from_str(&text).unwrap();
            if version == "v1beta1" {
                definition["spec"]["versions"].as_array_mut().unwrap().retain(|it| it["name"] == version);
                definition["spec"]["versions"][0]["storage"] = true.into();
            }
            plane.apply(definition).await;
        }
        write(plane.dir(), "gate-token", "unchecked");
        let gate = Gate::start(None, gate::kubernetes(&plane.client)).await;
        Some(Self {
            plane,
            version,
            gate,
            serial: Cell::new(100),
            sold_out: RefCell::default(),
            paused: RefCell::default(),
        })
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/apis/cluster.x-k8s.io/{}/namespaces/default/{rest}", self.version)
    }

    fn machine_spec(&self) -> Value {
        let mut reference = json!({"kind": "TestMachineTemplate", "name": "template"});
        match self.version {
            "v1beta1" => reference["apiVersion"] = "infrastructure.cluster.x-k8s.io/v1".into(),
            _ => reference["apiGroup"] = "infrastructure.cluster.x-k8s.io".into(),
        }
        json!({"clusterName": "test", "bootstrap": {"dataSecretName": "join"}, "infrastructureRef": reference})
    }

    fn object(&self, kind: &str, name: &str, labels: &Value, owner: Option<(&str, &str)>, spec: Value) -> Value {
        let version = format!("cluster.x-k8s.io/{}", self.version);
        let owner = owner.map(
            |(kind, name)| json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true}),
        );
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": Vec::from_iter(owner)});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A MachineDeployment or a MachineSet. A MachineSet with no deployment stands alone.
    pub async fn add_scalable(&self, kind: &str, name: &str, deployment: Option<&str>, replicas: u32) {
        let labels = deployment.map_or_else(|| json!({"set": name}), |id| json!({DEPLOYMENT_LABEL: id}));
        let template = json!({"metadata": {"labels": labels}, "spec": self.machine_spec()});
        let spec = json!({"clusterName": "test", "replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        let owner = deployment.filter(|_| kind == "MachineSet").map(|id| ("MachineDeployment", id));
        self.plane.apply(self.object(kind, name, &labels, owner, spec)).await;
    }

    pub async fn add_machine(&self, labels: Value, owner: (&str, &str)) -> String {
        let name = format!("{}-{}", owner.1, self.serial.replace(self.serial.get() + 1));
        let mut machine = self.object("Machine", &name, &labels, Some(owner), self.machine_spec());
        machine["spec"]["providerID"] = format!("test://{name}").into();
        machine["metadata"]["finalizers"] = json!(["cluster.x-k8s.io/machine"]);
        self.plane.apply(machine).await;
        name
    }

    pub async fn annotate(&self, object: &str, annotations: Value) {
        self.plane.patch(&self.path(object), json!({"metadata": {"annotations": annotations}})).await;
    }

    pub async fn replicas(&self, id: &str) -> usize {
        self.plane.get(&self.path(&format!("machinedeployments/{id}"))).await.unwrap()["spec"]["replicas"]
            .as_u64()
            .unwrap() as usize
    }

    /// As `spec.paused` of the group's Cluster does, which shows only in a condition.
    pub async fn set_paused(&self, id: &str, is_paused: bool) {
        self.paused.borrow_mut().retain(|other| other != id);
        self.paused.borrow_mut().extend(is_paused.then(|| id.to_owned()));
        let (status, reason) = if is_paused { ("True", "Paused") } else { ("False", "NotPaused") };
        let mut status = json!({"conditions": [{
            "type": "Paused", "status": status, "reason": reason, "message": "", "lastTransitionTime": "2026-06-01T12:00:00Z",
        }]});
        if self.version == "v1beta1" {
            status = json!({"v1beta2": status});
        }
        self.plane.patch(&self.path(&format!("machinedeployments/{id}/status")), json!({"status": status})).await;
    }

    /// An update without `replicas`, as upstream's webhook defaults it.
    pub async fn leave_replicas_out(&self, id: &str) {
        let path = self.path(&format!("machinedeployments/{id}"));
        let old = self.plane.get(&path).await.unwrap();
        let bound = |which| old["metadata"]["annotations"][size_key(which)].as_str()?.parse::<u64>().ok();
        let kept =
            bound("min").zip(bound("max")).map(|(min, max)| old["spec"]["replicas"].as_u64().unwrap().clamp(min, max));
        self.plane.patch(&path, json!({"spec": {"replicas": kept.unwrap_or(1)}})).await;
    }

    /// The live Machines with a delete mark.
    pub async fn marked(&self, id: &str) -> Names {
        let is_marked = |it: &&Value| !is_deleting(it) && it["metadata"]["annotations"][MARK].is_string();
        self.members(id).await.iter().filter(is_marked).map(|it| name(it).to_owned()).collect()
    }

    async fn members(&self, id: &str) -> Vec<Value> {
        let mut machines =
            self.plane.list(&self.path(&format!("machines?labelSelector={DEPLOYMENT_LABEL}={id}"))).await;
        machines.retain(|machine| machine["metadata"]["ownerReferences"][0]["kind"] == "MachineSet");
        machines
    }

    async fn fail(&self, machine: &str) {
        let status = match self.version {
            "v1beta1" => json!({"phase": "Failed", "failureReason": "InsufficientResources", "failureMessage": "full"}),
            _ => json!({"conditions": [{
                "type": "InfrastructureReady", "status": "False", "reason": "NotReady",
                "message": "quota exceeded", "lastTransitionTime": "2026-06-01T12:00:00Z",
            }]}),
        };
        self.plane.patch(&self.path(&format!("machines/{machine}/status")), json!({"status": status})).await;
    }
}

pub fn size_key(bound: &str) -> String {
    format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{bound}-size")
}

fn is_deleting(machine: &Value) -> bool {
    !machine["metadata"]["deletionTimestamp"].is_null()
}

#[async_trait(?Send)]
impl Platform for ClusterApi<'_> {
    fn config(&self) -> Value {
        let token_file = self.plane.dir().join("gate-token");
        json!({"kind": "cluster-api", "namespace": "default", "server": self.gate.url, "token_file": token_file})
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    async fn add_group(&self, id: &str) {
        // The set first, so that whoever sees the deployment has as good as seen it too.
        self.add_scalable("MachineSet", &format!("{id}-set"), Some(id), 0).await;
        self.add_scalable("MachineDeployment", id, Some(id), 0).await;
    }

    async fn finish_deletions(&self, id: &str) {
        for machine in self.members(id).await.iter().filter(|it| is_deleting(it)) {
            let path = self.path(&format!("machines/{}", name(machine)));
            self.plane.patch(&path, json!({"metadata": {"finalizers": null}})).await;
        }
    }

    /// As upstream does, it counts Machines that are being deleted, and takes those first, then marked ones, then by
    /// name. A deleted Machine lingers, as one does while its infrastructure is torn down.
    async fn work(&self, id: &str) {
        if self.paused.borrow().contains(id) {
            return;
        }
        let replicas = self.replicas(id).await;
        let mut machines = self.members(id).await;
        for _ in machines.len()..replicas {
            let machine = self.add_machine(json!({DEPLOYMENT_LABEL: id}), ("MachineSet", &format!("{id}-set"))).await;
            if self.sold_out.borrow().contains(id) {
                self.fail(&machine).await;
            }
        }
        machines.sort_by_key(|it| (!is_deleting(it), it["metadata"]["annotations"][MARK].is_null()));
        for victim in machines[..machines.len().saturating_sub(replicas)].iter().filter(|it| !is_deleting(it)) {
            self.plane.delete(&self.path(&format!("machines/{}", name(victim)))).await;
        }
    }

    async fn machines(&self, id: &str) -> Names {
        self.members(id).await.iter().filter(|it| !is_deleting(it)).map(|it| name(it).to_owned()).collect()
    }

    async fn add_stranger(&self, id: &str) -> String {
        self.add_machine(json!({DEPLOYMENT_LABEL: id}), ("KubeadmControlPlane", "control-plane")).await
    }

    async fn has_stranger(&self, _id: &str, name: &str) -> bool {
        self.plane.get(&self.path(&format!("machines/{name}"))).await.is_some_and(|it| !is_deleting(&it))
    }

    async fn sell_out(&self, id: &str) {
        self.sold_out.borrow_mut().insert(id.to_owned());
    }

    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        let mut node = small_node(machine);
        node["spec"]["providerID"] = format!("test://{machine}").into();
        Some(node)
    }
}
