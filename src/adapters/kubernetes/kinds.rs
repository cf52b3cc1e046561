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

/// The kinds that the daemon can do without. Some have what it then logs, and the others share one note.
pub(super) const OPTIONAL_KINDS: [(Kind, Option<&str>); 16] = [
    (Kind::NodeMigration, Some("migrations are off until they can be read")),
    (Kind::Deployment, Some("lone replicas keep their nodes until Deployments can be read")),
    (Kind::PriorityClass, None),
    (Kind::CsiDriver, None),
    (Kind::CsiStorageCapacity, None),
    (Kind::ResourceSlice, None),
    (Kind::DeviceClass, None),
    (Kind::ResourceClaim, None),
    (Kind::ResourceClaimTemplate, None),
    (Kind::PodGroup, None),
    (Kind::Workload, None),
    (Kind::CoschedulingPodGroup, None),
    (Kind::VolcanoPodGroup, None),
    (Kind::PodTemplate, None),
    (Kind::ProvisioningRequest, None),
    (Kind::CapacityBuffer, None),
];

/// The kind's collection in each version that can be read, the newest first.
pub(super) fn paths(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Node => &["/api/v1/nodes"],
        Kind::Pod => &["/api/v1/pods"],
        Kind::DaemonSet => &["/apis/apps/v1/daemonsets"],
        Kind::Deployment => &["/apis/apps/v1/deployments"],
        Kind::PodDisruptionBudget => &["/apis/policy/v1/poddisruptionbudgets"],
        Kind::Namespace => &["/api/v1/namespaces"],
        Kind::PersistentVolumeClaim => &["/api/v1/persistentvolumeclaims"],
        Kind::PersistentVolume => &["/api/v1/persistentvolumes"],
        Kind::StorageClass => &["/apis/storage.k8s.io/v1/storageclasses"],
        Kind::CsiNode => &["/apis/storage.k8s.io/v1/csinodes"],
        Kind::NodeMigration => &[migrations::PATH],
        Kind::PriorityClass => &["/apis/scheduling.k8s.io/v1/priorityclasses"],
        Kind::CsiDriver => &["/apis/storage.k8s.io/v1/csidrivers"],
        Kind::CsiStorageCapacity => &["/apis/storage.k8s.io/v1/csistoragecapacities"],
        Kind::ResourceSlice => &["/apis/resource.k8s.io/v1/resourceslices"],
        Kind::DeviceClass => &["/apis/resource.k8s.io/v1/deviceclasses"],
        Kind::ResourceClaim => &["/apis/resource.k8s.io/v1/resourceclaims"],
        Kind::ResourceClaimTemplate => &["/apis/resource.k8s.io/v1/resourceclaimtemplates"],
        Kind::PodGroup => &["/apis/scheduling.k8s.io/v1beta1/podgroups", "/apis/scheduling.k8s.io/v1alpha2/podgroups"],
        Kind::Workload => &["/apis/scheduling.k8s.io/v1alpha1/workloads"],
        Kind::CoschedulingPodGroup => &["/apis/scheduling.x-k8s.io/v1alpha1/podgroups"],
        Kind::VolcanoPodGroup => &["/apis/scheduling.volcano.sh/v1beta1/podgroups"],
        Kind::PodTemplate => &["/api/v1/podtemplates"],
        Kind::ProvisioningRequest => &["/apis/autoscaling.x-k8s.io/v1/provisioningrequests"],
        Kind::CapacityBuffer => &[
            "/apis/autoscaling.x-k8s.io/v1beta1/capacitybuffers",
            "/apis/autoscaling.x-k8s.io/v1alpha1/capacitybuffers",
        ],
    }
}

/// In the kind's newest version.
pub(super) fn source(client: &Client, kind: Kind) -> Source {
    Source::new(client, paths(kind)[0])
}

/// Lists every kind once, with no watches. It fails unless all but the optional ones can be read.
pub async fn load(client: &Client, mut reducer: Reducer) -> Result<ClusterState, ClusterError> {
    let mut state = load_kinds(client, &KINDS, &mut reducer).await?;
    for (kind, _) in OPTIONAL_KINDS {
        for path in paths(kind) {
            if add_all(Source::new(client, *path), kind, &mut reducer, &mut state).await.is_ok() {
                break;
            }
        }
    }
    Ok(state)
}

pub async fn load_kinds(client: &Client, kinds: &[Kind], reducer: &mut Reducer) -> Result<ClusterState, ClusterError> {
    let mut state = ClusterState::default();
    for kind in kinds {
        add_all(source(client, *kind), *kind, reducer, &mut state).await?;
    }
    Ok(state)
}

async fn add_all(
    source: Source,
    kind: Kind,
    reducer: &mut Reducer,
    state: &mut ClusterState,
) -> Result<(), ClusterError> {
    let source = Source { compressed: true, ..source };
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
