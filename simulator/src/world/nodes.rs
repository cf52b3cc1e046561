//! Nodes, their kubelets, and the node lifecycle controller.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::snapshot::{Object, ObjectId};
use ebbtide_model::{Effect, Name, Node, Pod, Taint, Time, keys};

use super::agenda::Event;
use super::pods::{PodId, shift};
use super::{DisruptionKind, State};

/// kube-controller-manager's `--node-monitor-grace-period`.
const MISSED_AFTER: Duration = Duration::from_secs(50);
/// How long pods tolerate an unreachable node by default.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(300);

impl State {
    /// Adds a node that belongs to no group, with a uid of the world's. One that is not Ready is dead.
    pub fn add_node(&mut self, node: Node) {
        let (name, ready) = (node.name.clone(), node.ready);
        self.register(node, false);
        if !ready {
            self.kill_node(&name);
        }
    }

    pub(super) fn register(&mut self, mut node: Node, is_paid: bool) {
        self.delete_node(&node.name);
        node.uid = format!("node-{}", self.new_uid()).into();
        node.created = node.created.or(Some(self.now.whole_second()));
        let node = Arc::new(node);
        let limits = self.cluster.volume_limits.get(&node.name).map(|limits| limits.by_driver.clone());
        self.hosts.add(node.clone(), limits.unwrap_or_default(), is_paid);
        self.node_changed(node);
    }

    /// Changes a Node as any writer might, if it exists.
    pub fn update_node(&mut self, name: &Name, change: impl FnOnce(&mut Node)) {
        let Some(host) = self.hosts.get(name) else { return };
        let mut node = Node::clone(&host.node);
        change(&mut node);
        if node != *host.node {
            let node = Arc::new(node);
            self.count_capacity(name, -1);
            self.hosts.update(node.clone());
            self.node_changed(node);
        }
    }

    fn node_changed(&mut self, node: Arc<Node>) {
        let name = node.name.clone();
        self.count_capacity(&name, 1);
        self.publish(Object::Node(node));
        self.cluster_changed = true;
        self.place_daemons(&name);
        self.reconsider(&name);
    }

    fn count_capacity(&mut self, name: &Name, sign: i32) {
        let Some(host) = self.hosts.get(name).filter(|host| host.node.ready) else { return };
        shift(&mut self.gauges.capacity, &host.node.allocatable, sign);
        if !host.is_paid {
            shift(&mut self.gauges.unpaid_capacity, &host.node.allocatable, sign);
        }
    }

    /// Deletes a Node and its pods, and leaves its machine alone. A kubelet does not register twice.
    pub fn delete_node(&mut self, name: &Name) {
        if self.hosts.get(name).is_none() {
            return;
        }
        for id in self.pods_on(name) {
            self.disrupt(id, DisruptionKind::NodeLost, None);
            self.remove_pod(id);
        }
        self.count_capacity(name, -1);
        self.withdraw_devices(name);
        self.hosts.remove(name);
        self.withdraw(&ObjectId::Node(name.clone()));
        self.withdraw(&ObjectId::VolumeLimits(name.clone()));
        self.cluster_changed = true;
        self.reconsider(name);
    }

    /// Stops a node's kubelet. Its machine runs on.
    pub fn kill_node(&mut self, name: &Name) {
        let Some(host) = self.hosts.get_mut(name).filter(|host| host.died.is_none()) else { return };
        host.died = Some(self.now);
        self.plan_event(MISSED_AFTER, Event::NodeMissed(name.clone(), self.now));
    }

    /// Starts a node's kubelet again, unless its machine is going.
    pub fn revive_node(&mut self, name: &Name) {
        if self.is_going(name) || self.hosts.get_mut(name).and_then(|host| host.died.take()).is_none() {
            return;
        }
        self.report_ready(name);
        for id in self.pods_on(name) {
            if self.pods.get(&id).is_some_and(|entry| entry.pod.terminating) {
                self.remove_pod(id);
            } else {
                self.start_pod(id, self.settings.pod_ready);
            }
        }
    }

    pub fn is_alive(&self, node: &Name) -> bool {
        self.hosts.get(node).is_some_and(|host| host.died.is_none())
    }

    /// The scaler is about to remove the node's machine or its Node, and answers for the pods if the kubelet runs.
    pub(super) fn note_destruction(&mut self, name: &Name) {
        if let Some(host) = self.hosts.get_mut(name) {
            host.was_destroyed |= host.died.is_none();
        }
    }

    pub(super) fn finish_boot(&mut self, name: &Name) {
        if let Some(host) = self.hosts.get_mut(name) {
            host.is_booting = false;
            self.report_ready(name);
        }
    }

    fn report_ready(&mut self, name: &Name) {
        if self.hosts.get(name).is_none_or(|host| host.died.is_some() || host.is_booting) {
            return;
        }
        self.note_ready(name);
        let now = self.now;
        self.update_node(name, |node| {
            set_ready(node, true, now);
            node.taints.retain(|taint| taint.key != keys::NOT_READY && taint.key != keys::UNREACHABLE);
        });
    }

    fn is_dead_since(&self, name: &Name, died: Time) -> bool {
        self.hosts.get(name).is_some_and(|host| host.died == Some(died))
    }

    pub(super) fn mark_unreachable(&mut self, name: &Name, died: Time) {
        if !self.is_dead_since(name, died) {
            return;
        }
        let now = self.now;
        self.update_node(name, |node| {
            set_ready(node, false, now);
            node.taints.retain(|taint| taint.key != keys::NOT_READY && taint.key != keys::UNREACHABLE);
            node.taints
                .extend([Effect::NoSchedule, Effect::NoExecute].map(|how| Taint::new(keys::UNREACHABLE, "", how)));
        });
        for id in self.pods_on(name) {
            self.mark_unready(id);
        }
        self.plan_event(GIVEN_UP_AFTER, Event::NodeGivenUp(name.clone(), died));
    }

    pub(super) fn give_up_on(&mut self, name: &Name, died: Time) {
        if !self.is_dead_since(name, died) {
            return;
        }
        for id in self.pods_on(name) {
            if self.pods.get(&id).is_some_and(|entry| entry.pod.must_leave()) {
                self.disrupt(id, DisruptionKind::NodeLost, None);
            }
        }
    }

    fn pods_on(&self, node: &Name) -> Vec<PodId> {
        self.hosts.get(node).map(|host| host.pods.clone()).unwrap_or_default()
    }

    pub(super) fn undrained_pods(&self, node: &Name) -> Vec<Pod> {
        self.cluster.pods_on(node).iter().filter(|pod| pod.must_leave()).cloned().collect()
    }
}

fn set_ready(node: &mut Node, ready: bool, now: Time) {
    if node.ready != ready {
        node.ready = ready;
        node.ready_changed = Some(now.whole_second());
    }
}
