//! Cluster API: a group is a MachineDeployment or a standalone MachineSet.
//!
//! Listings come from watches. Every write starts from a fresh read instead.

mod family;
mod objects;
mod resize;
mod template;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::objects::{GROUP, Kind, Reference};
use self::watch::{Seen, Watches};
use super::shared::kubernetes::Kubernetes;
use super::shared::{lock, share, target_of};
use super::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use crate::config::provider::ClusterApiConfig;
use crate::model::{Listing, Name, NodeTemplate, keys};

/// The newest first.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
/// How long a removal waits for the controller before it answers "not yet".
const CONTROLLER_WAIT: Duration = Duration::from_secs(3);
const TEMPLATE_LIFETIME: Duration = Duration::from_secs(300);
/// A listing is not held up for long by what it can do without.
const TEMPLATE_DEADLINE: Duration = Duration::from_secs(3);

/// The cluster that holds the Machines.
struct Management {
    api: Kubernetes,
    namespace: String,
    version: Mutex<Option<&'static str>>,
}

impl Management {
    async fn version(&self) -> Result<&'static str, ProviderError> {
        if let Some(version) = *lock(&self.version) {
            return Ok(version);
        }
        let group: Value = self.api.get(&format!("/apis/{GROUP}")).await?.unwrap_or_default();
        let is_served =
            |version: &&str| group["versions"].as_array().into_iter().flatten().any(|it| it["version"] == *version);
        let version = VERSIONS.into_iter().find(is_served).ok_or_else(|| {
            ProviderError::Refused(format!(
                "the cluster serves neither v1beta2 nor v1beta1 of {GROUP}; \
                 set the provider's `kubeconfig` to that of the management cluster"
            ))
        })?;
        *lock(&self.version) = Some(version);
        Ok(version)
    }

    /// An upgrade of Cluster API may have been what broke a watch.
    fn forget_version(&self) {
        *lock(&self.version) = None;
    }

    async fn collection(&self, kind: Kind) -> Result<String, ProviderError> {
        Ok(format!("/apis/{GROUP}/{}/namespaces/{}/{}", self.version().await?, self.namespace, kind.plural()))
    }

    async fn path(&self, kind: Kind, name: &str) -> Result<String, ProviderError> {
        if !keys::is_dns_subdomain(name) {
            return Err(ProviderError::Refused(format!("{name:?} cannot be the name of a {kind}")));
        }
        Ok(format!("{}/{name}", self.collection(kind).await?))
    }
}

type Reply = oneshot::Sender<Result<Removed, ProviderError>>;

#[derive(Default)]
struct GroupState {
    /// Held while the replicas are read and written.
    turn: tokio::sync::Mutex<()>,
    /// Whoever next gets the turn starts all of these in one write.
    removals: Mutex<Vec<(Name, Reply)>>,
    listed: Mutex<Option<Listed>>,
}

struct Listed {
    revision: u64,
    infrastructure: NodeTemplate,
    listing: Arc<Listing>,
}

pub struct ClusterApi {
    management: Arc<Management>,
    watches: Watches,
    groups: Mutex<HashMap<Name, Arc<GroupState>>>,
    templates: Mutex<HashMap<Reference, (Instant, NodeTemplate)>>,
}

impl ClusterApi {
    pub fn new(config: &ClusterApiConfig, home: &kube::Client) -> Self {
        let api = Kubernetes::new(config.api_server(), home);
        Self {
            management: Arc::new(Management { api, namespace: config.namespace.clone(), version: Mutex::default() }),
            watches: Watches::default(),
            groups: Mutex::default(),
            templates: Mutex::default(),
        }
    }

    fn state(&self, group: &GroupSpec) -> Arc<GroupState> {
        lock(&self.groups).entry(group.config.id().clone()).or_default().clone()
    }

    fn infrastructure_ref(&self, id: &str) -> Result<Reference, ProviderError> {
        Ok(self.watches.seen.borrow().objects.scalable(id)?.machine_spec.infrastructure_ref.clone())
    }

    /// Reading templates is a right that we can do without, so a failure keeps what was known.
    async fn infrastructure(&self, reference: Reference) -> NodeTemplate {
        let known = lock(&self.templates).get(&reference).cloned();
        match known {
            _ if reference.name.is_empty() => NodeTemplate::default(),
            Some((read, template)) if read.elapsed() < TEMPLATE_LIFETIME => template,
            _ => {
                let read = tokio::time::timeout(TEMPLATE_DEADLINE, self.management.read_template(&reference)).await;
                let template = read.ok().and_then(Result::ok).or(known.map(|(_, it)| it)).unwrap_or_default();
                lock(&self.templates).insert(reference, (Instant::now(), template.clone()));
                template
            }
        }
    }

