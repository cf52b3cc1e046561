//! The blockers that follow from a node's annotations and from its pods.

use ebbtide_model::config::{Config, Pool};
use ebbtide_model::keys::{FALSE, TRUE, is_one_of};
use ebbtide_model::{Effect, LocalVolume, LocalVolumeKind, Name, Node, Pod, PodSpec, Taint, Time, keys};

use crate::KeepReason;
use crate::decisions::Kept;

const ON_COMPLETION: &str = "on-completion";

/// What keeps a node that is about to be drained, judged from the node and its pods alone.
pub fn pins(config: &Config, pool: &Pool, node: &Node, pods: &[Pod], now: Time) -> Option<String> {
    let blockers = PodBlockers::new(config, pool, now);
    let kept = blockers.explicit(node, pods, &mut |_| {}).or_else(|| blockers.implicit(pods));
    kept.or_else(|| blockers.finishing(pods)).map(|kept| kept.detail.to_string())
}

/// Like [`pins`], for a dead node. Its pods are lost already, so only explicit annotations count.
pub fn pins_of_the_dead(config: &Config, pool: &Pool, node: &Node, pods: &[Pod], now: Time) -> Option<String> {
    PodBlockers::new(config, pool, now).explicit(node, pods, &mut |_| {}).map(|kept| kept.detail.to_string())
}

pub struct PodBlockers<'a> {
    config: &'a Config,
    pool: &'a Pool,
    drain_taint: Taint,
    now: Time,
}

impl<'a> PodBlockers<'a> {
    pub fn new(config: &'a Config, pool: &'a Pool, now: Time) -> Self {
        Self { config, pool, drain_taint: Taint::new(config.drain_taint.clone(), "0", Effect::NoSchedule), now }
    }

    /// An annotation on the node or a pod that forbids removal, even of a dead node. `wake` is called with the time at
    /// which a pin expires.
    pub fn explicit(&self, node: &Node, pods: &[Pod], wake: &mut impl FnMut(Time)) -> Option<Kept> {
        if let Some(why) = node.annotations.get(keys::UNREADABLE) {
            return Some(Kept::new(KeepReason::NodePinned, format!("it was read only in part: {why}")));
        }
        let is_set = |key: &&str| node.annotations.get(key).is_some_and(|value| is_one_of(value, &TRUE));
        if let Some(key) = [keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT].into_iter().find(is_set) {
            return Some(Kept::new(KeepReason::NodePinned, format!("it has {key}=true")));
        }
        if is_set(&keys::RESERVED) {
            match node.ttl() {
                Some(Ok(end)) if end <= self.now => {}
                Some(Ok(end)) => {
                    wake(end);
                    return Some(Kept::new(KeepReason::Reserved, format!("it is reserved until {end}")));
                }
                Some(Err(error)) => {
                    return Some(Kept::new(KeepReason::Reserved, format!("its {}: {error}", keys::WORKER_TTL)));
                }
                None => {
                    return Some(Kept::new(
                        KeepReason::Reserved,
                        format!("it is reserved, with no {}", keys::WORKER_TTL),
                    ));
                }
            }
        }
        // On an unready node no kubelet finishes a terminating pod, so the pod would pin the node for ever and keep its
        // own replacement waiting. So would a DaemonSet pod, since nothing deletes one from an unreachable node.
        let is_left_over = |pod: &Pod| (pod.terminating || !pod.must_leave()) && !node.ready;
        pods.iter().filter(|pod| pod.occupies() && !pod.spec.annotations.is_empty() && !is_left_over(pod)).find_map(
            |pod| {
                let pin = self.pin(pod, wake)?;
                Some(Kept::new(KeepReason::PodPinned, format!("{} has {pin}", pod.key())))
            },
        )
    }

