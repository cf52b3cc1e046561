//! The chart, installed for real: the Dockerfile's image runs under a real kubelet, with its own service account.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::readme::commands_that_need_a_pod;
use super::tools::*;
use crate::harness::*;

const OUR_PODS: &str = "/api/v1/namespaces/ebbtide/pods";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/ebbtide/leases/ebbtide";
const UPGRADE: &str = "helm upgrade ebbtide deploy/chart -n ebbtide --reuse-values";
const EXEC: &str = "kubectl -n ebbtide exec deployment/ebbtide --";
/// The taint keeps ebbtide's own pods off the nodes that only pretend to run them.
const CONFIG: &str = "
interval: 1s
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 10
  pods: {namespaces: [default]}
  scale_down: {after: 1s}
  drain: {settle: 0s}
  groups:
  - name: small
    provider: capi
    node: {allocatable: {cpu: 4, memory: 16Gi, pods: 20}, taints: [{key: batch, effect: NoSchedule}]}
";

#[tokio::test]
async fn the_chart_goes_from_a_dry_run_to_scaling_and_survives_upgrades() {
    // The chart of a live daemon holds admission policies.
    let Some(()) = needs_kubernetes(30) else { return };
    if !sandbox::is_inside() {
        let programs =
            ["helm", "kubectl", "strip", "etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"];
        if are_installed(&programs) && Kubelet::is_installed() {
            sandbox::run_this_test().await;
        }
        return;
    }
    let plane =
        &ControlPlane::start(Options { service_accounts: true, real_pods: true, ..Options::default() }).await.unwrap();
    let kubelet = Kubelet::start(plane).await;
    build_image(plane, &kubelet).await;
    restricted_namespace(plane).await;
    let [install, logs, configure, go_live] = commands_that_need_a_pod();

    run(plane, &install).await.success();
    let pod = wait_for_replicas(plane, 1).await.remove(0);
    assert_eq!(
        (&pod["spec"]["serviceAccountName"], &pod["spec"]["nodeName"]),
        (&json!("ebbtide"), &json!(Kubelet::NAME))
    );
    assert!(run(plane, &logs).await.success().contains("this is a dry run"));
    assert!(run(plane, &format!("{EXEC} ebbtide init")).await.success().contains("mode: observe"));
    assert!(run(plane, &format!("{EXEC} sh -c true")).await.stderr.contains("executable file not found"));
    let write = run(plane, &format!("{EXEC} ebbtide record --to /snapshot")).await;
    assert!(write.stderr.contains("Read-only file system"), "{write:?}");

    let config = plane.write("ebbtide.yaml", CONFIG);
    let _swarm = plane.swarm(Some(&config), &[]).await;
    plane.apply(workload("web", 3, "3")).await;
    plane.apply(workload("small", 3, "900m")).await;
    run(plane, &configure).await.success();
    wait_for_replicas(plane, 1).await;
    wait_until("the dry run would buy", async || run(plane, &logs).await.stdout.contains("add machines")).await;
    let verbs: BTreeSet<_> = requests(plane).iter().map(|request| request["verb"].to_string()).collect();
    assert!(verbs.iter().all(|verb| ["get", "list", "watch"].contains(&verb.trim_matches('"'))), "{verbs:?}");
    assert_eq!(names(&plane.nodes().await), [Kubelet::NAME]);

    run(plane, &go_live).await.success();
    let before = wait_for_replicas(plane, 2).await;
    wait_until("the pods run", async || plane.ready_pods("").await == 6).await;
    plane.wait_for_nodes(1 + 3).await;
    run(plane, &format!("{EXEC} ebbtide check --config /etc/ebbtide/config/ebbtide.yaml")).await.success();
    run(plane, &format!("{EXEC} ebbtide pause --for 2h --reason trial")).await.success();
    assert!(run(plane, &format!("{EXEC} ebbtide status")).await.success().contains("trial"));
    run(plane, &format!("{EXEC} ebbtide resume")).await.success();

    run(plane, &format!("{UPGRADE} --set recording.enabled=true --wait")).await.success();
    let after = wait_for_replicas(plane, 2).await;
    assert!(names(&after).iter().all(|pod| !names(&before).contains(pod)));
    let has_passed = async || leader(plane).await.filter(|pod| names(&after).contains(&pod.as_str()));
    wait_for("a new pod leads", has_passed).await;
    plane.scale("web", 0).await;
    plane.wait_for_nodes(1 + 1).await;
    wait_until("the evicted pods run again", async || plane.ready_pods("app=small").await == 3).await;
    fetch_and_replay_the_recording(plane).await;

    a_refused_config_changes_no_role(plane).await;
    a_wrong_config_leaves_the_old_pods_at_work(plane).await;
    a_recording_on_a_claim_outlives_its_pod(plane).await;

    let requests = requests(plane);
    let forbidden: Vec<_> = requests.iter().filter(|request| request["responseStatus"]["code"] == 403).collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
    for (verb, path) in [("patch", "/machinedeployments/small"), ("create", "/eviction"), ("create", "/events")] {
        let is_it = |request: &Value| request["verb"] == verb && request["requestURI"].to_string().contains(path);
        assert!(requests.iter().any(is_it), "the audit log has no {verb} {path}");
    }
    an_uninstall_takes_our_marks_off(plane).await;
}

