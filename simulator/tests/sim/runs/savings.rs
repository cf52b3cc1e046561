//! The settled price of `ebbtide savings`, against the real loop run to rest. `SAVINGS_SEEDS=100` tries more clusters.

use std::sync::Arc;

use ebbtide_formats::config::load_config;
use ebbtide_formats::dump;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_planner::savings::held_by_kind;
use ebbtide_planner::{Input, Memory, Purpose};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::Desk;

/// The name, the cores, the GiB and the price.
const GROUPS: [(&str, u32, u32, f64); 3] = [("small", 4, 16, 0.2), ("large", 16, 64, 0.76), ("compute", 8, 16, 0.34)];
const CREATED: &str = "2026-06-01T06:00:00Z";

fn size((_, cores, gib, _): (&str, u32, u32, f64)) -> Value {
    json!({"cpu": cores.to_string(), "memory": format!("{gib}Gi"), "pods": "110"})
}

/// Nodes that are a tenth to two thirds full, of services of several sizes. One is pinned, and one keeps apart.
fn cluster(rng: &mut ChaCha8Rng) -> Vec<Value> {
    let apps: Vec<(u32, u32)> = (0..8).map(|_| (rng.random_range(2..16) * 100, rng.random_range(1..8) * 512)).collect();
    let (mut objects, ready) =
        (Vec::new(), json!([{"type": "Ready", "status": "True", "lastTransitionTime": CREATED}]));
    for node in (0..rng.random_range(6..30)).map(|at| format!("n{at}")) {
        let group = *GROUPS.choose(rng).unwrap();
        let labels =
            json!({"clusterman.com/pool": "main", "ebbtide.dev/group": group.0, "kubernetes.io/hostname": node});
        let (metadata, status) = (
            json!({"name": node, "creationTimestamp": CREATED, "labels": labels}),
            json!({"allocatable": size(group), "conditions": ready}),
        );
        objects.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
        let (share, mut has_loner) = (rng.random_range(0.1..0.67), false);
        let (mut cpu, mut memory) = (f64::from(group.1) * 1000.0 * share, f64::from(group.2) * 1024.0 * share);
        for at in 0.. {
            let app =
                if rng.random_bool(0.01) { 0 } else { rng.random_range(if has_loner { 2 } else { 1 }..apps.len()) };
            (cpu, memory, has_loner) =
                (cpu - f64::from(apps[app].0), memory - f64::from(apps[app].1), has_loner || app == 1);
            if cpu < 0.0 || memory < 0.0 {
                break;
            }
            let (name, labels) = (format!("app{app}-{node}-{at}"), json!({"app": format!("app{app}")}));
            let requests = json!({"cpu": format!("{}m", apps[app].0), "memory": format!("{}Mi", apps[app].1)});
            let terms =
                Vec::from_iter((app == 1).then(
                    || json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}),
                ));
            objects.push(json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {
                    "namespace": "apps", "name": name, "uid": name, "labels": labels, "creationTimestamp": CREATED,
                    "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": (app != 0).to_string()},
                    "ownerReferences": [{"kind": "ReplicaSet", "name": format!("app{app}"), "controller": true}],
                },
                "spec": {
                    "nodeName": node, "containers": [{"name": "main", "resources": {"requests": requests}}],
                    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
                },
                "status": {"phase": "Running", "conditions": ready},
            }));
        }
    }
    objects
}

#[test]
fn the_settled_price_is_within_two_percent_of_where_the_simulator_comes_to_rest() {
    let groups = GROUPS.map(|it| json!({"name": it.0, "price": it.3, "node": {"allocatable": size(it)}}));
    let (desk, mut misses) = (Desk::new(), Vec::new());
    desk.write("config.yaml", json!({"pools": [{"name": "main", "max_nodes": 100, "groups": groups}]}).to_string());
    let config = &load_config(&desk.path("config.yaml")).unwrap();
    for seed in 0..std::env::var("SAVINGS_SEEDS").map_or(4, |text| text.parse().unwrap()) {
        let items = cluster(&mut ChaCha8Rng::seed_from_u64(seed));
        desk.write("cluster.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        let prices = desk.json("run --config config.yaml --for 12h --from cluster.json")["timeline"]["price"].take();
        let at_rest = prices.as_array().unwrap().last().unwrap().as_f64().unwrap();

        let cluster = Arc::new(dump::read_text(&desk.read("cluster.json")).unwrap().state);
        let (snapshot, memory, now) =
            (&Snapshot { cluster, ..Snapshot::default() }, &Memory::default(), CREATED.parse().unwrap());
        let (settled, _) =
            held_by_kind(Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Preview, now, seed: 0 });
        eprintln!("seed {seed}: from {} to {settled}, and in the simulator to {at_rest}", prices[0]);
        misses.extend(((settled / at_rest - 1.0).abs() > 0.02).then_some(seed));
    }
    assert_eq!(misses, [0; 0]);
}
