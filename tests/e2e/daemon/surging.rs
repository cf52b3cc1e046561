//! Surges and deletion costs, with the real ReplicaSet and disruption controllers.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

const SURGE: &str = "ebbtide.dev/surge";
const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const START_AFTER: &str = "swarm.ebbtide.dev/start-after";
const ROLES: [&str; 4] = ["ebbtide-read", "ebbtide-write", "ebbtide-read-state", "ebbtide-write-state"];

struct Scene {
    plane: ControlPlane,
    config: PathBuf,
    account: PathBuf,
    _swarm: Process,
}

impl Scene {
    /// The lone replica `wiki` is on `small-1`, and `small-2` is pinned. A later pod is Ready only when the test says.
    async fn new() -> Option<Self> {
        let plane = ControlPlane::start(Options::default()).await?;
        let config = plane.config(&config("0s"));
        let _swarm = plane.swarm(Some(&config), &["--replicas", "small=2"]).await;
        plane.wait_for_nodes(2).await;
        plane.patch(&format!("{NODES}/small-2"), annotation("karpenter.sh/do-not-disrupt", "true")).await;
        plane.apply(objects::budget("wiki", 1)).await;
        let account = account_with(&plane, &ROLES).await;
        let scene = Self { plane, config, account, _swarm };
        scene.plane.apply(annotated(preferring("small-1", "wiki", 1, "1"), START_AFTER, "1h")).await;
        scene.make_ready().await;
        Some(scene)
    }

    /// Takes the Lease of the last daemon away, which spares the wait for the Lease to run out.
    async fn daemon(&self) -> Process {
        let _ = self.plane.try_call("DELETE", LEASE, None).await;
        self.plane.daemon(&self.config, &["--kubeconfig", self.account.to_str().unwrap()])
    }

    async fn pods(&self) -> Vec<Value> {
        let mut pods = self.plane.pods("app=wiki").await;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    async fn make_ready(&self) {
        let is_starting = |pod: &Value| !is_ready(pod) && pod["spec"]["nodeName"].is_string();
        let pod = wait_for("a new pod is bound", async || self.pods().await.into_iter().find(is_starting)).await;
        let path = format!("{PODS}/{}", name(&pod));
        self.plane.patch(&path, annotation(START_AFTER, "0s")).await;
        wait_until("it is Ready", async || self.plane.get(&path).await.is_some_and(|pod| is_ready(&pod))).await;
    }

    async fn wait_for_surge(&self) {
        wait_until("the old pod is out of its ReplicaSet, beside a successor", async || {
            let pods = self.pods().await;
            let is_out = |pod: &Value| is_surging(pod) && pod["metadata"]["ownerReferences"].is_null();
            assert!(pods.iter().any(is_ready), "there is a gap");
            pods.len() == 2 && pods.iter().any(is_out)
        })
        .await;
    }

    async fn wait_for_one_pod_on(&self, node: &str) {
        wait_until(&format!("one pod is left, on {node} and in its ReplicaSet"), async || {
            let pods = self.pods().await;
            assert!(pods.iter().any(is_ready), "there is a gap");
            let is_owned = |pod: &Value| !is_surging(pod) && pod["metadata"]["ownerReferences"].is_array();
            matches!(&pods[..], [pod] if is_owned(pod) && pod["spec"]["nodeName"] == node)
        })
        .await;
    }
}

fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn is_surging(pod: &Value) -> bool {
    pod["metadata"]["annotations"][SURGE].is_string()
}

#[tokio::test]
async fn a_lone_replica_moves_with_no_gap_though_the_daemon_is_killed_at_each_step() {
    let Some(scene) = Scene::new().await else { return };
    let plane = &scene.plane;

    // A Service that selects on the hash holds the move at its first step, with the node tainted.
    let hash = scene.pods().await[0]["metadata"]["labels"]["pod-template-hash"].clone();
    let spec = json!({"selector": {"pod-template-hash": hash}, "ports": [{"port": 80}]});
    plane.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "canary"}, "spec": spec})).await;
    let mut daemon = scene.daemon().await;
    daemon.wait_for_output("the Service canary selects on pod-template-hash").await;
    daemon.signal("KILL");
    assert!(has_taint(&plane.node("small-1").await.unwrap(), TERMINATING));
    scene.wait_for_one_pod_on("small-1").await;
    plane.delete("/api/v1/namespaces/default/services/canary").await;

    // The successor is starting.
    let mut daemon = scene.daemon().await;
    scene.wait_for_surge().await;
    daemon.signal("KILL");
    let mut daemon = scene.daemon().await;
    wait_for_passes(&daemon).await;
    scene.wait_for_surge().await;
    daemon.signal("KILL");

    // The successor is Ready, and the old pod will be slow to stop.
    let old = scene.pods().await.into_iter().find(is_surging).unwrap();
    let old = format!("{PODS}/{}", name(&old));
    plane.patch(&old, annotation("swarm.ebbtide.dev/stop-after", "4s")).await;
    scene.make_ready().await;
    let mut daemon = scene.daemon().await;
    scene.wait_for_one_pod_on("small-2").await;
    daemon.signal("KILL");

    let _daemon = scene.daemon().await;
    wait_for_fleet(plane, &["small-2"]).await;
    scene.wait_for_one_pod_on("small-2").await;
    assert_eq!(plane.get(&old).await, None);
}

