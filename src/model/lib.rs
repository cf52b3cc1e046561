//! The types that every other crate shares, and the `Cluster` and `Provider` traits. API objects are reduced to these
//! small types as they arrive. Nothing here does I/O.

mod brake;
mod budget;
mod catalogue;
pub mod cluster;
pub mod config;
pub mod conflict;
mod deployment;
mod edit;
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
pub use catalogue::{Catalogue, CatalogueEntry, is_spot_offering, offering_name, offering_of};
pub use deployment::Deployment;
pub use edit::NodeEdit;
pub use inferred_config::infer_config;
pub use labels::Labels;
pub use listing::{Listing, Unsettled};
pub use machine::{FailureClass, GroupKey, Machine, MachineState, NodeTemplate};
pub use migration::{
    Attempt, Comparison, Condition, Goal, Migration, MigrationRecord, MigrationStatus, PRE_RELEASE, Progress, Trait,
};
pub use name::{Name, ObjectKey};
pub use node::{Namespace, Node, NodeRef, SystemInfo};
pub use pod::{
    AffinityTerm, DaemonSet, DeletionCost, HostPort, LocalVolume, LocalVolumeKind, Nomination, Owner, Phase, Pod,
    PodRef, PodSpec, Preference, Protocol, Role, SharedSpec, SpecId, SpreadConstraint, Unmodelled, Unrequested,
    Waiting,
};
pub use quantity::{Quantity, QuantityError};
pub use resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, display_amount, natural_amount};
pub use selector::{NodeSelector, NodeTerm, Operator, Requirement, Selector, SelectorError};
pub use storage::{Attachment, Claim, StorageClass, Volume, VolumeLimits};
pub use taint::{Effect, Taint, Toleration};
pub use time::{Time, TimeError, doubled};
pub use usage_error::UsageError;
