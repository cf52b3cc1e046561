//! Destroys one burst node. The steps are: wait for its volumes to detach, store a removal record, taint the node, run
//! the final check, remove the machine, and delete the Node.
//!
//! The record is the same one that the loop uses, so a daemon or a second call can finish an interrupted removal.

mod subject;
mod waits;

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ebbtide_controller::manual::{last_objection, marks, settling};
use ebbtide_controller::state::{Cause, Drain, Removal, Stage, StateClient};
use ebbtide_model::cluster::{Cluster, ClusterError};
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::{Machine, Name, Node};
use ebbtide_planner::{DestroyReason, RemoveReason};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::session::{Live, Supply};
use super::{POLL, Progress, Session, VERSION, now, span};
use subject::Subject;

/// The command gives up after this many consecutive provider errors.
const MAX_FAILURES: u32 = 3;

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
        if let Some(machine) = &self.subject.machine {
            self.end_machine(&supply, machine, progress).await?;
        }
        if let Some(node) = &self.subject.node {
            if let Some(machine) = &self.subject.listed_as {
                waits::until_unlisted(&supply, machine, self.request.timeout, progress).await?;
            }
            let name = &node.name;
            let deleted = self.live.cluster.delete_node(&node.reference()).await;
            deleted.with_context(|| {
                format!("the machine of {name} is gone, but its Node is not; repeat this to finish")
            })?;
        }
        Ok(self.outcome())
    }

    /// Must run before the removal is stored, since a daemon that reads the record goes on to remove the machine.
    async fn await_volumes(&self, progress: Progress<'_>) -> anyhow::Result<()> {
        let (Some(node), Some(_)) = (&self.subject.node, &self.subject.machine) else { return Ok(()) };
        let timeout = self.live.supply(&self.subject.group)?.pool.drain.volume_timeout.min(self.request.timeout);
        let attached = waits::for_volumes(&*self.live.cluster, &node.name, timeout, progress).await?;
        if attached > 0 && !self.request.force {
            bail!(
                "{} was not destroyed: after {}, volumes are still attached to it ({attached}); try again, or pass --force",
                node.name,
                span(timeout)
            );
        }
        Ok(())
    }

    async fn end_machine(&self, supply: &Supply<'_>, machine: &Machine, progress: Progress<'_>) -> anyhow::Result<()> {
        let (cluster, key) = (&*self.live.cluster, &supply.spec.key);
        let drain = |node: &Node| Drain {
            node: node.reference(),
            reason: RemoveReason::Requested,
            taint: self.live.setup.config.drain_taint.clone(),
            forced: self.request.force,
        };
        let cause = self
            .subject
            .node
            .as_ref()
            .map_or(Cause::NoNode(DestroyReason::Requested), |node| Cause::Drain(drain(node)));
        let removal = Removal::new(&key.group, &machine.id, cause, Stage::Terminating, now());
        let was_begun = self.record(supply, &removal, progress).await?;
        if let Err(error) = self.take_out_of_service(supply, &removal, machine, progress).await {
            return Err(if was_begun { error } else { self.call_off(supply, &removal, error).await });
        }

        let (began, mut failures, mut was_heard) = (Instant::now(), 0, was_begun);
        loop {
            progress(&format!("destroying the machine {}", machine.id));
            let state = match supply.provider.remove(&supply.spec, &machine.id).await {
                Ok(Removed::Yes) => break,
                Ok(Removed::NotYet) => {
                    failures = 0;
                    "its provider is still at work".to_owned()
                }
                Err(error @ ProviderError::Refused(_)) if !was_heard => {
                    return Err(self.call_off(supply, &removal, anyhow!("its provider refused: {error}")).await);
                }
                Err(error) => {
                    failures += 1;
                    error.to_string()
                }
            };
            was_heard = true;
            if failures >= MAX_FAILURES || began.elapsed() >= self.request.timeout {
                bail!("the machine {} may still exist: {state}. Repeat this to finish, as a daemon would", machine.id);
            }
            sleep(POLL * 2).await;
        }
        let key = Removal::key(&removal.group, &removal.machine);
        // This write may fail: the loop or a second call would then find the machine gone, and finish the same way.
        let _ = StateClient::update(cluster, &supply.pool.name, |state| {
            state.manual.resized.insert(removal.group.clone(), now());
            state.removals.entry(key.clone()).and_modify(|own| own.stage = Stage::Gone);
        })
        .await;
        Ok(())
    }

    /// Stores the removal, once no order is raising the group's target. Returns whether an earlier removal of the
    /// machine may already have reached the provider.
    async fn record(&self, supply: &Supply<'_>, removal: &Removal, progress: Progress<'_>) -> anyhow::Result<bool> {
        let (began, key) = (Instant::now(), &supply.spec.key);
        loop {
            let listing = supply.provider.list(&supply.spec).await.with_context(|| format!("cannot list {key}"))?;
            let recorded = StateClient::update(&*self.live.cluster, &key.pool, |state| {
                state.forget_finished_manual(now());
                (!state.is_raising(&key.group, &listing, now()))
                    .then(|| state.record_removal(removal.clone(), &listing))
            });
            if let Some(was_begun) = recorded.await? {
                return Ok(was_begun);
            }
            if began.elapsed() >= self.request.timeout {
                bail!("an order for {key} is under way; nothing was changed, so try again");
            }
            progress(&format!("waiting: an order for {key} is under way"));
            sleep(POLL).await;
        }
    }

    async fn take_out_of_service(
        &self,
        supply: &Supply<'_>,
        removal: &Removal,
        machine: &Machine,
        progress: Progress<'_>,
    ) -> anyhow::Result<()> {
        let cluster = &*self.live.cluster;
        if let Some(drain) = removal.drain() {
            match cluster.edit_node(&drain.node, &marks::apply(drain, removal.since, self.subject.node.as_ref())).await
            {
                // A daemon that read the record may already have deleted the Node.
                Ok(()) | Err(ClusterError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
            progress(&format!("letting load balancers finish with {}", drain.node.name));
            sleep(settling(supply.pool)).await;
        }
        let rules = (&*self.live.setup.config, supply.pool);
        let objection = last_objection(cluster, rules, removal, machine).await?;
        objection.map_or(Ok(()), |objection| Err(anyhow!(objection)))
    }

    async fn call_off(&self, supply: &Supply<'_>, removal: &Removal, why: anyhow::Error) -> anyhow::Error {
        let (cluster, name) = (&*self.live.cluster, &self.request.name);
        let undo = async {
            if let Some(drain) = removal.drain() {
                // Untaint only if the taint is there. If we lacked the permission to set it, the undo would fail too,
                // and leave the record behind.
                let node = cluster.read_node(&drain.node.name).await?;
                if node.as_ref().is_some_and(|node| node.taint(&drain.taint).is_some()) {
                    cluster.edit_node(&drain.node, &marks::undo(&drain.taint, node.as_ref())).await?;
                }
            }
            let key = Removal::key(&removal.group, &removal.machine);
            StateClient::update(cluster, &supply.pool.name, |state| drop(state.removals.remove(&key))).await
        };
        match undo.await {
            Ok(()) => why.context(format!("{name} was not destroyed")),
            Err(error) => why.context(format!("{name} was not destroyed, but a daemon may yet do it, since {error:#}")),
        }
    }
}
