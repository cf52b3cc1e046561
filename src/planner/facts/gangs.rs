//! Finds the cluster's gangs, and their members.

use std::collections::BTreeMap;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{GangApi, GangRef, GangRule, Name, Pod, PodSpec};

use super::NodeFacts;

#[derive(Default)]
pub struct Gangs<'a>(BTreeMap<(&'a Name, &'a GangRef), Gang<'a>>);

pub struct Gang<'a> {
    pub name: &'a Name,
    /// `None` if the gang's object is not known. The gang is then taken to need all the members that it has.
    pub rule: Option<&'a GangRule>,
    /// The members that have a node. For Volcano, those that have succeeded count too.
    pub bound: Vec<&'a Pod>,
    /// The members that have no node, gated ones included.
    pub unbound: Vec<&'a Pod>,
}

impl Gang<'_> {
    pub fn min_members(&self) -> usize {
        self.rule.map_or(self.bound.len() + self.unbound.len(), |rule| rule.min_members as usize)
    }
}

impl<'a> Gangs<'a> {
    pub(super) fn find(cluster: &'a ClusterState, nodes: &[NodeFacts<'a>]) -> Self {
        let mut gangs = BTreeMap::new();
        let bound = nodes.iter().filter(|node| node.totals.any_gang).flat_map(|node| node.pods);
        for pod in bound.chain(cluster.unbound_pods.values()).filter(|pod| !pod.terminating) {
            let Some(gang) = pod.spec.gang.as_ref().filter(|it| pod.occupies() || it.api == GangApi::Volcano) else {
                continue;
            };
            let new = || Gang {
                name: &gang.object,
                rule: cluster.gang_rule(&pod.spec),
                bound: Vec::new(),
                unbound: Vec::new(),
            };
            let gang = gangs.entry((&pod.spec.namespace, gang)).or_insert_with(new);
            if pod.node.is_some() { &mut gang.bound } else { &mut gang.unbound }.push(pod);
        }
        // Volcano gives every lone pod a group of one.
        let asks_for_more = |rule: &GangRule| rule.topology_key.is_some() || rule.unmodelled.is_some();
        gangs.retain(|_, gang| gang.min_members() > 1 || gang.rule.is_some_and(asks_for_more));
        Self(gangs)
    }

    pub fn of(&self, pod: &'a PodSpec) -> Option<&Gang<'a>> {
        self.0.get(&(&pod.namespace, pod.gang.as_ref()?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Gang<'a>> {
        self.0.values()
    }
}
