//! Translates part of the simulation into a bin-packing [`Problem`].

use std::collections::BTreeMap;

use ebbtide_model::{CPU, MEMORY, PODS, PodSpec, Resources, SharedSpec, SpecId};
use rustc_hash::FxHashMap;

use crate::facts::OfferingId;
use crate::packing::{Bin, Class, DIMENSIONS, Item, Kind, Problem, Size, Start};
use crate::scheduling::{Apart, NodeId};
use crate::simulation::Simulation;

/// Far above any real amount, and far enough below overflow to add up thousands.
const LARGEST: i64 = 1 << 48;

/// Whether two such pods are unlikely to share a node.
pub fn is_exclusive(spec: &PodSpec) -> bool {
    !spec.host_ports.is_empty() || !spec.anti_affinity.is_empty()
}

/// `bins` are nodes, each with what removing it would save, and `kinds` are offerings with their prices. An item with
/// `Start::Placed` must currently be placed on that bin's node.
pub fn pose(
    simulation: &mut Simulation<'_>,
    items: &[(SharedSpec, Start)],
    bins: &[(NodeId, Option<f64>)],
    kinds: &[(OfferingId, f64)],
) -> Problem {
    let names = dimensions(items);
    let size = |resources: &Resources| -> Size {
        std::array::from_fn(|part| names.get(part).map_or(0, |name| resources.get(name).clamp(0, LARGEST)))
    };
    let mut rooms: Vec<Resources> =
        bins.iter().map(|(node_id, _)| simulation.scheduler[*node_id].free().clone()).collect();
    let mut problem = Problem::default();
    let mut class_of: FxHashMap<(SpecId, Option<usize>), usize> = FxHashMap::default();
    let mut alike: FxHashMap<(Size, Vec<bool>), usize> = FxHashMap::default();
    for (spec, start) in items {
        if let Start::Placed(bin) = start {
            rooms[*bin] += &spec.requests;
        }
        // Where a pod that prefers to be apart from others may go depends on where it is now.
        let (apart, from) = match *start {
            Start::Resident(bin) if !spec.prefers_apart.is_empty() && simulation.keeps_apart(bins[bin].0) => {
                (simulation.scheduler.apart(spec, bins[bin].0, std::iter::empty()), Some(bin))
            }
            _ => (Apart::default(), None),
        };
        let class = *class_of.entry((spec.id(), from)).or_insert_with(|| {
            let mut allowed = allowed(simulation, spec, &apart, bins, kinds);
            if let Some(own) = from {
                allowed[own] = true;
            }
            let class = Class { size: size(&spec.requests), allowed, exclusive: is_exclusive(spec) };
            let next = problem.classes.len();
            let at =
                if class.exclusive { next } else { *alike.entry((class.size, class.allowed.clone())).or_insert(next) };
            if at == next {
                problem.classes.push(class);
            }
            at
        });
        problem.items.push(Item { class, start: *start });
    }
    problem.bins = rooms.iter().zip(bins).map(|(room, &(_, price))| Bin { room: size(room), price }).collect();
    problem.kinds =
        kinds.iter().map(|&(at, price)| Kind { room: size(&simulation.facts.offerings[at].room), price }).collect();
    problem
}

fn allowed(
    simulation: &mut Simulation<'_>,
    spec: &SharedSpec,
    apart: &Apart,
    bins: &[(NodeId, Option<f64>)],
    kinds: &[(OfferingId, f64)],
) -> Vec<bool> {
    let prefiltered = simulation.scheduler.pre_filter(spec);
    // What depends on the other moves is left to the packing, and to the check that follows it.
    let on_bin = |&(node_id, _): &(NodeId, _)| {
        simulation.scheduler.may_come_to_fit(&prefiltered, node_id) && simulation.is_apart(apart, node_id)
    };
    let mut allowed: Vec<bool> = bins.iter().map(on_bin).collect();
    allowed.extend(kinds.iter().map(|&(offering, _)| {
        simulation.fits_new_node(spec, offering)
            && (apart.is_empty()
                || simulation.on_new_node(offering, |simulation, node_id| simulation.is_apart(apart, node_id))
                    == Some(true))
    }));
    allowed
}

/// CPU, memory and pod slots, and then the resources that the most pods request.
fn dimensions(items: &[(SharedSpec, Start)]) -> Vec<&str> {
    let mut names = vec![CPU, MEMORY, PODS];
    let mut askers: BTreeMap<&str, usize> = BTreeMap::new();
    for (name, _) in items.iter().flat_map(|(spec, _)| spec.requests.iter()).filter(|(name, _)| !names.contains(name)) {
        *askers.entry(name).or_default() += 1;
    }
    let mut others: Vec<_> = askers.into_iter().collect();
    others.sort_by_key(|(_, askers)| std::cmp::Reverse(*askers));
    names.extend(others.into_iter().map(|(name, _)| name).take(DIMENSIONS - 3));
    names
}
