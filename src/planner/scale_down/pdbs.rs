//! Tracks PodDisruptionBudgets, so that a plan uses each allowed disruption only once. [`Replicas`] adds the implicit
//! budget that every replicated workload has.

use std::collections::BTreeMap;
use std::rc::Rc;

use ebbtide_model::{Budget, Name, ObjectKey, Phase, Pod, SpecId};
use rustc_hash::FxHashMap;

use super::replicas::Replicas;
use crate::KeepReason;
use crate::decisions::Kept;
use crate::facts::{ClusterFacts, LoneMove};

/// PDBs indexed by namespace, and by a label that their pods must have if the selector requires one.
type Filed<'a> = FxHashMap<(&'a Name, Option<(&'a Name, &'a Name)>), Vec<&'a Budget>>;

pub struct Pdbs<'a> {
    facts: &'a ClusterFacts<'a>,
    filed: Filed<'a>,
    covering: FxHashMap<SpecId, Rc<[&'a Budget]>>,
    reserved: BTreeMap<&'a ObjectKey, u32>,
    any_exhausted: bool,
    any_forbids_all: bool,
    may_overlap: bool,
    pub replicas: Replicas<'a>,
}

impl<'a> Pdbs<'a> {
    pub fn of(facts: &'a ClusterFacts<'a>) -> Self {
        let cluster = facts.cluster;
        let mut filed = Filed::default();
        for pdb in cluster.budgets.values() {
            let mut requirements = pdb.selector.iter().flat_map(|selector| &selector.requirements);
            let label = requirements.find_map(|each| Some((&each.key, each.only_value()?)));
            filed.entry((&pdb.key.namespace, label)).or_default().push(pdb);
        }
        let any_exhausted = cluster.budgets.values().any(|pdb| pdb.stale || pdb.disruptions_allowed == 0);
        // Most PDBs of a namespace require different values of the same label, and so cannot cover the same pod.
        let mut label_in: FxHashMap<&Name, Option<&Name>> = FxHashMap::default();
        let may_overlap = filed.iter().any(|((namespace, label), pdbs)| {
            let key = label.map(|(key, _)| key);
            pdbs.len() > 1 || *label_in.entry(namespace).or_insert(key) != key
        });
        let replicas = Replicas::new(facts);
        Self {
            facts,
            filed,
            covering: FxHashMap::default(),
            reserved: BTreeMap::new(),
            any_exhausted,
            any_forbids_all: cluster.budgets.values().any(|pdb| pdb.forbids_all),
            may_overlap,
            replicas,
        }
    }

    /// The PDBs that apply to evicting this pod. The Eviction API checks none for a pod that is still Pending.
    fn covering(&mut self, pod: &'a Pod) -> &[&'a Budget] {
        if self.filed.is_empty() || !pod.must_leave() || pod.terminating || pod.phase == Phase::Pending {
            return &[];
        }
        self.covering.entry(pod.spec.id()).or_insert_with(|| {
            let labels = pod.spec.labels.iter().map(Some).chain([None]);
            let likely = labels.filter_map(|label| self.filed.get(&(&pod.spec.namespace, label))).flatten();
            likely.filter(|pdb| pdb.covers(&pod.spec)).copied().collect()
        })
    }

