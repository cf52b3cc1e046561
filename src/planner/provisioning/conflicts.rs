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
    for (unit, company) in units.iter().zip(&mut companies) {
        let has = |at: &usize| unit.specs.iter().any(|spec| scheduler.has_repellent(spec, repellents[*at]));
        company.has = (0..repellents.len()).filter(has).collect();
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

    fn is_unconcerned(&self) -> bool {
        self.has.is_empty() && self.avoids.is_empty() && self.assumed_location.is_none()
    }
}

/// For each class, the others that it conflicts with.
pub fn conflicts(classes: &[&Company<'_>]) -> Vec<Vec<usize>> {
    let concerned: Vec<usize> = (0..classes.len()).filter(|at| !classes[*at].is_unconcerned()).collect();
    let mut conflicts = vec![Vec::new(); classes.len()];
    for &at in &concerned {
        let own = classes[at];
        let is_conflict = |other: &Company<'_>| {
            own.repels(other)
                || other.repels(own)
                || own.assumed_location.zip(other.assumed_location).is_some_and(|(own, other)| own != other)
        };
        conflicts[at] =
            concerned.iter().copied().filter(|other| *other != at && is_conflict(classes[*other])).collect();
    }
    conflicts
}
