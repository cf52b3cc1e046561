//! What must hold of the plan for any cluster, tried on seeded ones.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::Config;
use ebbtide_model::keys::{self, HOSTNAME, ZONE};
use ebbtide_model::snapshot::{ClusterState, GroupView, Object, Snapshot};
use ebbtide_model::{Effect, Listing, Machine, MachineState, Node, Pod, Resources, Taint, Time};
use ebbtide_planner::{Home, Input, Memory, Plan, Purpose, plan};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::case::{Case, NOW, audited_plan, one_a_host, rather_apart, spread_over};

const GROUPS: [(&str, u32, &str); 3] = [("g", 4, "a"), ("h", 8, "b"), ("tainted", 2, "a")];
const POOL_SETTINGS: [&str; 14] = [
    "max_nodes: 8",
    "min_nodes: 5",
    "max_add: 2",
    "max_remove: 1",
    "max_remove: 30%",
    "setpoint: 0.6",
    "mode: grow-only",
    "headroom: [{count: 2, requests: {cpu: 1}}]",
    "drain: {passive: true}",
    "scale_down: {after: 0s}",
    "scale_down: {evict: {bare_pods: true}}",
    "groups: [{max_nodes: 3}]",
    "groups: [{ttl: 5h}]",
    "groups: [{priority: 1}]",
];
const LIMITS: [&str; 3] = ["max_nodes: 9", "max_resources: {cpu: 40}", "max_price: 10"];
const NODE_STATES: [&str; 13] = [
    "metadata: {labels: {kubernetes.io/arch: arm64}}",
    "spec: {taints: [{key: ebbtide.dev/finishing, effect: NoSchedule}]}",
    "status: {conditions: [{status: Unknown, lastTransitionTime: '2026-06-01T11:30:00Z'}]}",
    "spec: {unschedulable: true}",
    "spec: {taints: [{key: ebbtide.dev/terminating, value: '1780315100', effect: NoSchedule}]}",
    "spec: {taints: [{key: ebbtide.dev/terminating, value: '1780315100', effect: NoSchedule}]}",
    "spec: {taints: [{key: ebbtide.dev/candidate, effect: PreferNoSchedule}]}",
    "spec: {taints: [{key: ToBeDeletedByClusterAutoscaler, effect: NoSchedule}]}",
    "status: {conditions: [{status: Unknown}]}",
    "metadata: {creationTimestamp: '2026-06-01T11:59:00Z'}, status: {conditions: null}",
    "metadata: {labels: {worker-type: permanent}}",
    "metadata: {annotations: {worker-ttl: '2026-06-01T11:00:00Z'}}",
    "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}",
];
const POD_STATES: [&str; 9] = [
    "status: {phase: Pending, conditions: null}",
    "metadata: {ownerReferences: null}",
    "metadata: {deletionTimestamp: '2026-06-01T12:00:10Z'}",
    "metadata: {annotations: {clusterman.com/safe_to_evict: 'false'}}",
    "metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: on-completion}}",
    "status: {phase: Succeeded}",
    "status: {conditions: null}",
    "spec: {volumes: [{name: v, emptyDir: {}}]}",
    "spec: {containers: [{resources: null}]}",
];

/// Each app, with its cores and the patch of its spec.
fn apps() -> Vec<(&'static str, &'static str, String)> {
    vec![
        ("small", "250m", String::new()),
        ("web", "1", String::new()),
        ("big", "3", String::new()),
        ("huge", "6", String::new()),
        ("lone", "500m", one_a_host("lone")),
        ("spread", "700m", spread_over("spread", &[ZONE, HOSTNAME])),
        ("zonal", "1", format!("nodeSelector: {{{ZONE}: b}}")),
        ("tolerant", "1", "tolerations: [{key: spot, operator: Exists}]".into()),
        ("port", "100m", "containers: [{ports: [{hostPort: 80}]}]".into()),
        ("filler", "2", "priority: -20".into()),
        ("job", "500m", "restartPolicy: Never".into()),
        ("shy", "500m", rather_apart("shy", HOSTNAME)),
        ("patient", "1500m", "preemptionPolicy: Never".into()),
    ]
}

/// Any one of the patches, or else the one that changes nothing.
fn maybe<'a>(rng: &mut ChaCha8Rng, chance: f64, patches: &[&'a str]) -> &'a str {
    if rng.random_bool(chance) { patches.choose(rng).unwrap() } else { "" }
}

