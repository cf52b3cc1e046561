//! The pods of one node, and sums over them that last until one of them changes.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::OnceLock;

use rustc_hash::FxHasher;

use super::tiers::{Tier, tiers};
use crate::{Effect, ObjectKey, Pod, PodSpec, Resources, Role, Unrequested};

/// Sorted by namespace and name.
#[derive(Debug, Default)]
pub struct Residents {
    pods: Vec<Pod>,
    totals: OnceLock<Totals>,
    tiers: OnceLock<Box<[Tier]>>,
}

/// What spares a pass a walk over every pod. It leaves finished pods out, and depends on no config.
#[derive(Debug, Default)]
pub struct Totals {
    /// What all pods request.
    pub allocated: Resources,
    /// The parts of `allocated` that DaemonSet pods, and that pods which a drain must move, request.
    pub daemons: Resources,
    pub workloads: Resources,
    /// Equal for nodes whose DaemonSet pods have the same specs.
    pub daemons_digest: u64,
    pub lowest_priority: Option<i32>,
    pub any_anti_affinity: bool,
    pub any_prefers_apart: bool,
    pub any_annotations: bool,
    pub any_unrequested: bool,
    /// Whether some config could find a workload pod unsafe to evict for what it is, whatever its annotations say.
    pub may_block_eviction: bool,
    /// The places of the workload pods whose score depends on what a missing request counts as.
    unsized_pods: Vec<usize>,
    /// The highest score among the others, and its pod's place.
    largest: Option<(f64, usize)>,
}

impl Residents {
    /// Those of a node with no pod.
    pub fn none() -> &'static Self {
        static NONE: Residents = Residents { pods: Vec::new(), totals: OnceLock::new(), tiers: OnceLock::new() };
        &NONE
    }

    pub fn totals(&self) -> &Totals {
        self.totals.get_or_init(|| Totals::of(&self.pods))
    }

    pub fn tiers(&self) -> &[Tier] {
        self.tiers.get_or_init(|| tiers(&self.pods))
    }

    /// The first workload pod with the highest score. `score` is asked only of those that lack a request.
    pub fn largest(&self, score: impl Fn(&PodSpec) -> f64) -> Option<(f64, &Pod)> {
        let totals = self.totals();
        let scored = totals.unsized_pods.iter().map(|at| (score(&self.pods[*at].spec), *at)).chain(totals.largest);
        let best = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
        best.map(|(score, at)| (score, &self.pods[at]))
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&Pod> {
        self.position(key).ok().map(|at| &self.pods[at])
    }

    pub(super) fn put(&mut self, pod: Pod) {
        self.forget_sums();
        match self.position(&pod.key()) {
            Ok(at) => self.pods[at] = pod,
            Err(at) => {
                // Doubling would leave a quarter of the largest structure of all unused.
                if self.pods.len() == self.pods.capacity() {
                    self.pods.reserve_exact(4.max(self.pods.len() / 8));
                }
                self.pods.insert(at, pod);
            }
        }
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        if let Ok(at) = self.position(key) {
            self.forget_sums();
            self.pods.remove(at);
        }
    }

    fn forget_sums(&mut self) {
        self.totals.take();
        self.tiers.take();
    }

    fn position(&self, key: &ObjectKey) -> Result<usize, usize> {
        self.pods.binary_search_by(|pod| (&pod.spec.namespace, &pod.name).cmp(&(&key.namespace, &key.name)))
    }
}

impl Totals {
    fn of(pods: &[Pod]) -> Self {
        let mut totals = Self::default();
        let mut daemon_specs = FxHasher::default();
        for (at, pod) in pods.iter().enumerate().filter(|(_, pod)| pod.occupies()) {
            let spec = &pod.spec;
            totals.allocated += &spec.requests;
            totals.lowest_priority = Some(totals.lowest_priority.map_or(spec.priority, |it| it.min(spec.priority)));
            totals.any_anti_affinity |= !spec.anti_affinity.is_empty();
            totals.any_prefers_apart |= !spec.prefers_apart.is_empty();
            totals.any_annotations |= !spec.annotations.is_empty();
            totals.any_unrequested |= spec.unrequested != Unrequested::default();
            match spec.role {
                Role::Mirror => {}
                Role::Daemon => {
                    totals.daemons += &spec.requests;
                    spec.id().hash(&mut daemon_specs);
                }
                Role::Workload => {
                    totals.workloads += &spec.requests;
                    totals.may_block_eviction |= may_block_eviction(spec);
                    if spec.unrequested != Unrequested::default() {
                        totals.unsized_pods.push(at);
                    } else if totals.largest.is_none_or(|(score, _)| spec.requests.score() > score) {
                        totals.largest = Some((spec.requests.score(), at));
                    }
                }
            }
        }
        Self { daemons_digest: daemon_specs.finish(), ..totals }
    }
}

fn may_block_eviction(spec: &PodSpec) -> bool {
    spec.unmodelled.is_some()
        || spec.owner.is_none()
        || spec.runs_to_completion
        || !spec.local_volumes.is_empty()
        || spec.tolerations.iter().any(|it| it.effect.is_none_or(|effect| effect == Effect::NoSchedule))
}

impl Deref for Residents {
    type Target = [Pod];

    fn deref(&self) -> &[Pod] {
        &self.pods
    }
}

/// A copy is made only in order to change it, so it starts with no totals.
impl Clone for Residents {
    fn clone(&self) -> Self {
        Self { pods: self.pods.clone(), ..Self::default() }
    }
}

impl PartialEq for Residents {
    fn eq(&self, other: &Self) -> bool {
        self.pods == other.pods
    }
}

impl Eq for Residents {}

impl FromIterator<Pod> for Residents {
    fn from_iter<I: IntoIterator<Item = Pod>>(pods: I) -> Self {
        let mut residents = Self::default();
        pods.into_iter().for_each(|pod| residents.put(pod));
        residents
    }
}
