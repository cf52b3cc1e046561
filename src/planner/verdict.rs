//! What has been decided for each node.

use std::collections::BTreeSet;

use ebbtide_model::Name;

use super::fit::HostId;
use super::{KeepReason, ReclaimReason, RemoveReason};

#[derive(Clone, Debug)]
pub enum Verdict {
    Keep(Hold),
    Reclaim(ReclaimReason, String),
    Remove { reason: RemoveReason, waits: bool },
}

/// How the detail begins of a hold on a node that has to go.
pub const DUE_TO_GO: &str = "it is due to go";

/// A reason for a node to stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: KeepReason,
    /// Thousands of nodes may share one.
    pub detail: Name,
}

impl Hold {
    pub fn new(reason: KeepReason, detail: impl Into<Name>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn though_due(self, reason: RemoveReason) -> Self {
        Self { detail: format!("{DUE_TO_GO} ({reason}), but {}", self.detail).into(), ..self }
    }
}

#[derive(Default)]
pub struct Verdicts {
    /// By member.
    verdicts: Vec<Option<Verdict>>,
    /// The nodes to remove, in order.
    pub removals: Vec<HostId>,
    /// The nodes that wait for a successor, whether or not their pods need it.
    pub awaiting: Vec<HostId>,
    /// The nodes that a limit keeps from being replaced. That is no verdict, since scale-down may still take them.
    pub stalled: Vec<(HostId, Hold)>,
    /// The groups that their successors could be of.
    pub wanted_groups: BTreeSet<usize>,
    /// The nodes that have to go, and take no new pods while those that run to completion finish.
    pub closed: BTreeSet<HostId>,
    /// The nodes that could go for lack of use but for such pods. New pods are steered elsewhere.
    pub emptying: BTreeSet<HostId>,
    /// Some node has to go whatever its use, whether or not it can yet.
    pub any_due: bool,
}

impl Verdicts {
    pub fn new(members: usize) -> Self {
        Self { verdicts: vec![None; members], ..Self::default() }
    }

    pub fn of(&self, host: HostId) -> Option<&Verdict> {
        self.verdicts.get(host.index())?.as_ref()
    }

    pub fn take(&mut self, host: HostId) -> Option<Verdict> {
        self.verdicts[host.index()].take()
    }

    #[inline]
    pub fn keep(&mut self, host: HostId, hold: Hold) {
        self.verdicts[host.index()] = Some(Verdict::Keep(hold));
    }

    pub fn reclaim(&mut self, host: HostId, reason: ReclaimReason, detail: impl Into<String>) {
        self.verdicts[host.index()] = Some(Verdict::Reclaim(reason, detail.into()));
    }

    pub fn remove(&mut self, host: HostId, reason: RemoveReason, waits: bool) {
        self.verdicts[host.index()] = Some(Verdict::Remove { reason, waits });
        self.removals.push(host);
    }

    pub fn is_kept(&self, host: HostId) -> bool {
        matches!(self.of(host), Some(Verdict::Keep(_)))
    }

    pub fn is_removed(&self, host: HostId) -> bool {
        matches!(self.of(host), Some(Verdict::Remove { .. }))
    }
}
