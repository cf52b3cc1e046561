//! The first half of a step: empty a few bins, and perhaps give one up or take one back.

use rand::RngExt;

use super::{Search, Slot};
use crate::packing::Start;

/// The choices of how many bins a step gives up and takes back. The last entry means 3 to 9 bins, which lets many small
/// bins merge into one.
const SWAPS: [(usize, usize); 12] =
    [(0, 0), (0, 0), (0, 0), (1, 0), (1, 0), (1, 1), (1, 1), (0, 1), (2, 1), (1, 2), (2, 0), (9, 0)];

impl Search<'_> {
    /// Returns the slot's added items to the waiting list. A bought slot is closed too.
    fn empty(&mut self, at: usize) {
        let bin = self.problem.bins.get(at);
        let slot = self.change(at);
        match bin {
            Some(bin) => slot.free = bin.room,
            None => slot.is_open = false,
        }
        slot.worth = 0.0;
        std::mem::take(&mut slot.items).into_iter().for_each(|item| self.waiting.push(item));
    }

    fn pick(&mut self, wanted: impl Fn(usize, &Slot) -> bool) -> Option<usize> {
        let matching = || self.slots.iter().enumerate().filter(|(at, slot)| wanted(*at, slot));
        let count = matching().count();
        self.waiting.steps += self.slots.len() as u64 / 2;
        matching().nth(self.rng.random_range(0..count.max(1))).map(|(at, _)| at)
    }

    /// Returns the bins to fill again.
    pub(super) fn ruin(&mut self) -> Vec<usize> {
        let bins = &self.problem.bins;
        let may_go = |at: usize| bins.get(at).is_some_and(|bin| bin.price.is_some());
        std::mem::take(&mut self.unplaced).into_iter().for_each(|item| self.waiting.push(item));
        let (give_up, take_back) = SWAPS[self.rng.random_range(0..SWAPS.len())];
        let give_up = if give_up > 2 { self.rng.random_range(3..=give_up) } else { give_up };
        for _ in 0..take_back {
            if let Some(at) = self.pick(|at, slot| may_go(at) && !slot.is_open) {
                self.take_back(at);
            }
        }
        for _ in 0..give_up {
            if let Some(at) = self.pick(|at, slot| may_go(at) && slot.is_open) {
                self.empty(at);
                self.slots[at].is_open = false;
                self.residents[at].iter().for_each(|item| self.waiting.push(*item));
            }
        }
        let waste = |at: &usize| self.price(&self.slots[*at]) - self.slots[*at].worth;
        let bought = (bins.len()..self.slots.len()).filter(|at| self.slots[*at].is_open);
        if let Some(most_wasteful) =
            bought.max_by(|a, b| waste(a).total_cmp(&waste(b))).filter(|_| self.rng.random_bool(0.7))
        {
            self.empty(most_wasteful);
        }
        for _ in 0..self.rng.random_range(1..5) {
            if let Some(at) = self.pick(|_, slot| !slot.items.is_empty()) {
                self.empty(at);
            }
        }
        let refilled = self.before.iter().map(|(at, _)| *at).filter(|at| *at < bins.len() && self.slots[*at].is_open);
        let mut refilled: Vec<usize> = refilled.collect();
        let offset = self.rng.random_range(0..refilled.len().max(1));
        refilled.rotate_left(offset);
        refilled
    }

    /// Keeps a bin after all. Its residents return, and the slots that they leave are packed again.
    fn take_back(&mut self, bin: usize) {
        let items = &self.problem.items;
        self.change(bin).is_open = true;
        for at in 0..self.slots.len() {
            self.waiting.steps += self.slots[at].items.len() as u64 / 4;
            if self.slots[at].items.iter().any(|item| items[*item].start == Start::Resident(bin)) {
                self.empty(at);
            }
        }
        self.residents[bin].iter().for_each(|item| self.waiting.remove(*item));
    }
}
