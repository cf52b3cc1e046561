//! Derives from the snapshot what every decision needs: each node's pool, group and phase, the offerings, and the
//! brakes.

mod average_pod;
mod cache;
mod catalogue;
mod commitments;
mod daemons;
mod gangs;
mod group;
mod hardware;
mod health;
mod in_flight;
mod local_volumes;
mod lone_replicas;
mod node;
mod offering;
mod offerings;
mod ownership;
mod partitions;
mod pod_counts;
mod resolved_template;
mod template;
pub(super) mod weights;
mod workloads;

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use ebbtide_model::config::{Commitment, Mode, Pool};
use ebbtide_model::snapshot::{Answer, ClusterState, GroupView};
use ebbtide_model::{Brake, BrakeKind, Labels, Machine, MachineState, Name, Resources, Selector, Time};

use super::{Input, NodeCounts, Purpose, Timers};
use crate::scheduling::Lookups;
use cache::FactsCache;
use commitments::CommitmentFacts;
use gangs::Gangs;
use health::Health;
use in_flight::InFlightEvictions;
use local_volumes::LocalVolumes;
use partitions::Partitions;

pub(super) use average_pod::AveragePod;
pub(super) use daemons::Daemons;
pub(super) use gangs::Gang;
pub(super) use group::GroupFacts;
pub(super) use lone_replicas::LoneMove;
pub(super) use node::{NodeFacts, NodePhase};
pub(super) use offering::{Offering, OfferingId, Supply};
pub(super) use offerings::{Offerings, observed_templates};
pub(super) use ownership::Ownership;
pub(super) use partitions::{Extent, Partition};
pub(super) use template::{is_startup_taint, planned_node};
pub(super) use workloads::Workloads;

pub struct ClusterFacts<'a> {
    pub(super) input: Input<'a>,
    pub(super) cluster: &'a ClusterState,
    /// Every node, sorted by name.
    pub(super) nodes: Vec<NodeFacts<'a>>,
    pub(super) pools: Vec<PoolFacts<'a>>,
    /// The groups of all pools.
    pub(super) groups: Vec<GroupFacts<'a>>,
    pub(super) offerings: Offerings,
    pub(super) daemons: Daemons<'a>,
    pub(super) lookups: Lookups,
    pub(super) gangs: Gangs<'a>,
    pub(super) health: Health,
    pub(super) brakes: Vec<Brake>,
    pub(super) commitments: Vec<CommitmentFacts<'a>>,
    /// The hourly price of all pools' nodes and machines.
    pub(super) price: f64,
    /// A group whose machines no listing and no stored state tells of, as just after a restart. Set only if there is a
    /// limit over all pools, which any purchase could then exceed.
    pub(super) uncounted_group: Option<usize>,
    pub(super) partitions: Partitions<'a>,
    pub(super) local_volumes: LocalVolumes<'a>,
    pub(super) in_flight: InFlightEvictions,
    workloads: OnceCell<Workloads>,
    /// The number of distinct values of [`NodeFacts::zone`].
    pub(super) zones: usize,
    /// What the next pass may reuse.
    pub(super) cache: Option<Arc<FactsCache>>,
    next_pass: Cell<Option<Time>>,
}

pub(super) struct PoolFacts<'a> {
    pub config: &'a Pool,
    pub selector: Selector,
    pub timers: &'a Timers,
    pub groups: Range<usize>,
    pub nodes: Vec<usize>,
    /// The virtual nodes that match its selector. They are no machines, so they are in no list or sum but this.
    pub virtual_nodes: Vec<usize>,
    /// The pool's nodes, and its machines that have no Node.
    pub counts: NodeCounts,
    /// The part of `counts` that no limit counts. See [`NodeFacts::is_written_off`].
    pub written_off: u32,
    /// The sum over the pool's nodes.
    pub allocatable: Resources,
    /// The allocatable that the pool's nodes and machines have or will have. Complete only if some `max_resources`
    /// applies.
    pub limited: Resources,
    /// This field and the next two sum the nodes' [`Totals`](ebbtide_model::snapshot::Totals).
    pub allocated: Resources,
    pub daemons: Resources,
    pub workloads: Resources,
}

