//! Asks the real kube-scheduler on which nodes each waiting pod fits.
//!
//! The scheduler shows an extender the nodes that passed all its filters, and then those on which preemption would
//! make room. Ours takes note and refuses them all, so nothing is ever bound and every pod meets the same cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::{ControlPlane, DEVICE_GATES, Options, Process, command, find_program, name, wait_until};

/// By the name of a pod, the nodes that it fits on.
pub type Verdicts = BTreeMap<String, BTreeSet<String>>;

/// The root and the plural of each kind, in the order of creation. Claims follow the pods that own them.
const KINDS: [(&str, &str, &str); 15] = [
    ("Namespace", "/api/v1", "namespaces"),
    ("PriorityClass", "/apis/scheduling.k8s.io/v1", "priorityclasses"),
    ("RuntimeClass", "/apis/node.k8s.io/v1", "runtimeclasses"),
    ("StorageClass", "/apis/storage.k8s.io/v1", "storageclasses"),
    ("CSIDriver", "/apis/storage.k8s.io/v1", "csidrivers"),
    ("CSIStorageCapacity", "/apis/storage.k8s.io/v1", "csistoragecapacities"),
    ("DeviceClass", "/apis/resource.k8s.io/v1", "deviceclasses"),
    ("ResourceSlice", "/apis/resource.k8s.io/v1", "resourceslices"),
    ("ResourceClaimTemplate", "/apis/resource.k8s.io/v1", "resourceclaimtemplates"),
    ("Node", "/api/v1", "nodes"),
    ("CSINode", "/apis/storage.k8s.io/v1", "csinodes"),
    ("PersistentVolume", "/api/v1", "persistentvolumes"),
    ("Pod", "/api/v1", "pods"),
    ("PersistentVolumeClaim", "/api/v1", "persistentvolumeclaims"),
    ("ResourceClaim", "/apis/resource.k8s.io/v1", "resourceclaims"),
];
/// These are the same in every cluster, and are never deleted.
const LASTING_KINDS: [&str; 5] = ["Namespace", "PriorityClass", "RuntimeClass", "StorageClass", "CSIDriver"];
const CALLS_AT_ONCE: usize = 8;

pub struct Oracle {
    plane: ControlPlane,
    verdicts: Arc<Mutex<Verdicts>>,
}

