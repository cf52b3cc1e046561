//! The referee notices each harm. With the daemon down, the test does what the daemon must not.

use ebbtide_model::cluster::Cluster;
use ebbtide_model::provider::Order;
use ebbtide_model::{Name, keys};

use super::bench::{Bench, job, mins, plain_config, pod, secs};
use super::protections::A_FEW;

/// Two nodes, both in zone `a`.
fn unattended() -> (Bench, [Name; 2]) {
    let mut bench = Bench::seeded(plain_config(), 0, |_, model| model.span_zones(&["a".into()]));
    bench.crash(mins(600));
    let nodes = [(); 2].map(|()| bench.add_machine("std"));
    (bench, nodes)
}

impl Bench {
    async fn evict_from(&self, node: &Name) {
        let pod = self.world.state().cluster().pods_on(node).iter().find(|pod| pod.ready).unwrap().reference();
        self.world.evict(&pod, None).await.unwrap();
    }

    fn destroy(&self, machine: &Name) {
        self.world.state().remove_machine(&self.key("std"), machine).unwrap();
    }

    fn notices(&self, words: &str) -> bool {
        self.referee.harm().iter().any(|harm| harm.contains(words))
    }
}

#[tokio::test(start_paused = true)]
async fn an_evicted_job_is_noticed_unless_its_node_was_interrupted() {
    let (mut bench, nodes) = unattended();
    nodes.iter().for_each(|node| bench.place(node, &job("encode", 500), 1));
    bench.run(mins(1)).await;
    bench.world.state().interrupt(&nodes[0]);
    bench.evict_from(&nodes[0]).await;
    assert!(!bench.notices("work was lost"));
    bench.evict_from(&nodes[1]).await;
    assert!(bench.notices("work was lost"));
}

#[tokio::test(start_paused = true)]
async fn the_eviction_of_a_pair_is_noticed_unless_the_first_successor_is_ready() {
    for (pause, is_harm) in [(secs(1), true), (secs(30), false)] {
        let (mut bench, nodes) = unattended();
        nodes.iter().for_each(|node| bench.place(node, &pod("dns", 500), 1));
        bench.run(mins(2)).await;
        for node in &nodes {
            bench.evict_from(node).await;
            bench.run(pause).await;
        }
        assert_eq!(bench.notices("last Ready replica"), is_harm);
    }
}

#[tokio::test(start_paused = true)]
async fn a_destroyed_volume_is_noticed() {
    let (mut bench, nodes) = unattended();
    nodes.iter().for_each(|node| bench.add_volume(node));
    bench.run(mins(2)).await;
    bench.delete_volume(&nodes[0]);
    bench.destroy(&nodes[0]);
    assert!(!bench.notices("only copy"));
    bench.destroy(&nodes[1]);
    assert!(bench.notices("only copy"));
}

#[tokio::test(start_paused = true)]
async fn a_destroyed_partition_is_noticed() {
    let (mut bench, nodes) = unattended();
    bench.silence_zone("a");
    bench.run(mins(5)).await;
    bench.world.state().update_node(&nodes[0], |node| node.annotations.insert(keys::DRAIN_REASON, "dead"));
    bench.destroy(&nodes[0]);
    assert!(bench.notices("zone a was silent"));
}

#[tokio::test(start_paused = true)]
async fn a_destroyed_boot_and_a_runaway_are_noticed() {
    let (bench, _) = unattended();
    let key = bench.key("std");
    bench.referee.notes().useless_group = Some(key.clone());
    assert!(!bench.notices("runaway"));
    bench.world.state().order(&key, &Order::Target { from: 2, to: A_FEW as u32 + 1 }).unwrap();
    let booting = bench.world.state().truth().machines[2].id.clone();
    bench.destroy(&booting);
    assert!(bench.notices("runaway") && bench.notices("while it booted"));
}
