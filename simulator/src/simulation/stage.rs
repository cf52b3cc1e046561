//! Fills an empty world with a load and with the groups of a config.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::{Config, CountOrPercent, Group, Mode, Pool};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{
    Budget, CatalogueEntry, DevicePool, DeviceSlice, GroupKey, Labels, Name, Node, Role, SystemInfo, UsageError, keys,
};
use serde::Deserialize;

use super::{Load, Policy, Scaler};
use crate::input::{is_load, service_of};
use crate::scenario::{MAX_NODES, Offer};
use crate::world::{Action, BudgetRule, GroupModel, Market, State};
use ebbtide_model::config::Prices;

/// In the order of the config.
pub fn offers(load: &Load, policy: &Policy, notes: &mut Vec<String>) -> Result<Vec<Offer>, UsageError> {
    let config = &policy.config;
    let mut named = load.world.groups.keys().chain(load.incidents.iter().flat_map(|incident| &incident.group));
    if let Some(name) = named.find(|name| !config.groups().any(|(key, ..)| key.group == **name)) {
        return Err(UsageError(format!("the scenario names the group {name:?}, which is not in {}", policy.name)));
    }
    for (_, action) in &load.actions {
        if let Action::AddMigration(migration) = action
            && config.pool(&migration.pool).is_none()
        {
            return Err(UsageError(format!(
                "the scenario migrates the pool {:?}, which is not in {}",
                migration.pool, policy.name
            )));
        }
    }
    let mut saved: BTreeMap<GroupKey, Vec<&Node>> = BTreeMap::new();
    for node in load.cluster.nodes.values() {
        if let Some(key) = group_of(config, node) {
            saved.entry(key).or_default().push(node);
        }
    }
    let (mut offers, mut assumes_rates) = (Vec::new(), policy.assumes_rates);
    for (key, pool, group) in config.groups() {
        let nodes = saved.get(&key).map_or(&[][..], Vec::as_slice);
        let live = nodes.first().copied();
        let mut model = GroupModel::promised(pool, &completed(group, live));
        if group.requirements.is_some() {
            model = GroupModel { market: Some(market(load, nodes, &mut assumes_rates)?), ..GroupModel::default() };
        } else if model.node.allocatable.cpu() == 0 || model.node.allocatable.memory() == 0 {
            let fix = "give it `node.allocatable` with cpu and memory, since no provider is asked";
            return Err(UsageError(format!("{}: the size of group {key} is not known; {fix}", policy.name)));
        } else if GroupModel::promised(pool, group).node.labels.zone().is_none() {
            model.zones = zones_of(nodes);
        }
        if let Some(node) = live.filter(|_| model.node.devices.is_empty()) {
            model.node.devices = slices_on(&load.cluster, &node.name).map(|slice| pool_like(slice)).collect();
        }
        model.image =
            live.map(|node| SystemInfo { system_uuid: Name::default(), ..node.info.clone() }).unwrap_or_default();
        let price = group.price.or_else(|| config.prices.by_rates(&model.node.allocatable));
        assumes_rates |= price.is_none() && model.market.is_none();
        model.price = price.or_else(|| Prices::ASSUMED.by_rates(&model.node.allocatable)).unwrap_or_default();
        model.billing_period = pool.scale_down.billing_period.or(group.billing_period).unwrap_or(model.billing_period);
        let mut initial = 0;
        for changes in [&load.world.machines].into_iter().chain(load.world.groups.get(&group.name)) {
            changes.apply(&mut model);
            initial = changes.initial.unwrap_or(initial);
        }
        if initial > MAX_NODES {
            return Err(UsageError(format!("the `initial` of group {key} is above the limit of {MAX_NODES}")));
        }
        if initial > 0 && model.market.is_some() {
            return Err(UsageError(format!(
                "group {key} has a catalogue, so it has no `initial` machines; remove that"
            )));
        }
        offers.push(Offer { key, model, startup_timeout: pool.startup_timeout, initial });
    }
    check_zones(load, &offers)?;
    notes.extend_from_slice(&config.notes);
    if assumes_rates {
        let [core, gib, gpu] =
            [Prices::ASSUMED.per_core, Prices::ASSUMED.per_gib, Prices::ASSUMED.per_gpu].map(Option::unwrap_or_default);
        notes.push(format!(
            "Groups with no price are taken to cost {core} a core, {gib} a GiB and {gpu} a GPU, for an hour."
        ));
    }
    if !config.commitments.is_empty() {
        notes.push("Every machine is billed at list price, whether or not a commitment pays for it.".into());
    }
    if config.pools.iter().any(|pool| pool.mode == Mode::Observe) {
        notes.push("Pools that only observe are simulated as if they were active.".into());
    }
    let workers = || load.cluster.nodes.values().filter(|node| !node.is_always_permanent());
    if let free @ 1.. = workers().filter(|node| group_of(config, node).is_none()).count() {
        let all = workers().count();
        notes.push(format!("Saved nodes that are in no group, so they cost nothing and never go: {free} of {all}."));
    }
    Ok(offers)
}

