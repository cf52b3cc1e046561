//! Logs each decision with its reason when a plan first makes it, and each step once it is taken.
//!
//! Names and details go in as strings, which are quoted, so that no object can forge a line.

mod kept;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;
use std::time::Duration;

use ebbtide_controller::{LoopEvent, Observer, PassReport};
use ebbtide_model::config::Mode;
use ebbtide_model::{Brake, Time};
use ebbtide_planner::{Plan, PoolPlan, UnplacedReason};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracing::{debug, info, warn};

use self::kept::KeptNodes;
use super::lock;

#[derive(Default)]
pub struct DecisionLog(Mutex<Told>);

/// What the last plan said.
#[derive(Default)]
struct Told {
    digests: FxHashSet<u64>,
    brakes: Vec<Brake>,
    kept: KeptNodes,
    repeats: Repeats,
}

/// What keeps happening in the same way is logged this often.
const REPEAT_AFTER: Duration = Duration::from_mins(1);

/// When each such thing was last logged, by its digest.
#[derive(Default)]
struct Repeats(FxHashMap<u64, Time>);

impl Repeats {
    fn is_due(&mut self, what: impl Hash, now: Time) -> bool {
        let digest = FxBuildHasher.hash_one(what);
        let is_due = self.0.get(&digest).is_none_or(|last| !Self::is_recent(*last, now));
        if is_due {
            self.0.insert(digest, now);
        }
        is_due
    }

    fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, last| Self::is_recent(*last, now));
    }

    /// Nothing is recent once the clock has been set back past it.
    fn is_recent(last: Time, now: Time) -> bool {
        (last..last + REPEAT_AFTER).contains(&now)
    }
}

struct News {
    before: FxHashSet<u64>,
    now: FxHashSet<u64>,
}

impl News {
    fn is_new(&mut self, what: impl Hash) -> bool {
        let digest = FxBuildHasher.hash_one(what);
        self.now.insert(digest) && !self.before.contains(&digest)
    }
}

impl DecisionLog {
    fn read(&self, plan: &Plan, now: Time) {
        let mut told = lock(&self.0);
        let mut news = News { before: std::mem::take(&mut told.digests), now: FxHashSet::default() };
        log_brakes(&told.brakes, &plan.brakes);
        plan.pools.iter().for_each(|pool| log_pool(pool, &mut news));
        log_unplaced(plan, &mut news, &mut told.repeats, now);
        told.kept.update(plan, now);
        told.kept.tell_what_has_lasted(now);
        told.digests = news.now;
        told.brakes.clone_from(&plan.brakes);
    }
}

impl Observer for DecisionLog {
    fn planned(&self, pass: &PassReport<'_>) {
        let plan = &pass.outcome.plan;
        self.read(plan, pass.input.now);
        debug!(nodes = plan.read.nodes, pods = plan.read.pods, seconds = pass.took.as_secs_f64(), "planned");
    }

    fn ticked(&self, now: Time) {
        let mut told = lock(&self.0);
        told.kept.tell_what_has_lasted(now);
        told.repeats.forget_old(now);
    }

    fn happened(&self, at: Time, what: &LoopEvent) {
        let mut told = lock(&self.0);
        match what {
            // The same purchase in the next plan is a new decision.
            LoopEvent::Ordered { group, count, reason } => {
                told.digests.remove(&FxBuildHasher.hash_one(("add", &*group.pool, &group.group, *count, *reason)));
            }
            LoopEvent::Failed { pool, step, error } if !told.repeats.is_due((pool, step, error), at) => return,
            LoopEvent::EvictionRefused { pod, message, .. } if !told.repeats.is_due((pod, message), at) => return,
            _ => {}
        }
        log_step(what);
    }
}

