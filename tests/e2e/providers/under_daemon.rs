//! The real program with each provider: `check`, then a pool that grows for waiting pods and shrinks again.

use std::path::{Path, PathBuf};

use ebbtide_model::keys;
use futures::future::join_all;
use serde_json::{Value, json};

use super::cluster_api::ClusterApi;
use super::desired_state::Operator;
use super::hetzner::{self, Hetzner};
use super::platform::{Names, Platform, assert_has, group_of};
use super::proxmox::{self, Proxmox};
use super::webhook::{self, Webhook};
use crate::harness::*;

/// A pool, a group and a provider, all of one name.
pub struct Scenario<'a> {
    plane: &'a ControlPlane,
    id: &'static str,
    platform: &'a dyn Platform,
    joined: Names,
}

pub fn config(plane: &ControlPlane, scenarios: &[Scenario<'_>], providers: Value) -> PathBuf {
    let pool = |&Scenario { id, platform, .. }: &Scenario<'_>| {
        let mut group = group_of(platform, id);
        group["provider"] = id.into();
        group["ttl"] = "8h".into();
        let mut scale_down = json!({"after": "1s"});
        if platform.config()["kind"] == "hetzner" {
            // An idle node would otherwise stay for the rest of its hour.
            scale_down["billing_period"] = "1s".into();
        }
        json!({"name": id, "max_nodes": 5, "scale_down": scale_down, "drain": {"settle": "0s"}, "groups": [group]})
    };
    let pools: Vec<Value> = scenarios.iter().map(pool).collect();
    plane.config(&json!({"interval": "1s", "providers": providers, "pools": pools}).to_string())
}

pub async fn check(plane: &ControlPlane, config: &Path, more: &[&str]) -> Finished {
    plane.ebbtide(&[&["check", "--config", config.to_str().unwrap()], more].concat()).await
}

impl<'a> Scenario<'a> {
    pub async fn new(plane: &'a ControlPlane, id: &'static str, platform: &'a dyn Platform) -> Self {
        platform.add_group(id).await;
        Self { plane, id, platform, joined: Names::new() }
    }

    async fn nodes(&self) -> Vec<Value> {
        self.plane.list(&format!("{NODES}?labelSelector={}={}", keys::POOL, self.id)).await
    }

    /// Lets the platform work, and each new machine register its Node.
    pub async fn play(&mut self) {
        self.platform.work(self.id).await;
        self.platform.finish_deletions(self.id).await;
        for machine in &self.platform.machines(self.id).await - &self.joined {
            if let Some(node) = self.platform.node_of(self.id, &machine).await {
                self.plane.apply(node).await;
                self.joined.insert(machine);
            }
        }
    }

    pub async fn settle_on(&mut self, count: usize) {
        wait_until(&format!("{} has {count} pods, nodes and machines", self.id), async || {
            self.play().await;
            let pods = self.plane.ready_pods(&format!("app={}", self.id)).await;
            [pods, self.nodes().await.len(), self.platform.machines(self.id).await.len()] == [count; 3]
        })
        .await;
    }

    async fn add_pods(&self) {
        let mut deployment = objects::deployment(self.id, 2, "1500m", "1Gi");
        deployment["spec"]["template"]["spec"]["nodeSelector"] = json!({keys::POOL: self.id});
        self.plane.apply(deployment).await;
    }

    pub async fn grow(&mut self) {
        self.add_pods().await;
        self.settle_on(2).await;
        let is_marked = |node: &Value| {
            let metadata = &node["metadata"];
            metadata["labels"][keys::GROUP] == self.id
                && metadata["labels"][keys::WORKER_TYPE] == keys::BURST
                && metadata["annotations"][keys::WORKER_TTL].is_string()
        };
        wait_until(&format!("the nodes of {} are marked", self.id), async || self.nodes().await.iter().all(is_marked))
            .await;
        assert_eq!(self.joined.len(), 2, "{} bought too much", self.id);
    }

    pub async fn shrink(&mut self) {
        self.plane.scale(self.id, 1).await;
        self.settle_on(1).await;
        let pod = self.plane.pods(&format!("app={}", self.id)).await.remove(0);
        let machine = self.platform.machines(self.id).await.pop_first().unwrap();
        assert!(pod["spec"]["nodeName"].as_str().unwrap().ends_with(&machine), "{} lost the wrong machine", self.id);
        assert_eq!(self.joined.len(), 2, "{} replaced a machine that it removed", self.id);
    }
}

