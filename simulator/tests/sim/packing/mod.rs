//! What the fleet costs once the scheduler has had its say, and whether it then keeps still.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_controller::Clock;
use ebbtide_formats::config::parse_config;
use ebbtide_model::config::Config;
use ebbtide_model::{Labels, Name, Node, Owner, PodSpec, Resources, SharedSpec};
use ebbtide_sim::world::{Action, GroupModel, Settings, World};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

/// Name, millicores, MiB and price.
const MACHINES: [(&str, i64, i64, f64); 5] = [
    ("lean-2", 1930, 3300, 0.085),
    ("lean-8", 7910, 14000, 0.34),
    ("even-8", 7910, 29500, 0.385),
    ("even-16", 15870, 60000, 0.77),
    ("deep-8", 7910, 61000, 0.5),
];
const SETTLING: Duration = Duration::from_secs(600);

struct Service {
    name: Name,
    spec: SharedSpec,
    replicas: u32,
}

#[derive(Debug)]
struct Phase {
    over_bound: f64,
    evicted_share: f64,
    pending: usize,
    /// From the change in demand until the last machine came or went.
    settled: Duration,
}

fn config(extra: &str) -> Config {
    let group = |(name, cpu, memory, price)| {
        format!("{{name: {name}, price: {price}, node: {{allocatable: {{cpu: {cpu}m, memory: {memory}Mi}}}}}}")
    };
    let groups = MACHINES.map(group).join(", ");
    let text = format!("pools: [{{name: p, max_nodes: 500, groups: [{groups}], {extra}}}]");
    parse_config(&text, Path::new("packing.yaml")).unwrap()
}

fn services(count: usize, rng: &mut ChaCha8Rng) -> Vec<Service> {
    let service = |at: usize| {
        let name = Name::from(format!("app-{at}"));
        let cpu = (2f64.powf(rng.random_range(1.0..6.7)) as i64) * 50;
        let memory = (cpu as f64 * 2f64.powf(rng.random_range(-0.7..3.4))) as i64;
        let spec = PodSpec {
            namespace: "apps".into(),
            labels: Labels::from_iter([("app", name.as_str()), (ebbtide_model::keys::POD_TEMPLATE_HASH, "v1")]),
            owner: Some(Owner { kind: "ReplicaSet".into(), name: format!("{name}-v1").into() }),
            requests: Resources::new(cpu, memory << 20, 1),
            ..PodSpec::default()
        };
        Service { name, spec: spec.into(), replicas: 2f64.powf(rng.random_range(1.0..4.2)) as u32 }
    };
    (0..count).map(service).collect()
}

/// The cheapest fleet of fractional machines. With two resources, it needs no more than two kinds.
fn lower_bound(services: &[Service]) -> f64 {
    let sum = |part: fn(&Resources) -> i64| -> f64 {
        services.iter().map(|it| part(&it.spec.requests) as f64 * f64::from(it.replicas)).sum()
    };
    let (cpu, memory) = (sum(Resources::cpu), sum(Resources::memory) / f64::from(1 << 20));
    let kinds = MACHINES.map(|(_, cpu, memory, price)| (cpu as f64, memory as f64, price));
    let alone = kinds.iter().map(|kind| (cpu / kind.0).max(memory / kind.1) * kind.2);
    let pairs = kinds.iter().flat_map(|a| kinds.iter().map(move |b| (a, b))).filter_map(|(a, b)| {
        let determinant = a.0 * b.1 - a.1 * b.0;
        let (x, y) = ((cpu * b.1 - memory * b.0) / determinant, (memory * a.0 - cpu * a.1) / determinant);
        (determinant != 0.0 && x >= 0.0 && y >= 0.0).then_some(x * a.2 + y * b.2)
    });
    alone.chain(pairs).fold(f64::MAX, f64::min)
}

