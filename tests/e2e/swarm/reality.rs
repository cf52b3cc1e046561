//! The simulator against a real control plane: the same workloads must end up on fleets of about the same price.
//!
//! Settled fleets are compared, not bills, so that a busy machine does not change the result.

use std::io::Write;

use serde_json::{Value, json};

use crate::harness::*;

const POOL: &str = "clusterman.com/pool";
const HOSTNAME: &str = "kubernetes.io/hostname";
const PHASES: [&str; 2] = ["peak", "trough"];
/// Name, memory beside 4 cores, and price.
const GROUPS: [(&str, &str, f64); 2] = [("lean", "8Gi", 0.17), ("roomy", "32Gi", 0.25)];

struct Service {
    name: &'static str,
    cpu: &'static str,
    memory: &'static str,
    /// In each phase.
    replicas: [u32; 2],
    one_per_node: bool,
    has_budget: bool,
}

const fn service(name: &'static str, cpu: &'static str, memory: &'static str, replicas: [u32; 2]) -> Service {
    Service { name, cpu, memory, replicas, one_per_node: false, has_budget: false }
}

/// Each has a pool of its name.
const WORKLOADS: [(&str, &[Service]); 3] = [
    ("uniform", &[Service { has_budget: true, ..service("web", "1200m", "1Gi", [24, 12]) }]),
    (
        "apart",
        &[
            Service { one_per_node: true, ..service("broker", "1", "2Gi", [7, 4]) },
            service("worker", "1", "1Gi", [12, 5]),
        ],
    ),
    ("mixed", &[service("encoder", "3", "2Gi", [10, 8]), service("cache", "500m", "24Gi", [4, 3])]),
];

fn config(pools: &[&str]) -> Value {
    let pools = pools.iter().map(|pool| {
        let groups = GROUPS.map(|(name, memory, price)| {
            let node = json!({"allocatable": {"cpu": 4, "memory": memory, "pods": 110}});
            json!({"name": format!("{pool}-{name}"), "provider": "capi", "price": price, "node": node})
        });
        json!({"name": pool, "max_nodes": 50, "scale_down": {"after": "2s"}, "groups": groups})
    });
    let providers = json!({"capi": {"kind": "cluster-api", "namespace": "default"}});
    json!({"interval": "2s", "providers": providers, "pools": Value::from_iter(pools)})
}

/// The fleet's price near the end of each phase.
async fn simulated(plane: &ControlPlane, pool: &str, services: &[Service]) -> [f64; 2] {
    let services = services.iter().map(|service| {
        let one_per = Vec::from_iter(service.one_per_node.then_some(HOSTNAME));
        let requests = json!({"cpu": service.cpu, "memory": service.memory});
        json!({
            "name": service.name,
            "pod": {"requests": requests, "node_selector": {POOL: pool}, "one_per": one_per},
            "steps": {"0s": service.replicas[0], "5m": service.replicas[1]},
            "min_available": service.has_budget.then(|| service.replicas[1] - 2),
        })
    });
    let machines = json!({"boot": "500ms", "not_ready": "500ms", "shutdown": "200ms"});
    let scenario = json!({
        "duration": "10m", "config": config(&[pool]), "services": Value::from_iter(services),
        "world": {"pod_start": "0s", "pod_stop": "200ms", "machines": machines},
    });
    let path = plane.write("scenario.yaml", &serde_yaml::to_string(&scenario).unwrap());
    let report = Process::run(simulator().arg("run").arg(path).args(["-o", "json"])).await.json();
    let prices = report["timeline"]["price"].as_array().unwrap();
    [45, 95].map(|percent| prices[prices.len() * percent / 100].as_f64().unwrap())
}

async fn deploy(plane: &ControlPlane, pool: &str, service: &Service, phase: usize) {
    let mut deployment = objects::deployment(service.name, service.replicas[phase], service.cpu, service.memory);
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["nodeSelector"] = json!({POOL: pool});
    if service.one_per_node {
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": service.name}}});
        pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    }
    if service.has_budget {
        plane.apply(objects::budget(service.name, service.replicas[1] - 2)).await;
    }
    plane.apply(deployment).await;
}

/// Each pool's price, if every pod runs and no node is about to come or go.
async fn settled_prices(plane: &ControlPlane, phase: usize) -> Option<Vec<f64>> {
    let wanted: u32 = WORKLOADS.iter().flat_map(|(_, services)| *services).map(|service| service.replicas[phase]).sum();
    let (pods, nodes) = (plane.pods("").await, plane.nodes().await);
    let is_plain = |node: &Value| is_ready(node) && node["spec"]["taints"].is_null();
    if pods.len() != wanted as usize || !pods.iter().all(is_ready) || !nodes.iter().all(is_plain) {
        return None;
    }
    // A saved snapshot has no timers, so its plan shows what is only waiting for one.
    plane.ebbtide(&["record", "--to", "snapshot"]).await.success();
    let plan = plane.ebbtide(&["plan", "--from", "snapshot", "--config", "config.yaml", "-o", "json"]).await.json();
    let is_quiet = |pool: &Value| ["add", "remove", "reclaim"].iter().all(|list| pool[list] == json!([]));
    let is_unchanged = plane.nodes().await == nodes && plane.pods("").await == pods;
    (is_unchanged && plan["pools"].as_array().unwrap().iter().all(is_quiet)).then(|| {
        let count = |prefix: String| nodes.iter().filter(|node| name(node).starts_with(&prefix)).count() as f64;
        let price = |pool| GROUPS.iter().map(|(group, _, price)| price * count(format!("{pool}-{group}"))).sum();
        WORKLOADS.iter().map(|(pool, _)| price(pool)).collect()
    })
}

#[tokio::test]
async fn the_simulated_fleet_costs_what_the_real_one_does() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let mut expected = Vec::new();
    for (pool, services) in WORKLOADS {
        expected.push(simulated(&plane, pool, services).await);
    }
    let config = plane.config(&config(&WORKLOADS.map(|(pool, _)| pool)).to_string());
    let _swarm = plane.swarm(Some(&config), &[]).await;
    let _daemon = plane.daemon(&config, &[]);
    for (phase, phase_name) in PHASES.into_iter().enumerate() {
        for (pool, services) in WORKLOADS {
            for service in services {
                deploy(&plane, pool, service, phase).await;
            }
        }
        // A brake can hold a fleet still for a moment, so a fleet that differs is given until the deadline.
        let mut figures = String::new();
        wait_until(&format!("the fleets settle within 10% of the simulated {phase_name}"), async || {
            let Some(real) = settled_prices(&plane, phase).await else { return false };
            let pairs = || real.iter().zip(expected.iter().map(|prices| prices[phase]));
            let lines = WORKLOADS.iter().zip(pairs()).map(|((pool, _), (real, simulated))| {
                format!("{pool} at its {phase_name}: real {real:.2}, simulated {simulated:.2}\n")
            });
            let lines: String = lines.collect();
            if lines != figures {
                let _ = std::io::stderr().write_all(lines.as_bytes());
                figures = lines;
            }
            pairs().all(|(real, simulated)| (simulated / real - 1.0).abs() <= 0.1)
        })
        .await;
    }
}
