//! Works out which of the bin packer's items may not share a machine.

use ebbtide_model::{Labels, SpreadConstraint, keys};
use rustc_hash::FxHashMap;

use super::problem::Unit;
use crate::scheduling::{Repellent, SchedulerState};

/// All that decides whom a unit may share a machine with, so units that agree in it can be of one class.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Company<'u> {
    /// The numbers of the repellents that its pods have, and of those that they avoid.
    has: Vec<usize>,
    avoids: Vec<usize>,
    assumed_location: Option<&'u Labels>,
    /// With the limit of a spread over hosts, what that spread counts.
    most: Option<(u32, &'u str, Vec<&'u SpreadConstraint>)>,
}

/// One for each unit.
pub fn companies<'u>(scheduler: &mut SchedulerState, units: &[&'u Unit]) -> Vec<Company<'u>> {
    let (mut numbers, mut repellents) = (FxHashMap::default(), Vec::new());
    let mut companies = vec![Company::default(); units.len()];
    for (unit, company) in units.iter().zip(&mut companies) {
        for repellent in unit.specs.iter().flat_map(|spec| Repellent::avoided_by(spec)) {
            company.avoids.push(*numbers.entry(repellent).or_insert_with(|| {
                repellents.push(repellent);
                repellents.len() - 1
            }));
        }
    }
    // Thousands of workloads may each avoid their own pods, so a pod is checked only against what its labels allow.
    let mut by_label: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    repellents.iter().enumerate().for_each(|(at, it)| by_label.entry(it.required_label()).or_default().push(at));
    for (unit, company) in units.iter().zip(&mut companies) {
        for spec in &unit.specs {
            let labels = spec.labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
            let possible = labels.chain([None]).filter_map(|label| by_label.get(&label)).flatten();
            company.has.extend(possible.filter(|at| scheduler.has_repellent(spec, repellents[**at])));
        }
        company.has.sort_unstable();
        company.has.dedup();
        company.assumed_location = unit.domain.as_ref().and_then(|domain| domain.assumed.as_ref());
        company.most = unit.specs.iter().find_map(|spec| {
            let over_hosts = spec.spread.iter().filter(|it| it.topology_key == keys::HOSTNAME).collect();
            Some((scheduler.most_on_a_new_node(spec)?, spec.namespace.as_str(), over_hosts))
        });
    }
    companies
}

impl Company<'_> {
    /// How many such units a machine may have.
    pub fn most(&self) -> usize {
        if self.repels(self) { 1 } else { self.most.as_ref().map_or(usize::MAX, |(most, ..)| (*most).max(1) as usize) }
    }

    fn repels(&self, other: &Self) -> bool {
        self.avoids.iter().any(|it| other.has.binary_search(it).is_ok())
    }
}

/// For each class, the others that it conflicts with.
pub fn conflicts(classes: &[&Company<'_>]) -> Vec<Vec<usize>> {
    let mut holders: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (at, class) in classes.iter().enumerate() {
        class.has.iter().for_each(|repellent| holders.entry(*repellent).or_default().push(at));
    }
    let located: Vec<usize> = (0..classes.len()).filter(|at| classes[*at].assumed_location.is_some()).collect();
    let mut conflicts = vec![Vec::new(); classes.len()];
    for (at, class) in classes.iter().enumerate() {
        for &other in class.avoids.iter().filter_map(|it| holders.get(it)).flatten().filter(|other| **other != at) {
            conflicts[at].push(other);
            conflicts[other].push(at);
        }
        if class.assumed_location.is_some() {
            conflicts[at].extend(located.iter().filter(|it| classes[**it].assumed_location != class.assumed_location));
        }
    }
    for others in &mut conflicts {
        others.sort_unstable();
        others.dedup();
    }
    conflicts
}
