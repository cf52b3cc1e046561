//! The hard rules of the default scheduler, one module for each of its filter plugins and under that plugin's name.
//!
//! To add a rule, implement [`Filter`] in a new module, give it a [`FitError`], and name it in the list below.

mod inter_pod_affinity;
mod node_affinity;
mod node_ports;
pub mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;

use ebbtide_model::{Node, SharedSpec};

use super::framework::{Filter, FilterInput, FilterScope, filter_list};
use super::{FitError, NodeInfo, SchedulerState};

// Users are told of the first filter that fails, so the order runs from the most lasting cause to the most transient.
filter_list! {
    node_unschedulable::NodeUnschedulable,
    taint_toleration::TaintToleration,
    node_affinity::NodeAffinity,
    volume_binding::VolumeBinding,
    node_resources_fit::NodeResourcesFit,
    inter_pod_affinity::InterPodAffinity,
    pod_topology_spread::PodTopologySpread,
    node_ports::NodePorts,
    node_volume_limits::NodeVolumeLimits,
    volume_restrictions::VolumeRestrictions,
}
