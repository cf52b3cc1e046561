//! The API server, with objects as plain JSON.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use ebbtide_adapters::kubernetes::{Connection, root_cause};
use ebbtide_model::{Time, UsageError};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::config::Kubeconfig;
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::OWNER_LABEL;

pub const CLUSTER_API: &str = "cluster.x-k8s.io";
const DEVICE_API: &str = "resource.k8s.io";
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub type Object = DynamicObject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Version {
    V1beta1,
    V1beta2,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1beta2 => "v1beta2",
        }
    }
}

/// Each variant is spelled as its kind is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    CustomResourceDefinition,
    Namespace,
    MachineDeployment,
    MachineSet,
    Machine,
    Node,
    #[allow(clippy::upper_case_acronyms)]
    CSINode,
    ResourceSlice,
    Lease,
    Pod,
}

impl Kind {
    pub const OF_CLUSTER_API: [Self; 3] = [Self::MachineDeployment, Self::MachineSet, Self::Machine];
}

pub struct Server {
    client: Client,
    pub url: String,
    /// The swarm's name.
    pub owner: String,
    pub version: Version,
    /// Whether Cluster API's kinds are served.
    pub has_cluster_api: bool,
    /// Whether ResourceSlices are served as `v1`, as they are from Kubernetes 1.34.
    pub has_slices: bool,
}

impl Server {
    pub async fn connect(
        path: &Path,
        context: Option<String>,
        owner: String,
        version: Option<Version>,
    ) -> anyhow::Result<Self> {
        let wrong = |what: String| UsageError(format!("{}: {what}", path.display()));
        if context.is_none() && Kubeconfig::read_from(path).is_ok_and(|kubeconfig| kubeconfig.contexts.len() > 1) {
            return Err(wrong("it has several contexts; name the one to play in with --context".into()).into());
        }
        let Connection { client, server: url } =
            Connection::open(Some(path), context.as_deref()).await.map_err(|error| wrong(error.to_string()))?;
        let served = timed(client.list_api_groups()).await.with_context(|| format!("cannot reach {url}"))?;
        let device_api = served.groups.iter().find(|group| group.name == DEVICE_API);
        let has_slices = device_api.is_some_and(|group| group.versions.iter().any(|it| it.version == "v1"));
        let group = served.groups.into_iter().find(|group| group.name == CLUSTER_API);
        let has_cluster_api = group.is_some();
        if let Some((group, wanted)) = group.as_ref().zip(version.map(Version::as_str)) {
            let served: Vec<_> = group.versions.iter().map(|it| it.version.as_str()).collect();
            let cause = format!("{url} serves Cluster API as {}, not as {wanted}", served.join(" and "));
            anyhow::ensure!(served.contains(&wanted), UsageError(format!("{cause}; leave out --api-version")));
        }
        let preferred = group.and_then(|group| group.preferred_version);
        let is_old = preferred.is_some_and(|preferred| preferred.version == Version::V1beta1.as_str());
        let version = version.unwrap_or(if is_old { Version::V1beta1 } else { Version::V1beta2 });
        Ok(Self { client, url, owner, version, has_cluster_api, has_slices })
    }

