//! The world by itself, with no loop in it.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::{Cluster, Evicted};
use ebbtide_model::config::CountOrPercent;
use ebbtide_model::provider::Order;
use ebbtide_model::{
    Budget, GroupKey, Labels, MachineState, Name, ObjectKey, Owner, Pod, PodSpec, Resources, Selector, SharedSpec, keys,
};
use ebbtide_sim::world::{Blame, BudgetRule, DisruptionKind, GroupModel, Job, Settings, World};

fn group() -> GroupKey {
    GroupKey { pool: "main".into(), group: "medium".into() }
}

/// With so many Ready nodes of four cores.
fn world(nodes: usize) -> Arc<World> {
    world_with(Settings::default(), nodes)
}

/// Its group spans the zones `a` and `b`.
fn world_with(settings: Settings, nodes: usize) -> Arc<World> {
    let world = World::new(settings);
    let mut model = GroupModel::default();
    model.span_zones(&["a".into(), "b".into()]);
    model.node.allocatable = Resources::new(4000, 1 << 34, 110);
    world.state().add_group(group(), model);
    for _ in 0..nodes {
        world.state().add_machine(&group()).unwrap();
    }
    world
}

fn spec(cores: i64, priority: i32) -> SharedSpec {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: "web".into() });
    let requests = Resources::new(cores * 1000, 1 << 20, 1);
    PodSpec { namespace: "apps".into(), owner, requests, priority, grace_seconds: 30, ..PodSpec::default() }.into()
}

/// The world catches up when it is next looked at.
async fn pass(seconds: u64) {
    tokio::time::advance(Duration::from_secs(seconds)).await;
}

