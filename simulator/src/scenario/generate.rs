//! Makes up a scenario of a given kind and size.

use std::time::Duration;

use humantime::format_duration;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Millicores of the pods of a workload. Their mean puts about 30 pods on the largest machine.
const CPU_SIZES: [u32; 6] = [100, 250, 250, 500, 750, 1000];
const MIB_PER_CORE: [u32; 4] = [1024, 2048, 3072, 4096];
/// Names, cores and prices.
const MACHINES: [(&str, u32, f64); 3] = [("small", 4, 0.2), ("medium", 8, 0.39), ("large", 16, 0.77)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Services that swell by day and shrink by night
    Daily,
    /// Short jobs that come many at a time
    Bursty,
    /// Long jobs that come one at a time
    Batch,
}

pub struct Recipe {
    pub kind: Kind,
    pub seed: u64,
    pub duration: Duration,
    /// About how many run at a busy time.
    pub pods: u32,
    /// About how many jobs arrive in all.
    pub arrivals: Option<u32>,
}

impl Recipe {
    /// The text of a scenario file.
    pub fn scenario(&self) -> String {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let name = format!("{:?}", self.kind).to_lowercase();
        let mut lines = vec![
            format!("version: 1\nname: {name}\nseed: {}\nduration: {}", self.seed, format_duration(self.duration)),
            format!("config:\n  pools:\n    - name: main\n      max_nodes: {}\n      groups:", self.pods.max(10)),
        ];
        lines.extend(MACHINES.map(|(name, cores, price)| {
            let allocatable = format!("{{cpu: {}m, memory: {}Mi, pods: 110}}", cores * 1000 - 100, cores * 3700);
            format!("        - {{name: {name}, price: {price}, node: {{allocatable: {allocatable}}}}}")
        }));
        lines.push("daemon_sets:\n  - {name: agent, pod: {requests: {cpu: 100m, memory: 128Mi}}}".into());
        lines.push(if self.kind == Kind::Daily { "services:" } else { "jobs:" }.into());
        let workloads = self.pods.isqrt().clamp(1, 60);
        for number in 0..workloads {
            let cpu = CPU_SIZES[number as usize % CPU_SIZES.len()];
            let memory = cpu * MIB_PER_CORE.choose(&mut random).unwrap_or(&1024) / 1000;
            lines
                .push(format!("  - name: {name}-{number}\n    pod: {{requests: {{cpu: {cpu}m, memory: {memory}Mi}}}}"));
            lines.extend(self.shape(f64::from(workloads), &mut random).iter().map(|line| format!("    {line}")));
        }
        lines.join("\n") + "\n"
    }

    /// The keys that say how one of so many workloads comes and goes.
    fn shape(&self, workloads: f64, random: &mut ChaCha8Rng) -> Vec<String> {
        let pods = (f64::from(self.pods) / workloads).round().max(1.0);
        let hours = self.duration.as_secs_f64() / 3600.0;
        let per_hour = self.arrivals.map(|arrivals| f64::from(arrivals) / workloads / hours);
        match self.kind {
            Kind::Daily => {
                let (min, peak) = ((pods * random.random_range(0.15..0.4)).ceil(), random.random_range(12..=17));
                vec![
                    format!("daily: {{min: {min}, max: {pods}, peak_at: {peak}h, noise: 0.03}}"),
                    "max_unavailable: 25%".into(),
                ]
            }
            Kind::Bursty => {
                let count = (pods * random.random_range(1.0..3.0)).round();
                vec![
                    format!("count: {count}\n    per_hour: {}", rate(per_hour.map_or(0.3, |jobs| jobs / count))),
                    format!("runs_for: {}m\n    variation: 0.3", random.random_range(5..=30)),
                ]
            }
            Kind::Batch => {
                let per_hour = per_hour.unwrap_or(pods / 2.0);
                vec![
                    format!("initial: {pods}\n    per_hour: {}", rate(per_hour)),
                    format!("runs_for: {}m\n    variation: 0.8", (pods / per_hour * 60.0).ceil()),
                ]
            }
        }
    }
}

/// To four places, unless that would lose it.
fn rate(per_hour: f64) -> String {
    if per_hour < 0.01 { format!("{per_hour:.3e}") } else { format!("{per_hour:.4}") }
}