impl PoolFacts<'_> {
    /// The nodes and machines that count towards limits.
    pub fn size(&self) -> u32 {
        self.counts.total() - self.written_off
    }
}

impl<'a> ClusterFacts<'a> {
    pub fn new(input: Input<'a>) -> Self {
        let cluster = &*input.snapshot.cluster;
        let cached = input.memory.hints.cache.get::<FactsCache>();
        let mut facts = Self {
            input,
            cluster,
            nodes: Vec::new(),
            pools: Vec::new(),
            groups: Vec::new(),
            offerings: Offerings::default(),
            daemons: Daemons::default(),
            lookups: Lookups::of(cluster, cached.map(|it| &it.lookups)),
            gangs: Gangs::default(),
            health: Health::default(),
            brakes: input.brakes.to_vec(),
            commitments: Vec::new(),
            price: 0.0,
            uncounted_group: None,
            partitions: Partitions::default(),
            local_volumes: LocalVolumes::default(),
            in_flight: InFlightEvictions::default(),
            workloads: OnceCell::new(),
            zones: 0,
            cache: None,
            next_pass: Cell::new(None),
        };
        facts.list_pools();
        let earlier = cached.filter(|cache| *cache.config == *input.config);
        let ownership =
            earlier.map(|it| it.ownership.clone()).filter(|ownership| ownership.is_still_valid(cluster, &facts.groups));
        let ownership = ownership.unwrap_or_else(|| Arc::new(Ownership::new(cluster, &facts.pools, &facts.groups)));
        facts.list_nodes(&ownership);
        facts.daemons = Daemons::new(cluster, &facts.nodes);
        facts.commitments = CommitmentFacts::list(input.config, &facts.groups);
        facts.offerings = Offerings::of_groups(&facts, &ownership, earlier);
        let groups = facts.offerings.cached.clone();
        let remembered = facts.pools.iter().map(|pool| pool.timers.observed.clone()).collect();
        let config = earlier.map_or_else(|| Arc::new(input.config.clone()), |it| it.config.clone());
        let lookups = facts.lookups.clone();
        facts.cache =
            Some(Arc::new(FactsCache { config, lookups, ownership, remembered, groups, pod_counts: OnceLock::new() }));
        facts.count_nodes();
        facts.count_by_offering();
        facts.local_volumes = LocalVolumes::find(cluster, &facts.nodes);
        facts.partitions = Partitions::find(&facts);
        for offering in facts.offerings.all_mut() {
            offering.is_likely_to_fail |= offering.zone().is_some_and(|zone| facts.partitions.cuts_off(zone));
        }
        facts.in_flight = InFlightEvictions::follow(&facts);
        facts.gangs = Gangs::find(cluster, &facts.nodes);
        facts.health = Health::assess(&facts);
        facts.brakes.extend(facts.health.brakes().cloned());
        facts.apply_brakes();
        facts.uncounted_group = facts.find_uncounted_group();
        facts
    }

    fn list_pools(&mut self) {
        static NO_TIMERS: LazyLock<Timers> = LazyLock::new(Timers::default);
        for (at, pool) in self.input.config.pools.iter().enumerate() {
            let first = self.groups.len();
            for group in &pool.groups {
                self.groups.push(GroupFacts::new(self.input.snapshot, (at, pool), group));
            }
            self.pools.push(PoolFacts {
                config: pool,
                selector: pool.selector(),
                timers: self.input.memory.timers.get(&pool.name).unwrap_or(&NO_TIMERS),
                groups: first..self.groups.len(),
                nodes: Vec::new(),
                virtual_nodes: Vec::new(),
                counts: NodeCounts::default(),
                written_off: 0,
                allocatable: Resources::default(),
                limited: Resources::default(),
                allocated: Resources::default(),
                daemons: Resources::default(),
                workloads: Resources::default(),
            });
        }
    }

