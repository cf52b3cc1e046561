//! Measures what each blocker holds, by lifting it and settling again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use super::blockers::{self, Blocker, BlockerKind, Found};
use super::lifts::lift;
use super::money::{Saving, rounded};
use super::settling::{Settled, Start};
use crate::scale_down::Effort;

/// How many blockers get a trial of their own, in a small cluster and in a larger one.
const MOST_TRIED: (usize, usize) = (24, 12);

#[derive(Debug, Serialize)]
pub struct RankedBlocker {
    pub kind: BlockerKind,
    pub subject: String,
    pub change: &'static str,
    /// What lifting only this blocker saves.
    #[serde(flatten)]
    pub saving: Saving,
    /// The settled nodes that it was found on.
    pub nodes: usize,
    /// Its figure cannot be added to the others.
    pub overlaps: bool,
    /// Set if it saves nothing alone, because other blockers keep the same nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub together: Option<Together>,
}

#[derive(Debug, Serialize)]
pub struct Together {
    pub with: Vec<String>,
    #[serde(flatten)]
    pub saving: Saving,
}

/// What lifting all blockers of one kind saves.
#[derive(Debug, Serialize)]
pub struct KindOfBlocker {
    pub kind: BlockerKind,
    pub count: usize,
    #[serde(flatten)]
    pub saving: Saving,
}

#[derive(Debug, Serialize)]
pub struct Ranking {
    /// The largest saving first. Those that save nothing are left out.
    pub blockers: Vec<RankedBlocker>,
    pub blocker_kinds: Vec<KindOfBlocker>,
    /// What lifting every blocker saves.
    pub all_blockers: Saving,
    /// The blockers that count in their kind and in the whole, but had no trial of their own.
    pub untried_blockers: usize,
}

type Set<'b> = BTreeSet<&'b Blocker>;

pub struct Lab<'a> {
    start: Start<'a>,
    settled: &'a Settled,
    found: BTreeMap<Blocker, Found>,
    threads: usize,
    progress: &'a (dyn Fn(&str) + Sync),
}

impl<'a> Lab<'a> {
    pub fn new(start: Start<'a>, settled: &'a Settled, threads: usize, progress: &'a (dyn Fn(&str) + Sync)) -> Self {
        Self { start, settled, found: settled.trial.choose(|_| Effort::None, blockers::find), threads, progress }
    }

    pub fn by_kind(&self) -> Vec<KindOfBlocker> {
        let mut savings = BTreeMap::new();
        self.measure(self.kinds().into_values(), &mut savings);
        self.summed(&savings)
    }

