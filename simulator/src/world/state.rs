//! Everything in the world, and the passing of time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::StoredState;
use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};
use ebbtide_model::{DeviceClaim, Name, Time};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rustc_hash::FxHashMap;

use super::agenda::{Action, Agenda, Event};
use super::budgets::Budgets;
use super::cloud::Cloud;
use super::gangs::StartedGangs;
use super::hosts::Hosts;
use super::meter::{Gauges, Meter};
use super::outages::Workloads;
use super::pods::{PodEntry, PodId};
use super::scheduler::Queue;
use super::services::Services;
use super::spread::Spread;
use super::zones::SilentZones;
use super::{Settings, Truth};

pub struct State {
    pub(super) settings: Settings,
    pub(super) now: Time,
    pub(super) agenda: Agenda,
    /// For ties among nodes, and among pods to delete.
    pub(super) random: ChaCha8Rng,
    pub(super) cluster: Arc<ClusterState>,
    pub(super) hosts: Hosts,
    pub(super) pods: FxHashMap<PodId, PodEntry>,
    pub(super) last_uid: u64,
    pub(super) queue: Queue,
    pub(super) started_gangs: StartedGangs,
    pub(super) services: Services,
    pub(super) workloads: Workloads,
    pub(super) spread: Spread,
    pub(super) budgets: Budgets,
    pub(super) cloud: Cloud,
    pub(super) silent_zones: SilentZones,
    pub(super) truth: Truth,
    pub(super) gauges: Gauges,
    meter: Option<Box<dyn Meter>>,
    /// Something happened that `Cluster::changed` reports.
    pub(super) cluster_changed: bool,
    pub(super) listing_changed: bool,
    /// Fillers are meant to wait, so their waits and outages are left out.
    pub filler_priority_below: i32,
    /// Each pool's ConfigMap.
    pub stored: BTreeMap<Name, StoredState>,
    /// The groups that a Cluster Autoscaler claims.
    pub foreign_groups: Vec<Name>,
}

impl State {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            now: settings.start,
            random: ChaCha8Rng::seed_from_u64(settings.seed),
            settings,
            agenda: Agenda::default(),
            cluster: Arc::default(),
            hosts: Hosts::new(&ClusterState::default()),
            pods: FxHashMap::default(),
            last_uid: 0,
            queue: Queue::default(),
            started_gangs: StartedGangs::default(),
            services: Services::default(),
            workloads: Workloads::default(),
            spread: Spread::default(),
            budgets: Budgets::default(),
            cloud: Cloud::default(),
            silent_zones: SilentZones::default(),
            truth: Truth::default(),
            gauges: Gauges::default(),
            meter: None,
            cluster_changed: false,
            listing_changed: false,
            filler_priority_below: i32::MIN,
            stored: BTreeMap::new(),
            foreign_groups: Vec::new(),
        }
    }

    pub fn start(&self) -> Time {
        self.settings.start
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// What the API server holds.
    pub fn cluster(&self) -> &Arc<ClusterState> {
        &self.cluster
    }

    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    pub fn gauges(&self) -> &Gauges {
        &self.gauges
    }

    /// Takes the objects of `other` that pods refer to. It must be called before any node is added.
    pub fn adopt_references(&mut self, other: &ClusterState) {
        let own = Arc::make_mut(&mut self.cluster);
        own.namespaces = other.namespaces.clone();
        own.claims = other.claims.clone();
        own.volumes = other.volumes.clone();
        own.storage_classes = other.storage_classes.clone();
        own.volume_limits = other.volume_limits.clone();
        own.pod_groups = other.pod_groups.clone();
        own.device_classes = other.device_classes.clone();
        own.device_claim_templates = other.device_claim_templates.clone();
        // The world allocates every claim anew, as it seats the pods.
        for DeviceClaim { key, wanted, .. } in other.device_claims.values().map(|claim| DeviceClaim::clone(claim)) {
            own.upsert(Object::DeviceClaim(Arc::new(DeviceClaim { key, wanted, ..DeviceClaim::default() })));
        }
        self.hosts = Hosts::new(own);
    }

    pub fn set_meter(&mut self, meter: Box<dyn Meter>) {
        self.meter = Some(meter);
    }

    /// Does something after a while.
    pub fn after(&mut self, delay: Duration, action: Action) {
        self.agenda.add(self.now + delay, Event::Act(action));
    }

    pub(super) fn plan_event(&mut self, delay: Duration, event: Event) {
        self.agenda.add(self.now + delay, event);
    }

    pub(super) fn new_uid(&mut self) -> u64 {
        self.last_uid += 1;
        self.last_uid
    }

    pub(super) fn publish(&mut self, object: Object) {
        Arc::make_mut(&mut self.cluster).upsert(object);
    }

    pub(super) fn withdraw(&mut self, id: &ObjectId) {
        Arc::make_mut(&mut self.cluster).remove(id);
    }

    pub(super) fn advance_to(&mut self, now: Time) {
        while let Some((at, event)) = self.agenda.pop_due(now) {
            self.set_time(at);
            self.handle(event);
        }
        self.set_time(now);
    }

    fn set_time(&mut self, now: Time) {
        if now > self.now {
            if let Some(meter) = &mut self.meter {
                meter.held(self.now, now, &self.gauges);
            }
            self.now = now;
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Act(action) => self.act(action),
            Event::Schedule => self.schedule(),
            Event::SuccessorMade(pod) => self.make_successor(pod),
            Event::PodStarts(pod) => self.start_pod(pod, self.settings.pod_ready),
            Event::PodReady(pod) => self.pass_readiness_probe(pod),
            Event::PodFinishes(pod) => self.finish_pod(pod),
            Event::PodStops(pod) => self.stop_pod(pod),
            Event::WorkIsDue(spec) => self.want(&spec, -1),
            Event::MachineJoins(machine) => self.join(machine),
            Event::MachineWarned(machine) => self.warn(machine),
            Event::MachineTaken(machine) => self.take_back(machine),
            Event::MachineGone(machine) => self.forget_machine(machine),
            Event::SpotPricesMove(group, period) => self.set_prices(group, period),
            Event::NodeReady(node) => self.finish_boot(&node),
            Event::NodeMissed(node, died) => self.mark_unreachable(&node, died),
            Event::NodeGivenUp(node, died) => self.give_up_on(&node, died),
        }
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Scale { service, spec, replicas } => self.scale(&service, &spec, replicas),
            Action::RollOut(service) => self.roll_out(&service),
            Action::Submit(job) => self.submit(job),
            Action::EndPod { pod, work } => self.end_pod(&pod, work),
            Action::SetStock { group, stock } => self.change_group(&group, |model| model.stock = stock),
            Action::SetSoldOut { group, offerings, sold_out } => self.set_sold_out(&group, offerings, sold_out),
            Action::SetImage { group, image } => self.change_group(&group, |model| image.apply(&mut model.image)),
            Action::AddMigration(migration) => self.add_migration(*migration),
            Action::KillNodes { group, count } => self.kill_nodes(&group, count),
            Action::InterruptMachines { group, count } => self.interrupt_machines(&group, count),
            Action::AddLocalVolumes { group, count } => self.add_local_volumes(&group, count),
            Action::SilenceZone(zone) => self.silence_zone(&zone),
            Action::RestoreZone(zone) => self.restore_zone(&zone),
        }
    }
}
