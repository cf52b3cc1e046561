//! `ebbtide import` on a live cluster.

use serde_json::{Value, json};

use super::user::{refused, run};
use crate::harness::*;

const KARPENTER: &str = include_str!("../../offline/importing/samples/karpenter.yaml");
const CLUSTER_AUTOSCALER: &str = include_str!("../../offline/importing/samples/cluster-autoscaler.yaml");

fn definition(group: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn config(plane: &ControlPlane, line: &str) -> Value {
    serde_yaml::from_str(&run(plane, line).await.success()).unwrap()
}

#[tokio::test]
async fn a_cluster_gives_the_config_that_its_manifests_give() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    refused(&plane, "import karpenter", 2, &["no NodePool"]).await;
    refused(&plane, "import cluster-autoscaler", 2, &["no Deployment"]).await;

    plane.apply(definition("karpenter.sh", "NodePool", "nodepools")).await;
    plane.apply(definition("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses")).await;
    plane.apply(objects::deployment("web", 1, "1", "1G")).await;
    for (source, manifests) in [("karpenter", KARPENTER), ("cluster-autoscaler", CLUSTER_AUTOSCALER)] {
        plane.apply_yaml(manifests).await;
        plane.write("manifests.yaml", manifests);
        let from_files = config(&plane, &format!("import {source} manifests.yaml")).await;
        assert_eq!(config(&plane, &format!("import {source}")).await, from_files);
    }

    plane.apply(objects::idle_node("n1", "2", "4G", &[("topology.kubernetes.io/region", "eu-north-1")])).await;
    assert_eq!(config(&plane, "import karpenter").await["providers"]["standard"]["region"], "eu-north-1");
}
