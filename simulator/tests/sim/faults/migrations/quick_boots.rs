//! Machines that join within the second of their order, which the API server's times cannot tell apart.

use ebbtide_model::config::CountOrPercent;

use super::*;

/// When the migration is asked for, and how long a machine takes to join, in milliseconds.
fn timings() -> impl Iterator<Item = (u64, u64)> {
    [0, 1, 350, 999].into_iter().flat_map(|offset| [0, 200, 500, 999].map(|boot| (offset, boot)))
}

async fn asked_at(offset: u64, boot: u64, change: impl FnOnce(&mut Pool)) -> Bench {
    let (mut bench, _) = old_pool(4, change).await;
    bench.world.state().change_group(&bench.key("std"), |model| {
        (model.boot, model.not_ready) = (Duration::from_millis(boot), Duration::from_millis(boot));
    });
    bench.run(secs(5) + Duration::from_millis(offset)).await;
    bench.migrate();
    bench
}

#[tokio::test(start_paused = true)]
async fn the_first_replacement_that_fails_the_condition_ends_it() {
    for (offset, boot) in timings() {
        let mut bench = asked_at(offset, boot, |_| {}).await;
        bench.set_kernel("5.19.0");
        bench.ends_as(MigrationStatus::Failed, mins(1)).await;
        assert_eq!((bench.disruptions(), bench.ever_made("std")), (0, 5), "{offset} {boot}\n{}", bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn each_node_gets_one_successor_of_its_own() {
    for ((offset, boot), rate) in timings().flat_map(|timing| [(timing, 1), (timing, 2)]) {
        let mut bench = asked_at(offset, boot, |pool| pool.migration.rate = CountOrPercent::Count(rate)).await;
        bench.completes().await;
        let (new, made) = (bench.with_kernel(NEW), bench.ever_made("std"));
        assert_eq!((new, made, bench.longest_wait().as_secs()), (4, 8, 0), "{offset} {boot}\n{}", bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn the_successor_of_a_node_that_is_gone_does_not_pass_for_the_next_one() {
    let mut config = plain_config();
    (config.pools[0].drain.settle, config.pools[0].scale_down.after) = (Duration::ZERO, mins(90));
    let (mut bench, _) = filled(config, 2, 0).await;
    let boot_in = |bench: &Bench, boot| {
        bench.world.state().change_group(&bench.key("std"), |model| {
            (model.boot, model.not_ready, model.shutdown) = (boot, Duration::ZERO, Duration::ZERO);
        });
    };
    boot_in(&bench, secs(2));
    bench.migrate();
    bench.run(secs(2)).await;
    boot_in(&bench, mins(1));
    bench.run(secs(30)).await;
    assert_eq!((bench.drained().len(), bench.usable()), (1, 2), "{}", bench.story());
    bench.completes().await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_held_keeps_a_successor_that_joined_in_one_second_with_another() {
    let (mut bench, nodes) = old_pool(2, |pool| {
        (pool.migration.rate, pool.scale_down.after) = (CountOrPercent::Count(2), mins(90));
    })
    .await;
    bench.migrate();
    bench.until(secs(10), |bench| bench.ever_made("std") == 4).await;
    bench.world.state().update_node(&nodes[1], |node| node.cordoned = true);
    bench.until(mins(5), |bench| bench.with_kernel(OLD) == 1).await;
    bench.run(secs(30)).await;
    bench.world.state().update_node(&nodes[1], |node| node.cordoned = false);
    bench.completes().await;
    assert_eq!(bench.ever_made("std"), 4, "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_moment_costs_no_spare_machine() {
    for (boot, crash_at) in [0, 500].into_iter().flat_map(|boot| (0..20).map(move |step| (boot, 170 * step))) {
        let (mut bench, _) = old_pool(8, |pool| {
            (pool.migration.rate, pool.max_remove) = (CountOrPercent::Count(3), CountOrPercent::Count(3));
            (pool.drain.settle, pool.scale_down.after) = (Duration::ZERO, mins(90));
        })
        .await;
        bench.world.state().change_group(&bench.key("std"), |model| {
            (model.boot, model.not_ready) = (Duration::from_millis(boot), Duration::from_millis(boot));
            model.shutdown = Duration::from_millis(200);
        });
        bench.migrate();
        bench
            .until(mins(5), |bench| bench.ever_made("std") > 11 || crash_at % 340 == 0 && bench.with_kernel(OLD) < 8)
            .await;
        bench.run(Duration::from_millis(crash_at)).await;
        bench.crash(secs(3));
        bench.completes().await;
        assert_eq!((bench.with_kernel(NEW), bench.ever_made("std")), (8, 16), "{boot} {crash_at}\n{}", bench.story());
    }
}
