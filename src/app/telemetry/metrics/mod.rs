//! Prometheus metrics.
//!
//! The exporter cannot drop a series. So gauges are written afresh for each scrape, and counters and histograms start
//! again from zero when a pool, a group or a provider leaves the config.

mod catalog;
mod gauges;
mod held_money;
mod pod_waits;
mod registry;
#[cfg(test)]
mod tests;
mod timed_provider;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ebbtide_controller::{LoopEvent, Observer, PassReport};
use ebbtide_model::config::Config;
use ebbtide_model::provider::Provider;
use ebbtide_model::{GroupKey, Name, Time};
use ebbtide_planner::{AddReason, DestroyReason, RemoveReason};
use strum::VariantArray;

use self::catalog::*;
use self::gauges::PlanGauges;
pub use self::held_money::Appraiser;
use self::held_money::HeldMoney;
use self::pod_waits::PodWaits;
use self::registry::Registry;
use self::timed_provider::TimedProvider;

#[derive(Default)]
pub struct Metrics(Mutex<State>);

#[derive(Default)]
struct State {
    config: Arc<Config>,
    config_is_refused: bool,
    refused_files: Vec<String>,
    /// Counters and histograms.
    tallies: Registry,
    plan: Option<Arc<PlanGauges>>,
    held: Option<Arc<HeldMoney>>,
    last_pass: Option<Time>,
    waits: PodWaits,
}

/// What the daemon knows of itself at the moment of a scrape.
#[derive(Clone, Copy, Default)]
pub struct Vitals {
    pub is_dry_run: bool,
    pub is_leader: bool,
    /// `None` until the view has loaded.
    pub view_age: Option<Duration>,
}

impl Metrics {
    fn lock(&self) -> MutexGuard<'_, State> {
        super::lock(&self.0)
    }

    pub fn configure(&self, config: &Arc<Config>) {
        let mut state = self.lock();
        let old = std::mem::replace(&mut state.config, config.clone());
        let all_stay = old.pools.iter().all(|pool| config.pool(&pool.name).is_some())
            && old.groups().all(|(key, ..)| has_group(config, &key))
            && old.providers.keys().all(|name| config.providers.contains_key(name));
        if !all_stay {
            (state.tallies, state.plan) = (Registry::default(), None);
        }
        start_at_zero(&state.tallies, config);
    }

    pub fn reloaded(&self, is_applied: bool) {
        let mut state = self.lock();
        state.config_is_refused = !is_applied;
        state.tallies.add(&CONFIG_RELOADS, &[if is_applied { "applied" } else { "refused" }], 1.0);
    }

    pub fn refuse_files<'a>(&self, files: impl Iterator<Item = &'a String>) {
        self.lock().refused_files = files.cloned().collect();
    }

    /// A standby shows no plan, so that sums over replicas count each pool once.
    pub fn stand_by(&self) {
        let mut state = self.lock();
        (state.plan, state.last_pass, state.waits) = (None, None, PodWaits::default());
    }

    pub fn timed(self: &Arc<Self>, name: &Name, inner: Arc<dyn Provider>) -> Arc<dyn Provider> {
        Arc::new(TimedProvider { name: name.clone(), inner, metrics: self.clone() })
    }

    pub fn render(&self, vitals: Vitals) -> String {
        let state = self.lock();
        let (tallies, plan, config) = (state.tallies.render(), state.plan.clone(), state.config.clone());
        let gauges = Registry::default();
        gauges.add(&CONFIG_OK, &[], (!state.config_is_refused && state.refused_files.is_empty()).into());
        state.refused_files.iter().for_each(|file| gauges.add(&FILE_REFUSED, &[file], 1.0));
        state.last_pass.into_iter().for_each(|at| gauges.add(&LAST_PASS, &[], at.seconds() as f64));
        state.held.iter().filter(|_| plan.is_some()).for_each(|held| held.write(&gauges));
        drop(state);
        gauges.add(&BUILD_INFO, &[env!("CARGO_PKG_VERSION")], 1.0);
        gauges.add(&DRY_RUN, &[], vitals.is_dry_run.into());
        gauges.add(&LEADER, &[], vitals.is_leader.into());
        gauges.add(&VIEW_LOADED, &[], vitals.view_age.is_some().into());
        vitals.view_age.into_iter().for_each(|age| gauges.add(&VIEW_AGE, &[], age.as_secs_f64()));
        if let Some(plan) = plan {
            plan.write(&config, &gauges);
            for pool in &config.pools {
                gauges.add(&POOL_INFO, &[&pool.name, &pool.mode.to_string()], 1.0);
                gauges.add(&POOL_MIN, &[&pool.name], pool.min_nodes.into());
                gauges.add(&POOL_MAX, &[&pool.name], pool.max_nodes.into());
            }
        }
        gauges.render() + &tallies
    }
}

fn has_group(config: &Config, key: &GroupKey) -> bool {
    config.pool(&key.pool).is_some_and(|pool| pool.groups.iter().any(|group| group.name == key.group))
}