    async fn start_removal(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        let state = self.state(group);
        let (reply, outcome) = oneshot::channel();
        lock(&state.removals).push((machine.clone(), reply));
        // Removals that were asked for together get to join the queue.
        tokio::task::yield_now().await;
        let turn = state.turn.lock().await;
        let mut waiting = std::mem::take(&mut *lock(&state.removals));
        waiting.retain(|(_, reply)| !reply.is_closed());
        let mut machines: Vec<Name> = waiting.iter().map(|(machine, _)| machine.clone()).collect();
        machines.sort();
        machines.dedup();
        if !machines.is_empty() {
            let outcomes = self.management.start_removals(group.config.id(), &machines).await;
            for (machine, reply) in waiting {
                let outcome = outcomes.as_ref().map(|outcomes| outcomes.get(&machine).cloned());
                reply
                    .send(outcome.map_or_else(|error| Err(error.clone()), |it| it.unwrap_or(Ok(Removed::NotYet))))
                    .ok();
            }
        }
        drop(turn);
        // The caller that took this one along was cancelled.
        outcome.await.unwrap_or(Ok(Removed::NotYet))
    }

    fn check_objects(&self, id: &str) -> Vec<Finding> {
        let seen = self.watches.seen.borrow();
        let Ok(scalable) = seen.objects.scalable(id) else {
            return Vec::new();
        };
        let unreadable = template::annotated(scalable, NodeTemplate::default()).1.into_iter();
        let mut findings: Vec<Finding> = unreadable
            .map(|key| Finding::failure(format!("cannot read {key} on {id}"), "correct the annotation, or remove it"))
            .collect();
        if scalable.labels.contains("topology.cluster.x-k8s.io/owned") {
            findings.push(Finding::warning(
                format!("a ClusterClass manages {id}, and will undo any scaling if its topology sets `replicas`"),
                "leave `replicas` out of the Cluster's spec.topology.workers",
            ));
        }
        findings
    }
}

#[async_trait]
impl Provider for ClusterApi {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        self.watches.ready(&self.management).await?;
        let (id, state) = (group.config.id(), self.state(group));
        let infrastructure = self.infrastructure(self.infrastructure_ref(id)?).await;
        let seen = self.watches.seen.borrow();
        let mut listed = lock(&state.listed);
        if let Some(it) =
            listed.as_ref().filter(|it| it.revision == seen.revision && it.infrastructure == infrastructure)
        {
            return Ok(it.listing.clone());
        }
        let family = seen.objects.family(id)?;
        let (min, max) = family.scalable.bounds()?;
        let listing = Listing {
            machines: family.members.iter().map(|member| member.machine.clone()).collect(),
            target: Some(family.scalable.replicas),
            min,
            max,
            template: template::annotated(family.scalable, infrastructure.clone()).0,
            unsettled: family.unsettled(&[]),
            ..Listing::default()
        };
        let listing = share(listing, listed.as_ref().map(|it| &it.listing));
        *listed = Some(Listed { revision: seen.revision, infrastructure, listing: listing.clone() });
        Ok(listing)
    }

    async fn changed(&self) {
        self.watches.changed.notified().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let (from, to) = target_of(order)?;
        let state = self.state(group);
        let _turn = state.turn.lock().await;
        self.management.set_target(group.config.id(), from, to).await
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        if self.start_removal(group, machine).await? == Removed::Yes {
            return Ok(Removed::Yes);
        }
        // The watch only says when to look again: it may not even have seen this Machine yet.
        if self.watches.ready(&self.management).await.is_ok() {
            let mut seen = self.watches.seen.subscribe();
            let is_going = |seen: &Seen| seen.objects.machines.get(machine).is_none_or(|member| !member.is_live());
            tokio::time::timeout(CONTROLLER_WAIT, seen.wait_for(is_going)).await.ok();
        }
        self.start_removal(group, machine).await
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let Management { api, namespace, .. } = &*self.management;
        let id = group.config.id();
        let is_listed = self.watches.ready(&self.management).await.is_ok();
        let scaled = self.watches.seen.borrow().objects.scalable(id).map_or(Kind::MachineDeployment, |it| it.kind);
        let mut findings = self.check_objects(id);
        for kind in Kind::ALL {
            let verbs = ["get", "list", "watch", "patch", "delete"];
            let needed = if kind == Kind::Machine { 5 } else { 3 + usize::from(kind == scaled) };
            findings.extend(api.missing_rights(namespace, GROUP, kind.plural(), None, &verbs[..needed]).await);
        }
        let reference = self.infrastructure_ref(id).ok().filter(|it| is_listed && !it.name.is_empty());
        if let Some(reference) = reference
            && let Err(error) = self.management.read_template(&reference).await
        {
            findings.push(Finding::warning(
                format!("cannot read the infrastructure template: {error}"),
                format!("allow `get` on {}, or describe a new node under the group's `node`", reference.kind),
            ));
        }
        findings
    }
}
