//! What a removal's state machine is told, and what it asks for.

use ebbtide_model::cluster::{ClusterError, View};
use ebbtide_model::config::{Config, Mode, Pool};
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::{GroupKey, Listing, Machine, Name, Node, NodeEdit, NodeRef};
use tokio::time::Instant;

use super::Inspection;
use crate::observer::LoopEvent;
use crate::pending_writes::{PendingWrites, find_node};
use crate::state::{Removal, Stage, TimedBrake};

#[derive(Clone, Copy)]
pub(crate) struct RemovalFacts<'a> {
    pub record: &'a Removal,
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub view: &'a View,
    pub pending_writes: &'a PendingWrites,
    pub group: GroupStatus<'a>,
    pub is_paused: bool,
    /// The ConfigMap holds this very record. Nothing is tainted or destroyed before that.
    pub is_stored: bool,
    /// An order of the group is in progress, and its retry could buy the removed machine again.
    pub awaits_order: bool,
    /// A cancelled drain still has its taint. The planner no longer counts that drain against `max_remove`, so tainting
    /// another node now would briefly exceed the limit.
    pub awaits_untaints: bool,
}

/// What is known of the machine's group.
#[derive(Clone, Copy)]
pub(crate) enum GroupStatus<'a> {
    Listed(&'a Listing),
    /// The provider does not answer. Holds its last listing.
    Unanswered(Option<&'a Listing>),
    /// Discovery no longer finds the group, which may yet come back.
    Missing,
    Unconfigured,
}

impl<'a> GroupStatus<'a> {
    pub fn has_provider(self) -> bool {
        matches!(self, Self::Listed(_) | Self::Unanswered(_))
    }

    pub fn current(self) -> Option<&'a Listing> {
        if let Self::Listed(listing) = self { Some(listing) } else { None }
    }

    pub fn latest(self) -> Option<&'a Listing> {
        if let Self::Unanswered(last) = self { last } else { self.current() }
    }
}

impl<'a> RemovalFacts<'a> {
    pub(super) fn acts(&self) -> bool {
        self.pool.mode != Mode::Observe
    }

    pub(super) fn group_key(&self) -> GroupKey {
        GroupKey { pool: self.pool.name.clone(), group: self.record.group.clone() }
    }

    /// The drained node, as the watch cache shows it.
    pub fn node(&self) -> Option<&'a Node> {
        find_node(&self.view.state, &self.record.drain()?.node)
    }

    /// A change outside the removal that ends it, if there is one.
    pub(super) fn why_cancelled(&self) -> Option<&'static str> {
        if !self.acts() {
            Some("the pool no longer changes anything")
        } else if self.is_paused {
            Some("the pool is paused")
        } else if !self.group.has_provider() {
            Some("its group is no longer in the config")
        } else {
            let drain = self.record.drain();
            drain.filter(|drain| drain.taint != self.config.drain_taint).map(|_| "drain_taint has changed")
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum RemovalEffect {
    SetStage(Stage),
    SetMarked(bool),
    /// Delete the record.
    Forget,
    /// Keep the node from being chosen again for a while.
    BackOff(Name, TimedBrake),
    Call(RemovalCall),
    /// Ask the provider to clear its delete mark from the machine.
    Unmark,
    /// Plans must take this edit as made, before the watch cache shows it.
    Assume(NodeRef, NodeEdit),
    /// An edit that was assumed will not be made after all.
    Unassume(NodeRef, NodeEdit),
    NodeDeleted(NodeRef),
    /// The provider has accepted the removal. If the machine was running, the group's target is now lower by one.
    Accepted {
        was_running: bool,
    },
    Report(LoopEvent),
    ClusterFailed {
        step: &'static str,
        subject: Name,
        error: ClusterError,
    },
    ProviderFailed(ProviderError),
}

#[derive(Debug, PartialEq)]
pub(crate) enum RemovalCall {
    /// Apply the taint, if there is one, and then read the node and its pods from the API server.
    Inspect {
        node: NodeRef,
        taint: Option<NodeEdit>,
        asked: Instant,
    },
    Taint(NodeRef, NodeEdit),
    Untaint(NodeRef, NodeEdit),
    /// The final check of a drained node.
    CheckNode(Name),
    /// The final check of a machine that has no Node.
    CheckJoined(Box<Machine>),
    Remove {
        machine: Name,
        was_running: bool,
    },
    DeleteNode(NodeRef),
}

pub(crate) enum RemovalReply {
    /// An error comes with the step that failed.
    Inspected {
        asked: Instant,
        result: Result<Box<Inspection>, (&'static str, ClusterError)>,
    },
    Tainted(Result<(), ClusterError>),
    Untainted(Result<(), ClusterError>),
    NodeChecked(Result<Box<Inspection>, ClusterError>),
    JoinChecked(Result<bool, ClusterError>),
    Removed {
        was_running: bool,
        result: Result<Removed, ProviderError>,
    },
    NodeDeleted {
        node: NodeRef,
        result: Result<(), ClusterError>,
    },
}