/// Prometheus sees no increase in a counter or a histogram that first appears above zero.
fn start_at_zero(tallies: &Registry, config: &Config) {
    ["applied", "refused"].into_iter().for_each(|result| tallies.add(&CONFIG_RELOADS, &[result], 0.0));
    tallies.declare(&PASS_DURATION, &[]);
    for (provider, call) in config.providers.keys().flat_map(|provider| CALLS.map(|call| (provider, call))) {
        tallies.declare(&PROVIDER_DURATION, &[provider, call]);
        CALL_ERRORS.into_iter().for_each(|error| tallies.add(&PROVIDER_ERRORS, &[provider, call, error], 0.0));
    }
    for pool in &config.pools {
        STEPS.split(' ').for_each(|step| tallies.add(&ERRORS, &[&pool.name, step], 0.0));
        tallies.declare(&POD_WAIT, &[&pool.name]);
        tallies.add(&DRAINS_CANCELLED, &[&pool.name], 0.0);
        tallies.add(&ATTEMPTS_FAILED, &[&pool.name], 0.0);
    }
    for (GroupKey { pool, group }, ..) in config.groups() {
        [&DRAINS_BEGUN, &SURGES].into_iter().for_each(|metric| tallies.add(metric, &[&pool, &group], 0.0));
        let zero = |metric, reason: &str| tallies.add(metric, &[&pool, &group, reason], 0.0);
        [&BOOT_DURATION, &DRAIN_DURATION].into_iter().for_each(|metric| tallies.declare(metric, &[&pool, &group]));
        ["accepted", "refused"].into_iter().for_each(|result| zero(&EVICTIONS, result));
        AddReason::VARIANTS.iter().for_each(|reason| zero(&ORDERED, reason.into()));
        RemoveReason::VARIANTS.iter().for_each(|reason| zero(&REMOVED, reason.into()));
        DestroyReason::VARIANTS.iter().for_each(|reason| zero(&DESTROYED, reason.into()));
    }
}

impl State {
    fn record_waits(&mut self, now: Time) {
        for (pool, wait) in self.waits.ended(&self.config, now) {
            self.tallies.add(&POD_WAIT, &[&pool], wait.as_secs_f64());
        }
    }
}

impl Observer for Metrics {
    fn planned(&self, pass: &PassReport<'_>) {
        let cluster = &pass.input.snapshot.cluster;
        let gauges = PlanGauges::new(&pass.outcome.plan, cluster);
        let mut state = self.lock();
        state.plan = Some(Arc::new(gauges));
        state.tallies.add(&PASS_DURATION, &[], pass.took.as_secs_f64());
        state.waits.note(cluster, pass.input.now);
        state.record_waits(pass.input.now);
    }

    fn ticked(&self, now: Time) {
        let mut state = self.lock();
        state.last_pass = Some(now);
        state.record_waits(now);
        state.tallies.tidy();
    }

    fn happened(&self, _at: Time, what: &LoopEvent) {
        let state = self.lock();
        // A step may end after its pool has left the config, and must not bring the series back.
        let of_pool = |metric, pool: &Name, rest: &[&str], value| {
            if state.config.pool(pool).is_some() {
                state.tallies.add(metric, &[&[pool.as_str()], rest].concat(), value);
            }
        };
        let of_group = |metric, key: &GroupKey, rest: &[&str], value| {
            if has_group(&state.config, key) {
                of_pool(metric, &key.pool, &[&[key.group.as_str()], rest].concat(), value);
            }
        };
        match what {
            LoopEvent::Ordered { group, count, reason } => of_group(&ORDERED, group, &[reason.into()], (*count).into()),
            LoopEvent::Joined { group, boot, .. } => of_group(&BOOT_DURATION, group, &[], boot.as_secs_f64()),
            LoopEvent::DrainBegan { group, .. } => of_group(&DRAINS_BEGUN, group, &[], 1.0),
            LoopEvent::SurgeBegan { group, .. } => of_group(&SURGES, group, &[], 1.0),
            LoopEvent::Evicted { group, .. } => of_group(&EVICTIONS, group, &["accepted"], 1.0),
            LoopEvent::EvictionRefused { group, .. } => of_group(&EVICTIONS, group, &["refused"], 1.0),
            LoopEvent::DrainCancelled { pool, .. } => of_pool(&DRAINS_CANCELLED, pool, &[], 1.0),
            LoopEvent::Removed { group, reason, drain, .. } => {
                of_group(&REMOVED, group, &[reason.into()], 1.0);
                of_group(&DRAIN_DURATION, group, &[], drain.as_secs_f64());
            }
            LoopEvent::Destroyed { group, reason, .. } => of_group(&DESTROYED, group, &[reason.into()], 1.0),
            LoopEvent::Migration { pool, attempt_failed, .. } => {
                of_pool(&ATTEMPTS_FAILED, pool, &[], (*attempt_failed).into())
            }
            LoopEvent::Failed { pool, step, .. } => of_pool(&ERRORS, pool, &[step], 1.0),
        }
    }
}
