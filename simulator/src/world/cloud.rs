//! Groups and their machines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::provider::{Launch, NewMachine, Order, ProviderError};
use ebbtide_model::snapshot::Object;
use ebbtide_model::{
    CatalogueEntry, Effect, FailureClass, GroupKey, Labels, Listing, Machine, MachineState, Name, Node, Resources,
    Selector, SystemInfo, Taint, VolumeLimits, keys, offering_of,
};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rustc_hash::FxHashMap;

use super::agenda::Event;
use super::{End, EndCause, GroupModel, MachineRecord, Ordering, State};

const NO_CAPACITY: &str = "the provider has no capacity left";

#[derive(Default)]
pub struct Cloud {
    groups: Vec<Group>,
    by_key: FxHashMap<GroupKey, usize>,
    /// The machines that exist, by their place in `Truth::machines`.
    machines: BTreeMap<usize, Instance>,
    by_id: FxHashMap<Name, usize>,
}

struct Group {
    key: GroupKey,
    model: GroupModel,
    listing: Arc<Listing>,
    /// Its own, so that what one group does changes no other group's luck.
    random: ChaCha8Rng,
    /// The allocatable of each kind of machine that it can have.
    sizes: BTreeSet<Resources>,
}

struct Instance {
    group: usize,
    order: NewMachine,
    image: SystemInfo,
    /// The labels of the zone that it landed in, if its group spans zones.
    zone: Labels,
    /// What it is, if its group has a catalogue.
    entry: Option<CatalogueEntry>,
}

impl State {
    pub fn add_group(&mut self, key: GroupKey, model: GroupModel) {
        let target = (model.ordering == Ordering::Target && model.market.is_none()).then_some(0);
        let listing = Listing { target, varying_labels: model.varying_labels(), ..Listing::default() };
        let mut random = ChaCha8Rng::seed_from_u64(self.settings.seed);
        random.set_stream(self.cloud.groups.len() as u64 + 1);
        self.cloud.by_key.insert(key.clone(), self.cloud.groups.len());
        let sizes = model.kinds().into_iter().map(|(size, _)| size.clone()).collect();
        self.cloud.groups.push(Group { key, model, listing: Arc::new(listing), random, sizes });
        self.gauges.machines.push(0);
        self.set_prices(self.cloud.groups.len() - 1, 0);
    }

    /// Publishes the group's catalogue with the spot prices of a period. Machines that run pay the new prices too.
    pub(super) fn set_prices(&mut self, group: usize, period: u64) {
        let Some(market) = &self.cloud.groups[group].model.market else { return };
        let catalogue = market.in_period(period, self.settings.seed);
        if market.spot_variation > 0.0 {
            self.agenda.add(self.now + market.spot_period, Event::SpotPricesMove(group, period + 1));
        }
        self.change_listing(group).catalogue = Some(catalogue);
        let machines: Vec<usize> =
            self.cloud.machines.iter().filter(|(_, it)| it.group == group).map(|it| *it.0).collect();
        machines.into_iter().for_each(|machine| self.charge(machine, group));
    }

    /// Bills the machine at its offering's present price from now on.
    fn charge(&mut self, machine: usize, group: usize) {
        let (record, catalogue) = (&mut self.truth.machines[machine], &self.cloud.groups[group].listing.catalogue);
        if let Some(price) =
            catalogue.as_ref().zip(record.offering.as_ref()).and_then(|(it, name)| it.entry(name)?.price())
        {
            self.gauges.catalogue_price += price - record.prices.last().map_or(0.0, |(_, before)| *before);
            record.prices.push((self.now, price));
        }
    }

    pub fn set_sold_out(&mut self, key: &GroupKey, offerings: Selector, sold_out: bool) {
        self.change_group(key, |model| {
            if let Some(market) = &mut model.market {
                market.sold_out.retain(|known| *known != offerings);
                market.sold_out.extend(sold_out.then_some(offerings));
            }
        });
    }

    pub(super) fn machine_sizes(&self) -> impl Iterator<Item = &Resources> {
        self.cloud.groups.iter().flat_map(|group| &group.sizes)
    }

