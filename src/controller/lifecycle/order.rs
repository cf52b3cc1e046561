//! The state machine of one order: sends it until the provider answers, and keeps it until a listing shows it.

use std::time::Duration;

use ebbtide_model::Listing;
use ebbtide_model::provider::ProviderError;
use tokio::time::Instant;

use crate::retry::Retry;
use crate::state::{OrderedMachines, StoredOrder};
use crate::timing::{MAX_LAG, Timing};

/// An order is abandoned once it has failed this many times and is older than [`DEADLINE`].
const MIN_ATTEMPTS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(30);
/// How long the machines of a refused order count towards limits, in case some were made before the refusal.
const PARTLY_MADE: Duration = Duration::from_secs(15);

/// What a process knows of an order beyond its record.
pub(crate) struct OrderMachine {
    since: Instant,
    retry: Retry,
    /// An earlier call may have taken effect at the provider.
    may_have_landed: bool,
    may_repeat: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The order is never sent again. Its machines count until a listing shows them, or should have.
    Closed(Instant, Outcome),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Confirmed,
    Unknown,
    Refused,
}

#[derive(Clone, Copy)]
pub(crate) struct SendFacts {
    /// The pool is paused, or no longer acts.
    pub is_stopped: bool,
    /// The order is stored, and no earlier order or removal of the group is in its way.
    pub may_send: bool,
}