/// The pod is on a node of no pool, so only the chart's hook can be what removes the cost.
async fn an_uninstall_takes_our_marks_off(plane: &ControlPlane) {
    let mut pod = objects::pod("marked", "1m", "1Mi");
    pod["spec"]["nodeName"] = Kubelet::NAME.into();
    pod["metadata"]["annotations"] =
        json!({"controller.kubernetes.io/pod-deletion-cost": "1", "ebbtide.dev/deletion-cost": "1"});
    plane.apply(pod).await;
    run(plane, "helm uninstall ebbtide -n ebbtide").await.success();
    assert_eq!(plane.get(&format!("{PODS}/marked")).await.unwrap()["metadata"]["annotations"], Value::Null);
    let roles = plane.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await;
    assert!(names(&roles).iter().all(|role| !role.contains("ebbtide")), "the hook's rights go with the hook");
    assert!(plane.list("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies").await.is_empty());
}

/// The Dockerfile itself, with the debug binary's files in place of its first stage.
async fn build_image(plane: &ControlPlane, kubelet: &Kubelet) {
    run(plane, "mkdir stage && deploy/assemble \"$(command -v ebbtide)\" stage/image").await.success();
    let stage = format!("build={}", plane.dir().join("stage").display());
    let (file, context) = (repository("deploy/Dockerfile"), repository("deploy"));
    let args = ["--build-context", &stage, "--file", file.to_str().unwrap(), context.to_str().unwrap()];
    kubelet.build_image(&format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION")), &args).await;
}

fn workload(name: &str, replicas: u32, cpu: &str) -> Value {
    let mut deployment = objects::deployment(name, replicas, cpu, "100Mi");
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["nodeSelector"] = json!({"clusterman.com/pool": "batch"});
    pod["tolerations"] = json!([{"key": "batch", "operator": "Exists"}]);
    deployment
}

async fn wait_for_replicas(plane: &ControlPlane, count: usize) -> Vec<Value> {
    let are_all_ready = |pods: &Vec<Value>| pods.len() == count && pods.iter().all(is_ready);
    let ready = async || Some(plane.list(OUR_PODS).await).filter(are_all_ready);
    let pods = wait_for(&format!("ebbtide has {count} pods, all Ready"), ready).await;
    assert!(pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0), "{pods:#?}");
    pods
}

async fn leader(plane: &ControlPlane) -> Option<String> {
    Some(plane.get(LEASE).await?["spec"]["holderIdentity"].as_str()?.split_once('_')?.0.to_owned())
}

