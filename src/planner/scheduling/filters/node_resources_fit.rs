//! `NodeResourcesFit`: every resource that a pod asks for, its slot included, must be free.

use ebbtide_model::{PodSpec, SharedSpec};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::{FitError, NodeId, NodeInfo, SchedulerState};

pub struct NodeResourcesFit;

impl Filter for NodeResourcesFit {
    const SCOPE: FilterScope = FilterScope::Resources;
    type CycleState = ();

    fn pre_filter(_: &SharedSpec, _: &mut SchedulerState) -> Self {
        Self
    }

    #[inline]
    fn filter(
        &self,
        _: &(),
        FilterInput { pod, preempts_fillers, node_info, .. }: FilterInput<'_>,
    ) -> Result<(), FitError> {
        if fits(pod, preempts_fillers, node_info) {
            return Ok(());
        }
        let room = if preempts_fillers { node_info.free_of_fillers() } else { node_info.free.clone() };
        pod.requests.iter().try_for_each(|(name, needs)| match room.get(name) {
            free if free < needs => Err(FitError::Resource { name: name.into(), needs, free: free.max(0) }),
            _ => Ok(()),
        })
    }

    #[inline]
    fn reserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
        let (is_filler, node) = (scheduler.is_filler(pod), &mut scheduler.nodes[node_id.index()]);
        node.free -= &pod.requests;
        if is_filler {
            node.preemptible += &pod.requests;
        }
    }

    #[inline]
    fn unreserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
        let (is_filler, node) = (scheduler.is_filler(pod), &mut scheduler.nodes[node_id.index()]);
        node.free += &pod.requests;
        if is_filler {
            node.preemptible -= &pod.requests;
        }
    }
}

#[inline]
pub fn fits(pod: &PodSpec, preempts_fillers: bool, node: &NodeInfo) -> bool {
    pod.requests.fits_in(&node.free)
        || preempts_fillers && node.preemptible.pods() > 0 && pod.requests.fits_in(&node.free_of_fillers())
}
