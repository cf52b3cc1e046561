//! Crashes, changes of config, and what is stored.

use ebbtide_model::cluster::StoredState;
use ebbtide_model::config::{Config, Mode};
use ebbtide_model::{BrakeKind, Effect, Taint, keys};
use ebbtide_sim::world::Ordering;

use super::bench::{Bench, config, group, mins, plain_config, pod, pool, secs};
use super::draining::stuck_drain;
use super::invariants::has_our_marks;

/// Buys two machines and drains one. Returns how many points for a crash it passed.
async fn grow_and_shrink(ordering: Ordering, crash_at: Option<u64>) -> u64 {
    let mut config = plain_config();
    (config.interval, config.pools[0].scale_down.after) = (secs(30), secs(10));
    let mut bench = Bench::seeded(config, 0, |_, model| (model.ordering, model.deletes_nodes) = (ordering, false));
    bench.faulty.weather.now().crash_at = crash_at;
    bench.faulty.freeze_listing(&bench.key("std"), secs(10));
    bench.scale(&pod("big", 3000), 2);
    bench.settles(mins(2)).await;
    bench.scale(&pod("web", 1000), 2);
    bench.scale(&pod("big", 3000), 0);
    bench.until(mins(4), |bench| bench.world.state().cluster().nodes.len() == 1).await;
    bench.settles(mins(1)).await;
    assert_eq!((bench.ever_made("std"), bench.machines("std")), (2, 1), "a crash at {crash_at:?}:\n{}", bench.story());
    bench.faulty.weather.now().points
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_or_after_any_call_changes_nothing_in_the_end() {
    for ordering in [Ordering::Target, Ordering::Names] {
        for point in 1..=grow_and_shrink(ordering, None).await {
            grow_and_shrink(ordering, Some(point)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn idle_timers_and_back_offs_survive_restarts() {
    let mut config = config(&[pool("main", &[group("std", 1.0)])]);
    (config.pools[0].scale_down.after, config.pools[0].brakes.back_off) = (mins(10), mins(4));
    let mut bench = Bench::seeded(config, 0, |_, model| model.stock = Some(0));
    let node = bench.add_machine("std");
    for _ in 0..11 {
        bench.run(mins(1)).await;
        bench.crash(secs(1));
    }
    assert!(bench.has_ended(&node));

    bench.scale(&pod("web", 4000), 1);
    bench.until(secs(5), |bench| bench.calls("order") == 2).await;
    bench.crash(secs(1));
    bench.run(mins(2)).await;
    assert_eq!(bench.calls("order"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_stops_acting_leaves_no_taint_behind() {
    let changes: [fn(&mut Config); 2] = [|config| config.pools[0].mode = Mode::Observe, |config| config.pools.clear()];
    for (change, restarts) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let (mut bench, node) = stuck_drain(plain_config()).await;
        if restarts {
            bench.crash(secs(1));
        }
        let other = bench.add_machine("std");
        let starting = Taint::new(keys::STARTING, "", Effect::NoSchedule);
        bench.world.state().update_node(&other, |node| node.taints.push(starting));
        bench.reload(change);
        bench.run(secs(30)).await;
        assert!([node, other].iter().all(|name| !has_our_marks(&bench.node(name).unwrap())), "{}", bench.story());
        assert_eq!(bench.stored("main").report.mode, Mode::Observe);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_only_ever_observed_writes_nothing() {
    let mut config = plain_config();
    config.pools[0].mode = Mode::Observe;
    let mut bench = Bench::new(config);
    let (theirs, _idle) = (bench.add_machine("std"), bench.add_machine("std"));
    let taint = Taint::new(keys::TERMINATING, "0", Effect::NoSchedule);
    bench.world.state().update_node(&theirs, |node| node.taints.push(taint));
    bench.run(mins(5)).await;
    bench.scale(&pod("web", 3000), 5);
    bench.run(mins(5)).await;
    let calls: Vec<_> = bench.faulty.weather.now().calls.keys().copied().collect();
    assert_eq!(calls, ["foreign_groups", "list", "load_state", "stored_pools"]);
}

#[tokio::test(start_paused = true)]
async fn state_that_is_newer_or_damaged_is_never_overwritten() {
    for document in [r#"{"version": 2}"#, "{\"version\": 1, \"ord"] {
        let mut bench = Bench::new(plain_config());
        bench.run(secs(20)).await;
        let stored = StoredState { document: document.into(), revision: Some("100".into()) };
        bench.world.state().stored.insert("main".into(), stored.clone());
        bench.scale(&pod("web", 3000), 1);
        bench.run(mins(2)).await;
        bench.crash(secs(1));
        bench.run(mins(2)).await;
        assert!(bench.is_braked(BrakeKind::StateUnavailable) && bench.ever_made("std") == 0);
        assert_eq!(bench.world.state().stored.remove("main"), Some(stored));
        bench.settles(mins(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn state_that_someone_deletes_is_written_again() {
    let (mut bench, _) = stuck_drain(plain_config()).await;
    bench.world.state().stored.clear();
    bench.run(secs(30)).await;
    assert_eq!(bench.stored("main").removals.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_causes_no_plan_and_no_write() {
    let mut bench = Bench::new(plain_config());
    bench.scale(&pod("web", 3000), 3);
    bench.run(mins(30)).await;
    let work = |bench: &Bench| (bench.referee.notes().plans, bench.calls("store_state"));
    let before = work(&bench);
    bench.run(mins(60)).await;
    assert_eq!(work(&bench), before);
}

#[tokio::test(start_paused = true)]
async fn single_passes_grow_and_shrink_a_pool() {
    let mut bench = Bench::new(plain_config());
    bench.crash(mins(1000));
    for (replicas, passes) in [(2, 3), (0, 4)] {
        bench.scale(&pod("web", 4000), replicas);
        for _ in 0..passes {
            bench.run(mins(1)).await;
            ebbtide_controller::run_once(bench.parts()).await.unwrap();
        }
        assert_eq!((bench.machines("std"), bench.ever_made("std")), (replicas as usize, 2));
        bench.settles(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_preview_shows_the_daemons_timers_and_brakes_and_writes_nothing() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.run(secs(30)).await;
    bench.pause("main", mins(10)).await;
    let (parts, writes) = (bench.parts(), bench.calls("store_state"));
    let setup = parts.setup.borrow().clone();
    let inputs = ebbtide_controller::preview(setup, parts.cluster, parts.clock).await;
    assert!(inputs.memory.timers["main"].removable.contains_key(&node));
    assert_eq!((inputs.brakes[0].kind, bench.calls("store_state")), (BrakeKind::Paused, writes));
    assert_eq!(inputs.snapshot.groups[&bench.key("std")].latest().unwrap().live(), 1);
}