fn random_case(rng: &mut ChaCha8Rng) -> Case {
    let spot = "taints: [{key: spot, effect: NoSchedule}]";
    let mut case = Case::new().group(&format!("node: {{labels: {{{ZONE}: a}}}}"));
    for (name, cpu, zone) in &GROUPS[1..] {
        let taints = if *name == "tainted" { spot } else { "" };
        let node = format!("allocatable: {{cpu: '{cpu}'}}, labels: {{{ZONE}: {zone}}}, {taints}");
        let price = f64::from(*cpu) * rng.random_range(0.15..0.3);
        case = case.another_group(&format!("name: {name}, price: {price}, node: {{{node}}}"));
    }
    for _ in 0..4 {
        case = case.pool(maybe(rng, 0.5, &POOL_SETTINGS));
    }
    case = case.config(&format!("limits: {{{}}}", maybe(rng, 0.2, &LIMITS)));
    if rng.random_bool(0.3) {
        case = case.another_pool("name: q, max_nodes: 2, groups: [{name: other}]");
    }
    case = case.daemon_set("agent", "200m", "").budget("web", rng.random_range(0..3));
    let apps = apps();
    for node in (0..rng.random_range(0..10)).map(|at| format!("n{at}")) {
        let (group, cpu, zone) = *GROUPS.choose(rng).unwrap();
        case = case.node(&node).and(&format!("metadata: {{labels: {{{}: {group}, {ZONE}: {zone}}}}}", keys::GROUP));
        case = case.and(&format!("status: {{allocatable: {{cpu: '{cpu}'}}}}")).and(maybe(rng, 0.4, &NODE_STATES));
        case = case.daemon(&format!("agent-{node}"), "200m", &node);
        if rng.random_bool(0.05) {
            case = case.local_volume(&format!("disk-{node}"), &node);
        }
        for at in 0..rng.random_range(0..4) {
            let (app, cpu, spec) = apps.choose(rng).unwrap();
            case = case.running(&format!("{app}-{node}-{at}"), cpu, &node).and(&format!("spec: {{{spec}}}"));
            case = case.and(maybe(rng, 0.15, &POD_STATES));
        }
    }
    let demand = *[0.0, 0.1, 0.5].choose(rng).unwrap();
    for (app, cpu, spec) in &apps {
        if rng.random_bool(demand) {
            case = case.waiting(rng.random_range(1..6), app, cpu, spec);
        }
    }
    case
}

/// What providers might say: most nodes are theirs, and some machines have no Node.
fn add_listings(rng: &mut ChaCha8Rng, config: &Config, snapshot: &mut Snapshot) {
    for (key, _, group) in config.groups() {
        let mut machines = Vec::new();
        for node in snapshot.cluster.nodes.values().filter(|node| group.selector().matches(&node.labels)) {
            let (id, interrupted) = (node.name.clone(), rng.random_bool(0.05));
            let machine = Machine { node_ref: Some(id.clone()), id, interrupted, ..Machine::default() };
            machines.extend(rng.random_bool(0.9).then_some(Machine { state: MachineState::Running, ..machine }));
        }
        if rng.random_bool(0.3) {
            let created = ["2026-06-01T11:59:00Z", "2026-06-01T11:00:00Z"].choose(rng).unwrap().parse().ok();
            machines.push(Machine { id: "unjoined".into(), created, ..Machine::default() });
        }
        let (min, max) = (u32::from(rng.random_bool(0.1)), rng.random_bool(0.2).then_some(4));
        let listing = Listing { machines, min, max, ..Listing::default() };
        snapshot.groups.insert(key, GroupView { ordered: rng.random_bool(0.2).into(), ..GroupView::listed(listing) });
    }
}

/// Every second seed has providers, and is a pass of the loop.
pub(super) fn plan_of(case: &Case, seed: u64) -> (Plan, Snapshot) {
    let (config, mut snapshot) = case.read();
    if seed % 2 == 1 {
        add_listings(&mut ChaCha8Rng::seed_from_u64(seed), &config, &mut snapshot);
    }
    (audited_plan(&config, &snapshot, if seed % 4 == 1 { Purpose::Loop } else { Purpose::Preview }), snapshot)
}

pub(super) fn for_each_case(default_count: u64, mut check: impl FnMut(&Case, u64)) {
    let count = std::env::var("DECISION_CLUSTERS").map_or(default_count, |text| text.parse().unwrap());
    for seed in 0..count {
        let case = random_case(&mut ChaCha8Rng::seed_from_u64(seed));
        let held = catch_unwind(AssertUnwindSafe(|| check(&case, seed))).is_ok();
        let objects = || case.objects.iter().map(|object| format!("{object}\n")).collect::<String>();
        assert!(held, "seed {seed}, with the config\n{}\nand the state\n{}", case.config, objects());
    }
}

#[test]
fn any_cluster_gets_a_plan_that_passes_the_audit_and_keeps_loners_apart() {
    let (mut adding, mut removing, mut reclaiming, mut moving) = (0, 0, 0, 0);
    for_each_case(400, |case, seed| {
        let (plan, snapshot) = plan_of(case, seed);
        let pool = &plan.pools[0];
        let moves = || pool.remove.iter().flat_map(|removal| &removal.moves);
        adding += usize::from(!pool.add.is_empty());
        removing += usize::from(!pool.remove.is_empty());
        reclaiming += usize::from(!pool.reclaim.is_empty());
        moving += usize::from(moves().next().is_some());

        let residents = snapshot.cluster.pods().filter(|pod| pod.occupies() && pod.name.starts_with("lone"));
        let mut taken: BTreeSet<Home> = residents.filter_map(|pod| pod.node.clone()).map(Home::Node).collect();
        let arrivals = plan.placed.iter().map(|each| (&each.pod, &each.home)).chain(moves().map(|m| (&m.pod, &m.to)));
        for (pod, home) in arrivals.filter(|(pod, _)| pod.name.starts_with("lone")) {
            assert!(taken.insert(home.clone()), "{pod} goes to {home:?}, beside a pod that it must avoid");
        }
    });
    let counts = [adding, removing, reclaiming, moving];
    assert!(counts.iter().all(|count| *count >= 20), "too few plans do anything: {counts:?}");
}

