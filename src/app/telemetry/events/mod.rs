//! Kubernetes Events with the plan's reasons, each told once and at a bounded rate.

mod notice;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_adapters::kubernetes::{CONFIG_RECORD, call};
use ebbtide_controller::{LoopEvent, Observer, PassReport, Setup};
use ebbtide_model::Time;
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::ClusterState;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use self::notice::{Notice, Scene, Subject, Topic};
use super::lock;

/// The API server forgets an Event after an hour, so what still holds is told again before that.
const REPEAT_AFTER: Duration = Duration::from_secs(50 * 60);
const GAP: Duration = Duration::from_millis(500);
/// This many may go with no gap, after a quiet spell.
const BURST: u32 = 25;
/// Past this, the oldest steps go untold. The log has them all.
const MOST_STEPS: usize = 500;
const LONGEST_NOTE: usize = 1024;

pub struct Events {
    client: Client,
    instance: String,
    setup: watch::Receiver<Arc<Setup>>,
    backlog: Mutex<Backlog>,
    added: Notify,
}

#[derive(Default)]
struct Backlog {
    /// Of the last plan, for the UIDs without which `kubectl describe` shows no Event.
    cluster: Arc<ClusterState>,
    steps: VecDeque<Notice>,
    /// Each plan replaces these, so that nothing is told that has stopped being true.
    standing: VecDeque<Notice>,
    told: FxHashMap<Topic, Instant>,
}

impl Backlog {
    fn next(&mut self) -> Option<Notice> {
        self.steps.pop_front().or_else(|| {
            let notice = self.standing.pop_front()?;
            self.told.insert(notice.topic.clone(), Instant::now());
            Some(notice)
        })
    }
}

/// When the Events posted so far would have ended, had each waited its gap.
struct Pace(Instant);

impl Pace {
    async fn wait(&self) {
        sleep(self.0.saturating_duration_since(Instant::now() + GAP * (BURST - 1))).await;
    }

    fn spend(&mut self) {
        self.0 = self.0.max(Instant::now()) + GAP;
    }
}

impl Events {
    pub fn new(client: Client, instance: String, setup: watch::Receiver<Arc<Setup>>) -> Self {
        Self { client, instance, setup, backlog: Mutex::default(), added: Notify::new() }
    }

    /// Posts Events for as long as it is polled.
    pub async fn publish(&self) -> Infallible {
        let (mut pace, mut is_failing) = (Pace(Instant::now()), false);
        loop {
            pace.wait().await;
            let next = lock(&self.backlog).next();
            let Some(notice) = next else {
                self.added.notified().await;
                continue;
            };
            pace.spend();
            let outcome = self.post(notice).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| !is_failing) {
                tracing::warn!(error = error.to_string(), "Events are being lost");
            }
            is_failing = outcome.is_err();
        }
    }

    pub fn config_refused(&self, file: &str, problem: &str) {
        let namespace = Some(self.setup.borrow().config.state_namespace.clone());
        let subject = Subject { kind: "ConfigMap", namespace, name: CONFIG_RECORD.into(), uid: None };
        let topic = Topic { subject, event: "ConfigRefused", cause: file.into() };
        lock(&self.backlog).steps.push_back(Notice { topic, is_warning: true, detail: problem.into() });
        self.added.notify_one();
    }

    /// Posts one last burst.
    pub async fn flush(&self) {
        for _ in 0..BURST {
            let next = lock(&self.backlog).next();
            let Some(notice) = next else { return };
            if self.post(notice).await.is_err() {
                return;
            }
        }
    }

    async fn post(
        &self,
        Notice { topic: Topic { subject, event, cause }, is_warning, detail }: Notice,
    ) -> Result<(), ClusterError> {
        let mut note = if detail.is_empty() { cause.to_string() } else { format!("{cause}: {detail}") };
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let api = Api::<Event>::namespaced(self.client.clone(), subject.namespace.as_deref().unwrap_or("default"));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("ebbtide-".to_owned()), ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some(subject.kind.to_owned()),
                namespace: subject.namespace.map(|namespace| namespace.to_string()),
                name: Some(subject.name.to_string()),
                uid: subject.uid.map(|uid| uid.to_string()),
                ..ObjectReference::default()
            }),
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
            action: Some("Autoscaling".to_owned()),
            reason: Some(event.to_owned()),
            note: Some(note),
            reporting_controller: Some("ebbtide".to_owned()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        call("create", "an Event", api.create(&PostParams::default(), &event)).await.map(drop)
    }
}

impl Observer for Events {
    fn planned(&self, pass: &PassReport<'_>) {
        let cluster = &pass.input.snapshot.cluster;
        let scene = Scene { config: pass.input.config, cluster };
        let mut backlog = lock(&self.backlog);
        backlog.told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        backlog.standing = scene.standing(&pass.outcome.plan, &|topic| backlog.told.contains_key(topic)).into();
        backlog.cluster = cluster.clone();
        self.added.notify_one();
    }

    fn happened(&self, _at: Time, what: &LoopEvent) {
        let config = self.setup.borrow().config.clone();
        let mut backlog = lock(&self.backlog);
        let Some(notice) = (Scene { config: &config, cluster: &backlog.cluster }).of_step(what) else {
            return;
        };
        // These are retried, and would be told at every try.
        if matches!(what, LoopEvent::Failed { .. } | LoopEvent::EvictionRefused { .. }) {
            if backlog.told.contains_key(&notice.topic) {
                return;
            }
            backlog.told.insert(notice.topic.clone(), Instant::now());
        }
        if backlog.steps.len() == MOST_STEPS {
            backlog.steps.pop_front();
        }
        backlog.steps.push_back(notice);
        self.added.notify_one();
    }
}