impl Oracle {
    pub async fn start() -> Option<Self> {
        let plane = ControlPlane::start(Options { alpha_devices: true, ..Options::API_ONLY }).await?;
        let verdicts = Arc::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.kubeconfig, "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": false},
            "extenders": [{
                "urlPrefix": format!("http://{}", listener.local_addr().unwrap()),
                "filterVerb": "note", "preemptVerb": "note", "nodeCacheCapable": true, "httpTimeout": "200s",
            }],
        });
        plane.write("scheduler.json", &config.to_string());
        let extender = Router::new().route("/note", post(note)).with_state(Arc::clone(&verdicts));
        tokio::spawn(axum::serve(listener, extender).into_future());
        Some(Self { plane, verdicts })
    }

    /// The verdicts, and the objects as the API server holds them.
    pub async fn ask(&self, objects: &[Value]) -> (Verdicts, Vec<Value>) {
        self.clear().await;
        for (kind, ..) in KINDS {
            let of_kind = objects.iter().filter(|object| object["kind"] == kind);
            stream::iter(of_kind).for_each_concurrent(CALLS_AT_ONCE, |object| self.create(object.clone())).await;
        }
        // A scheduler that starts now lists everything before it tries a pod.
        let mut scheduler = command(find_program("kube-scheduler").unwrap());
        scheduler.current_dir(self.plane.dir()).args(["--config=scheduler.json", "--secure-port=0", DEVICE_GATES]);
        // That gate selects another allocator. Most real clusters have the one without it.
        if !objects.iter().any(|it| it["kind"] == "DeviceClass" && it.to_string().contains("allowMultipleAllocations"))
        {
            scheduler.arg("--feature-gates=DRAConsumableCapacity=false");
        }
        let mut scheduler = Process::spawn("kube-scheduler", &mut scheduler).terse();
        wait_until("the scheduler has tried every pod", async || {
            assert!(scheduler.is_running(), "the scheduler exited");
            let waiting = self.plane.list("/api/v1/pods?fieldSelector=spec.nodeName=").await;
            waiting.iter().all(|pod| pod["status"]["conditions"][0]["status"] == "False")
        })
        .await;
        drop(scheduler);
        let stored = self.stored().await;
        (std::mem::take(&mut self.verdicts.lock().unwrap()), stored)
    }

    async fn create(&self, mut object: Value) {
        if let Some(owner) = object["metadata"]["ownerReferences"][0]["name"].as_str().map(str::to_owned) {
            let pod = json!({"kind": "Pod", "metadata": {"namespace": object["metadata"]["namespace"], "name": owner}});
            let Some(pod) = self.plane.get(&path(&pod)).await else { return };
            object["metadata"]["ownerReferences"][0]["uid"] = pod["metadata"]["uid"].clone();
        }
        let (path, collection) = (path(&object), collection(&object));
        if is_lasting(&object) && self.plane.get(&path).await.is_some() {
            return;
        }
        let is_deleting = object["metadata"].as_object_mut().unwrap().remove("deletionTimestamp").is_some();
        self.plane.create(&collection, object.clone()).await;
        if object["kind"] != "Node" && !object["status"].is_null() {
            self.plane.patch(&format!("{path}/status"), json!({"status": object["status"]})).await;
        }
        // With no kubelet and no controller, nothing finishes the deletion.
        if is_deleting {
            self.plane.delete(&path).await;
        }
    }

    async fn stored(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        for (kind, root, plural) in KINDS {
            for mut object in self.plane.list(&format!("{root}/{plural}")).await {
                object["kind"] = kind.into();
                object["apiVersion"] = root.splitn(3, '/').last().into();
                object["metadata"].as_object_mut().unwrap().remove("managedFields");
                objects.push(object);
            }
        }
        objects
    }

    async fn clear(&self) {
        let stored = self.stored().await;
        let delete = async |object: &Value| {
            let path = path(object);
            if !object["metadata"]["finalizers"].is_null() {
                self.plane.patch(&path, json!({"metadata": {"finalizers": null}})).await;
            }
            let deleted = self.plane.try_call("DELETE", &format!("{path}?gracePeriodSeconds=0"), None).await;
            assert!(matches!(deleted, Ok(_) | Err((404, _))), "{path}: {deleted:?}");
        };
        let passing = stored.iter().filter(|object| !is_lasting(object));
        stream::iter(passing).for_each_concurrent(CALLS_AT_ONCE, delete).await;
        self.verdicts.lock().unwrap().clear();
    }
}

async fn note(State(verdicts): State<Arc<Mutex<Verdicts>>>, Json(call): Json<Value>) -> Json<Value> {
    let passed = call["NodeNames"].as_array().into_iter().flatten().map(|node| node.as_str().unwrap());
    let preemptible = call["NodeNameToMetaVictims"].as_object().into_iter().flat_map(|nodes| nodes.keys());
    let nodes: Vec<String> = passed.map(str::to_owned).chain(preemptible.cloned()).collect();
    verdicts.lock().unwrap().entry(name(&call["Pod"]).to_owned()).or_default().extend(nodes.clone());
    let refused: BTreeMap<_, _> = nodes.into_iter().map(|node| (node, "noted")).collect();
    Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": refused, "NodeNameToMetaVictims": {}}))
}

fn is_lasting(object: &Value) -> bool {
    LASTING_KINDS.iter().any(|kind| object["kind"] == *kind)
}

fn collection(object: &Value) -> String {
    let (_, root, plural) = KINDS.into_iter().find(|(kind, ..)| object["kind"] == *kind).unwrap();
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), name(object))
}
