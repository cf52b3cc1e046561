//! Answers ProvisioningRequests, and holds the room of those that are provisioned until their pods come.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{
    ObjectKey, Pod, PodSpec, ProvisioningClass, ProvisioningRequest, RequestKind, SharedSpec, StatusCondition,
    StatusUpdate,
};

use super::diagnosis::why_not_all;
use super::stand_ins::stand_ins;
use super::status;
use crate::facts::ClusterFacts;
use crate::provisioning::{Whole, first_fit_all};
use crate::simulation::{PlacementCause, PlacementHints, Reach, Simulation};
use crate::{AddReason, RequestPlan};

/// These two times are Cluster Autoscaler's, which Kueue's users count on.
const BOOKED_FOR: Duration = Duration::from_mins(10);
const EXPIRES_AFTER: Duration = Duration::from_hours(7 * 24);
/// A PodTemplate may reach us later than its request does.
const TEMPLATE_LAG: Duration = Duration::from_mins(1);
/// The most pods of one request, and of all that one pass looks at, so that requests cannot stall the loop.
pub(super) const MOST_PODS: u32 = 10_000;
const MOST_PODS_A_PASS: u32 = 5 * MOST_PODS;
/// One team's hopeless requests must not use up the pass.
const MOST_PODS_A_NAMESPACE: u32 = 2 * MOST_PODS;

const PROVISIONED: &str = "Provisioned";
const BOOKING_EXPIRED: &str = "BookingExpired";
const FAILED: &str = "Failed";
const NOT_FOUND: &str = "CapacityIsNotFound";
const ORDERED: &str = "CapacityIsOrdered";

/// The requests that are ours to answer and have not ended: the provisioned ones, and then the oldest first.
pub struct Requests<'a>(Vec<OpenRequest<'a>>);

struct OpenRequest<'a> {
    object: &'a ProvisioningRequest,
    /// One for each pod set whose PodTemplate exists.
    templates: Vec<&'a PodSpec>,
    pools: Vec<usize>,
    writes: bool,
    /// The pods that name the request, and that need no stand-in.
    consumers: Vec<&'a Pod>,
}

/// A condition with its status, its reason and its message.
type Answer = ((&'static str, bool), &'static str, String);

fn condition<'r>(request: &'r ProvisioningRequest, kind: &str) -> Option<&'r StatusCondition> {
    request.conditions.iter().find(|it| it.kind == kind)
}

fn holds(request: &ProvisioningRequest, kind: &str) -> bool {
    condition(request, kind).is_some_and(|it| it.holds)
}

impl<'a> Requests<'a> {
    pub fn gather(facts: &ClusterFacts<'a>) -> Self {
        let cluster = facts.cluster;
        let mut open = BTreeMap::new();
        let all = cluster.provisioning_requests.values();
        for object in all.filter(|it| it.class.is_some() && !holds(it, FAILED) && !holds(it, BOOKING_EXPIRED)) {
            let namespace = &object.key.namespace;
            let keys = object.pod_sets.iter().map(|(name, _)| ObjectKey::new(namespace.clone(), name.clone()));
            let templates = Vec::from_iter(keys.filter_map(|key| Some(&*cluster.pod_templates.get(&key)?.spec)));
            let blank = PodSpec { namespace: namespace.clone(), ..PodSpec::default() };
            let known = if templates.is_empty() { &[&blank][..] } else { &templates };
            let (pools, writes) =
                status::answering(facts, known, |pool| facts.pools[pool].config.provisioning_requests);
            if !pools.is_empty() {
                open.insert(&object.key, OpenRequest { object, templates, pools, writes, consumers: Vec::new() });
            }
        }
        if !open.is_empty() {
            let bound = facts.nodes.iter().filter(|node| node.totals.any_annotations).flat_map(|node| node.pods);
            for pod in bound.chain(cluster.unbound_pods.values()) {
                let request = pod.spec.consumed_request().and_then(|key| open.get_mut(&key));
                let counts = |it: &&mut OpenRequest<'_>| pod.node.is_some() || !it.buys() && pod.is_unschedulable();
                request.filter(counts).into_iter().for_each(|request| request.consumers.push(pod));
            }
        }
        let mut open = Vec::from_iter(open.into_values());
        open.sort_by_key(|it| (!holds(it.object, PROVISIONED), it.object.created));
        Self(open)
    }

