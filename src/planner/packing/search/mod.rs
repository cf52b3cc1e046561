//! Ruin and recreate: empty a few bins, perhaps give one up or take one back, and pack their items again.

mod recreate;
mod ruin;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::fill::{Pattern, Waiting};
use super::{DIMENSIONS, Kind, NewBin, Packing, Problem, Size, Start, Values, give_back, kinds, take};

/// A search ends once the price is this close to the bound.
const CLOSE_ENOUGH: f64 = 1.003;
/// One size of machine gets a search of its own only if the mix may cost more than this multiple of what it would.
const WORTH_ANOTHER_SEARCH: f64 = 1.02;
/// The reward for keeping a new bin's spare room in one piece, which leads towards needing one bin fewer.
const SLACK_REWARD: f64 = 0.5;
/// How much worse a step may be at first, as a share of the price of an average machine.
const FIRST_TOLERANCE: f64 = 0.04;

/// A search that has found nothing after this many steps, or an eighth of its allowance if that is more, seldom finds
/// much later.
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
    /// The kinds that are worth trying.
    kinds: Vec<usize>,
    waiting: Waiting<'p>,
    /// The bins, and then what is bought. A bought slot that is not open is free for reuse.
    slots: Vec<Slot>,
    /// The resident items of each bin.
    residents: Vec<Vec<usize>>,
    unplaced: Vec<usize>,
    usual_price: f64,
    /// The slots that this step has changed, as they were.
    before: Vec<(usize, Slot)>,
    /// `pattern` and `trial` are kept only to reuse their buffers.
    pattern: Pattern,
    trial: Pattern,
    rng: ChaCha8Rng,
}

/// The best packing that one search has found.
struct Found {
    slots: Vec<Slot>,
    unplaced: usize,
}

/// The cheapest packing found by searches of about `steps` of work each. With zero steps, they are greedy.
pub fn solve(problem: &Problem, steps: u64, seed: u64) -> Packing {
    let mut search = Search::new(problem, None, seed);
    let mut best = search.run(steps);
    // Choosing the best machine each time can leave items over that suit no machine well, and in a large problem the
    // search cannot mend that. So a purchase tries machines of one size alone too.
    if search.residents.iter().all(Vec::is_empty) {
        for alone in kinds::worth_trying_alone(problem, &search.kinds, search.price_of(&best) / WORTH_ANOTHER_SEARCH) {
            let other = Search::new(problem, Some(alone), seed).run(steps);
            if other.unplaced <= best.unplaced && search.price_of(&other) < search.price_of(&best) {
                best = other;
            }
        }
    }
    search.packing(&best.slots)
}

/// What a new machine counts as in the search, given the worth of its items.
fn guiding_price(price: f64, worth: f64) -> f64 {
    price - SLACK_REWARD * price * (1.0 - worth / price).max(0.0).powi(2)
}

