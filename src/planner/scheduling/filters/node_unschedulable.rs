//! `NodeUnschedulable`: a cordoned node takes only pods that tolerate the cordon.

use ebbtide_model::{Effect, Node, PodSpec, Taint, keys};

use crate::scheduling::FitError;

#[inline]
pub fn check(pod: &PodSpec, node: &Node) -> Result<(), FitError> {
    let tolerated = || Taint::new(keys::UNSCHEDULABLE, "", Effect::NoSchedule).is_tolerated_by(&pod.tolerations);
    if node.cordoned && !tolerated() { Err(FitError::Cordoned) } else { Ok(()) }
}
