//! Hashes what a recording holds beside the cluster's objects. Free text may quote any name, so it is left out.

use std::sync::Arc;

use ebbtide_model::config::Commitment;
use ebbtide_model::snapshot::{Answer, GroupView};
use ebbtide_model::{Brake, Catalogue, Listing, Machine, MachineState, NodeTemplate, Unsettled};
use ebbtide_planner::{Evicted, Memory, Timers};
use serde_json::Value;

use super::Hasher;
use crate::recording::entry::{Entry, Moment};

/// The fields of a plan that hold one of a few fixed words, or a time.
const FIXED_FIELDS: [&str; 6] = ["reason", "status", "mode", "kind", "next_pass", "until"];

impl Hasher {
    /// `None` if the entry is left out. Objects pass as they are: they are hashed before they become entries.
    pub fn entry(&self, entry: Entry) -> Option<Entry> {
        Some(match entry {
            Entry::Config(_) | Entry::Spec(_) | Entry::Pod(_) | Entry::Put(_) | Entry::Remove(_) => entry,
            Entry::Group { key, view } => Entry::Group { key, view: view.map(|view| self.view(view)) },
            Entry::Catalogue { key, catalogue } => {
                Entry::Catalogue { key, catalogue: catalogue.map(|catalogue| Arc::new(self.catalogue(&catalogue))) }
            }
            Entry::Memory(memory) => Entry::Memory(self.memory(&memory.into()).into()),
            Entry::Plan(plan) => Entry::Plan(Arc::new(self.plan("", &plan))),
            Entry::Moment(moment) => {
                let hide = |brake: Brake| Brake { node: self.optional(brake.node), detail: String::new(), ..brake };
                Entry::Moment(Moment { brakes: moment.brakes.into_iter().map(hide).collect(), ..moment })
            }
            Entry::Happened { .. } => return None,
        })
    }

    fn view(&self, view: GroupView) -> GroupView {
        let answer = match view.answer {
            Answer::Listed(listing) => Answer::Listed(self.listing(&listing)),
            Answer::Failed { last, .. } => {
                Answer::Failed { error: String::new(), last: last.map(|listing| self.listing(&listing)) }
            }
        };
        GroupView { answer, ..view }
    }

    fn listing(&self, listing: &Listing) -> Arc<Listing> {
        let mut machines: Vec<_> = listing.machines.iter().map(|machine| self.machine(machine)).collect();
        machines.sort_by(|a, b| a.id.cmp(&b.id));
        Arc::new(Listing {
            machines,
            template: self.template(&listing.template),
            catalogue: None,
            varying_labels: listing.varying_labels.iter().map(|key| self.key(key)).collect(),
            zones: listing.zones.clone(),
            unsettled: listing.unsettled.as_ref().map(|unsettled| Unsettled { detail: String::new(), ..*unsettled }),
            launch_failure: listing.launch_failure.as_ref().map(|(class, _)| (*class, String::new())),
            ..*listing
        })
    }

    fn template(&self, template: &NodeTemplate) -> NodeTemplate {
        NodeTemplate {
            labels: self.labels(&template.labels),
            taints: self.taints(&template.taints),
            devices: template.devices.iter().map(|pool| self.device_pool(pool)).collect(),
            storage: template.storage.iter().map(|(class, bytes)| (self.name(class), *bytes)).collect(),
            ..template.clone()
        }
    }

    /// The names of offerings stay, like the instance types and zones that they are made of.
    fn catalogue(&self, catalogue: &Catalogue) -> Catalogue {
        let mut entries = catalogue.entries().to_vec();
        entries.iter_mut().for_each(|entry| entry.template = Arc::new(self.template(&entry.template)));
        let hide = |it: &Commitment| Commitment { name: self.name(&it.name), ..it.clone() };
        Catalogue::new(entries, catalogue.commitments.iter().map(hide).collect())
    }

    fn machine(&self, machine: &Machine) -> Machine {
        Machine {
            id: self.name(&machine.id),
            state: match &machine.state {
                MachineState::Failed { class, .. } => MachineState::Failed { class: *class, message: String::new() },
                state => state.clone(),
            },
            provider_id: self.optional(machine.provider_id.clone()),
            node_ref: self.optional(machine.node_ref.clone()),
            system_uuid: machine.system_uuid.as_ref().map(|uuid| self.name(&uuid.to_lowercase())),
            hostname: self.optional(machine.hostname.clone()),
            host: self.optional(machine.host.clone()),
            offering: machine.offering.clone(),
            token: self.optional(machine.token.clone()),
            ..*machine
        }
    }

    /// Only the timers that say when a node may go.
    fn memory(&self, memory: &Memory) -> Memory {
        let timers = memory.timers.iter().map(|(pool, timers)| {
            let removable = timers.removable.iter().map(|(node, since)| (self.name(node), *since)).collect();
            (
                pool.clone(),
                Timers {
                    removable,
                    replacements: timers.replacements.iter().map(|it| self.replacement(it)).collect(),
                    weights: timers.weights.iter().map(|(node, weight)| (self.name(node), *weight)).collect(),
                    cooldown: timers.cooldown.clone(),
                    partitioned: timers.partitioned.iter().map(|node| self.name(node)).collect(),
                    evicted: timers
                        .evicted
                        .iter()
                        .map(|(uid, evicted)| (self.name(uid), self.evicted(evicted)))
                        .collect(),
                    ..Timers::default()
                },
            )
        });
        Memory { timers: timers.collect(), ..Memory::default() }
    }

    fn evicted(&self, evicted: &Evicted) -> Evicted {
        Evicted { namespace: self.name(&evicted.namespace), workload: self.name(&evicted.workload), ..evicted.clone() }
    }

    fn plan(&self, field: &str, value: &Value) -> Value {
        match value {
            Value::String(_) if FIXED_FIELDS.contains(&field) => value.clone(),
            Value::String(_) if matches!(field, "detail" | "condition") => "".into(),
            Value::String(key) if matches!(field, "pod" | "evict" | "object") => {
                self.object_key(&key.clone().into()).to_string().into()
            }
            Value::String(name) => self.name(name).as_str().into(),
            Value::Array(items) => items.iter().map(|item| self.plan(field, item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, value)| (name, self.plan(name, value))).collect(),
            _ => value.clone(),
        }
    }
}
