//! Groups from a CSV file: either a price list with one type a row, or an inventory with one node a row.

use std::collections::BTreeMap;

use ebbtide_model::{Labels, Resources, UsageError, keys};
use serde_json::{Value, json};

use super::cells::Measure;
use super::table::{Field, Row, Table, field};
use super::{GPU, GPU_MODEL, Sheet, label_value};
use crate::world::MAX_PODS;

const FIELDS: [Field; 8] = [
    field("name", Measure::Text, false, &["name", "instancetype", "type"]),
    field("cpu", Measure::Millicores, true, &["allocatablecpu", "cpu", "cpus", "vcpu", "vcpus", "cores"]),
    field("memory", Measure::Bytes, true, &["allocatablememory", "memory", "mem", "ram"]),
    field("pods", Measure::Number, false, &["maxpods", "pods"]),
    field("gpu", Measure::Number, false, &["gpus", "gpu", "numgpu"]),
    field("gpu_model", Measure::Text, false, &["gpumodel", "model"]),
    field("arch", Measure::Text, false, &["arch", "architecture"]),
    field(
        "price",
        Measure::Price,
        false,
        &["usdperhour", "priceperhour", "hourlyprice", "price", "costperhour", "cost"],
    ),
];

/// Groups as the config writes them. Notes on what was read are added to `notes`.
pub fn read(sheet: &Sheet, notes: &mut Vec<String>) -> Result<Vec<Value>, UsageError> {
    let table = Table::read(sheet, &FIELDS, "--machine-column")?;
    notes.push(table.describe());
    notes.extend(table.notes.iter().cloned());
    if table.has("price") {
        return table.rows().map(|row| priced_group(&row)).collect();
    }
    let mut counts: BTreeMap<(Resources, Labels), u32> = BTreeMap::new();
    for row in table.rows() {
        *counts.entry(shape(&row)?).or_default() += 1;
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

fn priced_group(row: &Row<'_>) -> Result<Value, UsageError> {
    let (allocatable, mut labels) = shape(row)?;
    let written = row.text("name").filter(|name| name.is_ascii() && !label_value(name).is_empty());
    let name = written.map_or_else(|| format!("line-{}", row.line()), label_value);
    labels.insert(keys::INSTANCE_TYPE, written.filter(|name| keys::is_label_value(name)).unwrap_or(&name));
    Ok(json!({"name": name, "price": row.required("price")?, "node": node(&allocatable, &labels)}))
}

fn shape(row: &Row<'_>) -> Result<(Resources, Labels), UsageError> {
    let pods = row.amount("pods")?.map_or(MAX_PODS, |pods| pods as i64);
    let mut allocatable =
        Resources::new(row.required("cpu")?.round() as i64, row.required("memory")?.round() as i64, pods);
    allocatable.set(GPU, row.amount("gpu")?.unwrap_or(0.0) as i64);
    let labels = [(GPU_MODEL, "gpu_model"), (keys::ARCH, "arch")];
    Ok((allocatable, labels.iter().filter_map(|(key, field)| Some((*key, label_value(row.text(field)?)))).collect()))
}

fn node(allocatable: &Resources, labels: &Labels) -> Value {
    let quantity = |name, amount| if name == "cpu" { format!("{amount}m") } else { format!("{amount}") };
    let allocatable: BTreeMap<_, _> = allocatable.iter().map(|(name, amount)| (name, quantity(name, amount))).collect();
    json!({"allocatable": allocatable, "labels": labels})
}