    /// Whether an open request buys for this pod.
    pub fn covers(&self, pod: &Pod) -> bool {
        pod.spec.consumed_request().is_some_and(|key| self.0.iter().any(|it| it.object.key == key && it.buys()))
    }

    pub fn answer(&self, simulation: &mut Simulation<'a>, hinted: &PlacementHints<'a>) -> Vec<RequestPlan> {
        let (mut tried, mut by_namespace) = (0, BTreeMap::new());
        let in_time = self.0.iter().filter(|request| {
            let (size, own) =
                (request.size().min(MOST_PODS), by_namespace.entry(&request.object.key.namespace).or_insert(0));
            let is_allowed = *own + size <= MOST_PODS_A_NAMESPACE && tried + size <= MOST_PODS_A_PASS;
            if is_allowed {
                (*own, tried) = (*own + size, tried + size);
            }
            is_allowed
        });
        in_time.map(|request| request.plan(request.answer(simulation, hinted), simulation.facts)).collect()
    }
}

impl<'a> OpenRequest<'a> {
    fn buys(&self) -> bool {
        self.object.class == Some(ProvisioningClass::Atomic)
    }

    fn size(&self) -> u32 {
        self.object.pod_sets.iter().map(|(_, count)| *count).fold(0, u32::saturating_add)
    }

