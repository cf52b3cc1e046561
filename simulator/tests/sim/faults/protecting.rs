//! Each protection in the plainest case that calls for it. The seeds mix them with everything else.

use ebbtide_model::Name;
use ebbtide_sim::world::Job;

use super::bench::{Bench, config, group, job, mins, pinned, plain_config, pod, pool, secs};
use super::hopeless::{break_promise, hopeless_pods, lab};

impl Bench {
    async fn runs_harmlessly(&mut self, minutes: u64) {
        self.run(mins(minutes)).await;
        assert_eq!(self.referee.harm(), [""; 0], "{}", self.story());
    }

    fn add_pinned_machine(&self, group: &str) {
        self.place(&self.add_machine(group), &pinned(pod("db", 100)), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_finishes_before_its_node_goes() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.world.state().submit(Job { name: "encode".into(), spec: job("encode", 500).into(), work: mins(20) });
    bench.run(secs(5)).await;
    bench.add_pinned_machine("std");
    bench.runs_harmlessly(25).await;
    assert_eq!(bench.disruptions(), 0);
    assert_eq!(bench.world.state().truth().jobs_finished, 1);
    assert!(bench.has_ended(&node), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_pair_in_two_pools_is_moved_one_replica_at_a_time() {
    let mut config = config(&[pool("main", &[group("std", 1.0)]), pool("batch", &[group("worker", 1.0)])]);
    config.pools.iter_mut().for_each(|pool| pool.scale_down.after = mins(2));
    let mut bench = Bench::new(config);
    let nodes = ["std", "worker"].map(|group| bench.add_machine(group));
    nodes.iter().for_each(|node| bench.place(node, &pod("dns", 500), 1));
    ["std", "worker"].into_iter().for_each(|group| bench.add_pinned_machine(group));
    bench.runs_harmlessly(15).await;
    assert!(nodes.iter().all(|node| bench.has_ended(node)), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_node_stays_for_its_volume_alive_or_dead() {
    let mut bench = Bench::new(config(&[pool("main", &[group("std", 1.0)]).replace("after: 1m", "after: 2m")]));
    let node = bench.add_machine("std");
    bench.add_volume(&node);
    bench.runs_harmlessly(10).await;
    bench.world.state().kill_node(&node);
    bench.runs_harmlessly(10).await;
    bench.delete_volume(&node);
    bench.until(mins(5), |bench| bench.has_ended(&node)).await;
}

/// Six full nodes in three zones, of which one has just fallen silent.
async fn with_a_silent_zone(max_nodes: u32) -> (Bench, [Name; 6]) {
    let mut config = config(&[pool("main", &[group("std", 1.0)])]);
    config.pools[0].max_nodes = max_nodes;
    let mut bench = Bench::seeded(config, 0, |_, model| model.span_zones(&["a", "b", "c"].map(Name::from)));
    let nodes = [(); 6].map(|()| bench.add_machine("std"));
    bench.scale(&pod("web", 3000), 6);
    bench.run(mins(1)).await;
    bench.silence_zone("c");
    (bench, nodes)
}

#[tokio::test(start_paused = true)]
async fn a_silent_zone_is_replaced_and_not_destroyed() {
    let (mut bench, nodes) = with_a_silent_zone(20).await;
    bench.runs_harmlessly(120).await;
    assert!(bench.waiting() == 0 && !nodes.iter().any(|node| bench.has_ended(node)), "{}", bench.story());
    bench.restore_zone();
    bench.until(mins(30), |bench| bench.machines("std") == 6).await;
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_silent_zone_gives_way_to_waiting_pods_after_the_timeout() {
    let (mut bench, nodes) = with_a_silent_zone(6).await;
    bench.runs_harmlessly(20).await;
    assert!(bench.waiting() == 2 && !nodes.iter().any(|node| bench.has_ended(node)), "{}", bench.story());
    bench.until(mins(60), |bench| bench.waiting() == 0).await;
    assert_eq!(bench.referee.harm(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_destroys_no_booting_machine() {
    for after in [10, 35] {
        let mut bench = Bench::new(plain_config());
        bench.scale(&pod("web", 3000), 2);
        bench.run(secs(after)).await;
        bench.faulty.weather.now().clock_error = 3600;
        bench.runs_harmlessly(5).await;
        assert_eq!((bench.waiting(), bench.ever_made("std")), (0, 2), "{}", bench.story());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_no_purchase_helps_costs_a_few_machines_a_day() {
    for spec in hopeless_pods() {
        let mut bench = Bench::seeded(config(&[pool("main", &[lab()])]), 0, |_, model| break_promise(model));
        bench.referee.notes().useless_group = Some(bench.key("lab"));
        bench.scale(&spec, 1);
        for _ in 0..24 {
            bench.runs_harmlessly(60).await;
        }
        assert!(bench.ever_made("lab") > 0 && bench.waiting() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_passive_pool_evicts_the_pods_of_an_interrupted_node() {
    let mut config = plain_config();
    config.pools[0].drain.passive = true;
    let mut bench = Bench::new(config);
    let node = bench.add_machine("std");
    bench.place(&node, &job("encode", 500), 3);
    bench.world.state().interrupt(&node);
    bench.runs_harmlessly(1).await;
    assert_eq!(bench.calls("evict"), 3);
}
