//! The planner alone, on one core.
#![allow(clippy::unwrap_used)]

mod clusters;

use std::cell::LazyCell;
use std::time::Duration;

use clusters::Situation;
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use ebbtide_planner::{Input, Memory, Purpose, plan};

fn planner(criterion: &mut Criterion) {
    for (name, situation) in
        [("settled", Situation::Settled), ("pending", Situation::Pending), ("half-empty", Situation::HalfEmpty)]
    {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
        for nodes in [500, 5000, 50_000] {
            let (config, memory) = (clusters::config(nodes, clusters::GROUPS), Memory::default());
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

fn offerings(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("offerings");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    let nodes = 500;
    let snapshot =
        LazyCell::new(|| clusters::snapshot(&clusters::config(nodes, clusters::GROUPS), nodes, Situation::Pending));
    for offerings in [30, 300, 3000] {
        group.bench_function(BenchmarkId::from_parameter(offerings), |bencher| {
            let (config, memory, now) = (&clusters::config(nodes, offerings), &Memory::default(), clusters::now());
            let input =
                Input { config, snapshot: &snapshot, memory, brakes: &[], purpose: Purpose::Loop, now, seed: 1 };
            bencher.iter(|| plan(input));
        });
    }
}

criterion_group!(benches, planner, offerings);
criterion_main!(benches);
