//! Derives the spec with which a running pod is rescheduled in the simulation.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use ebbtide_model::{
    Name, Node, Operator, Owner, Pod, PodSpec, Requirement, Selector, SharedSpec, SpecId, Unrequested, keys,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::facts::{ClusterFacts, LoneMove};

/// The namespace, the owner and a StatefulSet's revision. Pods that share these have the same images.
type Revision<'a> = (&'a Name, &'a Owner, Option<&'a Name>);

fn revision(spec: &PodSpec) -> Option<Revision<'_>> {
    Some((&spec.namespace, spec.owner.as_ref()?, spec.labels.get(keys::REVISION_HASH)))
}

pub struct MoverSpecs<'a> {
    facts: &'a ClusterFacts<'a>,
    /// The CPU architectures of all nodes and of all offerings.
    architectures: OnceCell<BTreeSet<&'a Name>>,
    /// The revision of each Ready pod, with the architecture that it runs on.
    proven: OnceCell<FxHashSet<(Revision<'a>, &'a Name)>>,
    known: FxHashMap<(SpecId, Option<&'a Name>), SharedSpec>,
}

impl<'a> MoverSpecs<'a> {
    pub(super) fn new(facts: &'a ClusterFacts<'a>) -> Self {
        Self { facts, architectures: OnceCell::new(), proven: OnceCell::new(), known: FxHashMap::default() }
    }

    /// A container with no request gets the configured default. An image may be built for only one CPU architecture,
    /// and a pod does not say so. The pod is therefore kept off any architecture that it does not name, and on which
    /// neither it nor a Ready pod of its revision runs.
    pub fn of(&mut self, spec: &SharedSpec, node: &'a Node) -> SharedSpec {
        let own = node.labels.architecture().filter(|_| self.are_architectures_mixed());
        let has_claims = !spec.claims.is_empty() || self.facts.lookups.has_class_requests(spec);
        if spec.unrequested == Unrequested::default() && own.is_none() && !has_claims {
            return spec.clone();
        }
        if let Some(known) = self.known.get(&(spec.id(), own)) {
            return known.clone();
        }
        let moved = self.facts.lookups.to_schedule(&SharedSpec::from(PodSpec {
            is_successor: true,
            requests: self.facts.input.config.pods.assumed_requests(spec),
            unrequested: Unrequested::default(),
            untried_architectures: own.map(|own| self.untried(spec, own)).unwrap_or_default(),
            ..PodSpec::clone(spec)
        }));
        self.known.insert((spec.id(), own), moved.clone());
        moved
    }

    /// Like [`Self::of`]. A member of a gang with a topology key stays in the gang's domain. The successor of a
    /// surging pod starts while the pod still counts for its own anti-affinity and spread, so the successor has to avoid
    /// the pod's domain.
    pub fn of_pod(&mut self, pod: &Pod, node: &'a Node) -> SharedSpec {
        let mut spec = self.of(&pod.spec, node);
        let gang_key = self.facts.cluster.gang_rule(&pod.spec).and_then(|rule| rule.topology_key.as_ref());
        if let Some((key, domain)) = gang_key.and_then(|key| Some((key, node.labels.get(key)?))) {
            spec = spec.confined([Requirement::equals(key.clone(), domain.clone())]);
        }
        let is_constrained = !spec.anti_affinity.is_empty() || !spec.spread.is_empty();
        if !is_constrained || LoneMove::of(self.facts, pod) != Some(LoneMove::Surge) {
            return spec;
        }
        let selects_itself = |selector: &Option<Selector>| selector.as_ref().is_some_and(|it| it.matches(&spec.labels));
        let has_other_domains = |key: &Name| {
            let mut domains = self.facts.nodes.iter().filter_map(|it| it.node.labels.get(key));
            domains.any(|domain| !node.labels.has(key, domain))
        };
        let repelling = spec.anti_affinity.iter().filter(|it| selects_itself(&it.selector)).map(|it| &it.topology_key);
        let even = spec.spread.iter().filter(|it| {
            it.max_skew == 1
                && selects_itself(&it.selector)
                && (it.min_domains > 1 || has_other_domains(&it.topology_key))
        });
        let elsewhere = |key: &Name| {
            Some(Requirement {
                key: key.clone(),
                operator: Operator::NotIn,
                values: vec![node.labels.get(key)?.clone()],
            })
        };
        let keys = repelling.chain(even.map(|it| &it.topology_key));
        spec.confined(keys.filter_map(elsewhere))
    }

    pub fn are_architectures_mixed(&self) -> bool {
        !self.facts.input.config.pods.any_architecture && self.architectures().len() > 1
    }

    fn architectures(&self) -> &BTreeSet<&'a Name> {
        self.architectures.get_or_init(|| {
            let offered = self.facts.offerings.all().iter().filter_map(|it| Some(&it.template()?.labels));
            let all = self.facts.nodes.iter().map(|node_facts| &node_facts.node.labels).chain(offered);
            let mut architectures = BTreeSet::new();
            architectures.extend(all.filter_map(|labels| labels.architecture()));
            architectures
        })
    }

    fn untried(&self, spec: &PodSpec, own: &Name) -> Vec<Name> {
        let is_proven =
            |other: &Name| revision(spec).is_some_and(|revision| self.proven().contains(&(revision, other)));
        let others = self.architectures().iter().copied().filter(|other| *other != own);
        others.filter(|other| !spec.names_architecture(other) && !is_proven(other)).cloned().collect()
    }

    fn proven(&self) -> &FxHashSet<(Revision<'a>, &'a Name)> {
        self.proven.get_or_init(|| {
            let mut proven = FxHashSet::default();
            for node_facts in &self.facts.nodes {
                let Some(architecture) = node_facts.node.labels.architecture() else { continue };
                let specs = node_facts.pods.iter().filter(|pod| pod.ready && pod.must_leave()).map(|pod| &pod.spec);
                proven.extend(specs.filter_map(|spec| Some((revision(spec)?, architecture))));
            }
            proven
        })
    }
}
