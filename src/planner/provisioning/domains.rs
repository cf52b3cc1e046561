//! Prepares pods for the bin packer, which knows nothing of what lies beyond one machine.
//!
//! A pod that spreads over zones, or seeks or avoids the zone of other pods, gets its zone first. A pod that must be on
//! the host of another is tied to that pod. Both are found by a trial: the pods are placed one by one, by the
//! scheduler's filters, on machines that are not bought. Other topology keys are handled like zones. The users of
//! one resource claim are tied together too.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::{AffinityTerm, Labels, Name, PodSpec, Resources, SharedSpec, SpecId, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::limits::pool_vacancies;
use crate::facts::{Offering, OfferingId};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementId, Reach, Simulation, State};

/// Where a machine for some pods has to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Domain {
    /// What its offering's labels must say for each topology key.
    labels: Vec<(Name, Option<Name>)>,
    /// Where the machine is assumed to come up, if its labels leave that open.
    pub assumed: Option<Labels>,
}

impl Domain {
    pub fn admits(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == value.as_ref())
    }
}

#[derive(Default)]
pub struct Prepared {
    /// The pods that go on one machine together, and where that must be. Most pods are alone, and may be anywhere.
    pub bundles: Vec<(Vec<PlacementId>, Option<Domain>)>,
    /// The pods of the trial, in an order in which they fit. With a node if the pod needs no new machine.
    pub order: Vec<(PlacementId, Option<NodeId>)>,
    /// Zones with no node were left out of the pods' spread. That is right only if one machine is bought.
    pub assumes_one_machine: bool,
}

/// A pod that fitted nowhere in the trial is left out.
pub fn prepare(
    simulation: &mut Simulation<'_>,
    pool: usize,
    offerings: &[OfferingId],
    pods: &[PlacementId],
    needs_several_machines: bool,
) -> Prepared {
    let mut seen = FxHashSet::default();
    let specs = pods.iter().map(|id| simulation.placement(*id).spec.clone());
    let specs: Vec<SharedSpec> = specs.filter(|spec| seen.insert(spec.id())).collect();
    let attracting: FxHashSet<&AffinityTerm> = specs.iter().flat_map(|spec| &spec.affinity).collect();
    let is_sought = |spec: &&SharedSpec| attracting.iter().any(|term| simulation.scheduler.selects(term, spec));
    let sought: FxHashSet<SpecId> = specs.iter().filter(is_sought).map(SharedSpec::id).collect();
    let needs_trial = |spec: &SharedSpec| {
        !spec.affinity.is_empty() || sought.contains(&spec.id()) || shared_keys(spec).next().is_some()
    };
    let (mut tried, free): (Vec<_>, Vec<_>) =
        pods.iter().copied().partition(|id| needs_trial(&simulation.placement(*id).spec));
    let mut prepared = Prepared::default();
    let mut bundle_of_claim = BTreeMap::new();
    for id in free {
        let (spec, next) = (simulation.placement(id).spec.clone(), prepared.bundles.len());
        let at =
            simulation.scheduler.tying_claim(&spec).map_or(next, |claim| *bundle_of_claim.entry(claim).or_insert(next));
        prepared.bundles.resize_with(next.max(at + 1), Default::default);
        prepared.bundles[at].0.push(id);
    }
    if tried.is_empty() {
        return prepared;
    }
    tried.sort_by_key(|id| {
        let spec = &simulation.placement(*id).spec;
        (!sought.contains(&spec.id()), !spec.affinity.is_empty())
    });

    let checkpoint = simulation.checkpoint();
    let keys: BTreeSet<Name> = specs.iter().flat_map(|spec| shared_keys(spec)).cloned().collect();
    let mut trial = Trial::new(simulation, offerings, keys.into_iter().collect());
    let spreading = || specs.iter().filter(|spec| spec.spread.iter().any(|it| it.topology_key == keys::ZONE));
    if pool_vacancies(simulation, pool) as usize >= trial.locations.len() {
        if needs_several_machines || !trial.may_fit_one_machine(simulation, pods) {
            spreading().for_each(|spec| trial.open_zones(simulation, spec));
        } else {
            prepared.assumes_one_machine = spreading().next().is_some();
        }
    }
    let by_host = attracting.iter().any(|term| term.topology_key == keys::HOSTNAME);
    for id in tried {
        if simulation.first_fit(id, Reach::ReadyOrComing(pool)) {
            prepared.order.push((id, simulation.placement(id).node_id));
        } else if trial.join(simulation, id, &mut prepared) || {
            let may_be_joined = by_host && sought.contains(&simulation.placement(id).spec.id());
            trial.place(simulation, id, may_be_joined, &mut prepared)
        } {
            prepared.order.push((id, None));
        }
    }
    simulation.rollback(checkpoint);
    prepared
}

