//! Seeded clusters: 20 groups over four zones, five DaemonSets, and a workload for every two nodes.

use std::path::Path;
use std::sync::Arc;

use ebbtide_formats::config::parse_config;
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{ClusterState, Object, Snapshot};
use ebbtide_model::{
    AffinityTerm, DaemonSet, Labels, Name, Node, ObjectKey, Owner, Phase, Pod, PodSpec, Resources, Role, Selector,
    SharedSpec, SpreadConstraint, Time, Waiting, keys,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const ZONES: [&str; 4] = ["a", "b", "c", "d"];
/// Cores, GiB and price.
const SIZES: [(i64, i64, f64); 5] = [(16, 32, 0.68), (16, 64, 0.77), (16, 128, 1.0), (32, 128, 1.54), (8, 32, 0.39)];
const DAEMON_SETS: usize = 5;
const WORKLOAD_PODS_A_NODE: i64 = 25;

#[derive(Clone, Copy)]
pub enum Situation {
    /// Every node is full, and nothing waits.
    Settled,
    /// The same, and two pods wait for every node, a third of them with anti-affinity or zone spread.
    Pending,
    /// The same pods at half their size, so that every node is worth considering for removal.
    HalfEmpty,
}

pub fn now() -> Time {
    Time::from_seconds(1_800_000_000)
}

const GROUPS: usize = SIZES.len() * ZONES.len();

pub fn config(nodes: usize) -> Config {
    let group = |at: usize| {
        let ((cores, gib, price), zone) = (SIZES[at / ZONES.len()], ZONES[at % ZONES.len()]);
        let node = format!("{{allocatable: {{cpu: {cores}, memory: {gib}Gi}}, labels: {{{}: {zone}}}}}", keys::ZONE);
        format!("{{name: g{at}, price: {price}, node: {node}}}")
    };
    let groups: Vec<String> = (0..GROUPS).map(group).collect();
    let text = format!("pools: [{{name: p, max_nodes: {}, groups: [{}]}}]", 3 * nodes, groups.join(", "));
    parse_config(&text, Path::new("bench.yaml")).unwrap()
}

pub fn snapshot(config: &Config, nodes: usize, situation: Situation) -> Snapshot {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut cluster = ClusterState::default();
    let daemons: Vec<SharedSpec> = (0..DAEMON_SETS).map(daemon).collect();
    for (at, template) in daemons.iter().enumerate() {
        let key = ObjectKey::new("system", format!("daemon-{at}"));
        cluster.upsert(Object::DaemonSet(DaemonSet { key, template: template.clone() }));
    }
    let shrink = if matches!(situation, Situation::HalfEmpty) { 2 } else { 1 };
    let workloads: Vec<_> = (0..nodes / 2).map(|at| workload(&format!("app-{at}"), 1, &mut rng)).collect();
    let as_run: Vec<SharedSpec> = workloads.iter().map(|spec| scaled_down(spec, shrink)).collect();
    for at in 0..nodes {
        let node = node(config, at);
        let mut room = node.allocatable.clone();
        let mut specs = daemons.clone();
        daemons.iter().for_each(|daemon| room -= &daemon.requests);
        for _ in 0..4 * WORKLOAD_PODS_A_NODE {
            let chosen = rng.random_range(0..workloads.len());
            if workloads[chosen].requests.fits_in(&room) {
                room -= &workloads[chosen].requests;
                specs.push(as_run[chosen].clone());
            }
        }
        for (serial, spec) in specs.into_iter().enumerate() {
            let (name, node) = (Name::from(format!("pod-{at}-{serial}")), Some(node.name.clone()));
            let pod = Pod { uid: name.clone(), name, spec, node, phase: Phase::Running, ready: true, ..Pod::default() };
            cluster.upsert(Object::Pod(pod));
        }
        cluster.upsert(Object::Node(Arc::new(node)));
    }
    if matches!(situation, Situation::Pending) {
        add_pending(&mut cluster, 2 * nodes, &mut rng);
    }
    Snapshot { cluster: Arc::new(cluster), ..Snapshot::default() }
}

fn node(config: &Config, at: usize) -> Node {
    let pool = &config.pools[0];
    let group = &pool.groups[at % pool.groups.len()];
    let name = Name::from(format!("node-{at:05}"));
    let mut template = group.promised();
    template.allocatable.set("pods", 110);
    template.labels.overlay(&pool.identity_labels(group));
    template.labels.insert(keys::HOSTNAME, name.clone());
    let (labels, allocatable, created) = (template.labels, template.allocatable, Some(Time::from_seconds(1)));
    Node { uid: name.clone(), name, labels, allocatable, created, ready: true, ..Node::default() }
}

fn daemon(at: usize) -> SharedSpec {
    let owner = Some(Owner { kind: "DaemonSet".into(), name: format!("daemon-{at}").into() });
    let requests = Resources::new(50, 100 << 20, 1);
    PodSpec { namespace: "system".into(), owner, role: Role::Daemon, requests, ..PodSpec::default() }.into()
}

fn workload(name: &str, size: i64, rng: &mut ChaCha8Rng) -> PodSpec {
    let cpu = size * 50 * rng.random_range(2..28);
    PodSpec {
        namespace: format!("team-{}", rng.random_range(0..50)).into(),
        labels: Labels::from_iter([("app", name)]),
        owner: Some(Owner { kind: "ReplicaSet".into(), name: name.into() }),
        requests: Resources::new(cpu, (cpu * rng.random_range(1..7)) << 20, 1),
        node_selector: Selector::from_labels(&Labels::from_iter([(keys::POOL, "p")])),
        ..PodSpec::default()
    }
}

fn scaled_down(spec: &PodSpec, by: i64) -> SharedSpec {
    let requests = Resources::new(spec.requests.cpu() / by, spec.requests.memory() / by, 1);
    PodSpec { requests, ..spec.clone() }.into()
}

fn add_pending(cluster: &mut ClusterState, pods: usize, rng: &mut ChaCha8Rng) {
    const REPLICAS: usize = 5;
    for at in 0..pods / REPLICAS {
        let mut spec = workload(&format!("new-{at}"), 2, rng);
        let selector = Some(Selector::from_labels(&spec.labels));
        match at % 6 {
            0 => {
                let (topology_key, namespaces) = (keys::HOSTNAME.into(), vec![spec.namespace.clone()]);
                spec.anti_affinity.push(AffinityTerm {
                    topology_key,
                    selector,
                    namespaces,
                    namespace_selector: None,
                    preference: None,
                });
            }
            1 => spec.spread.push(SpreadConstraint {
                topology_key: keys::ZONE.into(),
                max_skew: 1,
                min_domains: 1,
                selector,
                honours_node_affinity: true,
                honours_taints: false,
            }),
            _ => {}
        }
        let spec = SharedSpec::from(spec);
        for replica in 0..REPLICAS {
            let name = Name::from(format!("new-{at}-{replica}"));
            let waiting = Some(Box::new(Waiting { unschedulable: true, ..Waiting::default() }));
            cluster.upsert(Object::Pod(Pod { uid: name.clone(), name, spec: spec.clone(), waiting, ..Pod::default() }));
        }
    }
}
