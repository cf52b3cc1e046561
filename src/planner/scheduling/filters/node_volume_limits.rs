//! `NodeVolumeLimits`: a CSI driver can attach only so many disks to a node.

use std::collections::BTreeSet;

use ebbtide_model::{Attachment, Claim, PodSpec};

use super::Storage;
use crate::scheduling::{FitError, NodeInfo};

pub struct Prepared(BTreeSet<Attachment>);

impl Prepared {
    pub fn new(pod: &PodSpec, storage: &Storage) -> Self {
        Self(disks(pod, storage).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, storage: &Storage, host: &NodeInfo) -> Result<(), FitError> {
        if !self.0.iter().any(|disk| host.volume_limits.contains_key(&disk.driver)) {
            return Ok(());
        }
        let attached: BTreeSet<_> = host.pods().flat_map(|(pod, _)| disks(pod, storage)).collect();
        for (driver, &limit) in &host.volume_limits {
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

fn disks<'a>(pod: &'a PodSpec, storage: &'a Storage) -> impl Iterator<Item = Attachment> {
    let of_claim = |claim: &Claim| match storage.volume(claim) {
        Some(volume) => volume.attachment.clone(),
        // A volume that is still to be made counts under its class's driver.
        None => {
            Some(Attachment { driver: storage.class(claim)?.driver.clone()?, handle: claim.key.to_string().into() })
        }
    };
    storage.claims(pod).filter_map(of_claim).chain(pod.inline_disks.iter().cloned())
}