    /// Changes what a group does from now on, such as its `stock` or `never_joins`.
    pub fn change_group(&mut self, key: &GroupKey, change: impl FnOnce(&mut GroupModel)) {
        if let Ok(group) = self.group(key) {
            change(&mut self.cloud.groups[group].model);
            self.fill(group);
            let image = &self.cloud.groups[group].model.image;
            let from_catalogue = self.cloud.machines.iter().filter(|(_, it)| it.group == group && it.entry.is_some());
            let drifts: Vec<_> = from_catalogue.map(|(machine, it)| (*machine, it.image != *image)).collect();
            drifts.into_iter().for_each(|(machine, drifted)| self.change_machine(machine, |it| it.drifted = drifted));
        }
    }

    /// Sets the bounds that the provider itself puts on the group.
    pub fn set_bounds(&mut self, key: &GroupKey, min: u32, max: Option<u32>) {
        if let Ok(group) = self.group(key) {
            let listing = self.change_listing(group);
            (listing.min, listing.max) = (min, max);
        }
    }

    pub fn listing(&self, key: &GroupKey) -> Result<&Arc<Listing>, ProviderError> {
        Ok(&self.cloud.groups[self.group(key)?].listing)
    }

    pub fn has_machine(&self, node: &Name) -> bool {
        self.cloud.by_id.contains_key(node)
    }

    fn group(&self, key: &GroupKey) -> Result<usize, ProviderError> {
        self.cloud.by_key.get(key).copied().ok_or_else(|| ProviderError::Refused(format!("there is no group {key}")))
    }

    fn change_listing(&mut self, group: usize) -> &mut Listing {
        self.listing_changed = true;
        Arc::make_mut(&mut self.cloud.groups[group].listing)
    }

    fn change_machine(&mut self, machine: usize, change: impl FnOnce(&mut Machine)) {
        let Some(instance) = self.cloud.machines.get(&machine) else { return };
        let (group, id) = (instance.group, instance.order.name.clone());
        self.change_listing(group).machines.iter_mut().find(|listed| listed.id == id).map(change);
    }

    /// Adds a machine whose node is Ready already, and returns the name of both. Such machines take the group's zones
    /// in turn.
    pub fn add_machine(&mut self, key: &GroupKey) -> Result<Name, ProviderError> {
        let group = self.group(key)?;
        let order = self.unnamed_order(group);
        let name = order.name.clone();
        let zones = &self.cloud.groups[group].model.zones;
        let zone = zones.iter().cycle().nth(self.gauges.machines[group] as usize).cloned().unwrap_or_default();
        let machine = self.create(group, order, zone, None);
        self.shift_target(group, 1);
        self.join(machine);
        self.finish_boot(&name);
        Ok(name)
    }

    /// Adds a node as it is, with a machine of the group behind it. One that is not Ready is dead.
    pub fn adopt_node(&mut self, key: &GroupKey, mut node: Node) -> Result<(), ProviderError> {
        let group = self.group(key)?;
        let (name, ready) = (node.name.clone(), node.ready);
        let catalogue = self.cloud.groups[group].listing.catalogue.as_ref();
        let entry = catalogue.and_then(|catalogue| catalogue.entry(&offering_of(&node.labels)?).cloned());
        let machine = self.create(group, plain_order(name.clone()), Labels::default(), entry);
        self.shift_target(group, 1);
        self.truth.machines[machine].joined = Some(self.now);
        self.note_ready(&name);
        self.change_machine(machine, |listed| {
            listed.state = MachineState::Running;
            listed.created = node.created.or(listed.created);
        });
        node.provider_id = Some(provider_id(&name));
        self.register(node, true);
        if !ready {
            self.kill_node(&name);
        }
        Ok(())
    }

