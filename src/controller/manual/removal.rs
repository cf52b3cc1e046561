//! Runs the removal of `nodes destroy`.
//!
//! The loop retries a failed step for as long as it takes. A person is waiting for this command, so it gives up early,
//! and says what is left to do.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Listing, Name};
use tokio::time::{Instant, sleep};

use super::{POLL, Progress, Supply};
use crate::calls::make_removal_call;
use crate::lifecycle::removal::{
    GroupStatus, RemovalCall, RemovalEffect, RemovalFacts, RemovalMachine, RemovalReply, notice,
};
use crate::observer::LoopEvent;
use crate::pending_writes::{PendingWrites, find_node};
use crate::state::{PoolState, Removal, Stage, StateClient};
use crate::timing::Timing;

/// The command gives up after this many consecutive provider errors.
const MAX_FAILURES: u32 = 3;

struct Run<'a> {
    supply: &'a Supply<'a>,
    record: Removal,
    machine: RemovalMachine,
    timing: Timing,
    listing: Option<Listing>,
    /// The provider may have been told to remove the machine, so the removal can no longer be cancelled.
    is_committed: bool,
    /// When the wait for the provider began: for it to take the removal on, and then for it to finish.
    waiting_since: Instant,
    failures: u32,
    /// What the command is waiting for, or what last went wrong.
    status: String,
    /// Why the removal is being cancelled.
    cancelled: Option<String>,
}

/// Stores the removal and carries it out. A record in the stage `Gone` is not stored, and only its Node is deleted.
///
/// `timeout` limits each wait for the provider.
pub async fn remove(
    supply: &Supply<'_>,
    record: Removal,
    timeout: Duration,
    progress: Progress<'_>,
) -> anyhow::Result<()> {
    let was_begun = record.stage == Stage::Gone || store(supply, &record, timeout, progress).await?;
    let timing = Timing::new(supply.clock.now(), 0);
    let mut run = Run {
        supply,
        machine: RemovalMachine::requested(&record, &timing),
        record,
        timing,
        listing: None,
        is_committed: was_begun,
        waiting_since: Instant::now() + notice(supply.pool),
        failures: 0,
        status: String::new(),
        cancelled: None,
    };
    loop {
        let stage = run.record.stage;
        if run.step().await? {
            return Ok(());
        }
        let is_overdue = Instant::now() >= run.waiting_since + timeout + POLL;
        match (run.record.stage, run.record.drain().map(|drain| &drain.node.name)) {
            (Stage::Gone, None) => return Ok(()),
            (now, _) if now != stage => continue,
            (Stage::Gone, Some(node)) if is_overdue => bail!(
                "the machine of {node} is not gone after {}, so its Node stays: {}. Repeat this to finish, as a daemon \
                 would",
                humantime::format_duration(timeout),
                run.status
            ),
            (Stage::Gone, Some(node)) => progress(&format!("waiting for the machine of {node} to go")),
            // The removal is not cancelled, since a daemon that can reach the provider may be carrying it out.
            _ if is_overdue => return Err(run.unfinished()),
            (_, Some(node)) if !run.is_committed => progress(&format!("letting load balancers finish with {node}")),
            _ => progress(&format!("destroying the machine {}", run.record.machine)),
        }
        sleep(POLL).await;
    }
}

/// Stores the removal, once no order is raising the group's target. Returns whether an earlier removal of the machine
/// may already have reached the provider.
async fn store(
    supply: &Supply<'_>,
    record: &Removal,
    timeout: Duration,
    progress: Progress<'_>,
) -> anyhow::Result<bool> {
    let (began, key) = (Instant::now(), &supply.spec.key);
    loop {
        let listing = supply.provider.list(&supply.spec).await.with_context(|| format!("cannot list {key}"))?;
        let stored = StateClient::update(supply.cluster, &key.pool, |state| {
            let now = supply.clock.now();
            state.forget_finished_manual(now);
            (!state.is_raising(&key.group, &listing, now)).then(|| state.record_removal(record.clone(), &listing))
        });
        if let Some(was_begun) = stored.await? {
            return Ok(was_begun);
        }
        if began.elapsed() >= timeout {
            bail!("an order for {key} is under way; nothing was changed, so try again");
        }
        progress(&format!("waiting: an order for {key} is under way"));
        sleep(POLL).await;
    }
}

