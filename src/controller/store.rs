//! Keeps a pool's state and its ConfigMap in step, among other writers, lost replies and lagging reads.

use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::{ClusterError, StoredState};
use tokio::time::Instant;

use crate::calls::PoolReply;
use crate::context::Context;
use crate::retry::Retry;
use crate::state::{PoolState, StateError, merge};

/// The shortest gap between writes that nothing waits for.
const LAZY_GAP: Duration = Duration::from_secs(15);
/// Failures in a row that make the state count as unavailable.
const TOO_MANY_FAILURES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Later,
    Now,
}

#[derive(Default)]
pub(crate) struct Store {
    state: PoolState,
    /// What the ConfigMap is known to hold.
    saved: PoolState,
    revision: Option<Name>,
    is_loaded: bool,
    /// State that cannot be understood is never overwritten.
    unusable: Option<StateError>,
    /// A write whose fate is unknown. It is repeated unchanged until that is settled.
    unconfirmed: Option<PoolState>,
    /// Our revision is out of date, so only a read can help.
    conflicted: bool,
    /// A read found less than we know to have written.
    may_be_lost: bool,
    due: Option<Due>,
    last_write: Option<Instant>,
    reading: Retry,
    writing: Retry,
    last_error: String,
}

impl Store {
    pub fn state(&self) -> &PoolState {
        &self.state
    }

    /// An order or a removal counts as stored once it shows here.
    pub fn saved(&self) -> &PoolState {
        &self.saved
    }

    /// For a change that is written at once.
    pub fn write_now(&mut self) -> &mut PoolState {
        self.due = Some(Due::Now);
        &mut self.state
    }

    /// For a change that is written with the next one, or in a while.
    pub fn write_lazily(&mut self) -> &mut PoolState {
        self.due = self.due.max(Some(Due::Later));
        &mut self.state
    }

    pub fn hurry(&mut self) {
        self.due = self.due.and(Some(Due::Now));
    }

    pub fn is_known(&self) -> bool {
        self.is_loaded && self.unusable.is_none()
    }

    pub fn exists(&self) -> bool {
        self.revision.is_some()
    }

    pub fn has_answered(&self) -> bool {
        self.is_loaded || self.unusable.is_some() || self.reading.failures > 0
    }

    /// Why no intent can be recorded.
    pub fn problem(&self) -> Option<String> {
        if let Some(error) = &self.unusable {
            Some(error.to_string())
        } else if !self.is_loaded {
            let why = if self.last_error.is_empty() { "no answer yet" } else { &self.last_error };
            Some(format!("the stored state cannot be read: {why}"))
        } else {
            let failures = self.writing.failures.max(if self.conflicted { self.reading.failures } else { 0 });
            (failures >= TOO_MANY_FAILURES).then(|| format!("the stored state cannot be written: {}", self.last_error))
        }
    }

    pub fn read(&mut self, pool: &Name, cx: &mut Context) {
        if !self.reading.begin(&mut cx.timing) {
            return;
        }
        let (cluster, name, known) = (cx.cluster.clone(), pool.clone(), self.revision.clone());
        cx.call(pool, async move { PoolReply::StateLoaded { known, result: cluster.load_state(&name).await } });
    }

    /// Takes the reply to a read. Returns whether someone else changed the state.
    pub fn loaded(
        &mut self,
        pool: &Name,
        known: Option<Name>,
        result: Result<Option<StoredState>, ClusterError>,
        cx: &mut Context,
    ) -> bool {
        match result {
            // A write that overlaps the read knows better.
            Ok(_) if self.writing.in_flight || self.revision != known => self.reading.succeed(),
            Ok(stored) => return self.take_in(stored.unwrap_or_default()),
            Err(error) => {
                cx.failed(pool, "load-state", "its ConfigMap", &error);
                self.last_error = error.to_string();
                self.reading.fail(&mut cx.timing);
                cx.timing.wants_pass = true;
            }
        }
        false
    }

