//! Dynamic Resource Allocation: which devices there are, and which of them the simulated pods hold.
//!
//! `inventory.rs` starts from the cluster's ResourceSlices and allocated claims. `claims.rs` resolves a pod's claims,
//! whose selectors `cel/` evaluates, and `allocator.rs` finds devices for them on one node.

mod allocator;
mod cel;
mod claims;
mod inventory;
mod pool;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{
    AllocatedDevice, Allocation, DeviceClaim, DeviceReach, Name, ObjectKey, Resources, Role, SharedSpec, SpecId,
};
use rustc_hash::FxHashMap;

use super::{NodeId, NodeInfo};
use allocator::{Allocator, Pick, Refusal};
use claims::{Match, Resolver, Source};
use pool::{PoolState, reaches};

pub use allocator::DeviceProblem;
pub use cel::Selectors;
pub use claims::{PodClaim, PodClaims};
pub use inventory::Inventory;
pub use pool::{Pool, Pools};

/// How many pods of one kind are tried on a node's shared or partitioned devices, to learn how many it holds.
const MOST_COPIES: usize = 128;

/// One node's devices, and what the pods that were placed on the node hold.
#[derive(Clone, Default)]
struct NodeDevices {
    pools: Pools,
    holds: Vec<Hold>,
    /// How many of the placed pods hold devices that we cannot name. While any does, no further pod gets a device.
    unaccounted: usize,
    /// Whether a pod that is bound to the node does. Most passes ask this of few nodes.
    any_resident_unaccounted: OnceCell<bool>,
    /// Whether the node is in [`Devices::available`].
    is_available: bool,
}

/// What one placed pod holds.
#[derive(Clone)]
struct Hold {
    spec: SpecId,
    /// For its own claims. `None` if the pod was placed although no devices were found for it.
    picks: Option<Vec<Pick>>,
    /// The shared claims that are allocated only in the simulation.
    planned: Vec<ObjectKey>,
    /// Its extended resources that the node serves with no claim.
    resources: Resources,
}

/// A shared claim that the simulation has allocated.
struct PlannedClaim {
    node: NodeId,
    picks: Vec<Pick>,
    users: u32,
}

/// What the rules need to know of the nodes, beside their devices.
#[derive(Clone, Copy)]
pub struct Nodes<'s> {
    pub all: &'s [NodeInfo],
    pub is_drained: &'s dyn Fn(NodeId) -> bool,
}

pub struct Devices {
    inventory: Arc<Inventory>,
    resolver: Resolver,
    /// Indexed by [`NodeId`]. Shorter than the list of nodes if the last nodes have no devices.
    local: Vec<NodeDevices>,
    network: Pools,
    planned: FxHashMap<ObjectKey, PlannedClaim>,
    /// For each shared claim that a drain would release, the node that it is on now.
    releasable: FxHashMap<ObjectKey, Option<NodeId>>,
    /// The nodes with a device of their own that no claim has whole.
    available: BTreeSet<NodeId>,
}

impl Devices {
    pub fn new(cluster: &ClusterState, inventory: Arc<Inventory>, selectors: Arc<Selectors>) -> Self {
        Self {
            network: inventory.network.clone(),
            inventory,
            resolver: Resolver::new(cluster, selectors),
            local: Vec::new(),
            planned: FxHashMap::default(),
            releasable: FxHashMap::default(),
            available: BTreeSet::new(),
        }
    }

    /// Gives a node its own pools. No pod may have been placed on the node.
    pub fn equip(&mut self, id: NodeId, pools: Pools) {
        if pools.is_empty() && self.local.len() <= id.index() {
            return;
        }
        let devices = self.on_mut(id);
        *devices = NodeDevices { pools, is_available: devices.is_available, ..NodeDevices::default() };
        self.note_change(id);
    }

    fn on_mut(&mut self, id: NodeId) -> &mut NodeDevices {
        self.local.resize_with(self.local.len().max(id.index() + 1), NodeDevices::default);
        &mut self.local[id.index()]
    }

    fn own_pools(&self, id: NodeId) -> &[PoolState] {
        self.local.get(id.index()).map_or(&[], |devices| devices.pools.states())
    }

    /// The node's own pools, and then those that several nodes reach. A [`Pick`] counts in this order.
    fn pools(&self, id: NodeId) -> Vec<&PoolState> {
        self.own_pools(id).iter().chain(self.network.states()).collect()
    }

