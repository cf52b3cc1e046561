//! Groups from a CSV file: either a price list with one type a row, or an inventory with one node a row.

use std::collections::BTreeMap;

use ebbtide_formats::price_list::{MachineType, Machines};
use ebbtide_model::{Labels, Resources, UsageError, keys};
use serde_json::{Value, json};

use super::{GPU, GPU_MODEL, Sheet, label_value};
use crate::world::MAX_PODS;

/// Groups as the config writes them. Notes on what was read are added to `notes`.
pub fn read(sheet: &Sheet, notes: &mut Vec<String>) -> Result<Vec<Value>, UsageError> {
    let nodes = match Machines::read(sheet, notes)? {
        Machines::Types(types) => return Ok(types.iter().map(priced_group).collect()),
        Machines::Nodes(nodes) => nodes,
    };
    let mut counts: BTreeMap<(Resources, Labels), u32> = BTreeMap::new();
    for node in &nodes {
        *counts.entry(shape(node)).or_default() += 1;
    }
    notes.push(format!(
        "It has no prices, so it is taken as a list of nodes: {} shapes, each a group of at most as many. \
         Name a column of prices with --machine-column price=HEADER.",
        counts.len()
    ));
    let groups = counts.iter().enumerate().map(|(at, ((allocatable, labels), count))| {
        let gpus = labels.get(GPU_MODEL).map(|model| format!("-{}x{model}", allocatable.get(GPU)));
        let size = format!("{}c-{}g", allocatable.cpu() / 1000, allocatable.memory() >> 30);
        let name = format!("n{}-{size}{}", at + 1, gpus.unwrap_or_default());
        json!({"name": name, "max_nodes": count, "node": node(allocatable, labels)})
    });
    Ok(groups.collect())
}

fn priced_group(machine: &MachineType) -> Value {
    let (allocatable, mut labels) = shape(machine);
    let written = Some(machine.name.as_str()).filter(|name| name.is_ascii() && !label_value(name).is_empty());
    let name = written.map_or_else(|| format!("line-{}", machine.line), label_value);
    labels.insert(keys::INSTANCE_TYPE, written.filter(|name| keys::is_label_value(name)).unwrap_or(&name));
    json!({"name": name, "price": machine.price, "node": node(&allocatable, &labels)})
}

fn shape(machine: &MachineType) -> (Resources, Labels) {
    let mut allocatable = Resources::new(machine.cpu_millis, machine.memory_bytes, machine.pods.unwrap_or(MAX_PODS));
    allocatable.set(GPU, machine.gpus);
    let labels = [(GPU_MODEL, &machine.gpu_model), (keys::ARCH, &machine.arch)];
    (allocatable, labels.iter().filter_map(|(key, value)| Some((*key, label_value(value.as_ref()?)))).collect())
}

fn node(allocatable: &Resources, labels: &Labels) -> Value {
    let quantity = |name, amount| if name == "cpu" { format!("{amount}m") } else { format!("{amount}") };
    let allocatable: BTreeMap<_, _> = allocatable.iter().map(|(name, amount)| (name, quantity(name, amount))).collect();
    json!({"allocatable": allocatable, "labels": labels})
}
