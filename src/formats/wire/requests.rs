//! A pod's size, as `PodRequests` in Kubernetes' component-helpers reckons it.

use ebbtide_model::{CPU, MEMORY, PODS, Quantity, Resources, Unrequested};
use serde::Deserialize;

use super::Reducer;
use super::metadata::{Condition, TextMap};
use super::pod::{Container, Spec, Status};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    requests: TextMap,
    limits: TextMap,
}

impl Requirements {
    fn states(&self, resource: &str) -> bool {
        self.requests.get(resource).or_else(|| self.limits.get(resource)).is_some()
    }

    /// The API server makes a limit the request where there is none. It does so for pods, but not for templates.
    fn defaulted(&self, reducer: &mut Reducer) -> Amounts<'_> {
        let mut amounts = Amounts::parse(&self.limits, reducer);
        amounts.combine(&Amounts::parse(&self.requests, reducer), |_, request| request);
        amounts
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: String,
    allocated_resources: TextMap,
    resources: Requirements,
}

/// Exact amounts by resource. They are rounded only once they have been summed.
#[derive(Clone, Default)]
pub(super) struct Amounts<'a>(Vec<(&'a str, Quantity)>);

impl<'a> Amounts<'a> {
    pub fn parse(map: &'a TextMap, reducer: &mut Reducer) -> Self {
        let mut amounts = Self::default();
        for (resource, text) in map.iter() {
            match text.trim().parse::<Quantity>() {
                Ok(quantity) if quantity >= Quantity::default() => amounts.0.push((resource, quantity)),
                _ => reducer.note(format_args!("{text:?} is not an amount of {resource}")),
            }
        }
        amounts
    }

    pub fn rounded(&self) -> Resources {
        let mut resources = Resources::default();
        for (resource, quantity) in &self.0 {
            resources.set_quantity(resource, *quantity);
        }
        resources
    }

    fn has(&self, resource: &str) -> bool {
        self.0.iter().any(|(own, _)| *own == resource)
    }

    fn combine(&mut self, other: &Self, operation: fn(Quantity, Quantity) -> Quantity) {
        for &(resource, quantity) in &other.0 {
            match self.0.iter_mut().find(|(own, _)| *own == resource) {
                Some((_, own)) => *own = operation(*own, quantity),
                None => self.0.push((resource, quantity)),
            }
        }
    }

    fn add(&mut self, other: &Self) {
        self.combine(other, |own, other| own + other);
    }

    fn raise_to(&mut self, other: &Self) {
        self.combine(other, Quantity::max);
    }
}

pub(super) fn effective(spec: &Spec, status: &Status, reducer: &mut Reducer) -> Resources {
    let is_infeasible = status.resize == "Infeasible"
        || Condition::find(&status.conditions, "PodResizePending").is_some_and(|resize| resize.reason == "Infeasible");
    let mut total = of_containers(spec, status, is_infeasible, reducer);
    let pod_level = of_pod(spec, status, is_infeasible, &total, reducer);
    total.combine(&pod_level, |_, pod_level| pod_level);
    total.add(&Amounts::parse(&spec.overhead, reducer));
    let mut resources = total.rounded();
    resources.set(PODS, 1);
    resources
}

fn of_containers<'a>(spec: &'a Spec, status: &'a Status, is_infeasible: bool, reducer: &mut Reducer) -> Amounts<'a> {
    let mut steady = Amounts::default();
    let mut peak = Amounts::default();
    for container in &spec.init_containers {
        let mut own = of_container(container, &status.init_container_statuses, is_infeasible, reducer);
        if container.is_sidecar() {
            steady.add(&own);
        } else {
            own.add(&steady);
            peak.raise_to(&own);
        }
    }
    for container in &spec.containers {
        steady.add(&of_container(container, &status.container_statuses, is_infeasible, reducer));
    }
    steady.raise_to(&peak);
    steady
}

/// While it is resized in place, the largest of what it wants, was granted and has. The scheduler of 1.34 compares
/// these for each container. Later ones compare the pod's sums, which never gives more.
fn of_container<'a>(
    container: &'a Container,
    statuses: &'a [ContainerStatus],
    is_infeasible: bool,
    reducer: &mut Reducer,
) -> Amounts<'a> {
    let mut amounts = Amounts::default();
    if let Some(status) = statuses.iter().find(|status| status.name == container.name) {
        amounts = Amounts::parse(&status.resources.requests, reducer);
        amounts.raise_to(&Amounts::parse(&status.allocated_resources, reducer));
    }
    if !is_infeasible || amounts.0.is_empty() {
        amounts.raise_to(&container.resources.defaulted(reducer));
    }
    amounts
}

/// The pod-level requests, which replace those of the containers.
fn of_pod<'a>(
    spec: &'a Spec,
    status: &'a Status,
    is_infeasible: bool,
    containers: &Amounts<'_>,
    reducer: &mut Reducer,
) -> Amounts<'a> {
    let mut amounts = spec.resources.defaulted(reducer);
    // A pod-level limit of CPU or memory becomes the request only if no container asks for that resource.
    amounts.0.retain(|&(resource, _)| match resource {
        CPU | MEMORY => spec.resources.requests.get(resource).is_some() || !containers.has(resource),
        other => other.starts_with("hugepages-"),
    });
    let mut reported = Amounts::parse(&status.resources.requests, reducer);
    reported.raise_to(&Amounts::parse(&status.allocated_resources, reducer));
    reported.0.retain(|(resource, _)| amounts.has(resource));
    amounts.combine(&reported, if is_infeasible { |_, reported| reported } else { Quantity::max });
    amounts
}

pub(super) fn unrequested(spec: &Spec) -> Unrequested {
    let count = |resource: &str| {
        let silent = spec.lasting_containers().filter(|container| !container.resources.states(resource));
        if spec.resources.states(resource) { 0 } else { u16::try_from(silent.count()).unwrap_or(u16::MAX) }
    };
    Unrequested { cpu: count(CPU), memory: count(MEMORY) }
}
