//! A baseline after Clusterman's rule: it sizes a pool by the sum of its requests, and knows nothing of where a pod
//! fits or what a machine costs.
//!
//! Each machine has a weight of one. Unlike Clusterman's defaults, it drains a node first and takes nodes that have
//! pods, since it could otherwise hardly shrink at all.

use std::convert::Infallible;
use std::time::Duration;

use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::{Config, Pool};
use ebbtide_model::provider::{NewMachine, Order};
use ebbtide_model::{Effect, GroupKey, MachineState, Name, Node, PODS, Pod, Resources, Taint};
use ebbtide_planner::scheduling::admits;

use super::stage::pool_of;
use crate::world::{GroupModel, State, World};

/// The shortest that Clusterman allows.
const PERIOD: Duration = Duration::from_secs(60);
/// These two are from its sample config.
const SETPOINT: f64 = 0.7;
const MARGIN: f64 = 0.1;
const PENDING_MULTIPLIER: i64 = 2;
const DRAIN_TAINT: &str = "clusterman.yelp.com/terminating";

pub async fn run(world: &World, config: &Config) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        for pool in &config.pools {
            resize(&mut world.state(), config, pool);
            drain(world, pool).await;
        }
    }
}

/// The machines of a group that are to stay.
fn staying(state: &State, group: &GroupKey) -> Vec<Name> {
    let machines = state.listing(group).into_iter().flat_map(|listing| &listing.machines);
    let live = machines.filter(|machine| machine.state != MachineState::Deleting).map(|machine| machine.id.clone());
    live.filter(|id| !state.cluster().nodes.get(id).is_some_and(|node| is_draining(node))).collect()
}

fn is_draining(node: &Node) -> bool {
    node.taint(DRAIN_TAINT).is_some()
}

fn resize(state: &mut State, config: &Config, pool: &Pool) {
    let groups: Vec<GroupKey> = pool.groups.iter().map(|group| pool.key_of(group)).collect();
    let unfilled = |group| state.listing(group).map_or(0, |listing| listing.unfilled());
    let sizes: Vec<u32> = groups.iter().map(|group| staying(state, group).len() as u32 + unfilled(group)).collect();
    let (mut capacity, mut request, mut ready, mut permanent) = (Resources::default(), Resources::default(), 0, 0);
    for node in
        state.cluster().nodes.values().filter(|node| pool_of(config, node).is_some_and(|own| own.name == pool.name))
    {
        for pod in state.cluster().pods_on(&node.name) {
            request += &pod.spec.requests;
        }
        if node.ready && !is_draining(node) {
            capacity += &node.allocatable;
            ready += 1;
            permanent += u32::from(!state.has_machine(&node.name));
        }
    }
    for pod in state.cluster().unbound_pods.values().filter(|pod| pool_for(config, pod) == Some(&pool.name)) {
        request += &pod.spec.requests.times(PENDING_MULTIPLIER);
    }
    let current = sizes.iter().sum::<u32>() + permanent;
    let wanted = target(current, ready, &request, &capacity).max(pool.min_nodes).min(pool.max_nodes);
    let least = current.saturating_sub(pool.max_remove.of(current));
    let wanted = wanted.clamp(least, current.saturating_add(pool.max_add.unwrap_or(u32::MAX)));
    let limits: Vec<u32> = pool.groups.iter().map(|group| group.max_nodes.unwrap_or(u32::MAX)).collect();
    let targets = spread(sizes.clone(), &limits, wanted.saturating_sub(permanent));
    for ((group, size), target) in groups.iter().zip(sizes).zip(targets) {
        grow(state, group, target.saturating_sub(size));
        prune(state, config, group, target);
    }
}

/// Clusterman's pods carry their pool's label. These fall to the first pool with a group that would take them.
fn pool_for<'a>(config: &'a Config, pod: &Pod) -> Option<&'a Name> {
    let takes = |pool: &Pool, group| {
        let template = GroupModel::promised(pool, group).node;
        let node = Node { labels: template.labels, taints: template.taints, ..Node::default() };
        pool.pods.admits(&pod.spec)
            && pod.spec.requests.fits_in(&template.allocatable)
            && admits(&pod.spec, &node).is_ok()
    };
    config.groups().find(|(_, pool, group)| takes(pool, *group)).map(|(_, pool, _)| &pool.name)
}

