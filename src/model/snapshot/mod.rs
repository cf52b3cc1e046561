//! What the cluster and the providers looked like at one moment.

mod matching;
mod residents;
mod state;
mod tiers;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{GroupKey, Listing};

pub use matching::{LazyIndex, NodeIndex, all_alike, could_be, match_alike};
pub use residents::{Residents, Totals};
pub use state::{ClusterState, Object, ObjectId};
pub use tiers::{MEASURES, SIZE_CLASSES, Tier, size_class};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub cluster: Arc<ClusterState>,
    /// A group is absent if no provider was asked. The nodes that match its selector are then taken to be its machines.
    pub groups: BTreeMap<GroupKey, GroupView>,
}

/// What is known of a group whose provider was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupView {
    pub answer: Answer,
    /// Machines that we ordered and that the listing shows neither as a machine nor in its target.
    pub ordered: u32,
    /// The group failed recently, so other groups are tried first, even once its back-off is over.
    pub failed_lately: bool,
    /// The group's latest machines did not become Ready nodes, so it buys one machine at a time until one does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Listed(Arc<Listing>),
    /// The list call failed. The last listing still counts towards limits, but nothing is bought or removed based on
    /// it.
    Failed {
        error: String,
        last: Option<Arc<Listing>>,
    },
}

impl GroupView {
    pub fn listed(listing: impl Into<Arc<Listing>>) -> Self {
        Self { answer: Answer::Listed(listing.into()), ordered: 0, failed_lately: false, on_trial: false }
    }

    /// The newest listing, however old.
    pub fn latest(&self) -> Option<&Arc<Listing>> {
        match &self.answer {
            Answer::Listed(listing) => Some(listing),
            Answer::Failed { last, .. } => last.as_ref(),
        }
    }
}
