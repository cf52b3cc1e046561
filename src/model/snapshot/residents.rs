//! The pods of one node, with totals that are cached until one of the pods changes.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::OnceLock;

use rustc_hash::FxHasher;

use super::tiers::{Tier, tiers};
use crate::{Effect, ObjectKey, Pod, PodSpec, Resources, Role, SharedSpec, Unrequested};

/// The pods bound to one node, sorted by namespace and name.
#[derive(Debug, Default)]
pub struct Residents {
    pods: Vec<Pod>,
    totals: OnceLock<Totals>,
    tiers: OnceLock<Box<[Tier]>>,
}

/// Totals over a node's unfinished pods, so that a pass need not walk every pod. They do not depend on the config.
#[derive(Debug, Default)]
pub struct Totals {
    /// What all pods request.
    pub allocated: Resources,
    /// The part of `allocated` that DaemonSet pods request. `workloads` is the part of the pods that a drain must move.
    pub daemons: Resources,
    pub workloads: Resources,
    /// Equal for nodes whose DaemonSet pods have the same specs.
    pub daemons_digest: u64,
    pub lowest_priority: Option<i32>,
    pub any_anti_affinity: bool,
    pub any_prefers_apart: bool,
    pub any_annotations: bool,
    pub any_unrequested: bool,
    /// See [`Pod::is_marked`].
    pub any_marked: bool,
    /// Whether the spec of some workload pod, annotations aside, could make it unsafe to move under some config.
    pub may_block_eviction: bool,
    pub any_runs_to_completion: bool,
    pub any_of_a_replica_set: bool,
    /// The specs of the pods that have resource claims. Adjacent pods that share a spec count once.
    pub claimants: Vec<SharedSpec>,
    pub any_shared_claims: bool,
    /// Whether some pod names a gang. Unlike the other totals, this one covers finished pods.
    pub any_gang: bool,
    /// The indexes of the workload pods that lack a request, whose score therefore depends on the config.
    unsized_pods: Vec<usize>,
    /// The highest score among the other workload pods, and that pod's index.
    largest: Option<(f64, usize)>,
}

impl Residents {
    /// The empty set, for a node with no pods.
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

    /// The first workload pod with the highest score. `score` is called only for pods that lack a request.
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
                // Grow in small steps. Pods take most of the memory, and doubling would leave a quarter of it unused.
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
        let mut totals = Self { any_gang: pods.iter().any(|pod| pod.spec.gang.is_some()), ..Self::default() };
        let mut daemon_specs = FxHasher::default();
        for (at, pod) in pods.iter().enumerate().filter(|(_, pod)| pod.occupies()) {
            let spec = &pod.spec;
            totals.allocated += &spec.requests;
            totals.lowest_priority = Some(totals.lowest_priority.map_or(spec.priority, |it| it.min(spec.priority)));
            totals.any_anti_affinity |= !spec.anti_affinity.is_empty();
            totals.any_prefers_apart |= !spec.prefers_apart.is_empty();
            totals.any_marked |= pod.is_marked();
            if !spec.device_claims.is_empty() && totals.claimants.last().is_none_or(|last| last.id() != spec.id()) {
                totals.any_shared_claims |= spec.shared_device_claims().next().is_some();
                totals.claimants.push(spec.clone());
            }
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
                    totals.any_runs_to_completion |= spec.runs_to_completion;
                    totals.any_of_a_replica_set |= spec.is_of_a_replica_set();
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
        || !spec.local_volumes.is_empty()
        || spec.tolerations.iter().any(|it| it.effect.is_none_or(|effect| effect == Effect::NoSchedule))
}

impl Deref for Residents {
    type Target = [Pod];

    fn deref(&self) -> &[Pod] {
        &self.pods
    }
}

/// A clone is made only in order to be changed, so the cached totals are not copied.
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