fn target(current: u32, ready: u32, request: &Resources, capacity: &Resources) -> u32 {
    if request.is_empty() {
        return 0;
    }
    if ready == 0 {
        return current.max(1);
    }
    let counted = capacity.iter().filter(|(name, _)| *name != PODS);
    let usage = counted.map(|(name, total)| request.get(name) as f64 / total as f64).fold(0.0, f64::max);
    let new = f64::from(ready) * usage / SETPOINT;
    if (new - f64::from(current)).abs() >= MARGIN * f64::from(current) { new.ceil() as u32 } else { current }
}

/// One machine at a time, the smallest group gains or the largest loses.
fn spread(mut sizes: Vec<u32>, limits: &[u32], total: u32) -> Vec<u32> {
    let current: u32 = sizes.iter().sum();
    for _ in current..total {
        if let Some(size) =
            sizes.iter_mut().zip(limits).filter(|(size, limit)| **size < **limit).map(|(size, _)| size).min()
        {
            *size += 1;
        }
    }
    for _ in total..current {
        if let Some(size) = sizes.iter_mut().rev().max() {
            *size -= 1;
        }
    }
    sizes
}

fn grow(state: &mut State, group: &GroupKey, count: u32) {
    let made = state.truth().machines.len();
    let named = |number| NewMachine {
        name: format!("{}-{:04}", group.group, made + number).into(),
        labels: Default::default(),
        taints: Vec::new(),
    };
    let order = match state.listing(group).ok().and_then(|listing| listing.target) {
        Some(from) => Order::Target { from, to: from + count },
        None => Order::Names((1..=count as usize).map(named).collect()),
    };
    // A group that is sold out is asked again in the next period.
    state.order(group, &order).ok();
}

/// Taints the nodes above the target: those with no pods first, then those with the fewest.
fn prune(state: &mut State, config: &Config, group: &GroupKey, target: u32) {
    let mut machines = staying(state, group);
    let surplus = machines.len().saturating_sub(target as usize);
    let cluster = state.cluster().clone();
    let is_pinned = |pod: &Pod| config.pods.safe_to_evict_keys.iter().any(|key| pod.spec.annotations.has(key, "false"));
    machines.retain(|id| cluster.nodes.contains_key(id) && !cluster.pods_on(id).iter().any(is_pinned));
    machines.sort_by_key(|id| cluster.pods_on(id).iter().filter(|pod| pod.must_leave()).count());
    for id in machines.iter().take(surplus) {
        state.update_node(id, |node| node.taints.push(Taint::new(DRAIN_TAINT, "", Effect::NoSchedule)));
    }
}

async fn drain(world: &World, pool: &Pool) {
    let cluster = world.state().cluster().clone();
    for group in pool.groups.iter().map(|group| pool.key_of(group)) {
        let Ok(listing) = world.state().listing(&group).cloned() else { continue };
        let nodes = listing.machines.iter().filter_map(|machine| cluster.nodes.get(&machine.id));
        for node in nodes.filter(|node| is_draining(node)) {
            let pods: Vec<&Pod> = cluster.pods_on(&node.name).iter().filter(|pod| pod.must_leave()).collect();
            // Whatever is refused is tried again in the next period.
            for pod in &pods {
                world.evict(&pod.reference(), None).await.ok();
            }
            if pods.is_empty() || !node.ready {
                world.state().remove_machine(&group, &node.name).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_sizes_that_clustermans_own_tests_expect() {
        let capacity = Resources::new(80_000, 0, 0);
        for (cores, expected) in [(51, [10, 10]), (61, [10, 10]), (70, [13, 12]), (42, [8, 8]), (56 + 2 * 14, [16, 15])]
        {
            let total = target(20, 20, &Resources::new(cores * 1000, 0, 0), &capacity);
            assert_eq!(spread(vec![10, 10], &[50, 50], total), expected, "{cores} cores");
        }
    }
}
