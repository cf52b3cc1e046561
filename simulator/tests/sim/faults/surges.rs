//! Lone replicas are moved with no gap, and no pod is left outside its ReplicaSet.

use ebbtide_controller::LoopEvent;
use ebbtide_model::config::{CountOrPercent, Mode};
use ebbtide_model::{Name, keys};
use ebbtide_sim::world::{BudgetRule, Settings};

use super::bench::{Bench, mins, pinned, plain_config, pod, secs};
use super::weather::Outage;

/// The lone replica `wiki` and two replicas of `web` on a node that can go. A new pod is Ready after `ready_after`
/// seconds.
fn lone_on_a_spare_node(ready_after: u64) -> (Bench, Name) {
    let settings = Settings { pod_ready: secs(ready_after), successor_delay: secs(1), ..Settings::default() };
    let bench = Bench::in_world(plain_config(), settings, |_, _| {});
    let (node, other) = (bench.add_machine("std"), bench.add_machine("std"));
    bench.place(&node, &pod("wiki", 500), 1);
    bench.place(&node, &pod("web", 500), 2);
    bench.place(&other, &pinned(pod("db", 1000)), 1);
    (bench, node)
}

fn is_surging(bench: &Bench) -> bool {
    bench.pods("wiki").iter().any(|pod| pod.surging)
}

/// Returns the node of the one pod that is left.
#[track_caller]
fn one_pod_and_no_gap(bench: &Bench) -> Name {
    let pods = bench.pods("wiki");
    assert!(pods.len() == 1 && pods[0].ready && !pods[0].surging, "{pods:?}\n{}", bench.story());
    assert!(bench.world.state().truth().outages.is_empty(), "{}", bench.story());
    pods[0].node.clone().unwrap()
}

async fn moved(crash_at: Option<u64>) -> u64 {
    let (mut bench, node) = lone_on_a_spare_node(20);
    bench.budget_of("wiki", BudgetRule::MinAvailable(CountOrPercent::Count(1)));
    bench.faulty.weather.now().crash_at = crash_at;
    bench.until(mins(5), |bench| bench.has_ended(&node)).await;
    bench.settles(mins(1)).await;
    assert_ne!(one_pod_and_no_gap(&bench), node);
    assert_eq!(bench.disruptions(), 3, "a crash at {crash_at:?}");
    bench.faulty.weather.now().points
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_or_after_any_call_leaves_no_gap_and_no_orphan() {
    for point in 1..=moved(None).await {
        moved(Some(point)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn if_the_successor_is_never_ready_nothing_is_evicted_and_the_pod_is_given_back() {
    let (mut bench, node) = lone_on_a_spare_node(100_000);
    bench.until(mins(2), is_surging).await;
    bench.until(mins(5), |bench| !is_surging(bench)).await;
    bench.settles(mins(1)).await;
    assert_eq!((one_pod_and_no_gap(&bench), bench.disruptions()), (node, 0));
    assert_eq!(bench.count(|what| matches!(what, LoopEvent::SurgeBegan { .. })), 1);
}

#[tokio::test(start_paused = true)]
async fn a_surge_is_undone_by_a_pin_a_pause_a_change_of_mode_or_the_end_of_the_pool() {
    for cause in ["pin", "pause", "observe", "unconfigured", "unconfigured while down"] {
        let (mut bench, node) = lone_on_a_spare_node(120);
        bench.until(mins(2), is_surging).await;
        match cause {
            "pin" => {
                bench.world.state().update_node(&node, |node| node.annotations.insert(keys::DO_NOT_DISRUPT, "true"))
            }
            "pause" => bench.pause("main", mins(60)).await,
            "observe" => bench.reload(|config| config.pools[0].mode = Mode::Observe),
            _ => {
                if cause.ends_with("down") {
                    bench.run(secs(15)).await;
                    bench.crash(secs(5));
                }
                bench.reload(|config| config.pools.clear());
            }
        }
        bench.until(secs(40), |bench| !is_surging(bench)).await;
        bench.run(mins(3)).await;
        assert_eq!((one_pod_and_no_gap(&bench), bench.disruptions()), (node, 0), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_fails_is_repeated() {
    let (mut bench, node) = lone_on_a_spare_node(600);
    bench.until(mins(2), is_surging).await;
    bench.outage("surge", Some(Outage::Fails));
    bench.pause("main", mins(60)).await;
    bench.run(mins(2)).await;
    assert!(is_surging(&bench));
    bench.outage("surge", None);
    bench.until(secs(20), |bench| !is_surging(bench)).await;
    assert_eq!(one_pod_and_no_gap(&bench), node);
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_is_scaled_to_zero_or_rolled_out_meanwhile_keeps_no_orphan() {
    let (mut bench, _) = lone_on_a_spare_node(60);
    bench.until(mins(2), is_surging).await;
    bench.scale(&pod("wiki", 500), 0);
    bench.until(secs(20), |bench| bench.pods("wiki").is_empty()).await;

    let (mut bench, node) = lone_on_a_spare_node(60);
    bench.until(mins(2), is_surging).await;
    bench.world.state().roll_out(&"wiki".into());
    bench.until(mins(4), |bench| bench.has_ended(&node)).await;
    bench.settles(mins(5)).await;
    one_pod_and_no_gap(&bench);
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_allows_no_disruption_means_never() {
    let (mut bench, node) = lone_on_a_spare_node(0);
    bench.budget("wiki", 0);
    bench.run(mins(10)).await;
    assert_eq!((one_pod_and_no_gap(&bench), bench.calls("surge")), (node, 0));
}

#[tokio::test(start_paused = true)]
async fn on_an_interrupted_node_the_successor_gets_a_short_while() {
    for (ready_after, has_a_gap) in [(5, false), (100, true)] {
        let (mut bench, node) = lone_on_a_spare_node(ready_after);
        bench.world.state().interrupt(&node);
        bench.until(secs(30), |bench| bench.pods("wiki").iter().all(|pod| pod.node.as_ref() != Some(&node))).await;
        let state = bench.world.state();
        assert_eq!(state.truth().outages.iter().any(|it| it.workload.ends_with("wiki")), has_a_gap);
    }
}