    /// Returns whether someone else changed the state.
    fn take_in(&mut self, stored: StoredState) -> bool {
        self.reading.succeed();
        if stored.revision == self.revision && self.is_known() {
            // Either the read lags or the conflict was a passing one. Writing again tells which.
            self.conflicted = false;
            return false;
        }
        let theirs = match PoolState::parse(&stored.document) {
            Ok(theirs) => theirs,
            Err(error) => {
                self.conflicted = false;
                return self.unusable.replace(error.clone()) != Some(error);
            }
        };
        let was_unusable = self.unusable.take().is_some();
        if !self.is_loaded {
            self.state = theirs.clone();
        } else if stored.revision.is_none() || theirs.serial < self.saved.serial {
            // The read lags, or the ConfigMap was deleted or rolled back. A guarded write tells which.
            if std::mem::take(&mut self.conflicted) || was_unusable {
                self.revision = stored.revision;
            }
            self.may_be_lost = true;
            self.due = self.due.max(Some(Due::Later));
            return was_unusable;
        } else {
            let landed = self.unconfirmed.take().filter(|ours| ours.written == theirs.written);
            self.state = merge(landed.as_ref().unwrap_or(&self.saved), &self.state, &theirs);
            self.due = Some(Due::Now);
        }
        (self.saved, self.revision, self.is_loaded, self.conflicted) = (theirs, stored.revision, true, false);
        self.writing.succeed();
        true
    }

    pub fn advance(&mut self, pool: &Name, may_write: bool, cx: &mut Context) {
        if self.conflicted || !self.is_loaded && self.unusable.is_none() {
            self.read(pool, cx);
        } else if may_write && self.is_known() && self.wants_write(cx) && self.writing.begin(&mut cx.timing) {
            self.write(pool, cx);
        }
    }

    fn wants_write(&mut self, cx: &mut Context) -> bool {
        if self.unconfirmed.is_some() {
            return true;
        }
        let is_due = match self.due {
            None => false,
            Some(Due::Later) => self.last_write.is_none_or(|at| cx.timing.waited(at, LAZY_GAP)),
            Some(Due::Now) => true,
        };
        if is_due && !self.may_be_lost && self.state == self.saved {
            self.due = None;
            return false;
        }
        is_due
    }

    fn write(&mut self, pool: &Name, cx: &mut Context) {
        let attempt = self.unconfirmed.get_or_insert_with(|| {
            self.due = None;
            let just_after = self.saved.written.filter(|last| last.since(cx.timing.now) < LAZY_GAP);
            let written = just_after.map_or(cx.timing.now, |last| cx.timing.now.max(last + Duration::from_millis(1)));
            PoolState { serial: self.saved.serial.saturating_add(1), written: Some(written), ..self.state.clone() }
        });
        let document = if cx.cluster.keeps_state() { attempt.shed_to_fit() } else { Ok(String::new()) };
        let (cluster, name, revision) = (cx.cluster.clone(), pool.clone(), self.revision.clone());
        let call = async move {
            let document = document.map_err(|error| ClusterError::Forbidden(error.to_string()))?;
            cluster.store_state(&name, &StoredState { document, revision }).await
        };
        cx.call(pool, async { PoolReply::StateStored(call.await) });
    }

    /// Takes the reply to a write. A conflict is no error, since the next read resolves it.
    pub fn stored(&mut self, result: Result<Name, ClusterError>, cx: &mut Context) -> Result<(), ClusterError> {
        let had_problem = self.problem().is_some();
        let outcome = self.take_answer(result, cx);
        cx.timing.wants_pass |= had_problem != self.problem().is_some();
        outcome
    }

    fn take_answer(&mut self, answer: Result<Name, ClusterError>, cx: &mut Context) -> Result<(), ClusterError> {
        match answer {
            Ok(revision) => {
                if let Some(saved) = self.unconfirmed.take() {
                    (self.state.serial, self.state.written) = (saved.serial, saved.written);
                    self.saved = saved;
                }
                (self.revision, self.last_write, self.may_be_lost) = (Some(revision), Some(cx.timing.instant), false);
                self.writing.succeed();
                Ok(())
            }
            Err(error) => {
                self.last_error = error.to_string();
                self.writing.fail(&mut cx.timing);
                self.conflicted = match error {
                    ClusterError::Conflict(_) => true,
                    ClusterError::NotFound(_) => self.exists(),
                    _ => false,
                };
                if self.conflicted { Ok(()) } else { Err(error) }
            }
        }
    }
}
