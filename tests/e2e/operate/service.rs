//! `nodes cordon`, `uncordon`, `extend` and `drain`.

use std::time::Duration;

use ebbtide_model::Time;
use serde_json::json;

use super::user::*;
use crate::harness::*;

pub async fn cordons_and_uncordons(plane: &ControlPlane) {
    assert_eq!(run(plane, "nodes cordon base --dry-run").await.success(), "node/base cordoned (dry run)\n");
    refused(plane, "nodes cordon base typo", 1, &["no node \"typo\""]).await;
    refused(plane, "nodes cordon --selector=", 2, &["empty selector"]).await;
    assert!(!is_cordoned(plane, "base").await);
    assert_eq!(run(plane, "nodes cordon -l worker-type=burst").await.success(), "node/burst cordoned\n");
    assert_eq!(run(plane, "nodes cordon burst").await.success(), "node/burst already cordoned\n");
    assert!(is_cordoned(plane, "burst").await && !has_taint(&plane.node("burst").await.unwrap(), TERMINATING));

    let taints = json!([{"key": TERMINATING, "value": "1", "effect": "NoSchedule"}, {"key": "theirs", "effect": "PreferNoSchedule"}]);
    plane.patch(&format!("{NODES}/burst"), json!({"spec": {"taints": taints}})).await;
    assert_eq!(
        run(plane, "nodes uncordon burst").await.success(),
        "node/burst uncordoned, and its drain is called off\n"
    );
    let node = plane.node("burst").await.unwrap();
    assert!(!is_cordoned(plane, "burst").await && !has_taint(&node, TERMINATING) && has_taint(&node, "theirs"));
}

pub async fn extends(plane: &ControlPlane) {
    let ttl = async || annotation(plane, "burst", "worker-ttl").await.as_str().unwrap().parse::<Time>().unwrap();
    let before = ttl().await;
    run(plane, "nodes extend burst --ttl 9h --dry-run").await.success();
    refused(plane, "nodes extend burst --ttl 1h", 1, &["already lives until"]).await;
    refused(plane, "nodes extend burst --by 167h", 2, &["provision.max_ttl allows 168h"]).await;
    refused(plane, "nodes extend base --ttl 4h", 1, &["no TTL"]).await;
    assert_eq!(ttl().await, before);
    run(plane, "nodes extend burst --by 3h").await.success();
    assert_eq!(ttl().await.seconds(), (before + Duration::from_hours(3)).seconds());
}

pub async fn drains(plane: &ControlPlane) {
    // This leaves the scheduler only `base`.
    plane.delete(&format!("{NODES}/down")).await;
    run(plane, "nodes cordon burst").await.success();
    let mut finished = pod_on("base", "finished");
    finished["metadata"]["annotations"] = json!({"swarm.ebbtide.dev/run-for": "100ms"});
    let mut mirror = pod_on("base", "mirror");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
    let mut slow = objects::deployment("slow", 1, "100m", "10Mi");
    slow["spec"]["template"]["metadata"]["annotations"] = json!({"swarm.ebbtide.dev/stop-after": "2h"});
    slow["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    let guarded = objects::deployment("guarded", 1, "100m", "10Mi");
    for object in
        [finished, mirror, slow, guarded, objects::daemon_set("agent", "10m", "1Mi"), objects::budget("guarded", 1)]
    {
        plane.apply(object).await;
    }
    let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/guarded";
    wait_until("the pods run", async || {
        plane.ready_pods("app+in+(slow,agent)").await == 3
            && plane.get(budget).await.unwrap()["status"]["currentHealthy"] == 1
            && plane.pods("app=finished").await[0]["status"]["phase"] == "Succeeded"
    })
    .await;
    run(plane, "nodes uncordon burst").await.success();

    refused(plane, "nodes drain base", 1, &["default/pinned has cluster-autoscaler", "--force"]).await;
    annotate(plane, &format!("{PODS}/pinned"), "cluster-autoscaler.kubernetes.io/safe-to-evict", json!(null)).await;
    refused(plane, "nodes drain base", 1, &["default/pinned has no controller", "--force"]).await;
    let planned = json_of(plane, "nodes drain base --force --dry-run").await;
    assert_eq!(
        (planned["nodes"][0]["evicted"].as_array().unwrap().len(), &planned["nodes"][0]["skipped"]),
        (3, &json!(3))
    );
    assert!(!is_cordoned(plane, "base").await && plane.ready_pods("app=pinned").await == 1);

    let words = ["The disruption budget guarded needs 1 healthy pods", "Pods evicted so far: 2", "stays cordoned"];
    refused(plane, "nodes drain base --force --grace-period 1 --timeout 1s", 1, &words).await;
    assert!(is_cordoned(plane, "base").await && plane.ready_pods("app=guarded").await == 1);

    // The same call outlasts a budget that gives way.
    let mut drain = Process::spawn("the drain", &mut plane.command(&["nodes", "drain", "base", "-o", "json"]));
    drain.wait_for_output("refused to evict default/guarded").await;
    plane.scale("guarded", 2).await;
    let drained = drain.wait().await.json();
    assert_eq!((&drained["nodes"][0]["drained"], &drained["problem"]), (&json!(true), &json!(null)));
    let left = plane.list(&format!("{PODS}?fieldSelector=spec.nodeName=base")).await;
    let apps: Vec<_> = left.iter().map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap()).collect();
    assert_eq!(apps, ["agent", "finished", "mirror"]);
}
