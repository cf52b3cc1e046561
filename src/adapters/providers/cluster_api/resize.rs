//! Changes a group's replicas, always from a fresh read and guarded by its `resourceVersion`.
//!
//! To remove a Machine is to mark it and then lower the replicas, and the controller picks the victim. That can go
//! wrong in four ways:
//!
//! 1. A repeat would lower the replicas twice. So the write that lowers them also records the Machine's UID.
//! 2. In a rollout the mark is ignored. So nothing is lowered during one.
//! 3. The decrement may be absorbed, by a Machine that was being deleted anyway or by an order. Ours is then deleted
//!    directly.
//! 4. A mark on another Machine ties with ours. So our leftover marks are cleared first, those whose decrement was
//!    absorbed too, and others' stop the removal.

use std::collections::BTreeMap;

use ebbtide_model::Name;
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::provider::{ProviderError, Removed};
use futures::future::join_all;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Management;
use super::family::{Family, Objects};
use super::objects::{DELETE_MARK, Kind, LOWERED_FOR, List, MachineObject, Mark, OWN_MARK, Object, Scalable};
use crate::providers::shared::now;

/// It is rewritten only to make every write fail that was prepared before.
const FENCE: &str = "ebbtide.dev/fence";

pub type Outcomes = BTreeMap<Name, Result<Removed, ProviderError>>;

/// One group, straight from the API server.
struct Fresh<'a> {
    management: &'a Management,
    objects: Objects,
    path: String,
    resource_version: String,
    machine_versions: BTreeMap<Name, String>,
}

impl Management {
    pub async fn set_target(&self, id: &str, from: u32, to: u32) -> Result<(), ProviderError> {
        let attempt = || async {
            let mut fresh = self.read_scalable(id).await?;
            let scalable = fresh.objects.scalable(id)?;
            let (replicas, (min, max)) = (scalable.replicas, scalable.bounds()?);
            if replicas == to {
                return Ok(Some(()));
            }
            if replicas != from {
                return Err(ProviderError::Conflict(format!("{id} has {replicas} replicas, not {from}")));
            }
            if if to > from { max.is_some_and(|max| to > max) } else { to < min } {
                return Err(ProviderError::Refused(format!("{to} replicas are outside the size annotations of {id}")));
            }
            if to < from {
                fresh.read_members(id).await?;
                let family = fresh.objects.family(id)?;
                if let Some(unsettled) = family.unsettled(&[]) {
                    return Err(ProviderError::Conflict(unsettled.detail));
                }
                if family.staying().count() > to as usize {
                    return Err(ProviderError::Conflict(format!("lowering {id} to {to} would cost a machine")));
                }
                if fresh.clear_idle_marks(&family, |_| true).await? {
                    return Ok(None);
                }
            }
            unless_conflict(fresh.write(json!({}), json!({"replicas": to})).await)
        };
        retry_on_conflict(attempt).await?.ok_or_else(|| contended(id))
    }

    /// Takes the removal of each of `machines` as far as it can go without waiting.
    pub async fn start_removals(&self, id: &str, machines: &[Name]) -> Result<Outcomes, ProviderError> {
        let attempt = || async {
            let mut fresh = self.read_scalable(id).await?;
            fresh.read_members(id).await?;
            unless_conflict(fresh.start_removals(id, machines).await).map(Option::flatten)
        };
        retry_on_conflict(attempt).await?.ok_or_else(|| contended(id))
    }

    pub async fn unmark(&self, id: &str, machine: &Name) -> Result<(), ProviderError> {
        let attempt = || async {
            let mut fresh = self.read_scalable(id).await?;
            fresh.read_members(id).await?;
            unless_conflict(fresh.clear_idle_marks(&fresh.objects.family(id)?, |name| name == machine).await.map(drop))
        };
        retry_on_conflict(attempt).await?.ok_or_else(|| contended(id))
    }