    /// The PDB of which evicting this pod uses a disruption. A surge brings its own disruption with it.
    fn drawn_on(&mut self, pod: &'a Pod) -> Option<&'a Budget> {
        let pdb = self.covering(pod).first().copied().filter(|pdb| pod.ready || !pdb.lets_unready_pods_go())?;
        let is_surge = pod.surging || pdb.allows_surge() && LoneMove::of(self.facts, pod) == Some(LoneMove::Surge);
        (!is_surge).then_some(pdb)
    }

    /// Keeps a node with a pod that two PDBs cover, since the API server never allows such an eviction.
    pub fn overlap(&mut self, pods: &'a [Pod]) -> Option<Kept> {
        if !self.may_overlap {
            return None;
        }
        pods.iter().find_map(|pod| match self.covering(pod) {
            [one, other, ..] => {
                Some(kept_by_pdb(pod, format!("has two budgets, {} and {}", one.key.name, other.key.name)))
            }
            _ => None,
        })
    }

    /// Keeps a node whose lone replica has a PDB that says never. The API server would allow the eviction at the end of
    /// a surge, so this has to be checked throughout the drain.
    pub fn against_a_surge(&mut self, pods: &'a [Pod]) -> Option<Kept> {
        if !self.any_forbids_all {
            return None;
        }
        pods.iter().find_map(|pod| {
            let pdb = *self.covering(pod).iter().find(|pdb| pdb.forbids_all)?;
            (pod.surging || LoneMove::of(self.facts, pod) == Some(LoneMove::Surge))
                .then(|| kept_by_pdb(pod, format!("has the budget {}, which allows no disruption", pdb.key.name)))
        })
    }

    /// Keeps a node with a pod whose PDB allows no eviction at the moment.
    pub fn exhausted(&mut self, pods: &'a [Pod]) -> Option<Kept> {
        if !self.any_exhausted {
            return None;
        }
        pods.iter().find_map(|pod| match self.drawn_on(pod)? {
            pdb if pdb.stale => {
                Some(kept_by_pdb(pod, format!("has the budget {}, whose status is stale", pdb.key.name)))
            }
            pdb if pdb.disruptions_allowed == 0 => {
                Some(kept_by_pdb(pod, format!("has the budget {}, which has no disruption left", pdb.key.name)))
            }
            _ => None,
        })
    }

    /// The PDBs that keep the pod's node until someone changes them.
    pub fn blocking(&mut self, pod: &'a Pod) -> &[&'a Budget] {
        let alone = std::slice::from_ref(pod);
        let kept = self.overlap(alone).or_else(|| self.against_a_surge(alone)).or_else(|| self.exhausted(alone));
        if kept.is_some() { self.covering(pod) } else { &[] }
    }

    /// Returns a test of whether the API server would accept a pod's eviction, after those that passed the test before.
    pub fn accepts_in_turn(&mut self) -> impl FnMut(&'a Pod) -> bool {
        let mut used: BTreeMap<&ObjectKey, u32> = BTreeMap::new();
        move |pod| {
            self.drawn_on(pod).is_none_or(|pdb| {
                let used = used.entry(&pdb.key).or_default();
                *used += 1;
                !pdb.stale && *used <= pdb.disruptions_allowed
            })
        }
    }

    /// Whether these pods can be evicted on top of the disruptions already reserved.
    ///
    /// A node with more pods than a PDB allows disruptions may still go if no other node uses that PDB, and then drains
    /// at the PDB's pace. Otherwise such a node could never be removed.
    pub fn can_afford(&mut self, pods: &'a [Pod]) -> Result<(), Kept> {
        if let Some(kept) = self.exhausted(pods).or_else(|| self.replicas.last_among(pods)) {
            return Err(kept);
        }
        let mut wanted: BTreeMap<&ObjectKey, u32> = BTreeMap::new();
        for pod in pods {
            let Some(pdb) = self.drawn_on(pod) else { continue };
            let reserved = self.reserved.get(&pdb.key).copied().unwrap_or(0);
            let wanted = wanted.entry(&pdb.key).or_default();
            *wanted += 1;
            if reserved > 0 && reserved + *wanted > pdb.disruptions_allowed {
                let name = &pdb.key.name;
                return Err(kept_by_pdb(
                    pod,
                    format!("has the budget {name}, whose disruptions are promised to other nodes"),
                ));
            }
        }
        self.replicas.can_spare(pods)
    }

    pub fn reserve(&mut self, pods: &'a [Pod]) {
        self.replicas.reserve(pods);
        for pod in pods {
            if let Some(pdb) = self.drawn_on(pod) {
                *self.reserved.entry(&pdb.key).or_default() += 1;
            }
        }
    }
}

fn kept_by_pdb(pod: &Pod, what: String) -> Kept {
    Kept::new(KeepReason::Budget, format!("{} {what}", pod.key()))
}
