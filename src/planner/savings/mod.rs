//! What the cluster costs, what it would cost once the planner had nothing left to change, and what holds the rest.
//!
//! Every figure comes from the planner's own choices. A `trial` is a copy of the cluster, which `settling` plans for
//! until it is at rest. `blockers` finds what may hold money there, `lifts` takes such a thing away, and `ranking`
//! settles again to see what that saves. The serialised types are the documented JSON.

mod blockers;
mod bound;
mod fleet;
mod lifts;
mod money;
mod ranking;
mod settling;
mod spending;
mod trial;
mod wider_choice;

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::{Catalogue, Name};
use serde::Serialize;

use crate::pass::Choices;
use crate::scale_down::Effort;
use crate::{Input, UnplacedReason};
use ranking::Lab;
use settling::{Start, settle_whole};
use trial::Trial;

pub use blockers::BlockerKind;
pub use bound::LowerBound;
pub use fleet::{Fleet, FleetNode, OtherPrices};
pub use money::{Price, Saving};
pub use ranking::{KindOfBlocker, RankedBlocker, Ranking, Together};
pub use spending::{Spender, Spending};
pub use wider_choice::{Choice, WiderChoice};

pub struct Question<'a> {
    pub input: Input<'a>,
    pub other_prices: OtherPrices,
    /// For the groups with `requirements` whose provider has sent no catalogue.
    pub catalogue: Option<Arc<Catalogue>>,
    /// What the pools with no catalogue of their own could buy, if they were free to.
    pub wider_catalogue: Option<Arc<Catalogue>>,
    /// Spending is told by this label, or else by namespace.
    pub label: Option<Name>,
    /// The answer does not depend on the number.
    pub threads: usize,
}

#[derive(Debug, Serialize)]
pub struct Savings {
    #[serde(flatten)]
    pub whole: Bill,
    pub evictions: usize,
    /// The pods that wait now, and that have a node in the settled fleet.
    pub placed_pods: usize,
    /// The pods that the settled fleet has no room for, by the reason that nothing is bought.
    pub unplaced_pods: BTreeMap<UnplacedReason, usize>,
    pub pools: Vec<PoolBill>,
    #[serde(flatten)]
    pub ranking: Ranking,
    pub wider_choice: Vec<WiderChoice>,
    pub spending: Spending,
}

#[derive(Debug, Serialize)]
pub struct Bill {
    pub now: Fleet,
    pub settled: Fleet,
    pub lower_bound: Price,
    /// Negative if the pods that wait need more than can be saved.
    #[serde(flatten)]
    pub saving: Saving,
}

#[derive(Debug, Serialize)]
pub struct PoolBill {
    pub name: Name,
    #[serde(flatten)]
    pub bill: Bill,
}

impl Bill {
    fn new(now: Fleet, settled: Fleet, lower_bound: Price) -> Self {
        Self { saving: Saving::of(now.price.price - settled.price.price), now, settled, lower_bound }
    }
}

pub fn savings(question: &Question<'_>, progress: &(dyn Fn(&str) + Sync)) -> Savings {
    let Question { input, other_prices: others, .. } = question;
    progress("Settling the cluster");
    let trial = Trial::new(*input, question.catalogue.as_ref());
    let settled = settle_whole(trial.clone());
    let (now, spending) = trial.choose(
        |_| Effort::None,
        |choices| {
            (Fleet::of(&choices, others), spending::spending(choices.simulation.facts, question.label.as_ref(), others))
        },
    );
    let bills = |choices: Choices<'_>| {
        let (facts, after) = (choices.simulation.facts, Fleet::of(&choices, others));
        let of_pool = |(at, pool): (usize, &Name)| PoolBill {
            name: pool.clone(),
            bill: Bill::new(now.part(pool), after.part(pool), fleet::lower_bound(facts, Some(at), others)),
        };
        let pools: Vec<PoolBill> = input.config.pools.iter().map(|pool| &pool.name).enumerate().map(of_pool).collect();
        let mut unplaced = BTreeMap::new();
        choices.unplaced.iter().for_each(|(_, it)| *unplaced.entry(it.reason).or_default() += 1);
        (Bill::new(now, after, fleet::lower_bound(facts, None, others)), pools, unplaced)
    };
    let (whole, pools, unplaced_pods) = settled.trial.choose(|_| Effort::None, bills);
    let start = Start::suited_to(&trial);
    let lab = Lab::new(start, &settled, question.threads, progress);
    Savings {
        whole,
        evictions: settled.evictions,
        placed_pods: trial
            .cluster
            .unbound_pods
            .keys()
            .filter(|key| !settled.trial.cluster.unbound_pods.contains_key(key))
            .count(),
        unplaced_pods,
        pools,
        ranking: lab.rank(),
        wider_choice: wider_choice::measure(start, &settled, question.wider_catalogue.as_ref(), progress),
        spending,
    }
}

/// The settled price of the groups' machines, and each kind of blocker that holds money. It uses one thread.
pub fn held_by_kind(input: Input<'_>) -> (f64, Vec<KindOfBlocker>) {
    let trial = Trial::new(input, None);
    let settled = settle_whole(trial.clone());
    (Price::of(settled.price).price, Lab::new(Start::suited_to(&trial), &settled, 1, &|_| {}).by_kind())
}
