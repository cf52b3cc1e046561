//! Whether this process may write, at this very moment.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// A claim to lead that expires by our own monotonic clock, before any other replica could take the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tenure {
    /// It goes up after each break, however short.
    pub term: u64,
    pub until: Instant,
}

impl Tenure {
    pub fn holds(&self) -> bool {
        Instant::now() < self.until
    }
}

pub(super) struct Gate {
    /// `None` in a dry run.
    tenure: Option<watch::Receiver<Option<Tenure>>>,
    /// The term that the running loop began in. A loop of an earlier term writes nothing, even if we lead again.
    term: AtomicU64,
}

impl Gate {
    pub fn dry_run() -> Self {
        Self { tenure: None, term: AtomicU64::new(0) }
    }

    pub fn behind(tenure: watch::Receiver<Option<Tenure>>) -> Self {
        Self { tenure: Some(tenure), term: AtomicU64::new(0) }
    }

    pub fn is_dry_run(&self) -> bool {
        self.tenure.is_none()
    }

    pub fn is_open(&self) -> bool {
        self.open_until().is_some()
    }

    fn open_until(&self) -> Option<Instant> {
        let tenure = (*self.tenure.as_ref()?.borrow())?;
        (tenure.holds() && tenure.term == self.term.load(Ordering::SeqCst)).then_some(tenure.until)
    }

    /// Waits until we lead, and opens the gate for that term. A dry run need not wait, and stays shut.
    pub async fn begin_term(&self) {
        let Some(mut tenure) = self.tenure.clone() else { return };
        let held =
            tenure.wait_for(|tenure| tenure.is_some_and(|tenure| tenure.holds())).await.ok().and_then(|held| *held);
        match held {
            Some(held) => self.term.store(held.term, Ordering::SeqCst),
            None => std::future::pending().await,
        }
    }

    pub async fn term_ended(&self) {
        let Some(mut tenure) = self.tenure.clone() else { return std::future::pending().await };
        while let Some(until) = self.open_until() {
            tokio::select! {
                () = sleep_until(until) => {}
                Ok(()) = tenure.changed() => {}
            }
        }
    }

    /// Runs a write, and asks again each time that it resumes: one write may be several requests, and the process may
    /// have been frozen between them.
    pub async fn pass<T>(&self, write: impl Future<Output = T>) -> Result<T, String> {
        let refusal =
            if self.is_dry_run() { "a dry run changes nothing" } else { "this replica does not hold the Lease" };
        let mut write = pin!(write);
        std::future::poll_fn(|context| {
            if self.is_open() { write.as_mut().poll(context).map(Ok) } else { Poll::Ready(Err(refusal.to_owned())) }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn tenure(term: u64) -> Option<Tenure> {
        Some(Tenure { term, until: Instant::now() + 10 * SECOND })
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_of_several_requests_stops_where_the_tenure_ends() {
        let (_sender, seen) = watch::channel(tenure(1));
        let gate = Gate::behind(seen);
        gate.begin_term().await;
        let mut requests = 0;
        let write = async {
            for _ in 0..5 {
                requests += 1;
                sleep(4 * SECOND).await;
            }
        };
        assert!(gate.pass(write).await.is_err());
        assert_eq!(requests, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_of_an_earlier_term_writes_nothing_though_we_lead_again() {
        let (sender, seen) = watch::channel(tenure(1));
        let gate = Gate::behind(seen);
        gate.begin_term().await;
        sender.send_replace(tenure(2));
        assert!(gate.pass(async {}).await.is_err());
        gate.term_ended().await;
        gate.begin_term().await;
        assert!(gate.pass(async {}).await.is_ok());
    }

    #[tokio::test]
    async fn a_dry_run_begins_no_write() {
        let gate = Gate::dry_run();
        gate.begin_term().await;
        assert_eq!(gate.pass(async { unreachable!() }).await, Err::<(), _>("a dry run changes nothing".to_owned()));
    }
}
