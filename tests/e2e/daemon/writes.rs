//! The contract of `Cluster`, held against the real API server.

use ebbtide_adapters::kubernetes::{FindError, Kubernetes, find_state, load};
use ebbtide_formats::wire::Reducer;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState};
use ebbtide_model::{Effect, Name, NodeEdit, NodeRef, PodRef, Taint};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn reads_are_whole_and_writes_hit_only_the_object_that_was_meant() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let cluster = Kubernetes::direct(plane.client.clone(), "default".into());
    nodes(&plane, &cluster).await;
    pods(&plane, &cluster).await;
    states(&plane, &cluster).await;
    other_autoscaler(&plane, &cluster).await;
    pages(&plane).await;
}

async fn nodes(plane: &ControlPlane, cluster: &Kubernetes) {
    let theirs = json!({"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
    let mut object = objects::idle_node("n1", "4", "4Gi", &[]);
    object["spec"]["taints"] = json!([theirs]);
    plane.apply(object).await;
    let node = cluster.read_node(&"n1".into()).await.unwrap().unwrap().reference();
    let taint = |key: &str| NodeEdit {
        add_taints: vec![Taint { key: key.into(), value: "1".into(), effect: Effect::NoSchedule }],
        ..NodeEdit::default()
    };
    let edits = ["a", "b", "c", "a"].map(taint);
    futures::future::try_join_all(edits.iter().map(|edit| cluster.edit_node(&node, edit))).await.unwrap();
    let taints = plane.node("n1").await.unwrap()["spec"]["taints"].take();
    assert_eq!((taints.as_array().unwrap().len(), &taints[0]), (4, &theirs));

    let predecessor = NodeRef { uid: "earlier".into(), ..node.clone() };
    assert!(matches!(cluster.edit_node(&predecessor, &taint("d")).await, Err(ClusterError::NotFound(_))));
    cluster.delete_node(&predecessor).await.unwrap();
    assert!(plane.node("n1").await.is_some());
    for _ in 0..2 {
        cluster.delete_node(&node).await.unwrap();
    }
    assert_eq!(cluster.read_node(&node.name).await, Ok(None));
}

async fn pods(plane: &ControlPlane, cluster: &Kubernetes) {
    let mut object = objects::pod("web", "1", "1Gi");
    object["spec"]["nodeName"] = "n2".into();
    object["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    plane.apply(object).await;
    plane.apply(objects::pod("waiting", "1", "1Gi")).await;
    let on_node = async || cluster.read_pods_on(&"n2".into()).await.unwrap();
    let [pod] = &on_node().await[..] else { panic!("one pod is bound") };
    let (pod, predecessor) = (pod.reference(), PodRef { uid: "earlier".into(), ..pod.reference() });
    assert_eq!(cluster.evict(&predecessor, None).await, Ok(Evicted::AlreadyGone));
    cluster.delete_pod(&predecessor).await.unwrap();

    plane.apply(objects::budget("web", 1)).await;
    assert!(matches!(cluster.evict(&pod, None).await, Ok(Evicted::Refused(_))));
    assert!(!on_node().await[0].terminating);
    plane.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web").await;
    assert_eq!(cluster.evict(&pod, None).await, Ok(Evicted::Accepted));
    assert!(on_node().await[0].terminating);

    let waiting = async || load(&plane.client, Reducer::default()).await.unwrap().unbound_pods.values().next().cloned();
    let pod = waiting().await.unwrap().reference();
    cluster.nominate(&PodRef { uid: "earlier".into(), ..pod.clone() }, &"n3".into()).await.unwrap_err();
    cluster.nominate(&pod, &"n2".into()).await.unwrap();
    assert!(waiting().await.unwrap().nomination().is_some_and(|nomination| nomination.ours && nomination.node == "n2"));
}

async fn states(plane: &ControlPlane, cluster: &Kubernetes) {
    let pool = Name::from("GPU_pool");
    let state = |revision| StoredState { document: "{}".into(), revision };
    assert!(matches!(find_state(&plane.client, None).await, Err(FindError::None)));
    let first = cluster.store_state(&pool, &state(None)).await.unwrap();
    assert_eq!(cluster.load_state(&pool).await, Ok(Some(state(Some(first.clone())))));
    cluster.store_state(&pool, &StoredState { document: "[]".into(), revision: Some(first.clone()) }).await.unwrap();
    for outdated in [None, Some(first)] {
        assert!(matches!(cluster.store_state(&pool, &state(outdated)).await, Err(ClusterError::Conflict(_))));
    }
    assert_eq!(find_state(&plane.client, None).await.unwrap().pools[&pool].document, "[]");

    Kubernetes::direct(plane.client.clone(), "kube-system".into()).store_state(&pool, &state(None)).await.unwrap();
    assert!(matches!(find_state(&plane.client, None).await, Err(FindError::Several(_))));
    assert_eq!(cluster.stored_pools().await, Ok(vec![pool]));
}

async fn other_autoscaler(plane: &ControlPlane, cluster: &Kubernetes) {
    let updated = jiff::Timestamp::now().strftime("%F %T +0000 UTC").to_string();
    let annotations = json!({"cluster-autoscaler.kubernetes.io/last-updated": updated});
    let metadata = json!({"name": "cluster-autoscaler-status", "annotations": annotations});
    plane.create(CONFIG_MAPS, json!({"metadata": metadata, "data": {"status": "nodeGroups:\n- name: asg\n"}})).await;
    wait_until("its group is seen", async || cluster.foreign_groups().await.unwrap() == ["asg"]).await;
}

async fn pages(plane: &ControlPlane) {
    for index in 0..210 {
        plane.create(NODES, json!({"metadata": {"name": format!("paged-{index}")}})).await;
    }
    let cluster = Kubernetes::watching(plane.client.clone(), "default".into(), &[]);
    cluster.changed().await;
    assert_eq!(cluster.view().unwrap().state.nodes.len(), 210);
    plane.delete(&format!("{NODES}/paged-7")).await;
    wait_until("the watch sees it go", async || cluster.view().unwrap().state.nodes.len() == 209).await;
}
