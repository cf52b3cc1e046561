//! Plays the kubelet for a pod on one of the swarm's nodes: it starts, may finish, and stops when it is deleted.

use std::time::Duration;

use anyhow::Context;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cache::{Entry, Key, node_of, remaining};
use super::server::{Kind, Object, condition, is_ready, now};
use super::{Step, Swarm, node};

const START_AFTER: &str = "swarm.ebbtide.dev/start-after";
const STOP_AFTER: &str = "swarm.ebbtide.dev/stop-after";
const RUN_FOR: &str = "swarm.ebbtide.dev/run-for";

pub async fn step(swarm: &Swarm, entry: &Entry) -> Step {
    let (server, pod) = (&swarm.server, &*entry.object);
    let Some(node) = node_of(pod).and_then(|node| swarm.cache.borrow().get(&Key::node(node))) else {
        return Ok(None);
    };
    if node::is_dead(swarm, &node)? {
        return Ok(None);
    }
    let is_finished = matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if let Some(since) = entry.deleting_since {
        let grace = Duration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs());
        // A wrong annotation must not hold a pod for ever. It is reported while the pod starts.
        let stop = duration(pod, STOP_AFTER).ok().flatten().unwrap_or(swarm.timing.pod_stop).min(grace);
        if !is_finished {
            if let Some(left) = remaining(since, stop) {
                return Ok(Some(left));
            }
            // A Job's controller lets go of a pod only once it has finished.
            server.set_status(Kind::Pod, pod, finished("Failed")).await?;
        }
        server.delete(Kind::Pod, pod).await?;
        return Ok(None);
    }
    if is_finished || !is_ready(&node.object) {
        return Ok(None);
    }
    duration(pod, STOP_AFTER)?;
    let start = duration(pod, START_AFTER)?.unwrap_or(swarm.timing.pod_start);
    let (wait, status) = match (is_ready(pod), duration(pod, RUN_FOR)?) {
        (false, _) => (start, running()),
        (true, Some(run_for)) => (start.saturating_add(run_for), finished("Succeeded")),
        (true, None) => return Ok(None),
    };
    let left = remaining(entry.seen, wait);
    if left.is_none() {
        server.set_status(Kind::Pod, pod, status).await?;
    }
    Ok(left)
}

fn duration(pod: &Object, annotation: &str) -> anyhow::Result<Option<Duration>> {
    let parsed = pod.annotations().get(annotation).map(|text| humantime::parse_duration(text)).transpose();
    parsed.with_context(|| format!("the annotation {annotation} must be a time such as 30s"))
}

fn running() -> Value {
    let conditions = ["Initialized", "ContainersReady", "Ready"].map(|kind| condition(kind, true, ""));
    json!({"phase": "Running", "startTime": now(), "conditions": conditions})
}

fn finished(phase: &str) -> Value {
    let conditions = ["ContainersReady", "Ready"].map(|kind| condition(kind, false, "PodCompleted"));
    json!({"phase": phase, "conditions": conditions})
}