async fn phase(world: &Arc<World>, services: &[Service], length: Duration) -> Phase {
    let (began, evicted_before) = (world.now(), world.state().truth().disruptions.len());
    for (at, Service { name, spec, replicas }) in services.iter().enumerate() {
        let scale = Action::Scale { service: name.clone(), spec: spec.clone(), replicas: *replicas };
        world.state().after(Duration::from_millis(40) * at as u32, scale);
    }
    // The loop sleeps through a world with nothing on its agenda, unless a node changes.
    world.state().add_node(Node { name: format!("marker-{}", began.millis()).into(), ready: true, ..Node::default() });
    tokio::time::sleep(length).await;
    let state = world.state();
    let machines = &state.truth().machines;
    let price_of = |group: &Name| MACHINES.iter().find(|kind| *group == kind.0).unwrap().3;
    let price: f64 = machines.iter().filter(|it| it.end.is_none()).map(|it| price_of(&it.group.group)).sum();
    let last_change = machines.iter().map(|it| it.end.as_ref().map_or(it.created, |end| end.at)).max().unwrap();
    let pods: u32 = services.iter().map(|service| service.replicas).sum();
    Phase {
        over_bound: price / lower_bound(services),
        evicted_share: (state.truth().disruptions.len() - evicted_before) as f64 / f64::from(pods),
        pending: state.cluster().unbound_pods.len(),
        settled: last_change.since(began),
    }
}

/// Services arrive in an empty pool, most of their pods leave, and then nothing changes for a day.
fn tide(seed: u64, count: usize, config: Config) -> [Phase; 3] {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let world = World::new(Settings { seed, ..Settings::default() });
        for (key, pool, group) in config.groups() {
            let [boot, boot_jitter, not_ready, shutdown] = [5, 1, 2, 1].map(Duration::from_secs);
            let model = GroupModel { boot, boot_jitter, not_ready, shutdown, ..GroupModel::promised(pool, group) };
            world.state().add_group(key, model);
        }
        let story = async {
            let mut services = services(count, &mut rng);
            tokio::time::sleep(Duration::from_secs(15)).await;
            let peak = phase(&world, &services, SETTLING).await;
            for service in &mut services {
                service.replicas = (f64::from(service.replicas) * rng.random_range(0.15..0.75)) as u32;
            }
            let trough = phase(&world, &services, SETTLING).await;
            [peak, trough, phase(&world, &services, Duration::from_secs(86_400)).await]
        };
        tokio::select! {
            biased;
            phases = story => phases,
            never = world.run() => match never {},
            never = ebbtide_controller::run(world.parts(config.clone(), seed)) => match never {},
        }
    })
}

fn seeds(default: u64) -> u64 {
    std::env::var("PACKING_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// The means of the price over the bound, the share of pods evicted and the seconds to settle.
fn means(runs: &[[Phase; 3]], phase: usize) -> [f64; 3] {
    let mean = |of: fn(&Phase) -> f64| runs.iter().map(|run| of(&run[phase])).sum::<f64>() / runs.len() as f64;
    [mean(|it| it.over_bound), mean(|it| it.evicted_share), mean(|it| it.settled.as_secs_f64())]
}

#[test]
fn the_fleet_stays_near_the_bound_with_few_evictions() {
    let runs: Vec<_> = (0..seeds(2)).map(|seed| tide(seed, 45, config("scale_down: {after: 10s}"))).collect();
    let (peak, trough) = (means(&runs, 0), means(&runs, 1));
    println!("{runs:.3?}\npeak {peak:.3?}, trough {trough:.3?}");
    assert!(runs.iter().flatten().all(|phase| phase.pending == 0));
    assert!(peak[0] <= 1.08 && peak[1] <= 0.1);
    assert!(trough[0] <= 1.12 && trough[1] <= 0.65);
}

#[test]
fn steady_demand_reaches_a_fixed_point() {
    for seed in 0..seeds(12) {
        let options = ["", "steer: false", "min_saving: 0", "replace: false"][seed as usize % 4];
        let [_, _, steady] =
            tide(seed, 4 + seed as usize % 12, config(&format!("scale_down: {{after: 10s, {options}}}")));
        assert_eq!((steady.settled, steady.evicted_share, steady.pending), (Duration::ZERO, 0.0, 0), "seed {seed}");
    }
}

#[test]
#[ignore = "prints figures for docs/benchmarks.md"]
fn without_steering() {
    let unsteered = || config("scale_up: {steer: false}, scale_down: {after: 10s, steer: false}");
    let runs: Vec<_> = (0..seeds(20)).map(|seed| tide(seed, 45, unsteered())).collect();
    println!("peak {:.3?}, trough {:.3?}", means(&runs, 0), means(&runs, 1));
    assert!(runs.iter().flatten().all(|phase| phase.pending == 0));
}
