//! Which reasons for a node to stay are news.
//!
//! Under a moving load, most reasons pass within seconds or flip back and forth. Only one that lasts may need a person.

use std::time::Duration;

use ebbtide_model::{Name, Time};
use ebbtide_planner::{Keep, KeepReason, Plan};
use rustc_hash::FxHashMap;
use tracing::{debug, info};

use crate::telemetry::is_ordinary;

const LASTING: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct KeptNodes {
    /// `None` before the first plan.
    nodes: Option<FxHashMap<Name, Kept>>,
}

struct Kept {
    pool: Name,
    keep: Keep,
    /// When the reason will have lasted.
    due: Time,
    /// The last reason that was told, which may have passed since.
    told: Option<KeepReason>,
}

impl KeptNodes {
    pub fn update(&mut self, plan: &Plan, now: Time) {
        // What the first plan finds was there before, and `--once` makes no second one.
        let due = if self.nodes.is_some() { now + LASTING } else { now };
        let mut before = self.nodes.take().unwrap_or_default();
        let keeps = plan.pools.iter().flat_map(|pool| pool.keep.iter().map(|keep| (&pool.name, keep)));
        let nodes = keeps.map(|(pool, keep)| {
            let last = before.remove(&keep.node);
            let told = last.as_ref().and_then(|last| last.told);
            let due = match last {
                Some(last) if last.keep.reason == keep.reason => last.due,
                _ => {
                    let (node, reason, detail) = (&*keep.node, <&str>::from(keep.reason), &*keep.detail);
                    debug!(pool = &**pool, node, reason, detail, "a node has a new reason to stay");
                    due
                }
            };
            (keep.node.clone(), Kept { pool: pool.clone(), keep: keep.clone(), due, told })
        });
        self.nodes = Some(nodes.collect());
    }

    /// A reason can come of age while nothing changes, and then no plan is made.
    pub fn tell_what_has_lasted(&mut self, now: Time) {
        for Kept { pool, keep, due, told } in self.nodes.iter_mut().flat_map(|nodes| nodes.values_mut()) {
            if *due <= now && *told != Some(keep.reason) && !is_ordinary(keep.reason) && !is_routine(keep.reason) {
                *told = Some(keep.reason);
                let (node, reason, detail) = (&*keep.node, <&str>::from(keep.reason), &*keep.detail);
                info!(pool = &**pool, node, reason, detail, "a node stays");
            }
        }
    }
}

/// Whether it is a wait that any node meets on its way out, or has a line of its own as a brake does.
fn is_routine(reason: KeepReason) -> bool {
    use KeepReason::*;
    matches!(reason, Waiting | TooYoung | Resting | PaidFor | OutsideWindow | MaxRemove | Brake)
}