    fn pin(&self, pod: &Pod, wake: &mut impl FnMut(Time)) -> Option<String> {
        let forbids = |(_, value): &(&Name, &Name)| !is_one_of(value, &TRUE) && !is_one_of(value, &[ON_COMPLETION]);
        if let Some((key, value)) = self.config.pods.safe_to_evict(&pod.spec).find(forbids) {
            let unread = if is_one_of(value, &FALSE) { "" } else { ", which is neither true nor false" };
            return Some(format!("{key}={value:.40}{unread}"));
        }
        let value = pod.spec.annotations.get(keys::DO_NOT_DISRUPT)?;
        let is_on = match (humantime::parse_duration(value), pod.started) {
            _ if is_one_of(value, &TRUE) => true,
            (Ok(duration), Some(started)) => {
                wake(started + duration);
                self.now < started + duration
            }
            (Ok(duration), None) => !duration.is_zero(),
            (Err(_), _) => false,
        };
        is_on.then(|| format!("{}={value:.40}", keys::DO_NOT_DISRUPT))
    }

    /// Whether the pod is left to finish. Only a forced removal evicts such a pod.
    pub fn is_finishing(&self, pod: &PodSpec) -> bool {
        self.config.pods.safe_to_evict(pod).any(|(_, value)| is_one_of(value, &[ON_COMPLETION]))
            || pod.annotations.contains(keys::CLUSTER_API_DRAIN)
            || pod.runs_to_completion && !self.pool.scale_down.evict.jobs && !self.config.pods.is_safe_to_evict(pod)
    }

    /// Keeps a node with a pod that is left to finish. A passive drain waits for every pod anyway, and is not blocked.
    pub fn finishing(&self, pods: &[Pod]) -> Option<Kept> {
        let mut left = pods.iter().filter(|pod| pod.must_leave() && !pod.terminating && !self.pool.drain.passive);
        let pod = left.find(|pod| self.is_finishing(&pod.spec))?;
        Some(Kept::new(KeepReason::PodFinishing, format!("{} runs to completion, and is left to finish", pod.key())))
    }

    /// Keeps a node with a pod that is unsafe to move: not modelled, bare, with local storage, or tolerating the drain
    /// taint. Bare pods and local storage do not block a passive drain, which evicts nothing.
    pub fn implicit(&self, pods: &[Pod]) -> Option<Kept> {
        pods.iter().filter(|pod| pod.must_leave() && !pod.terminating).find_map(|pod| {
            let (reason, what) = self.risk(&pod.spec)?;
            Some(Kept::new(reason, format!("{} {what}", pod.key())))
        })
    }

    fn risk(&self, pod: &PodSpec) -> Option<(KeepReason, String)> {
        if let Some(unmodelled) = self.config.pods.unmodelled(pod) {
            return Some((KeepReason::NotModelled, unmodelled.to_string()));
        }
        let evicts = !self.pool.drain.passive;
        if self.config.pods.is_safe_to_evict(pod) || evicts && self.is_finishing(pod) {
            return None;
        }
        if evicts && pod.owner.is_none() && !self.pool.scale_down.evict.bare_pods {
            return Some((KeepReason::BarePod, "has no controller".into()));
        }
        if let Some(volume) = pod.local_volumes.iter().find(|volume| evicts && !self.may_lose(pod, volume)) {
            return Some((KeepReason::LocalStorage, format!("has the {} volume {}", volume.kind, volume.name)));
        }
        (self.drain_taint.is_tolerated_by(&pod.tolerations))
            .then(|| (KeepReason::ToleratesDrain, format!("tolerates {}, and would come back", self.drain_taint.key)))
    }

    fn may_lose(&self, pod: &PodSpec, volume: &LocalVolume) -> bool {
        let evict = &self.pool.scale_down.evict;
        let named = pod.annotations.get(keys::SAFE_LOCAL_VOLUMES);
        named.is_some_and(|names| names.split(',').any(|name| volume.name == name.trim()))
            || match volume.kind {
                LocalVolumeKind::EmptyDir => evict.empty_dir,
                LocalVolumeKind::HostPath => evict.host_path,
            }
    }
}