    fn note_change(&mut self, id: NodeId) {
        let devices = &mut self.local[id.index()];
        match (std::mem::replace(&mut devices.is_available, devices.pools.any_available()), devices.is_available) {
            (false, true) => self.available.insert(id),
            (true, false) => self.available.remove(&id),
            _ => false,
        };
    }

    /// Whether the node has a device of its own that no claim has whole.
    #[inline]
    pub fn is_available(&self, id: NodeId) -> bool {
        self.local.get(id.index()).is_some_and(|devices| devices.is_available)
    }

    fn has_unknown_use(&self, id: NodeId, node: &NodeInfo) -> bool {
        let any_resident = || {
            let residents =
                node.residents.iter().filter(|it| !it.totals().claimants.is_empty()).flat_map(|it| it.iter());
            let mut users = residents.filter(|pod| pod.occupies() && !pod.spec.device_claims.is_empty());
            users.any(|pod| !self.inventory.accounts_for(pod))
        };
        let devices = self.local.get(id.index());
        devices.is_some_and(|it| it.unaccounted > 0 || *it.any_resident_unaccounted.get_or_init(any_resident))
    }

    pub fn claims_of(&mut self, pod: &SharedSpec, nodes: &[NodeInfo]) -> PodClaims {
        let claims = self.resolver.of_pod(pod)?;
        for claim in claims.iter() {
            if let Source::Shared(claim) = &claim.source
                && !self.releasable.contains_key(&claim.key)
            {
                self.releasable.insert(claim.key.clone(), released_by_a_drain_of(claim, nodes));
            }
        }
        Ok(claims)
    }

    /// The allocation that a shared claim keeps. The claim loses it once the last of its pods has left its node.
    fn lasting<'c>(&self, claim: &'c DeviceClaim, nodes: Nodes<'_>) -> Option<&'c Allocation> {
        let is_released = self.releasable.get(&claim.key).copied().flatten().is_some_and(nodes.is_drained);
        claim.allocation.as_ref().filter(|_| !is_released)
    }

    /// The claims that need new devices if the pod is to run on this node.
    fn open<'c>(&self, claims: &'c [PodClaim], id: NodeId, nodes: Nodes<'_>) -> Result<Vec<&'c PodClaim>, Refusal> {
        let node = &nodes.all[id.index()].node;
        let mut open: Vec<&PodClaim> = Vec::new();
        for claim in claims {
            let is_in_reach = match &claim.source {
                Source::Template => None,
                Source::Extended(_) => (node.allocatable.get(&claim.name) > 0).then_some(true),
                Source::Shared(shared) if shared.deleting => return Err((claim.name.clone(), DeviceProblem::Deleted)),
                Source::Shared(_) if open.iter().any(|it| is_same_claim(it, claim)) => Some(true),
                Source::Shared(shared) => match self.planned.get(&shared.key) {
                    Some(planned) => Some(planned.node == id || self.is_reached(planned, &nodes.all[id.index()])),
                    None => self.lasting(shared, nodes).map(|allocation| reaches(&allocation.reach, node)),
                },
            };
            match is_in_reach {
                None => open.push(claim),
                Some(true) => {}
                Some(false) => return Err((claim.name.clone(), DeviceProblem::Elsewhere)),
            }
        }
        Ok(open)
    }

    fn is_reached(&self, claim: &PlannedClaim, other: &NodeInfo) -> bool {
        claim.picks.iter().all(|Pick { id, .. }| {
            let pool = id.pool.checked_sub(self.own_pools(claim.node).len()).map(|at| &self.network.states()[at].pool);
            pool.is_some_and(|pool| pool.reaches(id.device, &other.node))
        })
    }

    fn allocate(
        &self,
        open: &[&PodClaim],
        id: NodeId,
        node: &NodeInfo,
        ignores_use: bool,
    ) -> Result<Vec<Pick>, Refusal> {
        if let Some(first) = open.first().filter(|_| !ignores_use)
            && self.has_unknown_use(id, node)
        {
            return Err((first.name.clone(), DeviceProblem::UnknownUse));
        }
        Allocator { pools: &self.pools(id), node: &node.node, ignores_use }.allocate(open)
    }

    /// With `ignores_use`, the answer is for a node on which no claim holds anything.
    pub fn check(&self, claims: &[PodClaim], id: NodeId, nodes: Nodes<'_>, ignores_use: bool) -> Result<(), Refusal> {
        self.allocate(&self.open(claims, id, nodes)?, id, &nodes.all[id.index()], ignores_use).map(drop)
    }

