//! Vector bin packing with priced bins: which machines to buy or give up, and which pod goes where.
//!
//! The packer knows sizes and prices, and nothing of Kubernetes. Its result is a proposal: each placement is checked by
//! the scheduler's filters before it enters a plan. Work is counted in steps, never in time, so that plans are
//! reproducible.

mod fill;
mod kinds;
mod search;
mod value;

pub use search::solve;
pub use value::Values;

/// CPU, memory, pod slots and the scarcest other resources.
pub const DIMENSIONS: usize = 6;
pub type Size = [i64; DIMENSIONS];

#[derive(Default)]
pub struct Problem {
    pub classes: Vec<Class>,
    pub items: Vec<Item>,
    pub bins: Vec<Bin>,
    /// What can be bought, in any number.
    pub kinds: Vec<Kind>,
    /// What moving a resident costs.
    pub move_cost: f64,
}

/// Items that are alike.
#[derive(Clone)]
pub struct Class {
    pub size: Size,
    /// Whether the class may go in each bin, and then in each kind.
    pub allowed: Vec<bool>,
    /// The most items of this class that one bin takes.
    pub most: usize,
    /// The other classes that may not share a bin with this one, sorted.
    pub conflicts: Vec<usize>,
}

impl Class {
    #[inline]
    fn conflicts_with(&self, other: usize) -> bool {
        !self.conflicts.is_empty() && self.conflicts.binary_search(&other).is_ok()
    }
}

pub struct Item {
    pub class: usize,
    pub start: Start,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Unplaced,
    /// In this bin for now, and free to move.
    Placed(usize),
    /// In this bin, which it leaves only if the bin is given up.
    Resident(usize),
}

/// A machine that exists or is ordered.
pub struct Bin {
    /// What is free with only the bin's residents in it.
    pub room: Size,
    /// What removing the bin would save. `None` if the bin must stay.
    pub price: Option<f64>,
}

pub struct Kind {
    pub room: Size,
    pub price: f64,
}

#[derive(Default)]
pub struct Packing {
    pub given_up: Vec<usize>,
    /// For each bin, the items put into it.
    pub added: Vec<Vec<usize>>,
    pub bought: Vec<NewBin>,
}

pub struct NewBin {
    pub kind: usize,
    pub items: Vec<usize>,
    /// The worth of the items divided by the machine's price. At 1, no mix of machines could hold them for less.
    pub efficiency: f64,
}

/// The work to spend on a problem of this many items.
pub fn steps_for(items: usize) -> u64 {
    (1000 * (items as u64).pow(2)).min(10_000_000)
}

/// A smaller amount of work, for a result that will soon be out of date.
pub fn brief_steps_for(items: usize) -> u64 {
    (400 * items as u64).min(steps_for(items) / 10)
}

#[inline]
fn fits(size: &Size, room: &Size) -> bool {
    size.iter().zip(room).fold(true, |fits, (size, room)| fits & (size <= room))
}

#[inline]
fn take(room: &mut Size, size: &Size) {
    room.iter_mut().zip(size).for_each(|(room, size)| *room -= size);
}

#[inline]
fn give_back(room: &mut Size, size: &Size) {
    room.iter_mut().zip(size).for_each(|(room, size)| *room += size);
}
