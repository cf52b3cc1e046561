//! kube-scheduler with its default profile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Name, Nomination, SharedSpec, SpecId, Waiting};
use ebbtide_planner::scheduling::{NodeId, PreFilterState, admits};
use rand::seq::IndexedRandom;
use rustc_hash::{FxHashMap, FxHashSet};

use super::State;
use super::agenda::Event;
use super::pods::PodId;

/// From an event until the scheduler has acted on it.
const REACTION: Duration = Duration::from_millis(50);
/// Below this many nodes, the scheduler looks at all of them.
const MIN_NODES_TO_FIND: usize = 100;

#[derive(Default)]
pub struct Queue {
    /// In the order in which they are tried, each with whether it has been refused.
    waiting: BTreeMap<(Reverse<i32>, PodId), bool>,
    /// Nodes that may have room that they lacked. A pod that was refused can fit nowhere else, unless it has
    /// inter-pod constraints.
    opened: BTreeSet<Name>,
    /// Some waiting pod depends on where other pods are.
    any_inter_pod_constraints: bool,
    nominated: FxHashMap<Name, Vec<PodId>>,
    is_due: bool,
    /// Where the last search of a large cluster stopped.
    next_host: usize,
}

impl State {
    fn wake_scheduler(&mut self) {
        if !std::mem::replace(&mut self.queue.is_due, true) {
            self.plan_event(REACTION, Event::Schedule);
        }
    }

    pub(super) fn enqueue(&mut self, id: PodId) {
        self.queue.waiting.insert((Reverse(self.pods[&id].pod.spec.priority), id), false);
        self.update_pod(id, |_| {});
        self.wake_scheduler();
    }

    pub(super) fn dequeue(&mut self, id: PodId) {
        if let Some(entry) = self.pods.get(&id).filter(|entry| entry.pod.node.is_none()) {
            self.queue.waiting.remove(&(Reverse(entry.pod.spec.priority), id));
            self.set_nomination(id, None);
        }
    }

    /// Something changed on a node that may let a waiting pod in.
    pub(super) fn reconsider(&mut self, node: &Name) {
        if !self.queue.waiting.is_empty() {
            self.queue.opened.insert(node.clone());
            self.wake_scheduler();
        }
    }

    /// A pod was bound, which may satisfy another's affinity or spread.
    pub(super) fn reconsider_inter_pod(&mut self) {
        if self.queue.any_inter_pod_constraints {
            self.wake_scheduler();
        }
    }

    pub(super) fn set_nomination(&mut self, id: PodId, nomination: Option<Nomination>) {
        let Some(pod) = self.pods.get(&id).map(|entry| &entry.pod) else { return };
        if pod.node.is_some() || pod.nomination() == nomination.as_ref() {
            return;
        }
        if let Some(old) = pod.nomination().map(|old| old.node.clone()) {
            self.queue.nominated.entry(old.clone()).or_default().retain(|other| *other != id);
            self.queue.nominated.retain(|_, pods| !pods.is_empty());
            self.reconsider(&old);
        }
        if let Some(new) = &nomination {
            self.queue.nominated.entry(new.node.clone()).or_default().push(id);
        }
        self.update_pod(id, |pod| pod.waiting.get_or_insert_default().nomination = nomination);
    }

