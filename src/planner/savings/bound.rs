//! A price that no fleet can go below.
//!
//! Take a rate for each resource such that no machine is worth more at those rates than it costs. Then any fleet that
//! holds some pods costs at least what their requests are worth. The bound is the best of all such rates for one
//! resource or for two, so it leaves out whole machines, daemons, boot time and placement rules.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use ebbtide_model::Resources;

pub struct LowerBound {
    resources: Vec<String>,
    /// Each holds a rate for two of the resources, by their place.
    rates: Vec<[(usize, f64); 2]>,
}

impl LowerBound {
    /// From the allocatable and the price of each kind of machine.
    pub fn new(machines: &[(&Resources, f64)]) -> Self {
        let names: BTreeSet<&str> = machines.iter().flat_map(|(size, _)| size.iter().map(|(name, _)| name)).collect();
        let resources: Vec<String> = names.into_iter().map(str::to_owned).collect();
        let mut rates = Vec::new();
        for (first, second) in pairs(resources.len()) {
            let line = |(size, price): &(&Resources, f64)| {
                [size.get(&resources[first]) as f64, size.get(&resources[second]) as f64, *price]
            };
            let lines = binding(machines.iter().map(line).collect());
            rates.extend(corners(&lines).into_iter().map(|(x, y)| [(first, x), (second, y)]));
        }
        Self { resources, rates }
    }

    /// For an hour. `free` is room that costs nothing.
    pub fn price(&self, requests: &Resources, free: &Resources) -> f64 {
        let need = |name: &String| requests.get(name).saturating_sub(free.get(name)).max(0) as f64;
        let needs: Vec<f64> = self.resources.iter().map(need).collect();
        self.rates.iter().map(|rates| rates.iter().map(|(at, rate)| needs[*at] * rate).sum()).fold(0.0, f64::max)
    }
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |first| (first + 1..count).map(move |second| (first, second)))
}

/// Leaves out each machine that another beats in both resources for its price, which in a catalogue is nearly all.
fn binding(mut lines: Vec<[f64; 3]>) -> Vec<[f64; 3]> {
    let for_its_price = |[a, b, c]: &[f64; 3]| [a / c.max(f64::MIN_POSITIVE), b / c.max(f64::MIN_POSITIVE)];
    lines.sort_by(|left, right| for_its_price(right).partial_cmp(&for_its_price(left)).unwrap_or(Ordering::Equal));
    let mut best = f64::MIN;
    lines.retain(|line| {
        let is_better = for_its_price(line)[1] > best;
        best = best.max(for_its_price(line)[1]);
        is_better
    });
    lines
}

/// The corners of the region where x and y are not negative and `a x + b y <= c` for each line `[a, b, c]`.
fn corners(lines: &[[f64; 3]]) -> Vec<(f64, f64)> {
    let all: Vec<_> = lines.iter().chain(&[[-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]).collect();
    let crossing = |(first, second): (usize, usize)| {
        let ([a, b, c], [d, e, f]) = (all[first], all[second]);
        ((c * e - b * f) / (a * e - b * d), (a * f - c * d) / (a * e - b * d))
    };
    let is_inside =
        |(x, y): &(f64, f64)| (x + y).is_finite() && all.iter().all(|[a, b, c]| a * x + b * y <= c * (1.0 + 1e-12));
    let mut corners: Vec<_> = pairs(all.len()).map(crossing).filter(is_inside).collect();
    corners.sort_by(|left, right| left.0.total_cmp(&right.0).then(left.1.total_cmp(&right.1)));
    corners.dedup();
    corners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_the_price_of_the_best_mix_of_machines() {
        let (compute, memory) = (Resources::new(4000, 4, 100), Resources::new(1000, 16, 100));
        let bound = LowerBound::new(&[(&compute, 1.0), (&memory, 2.0)]);
        let price = |requests: Resources, free: Resources| (bound.price(&requests, &free) * 1e6).round() / 1e6;
        assert_eq!(price(Resources::new(5000, 20, 2), Resources::default()), 3.0);
        assert_eq!(price(Resources::new(2000, 0, 1), Resources::default()), 0.5);
        assert_eq!(price(Resources::new(5000, 20, 2), memory.clone()), 1.0);
    }
}