/// The first write of a purchase takes effect and its reply is lost. The daemon is killed there and then, and its
/// successor must buy no more than the pods need. Returns the logs of both.
pub async fn grows_through_a_crash_and_shrinks(
    plane: &ControlPlane,
    id: &'static str,
    platform: &dyn Platform,
) -> String {
    let mut scenario = Scenario::new(plane, id, platform).await;
    let config = config(plane, std::slice::from_ref(&scenario), json!({id: platform.config()}));
    check(plane, &config, &[]).await.success();
    assert_eq!(platform.gate().writes(), 0);

    let _kubelets = plane.swarm(None, &[]).await;
    scenario.add_pods().await;
    platform.gate().cut_after_writes(1);
    let mut daemon = plane.daemon(&config, &[]);
    wait_until(&format!("{id} is asked for machines"), async || platform.gate().is_cut()).await;
    daemon.signal("KILL");
    let log = daemon.wait().await.stderr;
    platform.gate().mend();
    // This saves the wait for the Lease to run out.
    plane.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ebbtide").await;

    let mut daemon = plane.daemon(&config, &[]);
    scenario.grow().await;
    scenario.shrink().await;
    log + &daemon.stop().await.stderr
}

#[tokio::test]
async fn hetzner_grows_through_a_crash_and_shrinks() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let log = grows_through_a_crash_and_shrinks(&plane, "hetzner", &Hetzner::start().await).await;
    assert!(![hetzner::TOKEN, hetzner::JOIN_TOKEN].iter().any(|secret| log.contains(secret)));
}

/// The garbage collector would take the stand-in's Machines, so Cluster API is a management cluster of its own.
#[tokio::test]
async fn proxmox_cluster_api_an_operator_and_a_webhook_grow_and_shrink() {
    let Some(webhook) = Webhook::start().await else { return };
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let management = plane.start_another(Options::API_ONLY).await;
    let Some(capi) = ClusterApi::install(&management, "v1beta2").await else { return };
    let (proxmox, operator) = (Proxmox::start().await, Operator::start(&management).await);
    let mut scenarios = [
        Scenario::new(&plane, "capi", &capi).await,
        Scenario::new(&plane, "operator", &operator).await,
        Scenario::new(&plane, "proxmox", &proxmox).await,
        Scenario::new(&plane, "webhook", &webhook).await,
    ];
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pve"}, "stringData": {"token": proxmox::TOKEN}});
    plane.apply(secret).await;
    let mut providers: Value = scenarios.iter().map(|it| (it.id, it.platform.config())).collect();
    providers["proxmox"]["token"] = json!({"secret": {"namespace": "default", "name": "pve", "key": "token"}});
    let config = config(&plane, &scenarios, providers);

    assert_has(&check(&plane, &config, &[]).await.success(), "No machine was found that ebbtide may destroy");
    let nobody = plane.kubeconfig_of("default", "nobody").await;
    let refused = check(&plane, &config, &["--kubeconfig", nobody.to_str().unwrap()]).await;
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stdout, r#"{apiGroups: [""], resources: [pods/eviction], verbs: [create]}"#);
    assert_has(&refused.stdout, "FAILED  group proxmox/proxmox");
    assert!(scenarios.iter().all(|it| it.platform.gate().writes() == 0));

    let _kubelets = plane.swarm(None, &[]).await;
    let mut daemon = plane.daemon(&config, &[]);
    join_all(scenarios.iter_mut().map(Scenario::grow)).await;
    wait_until("the images with join secrets are deleted", async || proxmox.cluster().isos.is_empty()).await;
    let report = check(&plane, &config, &["-o", "json"]).await.json();
    let listed: Names =
        report["machines"].as_array().unwrap().iter().map(|it| it["node"].as_str().unwrap().to_owned()).collect();
    assert_eq!(listed, scenarios.iter().flat_map(|it| it.joined.clone()).collect());

    join_all(scenarios.iter_mut().map(Scenario::shrink)).await;
    let log = daemon.stop().await.stderr;
    assert!(![proxmox::TOKEN, proxmox::JOIN_TOKEN, webhook::TOKEN].iter().any(|secret| log.contains(secret)));
}

#[cfg(feature = "aws")]
#[tokio::test]
async fn aws_grows_replaces_an_interrupted_instance_and_shrinks() {
    use super::aws::{FAKE_KEY, Moto, SPOT_WARNING};

    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let Some(moto) = Moto::start().await else { return };
    let mut scenario = Scenario::new(&plane, "aws", &moto).await;
    let config = config(&plane, std::slice::from_ref(&scenario), json!({"aws": moto.config()}));
    let scaler = plane.kubeconfig_of("default", "scaler").await;
    super::platform::grant_documented_roles(&plane, "running.md", "scaler").await;
    let flags = ["--kubeconfig", scaler.to_str().unwrap()];
    wait_until("the documented roles pass", async || check(&plane, &config, &flags).await.code == Some(0)).await;
    let _kubelets = plane.swarm(None, &[]).await;
    let mut daemon = plane.daemon(&config, &[]);
    scenario.grow().await;
    scenario.shrink().await;

    let doomed = moto.machines("aws").await.pop_first().unwrap();
    moto.give_notice(SPOT_WARNING, &doomed).await;
    wait_until("the interrupted instance is gone", async || {
        scenario.play().await;
        !moto.machines("aws").await.contains(&doomed)
    })
    .await;
    scenario.settle_on(1).await;
    assert!(!daemon.stop().await.stderr.contains(FAKE_KEY));
}
