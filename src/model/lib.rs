//! The types that every other crate shares, and the `Cluster` and `Provider` traits. API objects are reduced to these
//! small types as they arrive. Nothing here does I/O.

mod brake;
mod budget;
mod capacity_request;
mod catalogue;
pub mod cluster;
pub mod config;
pub mod conflict;
mod deployment;
mod device;
mod edit;
mod gang;
mod inferred_config;
pub mod keys;
mod labels;
mod listing;
mod machine;
mod migration;
mod name;
mod node;
mod pod;
pub mod provider;
mod quantity;
mod resources;
mod selector;
pub mod snapshot;
mod storage;
mod taint;
mod time;
mod usage_error;

pub use brake::{Brake, BrakeKind};
pub use budget::Budget;
pub use capacity_request::{
    CapacityBuffer, PodTemplate, ProvisioningClass, ProvisioningRequest, RequestKind, StatusCondition, StatusUpdate,
};
pub use catalogue::{Catalogue, CatalogueEntry, is_spot_offering, offering_name, offering_of};
pub use deployment::Deployment;
pub use device::{
    AllocatedDevice, Allocation, Attribute, Counters, Device, DeviceAlternative, DeviceClaim, DeviceClaimRef,
    DeviceClaimTemplate, DeviceClass, DeviceConstraint, DevicePool, DeviceReach, DeviceRequest, DeviceRequests,
    DeviceSlice, ListedDevice, RequestPolicy,
};
pub use edit::NodeEdit;
pub use gang::{GangApi, GangRef, GangRule, PodGroup};
pub use inferred_config::infer_config;
pub use labels::Labels;
pub use listing::{Listing, Unsettled};
pub use machine::{FailureClass, GroupKey, Machine, MachineState, NodeTemplate};
pub use migration::{
    Attempt, Comparison, Condition, Goal, Migration, MigrationRecord, MigrationStatus, PRE_RELEASE, Progress, Trait,
};
pub use name::{Name, ObjectKey};
pub use node::{ConditionStatus, Namespace, Node, NodeCondition, NodeRef, SystemInfo};
pub use pod::{
    AffinityTerm, DaemonSet, DeletionCost, HostPort, LocalVolume, LocalVolumeKind, Nomination, Owner, Phase, Pod,
    PodRef, PodSpec, Preference, PriorityClass, Protocol, Role, SharedSpec, SpecId, SpreadConstraint, Unmodelled,
    Unrequested, Waiting,
};
pub use quantity::{Quantity, QuantityError};
pub use resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, display_amount, natural_amount};
pub use selector::{NodeSelector, NodeTerm, Operator, Requirement, Selector, SelectorError};
pub use storage::{Attachment, Claim, StorageCapacity, StorageClass, StorageDriver, Volume, VolumeLimits};
pub use taint::{Effect, Taint, Toleration};
pub use time::{Time, TimeError, doubled};
pub use usage_error::UsageError;