    /// What `Provider::order` does.
    pub fn order(&mut self, key: &GroupKey, order: &Order) -> Result<(), ProviderError> {
        let group = self.group(key)?;
        let listing = &self.cloud.groups[group].listing;
        match (order, listing.target) {
            (Order::Target { to, .. }, Some(target)) if target == *to => Ok(()),
            (Order::Target { from, to }, Some(target)) if target == *from && *to >= listing.live() => {
                self.change_listing(group).target = Some(*to);
                self.fill(group);
                Ok(())
            }
            (Order::Target { .. }, Some(target)) => {
                Err(ProviderError::Conflict(format!("{key} has {} machines and a target of {target}", listing.live())))
            }
            (Order::Names(machines), None) => machines.iter().try_for_each(|machine| {
                if !self.cloud.by_id.contains_key(&machine.name) {
                    if self.is_sold_out(group) {
                        return Err(ProviderError::SoldOut(NO_CAPACITY.into()));
                    }
                    self.launch(group, machine.clone(), None);
                }
                Ok(())
            }),
            (Order::Launch(launch), None) => self.launch_from_catalogue(group, launch),
            _ => Err(ProviderError::Refused(format!("{key} does not take that kind of order"))),
        }
    }

    fn launch_from_catalogue(&mut self, group: usize, launch: &Launch) -> Result<(), ProviderError> {
        for machine in launch.machines() {
            if !self.cloud.by_id.contains_key(&machine.name) {
                let market = self.cloud.groups[group].model.market.as_ref().filter(|_| !self.is_sold_out(group));
                let entry = market.and_then(|market| market.first_in_stock(&launch.offerings)).cloned();
                let doomed =
                    market.filter(|it| it.fails_late).and_then(|it| it.catalogue.entry(launch.offerings.first()?));
                match (entry, doomed.cloned()) {
                    (Some(entry), _) => self.launch(group, machine, Some(entry)),
                    (None, Some(entry)) => self.create_sold_out(group, machine, entry),
                    (None, None) => return Err(ProviderError::SoldOut(NO_CAPACITY.into())),
                }
            }
        }
        Ok(())
    }

    fn create_sold_out(&mut self, group: usize, order: NewMachine, entry: CatalogueEntry) {
        let id = order.name.clone();
        let machine = self.create(group, order, Labels::default(), Some(entry));
        self.truth.machines[machine].has_failed = true;
        if let Some(machine) = self.change_listing(group).machines.iter_mut().find(|it| it.id == id) {
            machine.state = MachineState::Failed { class: FailureClass::SoldOut, message: NO_CAPACITY.into() };
        }
    }

    fn is_sold_out(&self, group: usize) -> bool {
        self.cloud.groups[group].model.stock.is_some_and(|stock| self.gauges.machines[group] >= stock)
    }

    /// Works towards the group's target, if it has one.
    fn fill(&mut self, group: usize) {
        let mut missing = self.cloud.groups[group].listing.unfilled();
        while missing > 0 && !self.is_sold_out(group) {
            let order = self.unnamed_order(group);
            self.launch(group, order, None);
            missing -= 1;
        }
        let failure = (missing > 0).then(|| (FailureClass::SoldOut, NO_CAPACITY.to_owned()));
        if self.cloud.groups[group].listing.launch_failure != failure {
            self.change_listing(group).launch_failure = failure;
        }
    }

    fn shift_target(&mut self, group: usize, by: i32) {
        if let Some(target) = &mut self.change_listing(group).target {
            *target = target.saturating_add_signed(by);
        }
    }

    fn unnamed_order(&mut self, group: usize) -> NewMachine {
        let mut name = format!("{}-{:04}", self.cloud.groups[group].key.group, self.truth.machines.len() + 1);
        while self.cloud.by_id.contains_key(name.as_str()) || self.cluster.nodes.contains_key(name.as_str()) {
            name.push('x');
        }
        plain_order(name.into())
    }

    fn launch(&mut self, group: usize, order: NewMachine, entry: Option<CatalogueEntry>) {
        let Group { model, random, .. } = &mut self.cloud.groups[group];
        let zone = model.zones.choose(random).filter(|_| entry.is_none()).cloned().unwrap_or_default();
        let machine = self.create(group, order, zone, entry);
        let Group { model, random, .. } = &mut self.cloud.groups[group];
        let boot = model.boot + model.boot_jitter.mul_f64(random.random());
        if random.random::<f64>() >= model.never_joins {
            self.plan_event(boot, Event::MachineJoins(machine));
        }
    }

