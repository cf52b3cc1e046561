//! What several checks need to know, worked out once.

use std::collections::BTreeMap;

use ebbtide_model::config::{Config, Group, Pool};
use ebbtide_model::snapshot::{ClusterState, GroupView, NodeIndex};
use ebbtide_model::{Brake, GroupKey, Machine, Name, Node, NodeTemplate, Pod, offering_of};
use rustc_hash::FxHashMap;

use crate::{GroupSummary, Home, Input, KeepReason, Plan, PlannedRemoval, PoolPlan, RemoveReason};

pub struct Facts<'a> {
    pub input: Input<'a>,
    pub config: &'a Config,
    pub cluster: &'a ClusterState,
    pub plan: &'a Plan,
    pub groups: BTreeMap<GroupKey, GroupFacts<'a>>,
    /// Keyed by node name.
    pub owners: FxHashMap<&'a str, Owner<'a>>,
    /// For each node, the pool whose plan lists it, and in which list.
    pub fates: FxHashMap<&'a str, (&'a Pool, Fate)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Kept(KeepReason),
    Reclaimed,
    Removed,
}

pub struct Owner<'a> {
    pub group: GroupKey,
    /// `None` if no provider was asked.
    pub machine: Option<&'a Machine>,
}

pub struct GroupFacts<'a> {
    pub pool: &'a Pool,
    pub group: &'a Group,
    pub view: Option<&'a GroupView>,
    pub summary: Option<&'a GroupSummary>,
    pub nodes: u32,
    pub without_node: Vec<&'a Machine>,
    /// Ordered, and not yet listed.
    pub unlisted: u32,
    /// How many machines this plan buys.
    pub added: u32,
}

impl GroupFacts<'_> {
    pub fn not_joined(&self) -> u32 {
        self.without_node.len() as u32 + self.unlisted
    }

    /// The template and the list price of an offering of the group's catalogue, or else of the group itself.
    pub fn offering(&self, name: Option<&Name>) -> (Option<&NodeTemplate>, Option<f64>) {
        let Some(summary) = self.summary else { return (None, self.group.price) };
        match summary.offerings.iter().find(|it| Some(&it.name) == name) {
            Some(offering) => (offering.template.as_deref(), offering.price),
            None => (summary.template.as_deref(), self.group.price.or(summary.price)),
        }
    }

    pub fn template(&self, offering: Option<&Name>) -> Option<&NodeTemplate> {
        self.offering(offering).0
    }

    /// The offering of each machine that has no Node.
    pub fn offerings_not_joined(&self) -> impl Iterator<Item = Option<&Name>> {
        let launching = self.view.iter().flat_map(|view| &view.launching);
        let launching = launching.flat_map(|(name, count)| std::iter::repeat_n(Some(name), *count as usize));
        let unlisted = launching.chain(std::iter::repeat(None)).take(self.unlisted as usize);
        self.without_node.iter().map(|machine| machine.offering.as_ref()).chain(unlisted)
    }
}

/// An entry of `remove`, with what it refers to.
#[derive(Clone, Copy)]
pub struct Leaving<'a> {
    pub pool: &'a Pool,
    pub removal: &'a PlannedRemoval,
    pub node: &'a Node,
    pub pods: &'a [Pod],
    /// The node does not have our drain taint yet.
    pub is_new: bool,
}

impl Leaving<'_> {
    /// Whether the planner chose the removal, rather than a person or a provider.
    pub fn is_chosen(&self) -> bool {
        !matches!(self.removal.reason, RemoveReason::Interrupted | RemoveReason::Requested)
    }

    /// Whether the node's pods are evicted by the planner's choice, and so have every protection.
    pub fn evicts_by_choice(&self) -> bool {
        self.is_chosen() && self.removal.reason != RemoveReason::Dead && !self.pool.drain.passive
    }

    /// The pods that are not leaving already, and do not go with the node.
    pub fn tenants(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.must_leave() && !pod.terminating)
    }
}

impl<'a> Facts<'a> {
    pub fn gather(input: Input<'a>, plan: &'a Plan) -> Self {
        let mut facts = Self {
            input,
            config: input.config,
            cluster: &input.snapshot.cluster,
            plan,
            groups: BTreeMap::new(),
            owners: FxHashMap::default(),
            fates: FxHashMap::default(),
        };
        let index = NodeIndex::new(facts.cluster);
        for (pool, planned) in facts.pools() {
            facts.fates.extend(listed_nodes(planned).map(|(node, fate)| (node.as_str(), (pool, fate))));
            for group in &pool.groups {
                facts.gather_group(pool, planned, group, &index);
            }
        }
        facts.assume_owners();
        facts
    }

