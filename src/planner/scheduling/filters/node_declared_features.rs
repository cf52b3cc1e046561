//! `NodeDeclaredFeatures`: a pod that needs a new feature of the kubelet runs only on a node that declares the feature.

use ebbtide_model::SharedSpec;

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::{FitError, SchedulerState};

pub struct NodeDeclaredFeatures {
    /// If no node declares anything, the cluster does not have this rule.
    applies: bool,
}

impl Filter for NodeDeclaredFeatures {
    const SCOPE: FilterScope = FilterScope::Node;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        Self { applies: !pod.node_features.is_empty() && scheduler.nodes.iter().any(|it| !it.node.features.is_empty()) }
    }

    /// A planned node is taken to have the newest kubelet. A drain waits until such a node is there, and is asked again.
    #[inline]
    fn filter(&self, _: &(), FilterInput { pod, node_info, .. }: FilterInput<'_>) -> Result<(), FitError> {
        let needed = pod.node_features.iter().take_while(|_| self.applies && !node_info.is_planned);
        let mut missing = needed.filter(|feature| !node_info.node.features.contains(feature));
        missing.next().map_or(Ok(()), |feature| Err(FitError::NodeFeature(feature.clone())))
    }
}
