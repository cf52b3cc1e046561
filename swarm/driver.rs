//! Plays a node's device drivers: they publish the group's devices a while after the node is Ready.

use ebbtide_model::{Attribute, DeviceSlice, ListedDevice};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cache::{Entry, remaining};
use super::server::Kind;
use super::{Step, Swarm};

/// The API server's limit.
const MOST_DEVICES_A_SLICE: usize = 128;

/// For a node that is Ready. The node owns its slices, so the garbage collector removes them with it.
pub async fn step(swarm: &Swarm, entry: &Entry) -> Step {
    let (server, node, name) = (&swarm.server, &*entry.object, entry.object.name_any());
    let group = swarm.groups.iter().find(|group| !group.node.devices.is_empty() && group.has_node(node));
    let Some(group) = group.filter(|_| !swarm.cache.borrow().published.contains(&name)) else {
        return Ok(None);
    };
    if let Some(left) = remaining(entry.seen, swarm.timing.not_ready.saturating_add(swarm.timing.driver_start)) {
        return Ok(Some(left));
    }
    for (number, pool) in group.node.devices.iter().enumerate() {
        for mut slice in resource_slices(&pool.slice_of(&name.as_str().into(), number)) {
            slice["metadata"]["ownerReferences"] = server.owner_reference(Kind::Node, node);
            server.create(Kind::ResourceSlice, slice).await?;
        }
    }
    swarm.cache.borrow_mut().published.insert(name);
    Ok(None)
}

fn resource_slices(whole: &DeviceSlice) -> Vec<Value> {
    let parts = whole.devices.chunks(MOST_DEVICES_A_SLICE);
    let pool = json!({"name": whole.pool, "generation": whole.generation, "resourceSliceCount": parts.len()});
    let slice = |(at, devices): (usize, &[ListedDevice])| {
        let devices: Value = devices.iter().map(device).collect();
        json!({
            "metadata": {"name": format!("{}-{at}", whole.name)},
            "spec": {"driver": whole.driver, "nodeName": whole.node, "pool": pool, "devices": devices},
        })
    };
    parts.enumerate().map(slice).collect()
}

/// With the fields that a config can state.
fn device(ListedDevice { name, device, .. }: &ListedDevice) -> Value {
    let typed = |attribute: &Attribute| match attribute {
        Attribute::Bool(value) => json!({"bool": value}),
        Attribute::Int(value) => json!({"int": value}),
        Attribute::String(value) => json!({"string": value}),
        Attribute::Version { version } => json!({"version": version}),
    };
    let attributes: Value = device.attributes.iter().map(|(name, value)| (name.as_str(), typed(value))).collect();
    let capacity: Value = device.capacity.iter().map(|(name, all)| (name.as_str(), json!({"value": all}))).collect();
    let is_shareable = device.shareable.then_some(true);
    json!({"name": name, "attributes": attributes, "capacity": capacity, "allowMultipleAllocations": is_shareable})
}

#[cfg(test)]
mod tests {
    use ebbtide_model::DevicePool;

    use super::*;

    #[test]
    fn a_pool_too_large_for_one_slice_is_split() {
        let pool = DevicePool { devices: vec![(130, Default::default())], ..DevicePool::default() };
        let slices = resource_slices(&pool.slice_of(&"node".into(), 0));
        let sizes: Vec<_> = slices.iter().map(|slice| slice["spec"]["devices"].as_array().unwrap().len()).collect();
        assert_eq!(sizes, [128, 2]);
        assert_eq!(slices[1]["spec"]["pool"]["resourceSliceCount"], 2);
        assert_ne!(slices[0]["metadata"]["name"], slices[1]["metadata"]["name"]);
    }
}