/// The topology keys of the pod's required rules whose domains may have several nodes.
fn shared_keys(spec: &PodSpec) -> impl Iterator<Item = &Name> {
    let terms = spec.affinity.iter().chain(&spec.anti_affinity).map(|term| &term.topology_key);
    terms.chain(spec.spread.iter().map(|it| &it.topology_key)).filter(|key| *key != keys::HOSTNAME)
}

/// The offerings that agree in every topology key.
struct Location<'a> {
    domain: Domain,
    /// The largest first.
    offerings: Vec<&'a Offering>,
    /// How many pods of the trial it has.
    pods: u32,
}

/// What one location has for one kind of pod.
struct Choice<'a> {
    location: usize,
    /// The largest offering that suits the pod.
    host: &'a Offering,
    /// The least that the pod's share of a machine costs there.
    cost: f64,
    /// How many such pods the trial has put there.
    pods: u32,
}

struct Trial<'a> {
    keys: Vec<Name>,
    locations: Vec<Location<'a>>,
    choices: FxHashMap<SpecId, Vec<Choice<'a>>>,
    /// For each offering, a node that takes any number of pods. It only makes them count in its domains.
    shared_nodes: BTreeMap<OfferingId, NodeId>,
    /// The nodes whose pod others may join, each with the index of its bundle.
    joinable: Vec<(NodeId, usize)>,
}

impl<'a> Trial<'a> {
    fn new(simulation: &Simulation<'a>, offerings: &[OfferingId], keys: Vec<Name>) -> Self {
        let mut by_labels: BTreeMap<Vec<Option<&Name>>, Vec<&'a Offering>> = BTreeMap::new();
        for offering in offerings.iter().map(|id| &simulation.facts.offerings[*id]) {
            let values = keys.iter().map(|key| offering.template()?.labels.get(key));
            by_labels.entry(values.collect()).or_default().push(offering);
        }
        let location = |(values, mut offerings): (Vec<Option<&Name>>, Vec<&'a Offering>)| {
            offerings.sort_by(|a, b| b.room.score().total_cmp(&a.room.score()));
            let labels = keys.iter().cloned().zip(values.into_iter().map(Option::<&Name>::cloned)).collect();
            Location { domain: Domain { labels, assumed: None }, offerings, pods: 0 }
        };
        let locations = by_labels.into_iter().map(location).collect();
        Self { keys, locations, choices: FxHashMap::default(), shared_nodes: BTreeMap::new(), joinable: Vec::new() }
    }

    /// If one machine holds all the pods, the scheduler never learns of the other zones, and does not miss them. A
    /// catalogue has a machine for nearly any load, so there that would put every replica in one zone.
    fn may_fit_one_machine(&self, simulation: &Simulation<'_>, pods: &[PlacementId]) -> bool {
        let mut load = Resources::default();
        pods.iter().for_each(|id| load += &simulation.placement(*id).spec.requests);
        let offerings = || self.locations.iter().flat_map(|location| &location.offerings);
        offerings().all(|it| it.name.is_none()) && offerings().any(|it| load.fits_in(&it.room))
    }

    /// Makes every zone that could get a machine count for the pod's spread from the start.
    fn open_zones(&mut self, simulation: &mut Simulation<'a>, spec: &SharedSpec) {
        let hosts: Vec<&Offering> = self.choices_for(simulation, spec).iter().map(|choice| choice.host).collect();
        let mut zones = BTreeSet::new();
        for host in hosts.into_iter().filter(|it| it.zone().is_some_and(|it| it != keys::SOME_ZONE && zones.insert(it)))
        {
            self.shared_node(simulation, host.id);
        }
    }

