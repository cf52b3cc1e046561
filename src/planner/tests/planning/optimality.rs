use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::case::Case;

/// Millicores and MB.
type Size = (u32, u32);

/// Tries every way to split the pods among machines.
fn least_price(pods: &[Size], groups: &[(Size, f64)]) -> f64 {
    let one_machine = |set: usize| {
        let members = pods.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        let load = members.fold((0, 0), |sum, (_, pod)| (sum.0 + pod.0, sum.1 + pod.1));
        let holding = groups.iter().filter(|(room, _)| load.0 <= room.0 && load.1 <= room.1);
        holding.map(|(_, price)| *price).fold(f64::INFINITY, f64::min)
    };
    let mut best: Vec<f64> = (0..1 << pods.len()).map(one_machine).collect();
    for set in 1..best.len() {
        let mut part = (set - 1) & set;
        while part > set / 2 {
            best[set] = best[set].min(best[part] + best[set ^ part]);
            part = (part - 1) & set;
        }
    }
    best[best.len() - 1]
}

#[test]
fn purchases_are_never_four_percent_above_an_exact_search() {
    let gap = |seed: u64| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut case = Case::new();
        case.config["pools"][0]["groups"] = serde_json::json!([]);
        let mut groups = Vec::new();
        for at in 0..rng.random_range(2..6) {
            let cpu = if at == 0 { 8000 } else { 1000 << rng.random_range(1..5) };
            let memory = if at == 0 { 32_000 } else { cpu << rng.random_range(1..4) };
            let price = f64::from(7 * cpu + memory) * f64::from(rng.random_range(80..120)) / 1e6;
            let allocatable = format!("{{cpu: {cpu}m, memory: {memory}M}}");
            case = case.another_group(&format!("name: g{at}, price: {price}, node: {{allocatable: {allocatable}}}"));
            groups.push(((cpu, memory), price));
        }
        let pod = |_| (100 * rng.random_range(2..50), 500 * rng.random_range(1..40));
        let pods: Vec<Size> = (0..5 + seed % 7).map(pod).collect();
        for (at, (cpu, memory)) in pods.iter().enumerate() {
            let memory = format!("containers: [{{resources: {{requests: {{memory: {memory}M}}}}}}]");
            case = case.waiting(1, &format!("app{at}"), &format!("{cpu}m"), &memory);
        }
        let plan = case.plan();
        assert!(plan.unplaced.is_empty(), "seed {seed}");
        let price_of = |group: &str| groups[group[1..].parse::<usize>().unwrap()].1;
        let paid: f64 = plan.pools[0].add.iter().map(|add| price_of(&add.group) * f64::from(add.count)).sum();
        paid / least_price(&pods, &groups) - 1.0
    };
    let gaps: Vec<f64> = (0..300).map(gap).collect();
    let (mean, worst) = (gaps.iter().sum::<f64>() / gaps.len() as f64, gaps.iter().copied().fold(0.0, f64::max));
    let exact = gaps.iter().filter(|gap| **gap < 1e-9).count();
    println!("mean gap {:.2}%, worst {:.1}%, {exact} of {} exact", 100.0 * mean, 100.0 * worst, gaps.len());
    assert!(gaps.iter().all(|gap| *gap > -1e-9), "the exact search was beaten, so one of the two is wrong");
    assert!(mean <= 0.02 && worst < 0.04, "mean {mean}, worst {worst}");
}
