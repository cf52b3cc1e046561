//! Decides, from a seed, which calls are slow, fail, lose their reply or crash the caller.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::time::sleep;

/// The longest that a slow call spends on each of its two ways.
pub const SLOWEST: Duration = Duration::from_secs(2);

/// Each is a chance for one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chances {
    /// Both before and after the call takes effect.
    pub crash: f64,
    /// It fails with no effect, as after a 409, 429 or 500.
    pub error: f64,
    pub lost_reply: f64,
    pub slow: f64,
    /// The view, the listings or the stored state stop moving for a while, and nobody is told.
    pub lag: f64,
}

/// Something that the loop relies on, which a test takes away to show that the invariants notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Without it, the look at the pods of a node before an eviction or a removal sees only the view.
    FreshReads,
    /// Without it, a crash loses the stored state.
    StoredIntent,
    /// Without it, "from 3 to 5" means "two more".
    GuardedOrders,
    /// Without it, an eviction deletes the pod.
    EvictionApi,
}

/// What happens to every call of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Fails,
    Hangs,
}

pub struct Conditions {
    pub rng: ChaCha8Rng,
    pub chances: Chances,
    pub without: Option<Guard>,
    /// By the call's name, or by `name group` for one group's.
    pub outages: BTreeMap<String, Outage>,
    /// How many points at which a crash can come have been passed, and the one at which it will.
    pub points: u64,
    pub crash_at: Option<u64>,
    /// How many calls of each name took effect.
    pub calls: BTreeMap<&'static str, u32>,
    /// How far the daemon's clock is ahead, in seconds.
    pub clock_error: i64,
}

pub struct Weather {
    conditions: Mutex<Conditions>,
    pub crashed: Notify,
}

impl Weather {
    pub fn new(seed: u64) -> Self {
        let conditions = Conditions {
            rng: ChaCha8Rng::seed_from_u64(seed),
            chances: Chances::default(),
            without: None,
            outages: BTreeMap::new(),
            points: 0,
            crash_at: None,
            calls: BTreeMap::new(),
            clock_error: 0,
        };
        Self { conditions: Mutex::new(conditions), crashed: Notify::new() }
    }

    pub fn now(&self) -> MutexGuard<'_, Conditions> {
        self.conditions.lock().unwrap()
    }

    pub fn rolls(&self, chance: fn(&Chances) -> f64) -> bool {
        let mut now = self.now();
        let chance = chance(&now.chances);
        chance > 0.0 && now.rng.random_bool(chance)
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_millis(self.now().rng.random_range(1..=longest.as_millis() as u64))
    }

    pub fn lacks(&self, guard: Guard) -> bool {
        self.now().without == Some(guard)
    }

    /// `fault` makes the error, given whether the call is known to have had no effect.
    pub async fn call<T, E>(
        &self,
        name: &'static str,
        group: &str,
        effect: impl Future<Output = Result<T, E>>,
        fault: impl Fn(bool) -> E,
    ) -> Result<T, E> {
        let outage = {
            let outages = &self.now().outages;
            let own = || outages.get(&format!("{name} {group}"));
            if outages.is_empty() { None } else { outages.get(name).or_else(own).copied() }
        };
        self.travel().await;
        match outage {
            Some(Outage::Hangs) => return std::future::pending().await,
            Some(Outage::Fails) => return Err(fault(false)),
            None if self.rolls(|chances| chances.error) => return Err(fault(self.rolls(|_| 0.3))),
            None => {}
        }
        let answer = effect.await;
        *self.now().calls.entry(name).or_default() += 1;
        self.travel().await;
        if self.rolls(|chances| chances.lost_reply) { Err(fault(false)) } else { answer }
    }

    async fn travel(&self) {
        if self.rolls(|chances| chances.slow) {
            sleep(self.up_to(SLOWEST)).await;
        }
        let is_chosen = {
            let mut now = self.now();
            now.points += 1;
            now.crash_at == Some(now.points)
        };
        if is_chosen || self.rolls(|chances| chances.crash) {
            self.crashed.notify_one();
            std::future::pending().await
        }
    }
}
