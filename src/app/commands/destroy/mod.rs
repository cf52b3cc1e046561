//! Destroys one burst node: checks that it may go, waits for its volumes to detach, and then runs its removal.
//!
//! The removal is the same one that the loop runs, so a daemon or a second call can finish an interrupted one.

mod subject;
mod volumes;

use std::time::Duration;

use anyhow::bail;
use ebbtide_controller::manual;
use ebbtide_controller::state::{Cause, Drain, Removal, Stage};
use ebbtide_model::{Name, Node};
use ebbtide_planner::{DestroyReason, RemoveReason};
use schemars::JsonSchema;
use serde::Serialize;

use super::session::Live;
use super::{Progress, Session, VERSION, now, span};
use subject::Subject;

pub struct Request {
    /// The name of a node, or of a machine that has no Node.
    pub name: Name,
    pub force: bool,
    pub timeout: Duration,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Destroyed {
    pub version: u32,
    pub dry_run: bool,
    pub pool: Name,
    pub group: Name,
    /// The Node that was deleted. There is none if it was gone already, or never joined.
    pub node: Option<Name>,
    /// The machine that was destroyed. There is none if it was gone already.
    pub machine: Option<Name>,
    /// Pods that were still on it.
    pub pods_lost: Vec<String>,
}

/// A destroy request that has passed its checks, so that the caller can ask for confirmation before `carry_out`.
pub struct Destruction<'a> {
    live: Live,
    request: &'a Request,
    subject: Subject,
}

impl<'a> Destruction<'a> {
    pub async fn check(session: &Session, request: &'a Request) -> anyhow::Result<Self> {
        subject::refuse_plainly_permanent(session, &request.name).await?;
        let live = session.live(session.config_for("destroying")?).await?;
        let subject = Subject::find(&live, request).await?;
        Ok(Self { live, request, subject })
    }

    pub fn outcome(&self) -> Destroyed {
        let Subject { group, node, machine, pods, .. } = &self.subject;
        Destroyed {
            version: VERSION,
            dry_run: self.request.dry_run,
            pool: group.pool.clone(),
            group: group.group.clone(),
            node: node.as_ref().map(|node| node.name.clone()),
            machine: machine.as_ref().map(|machine| machine.id.clone()),
            pods_lost: pods.clone(),
        }
    }

    pub async fn carry_out(mut self, progress: Progress<'_>) -> anyhow::Result<Destroyed> {
        if self.request.dry_run {
            return Ok(self.outcome());
        }
        self.await_volumes(progress).await?;
        // Check again, since the confirmation prompt may have been open for hours.
        let again = Subject::find(&self.live, self.request).await?;
        if !again.is_part_of(&self.subject) {
            bail!("{} is no longer what was checked; nothing was changed, so try again", self.request.name);
        }
        self.subject = again;
        let supply = self.live.supply(&self.subject.group)?;
        manual::remove(&supply, self.removal(), self.request.timeout, progress).await?;
        Ok(self.outcome())
    }

    fn removal(&self) -> Removal {
        let Subject { group, node, machine, listed_as, .. } = &self.subject;
        let drain = |node: &Node| Drain {
            node: node.reference(),
            reason: RemoveReason::Requested,
            taint: self.live.setup.config.drain_taint.clone(),
            forced: self.request.force,
        };
        let cause = node.as_ref().map_or(Cause::NoNode(DestroyReason::Requested), |node| Cause::Drain(drain(node)));
        match machine {
            Some(machine) => Removal::new(&group.group, &machine.id, cause, Stage::Terminating, now()),
            // With no id either, the record matches no machine, and only the Node is deleted.
            None => Removal::new(&group.group, &listed_as.clone().unwrap_or_default(), cause, Stage::Gone, now()),
        }
    }

    /// Must run before the removal is stored, since a daemon that reads the record goes on to remove the machine.
    async fn await_volumes(&self, progress: Progress<'_>) -> anyhow::Result<()> {
        let (Some(node), Some(_)) = (&self.subject.node, &self.subject.machine) else { return Ok(()) };
        let timeout = self.live.supply(&self.subject.group)?.pool.drain.volume_timeout.min(self.request.timeout);
        let attached = volumes::await_detached(&*self.live.cluster, &node.name, timeout, progress).await?;
        if attached > 0 && !self.request.force {
            bail!(
                "{} was not destroyed: after {}, volumes are still attached to it ({attached}); try again, or pass --force",
                node.name,
                span(timeout)
            );
        }
        Ok(())
    }
}