    /// The only nodes on which the pod may fit, if the pod needs a new device from its node's own pools.
    pub fn possible_nodes(&self, claims: &[PodClaim]) -> Option<&BTreeSet<NodeId>> {
        let needs_one = claims.iter().any(|it| matches!(it.source, Source::Template) && it.requests.least_devices > 0);
        (needs_one && !self.network.any_available()).then_some(&self.available)
    }

    fn change(&mut self, id: NodeId, picks: &[Pick], is_taken: bool) {
        let own = self.own_pools(id).len();
        for pick in picks.iter().filter(|pick| !pick.is_for_admin) {
            let state = match pick.id.pool.checked_sub(own) {
                Some(at) => &mut self.network.states_mut()[at],
                None => &mut self.local[id.index()].pools.states_mut()[pick.id.pool],
            };
            state.change(pick.id.device, pick.share.as_ref(), is_taken);
        }
        self.note_change(id);
    }

    /// Allocates the pod's claims, and returns what the pod takes of the node's plain resources in their place.
    pub fn reserve(&mut self, pod: &SharedSpec, id: NodeId, nodes: Nodes<'_>) -> Resources {
        let node = &nodes.all[id.index()];
        let mut hold = Hold { spec: pod.id(), picks: None, planned: Vec::new(), resources: Resources::default() };
        self.on_mut(id);
        if let Ok(claims) = self.claims_of(pod, nodes.all)
            && let Ok(open) = self.open(&claims, id, nodes)
            && let Ok(mut picks) = self.allocate(&open, id, node, false)
        {
            self.change(id, &picks, true);
            for (at, claim) in open.iter().enumerate() {
                if let Source::Shared(claim) = &claim.source {
                    let picks = picks.extract_if(.., |pick| pick.claim == at).collect();
                    self.planned.insert(claim.key.clone(), PlannedClaim { node: id, picks, users: 0 });
                }
            }
            hold.planned = pod.shared_device_claims().filter(|key| self.planned.contains_key(key)).collect();
            for key in &hold.planned {
                self.planned.entry(key.clone()).and_modify(|claim| claim.users += 1);
            }
            hold.resources = served_as_resources(&claims, node).collect();
            hold.picks = Some(picks);
        }
        // A daemon that gets no device merely does not run.
        let devices = self.on_mut(id);
        devices.unaccounted += usize::from(hold.picks.is_none() && pod.role == Role::Workload);
        let resources = hold.resources.clone();
        devices.holds.push(hold);
        resources
    }

    /// Undoes [`Self::reserve`], and returns what that returned.
    pub fn unreserve(&mut self, pod: &SharedSpec, id: NodeId) -> Resources {
        let devices = self.on_mut(id);
        let Some(at) = devices.holds.iter().rposition(|hold| hold.spec == pod.id()) else {
            return Resources::default();
        };
        let hold = devices.holds.remove(at);
        devices.unaccounted -= usize::from(hold.picks.is_none() && pod.role == Role::Workload);
        self.change(id, &hold.picks.unwrap_or_default(), false);
        for key in hold.planned {
            self.planned.entry(key.clone()).and_modify(|claim| claim.users -= 1);
            if self.planned.get(&key).is_some_and(|claim| claim.users == 0)
                && let Some(PlannedClaim { node, picks, .. }) = self.planned.remove(&key)
            {
                self.change(node, &picks, false);
            }
        }
        hold.resources
    }

    /// The shared claim that has yet to be allocated, and that will tie all its users to one node.
    pub fn tying_claim(&self, claims: &[PodClaim], nodes: Nodes<'_>) -> Option<ObjectKey> {
        claims.iter().find_map(|claim| {
            let Source::Shared(shared) = &claim.source else { return None };
            let is_local = !self.network.states().iter().any(|state| matching(&[claim], state).next().is_some());
            (is_local && self.lasting(shared, nodes).is_none()).then(|| shared.key.clone())
        })
    }

    /// The fewest devices that a pod with these claims takes.
    pub fn least_devices(&self, claims: &[PodClaim], nodes: Nodes<'_>) -> usize {
        let is_open = |claim: &&PodClaim| match &claim.source {
            Source::Shared(it) => self.lasting(it, nodes).is_none() && !self.planned.contains_key(&it.key),
            Source::Template | Source::Extended(_) => true,
        };
        claims.iter().filter(is_open).map(|claim| claim.requests.least_devices).sum()
    }

