//! Fills one bin greedily from the items that wait.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::{DIMENSIONS, Problem, Size, Values, fits, take};

/// How many classes are weighed for each pick. Beyond that, an even sample from large to small stands in for all.
const WIDTH: usize = 48;

/// Puts a class that needs a place in every remaining bin ahead of all others.
const URGENT: f32 = 1e6;

/// The items that have no bin.
pub struct Waiting<'p> {
    problem: &'p Problem,
    by_class: Vec<Vec<usize>>,
    /// The classes that have a waiting item. `prepare` sorts them, the most valuable first.
    classes: Vec<usize>,
    /// The value of one item of each class.
    pub worth: Vec<f64>,
    /// For each class, its size with each resource weighted, and a factor on its appeal.
    shapes: Vec<([f32; DIMENSIONS], f32)>,
    rates: [f64; DIMENSIONS],
    weights: [f64; DIMENSIONS],
    /// The classes that a fill still weighs, each with how many items it has left, and the factor on its appeal.
    options: Vec<(usize, usize, f32)>,
    /// Whether some class limits how many of its items share a bin.
    any_limited: bool,
    /// Steps of work done so far.
    pub steps: u64,
}

/// The classes chosen for a bin, each once for every item.
#[derive(Default)]
pub struct Pattern {
    pub classes: Vec<usize>,
    pub worth: f64,
}

impl<'p> Waiting<'p> {
    pub fn new(problem: &'p Problem, values: &Values) -> Self {
        let rates = values.blend(0.1);
        Self {
            problem,
            by_class: vec![Vec::new(); problem.classes.len()],
            classes: Vec::new(),
            worth: problem.classes.iter().map(|class| worth_at(&rates, &class.size)).collect(),
            shapes: vec![Default::default(); problem.classes.len()],
            rates,
            weights: rates,
            options: Vec::new(),
            any_limited: problem.classes.iter().any(|class| class.most < usize::MAX),
            steps: 0,
        }
    }

    pub fn push(&mut self, item: usize) {
        let class = self.problem.items[item].class;
        if self.by_class[class].is_empty() {
            self.classes.push(class);
        }
        self.by_class[class].push(item);
    }

    pub fn pop(&mut self, class: usize) -> Option<usize> {
        let item = self.by_class[class].pop();
        if self.by_class[class].is_empty() {
            self.classes.retain(|other| *other != class);
        }
        item
    }

    pub fn remove(&mut self, item: usize) {
        let class = self.problem.items[item].class;
        if let Some(at) = self.by_class[class].iter().position(|other| *other == item) {
            let last = self.by_class[class].len() - 1;
            self.by_class[class].swap(at, last);
            self.pop(class);
        }
    }

    pub fn classes(&self) -> &[usize] {
        &self.classes
    }

    /// The most that items in so much room can be worth.
    pub fn worth_of(&self, room: &Size) -> f64 {
        worth_at(&self.rates, room)
    }

    /// The worth of all waiting items.
    pub fn total_worth(&self) -> f64 {
        self.worth_where(|_| true)
    }

    fn worth_where(&self, counts: impl Fn(usize) -> bool) -> f64 {
        let classes = self.classes.iter().filter(|class| counts(**class));
        classes.map(|class| self.worth[*class] * self.by_class[*class].len() as f64).sum()
    }

    pub fn clear(&mut self) {
        self.classes.drain(..).for_each(|class| self.by_class[class].clear());
    }

    /// Whether the waiting items fill another such bin as well as `pattern` did. The pattern is then that bin's.
    pub fn renew(&mut self, pattern: &mut Pattern, room: Size, column: usize) -> bool {
        // To repeat a pattern would leave the limited classes that it lacks for the end, where they need a bin each.
        if self.any_limited {
            let worth = pattern.worth;
            self.fill(room, column, None, pattern);
            return !pattern.classes.is_empty() && pattern.worth >= worth * (1.0 - 1e-9);
        }
        let wanted = |class: &usize| pattern.classes.iter().filter(|other| *other == class).count();
        pattern.classes.iter().all(|class| self.by_class[*class].len() >= wanted(class))
    }