    /// Tries every waiting pod once.
    pub(super) fn schedule(&mut self) {
        (self.queue.is_due, self.queue.any_inter_pod_constraints) = (false, false);
        let opened = std::mem::take(&mut self.queue.opened);
        let opened: Vec<NodeId> = opened.iter().filter_map(|name| Some(self.hosts.get(name)?.id)).collect();
        let waiting: Vec<_> = self.queue.waiting.iter().map(|(&(_, id), &refused)| (id, refused)).collect();
        let mut hopeless: FxHashSet<SpecId> = FxHashSet::default();
        for &(id, was_refused) in &waiting {
            let Some(pod) = self.pods.get(&id).map(|entry| &entry.pod).filter(|pod| pod.node.is_none()) else {
                continue;
            };
            let (spec, nominated) = (pod.spec.clone(), pod.nomination().map(|nomination| nomination.node.clone()));
            let spec = self.hosts.as_scheduled(&spec);
            if self.gang_to_start(&spec).is_some() {
                if hopeless.insert(spec.id()) && self.start_gang(&spec, waiting.iter().map(|(id, _)| *id)) {
                    hopeless.remove(&spec.id());
                }
                if self.pods[&id].pod.node.is_some() {
                    continue;
                }
            } else if nominated.is_some() || !hopeless.contains(&spec.id()) {
                let prefiltered = self.hosts.scheduler.pre_filter(&spec);
                let only = (was_refused && !prefiltered.has_inter_pod_constraints()).then_some(opened.as_slice());
                let nominated = nominated.and_then(|node| Some(self.hosts.get(&node)?.id));
                let chosen = nominated.filter(|host| self.has_room(id, &prefiltered, *host));
                if let Some(host) = chosen.or_else(|| self.choose(id, &prefiltered, only)) {
                    self.bind(id, &self.hosts.name(host).clone());
                    continue;
                }
                self.queue.any_inter_pod_constraints |= prefiltered.has_inter_pod_constraints();
                // The real scheduler does not even try a pod again until an event concerns it.
                let concerns = |host: &NodeId| admits(&spec, &self.hosts.scheduler[*host].node).is_ok();
                let was_tried = only.is_none_or(|opened| opened.iter().any(concerns));
                if !was_tried || !self.preempt(id, &spec) {
                    hopeless.insert(spec.id());
                }
            }
            if !was_refused {
                self.refuse(id, &spec);
            }
        }
    }

    fn refuse(&mut self, id: PodId, spec: &SharedSpec) {
        self.queue.waiting.insert((Reverse(spec.priority), id), true);
        self.cluster_changed = true;
        let since = Some(self.now);
        self.update_pod(id, |pod| {
            let nomination = pod.nomination().cloned();
            pod.waiting = Some(Box::new(Waiting { unschedulable: true, since, nomination, ..Waiting::default() }));
        });
    }

    /// Whether the pod fits beside the pods that are nominated for the host and are of no lower priority.
    pub(super) fn has_room(&self, id: PodId, prefiltered: &PreFilterState, host: NodeId) -> bool {
        if !self.hosts.scheduler.fits(prefiltered, host) {
            return false;
        }
        let any = Some(&self.queue.nominated).filter(|all| !all.is_empty());
        let Some(nominated) = any.and_then(|all| all.get(self.hosts.name(host))) else { return true };
        let mut room = self.hosts.scheduler[host].free().clone();
        for other in nominated.iter().filter(|other| **other != id).map(|other| &self.pods[other].pod.spec) {
            if other.priority >= prefiltered.spec().priority {
                room -= &other.requests;
            }
        }
        prefiltered.spec().requests.fits_in(&room)
    }

    pub(super) fn choose(
        &mut self,
        id: PodId,
        prefiltered: &PreFilterState,
        only: Option<&[NodeId]>,
    ) -> Option<NodeId> {
        let hosts = only.unwrap_or(&self.hosts.present);
        let enough = nodes_to_find(self.hosts.present.len());
        let (earlier, later) = hosts.split_at(self.queue.next_host.checked_rem(hosts.len())?);
        let (mut fitting, mut tried) = (Vec::new(), 0);
        for &host in later.iter().chain(earlier) {
            tried += 1;
            if self.has_room(id, prefiltered, host) {
                fitting.push(host);
                if fitting.len() == enough {
                    break;
                }
            }
        }
        self.queue.next_host = earlier.len() + tried;
        let scores = self.hosts.scheduler.scores(prefiltered.spec(), &fitting);
        let top = scores.iter().max()?;
        let best: Vec<NodeId> = fitting.iter().zip(&scores).filter(|(_, s)| *s == top).map(|(id, _)| *id).collect();
        best.choose(&mut self.random).copied()
    }
}

/// How many fitting nodes end the search, by the default of `percentageOfNodesToScore`.
fn nodes_to_find(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(MIN_NODES_TO_FIND)
}