impl Run<'_> {
    /// Lists the group, steps the state machine, and carries out all that follows. Returns whether the Node is gone.
    async fn step(&mut self) -> anyhow::Result<bool> {
        self.list().await;
        if self.record.stage == Stage::Gone && self.is_all_gone() {
            return Ok(true);
        }
        self.machine.end_back_off();
        let mut effects = VecDeque::from(self.input(RemovalMachine::step)?);
        while let Some(effect) = effects.pop_front() {
            if matches!(effect, RemovalEffect::NodeDeleted(_)) {
                return Ok(true);
            }
            effects.extend(self.carry_out(effect).await?);
        }
        Ok(false)
    }

    /// Without a listing the state machine waits, so a failure here ends nothing before the timeout.
    async fn list(&mut self) {
        let listed = self.supply.provider.list(&self.supply.spec).await;
        self.status = match &listed {
            Ok(_) if self.is_committed => "its provider is still at work".into(),
            Ok(_) => "its provider has not been asked yet".into(),
            Err(error) => error.to_string(),
        };
        self.listing = listed.ok().map(|listing| {
            let mut listing = Listing::clone(&listing);
            listing.machines.sort_by(|a, b| a.id.cmp(&b.id));
            listing
        });
    }

    async fn call(&mut self, call: RemovalCall) -> anyhow::Result<Vec<RemovalEffect>> {
        let Supply { provider, spec, cluster, .. } = self.supply;
        let reply = make_removal_call(call, *cluster, Some((*provider, spec))).await;
        if let RemovalReply::Removed { result, .. } = &reply {
            self.is_committed |= !matches!(result, Err(ProviderError::Refused(_)));
            self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        }
        let effects = self.input(|machine, facts, timing| machine.receive(reply, facts, timing))?;
        match self.machine.objection() {
            Some(objection) => self.stop(objection.to_owned()).await,
            None => Ok(effects),
        }
    }

    fn is_all_gone(&self) -> bool {
        let node = self.record.drain().zip(self.supply.cluster.view());
        self.listing.as_ref().is_some_and(|listing| listing.machine(&self.record.machine).is_none())
            && node.is_none_or(|(drain, view)| find_node(&view.state, &drain.node).is_none())
    }

    fn input(
        &mut self,
        input: impl FnOnce(&mut RemovalMachine, RemovalFacts<'_>, &mut Timing) -> Vec<RemovalEffect>,
    ) -> anyhow::Result<Vec<RemovalEffect>> {
        self.timing.begin_iteration(self.supply.clock.now());
        let facts = RemovalFacts {
            record: &self.record,
            config: self.supply.config,
            pool: self.supply.pool,
            view: &self.supply.cluster.view().context("the cluster cannot be read")?,
            pending_writes: &PendingWrites::default(),
            group: self.listing.as_ref().map_or(GroupStatus::Unanswered(None), GroupStatus::Listed),
            // The command has checked the brakes, and `store` has waited for the orders.
            is_paused: false,
            is_stored: true,
            awaits_order: false,
            awaits_untaints: false,
        };
        Ok(input(&mut self.machine, facts, &mut self.timing))
    }

    /// Returns the effects that follow from this one.
    async fn carry_out(&mut self, effect: RemovalEffect) -> anyhow::Result<Vec<RemovalEffect>> {
        match effect {
            RemovalEffect::Call(call) => return self.call(call).await,
            RemovalEffect::SetStage(stage) => {
                self.record.stage = stage;
                self.waiting_since = Instant::now();
                // This write may fail: the loop or a second call would find the machine gone, or the node untainted,
                // and end in the same way.
                let _ = self.change_record(|record| record.stage = stage).await;
            }
            RemovalEffect::SetMarked(marked) => {
                self.record.marked = marked;
                let _ = self.change_record(|record| record.marked = marked).await;
            }
            RemovalEffect::Forget => {
                let key = self.key();
                let forgotten = self.update(|state| _ = state.removals.remove(&key)).await;
                return Err(self.not_destroyed(forgotten.err().map(|error| format!("{error:#}"))));
            }
            RemovalEffect::Unmark => _ = self.supply.provider.unmark(&self.supply.spec, &self.record.machine).await,
            RemovalEffect::Report(LoopEvent::DrainCancelled { why, .. }) => self.cancelled = Some(why),
            RemovalEffect::ClusterFailed { subject, error, .. } => match self.record.stage {
                Stage::Gone => {
                    bail!("the machine of {subject} is gone, but its Node is not; repeat this to finish: {error}")
                }
                Stage::Returning => return Err(self.not_destroyed(Some(error.to_string()))),
                Stage::Draining | Stage::Terminating => return self.stop(error.to_string()).await,
            },
            RemovalEffect::ProviderFailed(error) if !self.is_committed => {
                return self.stop(format!("its provider refused: {error}")).await;
            }
            RemovalEffect::ProviderFailed(error) if self.failures >= MAX_FAILURES => {
                return self.stop(error.to_string()).await;
            }
            RemovalEffect::ProviderFailed(error) => self.status = error.to_string(),
            // These serve the planner and the observers, and a command has neither.
            RemovalEffect::BackOff(..)
            | RemovalEffect::Assume(..)
            | RemovalEffect::Unassume(..)
            | RemovalEffect::Accepted { .. }
            | RemovalEffect::NodeDeleted(_)
            | RemovalEffect::Report(_) => {}
        }
        Ok(Vec::new())
    }

    /// Cancels the removal, or leaves it to be finished later if the provider may have heard of it.
    async fn stop(&mut self, why: String) -> anyhow::Result<Vec<RemovalEffect>> {
        let stored = StateClient::read(self.supply.cluster, &self.supply.pool.name).await;
        if stored.is_ok_and(|it| it.state.removals.get(&self.key()).is_some_and(|it| it.stage == Stage::Gone)) {
            // A daemon has got the provider to take the removal on.
            return Ok(vec![RemovalEffect::SetStage(Stage::Gone)]);
        }
        self.status.clone_from(&why);
        if self.is_committed {
            return Err(self.unfinished());
        }
        self.cancelled = Some(why.clone());
        self.input(|machine, facts, timing| machine.cancel(why, facts, timing))
    }

    fn unfinished(&self) -> anyhow::Error {
        let machine = &self.record.machine;
        anyhow!("the machine {machine} may still exist: {}. Repeat this to finish, as a daemon would", self.status)
    }

    /// `unfinished` says why the cancellation itself is incomplete.
    fn not_destroyed(&self, unfinished: Option<String>) -> anyhow::Error {
        let name = self.record.drain().map_or(&self.record.machine, |drain| &drain.node.name);
        let why = self.cancelled.as_ref().unwrap_or(&self.status);
        match unfinished {
            None => anyhow!("{name} was not destroyed: {why}"),
            Some(error) => anyhow!("{name} was not destroyed, but a daemon may yet do it, since {error}: {why}"),
        }
    }

    fn key(&self) -> Name {
        Removal::key(&self.record.group, &self.record.machine)
    }

    async fn change_record(&self, change: impl Fn(&mut Removal)) -> anyhow::Result<()> {
        self.update(|state| {
            state.manual.resized.insert(self.record.group.clone(), self.supply.clock.now());
            state.removals.entry(self.key()).and_modify(&change);
        })
        .await
    }

    async fn update(&self, change: impl Fn(&mut PoolState)) -> anyhow::Result<()> {
        StateClient::update(self.supply.cluster, &self.supply.pool.name, change).await
    }
}
