//! An empty pool with many offerings, and 2,000 pods that keep apart.

use std::path::Path;
use std::sync::Arc;

use ebbtide_formats::config::parse_config;
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{ClusterState, GroupView, Object, Snapshot};
use ebbtide_model::{
    AffinityTerm, Catalogue, CatalogueEntry, HostPort, Labels, Listing, Name, NodeTemplate, Pod, PodSpec, Protocol,
    Resources, Selector, SharedSpec, SpreadConstraint, Waiting, keys,
};
use ebbtide_planner::{Addition, Input, Memory, Purpose, plan};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const ZONES: [&str; 3] = ["a", "b", "c"];
const PODS: usize = 2000;

/// Types of 2 to 96 cores with 2 to 8 GiB a core, in three zones. Prices vary by 40% among types of one shape.
fn entries(count: usize) -> Vec<CatalogueEntry> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut entries = Vec::new();
    for at in 0..count / ZONES.len() {
        let (cores, gib_a_core): (i64, i64) = ([2, 4, 8, 16, 32, 48, 64, 96][at % 8], 2 << (at % 3));
        let price = cores as f64 * (0.03 + 0.004 * gib_a_core as f64) * rng.random_range(1.0..1.4);
        let allocatable =
            Resources::new(1000 * cores - 100, (cores * gib_a_core * rng.random_range(850..950)) << 20, 110);
        for zone in ZONES {
            let labels = Labels::from_iter([(keys::INSTANCE_TYPE, format!("t{at}")), (keys::ZONE, zone.to_owned())]);
            let template = NodeTemplate { allocatable: allocatable.clone(), labels, ..NodeTemplate::default() };
            entries.extend(CatalogueEntry::new(template, Some(price)));
        }
    }
    entries
}

/// What a plan pays for the pods.
pub fn price(config: &Config, snapshot: &Snapshot) -> Option<f64> {
    let (memory, now) = (&Memory::default(), crate::clusters::now());
    let plan = plan(Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Loop, now, seed: 1 }).plan;
    let each = |add: &Addition| add.price.or_else(|| config.pools[0].group(&add.group)?.price).unwrap();
    plan.unplaced.is_empty().then(|| plan.pools[0].add.iter().map(|add| each(add) * f64::from(add.count)).sum())
}

/// The least that a plan pays if it may buy only one type.
pub fn price_of_the_best_type(offerings: usize, workloads: usize) -> f64 {
    let mut demand = Resources::default();
    pending(workloads).unbound_pods.values().for_each(|pod| demand += &pod.spec.requests);
    let bound = |entry: &CatalogueEntry| {
        let by_room = demand.iter().map(|(name, sum)| sum as f64 / entry.template.allocatable.get(name) as f64);
        by_room.fold((PODS / workloads) as f64, f64::max) * entry.price().unwrap()
    };
    let entries = entries(offerings);
    let mut types: Vec<_> = entries.chunks(ZONES.len()).collect();
    types.sort_by(|a, b| bound(&a[0]).total_cmp(&bound(&b[0])));
    let mut best = f64::MAX;
    for zones in types {
        if bound(&zones[0]) < best {
            let (config, snapshot) = cluster_of(zones.to_vec(), true, workloads);
            best = best.min(price(&config, &snapshot).unwrap_or(f64::MAX));
        }
    }
    best
}

/// The offerings come as one group with a catalogue, or as a group each.
pub fn cluster(offerings: usize, is_catalogue: bool, workloads: usize) -> (Config, Snapshot) {
    cluster_of(entries(offerings), is_catalogue, workloads)
}

fn cluster_of(entries: Vec<CatalogueEntry>, is_catalogue: bool, workloads: usize) -> (Config, Snapshot) {
    let group = |(at, entry): (usize, &CatalogueEntry)| {
        let (size, zone, price) = (&entry.template.allocatable, entry.zone().unwrap(), entry.price().unwrap());
        let allocatable = format!("{{cpu: {}m, memory: {}}}", size.cpu(), size.memory());
        format!(
            "{{name: g{at}, price: {price}, node: {{allocatable: {allocatable}, labels: {{{}: {zone}}}}}}}",
            keys::ZONE
        )
    };
    let groups: Vec<String> = if is_catalogue {
        vec!["{name: any, requirements: []}".into()]
    } else {
        entries.iter().enumerate().map(group).collect()
    };
    let text = format!("pools: [{{name: p, max_nodes: 5000, groups: [{}]}}]", groups.join(", "));
    let config = parse_config(&text, Path::new("bench.yaml")).unwrap();
    let mut snapshot = Snapshot { cluster: Arc::new(pending(workloads)), ..Snapshot::default() };
    if is_catalogue {
        let listing = Listing { catalogue: Some(Arc::new(Catalogue::new(entries, Vec::new()))), ..Listing::default() };
        snapshot.groups.insert(config.groups().next().unwrap().0, GroupView::listed(listing));
    }
    (config, snapshot)
}

/// The workloads take turns: one pod to a host, a host port, and spread over zones.
fn pending(workloads: usize) -> ClusterState {
    let (mut cluster, mut rng) = (ClusterState::default(), ChaCha8Rng::seed_from_u64(1));
    for at in 0..workloads {
        let (cpu, labels) = (100 * rng.random_range(2..16), Labels::from_iter([("app", format!("app-{at}"))]));
        let selector = Some(Selector::from_labels(&labels));
        let requests = Resources::new(cpu, (cpu * rng.random_range(1..7)) << 20, 1);
        let mut spec = PodSpec { namespace: "apps".into(), labels, requests, ..PodSpec::default() };
        match at % 3 {
            0 => {
                let (topology_key, namespaces) = (keys::HOSTNAME.into(), vec![spec.namespace.clone()]);
                spec.anti_affinity.push(AffinityTerm { topology_key, selector, namespaces, ..Default::default() });
            }
            1 => spec.host_ports.push(HostPort { port: 8000 + at as u16, protocol: Protocol::Tcp, address: None }),
            _ => {
                let topology_key = keys::ZONE.into();
                spec.spread.push(SpreadConstraint {
                    topology_key,
                    max_skew: 1,
                    min_domains: 1,
                    selector,
                    ..Default::default()
                });
            }
        }
        let spec = SharedSpec::from(spec);
        for replica in 0..PODS / workloads {
            let name = Name::from(format!("app-{at}-{replica}"));
            let waiting = Some(Box::new(Waiting { unschedulable: true, ..Waiting::default() }));
            cluster.upsert(Object::Pod(Pod { uid: name.clone(), name, spec: spec.clone(), waiting, ..Pod::default() }));
        }
    }
    cluster
}