    fn shared_node(&mut self, simulation: &mut Simulation<'a>, offering: OfferingId) -> Option<NodeId> {
        let node_id = self.shared_nodes.get(&offering).copied().or_else(|| simulation.add_trial_node(offering))?;
        self.shared_nodes.insert(offering, node_id);
        Some(node_id)
    }

    fn choices_for(&mut self, simulation: &mut Simulation<'a>, spec: &SharedSpec) -> &mut Vec<Choice<'a>> {
        self.choices.entry(spec.id()).or_insert_with(|| {
            let prefiltered = simulation.scheduler.pre_filter(spec);
            let choice = |(location, it): (usize, &Location<'a>)| {
                let mut suited = it.offerings.iter().copied().filter(|it| {
                    spec.requests.fits_in(&it.room)
                        && simulation
                            .template_node(it.id)
                            .is_some_and(|it| simulation.scheduler.suits(&prefiltered, it))
                });
                let host = suited.next()?;
                let cost = |it: &Offering| it.cost * spec.requests.fullness_of(&it.room);
                Some(Choice { location, host, cost: suited.map(cost).fold(cost(host), f64::min), pods: 0 })
            };
            self.locations.iter().enumerate().filter_map(choice).collect()
        })
    }

    /// Adds the pod to the bundle of a pod whose host it seeks.
    fn join(&mut self, simulation: &mut Simulation<'a>, id: PlacementId, prepared: &mut Prepared) -> bool {
        let seeks_a_host = simulation.placement(id).spec.affinity.iter().any(|it| it.topology_key == keys::HOSTNAME);
        let mut joinable = self.joinable.iter().take_while(|_| seeks_a_host);
        let found = joinable.find(|(node_id, _)| try_on_closed(simulation, id, *node_id));
        found.map(|(_, bundle)| prepared.bundles[*bundle].0.push(id)).is_some()
    }

    /// Starts a bundle for the pod, in the best location where it fits.
    fn place(
        &mut self,
        simulation: &mut Simulation<'a>,
        id: PlacementId,
        may_be_joined: bool,
        prepared: &mut Prepared,
    ) -> bool {
        let spec = simulation.placement(id).spec.clone();
        let mut choices = std::mem::take(self.choices_for(simulation, &spec));
        // Pods gather where the rules let them, since each further location takes a further machine.
        let rank = |it: &Choice<'_>| {
            let nodes = simulation.offering_totals.staying_in_zone[it.host.zone_number];
            (self.locations[it.location].pods == 0, it.cost, it.pods, nodes)
        };
        choices.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
        let placed = choices.iter_mut().find_map(|choice| {
            let offering = choice.host.id;
            simulation.fits_new_node(&spec, offering).then_some(())?;
            let is_located = simulation.template_node(offering).is_some_and(|it| simulation.is_located(it));
            let node_id = if is_located && !may_be_joined {
                self.shared_node(simulation, offering).inspect(|node_id| simulation.assign(id, Some(*node_id)))?
            } else {
                simulation.add_trial_node(offering).filter(|node_id| try_on_closed(simulation, id, *node_id))?
            };
            choice.pods += 1;
            Some((choice.location, node_id, is_located))
        });
        self.choices.insert(spec.id(), choices);
        let Some((location, node_id, is_located)) = placed else { return false };
        self.locations[location].pods += 1;
        self.joinable.extend(may_be_joined.then_some((node_id, prepared.bundles.len())));
        let value = |key: &Name| Some((key.clone(), simulation.scheduler[node_id].domain(key)?.clone()));
        let assumed = (!is_located).then(|| self.keys.iter().filter_map(value).collect());
        prepared.bundles.push((vec![id], Some(Domain { assumed, ..self.locations[location].domain.clone() })));
        true
    }
}

/// The nodes of a trial stay closed, so that no search for free room finds them.
fn try_on_closed(simulation: &mut Simulation<'_>, id: PlacementId, node_id: NodeId) -> bool {
    simulation.set_state(node_id, State::Open);
    let fits = simulation.try_assign(id, node_id);
    simulation.set_state(node_id, State::Closed);
    fits
}
