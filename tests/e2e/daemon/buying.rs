//! A pool that states only requirements buys from a whole catalogue, here that of the stand-in for Hetzner Cloud.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::fixture::wait_for_passes;
use crate::harness::*;
use crate::providers::hetzner::Hetzner;
use crate::providers::platform::{Names, Platform};

const GROUP: &str = "any";

struct Cloud<'a> {
    plane: &'a ControlPlane,
    hetzner: Hetzner,
    joined: Names,
}

impl Cloud<'_> {
    fn config(&self, scale_down: Value) -> PathBuf {
        let group = json!({"name": GROUP, "provider": "hetzner", "requirements": []});
        let pool = json!({"name": "all", "max_nodes": 10, "scale_down": scale_down, "drain": {"settle": "0s"}, "groups": [group]});
        let config = json!({"interval": "1s", "providers": {"hetzner": self.hetzner.config()}, "pools": [pool]});
        self.plane.config(&config.to_string())
    }

    /// Lets servers boot and vanish, and each new one register its Node.
    async fn play(&mut self) {
        self.hetzner.work(GROUP).await;
        self.hetzner.finish_deletions(GROUP).await;
        for server in &self.hetzner.machines(GROUP).await - &self.joined {
            if let Some(node) = self.hetzner.node_of(GROUP, &server).await {
                self.plane.apply(node).await;
                self.joined.insert(server);
            }
        }
    }

    /// Starts one pod, and returns what Hetzner made for it, as `type/location`.
    async fn run(&mut self, app: &str, cpu: &str, node_selector: Value) -> String {
        let mut deployment = objects::deployment(app, 1, cpu, "1Gi");
        deployment["spec"]["template"]["spec"]["nodeSelector"] = node_selector;
        self.plane.apply(deployment).await;
        let selector = format!("app={app}");
        wait_until(&format!("{app} runs"), async || {
            self.play().await;
            self.plane.ready_pods(&selector).await == 1
        })
        .await;
        let pod = self.plane.pods(&selector).await.remove(0);
        let order = self.hetzner.project().orders[pod["spec"]["nodeName"].as_str().unwrap()].clone();
        [&order["server_type"], &order["location"]].map(|it| it.as_str().unwrap()).join("/")
    }
}

#[tokio::test]
async fn a_catalogue_pool_buys_the_cheapest_that_fits_and_is_in_stock_and_shrinks_to_nothing() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let mut cloud = Cloud { plane: &plane, hetzner: Hetzner::start().await, joined: Names::new() };
    let _kubelets = plane.swarm(None, &[]).await;
    plane.apply(objects::node("base", "50m", "1Gi", &[])).await;
    let mut daemon = plane.daemon(&cloud.config(json!({"after": "1s"})), &[]);

    assert_eq!(cloud.run("large", "3", json!({})).await, "cx33/fsn1");

    // Arm would be cheaper still, but nothing has asked for it.
    cloud.hetzner.project().sold_out.insert("cx23/fsn1".into());
    assert_eq!(cloud.run("small", "1500m", json!({})).await, "cx23/nbg1");
    assert_eq!(cloud.hetzner.project().refused, ["cx23/fsn1"]);

    let selector = json!({"ebbtide.dev/instance-cpu-type": "dedicated", "csi.hetzner.cloud/location": "hel1"});
    assert_eq!(cloud.run("choosy", "100m", selector).await, "ccx13/hel1");

    for app in ["large", "small", "choosy"] {
        plane.scale(app, 0).await;
    }
    wait_until("the pods are gone", async || plane.pods("").await.is_empty()).await;
    wait_for_passes(&daemon).await;
    wait_for_passes(&daemon).await;
    assert_eq!(cloud.hetzner.machines(GROUP).await.len(), 3, "their first hour is paid for");

    cloud.config(json!({"after": "1s", "billing_period": "1s"}));
    wait_until("the servers and their nodes are gone", async || {
        cloud.play().await;
        let nodes = plane.nodes().await;
        names(&nodes) == ["base"] && cloud.hetzner.project().servers.is_empty()
    })
    .await;
    assert_eq!(cloud.hetzner.project().orders.len(), 3, "it bought a server that no pod needed");
    daemon.stop().await.success();
}
