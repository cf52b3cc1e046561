//! `NodeResourcesFit`: every resource that a pod asks for, its slot included, must be free.

use ebbtide_model::PodSpec;

use crate::scheduling::{FitError, NodeInfo};

#[inline]
pub fn fits(pod: &PodSpec, preempts_fillers: bool, host: &NodeInfo) -> bool {
    pod.requests.fits_in(&host.free)
        || preempts_fillers && host.preemptible.pods() > 0 && pod.requests.fits_in(&host.free_of_fillers())
}

#[inline]
pub fn check(pod: &PodSpec, preempts_fillers: bool, host: &NodeInfo) -> Result<(), FitError> {
    if fits(pod, preempts_fillers, host) {
        return Ok(());
    }
    let room = if preempts_fillers { host.free_of_fillers() } else { host.free.clone() };
    pod.requests.iter().try_for_each(|(name, needs)| match room.get(name) {
        free if free < needs => Err(FitError::Resource { name: name.into(), needs, free: free.max(0) }),
        _ => Ok(()),
    })
}
