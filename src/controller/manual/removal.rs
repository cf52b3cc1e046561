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
use crate::lifecycle::removal::{GroupStatus, RemovalCall, RemovalEffect, RemovalFacts, RemovalMachine};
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
    /// When the provider may first have been told to remove the machine. From then on the removal cannot be cancelled.
    committed: Option<Instant>,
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
    let machine = RemovalMachine::begun(&record, true, &Default::default(), &timing);
    let (committed, status) = (was_begun.then(Instant::now), String::new());
    let mut run =
        Run { supply, record, machine, timing, listing: None, committed, failures: 0, status, cancelled: None };
    loop {
        let stage = run.record.stage;
        if run.step().await? {
            return Ok(());
        }
        let machine = &run.record.machine;
        let is_overdue = run.committed.is_some_and(|since| since.elapsed() >= timeout);
        match (run.record.stage, run.record.drain()) {
            (Stage::Gone, None) => return Ok(()),
            (now, _) if now != stage => continue,
            (Stage::Gone, _) if is_overdue => bail!(
                "the machine {machine} is not gone after {}, so its Node stays: {}. Repeat this to finish, as a daemon \
                 would",
                humantime::format_duration(timeout),
                run.status
            ),
            (Stage::Gone, _) => progress(&format!("waiting for the machine {machine} to go")),
            _ if is_overdue && run.machine.has_failed() => return Err(run.unfinished()),
            (_, Some(drain)) if run.committed.is_none() => {
                progress(&format!("letting load balancers finish with {}", drain.node.name));
            }
            _ => progress(&format!("destroying the machine {machine}")),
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
        let Supply { provider, spec, cluster, .. } = self.supply;
        let mut effects = VecDeque::new();
        match provider.list(spec).await {
            Ok(listing) => {
                let listing = self.listing.insert(Listing::clone(&listing));
                listing.machines.sort_by(|a, b| a.id.cmp(&b.id));
                self.status = "its provider is still at work".into();
            }
            Err(error) => {
                self.listing = None;
                self.status = error.to_string();
                if self.record.stage == Stage::Terminating {
                    effects.push_back(RemovalEffect::ProviderFailed(error));
                }
            }
        }
        if self.record.stage == Stage::Gone && self.is_all_gone() {
            return Ok(true);
        }
        effects.extend(self.input(RemovalMachine::step)?);
        while let Some(effect) = effects.pop_front() {
            match effect {
                RemovalEffect::Call(call) => {
                    let is_removal = matches!(call, RemovalCall::Remove { .. });
                    let reply = make_removal_call(call, *cluster, Some((*provider, spec))).await;
                    let mut next = self.input(|machine, facts, timing| machine.receive(reply, facts, timing))?;
                    match next.first() {
                        Some(RemovalEffect::ProviderFailed(ProviderError::Refused(_))) => {}
                        Some(RemovalEffect::ProviderFailed(_)) => _ = self.committed.get_or_insert_with(Instant::now),
                        _ if is_removal => {
                            self.committed.get_or_insert_with(Instant::now);
                            self.failures = 0;
                        }
                        _ => {}
                    }
                    next.extend(self.stop_on_objection()?);
                    effects.extend(next);
                }
                RemovalEffect::NodeDeleted(_) => return Ok(true),
                effect => effects.extend(self.carry_out(effect).await?),
            }
        }
        Ok(false)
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
            RemovalEffect::SetStage(stage) => {
                self.record.stage = stage;
                self.committed = self.committed.map(|_| Instant::now());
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
                Stage::Draining | Stage::Terminating => return self.stop(error.to_string()),
            },
            RemovalEffect::ProviderFailed(error) => {
                self.failures += 1;
                self.status = error.to_string();
                if matches!(error, ProviderError::Refused(_)) && self.committed.is_none() {
                    return self.stop(format!("its provider refused: {error}"));
                } else if self.failures >= MAX_FAILURES {
                    return self.stop(error.to_string());
                }
            }
            // These serve the planner and the observers, and a command has neither.
            RemovalEffect::BackOff(..)
            | RemovalEffect::Assume(..)
            | RemovalEffect::Unassume(..)
            | RemovalEffect::Accepted { .. }
            | RemovalEffect::Report(_) => {}
            RemovalEffect::Call(_) | RemovalEffect::NodeDeleted(_) => {}
        }
        Ok(Vec::new())
    }

    fn stop_on_objection(&mut self) -> anyhow::Result<Vec<RemovalEffect>> {
        self.machine.objection().map(str::to_owned).map_or(Ok(Vec::new()), |objection| self.stop(objection))
    }

    /// Cancels the removal, or leaves it to be finished later if the provider may have heard of it.
    fn stop(&mut self, why: String) -> anyhow::Result<Vec<RemovalEffect>> {
        self.status.clone_from(&why);
        if self.committed.is_some() {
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
