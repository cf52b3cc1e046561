//! The hard rules of the default scheduler, one module for each of its filter plugins and under that plugin's name.
//!
//! To add a rule, implement [`Filter`] in a new module. In this file, add it to the list and give it a [`FitError`]
//! and a [`FitRule`]. The compiler then asks for the rule's independent check in `audit/homes/mod.rs`.

mod dynamic_resources;
mod inter_pod_affinity;
mod node_affinity;
mod node_declared_features;
mod node_ports;
pub mod node_resources_fit;
mod node_unschedulable;
pub mod node_volume_limits;
pub mod pod_topology_spread;
mod taint_toleration;
mod volume_binding;
pub mod volume_capacity;
mod volume_restrictions;

use std::fmt;

use ebbtide_model::{EPHEMERAL_STORAGE, Name, Node, Protocol, SharedSpec, Taint, display_amount};

use super::devices::DeviceProblem;
use super::framework::{Filter, FilterInput, FilterScope, filter_list};
use super::{NodeId, SchedulerState};

// Users are told of the first filter that fails, so the order runs from the most lasting cause to the most transient.
filter_list! {
    node_unschedulable::NodeUnschedulable,
    taint_toleration::TaintToleration,
    node_affinity::NodeAffinity,
    node_declared_features::NodeDeclaredFeatures,
    volume_binding::VolumeBinding,
    node_resources_fit::NodeResourcesFit,
    inter_pod_affinity::InterPodAffinity,
    pod_topology_spread::PodTopologySpread,
    node_ports::NodePorts,
    node_volume_limits::NodeVolumeLimits,
    volume_restrictions::VolumeRestrictions,
    volume_capacity::VolumeCapacity,
    dynamic_resources::DynamicResources,
}

impl Filters {
    pub fn devices(&self) -> &dynamic_resources::DynamicResources {
        &self.dynamic_resources
    }
}

/// Why a rule refuses a pod on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum FitError {
    Cordoned,
    Taint(Taint),
    /// The pod's node selector or required node affinity.
    NodeAffinity(SharedSpec, Option<Name>),
    /// The pod is being moved, and is not known to run on this CPU architecture.
    Architecture(Name),
    NodeFeature(Name),
    Resource {
        name: Name,
        needs: i64,
        free: i64,
    },
    HostPort {
        port: u16,
        protocol: Protocol,
    },
    /// The node's domain has no pod that this pod's required affinity selects.
    PodAffinity {
        topology_key: Name,
    },
    /// The node's domain has a pod that this pod's required anti-affinity selects.
    AntiAffinity {
        topology_key: Name,
    },
    /// The node's domain has a pod whose required anti-affinity selects this pod.
    Repelled {
        topology_key: Name,
    },
    MissingTopologyKey {
        topology_key: Name,
    },
    Skew {
        topology_key: Name,
        skew: u32,
        max_skew: u32,
    },
    /// No node at all will do while the claim is in this state.
    Claim {
        claim: Name,
        problem: &'static str,
    },
    VolumeTopology {
        claim: Name,
    },
    VolumeLimit {
        driver: Name,
        needs: u32,
        limit: u32,
    },
    ClaimInUse {
        claim: Name,
    },
    VolumeCapacity {
        claim: Name,
        needs: i64,
        free: i64,
    },
    /// Boxed, so that the other errors stay small.
    Devices {
        claim: Name,
        problem: Box<DeviceProblem>,
    },
    /// Why it cannot be told where the pod's resource claims fit.
    NotModelled(Name),
}

/// The rules under the names that users see. The audit has a check for each, and the test against the real scheduler
/// fails unless each refuses some pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FitRule {
    Cordon,
    Taints,
    NodeAffinity,
    Resources,
    HostPorts,
    PodAffinity,
    TopologySpread,
    VolumeTopology,
    VolumeLimits,
    ClaimUsers,
    VolumeCapacity,
    Devices,
}

