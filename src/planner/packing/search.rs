//! Ruin and recreate: empty a few bins, perhaps give one up or take one back, and pack their items again.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::fill::{Pattern, Waiting};
use super::{DIMENSIONS, Kind, Packing, Problem, Purchase, Size, Start, Values, fits, give_back, kinds, take};

/// A search ends once the price is this close to the bound.
const CLOSE_ENOUGH: f64 = 1.003;
/// The reward for keeping a new bin's spare room in one piece, which leads towards needing one bin fewer.
const SLACK_REWARD: f64 = 0.5;
/// No machine costs less than this share of what its items are worth: nine tenths of that are shadow prices.
const LEAST_PRICE_OF_WORTH: f64 = 0.85;
/// How much worse a step may be at first, as a share of the price of an average machine.
const FIRST_TOLERANCE: f64 = 0.04;

/// How many bins a step gives up and takes back. The last stands for any number up to it, and merges many into one.
const SWAPS: [(usize, usize); 12] =
    [(0, 0), (0, 0), (0, 0), (1, 0), (1, 0), (1, 1), (1, 1), (0, 1), (2, 1), (1, 2), (2, 0), (9, 0)];
/// A search that has found nothing in this many steps, or in an eighth of its own, seldom finds much later.
const PATIENCE: u64 = 100_000;

#[derive(Clone)]
struct Slot {
    /// A bin, or the number of bins plus a kind.
    column: usize,
    is_open: bool,
    free: Size,
    /// The items that were put in, residents aside.
    items: Vec<usize>,
    worth: f64,
}

#[derive(Clone, Copy)]
struct Cost {
    /// What the packing costs, with a penalty for each item that has no bin.
    real: f64,
    /// What guides the search.
    guide: f64,
}

struct Search<'p> {
    problem: &'p Problem,
    values: Values,
    /// Those that are worth trying.
    kinds: Vec<usize>,
    waiting: Waiting<'p>,
    /// The bins, and then what is bought. A bought slot that is not open is free for reuse.
    slots: Vec<Slot>,
    /// By bin.
    residents: Vec<Vec<usize>>,
    homeless: Vec<usize>,
    usual_price: f64,
    /// The slots that this step has changed, as they were.
    before: Vec<(usize, Slot)>,
    /// These two are kept only for their buffers.
    pattern: Pattern,
    trial: Pattern,
    rng: ChaCha8Rng,
}

/// The cheapest packing found within about `steps` of work. With none, it is the greedy one.
pub fn solve(problem: &Problem, steps: u64, seed: u64) -> Packing {
    let mut search = Search::new(problem, seed);
    let all_bins: Vec<usize> = (0..problem.bins.len()).collect();
    search.recreate(&all_bins, None);
    let mut current = search.cost();
    let mut best = (current.real, search.slots.clone());
    let bound = search.bound();
    let (start, mut last_gain) = (search.waiting.steps, None);
    loop {
        let done = search.waiting.steps - start;
        let is_fruitless = last_gain.is_none() && done > PATIENCE.max(steps / 8);
        if done >= steps || is_fruitless || best.0 <= bound * CLOSE_ENOUGH {
            return search.packing(&best.1);
        }
        search.before.clear();
        let homeless = search.homeless.clone();
        let ruined = search.ruin();
        let tolerance = FIRST_TOLERANCE * search.usual_price * (1.0 - done as f64 / steps as f64);
        let limit = current.guide - tolerance * search.rng.random_range(1e-9..1.0_f64).ln();
        let cost = search.recreate(&ruined, Some(limit)).then(|| search.cost());
        if let Some(cost) = cost.filter(|cost| cost.real < best.0 - 1e-9 * search.usual_price)
            && search.homeless.len() <= search.may_stay_homeless()
        {
            (best, last_gain) = ((cost.real, search.slots.clone()), Some(done));
        }
        if let Some(cost) = cost.filter(|cost| cost.guide <= limit) {
            current = cost;
        } else {
            search.waiting.clear();
            search.homeless = homeless;
            search.before.drain(..).for_each(|(at, slot)| search.slots[at] = slot);
        }
    }
}

/// What a new machine counts as in the search, given the worth of its items.
fn guiding_price(price: f64, worth: f64) -> f64 {
    price - SLACK_REWARD * price * (1.0 - worth / price).max(0.0).powi(2)
}

