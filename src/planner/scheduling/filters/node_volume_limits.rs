//! `NodeVolumeLimits`: a CSI driver can attach only so many disks to a node.

use std::collections::BTreeSet;

use ebbtide_model::{Attachment, Claim, PodSpec, SharedSpec};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::storage::Storage;
use crate::scheduling::{FitError, SchedulerState};

/// The disks that the pod needs.
pub struct NodeVolumeLimits(BTreeSet<Attachment>);

impl Filter for NodeVolumeLimits {
    const SCOPE: FilterScope = FilterScope::OtherPods;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        Self(disks(pod, &scheduler.storage).collect())
    }

    fn skips(&self) -> bool {
        self.0.is_empty()
    }

    fn filter(&self, _: &(), FilterInput { scheduler, node_info, .. }: FilterInput<'_>) -> Result<(), FitError> {
        if !self.0.iter().any(|disk| node_info.volume_limits.contains_key(&disk.driver)) {
            return Ok(());
        }
        let attached: BTreeSet<_> = node_info.pods().flat_map(|(pod, _)| disks(pod, &scheduler.storage)).collect();
        for (driver, &limit) in &node_info.volume_limits {
            let of_driver = |disk: &&Attachment| disk.driver == *driver;
            let new = self.0.difference(&attached).filter(of_driver).count();
            let needs = (new + attached.iter().filter(of_driver).count()) as u32;
            if new > 0 && needs > limit {
                return Err(FitError::VolumeLimit { driver: driver.clone(), needs, limit });
            }
        }
        Ok(())
    }
}

pub fn disks<'a>(pod: &'a PodSpec, storage: &'a Storage) -> impl Iterator<Item = Attachment> {
    let of_claim = |claim: &Claim| match storage.volume(claim) {
        Some(volume) => volume.attachment.clone(),
        // A volume that is still to be made counts under its class's driver.
        None => {
            Some(Attachment { driver: storage.class(claim)?.driver.clone()?, handle: claim.key.to_string().into() })
        }
    };
    storage.claims(pod).filter_map(move |claim| of_claim(&claim)).chain(pod.inline_disks.iter().cloned())
}
