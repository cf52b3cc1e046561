//! An operator that makes a machine for each name in a map of its custom resource, such as VMRayCluster's.

mod resource;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ebbtide_model::config::provider::DesiredStateConfig;
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, Machine, MachineState, Name, Unsettled};
use serde_json::Value;
use tokio::time::Instant;

use self::resource::Resource;
use super::shared::kubernetes::{Kubernetes, Right};
use super::shared::listings::Listings;
use super::shared::{lock, names_of, not_ours, now};

pub struct DesiredState {
    config: DesiredStateConfig,
    api: Kubernetes,
    path: String,
    listings: Listings,
    /// Our own writes take turns, or they would only defeat each other's guards.
    write_lock: tokio::sync::Mutex<()>,
    /// Since when each name has been in only one of the maps, and whether that is the desired one.
    differences: Mutex<BTreeMap<(String, bool), Instant>>,
    /// Since when each machine has been reported as failed, by group.
    failures: Mutex<BTreeMap<Name, BTreeMap<Name, Instant>>>,
}

impl DesiredState {
    pub fn new(config: &DesiredStateConfig, home: &kube::Client) -> Self {
        let scope = config.namespace.as_ref().map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        Self {
            config: config.clone(),
            api: Kubernetes::new(config.api_server(), home),
            path: format!("/apis/{}{scope}/{}/{}", config.api_version, config.plural, config.name),
            listings: Listings::new(config.refresh),
            write_lock: tokio::sync::Mutex::default(),
            differences: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    async fn read(&self) -> Result<Resource<'_>, ProviderError> {
        let missing = || {
            let keys = "`api_version`, `plural`, `namespace` and `name`";
            ProviderError::Refused(format!("{} does not exist; check the provider's {keys}", self.path))
        };
        Resource::new(&self.config.fields, self.api.get(&self.path).await?.ok_or_else(missing)?)
    }

    /// Applies the patch that `change` asks for, if any, to a fresh reading, and returns what came of it.
    async fn update(
        &self,
        change: impl Fn(&Resource<'_>) -> Result<Option<Value>, ProviderError> + Sync,
    ) -> Result<Resource<'_>, ProviderError> {
        let _guard = self.write_lock.lock().await;
        let attempt = || async {
            let resource = self.read().await?;
            let Some(patch) = change(&resource)? else {
                return Ok(Some(resource));
            };
            let patched = self.api.patch(&self.path, patch).await;
            self.listings.forget();
            unless_conflict(patched)?.map(|patched| Resource::new(&self.config.fields, patched)).transpose()
        };
        let contended = || ProviderError::Unavailable(format!("others keep writing to {}", self.config.name));
        retry_on_conflict(attempt).await?.ok_or_else(contended)
    }

    /// Each name has its own deadline, so one that is stuck for good holds nothing for longer than that.
    fn unsettled(&self, resource: &Resource<'_>) -> Option<Unsettled> {
        let mut known = lock(&self.differences);
        let hold = |why: String| {
            let detail = Vec::from_iter([why].into_iter().chain(resource.complaints())).join("; ");
            Unsettled { detail, stops_growth: true }
        };
        if let Some(why) = resource.why_idle() {
            known.clear();
            return Some(hold(why));
        }
        let keys = resource.differences().into_iter().map(|name| (name.clone(), resource.desired.contains_key(name)));
        *known = keys.map(|key| (key.clone(), known.get(&key).copied().unwrap_or_else(Instant::now))).collect();
        let ((name, is_wanted), _) = known.iter().find(|(_, since)| since.elapsed() < self.config.settle_timeout)?;
        let verb = if *is_wanted { "make" } else { "delete" };
        Some(hold(format!("not settled: the operator has yet to {verb} {name}")))
    }

    /// The operator tries a failed machine again by itself, so only a failure that lasts is passed on.
    fn machines(&self, resource: &Resource<'_>, group: &Name) -> Vec<Machine> {
        let (mut machines, mut failures) = (resource.machines(group), lock(&self.failures));
        let known = failures.entry(group.clone()).or_default();
        let before = std::mem::take(known);
        for machine in machines.iter_mut().filter(|it| matches!(it.state, MachineState::Failed { .. })) {
            let since = before.get(&machine.id).copied().unwrap_or_else(Instant::now);
            known.insert(machine.id.clone(), since);
            if since.elapsed() < self.config.settle_timeout {
                machine.state = MachineState::Starting;
            }
        }
        machines
    }
}

#[async_trait]
impl Provider for DesiredState {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let fetch = async {
            let (resource, id) = (self.read().await?, group.config.id());
            let (machines, unsettled) = (self.machines(&resource, id), self.unsettled(&resource));
            let listing = Listing { machines, unsettled, ..Listing::default() };
            let max = resource.room(id)?.map(|room| listing.live().saturating_add(room.try_into().unwrap_or(u32::MAX)));
            Ok(Listing { max, ..listing })
        };
        self.listings.get(group, fetch).await
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let (id, machines) = (group.config.id(), names_of(order)?);
        let names = || machines.iter().map(|machine| machine.name.as_str());
        let add = |resource: &Resource<'_>| {
            if let Some(name) = names().find(|name| resource.holds(name) && !resource.is_ours(id, name)) {
                return Err(not_ours(name));
            }
            let room = resource.room(id)?.unwrap_or(usize::MAX);
            let new: Vec<&str> = names().filter(|name| !resource.holds(name)).take(room).collect();
            Ok((!new.is_empty()).then(|| resource.adding(id, &new, now())))
        };
        let resource = self.update(add).await?;
        let Self { config: DesiredStateConfig { name, fields, .. }, .. } = self;
        match names().find(|name| !resource.holds(name)) {
            None => Ok(()),
            Some(_) if resource.room(id)? == Some(0) => {
                Err(ProviderError::SoldOut(format!("{name} is at its maximum")))
            }
            // The API server drops a field that the schema does not have, and says nothing.
            Some(_) => Err(ProviderError::Refused(format!("{name} has no {}; check `fields.desired`", fields.desired))),
        }
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        let remove = |resource: &Resource<'_>| {
            if resource.holds(machine) && !resource.is_ours(group.config.id(), machine) {
                return Err(not_ours(machine));
            }
            let is_spent = !resource.holds(machine) && resource.is_claimed(machine);
            Ok((is_spent || resource.desired.contains_key(machine.as_str())).then(|| resource.removing(machine)))
        };
        Ok(if self.update(remove).await?.holds(machine) { Removed::NotYet } else { Removed::Yes })
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let DesiredStateConfig { namespace, name, api_version, plural, .. } = &self.config;
        let (namespace, id) = (namespace.as_deref().unwrap_or_default(), group.config.id());
        let api_group = api_version.split('/').next().unwrap_or_default();
        let right = Right { namespace, group: api_group, resource: plural, name: Some(name), verbs: &["get", "patch"] };
        let mut findings = Vec::from_iter(self.api.missing_right(right).await);
        let Ok(resource) = self.read().await else {
            return findings;
        };
        if resource.lacks_group(id) {
            findings.push(Finding::failure(
                format!("{name} has no node type {id}"),
                "set the group's `id` to one of its types",
            ));
        }
        let troubles = resource.why_idle().into_iter().chain(resource.complaints());
        findings.extend(troubles.map(|it| Finding::warning(format!("{name}: {it}"), "see the operator's log")));
        if let Some(other) = resource.desired.keys().find(|name| !resource.is_claimed(name)) {
            findings.push(Finding::warning(
                format!("someone else added {other} to {name}, and another autoscaler would undo what ebbtide does"),
                "turn off any other writer, such as Ray's autoscaler on the head node",
            ));
        }
        findings
    }
}
