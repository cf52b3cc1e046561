//! Groups a node's pods by size, so that the planner can tell quickly when they cannot all fit elsewhere.

use std::cmp::Reverse;

use crate::{Pod, Resources};

/// CPU and memory.
pub const MEASURES: [fn(&Resources) -> i64; 2] = [Resources::cpu, Resources::memory];
pub const SIZE_CLASSES: usize = 256;

/// Buckets an amount on a log scale, with four classes per doubling. A larger amount never gets a lower class.
pub fn size_class(amount: i64) -> usize {
    let amount = amount.max(1);
    let bits = amount.ilog2();
    4 * bits as usize + (amount >> bits.saturating_sub(2) & 3) as usize
}

/// The pods that a drain would move and that are of one size class or above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tier {
    /// An index into [`MEASURES`].
    pub measure: u8,
    pub class: u8,
    /// The total that these pods request of the measure.
    pub sum: i64,
    /// The index of the smallest of these pods among the node's pods.
    pub pod: u32,
}

/// The tiers of each measure, from the largest class down.
pub(super) fn tiers(pods: &[Pod]) -> Box<[Tier]> {
    let moving = || (0..).zip(pods).filter(|(_, pod)| pod.must_leave() && !pod.terminating);
    let mut tiers: Vec<Tier> = Vec::new();
    for (measure, amount_of) in (0..).zip(MEASURES) {
        let mut amounts: Vec<(i64, u32)> = moving().map(|(at, pod)| (amount_of(&pod.spec.requests), at)).collect();
        amounts.sort_unstable_by_key(|&(amount, at)| (Reverse(amount), at));
        let mut sum = 0_i64;
        for (amount, pod) in amounts.into_iter().filter(|(amount, _)| *amount > 0) {
            let class = size_class(amount) as u8;
            sum = sum.saturating_add(amount);
            tiers.pop_if(|last| (last.measure, last.class) == (measure, class));
            tiers.push(Tier { measure, class, sum, pod });
        }
    }
    tiers.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_rise_with_amounts_and_stay_in_range() {
        let around_powers = (8..63).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        let amounts = (-1..200).chain(around_powers).chain([i64::MAX]);
        assert!(amounts.map(size_class).chain([SIZE_CLASSES - 1]).is_sorted());
    }
}