    async fn read_scalable(&self, id: &str) -> Result<Fresh<'_>, ProviderError> {
        let mut fresh = Fresh {
            management: self,
            objects: Objects::default(),
            path: String::new(),
            resource_version: String::new(),
            machine_versions: BTreeMap::new(),
        };
        for kind in [Kind::MachineDeployment, Kind::MachineSet] {
            fresh.path = self.path(kind, id).await?;
            if let Some(object) = self.api.get::<Object>(&fresh.path).await? {
                fresh.resource_version.clone_from(&object.metadata.resource_version);
                fresh.objects.insert(kind, object);
                break;
            }
        }
        Ok(fresh)
    }

    /// Returns the Machine's new `resourceVersion`.
    async fn set_mark(&self, machine: &str, guard: Value, mark: Option<&str>) -> Result<String, ProviderError> {
        let mut patch = json!({"metadata": guard});
        patch["metadata"]["annotations"] = json!({DELETE_MARK: mark});
        let patched: Object = self.api.patch(&self.path(Kind::Machine, machine).await?, patch).await?;
        Ok(patched.metadata.resource_version)
    }
}

impl Fresh<'_> {
    async fn read_members(&mut self, id: &str) -> Result<(), ProviderError> {
        let management = self.management;
        let selector = self.objects.scalable(id)?.selector.iter().map(|(key, value)| format!("{key}%3D{value}"));
        let query = format!("?labelSelector={}", selector.collect::<Vec<_>>().join(","));
        let sets = management.collection(Kind::MachineSet).await?;
        let machines = management.collection(Kind::Machine).await? + &query;
        let lists =
            tokio::try_join!(management.api.get::<List>(&sets), management.api.list_metadata::<List>(&machines))?;
        let (Some(sets), Some(machines)) = lists else {
            return Err(ProviderError::Unavailable("the API server no longer serves Machines".into()));
        };
        for set in sets.items {
            // The one that is scaled stays as it was read, since that is what the guard covers.
            if !self.objects.sets.contains_key(&set.metadata.name) {
                self.objects.insert(Kind::MachineSet, set);
            }
        }
        for machine in machines.items {
            self.machine_versions.insert(machine.metadata.name.clone(), machine.metadata.resource_version.clone());
            self.objects.insert(Kind::Machine, machine);
        }
        Ok(())
    }

    /// `None` and `Conflict` both call for a fresh read.
    async fn start_removals(&self, id: &str, machines: &[Name]) -> Result<Option<Outcomes>, ProviderError> {
        let family = self.objects.family(id)?;
        let Scalable { replicas, .. } = *family.scalable;
        let min = family.scalable.bounds()?.0;
        let unsettled = family.unsettled(machines);
        // A paused Cluster may be in the middle of `clusterctl move`, and is left as it is.
        let is_absorbed = (family.has_no_surplus() || family.is_rolling_out()) && family.paused().is_none();
        let is_shrinking = family.staying().count() > replicas as usize;
        let (mut outcomes, mut leaving) = (Outcomes::new(), Vec::new());
        for name in machines {
            let outcome = match (family.members.iter().find(|member| member.machine.id == *name), &unsettled) {
                (None, _) => self.confirm_gone(id, name).await,
                (Some(member), _) if !member.is_live() => Ok(Removed::Yes),
                (Some(member), _) if family.scalable.lowered_for(member) && is_absorbed => self.delete(member).await,
                (Some(member), _) if family.scalable.lowered_for(member) => Ok(Removed::NotYet),
                (Some(_), Some(unsettled)) => Err(ProviderError::Conflict(unsettled.detail.clone())),
                // Someone else's decrement would take our marked Machine, and leave ours to hit another.
                (Some(_), None) if is_shrinking => Ok(Removed::NotYet),
                // The replicas cannot be lowered, so the controller will replace the Machine.
                (Some(member), None) if replicas <= min => self.delete(member).await,
                (Some(_), None) if leaving.len() >= (replicas - min) as usize => Ok(Removed::NotYet),
                (Some(&member), None) => {
                    leaving.push(member);
                    Ok(Removed::NotYet)
                }
            };
            outcomes.insert(name.clone(), outcome);
        }
        if !leaving.is_empty() {
            let names: Vec<Name> = leaving.iter().map(|member| member.machine.id.clone()).collect();
            if let Some(unsettled) = family.unsettled(&names) {
                let held = Err(ProviderError::Conflict(unsettled.detail));
                outcomes.extend(names.into_iter().map(|name| (name, held.clone())));
            } else if self.clear_idle_marks(&family, |name| !machines.contains(name)).await? {
                return Ok(None);
            } else {
                self.mark_and_lower(&family, &leaving).await?;
            }
        }
        Ok(Some(outcomes))
    }

    async fn mark_and_lower(&self, family: &Family<'_>, leaving: &[&MachineObject]) -> Result<(), ProviderError> {
        let management = self.management;
        // A new value each time, so that a Machine's version shows that it was marked again.
        let mark = format!("{OWN_MARK}{}", now());
        let marking = leaving.iter().map(|it| management.set_mark(&it.machine.id, json!({"uid": it.uid}), Some(&mark)));
        let marked = join_all(marking).await;
        let result = match marked.iter().find_map(|marked| marked.as_ref().err()) {
            Some(error) => Err(error.clone()),
            None => {
                let uids = uids(pending(family).chain(leaving.iter().copied()));
                let replicas = family.scalable.replicas - leaving.len() as u32;
                self.write(json!({LOWERED_FOR: uids}), json!({"replicas": replicas})).await
            }
        };
        // After any other failure the replicas may have been lowered, by this write or by a rival's.
        if let Err(ProviderError::Refused(_)) = result {
            for (member, version) in leaving.iter().zip(marked) {
                if let Ok(version) = version {
                    management.set_mark(&member.machine.id, json!({"resourceVersion": version}), None).await.ok();
                }
            }
        }
        result
    }

    /// Returns whether there were any, in which case this read is used up.
    async fn clear_idle_marks(
        &self,
        family: &Family<'_>,
        is_to_stay: impl Fn(&Name) -> bool,
    ) -> Result<bool, ProviderError> {
        let is_leftover = |member: &&MachineObject| family.has_idle_mark(member) && is_to_stay(&member.machine.id);
        let leftovers: Vec<&MachineObject> = family.live().filter(is_leftover).collect();
        if leftovers.is_empty() {
            return Ok(false);
        }
        // The decrement that a mark was set for may still be on its way, and must not land once the mark is gone.
        let still_pending = uids(pending(family).filter(|member| !is_leftover(member)));
        self.write(json!({FENCE: self.resource_version, LOWERED_FOR: still_pending}), json!({})).await?;
        for name in leftovers.iter().filter(|it| it.mark == Some(Mark::Ours)).map(|it| &it.machine.id) {
            self.management.set_mark(name, json!({"resourceVersion": self.machine_versions.get(name)}), None).await?;
        }
        Ok(true)
    }

    async fn confirm_gone(&self, id: &str, name: &str) -> Result<Removed, ProviderError> {
        match self.management.api.get::<IgnoredAny>(&self.management.path(Kind::Machine, name).await?).await? {
            None => Ok(Removed::Yes),
            Some(_) => Err(ProviderError::Refused(format!("Machine {name} does not belong to {id}"))),
        }
    }

    async fn delete(&self, member: &MachineObject) -> Result<Removed, ProviderError> {
        let path = self.management.path(Kind::Machine, &member.machine.id).await?;
        self.management.api.delete(&path, &member.uid).await.map(|()| Removed::Yes)
    }

    async fn write(&self, annotations: Value, spec: Value) -> Result<(), ProviderError> {
        let metadata = json!({"resourceVersion": self.resource_version, "annotations": annotations});
        self.management.api.patch::<IgnoredAny>(&self.path, json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }
}

/// The live Machines that a decrement of ours is meant for.
fn pending<'a>(family: &Family<'a>) -> impl Iterator<Item = &'a MachineObject> {
    family.live().filter(|member| family.scalable.lowered_for(member))
}

/// The value of [`LOWERED_FOR`]. With no Machine, the annotation is removed.
fn uids<'a>(members: impl Iterator<Item = &'a MachineObject>) -> Option<String> {
    Some(members.map(|member| member.uid.as_str()).collect::<Vec<_>>().join(",")).filter(|uids| !uids.is_empty())
}

fn contended(id: &str) -> ProviderError {
    ProviderError::Unavailable(format!("others keep writing to {id}"))
}
