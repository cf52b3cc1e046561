//! What has been decided for each node.

use super::fit::HostId;
use super::{KeepReason, ReclaimReason, RemoveReason};

#[derive(Clone, Debug)]
pub enum Verdict {
    Keep(Hold),
    Reclaim(ReclaimReason, String),
    Remove { reason: RemoveReason, waits: bool },
}

/// A reason for a node to stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: KeepReason,
    pub detail: String,
}

impl Hold {
    pub fn new(reason: KeepReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

pub struct Verdicts {
    /// By member.
    verdicts: Vec<Option<Verdict>>,
    /// The nodes to remove, in order.
    pub removals: Vec<HostId>,
}

impl Verdicts {
    pub fn new(members: usize) -> Self {
        Self { verdicts: vec![None; members], removals: Vec::new() }
    }

    pub fn of(&self, host: HostId) -> Option<&Verdict> {
        self.verdicts.get(host.index())?.as_ref()
    }

    pub fn take(&mut self, host: HostId) -> Option<Verdict> {
        self.verdicts[host.index()].take()
    }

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