    fn gather_group(&mut self, pool: &'a Pool, planned: &'a PoolPlan, group: &'a Group, index: &NodeIndex<'a>) {
        let key = pool.key_of(group);
        let view = self.input.snapshot.groups.get(&key);
        let listing = view.and_then(GroupView::latest);
        let mut facts = GroupFacts {
            pool,
            group,
            view,
            summary: planned.groups.iter().find(|summary| summary.name == group.name),
            nodes: 0,
            without_node: Vec::new(),
            unlisted: view.map_or(0, |view| view.ordered) + listing.map_or(0, |listing| listing.unfilled()),
            added: planned.add.iter().filter(|add| add.group == group.name).map(|add| add.count).sum(),
        };
        for machine in listing.iter().flat_map(|listing| &listing.machines) {
            let Some(node) = index.node_of(machine) else {
                facts.without_node.push(machine);
                continue;
            };
            facts.nodes += 1;
            self.owners.entry(&node.name).or_insert(Owner { group: key.clone(), machine: Some(machine) });
        }
        self.groups.insert(key, facts);
    }

    /// Where there is no listing, the nodes that match a group's selector are taken to be its machines.
    fn assume_owners(&mut self) {
        let unasked =
            self.config.groups().filter(|(key, ..)| self.groups[key].view.and_then(GroupView::latest).is_none());
        let unasked: Vec<_> = unasked.map(|(key, _, group)| (key, group.selector())).collect();
        for node in self.cluster.nodes.values().filter(|node| !node.is_always_permanent()) {
            let Some((pool, _)) = self.fates.get(node.name.as_str()) else {
                continue;
            };
            let found = unasked.iter().find(|(key, selector)| key.pool == pool.name && selector.matches(&node.labels));
            if let Some((key, _)) = found.filter(|_| !self.owners.contains_key(node.name.as_str())) {
                self.owners.insert(&node.name, Owner { group: key.clone(), machine: None });
                self.groups.entry(key.clone()).and_modify(|group| group.nodes += 1);
            }
        }
    }

    pub fn pools(&self) -> impl Iterator<Item = (&'a Pool, &'a PoolPlan)> + use<'a> {
        self.config.pools.iter().zip(&self.plan.pools)
    }

    pub fn groups_of(&self, pool: &Pool) -> impl Iterator<Item = &GroupFacts<'a>> {
        pool.groups.iter().filter_map(|group| self.groups.get(&pool.key_of(group)))
    }

    pub fn group_of(&self, node: &str) -> Option<&GroupFacts<'a>> {
        self.groups.get(&self.owners.get(node)?.group)
    }

    /// What the node's group promises of such a node.
    pub fn template_of(&self, node: &Node) -> Option<&NodeTemplate> {
        let listed = self.owners.get(node.name.as_str())?.machine.and_then(|machine| machine.offering.clone());
        self.group_of(&node.name)?.template(listed.or_else(|| offering_of(&node.labels)).as_ref())
    }

    pub fn fate(&self, node: &str) -> Option<Fate> {
        self.fates.get(node).map(|(_, fate)| *fate)
    }

    /// Whether limits count the node. An unready Node whose machine no group has may be left out.
    pub fn counts_towards_limits(&self, node: &str) -> bool {
        self.owners.contains_key(node)
            || self.cluster.nodes.get(node).is_some_and(|node| node.ready && !node.is_virtual())
    }

    /// Every node and machine, booting or leaving.
    pub fn size(&self, pool: &Pool, planned: &PoolPlan) -> u32 {
        listed_nodes(planned).filter(|(node, _)| self.counts_towards_limits(node)).count() as u32
            + self.groups_of(pool).map(GroupFacts::not_joined).sum::<u32>()
    }

    pub fn leaving_from(&self, pool: &'a Pool, planned: &'a PoolPlan) -> impl Iterator<Item = Leaving<'a>> {
        planned.remove.iter().filter_map(move |removal| {
            let node = self.cluster.nodes.get(&removal.node)?;
            let is_new = node.taint(&self.config.drain_taint).is_none();
            Some(Leaving { pool, removal, node, pods: self.cluster.pods_on(&node.name), is_new })
        })
    }

    pub fn leaving(&self) -> impl Iterator<Item = Leaving<'a>> {
        self.pools().flat_map(|(pool, planned)| self.leaving_from(pool, planned))
    }

    /// The target of each pod that is placed or moved.
    pub fn homes(&self) -> impl Iterator<Item = &'a Home> {
        let moves = self.plan.pools.iter().flat_map(|pool| &pool.remove).flat_map(|removal| &removal.moves);
        self.plan.placed.iter().map(|placement| &placement.home).chain(moves.map(|each| &each.to))
    }

    pub fn brakes(&self) -> impl Iterator<Item = &'a Brake> {
        self.input.brakes.iter().chain(&self.plan.brakes)
    }
}

pub fn listed_nodes(pool: &PoolPlan) -> impl Iterator<Item = (&Name, Fate)> {
    (pool.keep.iter().map(|keep| (&keep.node, Fate::Kept(keep.reason))))
        .chain(pool.reclaim.iter().map(|reclaim| (&reclaim.node, Fate::Reclaimed)))
        .chain(pool.remove.iter().map(|removal| (&removal.node, Fate::Removed)))
}
