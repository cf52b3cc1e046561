//! One `ClusterState`, kept current by a watch on each kind.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::cluster::{ClusterError, View};
use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};
use ebbtide_model::{GangApi, Pod};
use kube::Client;
use rustc_hash::FxHashSet;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, SetOnce};
use tokio::task::JoinSet;

use super::kinds::{KINDS, OPTIONAL_KINDS, paths, source};
use super::watch::{Health, Sink, Source, follow, follow_if_possible, name_of};

/// After this many changes, the names and specs that nothing uses any more are let go.
const CHANGES_BETWEEN_SWEEPS: u32 = 10_000;

/// All watches run on this one thread. The system's allocator keeps a heap for each thread, and memory that is freed
/// in one heap is of no use in another. Watches that wandered among threads would in time fill each with a cluster.
static WATCH_THREAD: LazyLock<Runtime> = LazyLock::new(|| {
    let built = Builder::new_multi_thread().worker_threads(1).thread_name("watches").enable_all().build();
    built.expect("a thread for the watches can be started")
});

/// Dropping it stops the watches.
pub(super) struct LiveView {
    shared: Arc<Shared>,
    health: Vec<Arc<Health>>,
    _tasks: JoinSet<Infallible>,
}

struct Shared {
    store: Mutex<Store>,
    changed: Notify,
    /// For each optional kind, why it could not be listed. A view that lacked them at first would call off migrations and surges.
    tried: [SetOnce<Option<ClusterError>>; OPTIONAL_KINDS.len()],
}

struct Store {
    state: ClusterState,
    /// What `view` last handed out, if nothing has changed since.
    published: Option<Arc<ClusterState>>,
    reducer: Reducer,
    changes: u32,
}

impl LiveView {
    pub fn start(client: &Client, reducer: Reducer) -> Self {
        let shared = Shared::new(reducer);
        let (mut tasks, _spawns_there) = (JoinSet::new(), WATCH_THREAD.enter());
        let health = KINDS.map(|kind| {
            let health = Arc::new(Health::default());
            let (source, pulse, mut writer) = (source(client, kind), health.clone(), Writer::new(kind, &shared));
            tasks.spawn(async move { follow(source, &mut writer, &pulse).await });
            health
        });
        for (at, (kind, without)) in OPTIONAL_KINDS.into_iter().enumerate() {
            let versions = paths(kind).iter().map(|path| Source::new(client, *path)).collect();
            let (mut writer, own) = (Writer::new(kind, &shared), shared.clone());
            let tried = move |error| {
                let _ = own.tried[at].set(error);
                own.changed.notify_one();
            };
            tasks.spawn(async move { follow_if_possible(versions, &mut writer, without, tried).await });
        }
        let own = shared.clone();
        tasks.spawn(async move {
            own.note_unread_kinds().await;
            std::future::pending().await
        });
        Self { shared, health: health.into(), _tasks: tasks }
    }

    pub fn view(&self) -> Option<View> {
        let stale_for = self.stale_for()?;
        Some(View { state: self.shared.lock().publish(), stale_for })
    }

    /// `None` until every kind has loaded.
    pub fn stale_for(&self) -> Option<std::time::Duration> {
        let loaded =
            self.health.iter().all(|health| health.is_loaded()) && self.shared.tried.iter().all(SetOnce::initialized);
        self.health.iter().map(|health| health.stale_for()).max().filter(|_| loaded)
    }

    pub async fn changed(&self) {
        loop {
            self.shared.changed.notified().await;
            if self.stale_for().is_some() {
                return;
            }
        }
    }

    pub async fn first_load(&self) -> Result<(), ClusterError> {
        for health in &self.health {
            health.tried().await;
            if let Some(fault) = health.fault().filter(|_| !health.is_loaded()) {
                return Err(fault);
            }
        }
        for tried in &self.shared.tried {
            tried.wait().await;
        }
        Ok(())
    }
}

impl Shared {
    fn new(reducer: Reducer) -> Arc<Self> {
        let store = Store { state: ClusterState::default(), published: None, reducer, changes: 0 };
        Arc::new(Self { store: Mutex::new(store), changed: Notify::new(), tried: Default::default() })
    }