    /// About how many devices pods of these kinds can still get on the node, for the bin packer. A device that is shared
    /// or partitioned counts as often as the kind that it suits best can have it.
    pub fn room(&self, kinds: &[Arc<[PodClaim]>], id: NodeId, node: &NodeInfo) -> usize {
        let (pools, claims) = (self.pools(id), Vec::from_iter(kinds.iter().flat_map(|claims| claims.iter())));
        let is_free = |state: &PoolState, at: usize| !state.usage[at].is_in_use() && state.pool.reaches(at, &node.node);
        let plain = pools.iter().filter(|state| state.pool.is_plain);
        let counted: usize = plain.map(|state| matching(&claims, state).filter(|at| is_free(state, *at)).count()).sum();
        let listed = kinds.iter().flat_map(|it| served_as_resources(it, node)).map(|(name, _)| node.free().get(name));
        let by_trial = |claims: &Arc<[PodClaim]>| {
            let mut states: Vec<PoolState> = pools.iter().copied().cloned().collect();
            let claims = Vec::from_iter(claims.iter());
            let take_one = |_: &usize| {
                let pools = Vec::from_iter(&states);
                let picks = Allocator { pools: &pools, node: &node.node, ignores_use: false }.allocate(&claims);
                let change = |it: &Pick| states[it.id.pool].change(it.id.device, it.share.as_ref(), true);
                picks.map(|picks| picks.iter().filter(|pick| !pick.is_for_admin).for_each(change)).is_ok()
            };
            (0..MOST_COPIES).take_while(take_one).count()
                * claims.iter().map(|it| it.requests.least_devices).sum::<usize>()
        };
        let needs_trials = pools.iter().any(|state| !state.pool.is_plain);
        let tried = kinds.iter().take_while(|_| needs_trials).map(by_trial).max().unwrap_or(0);
        counted.max(tried) + listed.max().unwrap_or(0).max(0) as usize
    }

    /// What the pods that were placed on the node hold, as the scheduler would record it: one allocation for the pods'
    /// own claims together, and one for each shared claim.
    pub fn allocations(&self, id: NodeId, node: &Name) -> Vec<(Option<ObjectKey>, Allocation)> {
        let pools = self.pools(id);
        let allocation = |picks: Vec<&Pick>| {
            let held = picks.into_iter().filter(|pick| !pick.is_for_admin).map(|Pick { id, share, .. }| {
                let Pool { driver, name, devices, .. } = &*pools[id.pool].pool;
                let device = devices[id.device].name.clone();
                AllocatedDevice { driver: driver.clone(), pool: name.clone(), device, share: share.clone() }
            });
            Allocation { devices: held.collect(), reach: DeviceReach::Node(node.clone()) }
        };
        let holds = self.local.get(id.index()).into_iter().flat_map(|devices| &devices.holds);
        let own = allocation(holds.flat_map(|hold| &hold.picks).flatten().collect());
        let shared = self.planned.iter().filter(|(_, claim)| claim.node == id);
        shared
            .map(|(key, it)| (Some(key.clone()), allocation(it.picks.iter().collect())))
            .chain([(None, own)])
            .collect()
    }
}

fn is_same_claim(one: &PodClaim, other: &PodClaim) -> bool {
    matches!((&one.source, &other.source), (Source::Shared(one), Source::Shared(other)) if one.key == other.key)
}

/// The pod's extended resources that this node lists, each with its amount.
pub fn served_as_resources<'c>(claims: &'c [PodClaim], node: &NodeInfo) -> impl Iterator<Item = (&'c str, i64)> {
    claims.iter().filter_map(|claim| match claim.source {
        Source::Extended(count) if node.node.allocatable.get(&claim.name) > 0 => Some((claim.name.as_str(), count)),
        _ => None,
    })
}

/// The pool's devices that some request of these claims selects.
fn matching(claims: &[&PodClaim], state: &PoolState) -> impl Iterator<Item = usize> + use<> {
    let alternatives = claims.iter().flat_map(|claim| claim.requests.alternatives.iter().flatten());
    let all: Vec<Arc<[Match]>> = alternatives.map(|alternative| alternative.matches(&state.pool)).collect();
    (0..state.usage.len()).filter(move |at| all.iter().any(|matches| matches[*at] == Match::Yes))
}

/// The claim's node, if all that uses the claim is pods that a drain of that node moves.
fn released_by_a_drain_of(claim: &DeviceClaim, nodes: &[NodeInfo]) -> Option<NodeId> {
    let name = claim.only_node().filter(|_| !claim.has_other_users)?;
    let at = nodes.iter().position(|it| it.node.name == *name)?;
    let mut staying = nodes[at].pods().filter(|(pod, _)| pod.role != Role::Workload);
    (!staying.any(|(pod, _)| pod.shared_device_claims().any(|key| key == claim.key))).then_some(NodeId::at(at))
}