#[tokio::test]
async fn stopping_or_removing_the_daemon_leaves_no_orphan() {
    let Some(scene) = Scene::new().await else { return };
    let plane = &scene.plane;

    let mut daemon = scene.daemon().await;
    scene.wait_for_surge().await;
    wait_for_event(plane, "SurgeBegan").await;
    daemon.stop().await.success();
    scene.wait_for_one_pod_on("small-1").await;

    let mut daemon = scene.daemon().await;
    scene.wait_for_surge().await;
    daemon.signal("KILL");
    assert!(plane.ebbtide(&["cleanup"]).await.success().starts_with("surges undone: 1\n"));
    scene.wait_for_one_pod_on("small-1").await;

    // With its Deployment gone, the pod has no ReplicaSet to go back to.
    let mut daemon = scene.daemon().await;
    scene.wait_for_surge().await;
    daemon.signal("KILL");
    plane.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/wiki").await;
    plane.delete(&format!("{DEPLOYMENTS}/wiki")).await;
    wait_until("only the orphan is left", async || scene.pods().await.len() == 1).await;
    let _daemon = scene.daemon().await;
    wait_until("the orphan is gone", async || scene.pods().await.is_empty()).await;
}

#[tokio::test]
async fn a_scale_in_takes_the_pods_that_have_our_cost_and_a_foreign_cost_stays() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1h"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    plane.patch(&format!("{NODES}/small-2"), annotation("karpenter.sh/do-not-disrupt", "true")).await;
    plane.apply(objects::deployment("web", 6, "100m", "10Mi")).await;
    plane.apply(annotated(objects::deployment("own", 2, "100m", "10Mi"), COST, "7")).await;
    wait_for_pods(&plane, "web", 6).await;
    wait_for_pods(&plane, "own", 2).await;
    let mut daemon = plane.daemon(&path, &[]);
    wait_for_passes(&daemon).await;
    let costs = async |app: &str| -> Vec<(Value, Value)> {
        let pods = plane.pods(&format!("app={app}")).await;
        pods.iter().map(|pod| (pod["spec"]["nodeName"].clone(), pod["metadata"]["annotations"][COST].clone())).collect()
    };
    assert!(costs("web").await.iter().all(|(_, cost)| cost.is_null()), "the load stands still");

    plane.scale("web", 5).await;
    wait_for_pods(&plane, "web", 5).await;
    let are_marked = async || costs("web").await.iter().all(|(node, cost)| cost.is_string() == (node == "small-1"));
    wait_until("the pods of small-1 have a cost", are_marked).await;
    let staying = costs("web").await.iter().filter(|(node, _)| node == "small-2").count();
    assert!((2..=3).contains(&staying), "the scheduler spreads the pods");
    plane.scale("web", staying as u32 + 1).await;
    wait_for_pods(&plane, "web", staying + 1).await;
    assert_eq!(costs("web").await.iter().filter(|(node, _)| node == "small-2").count(), staying);

    daemon.stop().await.success();
    let cleaned = plane.ebbtide(&["cleanup"]).await.success();
    assert_eq!(cleaned, "surges undone: 0\ndeletion costs removed: 1\nnodes untainted: 1\n");
    assert!(costs("web").await.iter().all(|(_, cost)| cost.is_null()));
    assert!(costs("own").await.iter().all(|(_, cost)| cost == "7"));
}