/// What the API server has logged of ebbtide's service account.
fn requests(plane: &ControlPlane) -> Vec<Value> {
    let log = fs::read_to_string(plane.dir().join("audit.log")).unwrap();
    let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    requests.filter(|request| request["user"]["username"] == "system:serviceaccount:ebbtide:ebbtide").collect()
}

/// With the manual's own commands.
async fn fetch_and_replay_the_recording(plane: &ControlPlane) {
    let commands = commands_of("docs/install.md").into_iter();
    let script: Vec<_> = commands.skip_while(|line| !line.starts_with("leader=")).take(4).collect();
    assert!(script[3].starts_with("ebbtide-sim replay"), "{script:?}");
    let script = format!("rm -rf recording && {}", script.join(" && "));
    assert!(run(plane, &script).await.success().contains("No difference"));
}

/// The chart refuses the first config, and only ebbtide can refuse the second. Each would rename the group.
async fn a_refused_config_changes_no_role(plane: &ControlPlane) {
    let kinds = "roles,clusterroles,validatingadmissionpolicies,deployments,configmaps";
    let ours = format!("kubectl get {kinds} -A -l app.kubernetes.io/name=ebbtide -o json");
    let installed = async || {
        let list = run(plane, &ours).await.json();
        Vec::from_iter(items(&list["items"]).iter().map(|it| json!([it["rules"], it["spec"], it["data"]])))
    };
    let before = installed().await;
    assert!(json!(before).to_string().contains("default/small"));
    for (from, to, error) in [("max_nodes", "maxNodes", "unknown key"), ("after: 1s", "after: soon", "ebbtide-check")] {
        plane.write("wrong.yaml", &CONFIG.replace(from, to).replace("small", "smell"));
        let refused = run(plane, &format!("{UPGRADE} --set-file config=wrong.yaml")).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(error), "{refused:?}");
        assert_eq!(installed().await, before);
    }
    let why = run(plane, "kubectl -n ebbtide logs job/ebbtide-check").await.success();
    assert!(why.contains("ebbtide.yaml:8: pools[0].scale_down.after"), "{why}");
    run(plane, "kubectl -n ebbtide delete job/ebbtide-check").await.success();
    run(plane, "helm rollback ebbtide -n ebbtide --wait").await.success();
    wait_for_replicas(plane, 2).await;
}

async fn a_wrong_config_leaves_the_old_pods_at_work(plane: &ControlPlane) {
    plane.write("wrong.yaml", &CONFIG.replace("after: 1s", "after: soon"));
    run(plane, &format!("{UPGRADE} --set-file config=wrong.yaml --set configCheck.enabled=false")).await.success();
    let says_why = |pod: &Value| pod["status"].to_string().contains("ebbtide.yaml:8: pools[0].scale_down.after");
    wait_until("the new pod says what is wrong", async || plane.list(OUR_PODS).await.iter().any(says_why)).await;
    plane.scale("web", 1).await;
    wait_until("an old pod buys a node", async || plane.ready_pods("app=web").await == 1).await;
    run(plane, "helm rollback ebbtide -n ebbtide --wait").await.success();
    wait_for_replicas(plane, 2).await;
}

async fn a_recording_on_a_claim_outlives_its_pod(plane: &ControlPlane) {
    // The kubelet mounts it, so it is left for the sandbox to remove.
    let disk = std::env::temp_dir().join("disk");
    fs::create_dir(&disk).unwrap();
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [Kubelet::NAME]});
    let spec = json!({
        "capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": disk},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    });
    plane
        .apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}))
        .await;
    for (segment, value) in [(1, "recording.claim.create=true"), (2, "log.level=debug")] {
        run(plane, &format!("{UPGRADE} --set {value} --wait")).await.success();
        wait_for_replicas(plane, 1).await;
        let name = format!("recording/segment-00000{segment}.jsonl.zst");
        wait_until("a pass is recorded", async || disk.join(&name).metadata().is_ok_and(|file| file.len() > 0)).await;
    }
    fetch_and_replay_the_recording(plane).await;
    assert_eq!(fs::read_dir(plane.dir().join("recording")).unwrap().count(), 2);
}
