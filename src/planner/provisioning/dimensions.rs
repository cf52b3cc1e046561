//! Chooses what the parts of the bin packer's [`Size`] stand for, and measures pods and nodes in them.

use std::collections::BTreeMap;

use ebbtide_model::{CPU, MEMORY, Name, PODS, Resources, SharedSpec};
use rustc_hash::FxHashSet;

use crate::packing::{DIMENSIONS, Size};
use crate::scheduling::{DeviceKinds, NodeId, SchedulerState};

/// Far above any real amount, and far enough below overflow to add up thousands.
const LARGEST: i64 = 1 << 48;

/// What finds no place here is left to the filters, which check every packing.
pub struct Dimensions<'u>(Vec<Dimension<'u>>);

enum Dimension<'u> {
    Resource(&'u str),
    /// The disks that a CSI driver can attach.
    Attachments(Name),
    Devices(DeviceKinds),
    /// The bytes for new volumes of a StorageClass.
    Storage(Name),
}

impl<'u> Dimensions<'u> {
    /// CPU, memory and pod slots, and then whatever else the most pods need.
    pub fn of(scheduler: &mut SchedulerState, specs: impl Iterator<Item = &'u SharedSpec> + Clone) -> Self {
        let mut seen = FxHashSet::default();
        let claiming = Vec::from_iter(specs.clone().filter(|it| !it.device_claims.is_empty() && seen.insert(it.id())));
        let devices = (!claiming.is_empty()).then(|| Dimension::Devices(scheduler.device_kinds(claiming.into_iter())));
        let driver = by_frequency(specs.clone().flat_map(|spec| scheduler.disk_drivers(spec))).next();
        let class =
            by_frequency(specs.clone().flat_map(|spec| scheduler.new_volumes(spec)).map(|(class, _)| class)).next();
        let hardware = Vec::from_iter(
            devices.into_iter().chain(class.map(Dimension::Storage)).chain(driver.map(Dimension::Attachments)),
        );
        let usual = [CPU, MEMORY, PODS];
        let others = by_frequency(
            specs.flat_map(|spec| spec.requests.iter()).map(|(name, _)| name).filter(|it| !usual.contains(it)),
        );
        let resources = usual.into_iter().chain(others).take(DIMENSIONS - hardware.len());
        Self(resources.map(Dimension::Resource).chain(hardware).collect())
    }

    fn measure(&self, mut amount: impl FnMut(&Dimension<'_>) -> i64) -> Size {
        std::array::from_fn(|part| self.0.get(part).map_or(0, |dimension| amount(dimension).clamp(0, LARGEST)))
    }

    /// Of pods that go on one node.
    pub fn size(&self, scheduler: &mut SchedulerState, specs: &[SharedSpec]) -> Size {
        self.measure(|dimension| {
            // Pods that share a claim need its devices only once.
            let is_shared = matches!(dimension, Dimension::Devices(_))
                && specs.iter().any(|it| scheduler.tying_claim(it).is_some());
            let each = specs.iter().map(|spec| match dimension {
                Dimension::Resource(name) => spec.requests.get(name),
                Dimension::Attachments(driver) => {
                    scheduler.disk_drivers(spec).filter(|own| own == driver).count() as i64
                }
                Dimension::Devices(_) => scheduler.least_devices(spec) as i64,
                Dimension::Storage(class) => scheduler
                    .new_volumes(spec)
                    .filter(|(own, _)| own == class)
                    .map(|it| it.1)
                    .fold(0, i64::saturating_add),
            });
            each.fold(0, if is_shared { i64::max } else { i64::saturating_add })
        })
    }

    /// `free` are the node's free resources.
    pub fn room(&self, scheduler: &SchedulerState, node_id: NodeId, free: &Resources) -> Size {
        self.measure(|dimension| match dimension {
            Dimension::Resource(name) => free.get(name),
            Dimension::Attachments(driver) => {
                scheduler.free_attachments(node_id, driver).map_or(LARGEST, |it| it as i64)
            }
            Dimension::Devices(kinds) => scheduler.free_devices(kinds, node_id) as i64,
            Dimension::Storage(class) => scheduler.free_storage(node_id, class).unwrap_or(LARGEST),
        })
    }
}

/// The distinct values, the most frequent first.
fn by_frequency<T: Ord>(values: impl Iterator<Item = T>) -> std::vec::IntoIter<T> {
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    Vec::from_iter(counts.into_iter().map(|(value, _)| value)).into_iter()
}
