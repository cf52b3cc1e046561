//! Recordings of a real cluster.

use serde_json::{Value, json};

use crate::harness::*;

const CONFIG: &str = "
interval: 1s
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 20
  scale_down: {after: 2s}
  groups:
  - {name: small, provider: capi, price: 0.1, node: {allocatable: {cpu: 2, memory: 8Gi, pods: 110}}}
";

async fn replay(plane: &ControlPlane, args: &[&str]) -> Finished {
    Process::run(simulator().current_dir(plane.dir()).arg("replay").args(args)).await
}

/// Every line of the first segment.
fn entries(plane: &ControlPlane, folder: &str) -> Vec<Value> {
    let segment = std::fs::File::open(plane.dir().join(folder).join("segment-000001.jsonl.zst")).unwrap();
    serde_json::Deserializer::from_slice(&zstd::decode_all(segment).unwrap()).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_real_run_replays_with_no_difference_and_says_why_a_node_went() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let config = plane.config(CONFIG);
    let _swarm = plane.swarm(Some(&config), &[]).await;
    plane.apply(objects::daemon_set("agent", "100m", "64Mi")).await;
    plane.apply(objects::budget("web", 1)).await;
    plane.apply(objects::deployment("web", 8, "900m", "1Gi")).await;

    // The first daemon is killed, which leaves its segment unfinished. A dry run needs no Lease to be given up.
    let mut killed = plane.daemon(&config, &["--dry-run", "--record", "killed"]);
    let plans = async |folder| serde_json::from_str::<Value>(&replay(&plane, &[folder, "-o", "json"]).await.stdout);
    wait_until("a pass is on disk", async || plans("killed").await.is_ok()).await;
    killed.signal("KILL");
    killed.wait().await;
    assert!(replay(&plane, &["killed"]).await.success().starts_with("No difference"));

    let mut daemon = plane.daemon(&config, &["--record", "run"]);
    wait_until("the pods run", async || plane.ready_pods("app=web").await == 8).await;
    plane.scale("web", 2).await;
    plane.wait_for_nodes(1).await;
    daemon.stop().await.success();

    let same = replay(&plane, &["run", "-o", "json"]).await.json();
    assert!(same["same"].as_u64().unwrap() >= 5 && same["differences"] == json!([]), "{same}");
    replay(&plane, &["run", "--config", "config.yaml"]).await.success();
    plane.write("patient.yaml", &CONFIG.replace("after: 2s", "after: 1h"));
    let other = replay(&plane, &["run", "--config", "patient.yaml"]).await;
    assert!(other.code == Some(1) && other.stdout.contains("pools.batch.remove.small-"), "{other:?}");

    let mut segment = std::fs::read(plane.dir().join("run/segment-000001.jsonl.zst")).unwrap();
    *segment.last_mut().unwrap() ^= 1;
    for (bytes, cause) in [(&segment[..], "is damaged, so"), (&segment[..20], "cut short")] {
        std::fs::write(plane.dir().join("bad.zst"), bytes).unwrap();
        let bad = replay(&plane, &["bad.zst"]).await;
        assert!(bad.code == Some(1) && bad.stderr.contains(cause), "{bad:?}");
    }

    let entries = entries(&plane, "run");
    let removes = |entry: &Value| entry["plan"]["pools"][0]["remove"][0].is_object();
    let from_the_plan: Vec<_> = entries.iter().skip_while(|entry| !removes(entry)).collect();
    let removal = &from_the_plan[0]["plan"]["pools"][0]["remove"][0];
    let then = from_the_plan.iter().find_map(|entry| entry["moment"]["at"].as_str()).unwrap();
    let plan = plane.ebbtide(&["plan", "--from", "run", "--now", then, "-o", "json"]).await.json();
    assert_eq!(plan["pools"][0]["remove"][0], *removal);
    let node = removal["node"].as_str().unwrap();
    let why = plane.ebbtide(&["explain", "node", node, "--from", "run", "--now", then]).await.success();
    assert!(why.contains(removal["reason"].as_str().unwrap()), "{why}");
    assert!(entries.iter().any(|entry| entry["happened"]["what"]["what"] == "drain-began"));
}

#[tokio::test]
async fn record_saves_a_cluster_with_no_secrets_and_changes_nothing() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let config = plane.config(CONFIG);
    let _swarm = plane.swarm(Some(&config), &["--replicas", "small=1"]).await;
    let mut pod = objects::pod("payroll", "1", "1Gi");
    pod["metadata"]["annotations"] = json!({"example.com/token": "hunter2"});
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    pod["spec"]["containers"][0]["args"] = json!(["--password=hunter2"]);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1500m".into();
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    pod["status"] = json!({"conditions": [refused]});
    plane.apply(pod.clone()).await;
    pod["metadata"]["name"] = "payroll-2".into();
    plane.apply(pod).await;
    plane.wait_for_nodes(1).await;

    plane.ebbtide(&["record", "--to", "saved"]).await.success();
    let text = std::fs::read_to_string(plane.dir().join("saved")).unwrap();
    assert!(text.contains("payroll") && !text.contains("hunter2"));
    assert!(!plane.ebbtide(&["record", "--to", "-", "--hash-names"]).await.success().contains("payroll"));
    let plan = plane.ebbtide(&["plan", "--from", "saved", "--config", "config.yaml", "-o", "json"]).await.json();
    assert_eq!(plan["read"], json!({"nodes": 1, "pods": 2}));
    assert_eq!(plan["pools"][0]["add"][0]["count"], 1);

    plane.ebbtide(&["record", "--for", "1s"]).await.success();
    let watched = plane.ebbtide(&["plan", "--from", "ebbtide-recording", "-o", "json"]).await.json();
    assert_eq!(watched["read"], plan["read"]);
    let no_plans = replay(&plane, &["ebbtide-recording"]).await;
    assert!(no_plans.code == Some(2) && no_plans.stderr.contains("holds no plans"), "{no_plans:?}");
    for (flag, fix) in [("--hash-names", "another folder"), ("--to=-", "name a folder")] {
        let refused = plane.ebbtide(&["record", "--for", "1s", flag]).await;
        assert!(refused.code == Some(2) && refused.stderr.contains(fix), "{refused:?}");
    }

    let args = ["record", "--for", "24h", "--to", "dry", "--config", "config.yaml"];
    let mut recorder = Process::spawn("ebbtide record", &mut plane.command(&args));
    wait_until("it plans to buy", async || {
        let plan = plane.ebbtide(&["plan", "--from", "dry", "-o", "json"]).await;
        plan.code == Some(0) && plan.json()["pools"][0]["add"][0]["count"] == 1
    })
    .await;
    recorder.stop().await.success();
    replay(&plane, &["dry"]).await.success();
    let deployments = plane.list("/apis/cluster.x-k8s.io/v1beta2/machinedeployments").await;
    assert_eq!(deployments[0]["spec"]["replicas"], 1);
    assert!(plane.list("/api/v1/configmaps?labelSelector=ebbtide.dev/state").await.is_empty());
}
