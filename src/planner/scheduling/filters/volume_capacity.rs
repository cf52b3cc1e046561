//! The part of `VolumeBinding` that reads CSIStorageCapacities: a new volume needs room where its pod runs.
//!
//! The scheduler checks each claim alone, and learns only from a failed provisioning that two did not fit together. Here
//! the volumes of the pods that the simulation has placed count too.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ebbtide_model::{Claim, Name, ObjectKey, PodSpec, SharedSpec};
use rustc_hash::FxHashMap;

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::storage::Storage;
use crate::scheduling::storage_capacity::is_of_one_node;
use crate::scheduling::{FitError, NodeId, SchedulerState};

pub struct VolumeCapacity(Vec<NewVolume>);

/// A volume that has yet to be made, by a driver that reports its capacity.
#[derive(Clone)]
pub struct NewVolume {
    claim: ObjectKey,
    pub class: Name,
    pub size: i64,
}

/// Where a volume would be made.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Disks {
    Reported(ObjectKey),
    /// Those of a new node, for one class.
    Expected(NodeId, Name),
}

/// What the placed pods' new volumes take.
#[derive(Default)]
pub struct Promised {
    bytes: FxHashMap<Disks, i64>,
    /// For each claim: where its volume is to be made, and how many placed pods use it.
    volumes: BTreeMap<ObjectKey, (Disks, u32)>,
}

/// Without those that a driver is making already, which the reported capacity may allow for.
pub fn new_volumes(pod: &PodSpec, storage: &Storage) -> Vec<NewVolume> {
    volumes_of(storage.claims(pod).filter(|claim| claim.selected_node.is_none()), storage)
}

fn volumes_of<'c>(claims: impl Iterator<Item = Cow<'c, Claim>>, storage: &Storage) -> Vec<NewVolume> {
    let unbound = claims.filter(|claim| claim.volume.is_none());
    let volume = |claim: Cow<'_, Claim>| {
        let class =
            storage.class(&claim).filter(|class| class.waits_for_consumer && storage.reports_capacity(class))?;
        Some(NewVolume { claim: claim.key.clone(), class: class.name.clone(), size: claim.size })
    };
    unbound.filter_map(volume).collect()
}

/// The disks that have the most room for a volume of the class, with the largest volume that they can take. `None` if
/// nothing is known of a new node's disks, which are then taken to suffice.
fn roomiest(scheduler: &SchedulerState, class: &Name, id: NodeId) -> Option<(Option<Disks>, i64)> {
    let (node_info, storage) = (&scheduler[id], &scheduler.storage);
    let promised = |disks: &Disks| storage.promised.bytes.get(disks).copied().unwrap_or(0);
    // A planned node may have inherited the label by which a driver names another node.
    let reported = storage
        .capacities
        .reached(class, &node_info.node.labels)
        .filter(|it| !node_info.is_planned || !is_of_one_node(it));
    let best = reported.filter_map(|capacity| {
        let (disks, largest) = (Disks::Reported(capacity.key.clone()), capacity.largest_volume.or(capacity.free)?);
        let left = capacity.free.filter(|_| promised(&disks) > 0).map_or(largest, |free| free - promised(&disks));
        Some((Some(disks), largest.min(left)))
    });
    best.max_by_key(|(_, room)| *room).or_else(|| {
        let Some(template) = &node_info.template else { return Some((None, 0)) };
        let disks = Disks::Expected(id, class.clone());
        let room = template.storage.get(class)? - promised(&disks);
        Some((Some(disks), room))
    })
}

/// The bytes that new volumes of the class can still take on the node. `None` if no limit is known.
pub fn room(scheduler: &SchedulerState, class: &Name, id: NodeId) -> Option<i64> {
    roomiest(scheduler, class, id).map(|(_, room)| room)
}

impl Filter for VolumeCapacity {
    const SCOPE: FilterScope = FilterScope::Hardware;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        // The scheduler asks for room even for a claim whose node it has chosen.
        Self(volumes_of(scheduler.storage.claims(pod), &scheduler.storage))
    }

    #[inline]
    fn filter(&self, _: &(), FilterInput { scheduler, node_id, .. }: FilterInput<'_>) -> Result<(), FitError> {
        for NewVolume { claim, class, size } in &self.0 {
            let Some((disks, free)) = roomiest(scheduler, class, node_id) else { continue };
            let is_made =
                scheduler.storage.promised.volumes.get(claim).is_some_and(|(own, _)| Some(own) == disks.as_ref());
            if !is_made && (disks.is_none() || free < *size) {
                return Err(FitError::VolumeCapacity { claim: claim.name.clone(), needs: *size, free: free.max(0) });
            }
        }
        Ok(())
    }

    #[inline]
    fn reserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
        if pod.claims.is_empty() {
            return;
        }
        for NewVolume { claim, class, size } in new_volumes(pod, &scheduler.storage) {
            let disks = roomiest(scheduler, &class, node_id).and_then(|(disks, _)| disks);
            let Promised { bytes, volumes } = &mut scheduler.storage.promised;
            let (disks, users) = volumes.entry(claim).or_insert((disks.unwrap_or(Disks::Expected(node_id, class)), 0));
            *users += 1;
            if *users == 1 {
                bytes.entry(disks.clone()).and_modify(|sum| *sum = sum.saturating_add(size)).or_insert(size);
            }
        }
    }

    #[inline]
    fn unreserve(pod: &SharedSpec, _: NodeId, scheduler: &mut SchedulerState) {
        if pod.claims.is_empty() {
            return;
        }
        for NewVolume { claim, size, .. } in new_volumes(pod, &scheduler.storage) {
            let Promised { bytes, volumes } = &mut scheduler.storage.promised;
            match volumes.remove(&claim) {
                Some((disks, 1)) => _ = bytes.entry(disks).and_modify(|sum| *sum = sum.saturating_sub(size)),
                Some((disks, users)) => _ = volumes.insert(claim, (disks, users - 1)),
                None => {}
            }
        }
    }
}
