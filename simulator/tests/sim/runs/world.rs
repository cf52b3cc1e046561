//! The world by itself, with no loop in it.

use std::sync::Arc;
use std::time::Duration;

use ebbtide::cluster::{Cluster, Evicted};
use ebbtide::config::CountOrPercent;
use ebbtide::model::{Budget, GroupKey, Name, ObjectKey, Owner, Pod, PodSpec, Resources, Selector, SharedSpec};
use ebbtide::provider::Order;
use ebbtide_sim::world::{BudgetRule, DisruptionKind, GroupModel, Job, Settings, World};

fn group() -> GroupKey {
    GroupKey { pool: "main".into(), group: "medium".into() }
}

/// With so many Ready nodes of four cores.
fn world(nodes: usize) -> Arc<World> {
    let world = World::new(Settings::default());
    let mut model = GroupModel::default();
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
    assert_eq!((disruption.kind, disruption.lost_work.as_secs()), (DisruptionKind::Preempted, 60));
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
