//! Makes, in a trial, the change that users are told would lift a blocker.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::{Config, CountOrPercent, Mode, Pool, Spot};
use ebbtide_model::snapshot::{Object, ObjectId};
use ebbtide_model::{DaemonSet, Name, Node, ObjectKey, Pod, PodSpec, Requirement, SharedSpec, Volume, keys};
use rustc_hash::FxHashMap;

use super::blockers::{Blocker, BlockerKind, Subject};
use super::trial::Trial;

pub fn lift<'b>(trial: &mut Trial, blockers: impl IntoIterator<Item = &'b Blocker>) {
    use BlockerKind::*;
    let mut of_workloads = BTreeMap::<&Subject, Vec<BlockerKind>>::new();
    for Blocker { kind, subject } in blockers {
        let Subject { namespace, name, .. } = subject;
        match kind {
            Budget => {
                _ = trial.cluster_mut().remove(&ObjectId::Budget(ObjectKey::new(namespace.clone(), name.clone())))
            }
            NodePinned | Cordoned => of_node(trial, name, *kind),
            LocalVolume => {
                let moved = Volume { name: name.clone(), bound: true, ..Volume::default() };
                trial.cluster_mut().upsert(Object::Volume(moved));
            }
            Architecture => trial.config.pods.any_architecture = true,
            MinNodes | Setpoint | Headroom | OnDemandFloor | InUse | MaxRemove | GrowOnly | NoReplacing => {
                trial.config.pools.iter_mut().filter(|pool| pool.name == *name).for_each(|pool| of_pool(pool, *kind));
                let listings = trial.listings.iter_mut().filter(|(key, _)| *kind == MinNodes && key.pool == *name);
                listings.for_each(|(_, listing)| listing.min = 0);
            }
            PodPinned | PodFinishing | BarePod | LocalStorage | ToleratesDrain | NotModelled | LoneReplica
            | LastReplica | Gang | Spread | AntiAffinity | KeptApart | HostPort | NodeSelector => {
                of_workloads.entry(subject).or_default().push(*kind);
            }
        }
    }
    of_pods(trial, &of_workloads);
}

fn of_node(trial: &mut Trial, name: &Name, kind: BlockerKind) {
    let Some(mut node) = trial.cluster.nodes.get(name).map(|node| Node::clone(node)) else { return };
    if kind == BlockerKind::Cordoned {
        node.cordoned = false;
        node.taints.retain(|taint| taint.key != keys::UNSCHEDULABLE);
    } else {
        [keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT, keys::RESERVED]
            .iter()
            .for_each(|key| node.annotations.remove(key));
    }
    trial.cluster_mut().upsert(Object::Node(Arc::new(node)));
}

fn of_pool(pool: &mut Pool, kind: BlockerKind) {
    let options = &mut pool.scale_down;
    match kind {
        BlockerKind::MinNodes => (pool.min_nodes, pool.timetable) = Default::default(),
        BlockerKind::Setpoint => pool.setpoint = None,
        BlockerKind::Headroom => (pool.headroom, pool.capacity_buffers) = Default::default(),
        BlockerKind::OnDemandFloor => pool.spot = Spot::default(),
        BlockerKind::InUse => (options.usage_threshold, options.max_pods, options.empty_only) = Default::default(),
        BlockerKind::MaxRemove => (pool.max_remove, pool.disruption_budgets) = (CountOrPercent::Count(1), Vec::new()),
        BlockerKind::GrowOnly => pool.mode = Mode::Active,
        BlockerKind::NoReplacing => options.replace = true,
        _ => {}
    }
}

fn of_pods(trial: &mut Trial, kinds: &BTreeMap<&Subject, Vec<BlockerKind>>) {
    let (before, config) = (trial.cluster.clone(), &trial.config);
    let lifted = |spec: &SharedSpec, pod: &str| {
        let kinds = kinds.get(&Subject::workload(spec, pod))?;
        Some((of_spec(spec, kinds.iter().copied(), config), kinds.contains(&BlockerKind::LastReplica)))
    };
    let (mut known, mut changed) = (FxHashMap::default(), Vec::new());
    for pod in before.pods().take_while(|_| !kinds.is_empty()) {
        let lifted = match pod.spec.owner {
            Some(_) => known.entry(pod.spec.id()).or_insert_with(|| lifted(&pod.spec, "")).clone(),
            None => lifted(&pod.spec, &pod.name),
        };
        changed.extend(
            lifted.map(|(spec, is_mended)| Object::Pod(Pod { spec, ready: pod.ready || is_mended, ..pod.clone() })),
        );
    }
    for DaemonSet { key, template } in before.daemon_sets.values() {
        changed.extend(
            lifted(template, "").map(|(template, _)| Object::DaemonSet(DaemonSet { key: key.clone(), template })),
        );
    }
    changed.into_iter().for_each(|object| _ = trial.cluster_mut().upsert(object));
}

pub fn of_spec(spec: &PodSpec, kinds: impl IntoIterator<Item = BlockerKind>, config: &Config) -> SharedSpec {
    let (mut spec, evict_keys) = (spec.clone(), &config.pods.safe_to_evict_keys);
    for kind in kinds {
        match kind {
            BlockerKind::PodPinned => spec.annotations.retain(|key, value| {
                key != keys::DO_NOT_DISRUPT && (!evict_keys.contains(key) || keys::is_one_of(value, &keys::TRUE))
            }),
            BlockerKind::PodFinishing | BlockerKind::BarePod => {
                evict_keys.iter().for_each(|key| spec.annotations.insert(key.clone(), "true"));
            }
            BlockerKind::LocalStorage => spec.local_volumes.clear(),
            BlockerKind::ToleratesDrain => {
                spec.tolerations.retain(|it| it.key.as_ref().is_some_and(|key| *key != config.drain_taint));
            }
            BlockerKind::NotModelled => spec.unmodelled = None,
            BlockerKind::LoneReplica => spec.annotations.insert(keys::LONE_REPLICA, "evict"),
            BlockerKind::Gang => spec.gang = None,
            BlockerKind::Spread => spec.spread.clear(),
            BlockerKind::AntiAffinity => spec.anti_affinity.clear(),
            BlockerKind::KeptApart => spec.prefers_apart.clear(),
            BlockerKind::HostPort => spec.host_ports.clear(),
            BlockerKind::NodeSelector => {
                // An image does not run on another system or architecture, whatever its owner would like.
                let is_of_the_image = |rule: &Requirement| rule.key.ends_with("/os") || rule.key.ends_with("/arch");
                spec.node_selector.requirements.retain(is_of_the_image);
                let terms = spec.node_affinity.iter_mut().flat_map(|affinity| &mut affinity.terms);
                terms.for_each(|term| term.labels.requirements.retain(is_of_the_image));
                spec.node_affinity.take_if(|affinity| affinity.terms.iter().any(|term| term.labels.is_empty()));
            }
            _ => {}
        }
    }
    spec.into()
}