    pub fn rank(&self) -> Ranking {
        let mut tried: Vec<&Blocker> = self.found.keys().collect();
        tried.sort_by(|a, b| self.found[*b].stake.total_cmp(&self.found[*a].stake));
        tried.truncate(if let Start::Afresh(_) = self.start { MOST_TRIED.0 } else { MOST_TRIED.1 });
        let (all, mut savings): (Set<'_>, _) = (self.found.keys().collect(), BTreeMap::new());
        self.measure([all.clone()], &mut savings);
        // If all of them together hold nothing, neither does any one.
        if savings[&all] == 0.0 {
            let (blockers, blocker_kinds, all_blockers) = (Vec::new(), Vec::new(), Saving::of(0.0));
            return Ranking { blockers, blocker_kinds, all_blockers, untried_blockers: 0 };
        }
        self.measure(self.kinds().into_values().chain(tried.iter().map(|it| Set::from([*it]))), &mut savings);
        let hidden = tried.iter().filter(|it| savings[&Set::from([**it])] == 0.0 && !it.kind.is_placement_rule());
        let mut joint: BTreeMap<_, _> = hidden.map(|it| (*it, self.on_the_nodes_of(it, false))).collect();
        self.measure(joint.values().cloned(), &mut savings);
        // A node whose pods may all be evicted still stays if a placement rule leaves one of them no home.
        if savings.iter().all(|(set, saving)| *saving == 0.0 || *set == all) {
            joint.iter_mut().for_each(|(blocker, set)| *set = self.on_the_nodes_of(blocker, true));
            self.measure(joint.values().cloned(), &mut savings);
        }

        let alone = |blocker: &Blocker| savings[&Set::from([blocker])];
        let best = savings.values().copied().fold(0.0, f64::max);
        let are_additive = rounded(tried.iter().map(|it| alone(it)).sum::<f64>() - best) <= 0.0;
        let mut blockers = Vec::new();
        for &blocker in &tried {
            let others = |set: &Set<'_>| {
                set.iter().filter(|it| **it != blocker).map(|it| format!("{} of {}", it.kind, it.subject)).collect()
            };
            // A set that saves no more than one of its members does alone has no need of this blocker.
            let is_needed = |set: &&Set<'_>| {
                set.iter().all(|it| savings.get(&Set::from([*it])).is_none_or(|own| *own < savings[*set]))
            };
            let together = joint.get(blocker).filter(|set| savings[*set] > 0.0).filter(is_needed);
            let together = together.map(|set| Together { with: others(set), saving: Saving::of(savings[set]) });
            let nodes = &self.found[blocker].nodes;
            let shares_a_node = |other: &&Blocker| {
                *other != blocker && alone(other) > 0.0 && !self.found[*other].nodes.is_disjoint(nodes)
            };
            if alone(blocker) > 0.0 || together.is_some() {
                blockers.push(RankedBlocker {
                    kind: blocker.kind,
                    subject: blocker.subject.to_string(),
                    change: blocker.kind.change(),
                    saving: Saving::of(alone(blocker)),
                    nodes: nodes.len(),
                    overlaps: together.is_some() || !are_additive || tried.iter().any(shares_a_node),
                    together,
                });
            }
        }
        let worth = |it: &RankedBlocker| (it.saving.saving, it.together.as_ref().map(|it| it.saving.saving));
        blockers.sort_by(|a, b| worth(b).partial_cmp(&worth(a)).unwrap_or(std::cmp::Ordering::Equal));
        let untried_blockers = self.found.len() - tried.len();
        Ranking { blockers, blocker_kinds: self.summed(&savings), all_blockers: Saving::of(best), untried_blockers }
    }

    fn kinds(&self) -> BTreeMap<BlockerKind, Set<'_>> {
        let mut kinds = BTreeMap::<_, Set<'_>>::new();
        self.found.keys().for_each(|blocker| _ = kinds.entry(blocker.kind).or_default().insert(blocker));
        kinds
    }

    fn summed(&self, savings: &BTreeMap<Set<'_>, f64>) -> Vec<KindOfBlocker> {
        let summary =
            |(kind, set): (_, Set<'_>)| KindOfBlocker { kind, count: set.len(), saving: Saving::of(savings[&set]) };
        let mut kinds: Vec<_> = self.kinds().into_iter().map(summary).filter(|it| it.saving.saving > 0.0).collect();
        kinds.sort_by(|a, b| b.saving.saving.total_cmp(&a.saving.saving));
        kinds
    }

    /// The blocker, and the others that are on some node of its.
    fn on_the_nodes_of(&self, blocker: &Blocker, with_placement_rules: bool) -> Set<'_> {
        let nodes = &self.found[blocker].nodes;
        let sharing = self.found.iter().filter(|(_, found)| !found.nodes.is_disjoint(nodes)).map(|(it, _)| it);
        sharing.filter(|it| with_placement_rules || !it.kind.is_placement_rule()).collect()
    }

    /// Runs a trial for each set that has no saving yet.
    fn measure<'s>(&'s self, sets: impl IntoIterator<Item = Set<'s>>, savings: &mut BTreeMap<Set<'s>, f64>) {
        let sets = Vec::from_iter(BTreeSet::from_iter(sets.into_iter().filter(|set| !savings.contains_key(set))));
        let (next, earlier) = (AtomicUsize::new(0), savings.len());
        let work = || {
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .map_while(|at| Some((at, sets.get(at)?)));
            let measured = turns.map(|(at, set)| {
                (self.progress)(&format!("Lifting blockers: trial {} of {}", earlier + at + 1, earlier + sets.len()));
                (set.clone(), self.saving(set))
            });
            measured.collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads.min(sets.len())).map(|_| scope.spawn(work)).collect();
            savings.extend(work());
            for helper in helpers {
                savings.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
        });
    }

    fn saving(&self, set: &Set<'_>) -> f64 {
        if set.is_empty() {
            return 0.0;
        }
        let mut trial = self.start.trial(self.settled).clone();
        lift(&mut trial, set.iter().copied());
        let pools = set.iter().flat_map(|blocker| self.found[*blocker].pools.iter().copied()).collect();
        rounded(self.settled.price - self.start.settle(trial, pools).price).max(0.0)
    }
}