    fn create(&mut self, group: usize, order: NewMachine, zone: Labels, entry: Option<CatalogueEntry>) -> usize {
        let (machine, id, now) = (self.truth.machines.len(), order.name.clone(), self.now);
        let Group { key, model, random, .. } = &mut self.cloud.groups[group];
        let offering = entry.as_ref().map(|entry| entry.name.clone());
        let record = MachineRecord {
            offering: offering.clone(),
            prices: Vec::new(),
            group: key.clone(),
            id: id.clone(),
            created: now,
            joined: None,
            ready: None,
            was_warned: false,
            has_failed: false,
            end: None,
            gone: None,
        };
        self.truth.machines.push(record);
        let image = model.image.clone();
        if let Some(mean) = model.interrupted_after.filter(|_| entry.as_ref().is_none_or(CatalogueEntry::is_spot)) {
            self.agenda.add(now + mean.mul_f64(random.sample(Exp1)), Event::MachineWarned(machine));
        }
        self.cloud.machines.insert(machine, Instance { group, order, image, zone, entry });
        self.charge(machine, group);
        self.cloud.by_id.insert(id.clone(), machine);
        self.gauges.machines[group] += 1;
        let machines = &mut self.change_listing(group).machines;
        let at = machines.partition_point(|other| other.id < id);
        let (provider_id, hostname) = (Some(provider_id(&id)), Some(id.clone()));
        let (created, token) = (Some(now.whole_second()), offering.as_ref().and_then(|_| Launch::token_of(&id)));
        machines.insert(at, Machine { id, created, provider_id, hostname, offering, token, ..Machine::default() });
        machine
    }

    pub(super) fn join(&mut self, machine: usize) {
        let record = &mut self.truth.machines[machine];
        let Some(Instance { group, order, image, zone, entry }) =
            self.cloud.machines.get(&machine).filter(|_| record.end.is_none())
        else {
            return;
        };
        let (model, name) = (&self.cloud.groups[*group].model, order.name.clone());
        let template = entry.as_ref().map_or(&model.node, |entry| &entry.template);
        let mut node = Node {
            name: name.clone(),
            labels: template.labels.clone(),
            taints: template.taints.clone(),
            provider_id: Some(provider_id(&name)),
            allocatable: template.allocatable.clone(),
            capacity: template.allocatable.clone(),
            ready_changed: Some(self.now.whole_second()),
            info: image.clone(),
            ..Node::default()
        };
        node.labels.overlay(&order.labels);
        node.labels.overlay(zone);
        if node.zone().is_some_and(|zone| self.silent_zones.hold_back(zone, machine)) {
            return self.change_machine(machine, |listed| listed.state = MachineState::Running);
        }
        record.joined = Some(self.now);
        let is_doomed = record.was_warned;
        node.labels.insert(keys::HOSTNAME, name.clone());
        for taint in order.taints.iter().chain([&Taint::new(keys::NOT_READY, "", Effect::NoSchedule)]) {
            if !node.taints.contains(taint) {
                node.taints.push(taint.clone());
            }
        }
        let limits = VolumeLimits { node: name.clone(), by_driver: template.volume_limits.clone() };
        let slices =
            Vec::from_iter(template.devices.iter().enumerate().map(|(at, pool)| Arc::new(pool.slice_of(&name, at))));
        self.plan_event(model.not_ready, Event::NodeReady(name.clone()));
        if !limits.by_driver.is_empty() {
            self.publish(Object::VolumeLimits(limits));
        }
        self.change_machine(machine, |listed| listed.state = MachineState::Running);
        self.register(node, true);
        self.install_devices(&name, slices.into_iter());
        if let Some(host) = self.hosts.get_mut(&name) {
            (host.is_booting, host.is_doomed) = (true, is_doomed);
        }
    }

    pub(super) fn note_ready(&mut self, node: &Name) {
        if let Some(&machine) = self.cloud.by_id.get(node) {
            self.truth.machines[machine].ready.get_or_insert(self.now);
        }
    }