impl<'p> Search<'p> {
    fn new(problem: &'p Problem, seed: u64) -> Self {
        let size_of = |item: usize| &problem.classes[problem.items[item].class].size;
        let mut residents = vec![Vec::new(); problem.bins.len()];
        let mut demand = [0.0; DIMENSIONS];
        for (at, item) in problem.items.iter().enumerate() {
            demand.iter_mut().zip(size_of(at)).for_each(|(sum, amount)| *sum += *amount as f64);
            if let Start::Resident(bin) = item.start {
                residents[bin].push(at);
            }
        }
        let mut offers: Vec<Kind> = problem.kinds.iter().map(|kind| Kind { ..*kind }).collect();
        for (bin, residents) in problem.bins.iter().zip(&residents) {
            let mut room = bin.room;
            residents.iter().for_each(|item| give_back(&mut room, size_of(*item)));
            offers.extend(bin.price.map(|price| Kind { room, price }));
        }
        let values = Values::new(&demand, &offers);
        let waiting = Waiting::new(problem, &values);
        let slot = |(column, bin): (usize, &super::Bin)| Slot {
            column,
            is_open: true,
            free: bin.room,
            items: vec![],
            worth: 0.0,
        };
        let mut search = Self {
            problem,
            values,
            kinds: kinds::worth_trying(problem),
            waiting,
            slots: problem.bins.iter().enumerate().map(slot).collect(),
            residents,
            homeless: Vec::new(),
            usual_price: offers.iter().map(|offer| offer.price).sum::<f64>() / offers.len().max(1) as f64,
            before: Vec::new(),
            pattern: Pattern::default(),
            trial: Pattern::default(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        };
        for (at, item) in problem.items.iter().enumerate() {
            match item.start {
                Start::Unplaced => search.waiting.push(at),
                Start::Placed(bin) => search.put(at, bin),
                Start::Resident(_) => {}
            }
        }
        search
    }

    /// No packing costs less than this.
    fn bound(&self) -> f64 {
        let problem = self.problem;
        let needed: f64 = problem.items.iter().map(|item| self.values.bound(&problem.classes[item.class].size)).sum();
        let free = problem.bins.iter().filter(|bin| bin.price.is_none()).map(|bin| self.values.bound(&bin.room));
        (needed - free.sum::<f64>()).max(0.0)
    }

    /// A resident is never left without a bin; an item that came without one may be.
    fn may_stay_homeless(&self) -> usize {
        self.homeless.iter().filter(|item| self.problem.items[**item].start == Start::Unplaced).count()
    }

    fn price(&self, slot: &Slot) -> f64 {
        match slot.column.checked_sub(self.problem.bins.len()) {
            Some(kind) => self.problem.kinds[kind].price,
            None => self.problem.bins[slot.column].price.unwrap_or(0.0),
        }
    }

    fn cost(&mut self) -> Cost {
        let lost = |item: &usize| self.waiting.worth[self.problem.items[*item].class];
        let mut real = self.homeless.iter().map(|item| 3.0 * lost(item) + 0.05 * self.usual_price).sum::<f64>();
        let mut reward = 0.0;
        for (at, slot) in self.slots.iter().enumerate() {
            if slot.is_open {
                let price = self.price(slot);
                real += price;
                if at >= self.problem.bins.len() {
                    reward += price - guiding_price(price, slot.worth);
                }
            } else if let Some(residents) = self.residents.get(at) {
                real += self.problem.move_cost * residents.len() as f64;
            }
        }
        self.waiting.steps += self.slots.len() as u64;
        Cost { real, guide: real - reward }
    }

    /// The slot, once its state before this step is saved.
    fn change(&mut self, at: usize) -> &mut Slot {
        if !self.before.iter().any(|(saved, _)| *saved == at) {
            self.before.push((at, self.slots[at].clone()));
        }
        &mut self.slots[at]
    }

    fn put(&mut self, item: usize, at: usize) {
        let class = self.problem.items[item].class;
        let slot = &mut self.slots[at];
        take(&mut slot.free, &self.problem.classes[class].size);
        slot.worth += self.waiting.worth[class];
        slot.items.push(item);
    }

    /// Takes out all that was put in. A bought slot goes with it.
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
    fn ruin(&mut self) -> Vec<usize> {
        let bins = &self.problem.bins;
        let may_go = |at: usize| bins.get(at).is_some_and(|bin| bin.price.is_some());
        std::mem::take(&mut self.homeless).into_iter().for_each(|item| self.waiting.push(item));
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
        let turn = self.rng.random_range(0..refilled.len().max(1));
        refilled.rotate_left(turn);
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

    /// Packs the waiting items. With a `limit` on the guiding cost it adds noise, and fails once that is out of reach.
    fn recreate(&mut self, bins: &[usize], limit: Option<f64>) -> bool {
        let with_noise = limit.is_some();
        self.waiting.prepare(&self.values, with_noise.then_some(&mut self.rng));
        let mut pattern = std::mem::take(&mut self.pattern);
        for &at in bins {
            // Only an empty bin is known to hold no item of an exclusive class.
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
                self.homeless.extend(self.waiting.pop(largest));
                continue;
            }
            let Some(kind) = self.best_kind(largest, budget, &mut pattern) else { break };
            self.buy(kind, &pattern, with_noise);
            budget = budget.map(|left| left - guiding_price(self.problem.kinds[kind].price, pattern.worth));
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
            let has_one = || slot.items.iter().any(|item| problem.items[*item].class == class);
            if !fits(&rules.size, &slot.free) || !rules.allowed[slot.column] || rules.exclusive && has_one() {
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
            if best.is_some_and(|(_, (best, _))| most * luck / price < best) {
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

    fn buy(&mut self, kind: usize, pattern: &Pattern, with_noise: bool) {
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
            if with_noise || !self.waiting.has(pattern) {
                return;
            }
        }
    }

    fn packing(&self, slots: &[Slot]) -> Packing {
        let problem = self.problem;
        let (bins, bought) = slots.split_at(problem.bins.len());
        let bound = |item: &usize| self.values.bound(&problem.classes[problem.items[*item].class].size);
        let purchase = |slot: &Slot| Purchase {
            kind: slot.column - bins.len(),
            items: slot.items.clone(),
            efficiency: slot.items.iter().map(bound).sum::<f64>() / self.price(slot),
        };
        Packing {
            given_up: bins.iter().filter(|slot| !slot.is_open).map(|slot| slot.column).collect(),
            added: bins.iter().map(|slot| slot.items.clone()).collect(),
            bought: bought.iter().filter(|slot| slot.is_open).map(purchase).collect(),
        }
    }
}
