//! From Clusterman's files to a daemon that scales the Auto Scaling groups with its tag.

use aws_sdk_autoscaling::types::Tag;
use ebbtide_model::keys;
use serde_json::{Value, json};

use super::Moto;
use crate::harness::*;
use crate::providers::platform::{Platform, assert_has, write};

const TAINT: &str = "clusterman.yelp.com/terminating";
const POOL: &str = "
resource_groups: [asg: {tag: 'team:role'}]
scaling_limits: {min_capacity: 2, max_capacity: 9, max_weight_to_add: 9, max_weight_to_remove: 9}
";

/// With this many machines, each a node of the pool `batch`.
async fn add_group(plane: &ControlPlane, moto: &Moto, name: &str, tag: &str, size: i32) {
    let tag = Tag::builder().key("team:role").value(tag).propagate_at_launch(false).build();
    moto.new_group(name).tags(tag).desired_capacity(size).send().await.unwrap();
    for machine in moto.machines(name).await {
        let mut node = moto.node_of(name, &machine).await.unwrap();
        node["metadata"]["labels"][keys::POOL] = "batch".into();
        plane.apply(node).await;
    }
}

async fn imported(plane: &ControlPlane, moto: &Moto) -> Value {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "batch.kubernetes", POOL);
    let mut import = ebbtide();
    import.env("KUBECONFIG", "/nonexistent").args([
        "import",
        "clusterman",
        "--cluster",
        "prod",
        "--region",
        "us-east-1",
    ]);
    let mut config: Value = serde_yaml::from_str(&Process::run(import.arg(folder.path())).await.success()).unwrap();
    config["providers"]["aws"] = moto.config();
    config["interval"] = "1s".into();
    config["pools"][0]["scale_down"]["after"] = "1s".into();
    config["pools"][0]["drain"]["settle"] = "0s".into();
    let path = plane.config(&config.to_string());
    let check = plane.ebbtide(&["check", "--config", path.to_str().unwrap()]).await;
    assert_has(&check.stdout, "no Auto Scaling group has the tags");
    config
}

#[tokio::test]
async fn an_imported_pool_observes_and_then_scales_the_groups_with_its_tag() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let Some(moto) = Moto::start().await else { return };
    let mut config = imported(&plane, &moto).await;
    let ours = r#"{"paasta_cluster": "prod", "habitat": "a", "pool": "batch"}"#;
    for (name, tag) in [
        ("batch-a", ours),
        ("batch b", ours),
        ("staging", r#"{"paasta_cluster": "staging", "pool": "batch"}"#),
        ("other", "batch"),
    ] {
        add_group(&plane, &moto, name, tag, 1).await;
    }
    // Until the reload, the pool is at its minimum.
    config["pools"][0]["min_nodes"] = 4.into();
    let _kubelets = plane.swarm(None, &[]).await;
    let path = plane.config(&config.to_string());
    let plan = plane.ebbtide(&["plan", "-o", "json", "--config", path.to_str().unwrap()]).await.json();
    let groups = Vec::from_iter(plan["pools"][0]["groups"].as_array().unwrap().iter().map(|it| it["name"].to_string()));
    assert!(groups.len() == 2 && groups[0].starts_with("\"batch-b-") && groups[1] == "\"batch-a\"", "{groups:?}");

    // While it observes, Clusterman's drain and Clusterman's spot warning are left alone.
    let machine = moto.machines("batch-a").await.pop_first().unwrap();
    let mut draining = moto.node_of("batch-a", &machine).await.unwrap();
    draining["metadata"]["labels"][keys::POOL] = "batch".into();
    draining["spec"]["taints"] = json!([{"key": TAINT, "value": "1", "effect": "NoSchedule"}]);
    plane.apply(draining).await;
    moto.give_notice(super::SPOT_WARNING, "i-of-another-pool").await;
    let is_tainted = async || plane.list(NODES).await.iter().any(|node| node["spec"].to_string().contains(TAINT));
    let writes = moto.gate().writes();
    // The chart will not see the reload that makes the pool act.
    let values = json!({"admissionPolicy": {"extraSelectors": ["clusterman.com/pool=batch"]}});
    let mut daemon = plane.daemon_with(&path, &[], values);
    daemon.wait_for_output("would call off a drain").await;
    assert!(is_tainted().await && moto.gate().writes() == writes);
    let warning = moto.sqs.receive_message().queue_url(moto.queue_url()).send().await.unwrap();
    assert_eq!(warning.messages().len(), 1);

    // A reload finds a new group. The two foreign nodes count towards the minimum, and are never removed.
    add_group(&plane, &moto, "batch-c", ours, 2).await;
    config["pools"][0]["mode"] = "active".into();
    config["pools"][0]["min_nodes"] = 3.into();
    plane.config(&config.to_string());
    let size = async |groups: &[&str]| {
        let sizes = futures::future::join_all(groups.iter().map(async |group| moto.machines(group).await.len()));
        sizes.await.into_iter().sum::<usize>()
    };
    wait_until("one machine of the pool's groups is left", async || {
        size(&["batch-a", "batch b", "batch-c"]).await == 1 && !is_tainted().await
    })
    .await;
    assert_eq!(size(&["staging", "other"]).await, 2);
}
