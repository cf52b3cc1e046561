//! Volumes, claims, storage classes and the limits of CSI drivers.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{
    Attachment, Claim, LocalVolume, LocalVolumeKind, Name, NodeTerm, Operator, Requirement, Selector, Volume,
    VolumeLimits, keys,
};
use serde::Deserialize;

use super::metadata::{Metadata, TextMap, non_empty};
use super::placement::{Expression, NodeSelector};
use super::{Fields, Reducer};

/// The `emptyDir` volumes that Istio, Linkerd, OpenTelemetry and Datadog add to pods. They
/// hold sockets, certificates and libraries, which every new pod gets again.
const INJECTED_SCRATCH: [&str; 9] = [
    "istio-data",
    "istio-envoy",
    "workload-socket",
    "workload-certs",
    "credential-socket",
    "linkerd-proxy-init-xtables-lock",
    "linkerd-identity-end-entity",
    "opentelemetry-auto-instrumentation",
    "datadog-auto-instrumentation",
];

const EBS: &str = "ebs.csi.aws.com";
const GCE_DISK: &str = "pd.csi.storage.gke.io";
const AZURE_DISK: &str = "disk.csi.azure.com";
const AZURE_FILE: &str = "file.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const VSPHERE: &str = "csi.vsphere.vmware.com";
const PORTWORX: &str = "pxd.portworx.com";

/// A volume of a pod, or the spec of a PersistentVolume. They name their disks alike.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSource {
    name: String,
    persistent_volume_claim: Option<Box<Source>>,
    ephemeral: Option<Box<Source>>,
    empty_dir: Option<Box<Source>>,
    host_path: Option<Box<Source>>,
    local: Option<Box<Source>>,
    csi: Option<Box<Source>>,
    aws_elastic_block_store: Option<Box<Source>>,
    gce_persistent_disk: Option<Box<Source>>,
    azure_disk: Option<Box<Source>>,
    azure_file: Option<Box<Source>>,
    cinder: Option<Box<Source>>,
    vsphere_volume: Option<Box<Source>>,
    portworx_volume: Option<Box<Source>>,
    node_affinity: Option<VolumeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Source {
    /// Each kind of source has one of these names for what it stands for.
    #[serde(alias = "claimName", alias = "volumeHandle", alias = "volumeID", alias = "pdName")]
    #[serde(alias = "diskURI", alias = "shareName", alias = "volumePath")]
    id: String,
    driver: String,
    medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

impl VolumeSource {
    pub fn named_claim(&self) -> Option<Name> {
        self.persistent_volume_claim.as_ref().map(|claim| claim.id.as_str().into())
    }

    pub fn claim(&self, pod: &str) -> Option<Name> {
        self.named_claim().or_else(|| self.ephemeral.as_ref().map(|_| format!("{pod}-{}", self.name).into()))
    }

    pub fn local(&self, reducer: &mut Reducer) -> Option<LocalVolume> {
        let is_in_memory = |dir: &Source| dir.medium == "Memory" || dir.medium.starts_with("HugePages");
        // An agent adds a suffix, such as the language that it instruments.
        let is_named =
            |name: &&str| self.name == *name || name.ends_with("instrumentation") && self.name.starts_with(name);
        let kind = match (&self.host_path, &self.empty_dir) {
            (Some(_), _) => LocalVolumeKind::HostPath,
            (_, Some(dir)) if !is_in_memory(dir) && !INJECTED_SCRATCH.iter().any(is_named) => LocalVolumeKind::EmptyDir,
            _ => return None,
        };
        Some(LocalVolume { name: reducer.name(&self.name), kind })
    }

    pub fn in_tree_disk(&self, reducer: &mut Reducer) -> Option<Attachment> {
        let sources = [
            (EBS, &self.aws_elastic_block_store),
            (GCE_DISK, &self.gce_persistent_disk),
            (AZURE_DISK, &self.azure_disk),
            (AZURE_FILE, &self.azure_file),
            (CINDER, &self.cinder),
            (VSPHERE, &self.vsphere_volume),
            (PORTWORX, &self.portworx_volume),
        ];
        let (driver, id) = sources.into_iter().find_map(|(driver, source)| Some((driver, &source.as_ref()?.id)))?;
        // An EBS volume may be written aws://zone/id.
        let handle = id.rsplit_once('/').filter(|_| driver == EBS).map_or(id.as_str(), |(_, bare)| bare);
        Some(Attachment { driver: reducer.name(driver), handle: handle.into() })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    metadata: Metadata,
    spec: VolumeSource,
    status: VolumeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
}

impl Fields for PersistentVolume {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec, status } = self;
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let node_affinity = required.map(|required| required.reduce(reducer));
        let zones = [keys::ZONE, keys::REGION, keys::BETA_ZONE, keys::BETA_REGION].into_iter().filter_map(|key| {
            let values = metadata.labels.get(key)?.split("__").map(|zone| reducer.name(zone.trim())).collect();
            Some((reducer.name(key), values))
        });
        let zones = zones.collect();
        let attachment = match &spec.csi {
            Some(csi) => Some(Attachment { driver: reducer.name(&csi.driver), handle: csi.id.as_str().into() }),
            None => spec.in_tree_disk(reducer),
        };
        let node_affinity = nowhere_if_odd(node_affinity, reducer);
        let (local, bound) = (spec.local.is_some() || spec.host_path.is_some(), status.phase == "Bound");
        Object::Volume(Volume { name: reducer.name(&metadata.name), node_affinity, zones, attachment, local, bound })
    }
}