    fn answer(&self, simulation: &mut Simulation<'a>, hinted: &PlacementHints<'a>) -> Answer {
        let (facts, object) = (simulation.facts, self.object);
        let is_older_than = |age| object.created.is_some_and(|created| facts.has_passed(created + age));
        let provisioned = condition(object, PROVISIONED);
        let booked = provisioned.filter(|it| it.holds);
        if booked.is_some() && self.consumers.iter().filter(|pod| pod.node.is_some()).count() >= self.size() as usize {
            return ((BOOKING_EXPIRED, true), "CapacityBookingConsumed", "all its pods have a node".into());
        } else if booked.is_some_and(|it| it.since.is_none_or(|since| facts.has_passed(since + BOOKED_FOR))) {
            return ((BOOKING_EXPIRED, true), "CapacityReservationTimeExpired", "its room is no longer held".into());
        } else if booked.is_none() && is_older_than(EXPIRES_AFTER) {
            return ((FAILED, true), "Expired", "no room was found for it in 7 days".into());
        }
        // `Failed` is final, and an API that cannot be read for a while looks like one with no objects. So a missing
        // claim or class fails no request, and a missing template does so only while other templates can be seen.
        let lacks_template = self.templates.len() < object.pod_sets.len() && !facts.cluster.pod_templates.is_empty();
        let is_hopeless = lacks_template || self.size() > MOST_PODS;
        let pods = match self.pods(simulation) {
            Ok(pods) => pods,
            Err(why) if is_hopeless && is_older_than(TEMPLATE_LAG) && booked.is_none() => {
                return ((FAILED, true), "FailedToCreatePods", why);
            }
            Err(why) if booked.is_none() => return ((PROVISIONED, false), NOT_FOUND, why),
            Err(_) => Vec::new(),
        };
        let count = pods.len();
        let pools = if self.buys() { &self.pools[..] } else { &[] };
        let whole = Whole { pods, pools, reason: AddReason::ProvisioningRequest, hinted };
        let why_not = |simulation: &mut Simulation<'a>, left: &[_]| match self.buys() {
            true => format!("it {}", why_not_all(simulation, count, left).1),
            false => format!("the Ready nodes have no room for all its {count} pods"),
        };
        let placed = whole.estimate(simulation, why_not).and_then(|_| {
            whole.place(simulation).ok_or_else(|| "the machines bought for it did not take its pods".into())
        });
        if booked.is_some() && placed.is_err() {
            // The job has been admitted, so whatever room is left is still held for it.
            let mut ids = whole.pods.into_iter().map(|(spec, cause)| simulation.add_placement(spec, cause)).collect();
            first_fit_all(simulation, &mut ids, Reach::Any);
        } else if placed.is_err() {
            simulation.given_up.extend(whole.pods.chunk_by(|a, b| a.0.id() == b.0.id()).map(|set| set[0].0.clone()));
        }
        let is_ready = |id: &_| simulation.placement(*id).node_id.is_some_and(|node_id| simulation.is_ready(node_id));
        let was_ordered = provisioned.is_some_and(|it| it.reason == ORDERED || it.reason == "CapacityIsProvisioned");
        match placed {
            Ok(ids) if booked.is_none() && !ids.iter().all(is_ready) => {
                ((PROVISIONED, false), ORDERED, "machines are ordered for it, and are not all Ready yet".into())
            }
            Err(why) if booked.is_none() && object.no_retry && !self.buys() => ((FAILED, true), NOT_FOUND, why),
            Err(why) if booked.is_none() => ((PROVISIONED, false), NOT_FOUND, why),
            _ if was_ordered => ((PROVISIONED, true), "CapacityIsProvisioned", "its nodes are Ready".into()),
            _ => ((PROVISIONED, true), "CapacityIsFound", "the Ready nodes have room for its pods".into()),
        }
    }

    /// The stand-ins for the pods that have yet to come, the largest first.
    fn pods(&self, simulation: &mut Simulation<'a>) -> Result<Vec<(SharedSpec, PlacementCause<'a>)>, String> {
        if self.templates.len() < self.object.pod_sets.len() {
            return Err("one of its PodTemplates does not exist".into());
        } else if self.size() > MOST_PODS {
            return Err(format!("it asks for more than {MOST_PODS} pods"));
        }
        let mut counts = Vec::from_iter(self.object.pod_sets.iter().map(|(_, count)| *count as usize));
        for pod in &self.consumers {
            // A pod does not name its set, and admission may have changed its requests.
            let distance =
                |at: &usize| (self.templates[*at].requests.score() - pod.spec.requests.score()).abs().to_bits();
            (0..counts.len())
                .filter(|at| counts[*at] > 0)
                .min_by_key(distance)
                .into_iter()
                .for_each(|at| counts[at] -= 1);
        }
        let mut sets = Vec::from_iter(stand_ins(simulation, &self.templates)?.into_iter().zip(counts));
        sets.sort_by(|a, b| b.0.requests.score().total_cmp(&a.0.requests.score()));
        let specs = sets.into_iter().flat_map(|(spec, count)| std::iter::repeat_n(spec, count));
        Ok(specs.zip((0..).map(|number| PlacementCause::Requested(&self.object.key, number))).collect())
    }

    fn plan(&self, (condition, reason, detail): Answer, facts: &ClusterFacts<'_>) -> RequestPlan {
        let (ProvisioningRequest { key, revision, .. }, now) = (self.object, facts.input.now);
        let (kind, mut conditions) = (RequestKind::ProvisioningRequest, self.object.conditions.clone());
        status::set(&mut conditions, ("Accepted", true), "Accepted", "ebbtide answers this request", now);
        status::set(&mut conditions, condition, reason, &detail, now);
        let is_new = self.writes && conditions != self.object.conditions;
        let update = StatusUpdate { kind, key: key.clone(), revision: revision.clone(), conditions, replicas: None };
        let pool = facts.pools[self.pools[0]].config.name.clone();
        RequestPlan {
            kind,
            object: key.clone(),
            pool,
            pods: self.size(),
            reason: reason.into(),
            detail,
            update: is_new.then_some(update),
        }
    }
}
