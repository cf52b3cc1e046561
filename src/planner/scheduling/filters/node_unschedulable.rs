//! `NodeUnschedulable`: a cordoned node takes only pods that tolerate the cordon.

use ebbtide_model::{Effect, Node, SharedSpec, Taint, keys};

use crate::scheduling::framework::{Filter, FilterScope};
use crate::scheduling::{FitError, SchedulerState};

pub struct NodeUnschedulable;

impl Filter for NodeUnschedulable {
    const SCOPE: FilterScope = FilterScope::Node;
    type CycleState = ();

    fn pre_filter(_: &SharedSpec, _: &mut SchedulerState) -> Self {
        Self
    }

    #[inline]
    fn admits(pod: &SharedSpec, node: &Node) -> Result<(), FitError> {
        let tolerated = || Taint::new(keys::UNSCHEDULABLE, "", Effect::NoSchedule).is_tolerated_by(&pod.tolerations);
        if node.cordoned && !tolerated() { Err(FitError::Cordoned) } else { Ok(()) }
    }
}
