//! A group as Cluster API holds it: what is scaled, its MachineSets and their Machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{FailureClass, Machine, MachineState, Name, Unsettled};

use super::objects::{DELETE_MARK, Kind, MachineObject, Mark, Object, Scalable};
use crate::providers::shared::secrets::quote;

pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// The objects of a namespace, or those of one group, by name.
#[derive(Clone, Default)]
pub struct Objects {
    pub deployments: Arc<BTreeMap<Name, Scalable>>,
    pub sets: Arc<BTreeMap<Name, Scalable>>,
    pub machines: Arc<BTreeMap<Name, MachineObject>>,
}

pub struct Family<'a> {
    pub scalable: &'a Scalable,
    pub sets: Vec<&'a Scalable>,
    pub members: Vec<&'a MachineObject>,
}

impl Objects {
    pub fn insert(&mut self, kind: Kind, object: Object) {
        let name = object.metadata.name.clone();
        match kind {
            Kind::MachineDeployment => {
                Arc::make_mut(&mut self.deployments).extend([(name, Scalable::new(kind, object))])
            }
            Kind::MachineSet => Arc::make_mut(&mut self.sets).extend([(name, Scalable::new(kind, object))]),
            Kind::Machine => Arc::make_mut(&mut self.machines).extend([(name, MachineObject::new(object))]),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.deployments, &other.deployments)
            && Arc::ptr_eq(&self.sets, &other.sets)
            && Arc::ptr_eq(&self.machines, &other.machines)
    }

    pub fn scalable(&self, id: &str) -> Result<&Scalable, ProviderError> {
        match (self.deployments.get(id), self.sets.get(id)) {
            (Some(deployment), _) => Ok(deployment),
            (None, Some(Scalable { deployment: Some(owner), .. })) => Err(ProviderError::Refused(format!(
                "the MachineSet {id} belongs to a MachineDeployment; set the group's `id` to {owner}"
            ))),
            (None, Some(set)) => Ok(set),
            (None, None) => Err(ProviderError::Refused(format!(
                "there is no MachineDeployment or MachineSet {id}; check the group's `id` and the provider's `namespace`"
            ))),
        }
    }

    pub fn family(&self, id: &str) -> Result<Family<'_>, ProviderError> {
        let scalable = self.scalable(id)?;
        let is_deployment = scalable.kind == Kind::MachineDeployment;
        let is_ours = |set: &Scalable| match &set.deployment {
            Some(owner) => is_deployment && owner == id,
            None => !is_deployment && set.name == id,
        };
        // The owner decides. A label stands in only while that MachineSet is unknown.
        let belongs = |member: &&MachineObject| match member.set.as_ref().and_then(|set| self.sets.get(set)) {
            Some(set) => is_ours(set),
            None => is_deployment && member.deployment.as_deref() == Some(id),
        };
        Ok(Family {
            scalable,
            sets: self.sets.values().filter(|set| is_ours(set)).collect(),
            members: self.machines.values().filter(belongs).collect(),
        })
    }
}

impl Scalable {
    /// The least and the most replicas, by the annotations that Cluster Autoscaler reads too.
    pub fn bounds(&self) -> Result<(u32, Option<u32>), ProviderError> {
        let bound = |key: &str| {
            self.annotations.get(key).map(|text| text.trim().parse()).transpose().map_err(|_| {
                ProviderError::Refused(format!("{key} on {} {} must be a whole number", self.kind, self.name))
            })
        };
        Ok((bound(MIN_SIZE)?.unwrap_or(0), bound(MAX_SIZE)?))
    }
}

impl<'a> Family<'a> {
    pub fn live(&self) -> impl Iterator<Item = &'a MachineObject> {
        self.members.iter().copied().filter(|member| member.is_live())
    }

    /// The live Machines that no decrement of ours is meant for.
    pub fn staying(&self) -> impl Iterator<Item = &'a MachineObject> {
        self.live().filter(|member| !self.scalable.lowered_for(member))
    }

    /// Whether the replicas allow for every live Machine, so that the controller has no reason to delete one.
    pub fn has_no_surplus(&self) -> bool {
        self.live().count() <= self.scalable.replicas as usize
    }

    /// Whether our mark on the Machine has no decrement behind it, or one that something else has absorbed.
    pub fn has_idle_mark(&self, member: &MachineObject) -> bool {
        member.is_live()
            && if self.scalable.lowered_for(member) { self.has_no_surplus() } else { member.mark == Some(Mark::Ours) }
    }

    /// A Machine whose decrement is written is listed as being deleted, since the controller may take it at any moment.
    /// As a live one it would seem to fill the next order, and that order would be placed again.
    pub fn machines(&self) -> impl Iterator<Item = Machine> {
        self.members.iter().map(|member| {
            let is_lowered_for = self.scalable.lowered_for(member);
            Machine {
                state: if is_lowered_for { MachineState::Deleting } else { member.machine.state.clone() },
                marked: member.is_live() && (is_lowered_for || member.mark == Some(Mark::Ours)),
                ..member.machine.clone()
            }
        })
    }

    /// What is scaled or one of its active MachineSets, if its controller is paused.
    pub fn paused(&self) -> Option<&'a Scalable> {
        let active = self.sets.iter().copied().filter(|set| set.has_replicas);
        std::iter::once(self.scalable).chain(active).find(|it| it.is_paused)
    }

    /// Why a MachineSet that wants more Machines cannot create them.
    pub fn launch_failure(&self) -> Option<(FailureClass, String)> {
        let wanting = self.sets.iter().filter(|set| set.is_observed && set.has_replicas);
        let mut reasons = wanting.filter_map(|set| Some(format!("MachineSet {}: {}", set.name, set.blocked.as_ref()?)));
        reasons.next().map(|reason| (FailureClass::Other, quote(&reason, [])))
    }

    pub fn is_rolling_out(&self) -> bool {
        let active = || self.sets.iter().filter(|set| set.has_replicas);
        let is_due = !self.scalable.is_observed && active().any(|set| set.machine_spec != self.scalable.machine_spec);
        active().count() > 1 || is_due
    }

    /// Why lowering the replicas now might cost a machine other than those in `leaving`.
    pub fn unsettled(&self, leaving: &[Name]) -> Option<Unsettled> {
        if let Some(Scalable { kind, name, .. }) = self.paused() {
            return Some(Unsettled {
                detail: format!("{kind} {name} is paused, or its Cluster is"),
                stops_growth: true,
            });
        }
        let Scalable { kind, name, .. } = self.scalable;
        let detail = if self.is_rolling_out() && self.scalable.rolls_on_delete {
            // The controller takes any decrement from the oldest MachineSet, wherever the mark is.
            format!("{kind} {name} is in an OnDelete rollout, which ends only once you delete its old Machines")
        } else if self.is_rolling_out() {
            format!("{kind} {name} is in a rollout")
        } else {
            let marked =
                |member: &&MachineObject| member.mark == Some(Mark::Foreign) && !leaving.contains(&member.machine.id);
            let machine = &self.staying().find(marked)?.machine.id;
            format!(
                "someone else marked Machine {machine} for deletion, so it could go undrained in place of another; \
                 delete it, or run `kubectl annotate machine {machine} {DELETE_MARK}-`"
            )
        };
        Some(Unsettled { detail, stops_growth: false })
    }
}
