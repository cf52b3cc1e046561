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
use ebbtide_model::config::provider::ClusterApiConfig;
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, Name, NodeTemplate, keys};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::family::{Family, MAX_SIZE, MIN_SIZE, Objects};
use self::objects::{GROUP, Kind, Reference, Scalable};
use self::watch::Watches;
use super::shared::kubernetes::{Kubernetes, Right};
use super::shared::{lock, share, target_of};

/// The newest first.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
/// How long a removal waits for the controller before it answers "not yet".
const CONTROLLER_WAIT: Duration = Duration::from_secs(3);
const CONTROLLER_POLL: Duration = Duration::from_millis(25);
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
    write_lock: tokio::sync::Mutex<()>,
    /// The next caller to get the write lock starts all of these in one write.
    removals: Mutex<Vec<(Name, Reply)>>,
    listed: Mutex<Option<Listed>>,
}

struct Listed {
    objects: Objects,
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
        let write_lock = state.write_lock.lock().await;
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
        drop(write_lock);
        // The caller that took this one along was cancelled.
        outcome.await.unwrap_or(Ok(Removed::NotYet))
    }

    async fn check_scalable(&self, scalable: &Scalable) -> Vec<Finding> {
        let id = &scalable.name;
        let (template, unreadable) = template::annotated(scalable, NodeTemplate::default());
        let mut findings: Vec<Finding> = unreadable
            .iter()
            .map(|key| Finding::failure(format!("cannot read {key} on {id}"), "correct the annotation, or remove it"))
            .collect();
        findings.extend(check_replicas(scalable));
        let reference = &scalable.machine_spec.infrastructure_ref;
        if template.allocatable.is_empty()
            && !reference.name.is_empty()
            && let Err(error) = self.management.read_template(reference).await
        {
            findings.push(Finding::warning(
                format!("cannot read the infrastructure template: {error}"),
                format!("allow `get` on {}, or set the capacity annotations on {id}", reference.kind),
            ));
        }
        findings
    }
}

/// When an update leaves `replicas` out, Cluster API's webhook keeps the old number only if both size annotations are
/// there. Otherwise the webhook writes 1, and the controller drains every other Machine.
fn check_replicas(scalable: &Scalable) -> Option<Finding> {
    let Scalable { name, replicas, .. } = scalable;
    let missing: Vec<&str> =
        [MIN_SIZE, MAX_SIZE].into_iter().filter(|key| !scalable.annotations.contains(key)).collect();
    let fix = if scalable.labels.contains("topology.cluster.x-k8s.io/owned") {
        "in one edit of the Cluster's spec.topology.workers, take `replicas` out and put both size annotations in"
    } else {
        "before `replicas` is taken out of any manifest, set both size annotations"
    };
    (!missing.is_empty()).then(|| {
        Finding::warning(
            format!(
                "{name} lacks {}, so a manifest with `replicas` undoes any scaling, and one without sets it to 1",
                missing.join(" and ")
            ),
            format!("{fix}, with bounds that include the present {replicas}"),
        )
    })
}

#[async_trait]
impl Provider for ClusterApi {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let objects = self.watches.read(&self.management).await?;
        let (id, state) = (group.config.id(), self.state(group));
        let infrastructure = self.infrastructure(objects.scalable(id)?.machine_spec.infrastructure_ref.clone()).await;
        let mut listed = lock(&state.listed);
        if let Some(it) =
            listed.as_ref().filter(|it| it.objects.is_same_as(&objects) && it.infrastructure == infrastructure)
        {
            return Ok(it.listing.clone());
        }
        let family = objects.family(id)?;
        let (min, max) = family.scalable.bounds()?;
        let listing = Listing {
            machines: family.machines().collect(),
            target: Some(family.scalable.replicas),
            counts_deleting: true,
            min,
            max,
            template: template::annotated(family.scalable, infrastructure.clone()).0,
            unsettled: family.unsettled(&[]),
            launch_failure: family.launch_failure(),
            ..Listing::default()
        };
        let listing = share(listing, listed.as_ref().map(|it| &it.listing));
        *listed = Some(Listed { objects, infrastructure, listing: listing.clone() });
        Ok(listing)
    }

    async fn changed(&self) {
        self.watches.changed.notified().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let (from, to) = target_of(order)?;
        let state = self.state(group);
        let _guard = state.write_lock.lock().await;
        self.management.set_target(group.config.id(), from, to).await
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        if self.start_removal(group, machine).await? == Removed::Yes {
            return Ok(Removed::Yes);
        }
        // The watch only says when to look again: it may not even have seen this Machine yet.
        let stays = |objects: Objects| {
            let Some(member) = objects.machines.get(machine).filter(|member| member.is_live()) else { return false };
            // The controller will not act on a decrement that was absorbed.
            let is_absorbed = |family: Family<'_>| family.scalable.lowered_for(member) && family.has_no_surplus();
            !objects.family(group.config.id()).is_ok_and(is_absorbed)
        };
        let going = async {
            while self.watches.read(&self.management).await.is_ok_and(stays) {
                tokio::time::sleep(CONTROLLER_POLL).await;
            }
        };
        tokio::time::timeout(CONTROLLER_WAIT, going).await.ok();
        self.start_removal(group, machine).await
    }

    async fn unmark(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        let state = self.state(group);
        let _guard = state.write_lock.lock().await;
        self.management.unmark(group.config.id(), machine).await
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let Management { api, namespace, .. } = &*self.management;
        let id = group.config.id();
        let objects = self.watches.read(&self.management).await.unwrap_or_default();
        let (scaled, mut findings) = match objects.scalable(id) {
            Ok(scalable) => (scalable.kind, self.check_scalable(scalable).await),
            Err(_) => (Kind::MachineDeployment, Vec::new()),
        };
        let right = |kind: Kind, name, verbs| Right { namespace, group: GROUP, resource: kind.plural(), name, verbs };
        for kind in Kind::ALL {
            let verbs: &[&str] = match kind {
                Kind::Machine => &["get", "list", "watch", "patch", "delete"],
                _ => &["get", "list", "watch"],
            };
            findings.extend(api.missing_right(right(kind, None, verbs)).await);
        }
        findings.extend(api.missing_right(right(scaled, Some(id.as_str()), &["patch"])).await);
        findings
    }
}