    fn resource(&self, kind: Kind) -> ApiResource {
        let (group, version) = match kind {
            Kind::CustomResourceDefinition => ("apiextensions.k8s.io", "v1"),
            Kind::MachineDeployment | Kind::MachineSet | Kind::Machine => (CLUSTER_API, self.version.as_str()),
            Kind::CSINode => ("storage.k8s.io", "v1"),
            Kind::ResourceSlice => (DEVICE_API, "v1"),
            Kind::Lease => ("coordination.k8s.io", "v1"),
            Kind::Namespace | Kind::Node | Kind::Pod => ("", "v1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &format!("{kind:?}")))
    }

    pub fn api(&self, kind: Kind, namespace: Option<&str>) -> Api<Object> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource(kind)),
            None => Api::all_with(self.client.clone(), &self.resource(kind)),
        }
    }

    fn api_of(&self, kind: Kind, object: &Object) -> Api<Object> {
        self.api(kind, object.metadata.namespace.as_deref())
    }

    /// Selects what is ours.
    pub fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.owner)
    }

    pub fn owns(&self, object: &Object) -> bool {
        object.labels().get(OWNER_LABEL) == Some(&self.owner)
    }

    pub async fn get(&self, kind: Kind, namespace: Option<&str>, name: &str) -> anyhow::Result<Option<Object>> {
        timed(self.api(kind, namespace).get_opt(name)).await
    }

    pub async fn list(&self, kind: Kind, namespace: Option<&str>, selector: &str) -> anyhow::Result<Vec<Object>> {
        Ok(timed(self.api(kind, namespace).list(&ListParams::default().labels(selector))).await?.items)
    }

    /// Creates an object as ours, or returns it if we already have. Someone else's of that name is an error.
    pub async fn create(&self, kind: Kind, mut body: Value) -> anyhow::Result<Object> {
        body["apiVersion"] = self.resource(kind).api_version.into();
        body["kind"] = format!("{kind:?}").into();
        body["metadata"]["labels"][OWNER_LABEL] = self.owner.as_str().into();
        let object: Object = serde_json::from_value(body)?;
        let (api, name) = (self.api_of(kind, &object), object.name_any());
        match timed(api.create(&PostParams::default(), &object)).await {
            Err(error) if has_code(&error, 409) => {
                let existing = timed(api.get(&name)).await?;
                anyhow::ensure!(self.owns(&existing), "the {kind:?} {name} exists and is not this swarm's");
                Ok(existing)
            }
            created => created.with_context(|| format!("cannot create the {kind:?} {name}")),
        }
    }

    /// Patches the object if it is still as we saw it.
    pub async fn patch(&self, kind: Kind, object: &Object, patch: Value) -> anyhow::Result<Object> {
        let patch = Patch::Merge(guarded(object, patch));
        timed(self.api_of(kind, object).patch(&object.name_any(), &PatchParams::default(), &patch)).await
    }

    /// Sets fields of the status, unless they are set. The conditions of nodes and pods are merged by type.
    pub async fn set_status(&self, kind: Kind, object: &Object, status: Value) -> anyhow::Result<Object> {
        if status.as_object().into_iter().flatten().all(|(key, value)| object.data["status"][key] == *value) {
            return Ok(object.clone());
        }
        let patch = guarded(object, json!({ "status": status }));
        let patch = if matches!(kind, Kind::Node | Kind::Pod) { Patch::Strategic(patch) } else { Patch::Merge(patch) };
        timed(self.api_of(kind, object).patch_status(&object.name_any(), &PatchParams::default(), &patch)).await
    }

    /// Deletes this very object with no grace period. It succeeds if the object is gone.
    pub async fn delete(&self, kind: Kind, object: &Object) -> anyhow::Result<()> {
        let preconditions = Preconditions { uid: object.uid(), resource_version: None };
        let params = DeleteParams::background().grace_period(0).preconditions(preconditions);
        match timed(self.api_of(kind, object).delete(&object.name_any(), &params)).await {
            Err(error) if !is_outdated(&error) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn owner_reference(&self, kind: Kind, owner: &Object) -> Value {
        let ApiResource { api_version, kind, .. } = self.resource(kind);
        json!([{"apiVersion": api_version, "kind": kind, "name": owner.name_any(), "uid": owner.uid(), "controller": true}])
    }
}

fn guarded(object: &Object, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    patch
}

async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await.context("the API server did not answer")? {
        Err(kube::Error::Api(status)) => Err(Refusal { code: status.code, message: status.message }.into()),
        answer => answer.map_err(|error| anyhow::anyhow!(root_cause(&error))),
    }
}

/// In place of kube's error, which prints the whole `Status`.
#[derive(Debug, thiserror::Error)]
#[error("the API server answered {code}: {message}")]
struct Refusal {
    code: u16,
    message: String,
}

fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

/// The object has changed or gone since we read it, which is no fault.
pub fn is_outdated(error: &anyhow::Error) -> bool {
    has_code(error, 404) || has_code(error, 409)
}

pub fn now() -> Time {
    k8s_openapi::jiff::Timestamp::now().into()
}

pub fn condition(kind: &str, is_true: bool, reason: &str) -> Value {
    let status = if is_true { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": now()})
}

pub fn is_ready(object: &Object) -> bool {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
