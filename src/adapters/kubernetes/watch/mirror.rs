//! A live copy of one collection, reduced to what its reader needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::ClusterError;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::follow::name_of;
use super::{Health, Sink, Source, follow};

/// How long a reader waits for the first list, and how long a broken copy is still handed out.
const PATIENCE: Duration = Duration::from_secs(30);

type Objects<T> = Arc<BTreeMap<Name, T>>;
/// From one object's JSON to its key and what is kept of it.
type Reduce<T> = fn(&str) -> serde_json::Result<(Name, T)>;

/// Dropping it stops the watch.
pub struct Mirror<T> {
    plural: String,
    copy: watch::Receiver<Contents<T>>,
    health: Arc<Health>,
    _task: JoinSet<std::convert::Infallible>,
}

struct Contents<T> {
    objects: Objects<T>,
    /// By name, why an object is missing from `objects` or is out of date there.
    unreadable: BTreeMap<String, String>,
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Mirror<T> {
    /// `changed` is notified when the copy has loaded, and whenever some `T` changes.
    pub fn spawn(source: Source, reduce: Reduce<T>, changed: Arc<Notify>) -> Self {
        let (sender, copy) = watch::channel(Contents { objects: Arc::default(), unreadable: BTreeMap::new() });
        let (plural, health) = (source.plural.clone(), Arc::new(Health::default()));
        let mut task = JoinSet::new();
        let mut writer = Writer { copy: sender, reduce, changed, listed: None };
        let pulse = health.clone();
        task.spawn(async move { follow(source, &mut writer, &pulse).await });
        Self { plural, copy, health, _task: task }
    }

    /// The whole collection, by the same pointer for as long as nothing changes. It waits for the first list.
    pub async fn read(&self) -> Result<Objects<T>, ClusterError> {
        let _ = tokio::time::timeout(PATIENCE, self.health.tried()).await;
        let unavailable = |why: &str| ClusterError::Unavailable(format!("cannot list {}: {why}", self.plural));
        if !self.health.is_loaded() || self.health.stale_for() > PATIENCE {
            return Err(self.health.fault().unwrap_or_else(|| unavailable("the server has not answered")));
        }
        let copy = self.copy.borrow();
        match copy.unreadable.first_key_value() {
            Some((name, why)) => Err(unavailable(&format!("{name} cannot be read: {why}"))),
            None => Ok(copy.objects.clone()),
        }
    }
}

struct Writer<T> {
    copy: watch::Sender<Contents<T>>,
    reduce: Reduce<T>,
    changed: Arc<Notify>,
    listed: Option<Listed>,
}

/// What the list that is under way has held so far.
#[derive(Default)]
struct Listed {
    keys: BTreeSet<Name>,
    unreadable: BTreeSet<String>,
}

impl<T: Clone> Writer<T> {
    fn change(&self, change: impl FnOnce(&mut BTreeMap<Name, T>)) {
        self.copy.send_modify(|copy| change(Arc::make_mut(&mut copy.objects)));
        if self.listed.is_none() {
            self.changed.notify_one();
        }
    }

    fn forget_unreadable(&self, json: &str) {
        if !self.copy.borrow().unreadable.is_empty() {
            self.copy.send_modify(|copy| drop(copy.unreadable.remove(&name_of(json))));
        }
    }
}

impl<T: Clone + PartialEq + Send + Sync> Sink for Writer<T> {
    fn begin_list(&mut self) {
        self.listed = Some(Listed::default());
    }

    fn end_list(&mut self) {
        let listed = self.listed.take().unwrap_or_default();
        self.copy.send_modify(|copy| copy.unreadable.retain(|name, _| listed.unreadable.contains(name)));
        if self.copy.borrow().objects.len() > listed.keys.len() {
            self.change(|objects| objects.retain(|key, _| listed.keys.contains(key)));
        }
    }

    fn put(&mut self, json: &str) -> Result<(), String> {
        let (key, value) = (self.reduce)(json).map_err(|error| {
            if let Some(listed) = &mut self.listed {
                listed.unreadable.insert(name_of(json));
            }
            self.copy.send_modify(|copy| drop(copy.unreadable.insert(name_of(json), error.to_string())));
            error.to_string()
        })?;
        if let Some(listed) = &mut self.listed {
            listed.keys.insert(key.clone());
        }
        if self.copy.borrow().objects.get(&key) != Some(&value) {
            self.change(|objects| drop(objects.insert(key, value)));
        }
        self.forget_unreadable(json);
        Ok(())
    }

    fn delete(&mut self, json: &str) -> Result<(), String> {
        let (key, _) = (self.reduce)(json).map_err(|error| error.to_string())?;
        self.change(|objects| drop(objects.remove(&key)));
        self.forget_unreadable(json);
        Ok(())
    }

    fn caught_up(&mut self) {
        self.changed.notify_one();
    }
}