fn word(reason: impl Into<&'static str>) -> &'static str {
    reason.into()
}

fn log_pool(plan: &PoolPlan, news: &mut News) {
    let pool = &*plan.name;
    let will = if plan.mode == Mode::Observe { "would" } else { "will" };
    let nodes = plan.keep.len() + plan.reclaim.len() + plan.remove.len();
    // Each node on the way to the target has a line of its own.
    if news.is_new(("size", pool, nodes == plan.target as usize, plan.target, plan.mode.to_string())) {
        info!(pool, mode = plan.mode.to_string(), nodes, target = plan.target, "the pool's size");
    }
    for add in plan.add.iter().filter(|add| news.is_new(("add", pool, &add.group, add.count, add.reason))) {
        let (offering, commitment) = (add.offerings.first().map(|name| &**name), add.commitment.as_deref());
        info!(
            pool,
            group = &*add.group,
            offering,
            commitment,
            count = add.count,
            reason = word(add.reason),
            "{will} add machines"
        );
    }
    for reclaim in plan.reclaim.iter().filter(|reclaim| news.is_new(("reclaim", &reclaim.node, reclaim.reason))) {
        let (node, reason) = (&*reclaim.node, word(reclaim.reason));
        info!(pool, node, reason, detail = reclaim.detail, "{will} call off a drain");
    }
    for removal in plan.remove.iter().filter(|removal| news.is_new(("remove", &removal.node, removal.reason))) {
        let (node, reason, score, pods) = (&*removal.node, word(removal.reason), removal.score, removal.moves.len());
        let when = if removal.waits_for_replacement { " once its replacement is ready" } else { "" };
        info!(pool, node, reason, score, pods, "{will} remove a node{when}");
    }
    for stray in plan.destroy.iter().filter(|stray| news.is_new(("destroy", &stray.group, &stray.machine))) {
        let (group, machine, reason) = (&*stray.group, &*stray.machine, word(stray.reason));
        info!(pool, group, machine, reason, detail = stray.detail, "{will} destroy a machine");
    }
}

/// One line for each reason, with the first pod that is new to it. A stream of pods with one cause is a repeat.
fn log_unplaced(plan: &Plan, news: &mut News, repeats: &mut Repeats, now: Time) {
    let mut fresh = BTreeMap::new();
    for unplaced in plan.unplaced.iter().filter(|unplaced| news.is_new((&unplaced.pod, unplaced.reason))) {
        fresh.entry((&unplaced.pool, unplaced.reason)).or_insert((unplaced, 0)).1 += 1;
    }
    for (first, pods) in fresh.into_values() {
        let (pool, reason, example) = (first.pool.as_deref(), word(first.reason), first.pod.to_string());
        if first.reason == UnplacedReason::Waiting {
            debug!(pool, pods, reason, example, detail = first.detail, "nothing is bought for some pods yet");
        } else if repeats.is_due((pool, reason, &first.pod.namespace, &first.detail), now) {
            info!(pool, pods, reason, example, detail = first.detail, "nothing is bought for some pods");
        }
    }
}

fn log_brakes(before: &[Brake], now: &[Brake]) {
    let same = |a: &Brake, b: &Brake| (a.kind, &a.pool, &a.group, &a.node) == (b.kind, &b.pool, &b.group, &b.node);
    for on in now.iter().filter(|brake| !before.iter().any(|other| same(brake, other))) {
        let (group, node, until) = (on.group.as_deref(), on.node.as_deref(), on.until.map(String::from));
        warn!(pool = &*on.pool, group, node, brake = word(on.kind), detail = on.detail, until, "a brake is on");
    }
    for off in before.iter().filter(|brake| !now.iter().any(|other| same(brake, other))) {
        let (group, node) = (off.group.as_deref(), off.node.as_deref());
        info!(pool = &*off.pool, group, node, brake = word(off.kind), "a brake is off");
    }
}

fn log_step(what: &LoopEvent) {
    match what {
        LoopEvent::Ordered { group, count, reason } => {
            info!(pool = &*group.pool, group = &*group.group, count, reason = word(reason), "ordered machines");
        }
        LoopEvent::Joined { group, node, boot } => {
            info!(pool = &*group.pool, node = &**node, seconds = boot.as_secs(), "a node joined");
        }
        LoopEvent::DrainBegan { group, node, reason } => {
            info!(pool = &*group.pool, node = &**node, reason = word(reason), "began a drain");
        }
        LoopEvent::SurgeBegan { group, node, pod } => {
            info!(pool = &*group.pool, node = &**node, pod = pod.to_string(), "started a lone replica's successor");
        }
        LoopEvent::Evicted { group, node, pod } => {
            info!(pool = &*group.pool, node = &**node, pod = pod.to_string(), "evicted a pod");
        }
        LoopEvent::EvictionRefused { group, node, pod, message } => {
            let pod = pod.to_string();
            info!(pool = &*group.pool, node = &**node, pod, detail = message, "an eviction was refused");
        }
        LoopEvent::DrainCancelled { pool, node, why } => {
            info!(pool = &**pool, node = &**node, detail = why, "called off a drain");
        }
        LoopEvent::Removed { group, node, reason, drain } => {
            let (reason, seconds) = (word(reason), drain.as_secs());
            info!(pool = &*group.pool, node = &**node, reason, seconds, "removed a node");
        }
        LoopEvent::Destroyed { group, machine, reason } => {
            info!(pool = &*group.pool, machine = &**machine, reason = word(reason), "destroyed a machine");
        }
        LoopEvent::Migration { pool, name, status, attempt_failed: true, detail } => {
            warn!(
                pool = &**pool,
                migration = &**name,
                status = word(status),
                detail,
                "an attempt of a migration failed"
            );
        }
        LoopEvent::Migration { pool, name, status, detail, .. } => {
            info!(
                pool = &**pool,
                migration = &**name,
                status = word(status),
                detail,
                "a migration has a new status, or has met a limit"
            );
        }
        LoopEvent::Failed { pool, step, error } => warn!(pool = &**pool, step = &**step, error, "a step failed"),
    }
}