    /// Sorts the classes, and sets the resource weights and class factors for the next fills. With `noise`, those are
    /// random.
    pub fn prepare(&mut self, values: &Values, mut noise: Option<&mut ChaCha8Rng>) {
        let mut draw = |plain: f64, from: f64, to: f64| noise.as_mut().map_or(plain, |rng| rng.random_range(from..to));
        self.classes.sort_unstable_by(|a, b| self.worth[*b].total_cmp(&self.worth[*a]).then(a.cmp(b)));
        // Scaled to the largest item, so that no currency is too small or too large for `f32`.
        let scale = self.classes.first().map_or(1.0, |class| self.worth[*class].max(f64::MIN_POSITIVE));
        self.weights = values.blend(draw(0.7, 0.3, 1.0)).map(|rate| rate / scale);
        let spread = draw(0.0, 0.02, 0.6);
        for &class in &self.classes {
            let shape = weigh(&self.problem.classes[class].size, &self.weights);
            let length = shape.iter().map(|part| part * part).sum::<f32>().sqrt().max(1e-12);
            self.shapes[class] = (shape, (1.0 + spread * draw(0.0, -1.0, 1.0)) as f32 / length);
        }
        self.steps += 4 * self.classes.len() as u64;
    }

    /// Picks, again and again, the item that is largest and most like the room that is left.
    ///
    /// `column` says which items are allowed, and `first` goes in before any other.
    pub fn fill(&mut self, mut room: Size, column: usize, first: Option<usize>, pattern: &mut Pattern) {
        let classes = &self.problem.classes;
        pattern.classes.clear();
        pattern.worth = 0.0;
        // Unless each bin gets its share of a limited class, the last items of that class need a bin each.
        let allowed = || self.worth_where(|class| classes[class].allowed[column]);
        let bins_for_all = if self.any_limited { allowed() / self.worth_of(&room) } else { f64::MAX };
        let options = &mut self.options;
        options.clear();
        for &class in self.classes.iter().step_by(self.classes.len().div_ceil(WIDTH).max(1)) {
            if classes[class].allowed[column] {
                let (waiting, most) = (self.by_class[class].len(), classes[class].most);
                let bins = waiting.div_ceil(most);
                let urgency = if bins > 1 && bins as f64 >= bins_for_all { URGENT * bins as f32 } else { 1.0 };
                options.push((class, waiting.min(most), self.shapes[class].1 * urgency));
            }
        }
        let mut count = options.len();
        let mut next = first;
        loop {
            if let Some(class) = next {
                take(&mut room, &classes[class].size);
                pattern.classes.push(class);
                pattern.worth += self.worth[class];
            }
            let free = weigh(&room, &self.weights);
            let (mut best, mut best_appeal, mut kept) = (None, -1.0, 0);
            self.steps += count as u64 + 4;
            for at in 0..count {
                let (class, left, factor) = options[at];
                let left = left - usize::from(next == Some(class));
                let is_repelled = || next.is_some_and(|next| classes[next].conflicts_with(class));
                if left > 0 && fits(&classes[class].size, &room) && !is_repelled() {
                    options[kept] = (class, left, factor);
                    kept += 1;
                    let (shape, _) = &self.shapes[class];
                    let along: f32 = shape.iter().zip(&free).map(|(part, free)| part * free).sum();
                    if along * along * factor > best_appeal {
                        (best, best_appeal) = (Some(class), along * along * factor);
                    }
                }
            }
            (next, count) = (best, kept);
            if next.is_none() {
                return;
            }
        }
    }

    /// Whether [`Self::fill`] looks at every class.
    pub fn is_weighed_whole(&self) -> bool {
        self.classes.len() <= WIDTH
    }
}

fn worth_at(rates: &[f64; DIMENSIONS], size: &Size) -> f64 {
    size.iter().zip(rates).map(|(amount, rate)| *amount as f64 * rate).sum()
}

fn weigh(size: &Size, weights: &[f64; DIMENSIONS]) -> [f32; DIMENSIONS] {
    std::array::from_fn(|part| (size[part] as f64 * weights[part]) as f32)
}
