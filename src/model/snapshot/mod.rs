//! What the cluster and the providers looked like at one moment.

mod matching;
mod residents;
mod state;
mod tiers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Catalogue, GroupKey, Listing, Name, Time};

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
    /// For a group with a catalogue: how many of `ordered` are of each offering.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub launching: BTreeMap<Name, u32>,
    /// The offerings of the catalogue that a recent order found sold out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sold_out: BTreeSet<Name>,
    /// The zones of the catalogue where the latest machine did not become a Ready node, each with when that was found.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_zones: BTreeMap<Name, Time>,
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
        Self::of(Answer::Listed(listing.into()))
    }

    /// A group with no orders and no failures.
    pub fn of(answer: Answer) -> Self {
        let (launching, sold_out) = Default::default();
        Self {
            answer,
            ordered: 0,
            failed_lately: false,
            on_trial: false,
            launching,
            sold_out,
            failed_zones: BTreeMap::new(),
        }
    }

    pub fn catalogue(&self) -> Option<&Arc<Catalogue>> {
        self.latest()?.catalogue.as_ref()
    }

    #[must_use]
    pub fn with_catalogue(mut self, catalogue: Option<&Arc<Catalogue>>) -> Self {
        let is_other = self.catalogue() != catalogue;
        if let (true, Answer::Listed(listing) | Answer::Failed { last: Some(listing), .. }) =
            (is_other, &mut self.answer)
        {
            Arc::make_mut(listing).catalogue = catalogue.cloned();
        }
        self
    }

    /// The newest listing, however old.
    pub fn latest(&self) -> Option<&Arc<Listing>> {
        match &self.answer {
            Answer::Listed(listing) => Some(listing),
            Answer::Failed { last, .. } => last.as_ref(),
        }
    }
}
