//! Which nodes go, in what order, and what is there before they do.

use std::cell::Cell;

use ebbtide_model::config::{CountOrPercent, Precedence};
use ebbtide_model::keys;
use ebbtide_planner::AddReason;
use ebbtide_sim::world::Ordering;

use super::super::bench::{config, group, pinned, pool};
use super::super::weather::Chances;
use super::*;

/// Runs to the end, and returns the fewest usable nodes and the most live machines that there ever were.
async fn extremes(bench: &mut Bench) -> (usize, usize) {
    let seen = Cell::new((usize::MAX, 0));
    let has_ended = |bench: &Bench| {
        let live = bench.world.state().listing(&bench.key("std")).unwrap().live() as usize;
        seen.set((seen.get().0.min(bench.usable()), seen.get().1.max(live)));
        !bench.record(NAME).status.is_open()
    };
    bench.until(mins(60), has_ended).await;
    bench.completes().await;
    seen.get()
}

#[tokio::test(start_paused = true)]
async fn each_node_has_a_ready_successor_before_it_drains_whatever_the_rate() {
    for (rate, at_once) in
        [(CountOrPercent::Count(1), 1), (CountOrPercent::Count(3), 3), (CountOrPercent::Percent(25), 2)]
    {
        let (mut bench, nodes) = old_pool(8, |pool| pool.migration.rate = rate).await;
        bench.world.state().change_group(&bench.key("std"), |model| model.boot_jitter = secs(40));
        bench.budget("web", 2);
        bench.migrate();
        assert_eq!(extremes(&mut bench).await, (8, 8 + at_once), "{}", bench.story());
        let record = bench.record(NAME);
        assert_eq!((record.attempts, record.progress.done, record.progress.left), (0, 8, 0));
        assert_eq!((bench.with_kernel(NEW), bench.ever_made("std")), (8, 16), "{}", bench.story());
        assert_eq!((bench.disruptions(), bench.longest_wait().as_secs()), (24, 0), "{}", bench.story());
        assert!(at_once > 1 || bench.drained() == nodes);
    }
}

