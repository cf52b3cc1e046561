//! Translates part of the simulation into a bin-packing [`Problem`].

use ebbtide_model::{SharedSpec, SpecId, keys};
use rustc_hash::FxHashMap;

use super::conflicts::{companies, conflicts};
use super::dimensions::Dimensions;
use super::domains::Domain;
use crate::facts::OfferingId;
use crate::packing::{Bin, Class, Item, Kind, Problem, Size, Start};
use crate::scheduling::{Apart, FitError, NodeId};
use crate::simulation::Simulation;

/// What the bin packer places as one item: a pod, or pods that must be on one node.
pub struct Unit {
    pub specs: Vec<SharedSpec>,
    pub domain: Option<Domain>,
    pub start: Start,
}

impl Unit {
    pub fn of(spec: SharedSpec, start: Start) -> Self {
        Self { specs: vec![spec], domain: None, start }
    }
}

/// `bins` are nodes, each with what removing it would save, and `kinds` are offerings with their prices. A unit with
/// `Start::Placed` must currently be placed on that bin's node.
pub fn pose(
    simulation: &mut Simulation<'_>,
    units: &[Unit],
    bins: &[(NodeId, Option<f64>)],
    kinds: &[(OfferingId, f64)],
) -> Problem {
    let (distinct, distinct_of) = distinct(simulation, units, bins);
    let dimensions = Dimensions::of(&mut simulation.scheduler, units.iter().flat_map(|unit| &unit.specs));
    let companies = companies(&mut simulation.scheduler, &distinct.iter().map(|it| it.unit).collect::<Vec<_>>());
    let new_nodes = NewNodes::of(simulation, &distinct, kinds);

    let mut problem = Problem::default();
    let (mut alike, mut class_companies) = (FxHashMap::default(), Vec::new());
    let mut class_of = Vec::new();
    for (each, company) in distinct.iter().zip(&companies) {
        let (size, allowed) =
            (dimensions.size(&mut simulation.scheduler, &each.unit.specs), each.allowed(simulation, bins, &new_nodes));
        class_of.push(*alike.entry((size, allowed, company)).or_insert_with_key(|(_, allowed, _)| {
            problem.classes.push(Class { size, allowed: allowed.clone(), most: company.most(), conflicts: Vec::new() });
            class_companies.push(company);
            problem.classes.len() - 1
        }));
    }
    for (class, conflicts) in problem.classes.iter_mut().zip(conflicts(&class_companies)) {
        class.conflicts = conflicts;
    }
    problem.items =
        units.iter().zip(distinct_of).map(|(it, at)| Item { class: class_of[at], start: it.start }).collect();
    let scheduler = &simulation.scheduler;
    problem.bins = bins
        .iter()
        .map(|&(id, price)| Bin { room: dimensions.room(scheduler, id, scheduler[id].free()), price })
        .collect();
    for item in &problem.items {
        if let Start::Placed(bin) = item.start {
            let parts = problem.bins[bin].room.iter_mut().zip(problem.classes[item.class].size);
            parts.for_each(|(room, size)| *room += size);
        }
    }
    let room = |new: &Option<(NodeId, usize)>, offering: OfferingId| {
        new.map_or(Size::default(), |(id, _)| {
            dimensions.room(scheduler, id, &simulation.facts.offerings[offering].room)
        })
    };
    problem.kinds =
        new_nodes.nodes.iter().zip(kinds).map(|(new, it)| Kind { room: room(new, it.0), price: it.1 }).collect();
    problem
}

/// Stands for the units that the filters cannot tell apart.
struct Distinct<'u> {
    unit: &'u Unit,
    /// Where a pod that prefers to be apart from others may go depends on the bin that it is in now.
    apart: Option<(Apart, usize)>,
}

/// Also returns, for each unit, the index of the one that stands for it.
fn distinct<'u>(
    simulation: &mut Simulation<'_>,
    units: &'u [Unit],
    bins: &[(NodeId, Option<f64>)],
) -> (Vec<Distinct<'u>>, Vec<usize>) {
    let (mut distinct, mut known) = (Vec::new(), FxHashMap::default());
    let index_of = |unit: &'u Unit| {
        let from = match (unit.start, unit.specs.as_slice()) {
            (Start::Resident(bin), [spec]) if !spec.prefers_apart.is_empty() && simulation.keeps_apart(bins[bin].0) => {
                Some(bin)
            }
            _ => None,
        };
        let specs: Vec<SpecId> = unit.specs.iter().map(SharedSpec::id).collect();
        *known.entry((specs, &unit.domain, from)).or_insert_with(|| {
            let apart = |bin: usize| (simulation.scheduler.apart(&unit.specs[0], bins[bin].0, std::iter::empty()), bin);
            distinct.push(Distinct { unit, apart: from.map(apart) });
            distinct.len() - 1
        })
    };
    let indices = units.iter().map(index_of).collect();
    (distinct, indices)
}