    fn list_nodes(&mut self, ownership: &Ownership) {
        for (group, own) in self.groups.iter_mut().zip(&ownership.groups) {
            group.nodeless = own.nodeless.iter().filter_map(|at| group.listing()?.machines.get(*at)).collect();
        }
        self.zones = ownership.zones;
        self.nodes.reserve_exact(self.cluster.nodes.len());
        for (at, ((node, residents), owner)) in self.cluster.nodes_with_residents().zip(&ownership.owner).enumerate() {
            let machine = owner.machine.and_then(|at| self.groups[owner.group?].listing()?.machines.get(at));
            let node_facts = NodeFacts::new(node, residents, owner, machine, self);
            // All sums are taken here, while the node is in the processor's cache.
            if let Some(pool) = node_facts.pool.map(|pool| &mut self.pools[pool]) {
                pool.nodes.push(at);
                pool.allocatable += &node.allocatable;
                pool.allocated += &node_facts.totals.allocated;
                pool.daemons += &node_facts.totals.daemons;
                pool.workloads += &node_facts.totals.workloads;
            }
            owner.virtual_in.into_iter().for_each(|pool| self.pools[pool].virtual_nodes.push(at));
            self.nodes.push(node_facts);
        }
    }

    fn count_nodes(&mut self) {
        for at in 0..self.nodes.len() {
            let NodeFacts { group, machine, node, .. } = self.nodes[at];
            self.nodes[at].offering = group.map(|group| self.offerings.of_machine(group, machine, &node.labels));
            let phase = NodePhase::of(&self.nodes[at], self);
            self.nodes[at].phase = phase;
            let node_facts = &self.nodes[at];
            if let Some(pool) = node_facts.pool {
                *phase.counter(&mut self.pools[pool].counts) += 1;
                if node_facts.is_written_off(self) {
                    self.pools[pool].written_off += 1;
                } else if !self.input.config.limits.max_resources.is_empty()
                    || !self.pools[pool].config.max_resources.is_empty()
                {
                    let mut allocatable = node_facts.node.allocatable.clone();
                    let template = self.offerings.of_node(node_facts).and_then(Offering::template);
                    template
                        .iter()
                        .filter(|_| phase != NodePhase::Ready)
                        .for_each(|it| allocatable.raise_to(&it.allocatable));
                    self.pools[pool].limited += &allocatable;
                }
            }
            if let Some(group) = node_facts.group {
                *phase.counter(&mut self.groups[group].counts) += 1;
            }
        }
    }

    fn count_by_offering(&mut self) {
        commitments::claim_for_nodes(&mut self.commitments, &self.offerings, &self.pools, &mut self.nodes);
        for node_facts in &self.nodes {
            if let Some(offering) = node_facts.offering.map(|id| &mut self.offerings[id]) {
                offering.machines += 1;
                offering.nodes_in_use += node_facts.totals.allocated.fullness_of(&node_facts.node.allocatable);
            }
        }
        for at in 0..self.groups.len() {
            for (id, counts) in self.nodeless_of(at) {
                self.count_nodeless(id, counts);
            }
        }
        self.price = self.offerings.all().iter().map(|it| it.price.unwrap_or(0.0) * f64::from(it.machines)).sum();
    }