fn pods(world: &World) -> Vec<Pod> {
    world.state().cluster().pods().cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn replicas_spread_and_a_budget_lets_one_go_at_a_time() {
    let world = world(2);
    world.state().scale(&"web".into(), &spec(1, 0), 2);
    let budget =
        Budget { key: ObjectKey::new("apps", "web"), selector: Some(Selector::default()), ..Budget::default() };
    world.state().add_budget(budget, BudgetRule::MaxUnavailable(CountOrPercent::Count(1)));
    pass(5).await;
    let [first, second] = <[Pod; 2]>::try_from(pods(&world)).unwrap();
    assert_ne!(first.node, second.node);
    assert_eq!(world.evict(&first.reference(), None).await, Ok(Evicted::Accepted));
    assert!(matches!(world.evict(&second.reference(), None).await, Ok(Evicted::Refused(_))));
    pass(5).await;
    assert_eq!(pods(&world).len(), 3, "the evicted pod has its grace period");
    assert_eq!(world.evict(&second.reference(), None).await, Ok(Evicted::Accepted));
}

#[tokio::test(start_paused = true)]
async fn a_nominated_pod_gets_the_room_before_an_older_one() {
    let world = world(0);
    world.state().scale(&"web".into(), &spec(3, 0), 2);
    pass(1).await;
    let younger = pods(&world).pop().unwrap();
    let node = world.state().add_machine(&group()).unwrap();
    world.nominate(&younger.reference(), &node).await.unwrap();
    pass(1).await;
    assert_eq!(world.read_pods_on(&node).await.unwrap()[0].uid, younger.uid);
}

#[tokio::test(start_paused = true)]
async fn a_preempted_job_loses_its_work_and_starts_again() {
    let world = world(1);
    world.state().submit(Job { name: "filler".into(), spec: spec(3, -100), work: Duration::from_secs(100) });
    pass(62).await;
    world.state().submit(Job { name: "urgent".into(), spec: spec(3, 0), work: Duration::from_secs(10) });
    pass(120).await;
    assert_eq!(world.state().truth().jobs_finished, 1);
    pass(30).await;
    let state = world.state();
    let [disruption] = state.truth().disruptions.as_slice() else { panic!("{:?}", state.truth()) };
    assert_eq!((disruption.kind, disruption.lost_work.unwrap().as_secs()), (DisruptionKind::Preempted, 60));
    assert_eq!(state.truth().jobs_finished, 2);
}

#[tokio::test(start_paused = true)]
async fn a_sold_out_group_fills_its_target_once_there_is_stock() {
    let world = world(0);
    world.state().change_group(&group(), |model| model.stock = Some(1));
    world.state().order(&group(), &Order::Target { from: 0, to: 3 }).unwrap();
    let listing = world.state().listing(&group()).unwrap().clone();
    assert_eq!((listing.unfilled(), listing.launch_failure.is_some()), (2, true));
    world.state().change_group(&group(), |model| model.stock = None);
    let ready = || world.state().cluster().nodes.values().map(|node| node.ready).collect::<Vec<_>>();
    pass(65).await;
    assert_eq!(ready(), [false; 3]);
    pass(10).await;
    assert_eq!(ready(), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_pods_of_a_dead_node_are_made_again_and_never_finish_terminating() {
    let world = world(2);
    world.state().scale(&"web".into(), &spec(1, 0), 1);
    pass(5).await;
    let node: Name = pods(&world).remove(0).node.unwrap();
    world.state().kill_node(&node);
    pass(1000).await;
    let states: Vec<_> =
        pods(&world).iter().map(|pod| (pod.node == Some(node.clone()), pod.terminating, pod.ready)).collect();
    assert!(states.len() == 2 && states.contains(&(true, true, false)) && states.contains(&(false, false, true)));
}

fn budget(world: &World, name: &str, min_available: u32) {
    let budget = Budget { key: ObjectKey::new("apps", name), selector: Some(Selector::default()), ..Budget::default() };
    world.state().add_budget(budget, BudgetRule::MinAvailable(CountOrPercent::Count(min_available)));
}

fn slow_to_be_ready() -> Settings {
    Settings { pod_ready: Duration::from_secs(20), successor_delay: Duration::from_secs(1), ..Settings::default() }
}

#[tokio::test(start_paused = true)]
async fn an_unready_pod_goes_free_if_its_budget_is_met_and_a_pending_one_meets_no_budget() {
    let world = world_with(slow_to_be_ready(), 2);
    let is_evicted = async |ready: bool| {
        let pod = pods(&world).into_iter().find(|pod| pod.ready == ready && !pod.terminating).unwrap();
        world.evict(&pod.reference(), None).await == Ok(Evicted::Accepted)
    };
    world.state().scale(&"web".into(), &spec(1, 0), 2);
    budget(&world, "web", 2);
    pass(5).await;
    assert!(!is_evicted(false).await, "neither replica is healthy yet");
    pass(20).await;
    world.state().scale(&"web".into(), &spec(1, 0), 3);
    pass(5).await;
    let status = world.state().cluster().budgets.values().next().unwrap().clone();
    assert_eq!((status.disruptions_allowed, status.current_healthy, status.desired_healthy), (0, 2, 2));
    assert_eq!((is_evicted(true).await, is_evicted(false).await), (false, true));
    budget(&world, "overlapping", 3);
    pass(2).await;
    assert!(is_evicted(false).await, "the successor is still Pending");
}

#[tokio::test(start_paused = true)]
async fn an_outage_lasts_until_a_successor_is_ready_whichever_replica_set_it_is_of() {
    let world = world_with(slow_to_be_ready(), 2);
    for hash in ["old", "new"] {
        let owner = Some(Owner { kind: "ReplicaSet".into(), name: format!("web-{hash}").into() });
        let labels = Labels::from_iter([(keys::POD_TEMPLATE_HASH, hash)]);
        world.state().scale(&hash.into(), &PodSpec { owner, labels, ..PodSpec::clone(&spec(1, 0)) }.into(), 1);
    }
    pass(60).await;
    for pod in pods(&world) {
        let before = pods(&world).len();
        world.evict(&pod.reference(), None).await.unwrap();
        assert_eq!(pods(&world).len(), before, "the successor takes a moment");
        pass(10).await;
    }
    pass(60).await;
    let state = world.state();
    let [outage] = state.truth().outages.as_slice() else { panic!("{:?}", state.truth().outages) };
    assert_eq!((outage.workload.as_str(), outage.replicas, outage.blame), ("apps/Deployment/web", 2, Blame::Scaler));
    assert_eq!(outage.length(state.now()).as_secs(), 1 + 2 + 20 - 10);
}

#[tokio::test(start_paused = true)]
async fn a_stateful_sets_pod_is_made_again_only_once_it_is_gone() {
    let world = world(2);
    let owner = Some(Owner { kind: "StatefulSet".into(), name: "db".into() });
    world.state().scale(&"db".into(), &PodSpec { owner, ..PodSpec::clone(&spec(1, 0)) }.into(), 1);
    pass(5).await;
    world.evict(&pods(&world)[0].reference(), None).await.unwrap();
    pass(29).await;
    assert_eq!((pods(&world).len(), world.state().waits_under_way().len()), (1, 0));
    pass(10).await;
    let state = world.state();
    assert_eq!(state.truth().outages[0].length(state.now()).as_secs(), 30 + 2);
}

#[tokio::test(start_paused = true)]
async fn the_scheduler_preempts_a_pod_without_a_budget_first() {
    for guarded in ["one", "other"] {
        let world = world(2);
        for app in ["one", "other"] {
            let labels = Labels::from_iter([("app", app)]);
            world.state().scale(&app.into(), &PodSpec { labels, ..PodSpec::clone(&spec(3, -1)) }.into(), 1);
        }
        let selector = Some(format!("app={guarded}").parse().unwrap());
        let budget = Budget { key: ObjectKey::new("apps", guarded), selector, ..Budget::default() };
        world.state().add_budget(budget, BudgetRule::MinAvailable(CountOrPercent::Count(1)));
        pass(5).await;
        world.state().scale(&"urgent".into(), &spec(3, 0), 1);
        pass(1).await;
        assert!(!world.state().truth().disruptions[0].pod.spec.labels.has("app", guarded));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_zone_is_listed_as_running_and_comes_back_with_its_pods_and_new_machines() {
    let world = world(2);
    world.state().scale(&"web".into(), &spec(3, 0), 2);
    pass(5).await;
    world.state().silence_zone(&"b".into());
    world.state().order(&group(), &Order::Target { from: 2, to: 22 }).unwrap();
    pass(200).await;
    let in_b = || {
        let nodes = world.state().cluster().nodes.clone();
        nodes.values().filter(|node| node.labels.has(keys::ZONE, "b")).map(|node| node.ready).collect::<Vec<_>>()
    };
    let listing = world.state().listing(&group()).unwrap().clone();
    assert!(listing.machines.iter().all(|machine| machine.state == MachineState::Running));
    assert_eq!((in_b(), &listing.varying_labels), (vec![false], &vec![keys::ZONE.into()]));
    world.state().restore_zone(&"b".into());
    pass(15).await;
    assert!(in_b().len() > 1 && !in_b().contains(&false) && world.state().cluster().nodes.len() == 22);
    assert!(pods(&world).iter().all(|pod| pod.ready) && world.state().truth().disruptions.is_empty());
}
