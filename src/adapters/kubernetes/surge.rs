//! The steps of a surge. A Deployment's ReplicaSet selects on the label `pod-template-hash`, and Services and PDBs
//! usually do not. So a pod that loses the label is replaced by its ReplicaSet, and goes on serving meanwhile.
//!
//! Each step reads the pod afresh, and writes only if the pod has not changed since.

use ebbtide_formats::wire::surged_from;
use ebbtide_model::cluster::{ClusterError, Evicted, SurgeStep};
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::{PodRef, keys};
use kube::Client;
use serde_json::{Value, json};

use super::object::Remote;
use super::{Source, pods};

/// `None` if the write lost to another writer.
type Attempt = Result<Option<Evicted>, ClusterError>;

pub(super) async fn step(client: &Client, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError> {
    let remote = pods::remote(client, pod);
    let attempt = || async {
        let current = remote.get_with_uid(&pod.uid).await?;
        let Some(current) = current.filter(|it| it["metadata"]["deletionTimestamp"].is_null()) else {
            return Ok(Some(Evicted::AlreadyGone));
        };
        let subject = Subject { pod, remote: &remote, current: &current };
        let origin = surged_from(|key| current["metadata"]["annotations"][key].as_str());
        match (step, origin.filter(|_| subject.hash().is_none())) {
            (SurgeStep::Begin, None) => subject.release().await,
            (SurgeStep::Finish, Some(_)) => subject.evict().await,
            (SurgeStep::Undo, Some((replica_set, hash))) => subject.give_back(replica_set, hash).await,
            (SurgeStep::Begin, Some(_)) | (SurgeStep::Undo, None) => Ok(Some(Evicted::Accepted)),
            (SurgeStep::Finish, None) => refused("its surge has been undone"),
        }
    };
    retry_on_conflict(attempt).await?.ok_or_else(|| ClusterError::Conflict(remote.label.clone()))
}

fn refused(why: impl Into<String>) -> Attempt {
    Ok(Some(Evicted::Refused(why.into())))
}

struct Subject<'a> {
    pod: &'a PodRef,
    remote: &'a Remote<'a>,
    current: &'a Value,
}

impl Subject<'_> {
    fn hash(&self) -> Option<&str> {
        self.current["metadata"]["labels"][keys::POD_TEMPLATE_HASH].as_str()
    }

    async fn release(&self) -> Attempt {
        let mut owners = self.current["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let owner = owners.find(|it| it["controller"] == true && it["kind"] == "ReplicaSet");
        let name = owner.and_then(|it| it["name"].as_str());
        // The annotation holds only the name, so the label must be one that the name gives back.
        let origin = surged_from(|_| name).filter(|(_, hash)| Some(*hash) == self.hash());
        let Some((name, hash)) = origin else { return refused("it is not in a Deployment's ReplicaSet") };
        let replica_set = self.replica_set(name).await?.unwrap_or_default();
        let spec = &replica_set["spec"];
        if spec["replicas"] != 1 || spec["selector"]["matchLabels"][keys::POD_TEMPLATE_HASH] != hash {
            return refused(format!("its ReplicaSet {name} would not make exactly one successor"));
        }
        for (kind, group, plural) in
            [("Service", "/api/v1", "services"), ("NetworkPolicy", "/apis/networking.k8s.io/v1", "networkpolicies")]
        {
            if let Some(name) = self.selecting_on_the_hash(group, plural).await? {
                return refused(format!(
                    "the {kind} {name} selects on {}, which a surge removes",
                    keys::POD_TEMPLATE_HASH
                ));
            }
        }
        self.label(None, Some(name)).await
    }

    async fn give_back(&self, replica_set: &str, hash: &str) -> Attempt {
        match self.replica_set(replica_set).await? {
            Some(_) => self.label(Some(hash), None).await,
            None => match self.evict().await? {
                Some(Evicted::Refused(why)) => {
                    refused(format!("its ReplicaSet is gone, so delete the pod by hand: {why}"))
                }
                other => Ok(other),
            },
        }
    }

    async fn evict(&self) -> Attempt {
        let version = &self.current["metadata"]["resourceVersion"];
        unless_conflict(pods::evict_version(self.remote.client, self.pod, None, version).await)
    }

    async fn label(&self, hash: Option<&str>, surged_from: Option<&str>) -> Attempt {
        let metadata = json!({"labels": {keys::POD_TEMPLATE_HASH: hash}, "annotations": {keys::SURGE: surged_from}});
        Ok(pods::patch_metadata(self.remote, self.current, metadata).await?.map(|()| Evicted::Accepted))
    }

    /// `None` if the ReplicaSet is gone, or is being deleted.
    async fn replica_set(&self, name: &str) -> Result<Option<Value>, ClusterError> {
        let namespace = &self.pod.key.namespace;
        let path = format!("/apis/apps/v1/namespaces/{namespace}/replicasets/{name}");
        let remote = Remote { client: self.remote.client, path, label: format!("the ReplicaSet {namespace}/{name}") };
        Ok(remote.get_value().await?.filter(|it| it["metadata"]["deletionTimestamp"].is_null()))
    }

    /// The name of an object in the pod's namespace whose spec names the label.
    async fn selecting_on_the_hash(&self, group: &str, plural: &str) -> Result<Option<String>, ClusterError> {
        let source = Source::new(self.remote.client, format!("{group}/namespaces/{}/{plural}", self.pod.key.namespace));
        let (quoted, mut found) = (format!("\"{}\"", keys::POD_TEMPLATE_HASH), None);
        let mut look = |json: &str| {
            let object: Value = serde_json::from_str(json).unwrap_or_default();
            // A Service names the value too, so one for another workload is no obstacle.
            let value = object["spec"]["selector"][keys::POD_TEMPLATE_HASH].as_str();
            if object["spec"].to_string().contains(&quoted) && value.is_none_or(|value| Some(value) == self.hash()) {
                found = object["metadata"]["name"].as_str().map(str::to_owned);
            }
        };
        source.list(&mut look).await?;
        Ok(found)
    }
}