    /// The group's machines that have no Node, whether they are listed or only ordered.
    fn nodeless_of(&self, at: usize) -> Vec<(OfferingId, NodeCounts)> {
        let (group, none) = (&self.groups[at], NodeCounts::default());
        let mut own = NodeCounts { starting: group.view.map_or(0, |view| view.ordered), ..none };
        let mut nodeless = Vec::new();
        for (name, &starting) in group.view.iter().flat_map(|view| &view.launching) {
            own.starting = own.starting.saturating_sub(starting);
            nodeless.push((self.offerings.named(at, Some(name)), NodeCounts { starting, ..none }));
        }
        match group.listing() {
            Some(listing) if listing.launch_failure.is_some() => own.unready += listing.unfilled(),
            Some(listing) => own.starting += listing.unfilled(),
            None => {}
        }
        nodeless.extend((own != none).then(|| (self.offerings.named(at, None), own)));
        for machine in &group.nodeless {
            let counts = match machine.state {
                MachineState::Deleting => NodeCounts { leaving: 1, ..none },
                _ if self.is_booting(group, machine) => NodeCounts { starting: 1, ..none },
                _ => NodeCounts { unready: 1, ..none },
            };
            nodeless.push((self.offerings.of_machine(at, Some(machine), &Labels::default()), counts));
        }
        nodeless
    }

    fn count_nodeless(&mut self, id: OfferingId, counts: NodeCounts) {
        let Offering { group, pool, .. } = self.offerings[id];
        self.groups[group].upcoming += counts.starting;
        self.groups[group].counts += counts;
        self.pools[pool].counts += counts;
        if let Some(template) = self.offerings[id].template() {
            self.pools[pool].limited += &template.allocatable.times(counts.total().into());
        }
        self.offerings[id].machines += counts.total() - counts.starting;
        let mut left = counts.starting;
        while left > 0 {
            let claimed = commitments::claim(&mut self.commitments, &self.offerings, id);
            let count = if claimed == id { left } else { 1 };
            self.offerings[claimed].machines += count;
            self.offerings[claimed].upcoming += count;
            left -= count;
        }
    }

    pub(super) fn is_booting(&self, group: &GroupFacts<'_>, machine: &Machine) -> bool {
        let timeout = self.pools[group.pool].config.startup_timeout;
        matches!(machine.state, MachineState::Starting | MachineState::Running)
            && !machine.interrupted
            && machine.created.is_none_or(|created| !self.has_passed(created + timeout))
    }

    fn find_uncounted_group(&self) -> Option<usize> {
        let limits = &self.input.config.limits;
        (limits.max_nodes.is_some() || limits.max_price.is_some() || !limits.max_resources.is_empty()).then_some(())?;
        let has_no_state = |pool: &Name| {
            self.brakes.iter().any(|brake| brake.kind == BrakeKind::StateUnavailable && brake.pool == *pool)
        };
        self.groups.iter().position(|it| it.view.is_some() && it.listing().is_none() && has_no_state(&it.key.pool))
    }

    fn apply_brakes(&mut self) {
        for group in &self.groups {
            let brake = |kind, detail: &str| Brake::on_group(kind, &group.key.pool, &group.key.group, detail);
            if let Some(GroupView { answer: Answer::Failed { error, .. }, .. }) = group.view {
                self.brakes.push(brake(BrakeKind::ProviderUnavailable, error));
            } else if let Some(unsettled) = group.listing().and_then(|listing| listing.unsettled.as_ref()) {
                self.brakes.push(brake(BrakeKind::Unsettled, &unsettled.detail));
            }
        }
        // The `ManyUnready` brake is for an ongoing outage of unknown cause. A node does not count if it never was
        // Ready, has lost its machine, or has been unready for very long. Otherwise the brake could stay on for ever.
        let silent =
            self.nodes.iter().filter(|node_facts| matches!(node_facts.phase, NodePhase::Unready | NodePhase::Dead));
        let silent = silent.filter(|node_facts| !node_facts.has_lost_its_machine());
        let silent: Vec<_> =
            silent.filter_map(|node_facts| Some((node_facts.pool, node_facts.silent_since()?))).collect();
        for (at, pool) in self.pools.iter().enumerate() {
            let wait = pool.config.scale_down.surely_dead_after();
            let down = || silent.iter().filter(|(_, since)| !self.has_passed(*since + wait));
            let in_pool = (down().filter(|(own, _)| *own == Some(at)).count(), pool.nodes.len(), "pool");
            let in_cluster = (down().count(), self.nodes.len(), "cluster");
            let too_many = |&(down, all, _): &_| down > pool.config.brakes.max_unready.of(all as u32).max(1) as usize;
            if let Some((down, all, place)) = [in_pool, in_cluster].into_iter().find(too_many) {
                let detail = format!("{down} of the {place}'s {all} nodes are unready");
                self.brakes.push(Brake::on_pool(BrakeKind::ManyUnready, &pool.config.name, detail));
            }
        }
    }

