//! `TaintToleration`: a pod must tolerate each `NoSchedule` and `NoExecute` taint.

use ebbtide_model::{Node, SharedSpec};

use crate::scheduling::framework::{Filter, FilterScope};
use crate::scheduling::{FitError, SchedulerState};

pub struct TaintToleration;

impl Filter for TaintToleration {
    const SCOPE: FilterScope = FilterScope::Node;
    type CycleState = ();

    fn pre_filter(_: &SharedSpec, _: &mut SchedulerState) -> Self {
        Self
    }

    #[inline]
    fn admits(pod: &SharedSpec, node: &Node) -> Result<(), FitError> {
        let untolerated = node.taints.iter().find(|taint| taint.is_hard() && !taint.is_tolerated_by(&pod.tolerations));
        untolerated.map_or(Ok(()), |taint| Err(FitError::Taint(taint.clone())))
    }
}
