//! Works out now and then what each kind of blocker holds. That takes many plans, so it runs beside the loop.

use std::sync::Arc;
use std::time::Instant;

use ebbtide_controller::{Observer, PassReport};
use ebbtide_model::Time;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_planner::savings::{self, BlockerKind, KindOfBlocker};
use ebbtide_planner::{Input, Memory, Purpose};
use strum::VariantArray;
use tokio::sync::watch;

use super::Metrics;
use super::catalog::{BLOCKED_PRICE, SETTLED_PRICE};
use super::registry::Registry;

/// The least time between two estimates, as a multiple of the config's `interval`, and of how long the last one took.
const REST_IN_INTERVALS: u32 = 30;
const REST_IN_DURATIONS: u32 = 100;

pub(super) struct HeldMoney {
    settled: f64,
    kinds: Vec<KindOfBlocker>,
}

impl HeldMoney {
    pub fn write(&self, registry: &Registry) {
        registry.add(&SETTLED_PRICE, &[], self.settled);
        for kind in BlockerKind::VARIANTS {
            let held = self.kinds.iter().find(|it| it.kind == *kind).map_or(0.0, |it| it.saving.saving);
            registry.add(&BLOCKED_PRICE, &[kind.into()], held);
        }
    }
}

/// Holds what the last plan was made from, or `None` if nothing in it has a price.
#[derive(Default)]
pub struct Appraiser(watch::Sender<Option<(Snapshot, Memory, Time)>>);

impl Observer for Appraiser {
    fn planned(&self, PassReport { input, outcome, .. }: &PassReport<'_>) {
        let is_priced = outcome.plan.pools.iter().any(|pool| pool.price.is_some());
        self.0.send_replace(is_priced.then(|| (input.snapshot.clone(), outcome.memory.only_templates(), input.now)));
    }

    fn reads_plans(&self) -> bool {
        false
    }
}

impl Appraiser {
    pub async fn run(self: Arc<Self>, metrics: Arc<Metrics>) {
        let mut planned = self.0.subscribe();
        planned.mark_changed();
        while planned.changed().await.is_ok() {
            let (began, config) = (Instant::now(), metrics.lock().config.clone());
            let Some((snapshot, memory, now)) = planned.borrow_and_update().clone() else {
                metrics.lock().held = None;
                continue;
            };
            let interval = config.interval;
            let estimate = tokio::task::spawn_blocking(move || {
                let (config, snapshot, memory) = (&config, &snapshot, &memory);
                let input = Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Preview, now, seed: 0 };
                let (settled, kinds) = savings::held_by_kind(input);
                Arc::new(HeldMoney { settled, kinds })
            });
            // A fault here must not stop the autoscaler. The panic itself is on standard error already.
            let held = estimate.await.ok();
            metrics.lock().held = held;
            let rest = interval.saturating_mul(REST_IN_INTERVALS).max(began.elapsed() * REST_IN_DURATIONS);
            tokio::time::sleep(rest).await;
        }
    }
}
