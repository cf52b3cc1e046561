//! What a drain waits for, and what calls it off.

use ebbtide_controller::LoopEvent;
use ebbtide_model::config::{Config, Drain};
use ebbtide_model::{BrakeKind, Effect, Name, Node, PodSpec, Role, Taint, keys};
use ebbtide_sim::world::DisruptionKind;

use super::bench::{Bench, mins, plain_config, pod, secs};
use super::invariants::has_our_marks;
use super::weather::Outage;

fn with_drain(change: impl FnOnce(&mut Drain)) -> Config {
    let mut config = plain_config();
    change(&mut config.pools[0].drain);
    config
}

/// A node that is tainted, and whose evictions fail.
pub async fn stuck_drain(config: Config) -> (Bench, Name) {
    let mut bench = Bench::new(config);
    let node = bench.node_to_drain(2);
    bench.outage("evict", Some(Outage::Fails));
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    (bench, node)
}

/// How many seconds an empty node stays after its taint.
async fn stay_of(prepare: fn(&mut Node), after_a_minute: fn(&mut Node)) -> u64 {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.world.state().update_node(&node, prepare);
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    assert!(bench.node(&node).unwrap().labels.contains(keys::EXCLUDE_FROM_LOAD_BALANCERS));
    let tainted = bench.now();
    bench.run(mins(1)).await;
    bench.world.state().update_node(&node, after_a_minute);
    bench.until(mins(3), |bench| bench.has_ended(&node)).await;
    let ended = bench.world.state().truth().machines[0].end.as_ref().unwrap().at;
    ended.since(tainted).as_secs_f64().round() as u64
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_settles_and_waits_for_volumes_and_delays_up_to_their_deadlines() {
    let attach = |node: &mut Node| node.attached_volumes.push("disk".into());
    let delay = |node: &mut Node| node.annotations.insert(format!("{}logs", keys::DELAY_DELETION_PREFIX), "yes");
    assert_eq!(stay_of(|_| {}, |_| {}).await, 5);
    assert_eq!(stay_of(attach, |node| node.attached_volumes.clear()).await, 60);
    assert_eq!(stay_of(delay, |_| {}).await, 120);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_volume_does_not_detach_is_given_back_unless_the_drain_is_forced() {
    for force in [false, true] {
        let mut bench = Bench::new(with_drain(|drain| drain.force = force));
        let node = bench.add_machine("std");
        bench.world.state().update_node(&node, |node| node.attached_volumes.push("disk".into()));
        bench.until(mins(2), |bench| bench.is_draining(&node)).await;
        let waited = bench.until(mins(11), |bench| bench.has_ended(&node) || !bench.is_draining(&node)).await;
        assert_eq!((waited.as_secs() / 60, bench.has_ended(&node)), (10, force));
    }
}

#[tokio::test(start_paused = true)]
async fn the_claim_of_a_daemon_does_not_pass_for_an_attached_disk() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.place(&node, &PodSpec { role: Role::Daemon, claims: vec!["nfs".into()], ..pod("agent", 100) }, 1);
    bench.world.state().update_node(&node, |node| node.attached_volumes.push("disk".into()));
    bench.run(mins(8)).await;
    assert!(bench.is_draining(&node) && !bench.has_ended(&node), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_evicted_from_a_node_that_a_stray_volume_would_keep_anyway() {
    let mut bench = Bench::new(plain_config());
    let node = bench.node_to_drain(2);
    bench.world.state().update_node(&node, |node| node.attached_volumes.push("disk".into()));
    bench.run(mins(30)).await;
    assert_eq!(bench.disruptions(), 0);
    bench.world.state().update_node(&node, |node| node.attached_volumes.clear());
    bench.until(mins(5), |bench| bench.has_ended(&node)).await;
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_longer_than_the_timeout_is_honoured_even_by_force() {
    for force in [false, true] {
        let mut bench = Bench::new(with_drain(|drain| drain.force = force));
        let node = bench.node_to_drain(0);
        bench.place(&node, &PodSpec { grace_seconds: 600, ..pod("slow", 500) }, 1);
        bench.until(mins(2), |bench| bench.disruptions() == 1).await;
        assert!(bench.until(mins(11), |bench| bench.has_ended(&node)).await >= mins(10));
        bench.settles(mins(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_is_asked_until_the_timeout_and_then_the_node_is_spared() {
    let (mut bench, node) = stuck_drain(plain_config()).await;
    bench.budget("web", 0);
    bench.outage("evict", None);
    assert!(bench.until(mins(5), |bench| !bench.is_draining(&node)).await >= secs(239));
    bench.budget("web", 2);
    bench.run(mins(4)).await;
    assert!(bench.is_braked(BrakeKind::DrainFailed) && !has_our_marks(&bench.node(&node).unwrap()));
    bench.until(mins(3), |bench| bench.has_ended(&node)).await;
    bench.settles(mins(1)).await;
}

#[tokio::test(start_paused = true)]
async fn force_deletes_what_a_budget_held_at_the_timeout() {
    let (mut bench, node) = stuck_drain(with_drain(|drain| drain.force = true)).await;
    bench.budget("web", 0);
    assert!(bench.until(mins(5), |bench| bench.disruptions() == 2).await >= secs(239));
    bench.until(mins(1), |bench| bench.has_ended(&node)).await;
}

#[tokio::test(start_paused = true)]
async fn delete_pods_does_without_the_eviction_api() {
    let (mut bench, node) = stuck_drain(with_drain(|drain| drain.delete_pods = true)).await;
    bench.until(mins(1), |bench| bench.has_ended(&node)).await;
    assert!(bench.world.state().truth().disruptions.iter().all(|each| each.kind == DisruptionKind::Deleted));
}

#[tokio::test(start_paused = true)]
async fn a_passive_drain_waits_for_as_long_as_the_pods_run() {
    let (mut bench, node) = stuck_drain(with_drain(|drain| drain.passive = true)).await;
    bench.outage("evict", None);
    bench.run(mins(60)).await;
    assert!(bench.is_draining(&node));
    bench.scale(&pod("web", 500), 0);
    bench.until(mins(1), |bench| bench.has_ended(&node)).await;
    assert_eq!((bench.disruptions(), bench.count(|what| matches!(what, LoopEvent::DrainCancelled { .. }))), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pin_that_the_view_has_missed_stops_the_evictions() {
    let (mut bench, node) = stuck_drain(plain_config()).await;
    bench.faulty.freeze_view(secs(45), false);
    bench.world.state().update_node(&node, |node| node.annotations.insert(keys::SCALE_DOWN_DISABLED, "true"));
    bench.run(secs(2)).await;
    bench.outage("evict", None);
    bench.until(secs(20), |bench| !bench.is_draining(&node)).await;
    assert_eq!(bench.disruptions(), 0);
}

#[tokio::test(start_paused = true)]
async fn returning_demand_takes_a_node_back_with_the_marks_of_others_intact() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.world.state().update_node(&node, |node| node.labels.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS, "theirs"));
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    let theirs = Taint::new("example.com/theirs", "", Effect::PreferNoSchedule);
    bench.world.state().update_node(&node, |node| node.taints.push(theirs.clone()));
    bench.scale(&pod("web", 3000), 1);
    bench.settles(secs(2)).await;
    let node = bench.node(&node).unwrap();
    assert!(node.labels.has(keys::EXCLUDE_FROM_LOAD_BALANCERS, "theirs"));
    assert_eq!((&node.taints, bench.ever_made("std")), (&vec![theirs], 1));
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_an_operator_lifts_is_not_put_straight_back() {
    let (mut bench, node) = stuck_drain(plain_config()).await;
    bench.run(secs(1)).await;
    bench.world.state().update_node(&node, |node| node.taints.clear());
    bench.run(secs(50)).await;
    assert!(!has_our_marks(&bench.node(&node).unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_machine_cannot_be_removed_is_given_back() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.outage("remove", Some(Outage::Fails));
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    bench.settles(mins(17)).await;
    assert!(!bench.has_ended(&node));
}

#[tokio::test(start_paused = true)]
async fn evictions_go_one_after_another() {
    let mut bench = Bench::new(plain_config());
    let node = bench.node_to_drain(5);
    bench.until(mins(2), |bench| bench.has_ended(&node)).await;
    let times: Vec<_> = bench.world.state().truth().disruptions.iter().map(|each| each.at.millis()).collect();
    assert!(times.len() == 5 && times.windows(2).all(|pair| pair[1] - pair[0] >= 30), "{times:?}");
}
