//! What annotations, owners and volumes say about removing a node or evicting a pod.

use ebbtide_model::config::{Config, Evict};
use ebbtide_model::{Effect, LocalVolume, LocalVolumeKind, Node, Pod, Time, keys};

const YES: [&str; 6] = ["true", "t", "yes", "y", "on", "1"];
const ON_COMPLETION: &str = "on-completion";

/// The key of the annotation that pins a node.
pub fn node_pin(node: &Node, now: Time) -> Option<&'static str> {
    let has_expired = matches!(node.ttl(), Some(Ok(end)) if end <= now);
    [keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT, keys::RESERVED]
        .into_iter()
        .find(|key| node.annotations.has(key, "true") && !(*key == keys::RESERVED && has_expired))
}

fn safe_to_evict<'a>(config: &'a Config, pod: &'a Pod) -> impl Iterator<Item = String> + 'a {
    let values = config.pods.safe_to_evict_keys.iter().filter_map(|key| pod.spec.annotations.get(key));
    values.map(|value| value.trim().to_ascii_lowercase())
}

pub fn is_left_to_finish(config: &Config, pod: &Pod) -> bool {
    safe_to_evict(config, pod).any(|value| value == ON_COMPLETION)
}

/// Whether the pod says that it is safe to evict, or is a filler, which is there to be displaced.
pub fn is_expendable(config: &Config, pod: &Pod) -> bool {
    config.pods.is_filler(&pod.spec) || safe_to_evict(config, pod).any(|value| YES.contains(&value.as_str()))
}

pub fn is_pinned(config: &Config, pod: &Pod, now: Time) -> bool {
    let is_undisruptable = pod.spec.annotations.get(keys::DO_NOT_DISRUPT).is_some_and(|value| {
        // Go and humantime agree on these units.
        let is_plain = value.chars().all(|c| c.is_ascii_digit() || "hms".contains(c));
        let period = humantime::parse_duration(value).ok().filter(|period| is_plain && !period.is_zero());
        value == "true" || period.is_some_and(|period| pod.started.is_none_or(|started| now < started + period))
    });
    is_undisruptable || safe_to_evict(config, pod).any(|value| value != ON_COMPLETION && !YES.contains(&value.as_str()))
}

/// Why a pod that no annotation pins must not be evicted all the same.
pub fn blocker(config: &Config, evict: &Evict, pod: &Pod) -> Option<&'static str> {
    let spec = &pod.spec;
    if config.pods.is_filler(spec) || is_left_to_finish(config, pod) {
        return None;
    }
    if config.pods.unmodelled(spec).is_some() {
        return Some("is not modelled");
    }
    if is_expendable(config, pod) {
        return None;
    }
    let expendable = spec.annotations.get(keys::SAFE_LOCAL_VOLUMES).map_or("", |names| names);
    let would_be_lost = |volume: &LocalVolume| {
        let is_allowed = if volume.kind == LocalVolumeKind::EmptyDir { evict.empty_dir } else { evict.host_path };
        !is_allowed && !expendable.split(',').any(|name| volume.name == name.trim())
    };
    let tolerates_drain = spec.tolerations.iter().any(|toleration| {
        toleration.value.is_none()
            && toleration.key.as_ref().is_none_or(|key| *key == config.drain_taint)
            && toleration.effect.is_none_or(|effect| effect == Effect::NoSchedule)
    });
    if spec.owner.is_none() && !evict.bare_pods {
        Some("has no controller")
    } else if spec.local_volumes.iter().any(would_be_lost) {
        Some("has local storage")
    } else if tolerates_drain && spec.owner.is_some() {
        Some("tolerates the drain")
    } else {
        None
    }
}
