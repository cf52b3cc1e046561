//! A histogram of the Ready nodes' free capacity, which shows cheaply that a node's pods cannot all fit elsewhere.

use ebbtide_model::snapshot::{MEASURES, SIZE_CLASSES, Tier, size_class};

/// What one node has free of each of [`MEASURES`].
pub type Hole = [i64; MEASURES.len()];

/// The sums are wide, so that they stay exact however large a node claims to be.
type Sums = [[i128; SIZE_CLASSES]; MEASURES.len()];

pub struct FreeHistogram {
    in_class: Box<Sums>,
    /// Cumulative sums over each size class and all larger ones. Valid only while `is_summed`.
    from_class: Box<Sums>,
    is_summed: bool,
}

impl FreeHistogram {
    pub fn new(all: impl Iterator<Item = Hole>) -> Self {
        let none = || Box::new([[0; SIZE_CLASSES]; MEASURES.len()]);
        let mut free_histogram = Self { in_class: none(), from_class: none(), is_summed: false };
        all.for_each(|hole| free_histogram.count(hole, 1));
        free_histogram
    }

    pub fn replace(&mut self, old: Hole, new: Hole) {
        self.count(old, -1);
        self.count(new, 1);
    }

    fn count(&mut self, hole: Hole, sign: i128) {
        self.is_summed = false;
        for (sums, amount) in self.in_class.iter_mut().zip(hole) {
            sums[size_class(amount)] += sign * i128::from(amount);
        }
    }

    /// The first tier whose pods request more in total than is free on the nodes that could take the tier's smallest
    /// pod. `own` is the free capacity of the node being drained, which does not count.
    pub fn first_unmet<'t>(&mut self, tiers: &'t [Tier], own: Hole) -> Option<&'t Tier> {
        if !std::mem::replace(&mut self.is_summed, true) {
            for (from_class, in_class) in self.from_class.iter_mut().zip(self.in_class.iter()) {
                let mut sum = 0;
                for (from, within) in from_class.iter_mut().zip(in_class).rev() {
                    sum += within;
                    *from = sum;
                }
            }
        }
        tiers.iter().find(|tier| {
            let (measure, class) = (usize::from(tier.measure), usize::from(tier.class));
            let own = if size_class(own[measure]) >= class { own[measure] } else { 0 };
            i128::from(tier.sum) > self.from_class[measure][class] - i128::from(own)
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use ebbtide_model::snapshot::Residents;
    use ebbtide_model::{Pod, PodSpec, Resources};

    fn can_be_packed(pods: &[Hole], holes: &mut [Hole]) -> bool {
        let Some((pod, rest)) = pods.split_first() else { return true };
        (0..holes.len()).any(|at| {
            let before = holes[at];
            holes[at] = [before[0] - pod[0], before[1] - pod[1]];
            let works = holes[at].iter().all(|left| *left >= 0) && can_be_packed(rest, holes);
            holes[at] = before;
            works
        })
    }

    #[test]
    fn it_refuses_only_nodes_whose_pods_cannot_move() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut hopeless, mut refused) = (0, 0);
        for _ in 0..2000 {
            let mut draw = |most: i64| -> Vec<Hole> {
                (0..4).map(|_| [rng.random_range(0..most), rng.random_range(0..most) << 20]).collect()
            };
            let (sizes, mut others, own) = (draw(60), draw(130), draw(130)[0]);
            let pod = |(at, size): (usize, &Hole)| Pod {
                name: format!("pod-{at}").into(),
                spec: PodSpec { requests: Resources::new(size[0], size[1], 1), ..PodSpec::default() }.into(),
                ..Pod::default()
            };
            let residents: Residents = sizes.iter().enumerate().map(pod).collect();
            let mut free_histogram = FreeHistogram::new(others.iter().copied().chain([[1000, 1 << 40]]));
            assert_eq!(free_histogram.first_unmet(residents.tiers(), [0, 0]), None);
            free_histogram.replace([1000, 1 << 40], own);

            let is_refused = free_histogram.first_unmet(residents.tiers(), own).is_some();
            let is_hopeless = !can_be_packed(&sizes, &mut others);
            assert!(is_hopeless || !is_refused, "{sizes:?} fit in {others:?}");
            (hopeless, refused) = (hopeless + u32::from(is_hopeless), refused + u32::from(is_refused));
        }
        assert!(refused * 10 > hopeless && hopeless > 100, "{refused} of {hopeless}");
    }
}