impl<'p> Search<'p> {
    /// With `only`, no other kind is bought.
    fn new(problem: &'p Problem, only: Option<Vec<usize>>, seed: u64) -> Self {
        let size_of = |item: usize| &problem.classes[problem.items[item].class].size;
        let mut residents = vec![Vec::new(); problem.bins.len()];
        let mut demand = [0.0; DIMENSIONS];
        for (at, item) in problem.items.iter().enumerate() {
            demand.iter_mut().zip(size_of(at)).for_each(|(sum, amount)| *sum += *amount as f64);
            if let Start::Resident(bin) = item.start {
                residents[bin].push(at);
            }
        }
        let mut offers: Vec<Kind> = match &only {
            Some(only) => only.iter().map(|kind| Kind { ..problem.kinds[*kind] }).collect(),
            None => problem.kinds.iter().map(|kind| Kind { ..*kind }).collect(),
        };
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
            kinds: only.unwrap_or_else(|| kinds::worth_trying(problem)),
            waiting,
            slots: problem.bins.iter().enumerate().map(slot).collect(),
            residents,
            unplaced: Vec::new(),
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

    fn run(&mut self, steps: u64) -> Found {
        self.pack_greedily();
        let mut current = self.cost();
        let mut best = (current.real, self.found());
        let bound = self.bound();
        let (start, mut last_gain) = (self.waiting.steps, None);
        loop {
            let done = self.waiting.steps - start;
            let is_fruitless = last_gain.is_none() && done > PATIENCE.max(steps / 8);
            if done >= steps || is_fruitless || best.0 <= bound * CLOSE_ENOUGH {
                return best.1;
            }
            self.before.clear();
            let unplaced = self.unplaced.clone();
            let ruined = self.ruin();
            let tolerance = FIRST_TOLERANCE * self.usual_price * (1.0 - done as f64 / steps as f64);
            let limit = current.guide - tolerance * self.rng.random_range(1e-9..1.0_f64).ln();
            let cost = self.recreate(&ruined, Some(limit)).then(|| self.cost());
            if let Some(cost) = cost.filter(|cost| cost.real < best.0 - 1e-9 * self.usual_price)
                && self.unplaced.len() <= self.may_stay_unplaced()
            {
                (best, last_gain) = ((cost.real, self.found()), Some(done));
            }
            if let Some(cost) = cost.filter(|cost| cost.guide <= limit) {
                current = cost;
            } else {
                self.waiting.clear();
                self.unplaced = unplaced;
                self.before.drain(..).for_each(|(at, slot)| self.slots[at] = slot);
            }
        }
    }

    fn pack_greedily(&mut self) {
        let all_bins: Vec<usize> = (0..self.problem.bins.len()).collect();
        self.recreate(&all_bins, None);
        let (price, bought) = (self.cost().real, self.slots.len() - all_bins.len());
        // Most machines of a whole catalogue are far larger than any that is bought.
        if bought > 0 {
            self.usual_price = self.usual_price.min(4.0 * price / bought as f64);
        }
    }

    fn found(&self) -> Found {
        Found { slots: self.slots.clone(), unplaced: self.unplaced.len() }
    }

    fn price_of(&self, found: &Found) -> f64 {
        found.slots.iter().filter(|slot| slot.is_open).map(|slot| self.price(slot)).sum()
    }

    /// No packing costs less than this.
    fn bound(&self) -> f64 {
        let problem = self.problem;
        let needed: f64 = problem.items.iter().map(|item| self.values.bound(&problem.classes[item.class].size)).sum();
        let free = problem.bins.iter().filter(|bin| bin.price.is_none()).map(|bin| self.values.bound(&bin.room));
        (needed - free.sum::<f64>()).max(0.0)
    }

    /// How many of the unplaced items had no bin to begin with. Any other item must have a bin in the result.
    fn may_stay_unplaced(&self) -> usize {
        self.unplaced.iter().filter(|item| self.problem.items[**item].start == Start::Unplaced).count()
    }

    fn price(&self, slot: &Slot) -> f64 {
        match slot.column.checked_sub(self.problem.bins.len()) {
            Some(kind) => self.problem.kinds[kind].price,
            None => self.problem.bins[slot.column].price.unwrap_or(0.0),
        }
    }

    fn cost(&mut self) -> Cost {
        let lost = |item: &usize| self.waiting.worth[self.problem.items[*item].class];
        let mut real = self.unplaced.iter().map(|item| 3.0 * lost(item) + 0.05 * self.usual_price).sum::<f64>();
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

    /// Returns the slot for editing, after saving its state so that the step can be undone.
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

    fn packing(&self, slots: &[Slot]) -> Packing {
        let problem = self.problem;
        let (bins, bought) = slots.split_at(problem.bins.len());
        let bound = |item: &usize| self.values.bound(&problem.classes[problem.items[*item].class].size);
        let purchase = |slot: &Slot| NewBin {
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
