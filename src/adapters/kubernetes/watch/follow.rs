//! List, watch, and list again when the server has forgotten our place.

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ebbtide_model::cluster::ClusterError;
use futures::AsyncBufReadExt;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::health::{LONGEST_SILENCE, WATCH_SPAN};
use super::{Health, Source};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// A server refuses a watch by accepting it and sending an error, so a new one counts only once it has lasted.
const PROBATION: Duration = Duration::from_secs(1);

/// Keeps a copy of a collection. A list updates the copy in place, so that it is never emptied or held twice.
pub trait Sink: Send {
    /// The objects put from now until `end_list` are all that there are. The list may fail and begin again.
    fn begin_list(&mut self);
    fn end_list(&mut self);
    fn put(&mut self, json: &str) -> Result<(), String>;
    /// A failure leads to a new list, since the object would otherwise stay for ever.
    fn delete(&mut self, json: &str) -> Result<(), String>;
    /// The copy is whole and current, for the first time or after a fault.
    fn caught_up(&mut self);
}

pub async fn follow(source: Source, sink: &mut dyn Sink, health: &Health) -> Infallible {
    let mut follower = Follower { source, sink, health, version: None };
    // Jitter adds up to as much again to each wait.
    let policy = ExponentialBuilder::new().with_min_delay(FIRST_RETRY / 2).with_max_delay(LAST_RETRY / 2).with_jitter();
    let policy = policy.without_max_times();
    let mut waits = policy.build();
    loop {
        let began = Instant::now();
        let outcome = follower.step().await;
        if began.elapsed() > LAST_RETRY {
            waits = policy.build();
        }
        if let Err(fault) = outcome {
            let message = fault.to_string();
            if health.failed(fault) {
                tracing::warn!(error = message, "a watch is broken, and will be retried");
            }
            sleep(waits.next().unwrap_or(LAST_RETRY)).await;
        }
    }
}

struct Follower<'a> {
    source: Source,
    sink: &'a mut dyn Sink,
    health: &'a Health,
    /// Where to watch from. `None` calls for a list.
    version: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    change: Change,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Default, Deserialize)]
struct Header {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

impl Follower<'_> {
    async fn step(&mut self) -> Result<(), ClusterError> {
        match self.version.clone() {
            None => self.list().await,
            Some(version) => self.watch(&version).await,
        }
    }

    async fn list(&mut self) -> Result<(), ClusterError> {
        let Self { source, sink, .. } = self;
        sink.begin_list();
        let version = source.list(&mut |json| report_unreadable(source, json, sink.put(json))).await?;
        sink.end_list();
        self.version = Some(version);
        self.heard();
        Ok(())
    }

    async fn watch(&mut self, version: &str) -> Result<(), ClusterError> {
        let mut stream = Box::pin(self.source.watch(version, WATCH_SPAN).await?);
        let mut line = Vec::new();
        let mut proven = false;
        loop {
            let patience = if proven { LONGEST_SILENCE } else { PROBATION };
            let read = timeout(patience, stream.read_until(b'\n', &mut line)).await;
            if proven && read.is_ok() {
                // Even a connection that breaks was good until now.
                self.heard();
            }
            match read {
                Err(_) if proven => return Err(self.source.fault("watch", "the connection went silent")),
                Err(_) => {}
                Ok(Err(error)) => return Err(self.source.fault("watch", error)),
                Ok(Ok(_)) if proven && line.is_empty() => return Ok(()),
                Ok(Ok(_)) if !line.ends_with(b"\n") => return Err(self.source.fault("watch", "the server hung up")),
                Ok(Ok(_)) => self.apply(&std::mem::take(&mut line))?,
            }
            if !std::mem::replace(&mut proven, true) {
                self.heard();
            }
        }
    }

    fn apply(&mut self, line: &[u8]) -> Result<(), ClusterError> {
        // Any way out but the last loses our place: after an error or a garbled line only a list is sure to be right.
        self.version = None;
        let garbled = |error| self.source.fault("watch", error);
        let event: Event = serde_json::from_slice(line).map_err(garbled)?;
        let json = event.object.get();
        let applied = match event.change {
            Change::Added | Change::Modified => self.sink.put(json),
            Change::Deleted => {
                let deleted = self.sink.delete(json);
                deleted.map_err(|error| self.source.fault("watch", format!("{}: {error}", name_of(json))))?;
                Ok(())
            }
            Change::Bookmark => Ok(()),
            Change::Error => {
                let status: Status = serde_json::from_str(json).map_err(garbled)?;
                return Err(self.source.fault("watch", status.message));
            }
        };
        report_unreadable(&self.source, json, applied);
        self.version = Some(serde_json::from_str::<Header>(json).map_err(garbled)?.metadata.resource_version);
        Ok(())
    }

    fn heard(&mut self) {
        let was_broken = self.health.fault().is_some();
        if self.health.heard() {
            self.sink.caught_up();
        }
        if was_broken {
            tracing::info!(kind = self.source.plural, "a watch is up again");
        }
    }
}

fn report_unreadable(source: &Source, json: &str, outcome: Result<(), String>) {
    if let Err(error) = outcome {
        tracing::warn!(kind = source.plural, object = name_of(json), error, "an object cannot be read");
    }
}

/// `namespace/name`, or only the name.
pub fn name_of(json: &str) -> String {
    let Metadata { namespace, name, .. } = serde_json::from_str::<Header>(json).unwrap_or_default().metadata;
    if namespace.is_empty() { name } else { format!("{namespace}/{name}") }
}