impl FitError {
    /// The name of the rule, as the docs list it.
    pub fn rule(&self) -> FitRule {
        match self {
            Self::Cordoned => FitRule::Cordon,
            Self::Taint(_) => FitRule::Taints,
            Self::NodeAffinity(..) | Self::Architecture(_) | Self::NodeFeature(_) => FitRule::NodeAffinity,
            Self::Resource { .. } => FitRule::Resources,
            Self::HostPort { .. } => FitRule::HostPorts,
            Self::PodAffinity { .. } | Self::AntiAffinity { .. } | Self::Repelled { .. } => FitRule::PodAffinity,
            Self::MissingTopologyKey { .. } | Self::Skew { .. } => FitRule::TopologySpread,
            Self::Claim { .. } | Self::VolumeTopology { .. } => FitRule::VolumeTopology,
            Self::VolumeLimit { .. } => FitRule::VolumeLimits,
            Self::ClaimInUse { .. } => FitRule::ClaimUsers,
            Self::VolumeCapacity { .. } => FitRule::VolumeCapacity,
            Self::Devices { .. } | Self::NotModelled(_) => FitRule::Devices,
        }
    }
}

/// What the pod needs, such as `needs 6 cpu, and 3.9 is free`.
impl fmt::Display for FitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => write!(f, "does not tolerate the cordon"),
            Self::Taint(taint) => write!(f, "does not tolerate the taint {taint}"),
            Self::NodeAffinity(spec, key) => {
                let unmet = spec.node_selector.requirements.iter().find(|each| Some(&each.key) == key.as_ref());
                match (unmet, &spec.node_affinity) {
                    (Some(requirement), _) => write!(f, "needs a node with {requirement}"),
                    (None, Some(affinity)) => write!(f, "needs a node with {affinity}"),
                    (None, None) => write!(f, "needs another node"),
                }
            }
            Self::Architecture(architecture) => write!(f, "is not known to run on {architecture}"),
            Self::Resource { name, needs, free } => {
                write!(f, "needs {} {name}, and {} is free", display_amount(name, *needs), display_amount(name, *free))
            }
            Self::HostPort { port, protocol } => write!(f, "needs host port {port}/{protocol}, which is taken"),
            Self::PodAffinity { topology_key } => write!(f, "must share a {topology_key} with pods that are elsewhere"),
            Self::AntiAffinity { topology_key } => write!(f, "must avoid a pod in the same {topology_key}"),
            Self::Repelled { topology_key } => write!(f, "is repelled by a pod in the same {topology_key}"),
            Self::MissingTopologyKey { topology_key } => write!(f, "spreads over {topology_key}, which the node lacks"),
            Self::Skew { topology_key, skew, max_skew } => {
                write!(f, "would make a skew of {skew} over {topology_key}, and allows {max_skew}")
            }
            Self::Claim { claim, problem } => write!(f, "needs the claim {claim}, which {problem}"),
            Self::VolumeTopology { claim } => write!(f, "needs the claim {claim}, whose volume cannot be there"),
            Self::VolumeLimit { driver, needs, limit } => {
                write!(f, "would make {needs} volumes of {driver}, and the node takes {limit}")
            }
            Self::ClaimInUse { claim } => write!(f, "needs the ReadWriteOncePod claim {claim}, which another pod uses"),
            Self::NodeFeature(feature) => write!(f, "needs a node that declares the feature {feature}"),
            Self::VolumeCapacity { claim, needs, free } => {
                let [needs, free] = [needs, free].map(|bytes| display_amount(EPHEMERAL_STORAGE, *bytes));
                write!(f, "needs {needs} for the volume of its claim {claim}, and {free} is free")
            }
            Self::Devices { claim, problem } => write!(f, "needs devices for {claim}, {problem}"),
            Self::NotModelled(why) => write!(f, "{why}"),
        }
    }
}