/// The scenario's catalogue. A kind of saved node that it lacks is added, at the assumed rates.
fn market(load: &Load, saved: &[&Node], assumes_rates: &mut bool) -> Result<Market, UsageError> {
    let types: Result<Vec<Group>, _> = load.machine_types.iter().map(Group::deserialize).collect();
    let types = types.map_err(|error| UsageError(format!("the machines cannot be a catalogue: {error}")))?;
    let entry = |node: &&Node| {
        let template = completed(&Group::default(), Some(node)).promised();
        CatalogueEntry::new(template, Prices::ASSUMED.by_rates(&node.allocatable))
    };
    let saved: Vec<_> = saved.iter().filter_map(entry).collect();
    let market = load.world.catalogue.market(&types, saved.clone())?;
    *assumes_rates |= saved.iter().any(|entry| market.catalogue.entry(&entry.name) == Some(entry));
    Ok(market)
}

/// The zones that a group's saved nodes are in, if there are several. Cloud and CSI drivers have zone labels of their
/// own, such as `topology.ebs.csi.aws.com/zone`, which must agree with the standard one.
fn zones_of(nodes: &[&Node]) -> Vec<Labels> {
    let mut zones = BTreeMap::new();
    for (zone, node) in nodes.iter().filter_map(|node| Some((node.zone()?, node))) {
        let mut labels = node.labels.clone();
        labels.retain(|key, _| key.contains("zone"));
        zones.entry(zone).or_insert(labels);
    }
    if zones.len() > 1 { zones.into_values().collect() } else { Vec::new() }
}

/// An outage of a misspelt zone would pass for one that did no harm.
fn check_zones(load: &Load, offers: &[Offer]) -> Result<(), UsageError> {
    let nodes = load.cluster.nodes.values().map(|node| &**node).chain(&load.permanent_nodes).map(|node| &node.labels);
    let groups = offers.iter().flat_map(|offer| offer.model.zones.iter().chain([&offer.model.node.labels]));
    let entries = offers.iter().flat_map(|offer| &offer.model.market).flat_map(|it| it.catalogue.entries());
    let known = nodes.chain(groups).chain(entries.map(|entry| &entry.template.labels)).filter_map(Labels::zone);
    let mut named = load.incidents.iter().flat_map(|incident| &incident.zone_outage);
    named.find(|zone| !known.clone().any(|known| known == *zone)).map_or(Ok(()), |zone| {
        Err(UsageError(format!("no node or group is in the zone {zone:?}; list it in a group's `zones` under `world`")))
    })
}

/// The config as it is run: a pool that only observes is active, as it is for `plan`.
pub fn as_run(mut config: Config, step: Duration) -> Config {
    for pool in &mut config.pools {
        if pool.mode == Mode::Observe {
            pool.mode = Mode::Active;
        }
        // Each of these takes a further pass, which would now come a whole step later.
        if step > pool.scale_up.quiet {
            (pool.scale_up.quiet, pool.scale_up.steer, pool.scale_down.steer) = (Duration::ZERO, false, false);
        }
    }
    config
}

/// The group, with what it leaves out taken from one of its nodes.
fn completed(group: &Group, live: Option<&Node>) -> Group {
    let mut group = group.clone();
    let Some(live) = live else { return group };
    let node = &mut group.node;
    node.allocatable = live.allocatable.iter().chain(node.allocatable.iter()).collect();
    let labels = live.labels.iter().chain(node.labels.iter()).filter(|(key, _)| *key != keys::HOSTNAME);
    node.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    let passing =
        keys::STATUS_TAINT_PREFIXES.iter().chain(&keys::STARTUP_TAINT_PREFIXES).chain(&keys::FOREIGN_DRAIN_TAINTS);
    let lasting = live.taints.iter().filter(|taint| !passing.clone().any(|prefix| taint.key.starts_with(prefix)));
    node.taints.get_or_insert_with(|| lasting.cloned().collect());
    group
}

fn slices_on<'a>(cluster: &'a ClusterState, node: &'a Name) -> impl Iterator<Item = &'a Arc<DeviceSlice>> {
    cluster.device_slices.values().filter(move |slice| slice.node.as_ref() == Some(node))
}

fn pool_like(slice: &DeviceSlice) -> DevicePool {
    let devices = slice.devices.iter().map(|listed| (1, listed.device.clone())).collect();
    DevicePool { driver: slice.driver.clone(), devices, counters: slice.counters.clone() }
}

