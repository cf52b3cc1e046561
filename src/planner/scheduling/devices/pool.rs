//! A pool of devices, and what is left of it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use ebbtide_model::{Counters, DevicePool, DeviceReach, DeviceSlice, ListedDevice, Name, Node, Quantity};
use rustc_hash::FxHashSet;

/// What a claim consumes of a device that it shares.
pub type Share = BTreeMap<Name, Quantity>;

pub struct Pool {
    pub driver: Name,
    pub name: Name,
    /// Set if the whole pool is on one node.
    pub node: Option<Name>,
    pub devices: Vec<ListedDevice>,
    /// One for each device. Equal for equal devices of one driver, whatever their names.
    pub digests: Vec<u64>,
    /// Equal for pools of equal devices.
    pub digest: u64,
    pub counters: Counters,
    /// The pool has exactly as many slices as it announces.
    pub is_complete: bool,
    /// Each device serves one claim, and is independent of the others. So the pool can be counted.
    pub is_plain: bool,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Pool {
    /// `slices` are those of one driver and pool, of any generation. The scheduler uses no pool in which a device's name
    /// repeats, so such a pool has no devices here.
    pub fn of(slices: &[&DeviceSlice]) -> Option<Self> {
        let newest = slices.iter().max_by_key(|slice| slice.generation)?;
        let current = || slices.iter().filter(|slice| slice.generation == newest.generation);
        let mut devices: Vec<ListedDevice> = current().flat_map(|slice| &slice.devices).cloned().collect();
        let mut names = FxHashSet::default();
        if !devices.iter().all(|listed| names.insert(listed.name.clone())) {
            devices.clear();
        }
        let digests: Vec<u64> = devices.iter().map(|listed| digest((&newest.driver, &listed.device))).collect();
        Some(Self {
            driver: newest.driver.clone(),
            name: newest.pool.clone(),
            node: newest.node.clone().filter(|_| current().all(|slice| slice.node == newest.node)),
            digest: digest(&digests),
            digests,
            counters: current().flat_map(|slice| slice.counters.clone()).collect(),
            is_complete: current().count() == newest.slices_in_pool as usize,
            is_plain: devices.iter().all(|it| !it.device.shareable && it.device.consumes.is_empty()),
            devices,
        })
    }

    pub fn reaches(&self, device: usize, node: &Node) -> bool {
        self.node.is_some() || reaches(&self.devices[device].reach, node)
    }
}

pub fn reaches(reach: &DeviceReach, node: &Node) -> bool {
    match reach {
        DeviceReach::Nowhere => false,
        DeviceReach::Node(name) => *name == node.name,
        DeviceReach::Selected(selector) => selector.matches(&node.name, &node.labels),
        DeviceReach::Everywhere => true,
    }
}

/// What claims hold of one device.
#[derive(Clone, Default)]
pub struct Usage {
    /// How many claims have the whole device, and how many have a share.
    pub holders: u32,
    pub sharers: u32,
    pub consumed: Share,
}

impl Usage {
    pub fn is_in_use(&self) -> bool {
        self.holders + self.sharers > 0
    }
}

#[derive(Clone)]
pub struct PoolState {
    pub pool: Arc<Pool>,
    /// One for each device.
    pub usage: Vec<Usage>,
    /// What the devices that are in use take of the pool's counters.
    pub spent: Counters,
    /// How many devices no claim has whole.
    pub available: usize,
}

impl PoolState {
    pub fn unused(pool: Arc<Pool>) -> Self {
        let available = pool.devices.len();
        Self { usage: vec![Usage::default(); available], spent: Counters::new(), available, pool }
    }

    /// Gives a device, or a share of it, to a claim. If `is_taken` is false, takes it back.
    pub fn change(&mut self, device: usize, share: Option<&Share>, is_taken: bool) {
        let shift = |sums: &mut Share, amounts: &Share| {
            for (name, &amount) in amounts {
                let sum = sums.entry(name.clone()).or_default();
                *sum = if is_taken { *sum + amount } else { *sum - amount };
            }
        };
        let usage = &mut self.usage[device];
        let (was_in_use, was_available) = (usage.is_in_use(), usage.holders == 0);
        let claims = if share.is_some() { &mut usage.sharers } else { &mut usage.holders };
        *claims = claims.saturating_add_signed(if is_taken { 1 } else { -1 });
        share.into_iter().for_each(|share| shift(&mut usage.consumed, share));
        self.available = self.available + usize::from(usage.holders == 0) - usize::from(was_available);
        if usage.is_in_use() != was_in_use {
            for (set, amounts) in &self.pool.devices[device].device.consumes {
                shift(self.spent.entry(set.clone()).or_default(), amounts);
            }
        }
    }
}

/// The pools of one node, or those that several nodes reach. A clone shares them until it changes one.
#[derive(Clone, Default)]
pub struct Pools(Option<Arc<Vec<PoolState>>>);

impl Pools {
    pub fn of_template(pools: &[DevicePool]) -> Self {
        let slices = pools.iter().enumerate().map(|(at, pool)| pool.slice_of(&"new".into(), at));
        slices.filter_map(|slice| Pool::of(&[&slice])).map(|pool| PoolState::unused(Arc::new(pool))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// How many of the driver's pools have all their slices.
    pub fn complete_pools_of(&self, driver: &Name) -> usize {
        self.pools().filter(|pool| pool.driver == *driver && pool.is_complete).count()
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.states().iter().map(|state| &*state.pool)
    }

    pub(super) fn states(&self) -> &[PoolState] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(super) fn states_mut(&mut self) -> &mut Vec<PoolState> {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    pub(super) fn any_available(&self) -> bool {
        self.states().iter().any(|state| state.available > 0)
    }
}

impl FromIterator<PoolState> for Pools {
    fn from_iter<I: IntoIterator<Item = PoolState>>(states: I) -> Self {
        Self(Some(Vec::from_iter(states)).filter(|states| !states.is_empty()).map(Arc::new))
    }
}

impl PartialEq for Pools {
    /// Compares the devices, and not their use.
    fn eq(&self, other: &Self) -> bool {
        let outline = |pool: &Pool| (pool.digest, pool.is_complete);
        self.pools().map(outline).eq(other.pools().map(outline))
    }
}

impl std::fmt::Debug for Pools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.pools().map(|pool| (&pool.driver, pool.devices.len()))).finish()
    }
}