#[test]
fn the_order_of_the_objects_never_changes_the_plan() {
    for_each_case(100, |case, seed| {
        let mut shuffled = case.clone();
        shuffled.objects.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        assert_eq!(plan_of(case, seed).0, plan_of(&shuffled, seed).0);
    });
}

#[test]
fn what_is_kept_from_earlier_passes_never_changes_the_plan() {
    for_each_case(80, |case, seed| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (mut config, mut snapshot) = case.read();
        let (other_config, other) = random_case(&mut rng).read();
        let (mut memory, mut now) = (Memory::default(), NOW.parse::<Time>().unwrap());
        for _ in 0..12 {
            let cluster = Arc::make_mut(&mut snapshot.cluster);
            let (own, foreign) = (objects(cluster), objects(&other.cluster));
            let node =
                cluster.nodes.values().map(|node| Node::clone(node)).collect::<Vec<_>>().choose(&mut rng).cloned();
            match (rng.random_range(0..12), own.choose(&mut rng), foreign.choose(&mut rng)) {
                (0, ..) => config = other_config.clone(),
                (1, ..) => add_listings(&mut rng, &config, &mut snapshot),
                (2..4, Some(object), _) => _ = cluster.remove(&object.id()),
                (4..7, _, Some(object)) => _ = cluster.upsert(object.clone()),
                (7..11, ..) => _ = node.map(|node| cluster.upsert(edited(node, &mut rng))),
                _ => {}
            }
            now = now + Duration::from_secs(30);
            let (config, snapshot, purpose) = (&config, &snapshot, Purpose::Loop);
            let input = Input { config, snapshot, memory: &memory, brakes: &[], purpose, now, seed };

            // Text holds no cache, and neither does a state that is built anew.
            let hints = serde_json::from_str(&serde_json::to_string(&memory.hints).unwrap()).unwrap();
            let mut bare = Memory { timers: memory.timers.clone(), hints };
            for timers in bare.timers.values_mut() {
                let copies = timers.observed.iter().map(|(group, it)| (group.clone(), Arc::new((**it).clone())));
                timers.observed = Arc::new(copies.collect());
            }
            let mut cluster = ClusterState { bound_pods: Arc::default(), ..ClusterState::clone(&snapshot.cluster) };
            snapshot.cluster.pods().filter(|pod| pod.node.is_some()).for_each(|pod| {
                _ = cluster.upsert(Object::Pod(pod.clone()));
            });
            cluster.unbound_pods = snapshot.cluster.unbound_pods.clone();
            let fresh = Snapshot { cluster: Arc::new(cluster), groups: snapshot.groups.clone() };
            let (cached, plain) = (plan(input), plan(Input { snapshot: &fresh, memory: &bare, ..input }));
            assert_eq!((&cached.plan, &cached.memory), (&plain.plan, &plain.memory));
            memory = cached.memory;
        }
    });
}

fn edited(mut node: Node, rng: &mut ChaCha8Rng) -> Object {
    match rng.random_range(0..6) {
        0 => node.taints.push(Taint::new(keys::CANDIDATE, "", Effect::PreferNoSchedule)),
        1 => node.taints.push(Taint::new(keys::NOT_READY, "", Effect::NoSchedule)),
        2 => node.ready = !node.ready,
        3 => node.labels.remove(keys::GROUP),
        4 => node.annotations.insert(keys::WORKER_TTL, "2030-01-01T00:00:00Z"),
        _ => node.allocatable.set("cpu", node.allocatable.cpu() / 2),
    }
    Object::Node(Arc::new(node))
}

/// Its nodes and its bound pods.
fn objects(cluster: &ClusterState) -> Vec<Object> {
    let pods = cluster.pods().filter(|pod| pod.node.is_some()).cloned().map(Object::Pod);
    cluster.nodes.values().cloned().map(Object::Node).chain(pods).collect()
}

#[test]
fn the_totals_of_a_node_agree_with_a_walk_over_its_pods() {
    for_each_case(100, |case, _| {
        let (config, snapshot) = case.read();
        for residents in snapshot.cluster.bound_pods.values() {
            let sum = |counts: fn(&Pod) -> bool| {
                let mut sum = Resources::default();
                residents.iter().filter(|pod| counts(pod)).for_each(|pod| sum += &pod.spec.requests);
                sum
            };
            let totals = residents.totals();
            assert_eq!((&totals.allocated, &totals.workloads), (&sum(Pod::occupies), &sum(Pod::must_leave)));
            let score = |pod: &Pod| config.pods.score(&pod.spec);
            let highest = residents.iter().filter(|pod| pod.must_leave()).map(score).reduce(f64::max);
            assert_eq!(residents.largest(|spec| config.pods.score(spec)).map(|(score, _)| score), highest);
        }
    });
}