pub fn pool_of<'a>(config: &'a Config, node: &Node) -> Option<&'a Pool> {
    config.pools.iter().find(|pool| pool.selector().matches(&node.labels))
}

fn group_of(config: &Config, node: &Node) -> Option<GroupKey> {
    let pool = pool_of(config, node).filter(|_| !node.is_always_permanent())?;
    pool.groups.iter().find(|group| group.selector().matches(&node.labels)).map(|group| pool.key_of(group))
}

pub fn populate(
    state: &mut State,
    load: &Load,
    config: &Config,
    offers: &[Offer],
    scaler: &Scaler,
) -> anyhow::Result<()> {
    state.filler_priority_below = config.pods.filler_priority_below;
    state.adopt_references(&load.cluster);
    for offer in offers {
        state.add_group(offer.key.clone(), offer.model.clone());
    }
    // Only the loop would ever lift its own taints.
    let dropped_taints = if matches!(scaler, Scaler::Ebbtide) { Vec::new() } else { config.own_taints() };
    for node in load.cluster.nodes.values().map(|node| &**node).chain(&load.permanent_nodes) {
        let mut node = node.clone();
        node.taints.retain(|taint| !dropped_taints.contains(&taint.key.as_str()));
        let name = node.name.clone();
        match group_of(config, &node) {
            Some(group) => state.adopt_node(&group, node)?,
            None => state.add_node(node),
        }
        state.install_devices(&name, slices_on(&load.cluster, &name).cloned());
    }
    for (at, offer) in offers.iter().enumerate() {
        let count = match scaler {
            Scaler::FixedFleet(sizes) => sizes[at].saturating_sub(state.gauges().machines[at]),
            _ => offer.initial,
        };
        for _ in 0..count {
            state.add_machine(&offer.key)?;
        }
    }
    load.cluster.deployments.values().chain(&load.deployments).for_each(|it| state.add_deployment(it));
    adopt_workloads(state, &load.cluster);
    for set in load.cluster.daemon_sets.values().chain(&load.daemon_sets) {
        state.add_daemon_set(set.clone());
    }
    for (budget, rule) in &load.budgets {
        state.add_budget(budget.clone(), *rule);
    }
    load.cluster.migrations.values().for_each(|migration| state.add_migration(migration.clone()));
    for (at, action) in &load.actions {
        state.after(*at, action.clone());
    }
    add_incidents(state, load, offers);
    Ok(())
}

fn adopt_workloads(state: &mut State, cluster: &ClusterState) {
    for pod in cluster.pods().filter(|pod| is_load(pod) || pod.occupies() && pod.spec.role != Role::Workload) {
        state.adopt_pod(&service_of(pod), pod);
    }
    state.cap_demand_at_saved_nodes();
    for budget in cluster.budgets.values() {
        state.add_budget(budget.clone(), rule_of(budget, cluster));
    }
}

/// A saved budget has a status and no rule. If a pod happened to be unready when the cluster was saved, the status
/// allows less than the rule does, so the rule is taken to spare all the pods beyond `desiredHealthy`.
fn rule_of(budget: &Budget, cluster: &ClusterState) -> BudgetRule {
    let mut spare = budget.disruptions_allowed;
    if budget.desired_healthy > 0 {
        let expected = cluster.pods().filter(|pod| is_load(pod) && budget.covers(&pod.spec)).count() as u32;
        spare = spare.max(expected.saturating_sub(budget.desired_healthy));
    }
    BudgetRule::MaxUnavailable(CountOrPercent::Count(spare))
}

fn add_incidents(state: &mut State, load: &Load, offers: &[Offer]) {
    for incident in &load.incidents {
        if let Some(zone) = &incident.zone_outage {
            state.after(incident.at, Action::SilenceZone(zone.clone()));
            if let Some(lasts) = incident.lasts {
                state.after(incident.at.saturating_add(lasts), Action::RestoreZone(zone.clone()));
            }
        }
        for offer in offers.iter().filter(|offer| Some(&offer.key.group) == incident.group.as_ref()) {
            let group = || offer.key.clone();
            if let Some((sold_out, offerings)) = incident.sold_out.zip(incident.offerings.clone()) {
                state.after(incident.at, Action::SetSoldOut { group: group(), offerings, sold_out });
            } else if let Some(sold_out) = incident.sold_out {
                let stock = if sold_out { Some(0) } else { offer.model.stock };
                state.after(incident.at, Action::SetStock { group: group(), stock });
            }
            if let Some(image) = incident.image.clone() {
                state.after(incident.at, Action::SetImage { group: group(), image });
            }
            state.after(incident.at, Action::AddLocalVolumes { group: group(), count: incident.local_volumes });
            state.after(incident.at, Action::KillNodes { group: group(), count: incident.kill_nodes });
            state.after(incident.at, Action::InterruptMachines { group: group(), count: incident.interrupt });
        }
    }
}