    /// Counted on first use, since a pass that can remove nothing does not need it.
    pub(super) fn workloads(&self) -> &Workloads {
        self.workloads.get_or_init(|| {
            let earlier = self.input.memory.hints.cache.get::<FactsCache>().and_then(|it| it.pod_counts.get());
            let mut counts = earlier.cloned().unwrap_or_default();
            counts.update(&self.nodes);
            let workloads = Workloads::count(self, &counts);
            self.cache.iter().zip([counts]).for_each(|(cache, counts)| drop(cache.pod_counts.set(counts)));
            workloads
        })
    }

    pub(super) fn commitment_of(&self, offering: &Offering) -> Option<&'a Commitment> {
        offering.paid.map(|paid| self.commitments[paid.commitment].config)
    }

    pub(super) fn growth_brake(&self, group: &GroupFacts<'_>) -> Option<&Brake> {
        let unsettled =
            group.listing().and_then(|listing| listing.unsettled.as_ref()).is_some_and(|it| it.stops_growth);
        self.brakes.iter().find(|brake| {
            (brake.kind.stops_growth() || unsettled && brake.kind == BrakeKind::Unsettled)
                && brake.covers(&group.key.pool, Some(&group.key.group), None)
        })
    }

    pub(super) fn removal_brakes<'s>(
        &'s self,
        group: &'s GroupFacts<'_>,
        node: Option<&'s Name>,
    ) -> impl Iterator<Item = &'s Brake> {
        let covers = move |brake: &&Brake| brake.covers(&group.key.pool, Some(&group.key.group), node);
        self.brakes.iter().filter(|brake| brake.kind.stops_removal()).filter(covers)
    }

    /// The pools, in the order in which they are offered pods and capacity. In the daemon's loop, pools in `observe`
    /// mode come last, so that they cannot starve an active pool.
    pub(super) fn pool_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.pools.len()).collect();
        order.sort_by_key(|at| {
            let config = self.pools[*at].config;
            (self.input.purpose == Purpose::Loop && config.mode == Mode::Observe, Reverse(config.priority))
        });
        order
    }

    /// Whether a deadline has passed. If not, the plan asks for a pass when it does.
    pub(super) fn has_passed(&self, deadline: Time) -> bool {
        self.wake_at(deadline);
        deadline <= self.input.now
    }

    /// Whether a wait is over that began at `since`, or that has no timer yet.
    pub(super) fn has_waited(&self, since: Option<Time>, wait: Duration) -> bool {
        since.is_none() && self.input.purpose == Purpose::Preview
            || self.has_passed(since.unwrap_or(self.input.now) + wait)
    }

    pub(super) fn wake_at(&self, time: Time) {
        if time > self.input.now && self.next_pass.get().is_none_or(|next| time < next) {
            self.next_pass.set(Some(time));
        }
    }

    pub(super) fn next_pass(&self) -> Option<Time> {
        self.next_pass.get()
    }

    pub(super) fn nodes_of(&self, pool: usize) -> impl Iterator<Item = &NodeFacts<'a>> {
        self.pools[pool].nodes.iter().map(|at| &self.nodes[*at])
    }

    pub(super) fn node_named(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|node_facts| node_facts.node.name.as_str().cmp(name)).ok()
    }
}
