//! Keeps the Cluster API objects of one namespace current.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::core::{ApiResource, DynamicResourceScope, GroupVersionKind, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Management;
use super::family::Objects;
use super::objects::{GROUP, Kind, Member, Object, Scalable};
use crate::model::Name;
use crate::provider::ProviderError;
use crate::provider::shared::kubernetes::classify;
use crate::provider::shared::lock;

const FIRST_LOAD_DEADLINE: Duration = Duration::from_secs(30);
/// How long what we last saw still counts once a watch has broken.
const LONGEST_BREAK: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Seen {
    pub objects: Objects,
    /// It rises whenever `objects` changes.
    pub revision: u64,
    health: [Health; 3],
}

#[derive(Default)]
struct Health {
    is_loaded: bool,
    broken: Option<(Instant, ProviderError)>,
}

impl Seen {
    fn failure(&self) -> Option<ProviderError> {
        self.health.iter().find_map(|health| {
            let (since, error) = health.broken.as_ref()?;
            (!health.is_loaded || since.elapsed() > LONGEST_BREAK).then(|| error.clone())
        })
    }

    fn is_loaded(&self) -> bool {
        self.health.iter().all(|health| health.is_loaded)
    }
}

#[derive(Default)]
pub struct Watches {
    pub seen: watch::Sender<Seen>,
    pub changed: Arc<Notify>,
    tasks: Mutex<JoinSet<()>>,
}

impl Watches {
    /// Starts the watches if need be, and succeeds once `seen` is whole and current.
    pub async fn ready(&self, management: &Arc<Management>) -> Result<(), ProviderError> {
        self.start(management);
        let mut seen = self.seen.subscribe();
        let answered = seen.wait_for(|seen| seen.is_loaded() || seen.failure().is_some());
        match tokio::time::timeout(FIRST_LOAD_DEADLINE, answered).await {
            Ok(Ok(seen)) => seen.failure().map_or(Ok(()), Err),
            _ => Err(ProviderError::Unavailable("the Machines are still being loaded".into())),
        }
    }

    fn start(&self, management: &Arc<Management>) {
        let mut tasks = lock(&self.tasks);
        if tasks.is_empty() {
            for kind in Kind::ALL {
                let (management, seen, changed) = (management.clone(), self.seen.clone(), self.changed.clone());
                tasks.spawn(Follower { kind, management, seen, changed }.run());
            }
        }
    }
}

struct Follower {
    kind: Kind,
    management: Arc<Management>,
    seen: watch::Sender<Seen>,
    changed: Arc<Notify>,
}

impl Follower {
    /// Starts afresh after any error, since only a finished list proves that a quiet watch works again.
    async fn run(self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let started = Instant::now();
            let error = self.follow().await;
            tracing::debug!(kind = %self.kind, %error, "a Cluster API watch broke");
            self.management.forget_version();
            self.seen.send_modify(|seen| {
                let broken = &mut seen.health[self.kind as usize].broken;
                *broken = Some((broken.as_ref().map_or_else(Instant::now, |(since, _)| *since), error));
            });
            pause = if started.elapsed() > LONGEST_BREAK { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            tokio::time::sleep(pause).await;
        }
    }

    async fn follow(&self) -> ProviderError {
        let api = match self.api().await {
            Ok(api) => api,
            Err(error) => return error,
        };
        let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
        let mut listed = Objects::default();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed = Objects::default(),
                Ok(Event::InitApply(it)) => drop(listed.apply(self.kind, it.object)),
                Ok(Event::InitDone) => self.update(|seen| {
                    seen.health[self.kind as usize] = Health { is_loaded: true, broken: None };
                    seen.objects.replace(self.kind, std::mem::take(&mut listed));
                    true
                }),
                Ok(Event::Apply(it)) => self.update(|seen| seen.objects.apply(self.kind, it.object)),
                Ok(Event::Delete(it)) => self.update(|seen| seen.objects.delete(self.kind, &it.object.metadata.name)),
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => return classify(&error),
                Err(error) => return ProviderError::Unavailable(error.to_string()),
            }
        }
        ProviderError::Unavailable("the watch ended".into())
    }

    async fn api(&self) -> Result<kube::Api<Watched>, ProviderError> {
        let kind = GroupVersionKind::gvk(GROUP, self.management.version().await?, &self.kind.to_string());
        let resource = ApiResource::from_gvk_with_plural(&kind, self.kind.plural());
        Ok(kube::Api::namespaced_with(self.management.api.client().await?, &self.management.namespace, &resource))
    }

    fn update(&self, change: impl FnOnce(&mut Seen) -> bool) {
        let has_changed = self.seen.send_if_modified(|seen| {
            let has_changed = change(seen);
            seen.revision += u64::from(has_changed);
            has_changed
        });
        if has_changed {
            self.changed.notify_one();
        }
    }
}

impl Objects {
    /// Returns whether anything that we keep has changed.
    pub fn apply(&mut self, kind: Kind, object: Object) -> bool {
        fn put<T: PartialEq>(map: &mut BTreeMap<Name, T>, name: Name, value: T) -> bool {
            let is_new = map.get(&name) != Some(&value);
            map.insert(name, value);
            is_new
        }
        let name = object.metadata.name.clone();
        match kind {
            Kind::MachineDeployment => put(&mut self.deployments, name, Scalable::new(kind, object)),
            Kind::MachineSet => put(&mut self.sets, name, Scalable::new(kind, object)),
            Kind::Machine => put(&mut self.machines, name, Member::new(object)),
        }
    }

    fn delete(&mut self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::MachineDeployment => self.deployments.remove(name).is_some(),
            Kind::MachineSet => self.sets.remove(name).is_some(),
            Kind::Machine => self.machines.remove(name).is_some(),
        }
    }

    fn replace(&mut self, kind: Kind, listed: Self) {
        match kind {
            Kind::MachineDeployment => self.deployments = listed.deployments,
            Kind::MachineSet => self.sets = listed.sets,
            Kind::Machine => self.machines = listed.machines,
        }
    }
}

/// An object in the form that kube's watcher needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
struct Watched {
    meta: ObjectMeta,
    object: Object,
}

impl From<Object> for Watched {
    fn from(object: Object) -> Self {
        let resource_version = Some(object.metadata.resource_version.clone());
        Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, object }
    }
}

impl kube::Resource for Watched {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
