//! API objects as they are sent and saved, and their reduction to domain types.
//!
//! Each struct here names only the fields that ebbtide needs, so the rest, such as environment values and managed
//! fields, is skipped by the parser and never held. A [`Wire`] of any kind deserializes from any well-formed object:
//! what is odd about it is noted, and the [`Reducer`] then errs on the side of keeping nodes.

mod budget;
mod capacity_request;
mod deployment;
mod device;
mod device_claim;
mod gang;
mod lenient;
mod marks;
mod metadata;
mod migration;
mod node;
mod placement;
mod pod;
mod reducer;
mod requests;
mod storage;
mod storage_capacity;
mod template;

use std::fmt::Debug;

use ebbtide_model::snapshot::Object;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub use budget::PodDisruptionBudget;
pub use deployment::Deployment;
pub use marks::{deletion_cost, surged_from};
pub use metadata::Metadata;
pub use migration::NodeMigration;
pub(crate) use node::pin_as_unreadable;
pub use node::{Namespace, Node};
pub use pod::Pod;
pub use reducer::{Reduced, Reducer};
pub use storage::{CsiNode, PersistentVolume, PersistentVolumeClaim, StorageClass};
pub use template::DaemonSet;

/// The fields that are read of one kind of object.
pub trait Fields: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    fn metadata(&self) -> &Metadata;

    /// Use [`Reducer::reduce`].
    fn reduce(&self, reducer: &mut Reducer) -> Object;
}

/// An object as it arrived.
#[derive(Clone, Debug)]
pub struct Wire<F> {
    fields: F,
    /// The first field that had the wrong type.
    parse_warning: Option<String>,
}

impl<F: Fields> Wire<F> {
    pub fn metadata(&self) -> &Metadata {
        self.fields.metadata()
    }
}

impl<'de, F: Fields> Deserialize<'de> for Wire<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (fields, parse_warning) = lenient::deserialize(deserializer)?;
        Ok(Self { fields, parse_warning })
    }
}

/// The kinds of object that ebbtide reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    Node,
    Pod,
    DaemonSet,
    Deployment,
    PodDisruptionBudget,
    Namespace,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    #[strum(serialize = "CSINode")]
    CsiNode,
    NodeMigration,
    PriorityClass,
    #[strum(serialize = "CSIDriver")]
    CsiDriver,
    #[strum(serialize = "CSIStorageCapacity")]
    CsiStorageCapacity,
    ResourceSlice,
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    /// Kubernetes' own. The next two have the same kind, in API groups of their own.
    PodGroup,
    CoschedulingPodGroup,
    VolcanoPodGroup,
    Workload,
    PodTemplate,
    ProvisioningRequest,
    CapacityBuffer,
}

impl Kind {
    /// `None` for any other kind, and for a namesake from another API group, such as Longhorn's Node.
    /// An empty `api_version` is taken to be the right one.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        let group = api_version.split_once('/').map(|(group, _)| group);
        let kind = match (kind.parse().ok()?, group) {
            (Self::PodGroup, Some("scheduling.x-k8s.io")) => return Some(Self::CoschedulingPodGroup),
            (Self::PodGroup, Some("scheduling.volcano.sh")) => return Some(Self::VolcanoPodGroup),
            (kind, _) => kind,
        };
        let groups: &[&str] = match kind {
            Self::DaemonSet | Self::Deployment => &["apps", "extensions"],
            Self::PodDisruptionBudget => &["policy"],
            Self::StorageClass | Self::CsiNode | Self::CsiDriver | Self::CsiStorageCapacity => &["storage.k8s.io"],
            Self::NodeMigration => &["clusterman.yelp.com"],
            Self::PriorityClass | Self::PodGroup | Self::Workload => &["scheduling.k8s.io"],
            Self::ResourceSlice | Self::DeviceClass | Self::ResourceClaim | Self::ResourceClaimTemplate => {
                &["resource.k8s.io"]
            }
            Self::ProvisioningRequest | Self::CapacityBuffer => &["autoscaling.x-k8s.io"],
            _ => &[],
        };
        group.is_none_or(|group| groups.contains(&group)).then_some(kind)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("ebbtide does not read the kind {0:?}")]
    OtherKind(String),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Reduces one object that states its `kind`, with the default safe-to-evict keys. For many, keep a [`Reducer`].
pub fn object_from_value(value: &serde_json::Value) -> Result<Object, ObjectError> {
    let text = |key: &str| value[key].as_str().unwrap_or_default();
    let kind = Kind::of(text("apiVersion"), text("kind")).ok_or_else(|| ObjectError::OtherKind(text("kind").into()))?;
    Ok(Reducer::default().reduce_json(kind, text("apiVersion"), &value.to_string())?.object)
}

/// As [`object_from_value`], from JSON text.
pub fn object_from_json(json: &str) -> Result<Object, ObjectError> {
    object_from_value(&serde_json::from_str(json)?)
}
