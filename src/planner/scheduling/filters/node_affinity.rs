//! `NodeAffinity`: the node selector, and one term of the required node affinity, must match.

use ebbtide_model::{Node, SharedSpec};

use crate::scheduling::framework::{Filter, FilterScope};
use crate::scheduling::{FitError, SchedulerState};

pub struct NodeAffinity;

impl Filter for NodeAffinity {
    const SCOPE: FilterScope = FilterScope::Node;
    type CycleState = ();

    fn pre_filter(_: &SharedSpec, _: &mut SchedulerState) -> Self {
        Self
    }

    #[inline]
    fn admits(pod: &SharedSpec, node: &Node) -> Result<(), FitError> {
        if let Some(unmet) = pod.node_selector.first_unmet(&node.labels) {
            return Err(FitError::NodeAffinity(pod.clone(), Some(unmet.key.clone())));
        }
        if !pod.untried_architectures.is_empty()
            && let Some(architecture) = node.labels.architecture().filter(|own| pod.untried_architectures.contains(own))
        {
            return Err(FitError::Architecture(architecture.clone()));
        }
        match &pod.node_affinity {
            Some(affinity) if !affinity.matches(&node.name, &node.labels) => {
                Err(FitError::NodeAffinity(pod.clone(), None))
            }
            _ => Ok(()),
        }
    }
}
