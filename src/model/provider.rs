//! The `Provider` trait: how the controller lists, creates and removes machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::cluster::ClusterError;
use crate::config::provider::Tags;
use crate::config::{Group, Pool};
use crate::conflict::MayConflict;
use crate::{GroupKey, Labels, Listing, Name, Taint, keys};

/// Keyed by the provider's name in the config.
pub type Providers = BTreeMap<Name, Arc<dyn Provider>>;

/// Every call has a deadline and can be repeated, and a call that fails may still have taken effect.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Lists the group's machines, including those with no Node. A partial result must be returned as an error.
    ///
    /// Called on every pass, so a provider should answer from a watch or a short-lived cache, and return the same
    /// pointer for as long as nothing changes. The result may lag behind our own writes.
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError>;

    /// Returns when any listing has changed. Never returns if the provider cannot tell. Cancel-safe.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Whether the provider knows, without I/O, that `list` would return this listing again. If so, `list` is skipped.
    fn is_current(&self, _group: &GroupSpec, _listing: &Arc<Listing>) -> bool {
        false
    }

    /// A group whose listing has a target takes `Order::Target`, one with a catalogue `Order::Launch`, and any other
    /// `Order::Names`.
    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError>;

    /// Removes exactly this machine, and lowers the target by it. Repeated calls lower the target only once. A
    /// target that is at the group's minimum stays, so the provider replaces the machine.
    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError>;

    /// Clears the mark that `remove` left on a machine that is listed as `marked`, unless the provider may already be
    /// acting on the mark. Only a later listing shows whether the mark is gone.
    async fn unmark(&self, _group: &GroupSpec, _machine: &Name) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Reports that the machine has become a node, so that the provider can delete whatever was needed only to join.
    async fn joined(&self, _group: &GroupSpec, _machine: &Name) -> Result<(), ProviderError> {
        Ok(())
    }

    /// The sorted ids of the groups with these tags, except the groups that `besides` names.
    async fn discover(&self, _tags: &Tags, _besides: &[Name]) -> Result<Vec<Name>, ProviderError> {
        Err(ProviderError::Refused("this provider finds no groups by their tags".into()))
    }

    /// Finds problems in the group's setup that `list` would not reveal. Read-only.
    async fn check(&self, _group: &GroupSpec) -> Vec<Finding> {
        Vec::new()
    }
}

/// A group, with what a provider needs to know of its pool.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupSpec {
    pub key: GroupKey,
    pub config: Group,
    /// The labels that an order asks the group's new nodes to have.
    pub node_labels: Labels,
}

impl GroupSpec {
    pub fn new(pool: &Pool, group: &Group) -> Self {
        let mut node_labels = group.node.labels.clone();
        node_labels.overlay(&pool.identity_labels(group));
        if !node_labels.contains(keys::WORKER_TYPE) {
            node_labels.insert(keys::WORKER_TYPE, keys::BURST);
        }
        Self { key: pool.key_of(group), config: group.clone(), node_labels }
    }
}

/// A request for machines. There is no "add N", because that is not safe to retry after a lost reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Succeeds if the target is `from` or already `to`, and fails with `Conflict` otherwise. A lower target only
    /// cancels what the provider has not made yet: it is a `Conflict` if it would cost a machine.
    Target {
        from: u32,
        to: u32,
    },
    /// Creates each machine that does not exist yet, and finishes any that is half created.
    Names(Vec<NewMachine>),
    Launch(Launch),
}

/// Machines from a catalogue. A repeat with the same token makes no more than `count` machines in all.
///
/// The order fails with `SoldOut` if fewer were made for lack of capacity. Those that were made stay, and are listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// A unique DNS label of at most 50 characters, which was stored before the call.
    pub token: Name,
    pub count: u32,
    /// The names of the offerings that will do, the planned one first. All have one zone, capacity type and
    /// architecture. A provider may ignore all but the first.
    pub offerings: Vec<Name>,
    /// The labels and taints that the nodes should register with, beside the labels of their offering.
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Launch {
    /// For a provider that creates machines one by one, and takes a unique name in place of a token.
    pub fn machines(&self) -> impl Iterator<Item = NewMachine> {
        (0..self.count).map(|number| NewMachine {
            name: format!("{}-{number}", self.token).into(),
            labels: self.labels.clone(),
            taints: self.taints.clone(),
        })
    }

    /// The token of a machine that [`Self::machines`] named.
    pub fn token_of(machine: &str) -> Option<Name> {
        machine.rsplit_once('-').map(|(token, _)| token.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMachine {
    /// A unique DNS label, which becomes the machine's id and its hostname.
    pub name: Name,
    /// The labels and taints that the node should register with.
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Removed {
    /// The machine is gone, or its deletion can no longer be stopped.
    Yes,
    /// Call again.
    NotYet,
}

/// The text never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum ProviderError {
    /// No capacity or no quota.
    #[error("sold out: {0}")]
    SoldOut(String),
    /// The group is not as the caller last saw it. Nothing was changed.
    #[error("{0}")]
    Conflict(String),
    /// Retries fail until someone fixes the cause: wrong credentials, a missing group, a machine that is not ours.
    #[error("{0}")]
    Refused(String),
    /// A timeout, a rate limit or a server error. Worth retrying.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ClusterError> for ProviderError {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Conflict(_) => Self::Conflict(error.to_string()),
            ClusterError::NotFound(_) | ClusterError::Forbidden(_) => Self::Refused(error.to_string()),
            ClusterError::Unavailable(text) => Self::Unavailable(text),
        }
    }
}

/// Something that `ebbtide check` reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// A warning does not fail the check.
    pub is_warning: bool,
    pub problem: String,
    pub fix: String,
}

impl Finding {
    pub fn failure(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_warning: false, problem: problem.into(), fix: fix.into() }
    }

    pub fn warning(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::failure(problem, fix) }
    }
}

impl MayConflict for ProviderError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict(_))
    }
}