    async fn note_unread_kinds(&self) {
        let (mut not_served, mut refused) = (Vec::new(), Vec::new());
        for ((kind, _), tried) in OPTIONAL_KINDS.iter().zip(&self.tried).filter(|((_, without), _)| without.is_none()) {
            match tried.wait().await {
                Some(ClusterError::NotFound(_)) => not_served.push(kind.to_string()),
                Some(_) => refused.push(kind.to_string()),
                None => {}
            }
        }
        if not_served.len() + refused.len() > 0 {
            let (not_served, refused) = (not_served.join(","), refused.join(","));
            tracing::info!(
                not_served,
                refused,
                "ebbtide works without these optional kinds, and reads each once it can"
            );
        }
    }

    fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    fn publish(&mut self) -> Arc<ClusterState> {
        self.published.get_or_insert_with(|| Arc::new(self.state.clone())).clone()
    }

    fn note_change(&mut self, changed: bool) -> bool {
        if changed {
            self.published = None;
        }
        changed
    }

    /// A first list leaves nothing to let go, so only watches and relists count.
    fn sweep_now_and_then(&mut self) {
        self.changes += 1;
        if self.changes >= CHANGES_BETWEEN_SWEEPS {
            self.changes = 0;
            self.reducer.drop_unshared();
        }
    }

    /// Adds or replaces an object. Says whether that changed anything, and whether the loop should hear of it at once.
    fn upsert(&mut self, object: Object) -> (bool, bool) {
        let (is_urgent, ended_on) = match &object {
            Object::Pod(pod) => {
                let was_refused = || self.state.unbound_pods.get(&pod.key()).is_some_and(Pod::is_unschedulable);
                (pod.is_unschedulable() && !was_refused(), pod.node.clone().filter(|_| !pod.occupies()))
            }
            other => (is_urgent(&other.id()), None),
        };
        let changed = self.state.upsert(object);
        (self.note_change(changed), is_urgent || ended_on.is_some_and(|node| self.state.is_drained(&node)))
    }
}

/// Writes one kind into the store.
struct Writer {
    kind: Kind,
    shared: Arc<Shared>,
    list: Option<List>,
}

enum List {
    /// The store held nothing of this kind, so there is nothing to sweep.
    First,
    /// Digests of the ids listed so far: a tenth of the size of the ids.
    Again(RandomState, FxHashSet<u64>),
}

impl Writer {
    fn new(kind: Kind, shared: &Arc<Shared>) -> Self {
        Self { kind, shared: shared.clone(), list: None }
    }
}

impl Sink for Writer {
    fn begin_list(&mut self) {
        let is_empty = ids(&self.shared.lock().state, self.kind).next().is_none();
        self.list = Some(if is_empty { List::First } else { List::Again(RandomState::new(), FxHashSet::default()) });
    }

    fn end_list(&mut self) {
        if let Some(List::Again(digest, listed)) = self.list.take() {
            let mut store = self.shared.lock();
            let gone: Vec<_> =
                ids(&store.state, self.kind).filter(|id| !listed.contains(&digest.hash_one(id))).collect();
            for id in &gone {
                store.state.remove(id);
            }
            store.note_change(!gone.is_empty());
            store.reducer.drop_unshared();
        }
    }

    fn put(&mut self, json: &str) -> Result<(), String> {
        let mut store = self.shared.lock();
        let reduced = store.reducer.reduce_json(self.kind, "", json).map_err(|error| error.to_string())?;
        match &mut self.list {
            Some(List::Again(digest, listed)) => drop(listed.insert(digest.hash_one(reduced.object.id()))),
            Some(List::First) => {}
            None => store.sweep_now_and_then(),
        }
        let (changed, is_urgent) = store.upsert(reduced.object);
        if changed && is_urgent && self.list.is_none() {
            self.shared.changed.notify_one();
        }
        drop(store);
        if let Some(parse_warning) = reduced.parse_warning.filter(|_| changed) {
            tracing::warn!(kind = %self.kind, object = name_of(json), parse_warning, "an object is odd, so it keeps nodes");
        }
        Ok(())
    }

