//! Checks each [`Home`], the target of a placed or moved pod: the node stays, admits its pods, has capacity for all of
//! them, and satisfies their affinities, spread and volumes.

mod affinity;
mod crowd;
mod hardware;
mod site;
mod spread;
mod volumes;

use std::collections::BTreeMap;

use ebbtide_model::{HostPort, Pod, PodSpec, Resources};
use strum::VariantArray;

use super::facts::Facts;
use crate::Home;
use crate::scheduling::FitRule;
use crowd::Crowd;
use site::{Site, Sites};

struct Arrival<'a> {
    pod: &'a Pod,
    requests: Resources,
    /// The pod's drain does not wait, so its target must be Ready.
    is_urgent: bool,
}

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    let mut sites = Sites::new(facts);
    let mut homes = Vec::new();
    for (home, arrivals) in arrivals(facts) {
        let site = match sites.of(home) {
            Ok(site) => site,
            Err(why) => {
                found.push(format!("{home:?} is a pod's home, but {why}"));
                continue;
            }
        };
        for (at, arrival) in arrivals.iter().enumerate() {
            let objection = objection(facts, &site, arrival, &arrivals[..at]);
            found.extend(objection.map(|why| format!("pod {} goes to {home:?}, but {why}", arrival.pod.key())));
        }
        for check in checks() {
            if let Check::EachNode(check) = check {
                found.extend(check(facts, &site, &arrivals).map(|what| format!("{home:?} {what}")));
            }
        }
        homes.push((home, site, arrivals));
    }
    let Some(crowd) = Crowd::gather(facts, &homes) else { return };
    for check in checks() {
        if let Check::AllPods(check) = check {
            check(facts, &crowd, found);
        }
    }
}

/// How the audit checks one fit rule.
enum Check {
    /// [`Sites::of`] refuses such a node as a home.
    NoHome,
    /// Takes the pod, and the pods that arrive on the node before it.
    EachPod(for<'a> fn(&Facts<'a>, &Site<'_>, &'a PodSpec, &[Arrival<'_>]) -> Option<String>),
    EachNode(for<'a> fn(&Facts<'a>, &Site<'a>, &[Arrival<'a>]) -> Option<String>),
    AllPods(for<'a> fn(&Facts<'a>, &Crowd<'a>, &mut Vec<String>)),
}

/// The match is exhaustive, so a new rule does not compile until the audit checks it.
fn checks() -> impl Iterator<Item = Check> {
    FitRule::VARIANTS.iter().map(|rule| match rule {
        FitRule::Cordon => Check::NoHome,
        FitRule::Taints => {
            Check::EachPod(|_, site, spec, _| Some(format!("it does not tolerate {}", site.untolerated_by(spec)?)))
        }
        FitRule::NodeAffinity => {
            Check::EachPod(|_, site, spec, _| (!site.is_selected_by(spec)).then(|| "its selectors do not match".into()))
        }
        FitRule::Resources => Check::EachNode(|facts, site, arrivals| {
            Some(format!("is overcommitted: {}", overcommitted(facts, site, arrivals)?))
        }),
        FitRule::HostPorts => Check::EachPod(taken_port),
        FitRule::PodAffinity => Check::AllPods(affinity::check),
        FitRule::TopologySpread => Check::AllPods(spread::check),
        FitRule::VolumeTopology => Check::EachPod(|facts, site, spec, _| {
            let claim = volumes::out_of_reach(facts, site, spec)?;
            Some(format!("the volume of its claim {claim} cannot be reached from there"))
        }),
        FitRule::VolumeLimits => Check::EachNode(|facts, site, arrivals| {
            Some(format!("would have {}", volumes::over_limit(facts, site, arrivals)?))
        }),
        FitRule::ClaimUsers => Check::AllPods(volumes::check_sole_users),
        FitRule::VolumeCapacity => Check::EachNode(hardware::too_little_storage),
        FitRule::Devices => Check::EachNode(hardware::too_few_devices),
    })
}

fn arrivals<'a>(facts: &Facts<'a>) -> BTreeMap<&'a Home, Vec<Arrival<'a>>> {
    let mut arrivals: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for placement in &facts.plan.placed {
        if let Some(pod) = facts.cluster.unbound_pods.get(&placement.pod) {
            let arrival = Arrival { pod, requests: pod.spec.requests.clone(), is_urgent: false };
            arrivals.entry(&placement.home).or_default().push(arrival);
        }
    }
    for leaving in facts.leaving() {
        let is_urgent = leaving.evicts_by_choice() && !leaving.removal.waits_for_replacement;
        for each in &leaving.removal.moves {
            if let Some(pod) = facts.cluster.pod_on(&leaving.node.name, &each.pod) {
                let requests = facts.config.pods.assumed_requests(&pod.spec);
                arrivals.entry(&each.to).or_default().push(Arrival { pod, requests, is_urgent });
            }
        }
    }
    arrivals
}

fn objection(facts: &Facts<'_>, site: &Site<'_>, arrival: &Arrival<'_>, earlier: &[Arrival<'_>]) -> Option<String> {
    let spec = &arrival.pod.spec;
    if facts.config.pods.unmodelled(spec).is_some() {
        Some("it is not modelled".to_owned())
    } else if arrival.is_urgent && !site.is_ready {
        Some("that is not Ready, and the drain does not wait".to_owned())
    } else {
        checks()
            .find_map(|check| if let Check::EachPod(check) = check { check(facts, site, spec, earlier) } else { None })
    }
}

fn taken_port(facts: &Facts<'_>, site: &Site<'_>, spec: &PodSpec, earlier: &[Arrival<'_>]) -> Option<String> {
    let neighbours = || {
        let all = site.residents.iter().map(|(spec, _)| *spec).chain(earlier.iter().map(|other| &*other.pod.spec));
        all.filter(|other: &&PodSpec| !facts.config.pods.is_filler(other))
    };
    let is_taken =
        |wanted: &&HostPort| neighbours().flat_map(|other| &other.host_ports).any(|held| clash(wanted, held));
    spec.host_ports.iter().find(is_taken).map(|taken| format!("host port {} is taken", taken.port))
}

fn clash(one: &HostPort, other: &HostPort) -> bool {
    (one.port, one.protocol) == (other.port, other.protocol)
        && one.address.as_ref().zip(other.address.as_ref()).is_none_or(|(one, other)| one == other)
}

/// Fillers can be preempted, so there are two checks: all arriving pods must fit without the fillers, and the pods that
/// never preempt must fit with the fillers in place.
fn overcommitted(facts: &Facts<'_>, site: &Site<'_>, arrivals: &[Arrival<'_>]) -> Option<String> {
    let is_filler = |spec: &PodSpec| facts.config.pods.is_filler(spec);
    [false, true].into_iter().find_map(|with_fillers| {
        let mut asked = Resources::default();
        for Arrival { pod, requests, .. } in arrivals {
            if !is_filler(&pod.spec) && (!with_fillers || pod.spec.never_preempts) {
                asked += requests;
            }
        }
        let mut free = site.allocatable.clone();
        for (_, requests) in site.residents.iter().filter(|(spec, _)| with_fillers || !is_filler(spec)) {
            free -= requests;
        }
        let is_listed = |name: &str| site.allocatable.get(name) > 0 || !hardware::is_served_by_a_class(facts, name);
        let short = asked.iter().find(|(name, amount)| *amount > free.get(name) && is_listed(name));
        short.map(|(name, amount)| format!("{amount} of {name} is promised, and {} is free", free.get(name)))
    })
}
