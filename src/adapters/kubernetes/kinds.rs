//! Where each kind of object lives, and reading them all once.

use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::{ClusterState, Object};
use kube::Client;

use super::{Source, migrations};

pub(super) const KINDS: [Kind; 9] = [
    Kind::Node,
    Kind::DaemonSet,
    Kind::PodDisruptionBudget,
    Kind::Namespace,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::StorageClass,
    Kind::CsiNode,
    Kind::Pod,
];

/// The kinds that the daemon can do without, each with what it then logs.
pub(super) const OPTIONAL_KINDS: [(Kind, &str); 2] = [
    (Kind::NodeMigration, "migrations are off until they can be read"),
    (Kind::Deployment, "lone replicas keep their nodes until Deployments can be read"),
];

pub(super) fn source(client: &Client, kind: Kind) -> Source {
    let path = match kind {
        Kind::Node => "/api/v1/nodes",
        Kind::Pod => "/api/v1/pods",
        Kind::DaemonSet => "/apis/apps/v1/daemonsets",
        Kind::Deployment => "/apis/apps/v1/deployments",
        Kind::PodDisruptionBudget => "/apis/policy/v1/poddisruptionbudgets",
        Kind::Namespace => "/api/v1/namespaces",
        Kind::PersistentVolumeClaim => "/api/v1/persistentvolumeclaims",
        Kind::PersistentVolume => "/api/v1/persistentvolumes",
        Kind::StorageClass => "/apis/storage.k8s.io/v1/storageclasses",
        Kind::CsiNode => "/apis/storage.k8s.io/v1/csinodes",
        Kind::NodeMigration => migrations::PATH,
    };
    Source::new(client, path)
}

/// Lists every kind once, with no watches. It fails unless all but the optional ones can be read.
pub async fn load(client: &Client, mut reducer: Reducer) -> Result<ClusterState, ClusterError> {
    let mut state = load_kinds(client, &KINDS, &mut reducer).await?;
    for (kind, _) in OPTIONAL_KINDS {
        let _ = add_all(client, kind, &mut reducer, &mut state).await;
    }
    Ok(state)
}

pub async fn load_kinds(client: &Client, kinds: &[Kind], reducer: &mut Reducer) -> Result<ClusterState, ClusterError> {
    let mut state = ClusterState::default();
    for kind in kinds {
        add_all(client, *kind, reducer, &mut state).await?;
    }
    Ok(state)
}

async fn add_all(
    client: &Client,
    kind: Kind,
    reducer: &mut Reducer,
    state: &mut ClusterState,
) -> Result<(), ClusterError> {
    let source = Source { compressed: true, ..source(client, kind) };
    list(&source, kind, reducer, &mut |object| _ = state.upsert(object)).await
}

pub(super) async fn list(
    source: &Source,
    kind: Kind,
    reducer: &mut Reducer,
    each: &mut (dyn FnMut(Object) + Send),
) -> Result<(), ClusterError> {
    let mut unreadable = None;
    source
        .list(&mut |json| match reducer.reduce_json(kind, "", json) {
            Ok(reduced) => each(reduced.object),
            Err(error) => unreadable = Some(error),
        })
        .await?;
    unreadable.map_or(Ok(()), |error| Err(source.fault("read", error)))
}
