//! The pods of one node, and sums over them that last until one of them changes.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::model::{Effect, ObjectKey, Pod, PodSpec, Resources, Role, SharedSpec, Unrequested};

/// Sorted by namespace and name.
#[derive(Debug, Default)]
pub struct Residents {
    pods: Vec<Pod>,
    totals: OnceLock<Totals>,
}

/// What spares a pass a walk over every pod. It leaves finished pods out, and depends on no config.
#[derive(Debug, Default)]
pub struct Totals {
    /// What all pods request.
    pub allocated: Resources,
    /// The parts of `allocated` that DaemonSet pods, and that pods which a drain must move, request.
    pub daemons: Resources,
    pub workloads: Resources,
    pub daemon_specs: Box<[SharedSpec]>,
    pub lowest_priority: Option<i32>,
    pub any_anti_affinity: bool,
    pub any_annotations: bool,
    pub any_unrequested: bool,
    /// Whether some config could find a workload pod unsafe to evict for what it is, whatever its annotations say.
    pub any_delicate: bool,
    /// The places of the workload pods of which one has the highest score, whatever a missing request counts as.
    contenders: Box<[u32]>,
}

impl Residents {
    /// Those of a node with no pod.
    pub fn none() -> &'static Self {
        static NONE: Residents = Residents { pods: Vec::new(), totals: OnceLock::new() };
        &NONE
    }

    pub fn totals(&self) -> &Totals {
        self.totals.get_or_init(|| Totals::of(&self.pods))
    }

    /// The workload pods that may have the highest score.
    pub fn contenders(&self) -> impl Iterator<Item = &Pod> {
        self.totals().contenders.iter().map(|at| &self.pods[*at as usize])
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&Pod> {
        self.position(key).ok().map(|at| &self.pods[at])
    }

    pub(super) fn put(&mut self, pod: Pod) {
        self.totals.take();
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
            self.totals.take();
            self.pods.remove(at);
        }
    }

    fn position(&self, key: &ObjectKey) -> Result<usize, usize> {
        self.pods.binary_search_by(|pod| (&pod.spec.namespace, &pod.name).cmp(&(&key.namespace, &key.name)))
    }
}

impl Totals {
    fn of(pods: &[Pod]) -> Self {
        let mut totals = Self::default();
        let (mut daemon_specs, mut contenders) = (Vec::new(), Vec::new());
        let mut largest: Option<(f64, u32)> = None;
        for (at, pod) in (0..).zip(pods).filter(|(_, pod)| pod.occupies()) {
            let spec = &pod.spec;
            totals.allocated += &spec.requests;
            totals.lowest_priority = Some(totals.lowest_priority.map_or(spec.priority, |it| it.min(spec.priority)));
            totals.any_anti_affinity |= !spec.anti_affinity.is_empty();
            totals.any_annotations |= !spec.annotations.is_empty();
            totals.any_unrequested |= spec.unrequested != Unrequested::default();
            match spec.role {
                Role::Mirror => {}
                Role::Daemon => {
                    totals.daemons += &spec.requests;
                    daemon_specs.push(spec.clone());
                }
                Role::Workload => {
                    totals.workloads += &spec.requests;
                    totals.any_delicate |= is_delicate(spec);
                    if spec.unrequested != Unrequested::default() {
                        contenders.push(at);
                    } else if largest.is_none_or(|(score, _)| spec.requests.score() > score) {
                        largest = Some((spec.requests.score(), at));
                    }
                }
            }
        }
        contenders.extend(largest.map(|(_, at)| at));
        contenders.sort_unstable();
        Self { daemon_specs: daemon_specs.into(), contenders: contenders.into(), ..totals }
    }
}

fn is_delicate(spec: &PodSpec) -> bool {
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

/// A copy is made only in order to change it, so it starts with no totals.
impl Clone for Residents {
    fn clone(&self) -> Self {
        Self { pods: self.pods.clone(), totals: OnceLock::new() }
    }
}

impl PartialEq for Residents {
    fn eq(&self, other: &Self) -> bool {
        self.pods == other.pods
    }
}

impl FromIterator<Pod> for Residents {
    fn from_iter<I: IntoIterator<Item = Pod>>(pods: I) -> Self {
        let mut residents = Self::default();
        pods.into_iter().for_each(|pod| residents.put(pod));
        residents
    }
}