    /// What `Provider::remove` does.
    pub fn remove_machine(&mut self, key: &GroupKey, id: &Name) -> Result<(), ProviderError> {
        let group = self.group(key)?;
        let Some(&machine) = self.cloud.by_id.get(id) else { return Ok(()) };
        if self.truth.machines[machine].group != *key {
            return Err(ProviderError::Refused(format!("{id} is not a machine of {key}")));
        }
        self.note_destruction(id);
        if self.end(machine, EndCause::Removed) {
            if !self.cloud.groups[group].listing.is_at_min() {
                self.shift_target(group, -1);
            }
            self.plan_event(self.cloud.groups[group].model.shutdown, Event::MachineGone(machine));
        }
        Ok(())
    }

    /// Shuts a machine down, and says whether it was not shutting down already.
    fn end(&mut self, machine: usize, cause: EndCause) -> bool {
        if self.truth.machines[machine].end.is_some() {
            return false;
        }
        let id = self.truth.machines[machine].id.clone();
        let (node, alive, pods) = (self.cluster.nodes.get(&id).cloned(), self.is_alive(&id), self.undrained_pods(&id));
        let at_minimum = self.listing(&self.truth.machines[machine].group).is_ok_and(|listing| listing.is_at_min());
        self.truth.machines[machine].end = Some(End { at: self.now, cause, at_minimum, node, alive, pods });
        self.change_machine(machine, |listed| listed.state = MachineState::Deleting);
        self.kill_node(&id);
        true
    }

    /// Whether the node's machine is shutting down or gone.
    pub(super) fn is_going(&self, node: &Name) -> bool {
        self.truth.machines.iter().rfind(|record| record.id == *node).is_some_and(|record| record.end.is_some())
    }

    pub(super) fn forget_machine(&mut self, machine: usize) {
        let Some(Instance { group, order, .. }) = self.cloud.machines.remove(&machine) else { return };
        self.cloud.by_id.remove(&order.name);
        self.truth.machines[machine].gone = Some(self.now);
        self.gauges.machines[group] -= 1;
        self.gauges.catalogue_price -= self.truth.machines[machine].prices.last().map_or(0.0, |(_, price)| *price);
        self.change_listing(group).machines.retain(|listed| listed.id != order.name);
        if self.cloud.groups[group].model.deletes_nodes {
            self.delete_node(&order.name);
        }
        self.fill(group);
    }

    /// Gives notice that the provider will take a machine back.
    pub fn interrupt(&mut self, id: &Name) {
        if let Some(&machine) = self.cloud.by_id.get(id) {
            self.warn(machine);
        }
    }

    pub(super) fn warn(&mut self, machine: usize) {
        if let Some(instance) = self.cloud.machines.get(&machine) {
            self.plan_event(self.cloud.groups[instance.group].model.notice, Event::MachineTaken(machine));
            self.change_machine(machine, |listed| listed.interrupted = true);
            let record = &mut self.truth.machines[machine];
            record.was_warned |= record.end.is_none();
            if let Some(host) = self.hosts.get_mut(&record.id) {
                host.is_doomed = record.was_warned;
            }
        }
    }

    pub(super) fn take_back(&mut self, machine: usize) {
        if self.end(machine, EndCause::Interrupted) {
            self.forget_machine(machine);
        }
    }

    pub fn interrupt_machines(&mut self, key: &GroupKey, count: u32) {
        for id in self.some_running(key, count) {
            self.interrupt(&id);
        }
    }

    pub fn kill_nodes(&mut self, key: &GroupKey, count: u32) {
        for id in self.some_running(key, count) {
            self.kill_node(&id);
        }
    }

    pub(super) fn some_running(&mut self, key: &GroupKey, count: u32) -> Vec<Name> {
        let Ok(group) = self.group(key) else { return Vec::new() };
        let ids = self.cloud.groups[group].listing.machines.iter().map(|machine| machine.id.clone());
        let running: Vec<_> = ids.filter(|id| self.is_alive(id)).collect();
        running.sample(&mut self.cloud.groups[group].random, count as usize).cloned().collect()
    }
}

fn plain_order(name: Name) -> NewMachine {
    NewMachine { name, labels: Default::default(), taints: Vec::new() }
}

fn provider_id(machine: &str) -> Name {
    format!("simulated://{machine}").into()
}