/// A selector with no terms matches no node, so no pod is moved on the word of an object that was misread.
fn nowhere_if_odd(
    selector: Option<ebbtide_model::NodeSelector>,
    reducer: &Reducer,
) -> Option<ebbtide_model::NodeSelector> {
    reducer.parse_warning().map(|_| ebbtide_model::NodeSelector::default()).or(selector)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeClaim {
    metadata: Metadata,
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
    storage_class_name: String,
    access_modes: Vec<String>,
    resources: ClaimResources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimResources {
    requests: TextMap,
}

impl Fields for PersistentVolumeClaim {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec } = self;
        let class = metadata.annotation("volume.beta.kubernetes.io/storage-class").unwrap_or(&spec.storage_class_name);
        let selected_node = metadata.annotation("volume.kubernetes.io/selected-node");
        let size = reducer.quantity(spec.resources.requests.get("storage").unwrap_or_default());
        Object::Claim(Claim {
            size: size.unwrap_or_default().units(),
            key: reducer.key(metadata),
            volume: reducer.optional_name(&spec.volume_name),
            // With no class, a claim whose volume was misread cannot pass for one that is yet to be made anywhere.
            class: reducer.optional_name(class).filter(|_| reducer.parse_warning().is_none()),
            single_pod: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
            many_nodes: spec.access_modes.iter().any(|mode| mode.ends_with("Many")),
            selected_node: selected_node.and_then(|node| reducer.optional_name(node)),
            deleting: metadata.is_deleting(),
            ephemeral: metadata.owner_references.iter().any(|owner| owner.controller && owner.kind == "Pod"),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    metadata: Metadata,
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<Topology>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<Expression>,
}

impl Topology {
    fn reduce(&self, reducer: &mut Reducer) -> NodeTerm {
        let labels = self.match_label_expressions.iter().map(|each| Requirement {
            key: reducer.name(&each.key),
            operator: Operator::In,
            values: reducer.names(&each.values),
        });
        NodeTerm { labels: labels.collect(), fields: Selector::default() }
    }
}

impl Fields for StorageClass {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let terms: Vec<_> = self.allowed_topologies.iter().map(|topology| topology.reduce(reducer)).collect();
        let topologies = (!terms.is_empty()).then_some(ebbtide_model::NodeSelector { terms });
        Object::StorageClass(ebbtide_model::StorageClass {
            name: reducer.name(&self.metadata.name),
            driver: csi_driver(&self.provisioner).map(|driver| reducer.name(driver)),
            is_in_tree: self.provisioner.starts_with("kubernetes.io/"),
            waits_for_consumer: self.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies: nowhere_if_odd(topologies, reducer),
        })
    }
}

fn csi_driver(provisioner: &str) -> Option<&str> {
    match provisioner {
        "kubernetes.io/no-provisioner" => None,
        "kubernetes.io/aws-ebs" => Some(EBS),
        "kubernetes.io/gce-pd" => Some(GCE_DISK),
        "kubernetes.io/azure-disk" => Some(AZURE_DISK),
        "kubernetes.io/azure-file" => Some(AZURE_FILE),
        "kubernetes.io/cinder" => Some(CINDER),
        "kubernetes.io/vsphere-volume" => Some(VSPHERE),
        "kubernetes.io/portworx-volume" => Some(PORTWORX),
        other => non_empty(other),
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    metadata: Metadata,
    spec: CsiNodeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    drivers: Vec<Driver>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Driver {
    name: String,
    allocatable: DriverLimit,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DriverLimit {
    count: Option<i64>,
}

impl Fields for CsiNode {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let node = reducer.name(&self.metadata.name);
        let limits = self.spec.drivers.iter().filter_map(|driver| {
            let count = u32::try_from(driver.allocatable.count?.max(0)).unwrap_or(u32::MAX);
            Some((reducer.name(&driver.name), count))
        });
        Object::VolumeLimits(VolumeLimits { node, by_driver: limits.collect() })
    }
}