    fn delete(&mut self, json: &str) -> Result<(), String> {
        let mut store = self.shared.lock();
        let id = store.reducer.reduce_json(self.kind, "", json).map_err(|error| error.to_string())?.object.id();
        let changed = store.state.remove(&id);
        let is_urgent = match &id {
            ObjectId::Pod { node: Some(node), .. } => store.state.is_drained(node),
            other => is_urgent(other),
        };
        if store.note_change(changed) && is_urgent {
            self.shared.changed.notify_one();
        }
        store.sweep_now_and_then();
        Ok(())
    }

    fn caught_up(&mut self) {
        self.shared.changed.notify_one();
    }
}

/// Whether the loop should hear at once of any change to this object.
fn is_urgent(id: &ObjectId) -> bool {
    use ObjectId::*;
    matches!(id, Node(_) | Migration(_) | DeviceSlice(_) | ProvisioningRequest(_) | CapacityBuffer(_))
}

fn ids(state: &ClusterState, kind: Kind) -> Box<dyn Iterator<Item = ObjectId> + '_> {
    let gangs = |api: GangApi| {
        Box::new(state.pod_groups.keys().filter(move |key| key.0 == api).cloned().map(ObjectId::PodGroup))
    };
    match kind {
        Kind::Node => Box::new(state.nodes.keys().cloned().map(ObjectId::Node)),
        Kind::Pod => Box::new(state.pods().map(|pod| ObjectId::Pod { key: pod.key(), node: pod.node.clone() })),
        Kind::DaemonSet => Box::new(state.daemon_sets.keys().cloned().map(ObjectId::DaemonSet)),
        Kind::Deployment => Box::new(state.deployments.keys().cloned().map(ObjectId::Deployment)),
        Kind::PodDisruptionBudget => Box::new(state.budgets.keys().cloned().map(ObjectId::Budget)),
        Kind::Namespace => Box::new(state.namespaces.keys().cloned().map(ObjectId::Namespace)),
        Kind::PersistentVolumeClaim => Box::new(state.claims.keys().cloned().map(ObjectId::Claim)),
        Kind::PersistentVolume => Box::new(state.volumes.keys().cloned().map(ObjectId::Volume)),
        Kind::StorageClass => Box::new(state.storage_classes.keys().cloned().map(ObjectId::StorageClass)),
        Kind::CsiNode => Box::new(state.volume_limits.keys().cloned().map(ObjectId::VolumeLimits)),
        Kind::NodeMigration => Box::new(state.migrations.keys().cloned().map(ObjectId::Migration)),
        Kind::PriorityClass => Box::new(state.priority_classes.keys().cloned().map(ObjectId::PriorityClass)),
        Kind::CsiDriver => Box::new(state.storage_drivers.keys().cloned().map(ObjectId::StorageDriver)),
        Kind::CsiStorageCapacity => Box::new(state.storage_capacities.keys().cloned().map(ObjectId::StorageCapacity)),
        Kind::ResourceSlice => Box::new(state.device_slices.keys().cloned().map(ObjectId::DeviceSlice)),
        Kind::DeviceClass => Box::new(state.device_classes.keys().cloned().map(ObjectId::DeviceClass)),
        Kind::ResourceClaim => Box::new(state.device_claims.keys().cloned().map(ObjectId::DeviceClaim)),
        Kind::ResourceClaimTemplate => {
            Box::new(state.device_claim_templates.keys().cloned().map(ObjectId::DeviceClaimTemplate))
        }
        Kind::PodTemplate => Box::new(state.pod_templates.keys().cloned().map(ObjectId::PodTemplate)),
        Kind::ProvisioningRequest => {
            Box::new(state.provisioning_requests.keys().cloned().map(ObjectId::ProvisioningRequest))
        }
        Kind::CapacityBuffer => Box::new(state.capacity_buffers.keys().cloned().map(ObjectId::CapacityBuffer)),
        Kind::PodGroup => gangs(GangApi::PodGroup),
        Kind::Workload => gangs(GangApi::Workload),
        Kind::CoschedulingPodGroup => gangs(GangApi::Coscheduling),
        Kind::VolcanoPodGroup => gangs(GangApi::Volcano),
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    fn pod(name: &str, node: &str, refused: bool) -> String {
        let status = if refused { "False" } else { "True" };
        json!({
            "metadata": {"name": name, "labels": {"name": name}},
            "spec": {"nodeName": node},
            "status": {"conditions": [{"type": "PodScheduled", "status": status, "reason": "Unschedulable"}]},
        })
        .to_string()
    }

    fn writers() -> (Arc<Shared>, Writer, Writer) {
        let shared = Shared::new(Reducer::default());
        (shared.clone(), Writer::new(Kind::Node, &shared), Writer::new(Kind::Pod, &shared))
    }

    fn placed(shared: &Shared) -> Vec<String> {
        let state = shared.lock().publish();
        state.pods().map(|pod| format!("{}@{}", pod.name, pod.node.clone().unwrap_or_default())).collect()
    }

    fn woke(shared: &Shared) -> bool {
        shared.changed.notified().now_or_never().is_some()
    }

    #[test]
    fn a_relist_drops_what_is_gone_only_once_it_is_whole() {
        let (shared, _, mut pods) = writers();
        for (name, node) in [("stays", "n1"), ("moves", "n1"), ("goes", "n2"), ("returns", "n2")] {
            pods.put(&pod(name, node, false)).unwrap();
        }
        pods.begin_list();
        pods.put(&pod("goes", "n2", false)).unwrap();
        // That list failed, and the next one does not inherit what it saw.
        pods.begin_list();
        assert_eq!(placed(&shared).len(), 4);
        for (name, node) in [("stays", "n1"), ("moves", "n3"), ("returns", "")] {
            pods.put(&pod(name, node, false)).unwrap();
        }
        pods.end_list();
        assert_eq!(placed(&shared), ["stays@n1", "moves@n3", "returns@"]);
    }

    #[test]
    fn a_relist_that_changes_nothing_copies_nothing() {
        let (shared, _, mut pods) = writers();
        pods.put(&pod("a", "n1", false)).unwrap();
        let before = shared.lock().publish();
        pods.begin_list();
        pods.put(&pod("a", "n1", false)).unwrap();
        pods.end_list();
        assert!(Arc::ptr_eq(&before, &shared.lock().publish()));
    }

    #[test]
    fn only_urgent_changes_wake_the_loop() {
        let (shared, mut nodes, mut pods) = writers();
        let tainted = r#"{"metadata": {"name": "n1"}, "spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}"#;
        nodes.put(tainted).unwrap();
        assert!(woke(&shared), "a node came");
        nodes.put(tainted).unwrap();
        assert!(!woke(&shared), "a heartbeat");
        pods.put(&pod("a", "", false)).unwrap();
        assert!(!woke(&shared), "a pod that the scheduler has not seen");
        pods.put(&pod("a", "", true)).unwrap();
        assert!(woke(&shared), "a pod was refused");
        pods.put(&pod("a", "n1", false)).unwrap();
        pods.put(&pod("b", "n2", false)).unwrap();
        pods.delete(&pod("b", "n2", false)).unwrap();
        assert!(!woke(&shared), "pods were bound, and one left an untainted node");
        pods.put(&pod("c", "n1", false)).unwrap();
        pods.delete(&pod("a", "n1", false)).unwrap();
        assert!(!woke(&shared), "a pod left a tainted node that has another");
        pods.delete(&pod("c", "n1", false)).unwrap();
        assert!(woke(&shared), "the last pod left a tainted node");
    }

    #[test]
    fn churn_lets_go_of_the_specs_of_pods_that_are_gone() {
        let (shared, _, mut pods) = writers();
        pods.put(&pod("first", "n1", false)).unwrap();
        pods.put(&pod("second", "n1", false)).unwrap();
        pods.delete(&pod("first", "n1", false)).unwrap();
        let holds = |name: &str| format!("{:?}", shared.lock().reducer).contains(name);
        assert!(holds("first"));
        for _ in 0..CHANGES_BETWEEN_SWEEPS {
            pods.put("{}").unwrap();
        }
        assert!(!holds("first"), "the old spec or its label is still held");
        pods.put(&pod("third", "n1", false)).unwrap();
        let nodes = Vec::from_iter(shared.lock().state.pods_on("n1").iter().filter_map(|pod| pod.node.clone()));
        assert!(std::ptr::eq(nodes[0].as_str(), nodes[1].as_str()), "a name that is in use is no longer shared");
    }
}
