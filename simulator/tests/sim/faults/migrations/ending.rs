//! How a migration ends other than by completing, and what is left then.

use ebbtide_model::config::Mode;
use ebbtide_model::keys;

use super::super::bench::pinned;
use super::super::weather::Outage;
use super::*;

#[tokio::test(start_paused = true)]
async fn it_fails_with_no_node_drained_if_a_replacement_fails_the_condition_too() {
    for (kernel, said) in [("5.19.0", "too, with 5.19.0"), ("", "fails kernel ge 6.1 too")] {
        let (mut bench, _) = old_pool(3, |_| {}).await;
        bench.set_kernel(kernel);
        bench.migrate();
        let record = bench.ends_as(MigrationStatus::Failed, mins(5)).await;
        assert!(record.progress.note.contains(said) && record.attempts == 1, "{record:?}");
        bench.run(mins(10)).await;
        assert_eq!(
            (bench.disruptions(), bench.ever_made("std"), bench.machines("std")),
            (0, 4, 3),
            "{}",
            bench.story()
        );

        bench.set_kernel(NEW);
        bench.change_migration(NAME, |it| it.record.status = MigrationStatus::Pending);
        let record = bench.completes().await;
        assert_eq!((record.progress.done, record.attempts), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_one_at_its_limit_does_not_churn_on_an_old_image() {
    let mut config = plain_config();
    (config.pools[0].min_nodes, config.pools[0].max_nodes) = (1, 1);
    let (mut bench, _) = filled(config, 1, 0).await;
    bench.set_kernel(OLD);
    bench.migrate();
    bench.ends_as(MigrationStatus::Failed, mins(5)).await;
    assert_eq!(bench.ever_made("std"), 2);
}

#[tokio::test(start_paused = true)]
async fn it_fails_at_once_if_no_group_can_meet_the_condition() {
    let (mut bench, _) = old_pool(2, |_| {}).await;
    bench.ask(NAME, [&format!("label:{}", keys::GROUP), "eq", "other"], &[]);
    assert!(bench.ends_as(MigrationStatus::Failed, secs(5)).await.progress.note.contains("no group"));
    assert_eq!(bench.ever_made("std"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_label_that_comes_late_is_waited_for() {
    let (mut bench, nodes) = old_pool(1, |_| {}).await;
    bench.ask(NAME, ["label:image", "ge", "2"], &[]);
    bench.run(mins(2)).await;
    assert_eq!((bench.usable(), bench.drained().len()), (2, 0));
    let new = bench.world.state().cluster().nodes.keys().find(|name| **name != nodes[0]).cloned().unwrap();
    bench.world.state().update_node(&new, |node| node.labels.insert("image", "10"));
    bench.completes().await;
}

#[tokio::test(start_paused = true)]
async fn it_fails_if_no_replacement_joins_and_outlives_one_that_does_not() {
    let joins = |bench: &Bench, does: bool| {
        bench.world.state().change_group(&bench.key("std"), |model| model.never_joins = f64::from(!does));
    };
    for boot_timeout in [None, Some(mins(1))] {
        let (mut bench, _) = old_pool(3, |pool| pool.migration.boot_timeout = boot_timeout).await;
        joins(&bench, false);
        bench.migrate();
        let record = bench.ends_as(MigrationStatus::Failed, boot_timeout.unwrap_or(mins(3)) + secs(5)).await;
        assert!(record.progress.note.contains("was not a usable node"), "{record:?}");
        bench.settles(mins(5)).await;
        assert_eq!((bench.disruptions(), bench.ever_made("std"), bench.machines("std")), (0, 4, 3));
    }

    let (mut bench, _) = old_pool(3, |_| {}).await;
    bench.migrate();
    bench.until(mins(2), |bench| bench.drained().len() == 1).await;
    joins(&bench, false);
    bench.until(mins(2), |bench| bench.ever_made("std") == 5).await;
    joins(&bench, true);
    assert_eq!(bench.completes().await.attempts, 1, "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_sold_out_group_is_waited_for_and_is_no_limit() {
    let (mut bench, _) = filled(plain_config(), 2, 1).await;
    bench.reload(|config| config.pools[0].scale_down.after = mins(90));
    bench.world.state().change_group(&bench.key("std"), |model| model.stock = Some(2));
    bench.migrate();
    bench.run(mins(20)).await;
    assert_eq!((bench.drained().len(), bench.record(NAME).status), (0, MigrationStatus::InProgress));
    bench.world.state().change_group(&bench.key("std"), |model| model.stock = None);
    assert_eq!(bench.completes().await.attempts, 0);
}

/// A pod of each node takes so long to stop that its drain is still under way for minutes.
async fn mid_drain() -> (Bench, Name) {
    let (mut bench, nodes) = old_pool(2, |_| {}).await;
    bench.place(&nodes[0], &ebbtide_model::PodSpec { grace_seconds: 200, ..pod("slow", 100) }, 1);
    bench.migrate();
    bench.until(mins(2), |bench| bench.is_draining(&nodes[0])).await;
    (bench, nodes[0].clone())
}

#[tokio::test(start_paused = true)]
async fn a_stop_calls_off_its_drain_even_if_it_came_while_the_daemon_was_down() {
    for is_down in [false, true] {
        let (mut bench, node) = mid_drain().await;
        bench.reload(|config| config.pools[0].scale_down.after = mins(90));
        is_down.then(|| bench.crash(secs(10)));
        bench.change_migration(NAME, |it| it.record.status = MigrationStatus::Stop);
        assert_eq!(bench.ends_as(MigrationStatus::Skipped, secs(15)).await.progress.note, "it was stopped");
        bench.run(mins(10)).await;
        bench.is_left_in_order().await;
        assert_eq!((bench.has_ended(&node), bench.with_kernel(OLD), bench.ever_made("std")), (false, 2, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_view_does_not_undo_a_stop() {
    let (mut bench, _) = old_pool(2, |_| {}).await;
    bench.run(secs(1)).await;
    bench.migrate();
    bench.faulty.freeze_view(secs(20), false);
    bench.change_migration(NAME, |it| it.record.status = MigrationStatus::Stop);
    bench.ends_as(MigrationStatus::Skipped, secs(40)).await;
    assert!(bench.calls("record_migration") > 1 && bench.ever_made("std") == 2);
}

#[tokio::test(start_paused = true)]
async fn failed_drains_end_attempts_and_attempts_end_it() {
    let (mut bench, _) =
        old_pool(2, |pool| (pool.migration.allowed_failed_drains, pool.migration.max_attempts) = (1, 2)).await;
    bench.outage("evict", Some(Outage::Fails));
    bench.migrate();
    let given_up = |bench: &Bench| bench.count(|what| matches!(what, LoopEvent::DrainCancelled { .. }));
    bench.until(mins(20), |bench| bench.record(NAME).attempts == 1).await;
    assert_eq!((given_up(&bench), bench.record(NAME).status), (2, MigrationStatus::InProgress));
    bench.crash(secs(5));
    let record = bench.ends_as(MigrationStatus::Failed, mins(30)).await;
    assert_eq!((record.attempts, given_up(&bench), bench.with_kernel(OLD)), (2, 4, 2), "{}", bench.story());
    assert!(record.progress.note.contains("drains were given up"));
}

#[tokio::test(start_paused = true)]
async fn slowness_ends_it_only_once_it_gets_nowhere() {
    let (mut bench, nodes) =
        old_pool(6, |pool| (pool.migration.expected_duration, pool.migration.max_attempts) = (mins(2), 1)).await;
    bench.place(&nodes[0], &pinned(pod("db", 100)), 1);
    bench.migrate();
    let record = bench.ends_as(MigrationStatus::Failed, mins(20)).await;
    assert!(record.attempts > 2 && record.progress.note.contains("longer than 2m"), "{record:?}");
    assert_eq!((record.progress.done, record.progress.left), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_run_is_skipped_and_the_rest_run_one_by_one() {
    let (mut bench, _) = old_pool(2, |_| {}).await;
    bench.reload(|config| config.cluster = Some("here".into()));
    type Change = fn(&mut Migration);
    let odd: [(&str, Change, &str); 3] = [
        ("malformed", |it| it.goal = Err("no target".into()), "no target"),
        ("no-pool", |it| it.pool = "other".into(), "no pool other"),
        ("elsewhere", |it| it.cluster = "there".into(), "the cluster there"),
    ];
    for (name, change, _) in odd {
        bench.ask(name, ["kernel", "ge", "7"], &[]);
        bench.change_migration(name, change);
    }
    bench.migrate();
    bench.run(secs(5)).await;
    bench.ask("after", ["kernel", "ge", "6"], &[]);
    bench.run(secs(30)).await;
    assert_eq!(bench.record("after").status, MigrationStatus::Pending);
    assert_eq!(bench.stored("main").migrations[1].detail, "it waits for roll");
    bench.completes().await;
    assert_eq!(bench.record("no-pool"), MigrationRecord::default(), "it may be Clusterman's");
    bench.run(mins(10)).await;
    assert_eq!((bench.record("after").status, bench.ever_made("std")), (MigrationStatus::Completed, 4));
    for (name, _, said) in odd {
        let record = bench.record(name);
        assert!(record.status == MigrationStatus::Skipped && record.progress.note.contains(said), "{record:?}");
    }
    bench.reload(|config| config.pools[0].migration.enabled = false);
    bench.migrate();
    bench.ends_as(MigrationStatus::Skipped, secs(5)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_happens_while_the_pool_observes_or_its_start_cannot_be_written() {
    let (mut bench, _) = old_pool(2, |pool| pool.mode = Mode::Observe).await;
    bench.migrate();
    bench.run(mins(5)).await;
    assert_eq!((bench.calls("record_migration"), bench.ever_made("std")), (0, 2));
    bench.outage("record_migration", Some(Outage::Fails));
    bench.reload(|config| config.pools[0].mode = Mode::Active);
    bench.run(mins(5)).await;
    let tries = bench.count(|what| matches!(what, LoopEvent::Failed { .. }));
    assert!((5..40).contains(&tries) && bench.ever_made("std") == 2, "{tries}\n{}", bench.story());
    bench.outage("record_migration", None);
    bench.completes().await;
}
