//! The planner alone, on one core.
#![allow(clippy::unwrap_used)]

mod clusters;
mod devices;
mod offerings;

use std::cell::LazyCell;
use std::sync::Once;
use std::time::Duration;

use clusters::Situation;
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use ebbtide_planner::{Input, Memory, Purpose, plan};

const SITUATIONS: [(&str, Situation); 3] =
    [("settled", Situation::Settled), ("pending", Situation::Pending), ("half-empty", Situation::HalfEmpty)];

fn planner(criterion: &mut Criterion) {
    for (name, situation) in SITUATIONS {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
        for nodes in [500, 5000, 50_000] {
            let (config, memory) = (clusters::config(nodes), Memory::default());
            let snapshot = LazyCell::new(|| clusters::snapshot(&config, nodes, situation));
            group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
                let (config, snapshot, now) = (&config, &*snapshot, clusters::now());
                let input =
                    Input { config, snapshot, memory: &memory, brakes: &[], purpose: Purpose::Loop, now, seed: 1 };
                // A pass with nothing to do follows another. The others start with nothing remembered.
                let earlier = matches!(situation, Situation::Settled).then(|| plan(input).memory);
                bencher.iter(|| plan(Input { memory: earlier.as_ref().unwrap_or(&memory), ..input }));
            });
        }
    }
}

fn devices(criterion: &mut Criterion) {
    const NODES: usize = 1000;
    let mut group = criterion.benchmark_group("devices");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    for ((name, situation), count) in SITUATIONS.into_iter().flat_map(|it| [(it, 0), (it, 8)]) {
        let (config, memory) = (&clusters::config(NODES), &Memory::default());
        let snapshot = LazyCell::new(|| {
            let plain = clusters::snapshot(config, NODES, situation);
            if count == 0 { plain } else { devices::with_devices(&plain, situation) }
        });
        group.bench_function(BenchmarkId::new(name, count), |bencher| {
            let (snapshot, now) = (&*snapshot, clusters::now());
            let input = Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Loop, now, seed: 1 };
            let earlier = matches!(situation, Situation::Settled).then(|| plan(input).memory);
            bencher.iter(|| {
                assert!(plan(Input { memory: earlier.as_ref().unwrap_or(memory), ..input }).plan.unplaced.is_empty())
            });
        });
    }
}

fn offerings(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("offerings");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    for (source, is_catalogue) in [("catalogue", true), ("groups", false)] {
        for (workloads, count) in [10, 400].into_iter().flat_map(|it| [(it, 30), (it, 300), (it, 3000)]) {
            let cluster = LazyCell::new(|| offerings::cluster(count, is_catalogue, workloads));
            let report = Once::new();
            group.bench_function(BenchmarkId::new(format!("{source}/{workloads} workloads"), count), |bencher| {
                let ((config, snapshot), memory, now) = (&*cluster, &Memory::default(), clusters::now());
                let input = Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Loop, now, seed: 1 };
                report.call_once(|| {
                    let best = offerings::price_of_the_best_type(count, workloads);
                    println!(
                        "price {:.1}, against {best:.1} with the best single type",
                        offerings::price(config, snapshot).unwrap()
                    );
                });
                bencher.iter(|| assert!(plan(input).plan.unplaced.is_empty()));
            });
        }
    }
}

criterion_group!(benches, planner, devices, offerings);
criterion_main!(benches);