/// The template node of each kind.
struct NewNodes<'k> {
    kinds: &'k [(OfferingId, f64)],
    /// Each with a number that it shares with the nodes to which the rules about other pods give the same answer. Those
    /// rules are slow, and a catalogue has thousands of kinds in a few zones.
    nodes: Vec<Option<(NodeId, usize)>>,
    numbers: usize,
}

impl<'k> NewNodes<'k> {
    fn of(simulation: &mut Simulation<'_>, units: &[Distinct<'_>], kinds: &'k [(OfferingId, f64)]) -> Self {
        // The scheduler learns of a topology when it first sees a pod that uses the key.
        units.iter().flat_map(|it| &it.unit.specs).for_each(|spec| drop(simulation.scheduler.pre_filter(spec)));
        let (facts, mut numbers) = (simulation.facts, FxHashMap::default());
        let numbered = |&(id, _): &(OfferingId, f64)| {
            let (offering, node_id, next) = (&facts.offerings[id], simulation.template_node(id)?, numbers.len());
            let daemons: Vec<SpecId> = offering.daemons.iter().map(SharedSpec::id).collect();
            let location = (!simulation.is_located(node_id)).then_some(offering.group);
            let key =
                (simulation.scheduler.shared_domains(node_id), location, daemons, &offering.template()?.volume_limits);
            Some((node_id, *numbers.entry(key).or_insert(next)))
        };
        let nodes = kinds.iter().map(numbered).collect();
        Self { kinds, nodes, numbers: numbers.len() }
    }
}

impl Distinct<'_> {
    fn allowed(
        &self,
        simulation: &mut Simulation<'_>,
        bins: &[(NodeId, Option<f64>)],
        new: &NewNodes<'_>,
    ) -> Vec<bool> {
        let nodes = bins.iter().map(|(node_id, _)| Some(*node_id)).chain(new.nodes.iter().map(|it| Some((*it)?.0)));
        let is_in_domain = |node_id: NodeId| {
            self.unit.domain.as_ref().is_none_or(|domain| domain.admits(&simulation.scheduler[node_id].node.labels))
        };
        let mut allowed: Vec<bool> = nodes.map(|node_id| node_id.is_some_and(is_in_domain)).collect();
        for (at, spec) in self.unit.specs.iter().enumerate() {
            let prefiltered = simulation.scheduler.pre_filter(spec);
            // What depends on the other moves is left to the packing, and to the check that follows it. The later pods
            // of a bundle fit only where its first pod is.
            for (allowed, &(node_id, _)) in allowed.iter_mut().zip(bins) {
                *allowed = *allowed
                    && (at > 0 || simulation.scheduler.may_come_to_fit(&prefiltered, node_id))
                    && simulation.scheduler.suits(&prefiltered, node_id)
                    && self.apart.as_ref().is_none_or(|(apart, _)| simulation.is_apart(apart, node_id));
            }
            let depends_on_others = prefiltered.has_inter_pod_constraints() || self.apart.is_some();
            let mut answers = vec![None; new.numbers];
            for ((allowed, node), &(offering, _)) in allowed[bins.len()..].iter_mut().zip(&new.nodes).zip(new.kinds) {
                let Some((node_id, number)) = node.filter(|_| *allowed) else { continue };
                *allowed = simulation.scheduler.has_room(&prefiltered, node_id)
                    && simulation.scheduler.suits(&prefiltered, node_id)
                    && (!depends_on_others
                        || *answers[number].get_or_insert_with(|| self.bears_others(simulation, spec, offering)));
            }
        }
        if let Some((_, own)) = self.apart {
            allowed[own] = true;
        }
        allowed
    }

    /// Whether the rules about other pods let the pod onto a new node. A unit that has a domain passed the rules of that
    /// domain in a trial, among pods that are not placed now, so only the node's own daemons can still be in its way.
    fn bears_others(&self, simulation: &mut Simulation<'_>, spec: &SharedSpec, offering: OfferingId) -> bool {
        let is_on_the_node = |error: &FitError| match error {
            FitError::AntiAffinity { topology_key } | FitError::Repelled { topology_key } => {
                topology_key == keys::HOSTNAME
            }
            FitError::Skew { .. } | FitError::PodAffinity { .. } => false,
            _ => true,
        };
        if self.unit.domain.is_some() {
            return simulation.fit_errors_on_new_node(spec, offering).is_some_and(|it| !it.iter().any(is_on_the_node));
        }
        simulation.fits_new_node(spec, offering)
            && self.apart.as_ref().is_none_or(|(apart, _)| {
                simulation.on_new_node(offering, |simulation, node_id| simulation.is_apart(apart, node_id))
                    == Some(true)
            })
    }
}
