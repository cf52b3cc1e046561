//! `TaintToleration`: a pod must tolerate each `NoSchedule` and `NoExecute` taint.

use ebbtide_model::{Node, PodSpec};

use crate::scheduling::FitError;

#[inline]
pub fn check(pod: &PodSpec, node: &Node) -> Result<(), FitError> {
    let untolerated = node.taints.iter().find(|taint| taint.is_hard() && !taint.is_tolerated_by(&pod.tolerations));
    untolerated.map_or(Ok(()), |taint| Err(FitError::Taint(taint.clone())))
}