/// What is known of the order's group.
#[derive(Clone, Copy)]
pub(crate) enum OrderedFrom<'a> {
    /// Holds the newest listing, and when it was requested.
    Group(Option<(&'a Listing, Instant)>),
    /// Discovery no longer finds the group, which may yet come back.
    Missing,
    Unconfigured,
}

#[derive(Debug, PartialEq)]
pub(crate) enum OrderEffect {
    Send,
    /// Store the order as closed, with only these machines if they are given.
    Close(Option<OrderedMachines>),
    /// Delete the record.
    Forget,
    /// The provider has taken the order.
    Confirmed,
    Failed(ProviderError),
    /// The order was given up, after this error.
    Abandoned(ProviderError),
}

impl OrderMachine {
    /// For a record that this process has just made.
    pub fn begun(timing: &Timing) -> Self {
        let (since, retry) = (timing.instant, Retry::default());
        Self { since, retry, may_have_landed: false, may_repeat: true, phase: Phase::Open }
    }

    /// For a record that another process made, and may have sent.
    pub fn found(timing: &Timing) -> Self {
        Self { may_have_landed: true, ..Self::begun(timing) }
    }

    /// For `nodes provision`, which cannot hold a daemon's removals back for certain. "Raise the target from 3 to 4"
    /// would buy twice if a removal came between two calls, so the order is sent only once.
    pub fn sent_once(timing: &Timing) -> Self {
        Self { may_repeat: false, ..Self::begun(timing) }
    }

    /// Whether no call for this order can have reached the provider.
    pub fn is_unsent(&self) -> bool {
        !self.may_have_landed && !self.retry.in_flight
    }

    pub fn refused_at(&self) -> Option<Instant> {
        if let Phase::Closed(at, Outcome::Refused) = self.phase { Some(at) } else { None }
    }

    pub fn step(&mut self, SendFacts { is_stopped, may_send }: SendFacts, timing: &mut Timing) -> Vec<OrderEffect> {
        if self.retry.in_flight || self.phase != Phase::Open {
            Vec::new()
        } else if is_stopped || !may_send && !self.may_have_landed && timing.waited(self.since, MAX_LAG + DEADLINE) {
            vec![self.close(Outcome::Unknown, timing)]
        } else {
            Vec::from_iter((may_send && self.retry.begin(timing)).then_some(OrderEffect::Send))
        }
    }

    pub fn receive(
        &mut self,
        result: Result<(), ProviderError>,
        wanted: &OrderedMachines,
        timing: &mut Timing,
    ) -> Vec<OrderEffect> {
        self.retry.in_flight = false;
        timing.wants_pass = true;
        let Err(error) = result else {
            self.may_have_landed = true;
            return vec![OrderEffect::Confirmed, self.close(Outcome::Confirmed, timing)];
        };
        // An earlier call whose reply was lost may have filled the whole order.
        let mut outcome = if self.may_have_landed { Outcome::Unknown } else { Outcome::Refused };
        match error {
            ProviderError::Unavailable(_) => {
                self.may_have_landed = true;
                outcome = Outcome::Unknown;
                self.retry.fail(timing);
                if self.may_repeat && (self.retry.failures < MIN_ATTEMPTS || timing.instant - self.since < DEADLINE) {
                    return vec![OrderEffect::Failed(error)];
                }
            }
            ProviderError::Conflict(_) => {}
            ProviderError::SoldOut(_) | ProviderError::Refused(_) => {
                self.may_have_landed |= wanted.range().is_none() && wanted.count() > 1;
            }
        }
        vec![OrderEffect::Failed(error.clone()), self.close(outcome, timing), OrderEffect::Abandoned(error)]
    }

    fn close(&mut self, outcome: Outcome, timing: &mut Timing) -> OrderEffect {
        timing.replan_now();
        self.phase = Phase::Closed(timing.instant, outcome);
        if self.may_have_landed { OrderEffect::Close(None) } else { OrderEffect::Forget }
    }

    /// Forgets the order once a listing shows it, or it has gone unlisted for too long.
    pub fn settle(
        &mut self,
        order: &StoredOrder,
        group: OrderedFrom<'_>,
        startup_timeout: Duration,
        timing: &Timing,
    ) -> Vec<OrderEffect> {
        let is_too_old = timing.now.since(order.since) > startup_timeout && !self.retry.in_flight;
        if self.phase == Phase::Open && (order.closed || is_too_old) {
            self.phase = Phase::Closed(timing.instant, Outcome::Unknown);
        }
        let listed = match (group, self.phase) {
            (OrderedFrom::Group(listed), _) => listed,
            (OrderedFrom::Missing, Phase::Open) => return Vec::new(),
            (OrderedFrom::Missing, Phase::Closed(at, _)) if timing.instant - at <= startup_timeout => {
                return Vec::new();
            }
            (OrderedFrom::Missing | OrderedFrom::Unconfigured, _) => return vec![OrderEffect::Forget],
        };
        let left = listed.map_or_else(|| order.wanted.clone(), |(listing, _)| order.wanted.not_shown_by(listing));
        let has_no_target = order.wanted.range().is_none();
        let Phase::Closed(at, outcome) = self.phase else {
            // A machine that is ordered by name or from a catalogue may be listed while half created, so only the
            // provider's reply ends such an order.
            if left.count() > 0 || has_no_target || self.retry.in_flight {
                return Vec::new();
            }
            return self
                .may_have_landed
                .then_some(OrderEffect::Confirmed)
                .into_iter()
                .chain([OrderEffect::Forget])
                .collect();
        };
        let lag = if outcome == Outcome::Refused { PARTLY_MADE } else { MAX_LAG };
        let was_missed = listed.is_some_and(|(_, asked)| asked >= at + lag);
        if left.count() == 0 || was_missed || timing.instant - at > startup_timeout.max(lag) {
            vec![OrderEffect::Forget]
        } else if matches!(left, OrderedMachines::Names(_)) && (!order.closed || left != order.wanted) {
            vec![OrderEffect::Close(Some(left))]
        } else if !order.closed {
            vec![OrderEffect::Close(None)]
        } else {
            Vec::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_model::Time;
    use ebbtide_planner::AddReason;

    use super::OrderEffect::*;
    use super::*;

    const READY: SendFacts = SendFacts { is_stopped: false, may_send: true };
    const RAISE: OrderedMachines = OrderedMachines::Target { from: 3, to: 4 };
    const TIMEOUT: Duration = Duration::from_mins(15);

    fn timing() -> Timing {
        Timing::new(Time::from_seconds(0), 1)
    }

    fn record(closed: bool) -> StoredOrder {
        StoredOrder {
            group: "g".into(),
            wanted: RAISE,
            reason: AddReason::PendingPods,
            since: Time::from_seconds(0),
            closed,
        }
    }

    fn settle(machine: &mut OrderMachine, closed: bool, target: u32, timing: &Timing) -> Vec<OrderEffect> {
        let listing = Listing { target: Some(target), ..Listing::default() };
        machine.settle(&record(closed), OrderedFrom::Group(Some((&listing, timing.instant))), TIMEOUT, timing)
    }

    fn lost() -> ProviderError {
        ProviderError::Unavailable("timeout".into())
    }

    #[test]
    fn an_order_is_sent_once_it_is_stored_and_counts_until_it_is_listed() {
        let timing = &mut timing();
        let mut machine = OrderMachine::begun(timing);
        assert_eq!(machine.step(SendFacts { may_send: false, ..READY }, timing), []);
        assert_eq!(machine.step(READY, timing), [Send]);
        assert_eq!(machine.step(READY, timing), []);
        assert_eq!(machine.receive(Ok(()), &RAISE, timing), [Confirmed, Close(None)]);
        assert_eq!(settle(&mut machine, true, 3, timing), []);
        assert_eq!(settle(&mut machine, true, 4, timing), [Forget]);
    }

    #[test]
    fn a_lost_reply_is_followed_by_retries_and_then_the_order_still_counts() {
        let timing = &mut timing();
        let mut machine = OrderMachine::begun(timing);
        for _ in 0..2 {
            assert_eq!(machine.step(READY, timing), [Send]);
            assert_eq!(machine.receive(Err(lost()), &RAISE, timing), [Failed(lost())]);
            assert_eq!(machine.step(READY, timing), []);
            timing.instant += DEADLINE / 2;
        }
        assert_eq!(machine.step(READY, timing), [Send]);
        assert_eq!(machine.receive(Err(lost()), &RAISE, timing), [Failed(lost()), Close(None), Abandoned(lost())]);
        timing.instant += MAX_LAG;
        assert_eq!(settle(&mut machine, true, 3, timing), [Forget]);
    }

    #[test]
    fn a_commands_order_is_never_repeated() {
        let timing = &mut timing();
        let mut machine = OrderMachine::sent_once(timing);
        assert_eq!(machine.step(READY, timing), [Send]);
        assert_eq!(machine.receive(Err(lost()), &RAISE, timing), [Failed(lost()), Close(None), Abandoned(lost())]);
        timing.instant += DEADLINE;
        assert_eq!(machine.step(READY, timing), []);
    }

    #[test]
    fn a_refused_order_counts_only_if_it_may_have_been_partly_filled() {
        let (timing, sold_out) = (&mut timing(), ProviderError::SoldOut("none left".into()));
        let two = OrderedMachines::Names(vec!["a".into(), "b".into()]);
        for (wanted, end) in [(RAISE, Forget), (two, Close(None))] {
            let mut machine = OrderMachine::begun(timing);
            machine.step(READY, timing);
            assert_eq!(machine.receive(Err(sold_out.clone()), &wanted, timing)[1], end);
        }
    }

    #[test]
    fn after_a_restart_an_order_that_the_listing_shows_is_confirmed_and_not_sent() {
        let timing = &timing();
        assert_eq!(settle(&mut OrderMachine::found(timing), false, 4, timing), [Confirmed, Forget]);
    }

    #[test]
    fn a_pause_drops_an_unsent_order_and_keeps_one_that_may_have_been_sent() {
        let (timing, paused) = (&mut timing(), SendFacts { is_stopped: true, ..READY });
        assert_eq!(OrderMachine::begun(timing).step(paused, timing), [Forget]);
        assert_eq!(OrderMachine::found(timing).step(paused, timing), [Close(None)]);
    }
}
