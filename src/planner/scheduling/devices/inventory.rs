//! The cluster's devices by node, with what its claims hold of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{DeviceClaim, DeviceClaimRef, DeviceSlice, Name, ObjectKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pool::{Pool, PoolState, Pools};

#[derive(Default)]
pub struct Inventory {
    slices: Arc<BTreeMap<Name, Arc<DeviceSlice>>>,
    pub(super) claims: Arc<BTreeMap<ObjectKey, Arc<DeviceClaim>>>,
    /// Sorted by driver and name.
    pools: Vec<Arc<Pool>>,
    local: FxHashMap<Name, Pools>,
    /// The pools that are not on one node.
    pub(super) network: Pools,
    /// The UIDs of the pods that have an allocated claim.
    users: FxHashSet<Name>,
}

impl Inventory {
    /// Reuses as much of `earlier` as is still true.
    pub fn of(cluster: &ClusterState, earlier: Option<&Arc<Self>>) -> Arc<Self> {
        let earlier = earlier.filter(|it| Arc::ptr_eq(&it.slices, &cluster.device_slices));
        if let Some(earlier) = earlier.filter(|it| Arc::ptr_eq(&it.claims, &cluster.device_claims)) {
            return earlier.clone();
        }
        let pools = earlier.map_or_else(|| pools_of(cluster), |earlier| earlier.pools.clone());
        let mut states: Vec<PoolState> = pools.iter().cloned().map(PoolState::unused).collect();
        let by_name: FxHashMap<_, _> = pools.iter().enumerate().map(|(at, it)| ((&it.driver, &it.name), at)).collect();
        let mut users = FxHashSet::default();
        for (claim, allocation) in cluster.device_claims.values().filter_map(|it| Some((it, it.allocation.as_ref()?))) {
            users.extend(claim.users.iter().cloned());
            for held in &allocation.devices {
                if let Some(&pool) = by_name.get(&(&held.driver, &held.pool))
                    && let Some(device) = pools[pool].devices.iter().position(|listed| listed.name == held.device)
                {
                    states[pool].change(device, held.share.as_ref(), true);
                }
            }
        }
        let (mut local, mut network) = (FxHashMap::<Name, Pools>::default(), Pools::default());
        for state in states {
            let pools = state.pool.node.clone().map_or(&mut network, |node| local.entry(node).or_default());
            pools.states_mut().push(state);
        }
        let (slices, claims) = (cluster.device_slices.clone(), cluster.device_claims.clone());
        Arc::new(Self { slices, claims, pools, local, network, users })
    }

    /// The node's own pools.
    pub fn on(&self, node: &Name) -> Pools {
        self.local.get(node).cloned().unwrap_or_default()
    }

    /// Whether we know which devices a bound pod holds. We do not if its claims are missing from a saved cluster, or may
    /// not be read.
    pub(super) fn accounts_for(&self, pod: &Pod) -> bool {
        let is_allocated = |key: ObjectKey| self.claims.get(&key).is_some_and(|claim| claim.allocation.is_some());
        let has_own = pod.spec.device_claims.iter().any(|claim| matches!(claim, DeviceClaimRef::Template(_)));
        (!has_own || self.users.contains(&pod.uid)) && pod.spec.shared_device_claims().all(is_allocated)
    }
}

fn pools_of(cluster: &ClusterState) -> Vec<Arc<Pool>> {
    let mut slices: Vec<&DeviceSlice> = cluster.device_slices.values().map(|slice| &**slice).collect();
    slices.sort_by_key(|slice| (&slice.driver, &slice.pool));
    slices.chunk_by(|a, b| a.driver == b.driver && a.pool == b.pool).filter_map(Pool::of).map(Arc::new).collect()
}
