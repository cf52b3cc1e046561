//! Deletion costs make scale-ins empty whole nodes, and are taken off again.

use ebbtide_model::config::{Config, Mode};
use ebbtide_model::{DeletionCost, Name, Pod, keys};

use super::bench::{Bench, mins, plain_config, pod, secs};
use super::weather::Outage;

/// Eight full nodes, each with one pod of each of four services.
fn full_nodes(config: Config) -> Bench {
    let bench = Bench::new(config);
    for _ in 0..8 {
        let node = bench.add_machine("std");
        SERVICES.iter().for_each(|service| bench.place(&node, &pod(service, 1000), 1));
    }
    bench
}

const SERVICES: [&str; 4] = ["a", "b", "c", "d"];

/// The services lose half their replicas, one at a time.
async fn evening(bench: &mut Bench) {
    bench.run(secs(20)).await;
    for replicas in [7, 6, 5, 4] {
        for service in SERVICES {
            bench.scale(&pod(service, 1000), replicas);
            bench.run(secs(20)).await;
        }
    }
}

fn with_costs(bench: &Bench) -> Vec<Name> {
    let cluster = bench.world.state().cluster().clone();
    cluster.pods().filter(|pod| pod.is_marked()).map(|pod| pod.name.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn scale_ins_empty_whole_nodes_with_fewer_evictions_and_few_writes() {
    let mut evictions = Vec::new();
    for deletion_costs in [true, false] {
        let mut config = plain_config();
        config.pools[0].scale_down.deletion_costs = deletion_costs;
        let mut bench = full_nodes(config);
        evening(&mut bench).await;
        bench.until(mins(10), |bench| bench.machines("std") == 4).await;
        bench.settles(mins(5)).await;
        evictions.push(bench.disruptions());
        // Each of the 32 pods may get a cost, and each of the 16 that stay may lose it again.
        assert!(
            bench.calls("set_deletion_cost") <= if deletion_costs { 48 } else { 0 },
            "{}",
            bench.calls("set_deletion_cost")
        );
    }
    assert!(evictions[0] < evictions[1], "{evictions:?}");
}

#[tokio::test(start_paused = true)]
async fn a_steady_pool_gets_no_write() {
    let mut bench = full_nodes(plain_config());
    bench.add_machine("std");
    bench.run(mins(10)).await;
    assert_eq!((bench.machines("std"), bench.calls("set_deletion_cost")), (8, 0));
}

#[tokio::test(start_paused = true)]
async fn a_workload_with_a_cost_of_its_own_is_left_alone() {
    let mut bench = full_nodes(plain_config());
    let node = bench.pods("a")[0].node.clone();
    let theirs = Pod {
        name: "a-own".into(),
        spec: pod("a", 0).into(),
        node,
        deletion_cost: DeletionCost::Theirs(7),
        ..Pod::default()
    };
    bench.world.state().adopt_pod(&"a".into(), &theirs);
    bench.run(secs(20)).await;
    bench.scale(&pod("b", 1000), 2);
    bench.until(mins(1), |bench| !with_costs(bench).is_empty()).await;
    bench.run(secs(5)).await;
    let costs: Vec<_> = bench.pods("a").iter().map(|pod| pod.deletion_cost).filter(|cost| !cost.is_unset()).collect();
    assert_eq!(costs, [DeletionCost::Theirs(7)]);
}

#[tokio::test(start_paused = true)]
async fn our_costs_go_after_a_crash_failed_writes_or_a_change_of_config() {
    for cause in ["crash", "failures", "observe", "off"] {
        let mut config = plain_config();
        config.pools[0].scale_down.empty_only = true;
        let mut bench = full_nodes(config);
        bench.run(secs(20)).await;
        SERVICES[..3].iter().for_each(|service| bench.scale(&pod(service, 1000), 5));
        bench.until(mins(1), |bench| !with_costs(bench).is_empty()).await;
        match cause {
            "crash" => bench.crash(secs(5)),
            "observe" => bench.reload(|config| config.pools[0].mode = Mode::Observe),
            "off" => bench.reload(|config| config.pools[0].scale_down.deletion_costs = false),
            _ => {
                bench.outage("set_deletion_cost", Some(Outage::Fails));
                bench.run(mins(5)).await;
                assert!(!with_costs(&bench).is_empty());
                bench.outage("set_deletion_cost", None);
            }
        }
        // A daemon that finds marks takes the load to have been moving until then.
        bench.until(if cause == "crash" { mins(4) } else { secs(30) }, |bench| with_costs(bench).is_empty()).await;
        let cluster = bench.world.state().cluster().clone();
        assert!(cluster.nodes.values().all(|node| node.taint(keys::EMPTYING).is_none()), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_or_a_passing_brake_writes_nothing_again() {
    let mut config = plain_config();
    (config.pools[0].scale_down.empty_only, config.pools[0].scale_down.after) = (true, mins(10));
    let mut bench = full_nodes(config);
    bench.run(secs(20)).await;
    SERVICES[..2].iter().for_each(|service| bench.scale(&pod(service, 1000), 2));
    bench.run(mins(1)).await;
    let written = (with_costs(&bench), bench.calls("set_deletion_cost"));
    assert!(!written.0.is_empty());
    bench.crash(secs(5));
    bench.run(mins(1)).await;
    bench.faulty.freeze_view(mins(1), true);
    bench.run(mins(2)).await;
    assert_eq!((with_costs(&bench), bench.calls("set_deletion_cost")), written);
}
