//! The second half of a search step: pack the waiting items into the bins, and buy machines for the remainder.

use rand::RngExt;

use super::{Search, Slot, guiding_price};
use crate::packing::fill::Pattern;
use crate::packing::{Kind, fits};

/// No machine costs less than this share of its items' worth, because worth is nine tenths shadow prices, at which no
/// machine is worth more than its price.
const LEAST_PRICE_OF_WORTH: f64 = 0.85;

impl Search<'_> {
    /// Packs the waiting items. With a `limit` on the guiding cost, adds noise, and fails once the limit cannot be met.
    pub(super) fn recreate(&mut self, bins: &[usize], limit: Option<f64>) -> bool {
        let with_noise = limit.is_some();
        self.waiting.prepare(&self.values, with_noise.then_some(&mut self.rng));
        let mut pattern = std::mem::take(&mut self.pattern);
        for &at in bins {
            // A fill does not know which items in the bin would conflict with those that it picks.
            if self.slots[at].items.is_empty() {
                self.waiting.fill(self.slots[at].free, at, None, &mut pattern);
                self.apply(&pattern, at);
            }
        }
        for at in 0..self.slots.len() {
            self.top_up(at);
        }
        let mut budget = limit.filter(|_| !self.waiting.classes().is_empty()).map(|limit| limit - self.cost().guide);
        while let Some(&largest) = self.waiting.classes().first() {
            if !self.kinds.iter().any(|kind| self.suits(*kind, largest)) {
                self.unplaced.extend(self.waiting.pop(largest));
                continue;
            }
            let Some(kind) = self.best_kind(largest, budget, &mut pattern) else { break };
            budget = budget.map(|left| left - guiding_price(self.problem.kinds[kind].price, pattern.worth));
            self.buy(kind, &mut pattern, with_noise);
        }
        self.pattern = pattern;
        self.waiting.classes().is_empty()
    }

    fn apply(&mut self, pattern: &Pattern, at: usize) {
        self.change(at);
        for class in &pattern.classes {
            if let Some(item) = self.waiting.pop(*class) {
                self.put(item, at);
            }
        }
    }

    /// Adds whatever still fits, the largest first.
    fn top_up(&mut self, at: usize) {
        let problem = self.problem;
        let mut next = 0;
        while let Some(&class) = self.waiting.classes().get(next).filter(|_| self.slots[at].is_open) {
            let (slot, rules) = (&self.slots[at], &problem.classes[class]);
            let inside = || slot.items.iter().map(|item| problem.items[*item].class);
            let is_repelled = || {
                rules.most < usize::MAX && inside().filter(|other| *other == class).count() >= rules.most
                    || !rules.conflicts.is_empty() && inside().any(|other| rules.conflicts_with(other))
            };
            if !fits(&rules.size, &slot.free) || !rules.allowed[slot.column] || is_repelled() {
                next += 1;
            } else if let Some(item) = self.waiting.pop(class) {
                self.change(at);
                self.put(item, at);
            }
        }
        self.waiting.steps += next as u64 / 2;
    }

    fn suits(&self, kind: usize, class: usize) -> bool {
        let (problem, rules) = (self.problem, &self.problem.classes[class]);
        rules.allowed[problem.bins.len() + kind] && fits(&rules.size, &problem.kinds[kind].room)
    }

    /// The kind that holds the most worth for its price, with an item of this class in it. A `budget` adds noise.
    fn best_kind(&mut self, class: usize, budget: Option<f64>, best_pattern: &mut Pattern) -> Option<usize> {
        let (least, most) = (self.waiting.worth[class], self.waiting.total_worth());
        if budget.is_some_and(|budget| budget < LEAST_PRICE_OF_WORTH * most) {
            return None;
        }
        let mut best: Option<(usize, (f64, f64))> = None;
        self.waiting.steps += self.kinds.len() as u64;
        for place in 0..self.kinds.len() {
            let at = self.kinds[place];
            let Kind { room, price } = self.problem.kinds[at];
            if budget.is_some_and(|budget| guiding_price(price, least) > budget) || !self.suits(at, class) {
                continue;
            }
            // Now and then a poor bin leads to a better whole.
            let luck = if budget.is_some() { 1.0 + 0.02 / self.rng.random_range(0.005..1.0_f64) } else { 1.0 };
            if best.is_some_and(|(_, (best, _))| most.min(self.waiting.worth_of(&room)) * luck / price < best) {
                continue;
            }
            self.waiting.fill(room, self.problem.bins.len() + at, Some(class), &mut self.trial);
            let merit = (self.trial.worth * luck / price, -price);
            if best.is_none_or(|(_, best)| merit > best) {
                best = Some((at, merit));
                std::mem::swap(best_pattern, &mut self.trial);
            }
        }
        best.map(|(kind, _)| kind)
    }

    fn buy(&mut self, kind: usize, pattern: &mut Pattern, with_noise: bool) {
        let first = self.problem.bins.len();
        loop {
            let empty = Slot {
                column: first + kind,
                is_open: false,
                free: self.problem.kinds[kind].room,
                items: vec![],
                worth: 0.0,
            };
            let reusable = with_noise.then(|| (first..self.slots.len()).find(|at| !self.slots[*at].is_open)).flatten();
            let at = reusable.unwrap_or_else(|| {
                self.slots.push(empty.clone());
                self.slots.len() - 1
            });
            *self.change(at) = Slot { is_open: true, ..empty };
            self.apply(pattern, at);
            if !self.waiting.is_weighed_whole() {
                self.top_up(at);
            }
            if !with_noise {
                // The first packing is never undone.
                self.before.clear();
            }
            if with_noise || !self.waiting.renew(pattern, self.problem.kinds[kind].room, first + kind) {
                return;
            }
        }
    }
}
