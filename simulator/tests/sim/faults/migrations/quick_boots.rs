//! Machines that join within the second of their order, which the API server's times cannot tell apart.

use ebbtide::config::CountOrPercent;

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
