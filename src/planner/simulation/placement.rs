//! A pod that the simulation has to find room for, and why.

use ebbtide_model::{ObjectKey, Pod, SharedSpec};

use crate::scheduling::NodeId;

/// A pod that needs a node, and the node that it is assumed to run on, if one has been found.
pub struct Placement<'a> {
    pub spec: SharedSpec,
    pub cause: PlacementCause<'a>,
    pub node_id: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub enum PlacementCause<'a> {
    /// A pending pod that is demand.
    Pending(&'a Pod),
    /// A pod on a node that is being removed.
    Moving {
        pod: &'a Pod,
        from: NodeId,
    },
    /// A pod that the scheduler has nominated for a node.
    Nominated,
    Headroom,
    /// A pod that this ProvisioningRequest announces, with its number among them.
    Requested(&'a ObjectKey, u32),
    /// A unit of this CapacityBuffer.
    Buffer(&'a ObjectKey),
}

impl<'a> PlacementCause<'a> {
    pub fn pod(self) -> Option<&'a Pod> {
        match self {
            Self::Pending(pod) | Self::Moving { pod, .. } => Some(pod),
            Self::Nominated | Self::Headroom | Self::Requested(..) | Self::Buffer(_) => None,
        }
    }

    /// Whether the room is kept for no pod in particular.
    pub fn is_spare(self) -> bool {
        matches!(self, Self::Headroom | Self::Buffer(_))
    }
}