#[tokio::test(start_paused = true)]
async fn idle_nodes_are_replaced_too_and_left_to_scale_down() {
    let mut config = plain_config();
    config.pools[0].scale_down.after = mins(90);
    let (mut bench, _) = filled(config, 4, 0).await;
    bench.migrate();
    assert_eq!(extremes(&mut bench).await, (4, 5), "{}", bench.story());
    assert_eq!((bench.with_kernel(NEW), bench.ever_made("std")), (4, 8));
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_node_drains_first_only_if_its_pods_fit_elsewhere() {
    let (mut bench, nodes) = old_pool(3, |pool| (pool.min_nodes, pool.max_nodes) = (3, 3)).await;
    bench.migrate();
    bench.run(mins(10)).await;
    assert_eq!((bench.drained().len(), bench.kept_for(&nodes[0])), (0, Some(KeepReason::NoHome)));
    assert!(bench.stored("main").migrations[0].detail.contains("max_nodes of 3"), "{:?}", bench.stored("main"));

    bench.scale(&pod("web", 1200), 6);
    assert_eq!(extremes(&mut bench).await, (2, 3), "{}", bench.story());
    assert_eq!((bench.with_kernel(NEW), bench.longest_wait().as_secs()), (3, 0), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_single_vacancy_is_waited_for() {
    let mut config = plain_config();
    (config.pools[0].max_nodes, config.pools[0].scale_down.after) = (5, mins(90));
    let (mut bench, _) = filled(config, 4, 1).await;
    bench.migrate();
    assert_eq!(extremes(&mut bench).await, (4, 5), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn precedence_and_selectors_pick_the_nodes() {
    for (precedence, order) in
        [(Precedence::Oldest, [0, 1, 2]), (Precedence::Zone, [1, 2, 0]), (Precedence::FewestPods, [1, 0, 2])]
    {
        let (mut bench, nodes) = old_pool(4, |pool| pool.migration.precedence = precedence).await;
        for (node, (zone, extra)) in nodes.iter().zip([("c", 1), ("a", 0), ("b", 3), ("spared", 0)]) {
            bench.world.state().update_node(node, |node| node.labels.insert(keys::ZONE, zone));
            bench.place(node, &pod("tiny", 120), extra);
        }
        bench.ask(NAME, ["kernel", "ge", "6.1"], &[format!("{}!=spared", keys::ZONE), keys::POOL.into()]);
        bench.completes().await;
        assert_eq!(bench.drained(), order.map(|at| nodes[at].clone()), "{precedence:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn pins_cordons_and_budgets_hold_their_nodes_and_no_other() {
    let (mut bench, nodes) = old_pool(6, |_| {}).await;
    bench.place(&nodes[0], &pinned(pod("db", 100)), 1);
    bench.world.state().update_node(&nodes[1], |node| node.cordoned = true);
    bench.place(&nodes[2], &pod("strict", 100), 1);
    bench.budget("strict", 0);
    bench.world.state().update_node(&nodes[3], |node| node.labels.insert(keys::WORKER_TYPE, keys::PERMANENT));
    bench.migrate();
    bench.run(mins(15)).await;
    assert_eq!((&bench.drained()[..], bench.ever_made("std")), (&nodes[4..], 8));
    let reasons = [KeepReason::PodPinned, KeepReason::Cordoned, KeepReason::Budget, KeepReason::Permanent];
    assert_eq!([0, 1, 2, 3].map(|at| bench.kept_for(&nodes[at]).unwrap()), reasons);
    assert_eq!((bench.record(NAME).progress.done, bench.record(NAME).progress.left), (2, 3));

    bench.scale(&pod("db", 100), 0);
    bench.scale(&pod("strict", 100), 0);
    bench.world.state().update_node(&nodes[1], |node| node.cordoned = false);
    let note = bench.completes().await.progress.note;
    assert!(note.contains(&format!("{}, which is not ours", nodes[3])), "{note}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_a_closed_window_hold_it_and_cost_no_attempt() {
    let (mut bench, _) = old_pool(2, |pool| {
        pool.migration.expected_duration = mins(10);
        pool.scale_down.windows = serde_yaml::from_str("[{cron: 0 1 * * *, duration: 2h}]").unwrap();
    })
    .await;
    bench.migrate();
    bench.run(mins(50)).await;
    bench.pause("main", mins(40)).await;
    bench.run(mins(39)).await;
    assert_eq!((bench.ever_made("std"), bench.record(NAME).status), (2, MigrationStatus::InProgress));
    assert_eq!(bench.completes().await.attempts, 0);
}

#[tokio::test(start_paused = true)]
async fn prescaled_nodes_come_first_and_go_afterwards() {
    let (mut bench, _) = old_pool(4, |pool| pool.migration.prescaling = CountOrPercent::Percent(50)).await;
    bench.world.state().change_group(&bench.key("std"), |model| model.boot_jitter = secs(60));
    bench.migrate();
    bench.until(mins(3), |bench| !bench.drained().is_empty()).await;
    assert_eq!(extremes(&mut bench).await, (6, 7), "{}", bench.story());
    assert_eq!(
        bench.count(|what| matches!(what, LoopEvent::Ordered { reason: AddReason::Prescaling, count: 2, .. })),
        1
    );
    bench.until(mins(10), |bench| bench.machines("std") == 4).await;
}

#[tokio::test(start_paused = true)]
async fn scale_down_is_held_only_if_asked() {
    for holds in [false, true] {
        let (mut bench, nodes) = old_pool(1, |pool| pool.migration.hold_scale_down = holds).await;
        bench.place(&nodes[0], &pinned(pod("db", 100)), 1);
        let idle = bench.add_machine("std");
        bench.migrate();
        bench.run(mins(5)).await;
        assert_eq!(bench.kept_for(&idle), holds.then_some(KeepReason::Migration));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_instance_type_buys_only_from_the_group_that_meets_it() {
    let typed = |name, price| {
        group(name, price).replace("node: {", &format!("node: {{labels: {{{}: {name}}}, ", keys::INSTANCE_TYPE))
    };
    let (mut bench, _) = filled(config(&[pool("main", &[typed("std", 1.0), typed("next", 2.0)])]), 3, 3).await;
    bench.ask(NAME, ["instance_type", "ne", "std"], &[]);
    bench.run(secs(5)).await;
    bench.scale(&pod("big", 3900), 1);
    bench.ends_as(MigrationStatus::Completed, mins(20)).await;
    assert_eq!(
        (bench.ever_made("std"), bench.with_kernel(OLD), bench.machines("next")),
        (3, 4, 4),
        "{}",
        bench.story()
    );
}

#[tokio::test(start_paused = true)]
async fn the_cut_off_of_uptime_stays_where_it_was_asked_for() {
    let (mut bench, nodes) = old_pool(3, |_| {}).await;
    bench.run(mins(5)).await;
    bench.place(&bench.add_machine("std"), &pod("web", 1200), 3);
    bench.run(secs(50)).await;
    bench.ask(NAME, ["uptime", "lt", "60"], &[]);
    bench.completes().await;
    assert_eq!(bench.drained(), nodes);
}

#[tokio::test(start_paused = true)]
async fn max_uptime_rolls_old_nodes_with_no_object_again_and_again() {
    let (mut bench, nodes) = old_pool(3, |pool| pool.max_uptime = Some(mins(30))).await;
    bench.run(mins(29)).await;
    assert_eq!(bench.ever_made("std"), 3);
    bench.run(secs(80)).await;
    assert_eq!(
        (&*bench.stored("main").migrations[0].name, bench.kept_for(&nodes[2])),
        ("max_uptime", Some(KeepReason::Queued))
    );
    bench.run(mins(15)).await;
    assert_eq!((bench.drained(), bench.machines("std")), (nodes, 3));
    bench.run(mins(30)).await;
    assert_eq!((bench.drained().len(), bench.ever_made("std"), bench.longest_wait().as_secs()), (6, 9, 0));
    assert!(bench.stored("main").migrations.is_empty());
}

/// Returns how many points for a crash it passed.
async fn roll_two(ordering: Ordering, crash_at: Option<u64>) -> u64 {
    let mut config = plain_config();
    config.interval = secs(30);
    let mut bench =
        Bench::seeded(config, 0, |_, model| (model.ordering, model.image.kernel_version) = (ordering, OLD.into()));
    (0..2).for_each(|_| bench.place(&bench.add_machine("std"), &pod("web", 3000), 1));
    bench.set_kernel(NEW);
    bench.faulty.weather.now().crash_at = crash_at;
    bench.migrate();
    let (fewest, _) = extremes(&mut bench).await;
    let outcome = (
        fewest,
        bench.ever_made("std"),
        bench.with_kernel(NEW),
        bench.record(NAME).attempts,
        bench.longest_wait().as_secs(),
    );
    assert_eq!(outcome, (2, 4, 2, 0, 0), "a crash at {crash_at:?}:\n{}", bench.story());
    bench.faulty.weather.now().points
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_or_after_any_call_changes_nothing_in_the_end() {
    for (ordering, step) in [(Ordering::Target, 1), (Ordering::Names, 5)] {
        for point in (1..=roll_two(ordering, None).await).step_by(step) {
            roll_two(ordering, Some(point)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn errors_lost_replies_lags_and_crashes_only_delay_it() {
    for seed in 0..8 {
        let (mut bench, _) = old_pool(4, |pool| pool.migration.rate = CountOrPercent::Count(2)).await;
        bench.budget("web", 2);
        bench.faulty.weather.now().rng = rand::SeedableRng::seed_from_u64(seed);
        bench.faulty.weather.now().chances =
            Chances { error: 0.1, lost_reply: 0.05, slow: 0.1, lag: 0.05, crash: 0.005 };
        bench.migrate();
        bench.ends_as(MigrationStatus::Completed, mins(120)).await;
        bench.faulty.weather.now().chances = Chances::default();
        bench.settles(mins(15)).await;
        assert_eq!((bench.with_kernel(OLD), bench.longest_wait().as_secs()), (0, 0), "seed {seed}:\n{}", bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_of_another_group_is_in_the_same_zone() {
    let placed = |name, kind, zone| {
        let labels = format!("node: {{labels: {{{}: {kind}, {}: {zone}}}, ", keys::INSTANCE_TYPE, keys::ZONE);
        group(name, 1.0).replace("node: {", &labels)
    };
    let groups = [placed("std", "old", "b"), placed("next-a", "new", "a"), placed("next-b", "new", "b")];
    let (mut bench, _) = filled(config(&[pool("main", &groups)]), 2, 3).await;
    bench.ask(NAME, ["instance_type", "eq", "new"], &[]);
    bench.completes().await;
    assert_eq!(["std", "next-a", "next-b"].map(|group| bench.machines(group)), [0, 0, 2]);
}
