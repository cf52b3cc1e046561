//! Each brake holds what it should, and lifts by itself.

use ebbtide_controller::state::set_pause;
use ebbtide_model::provider::Order;
use ebbtide_model::{BrakeKind, Effect, Name, Taint, keys};

use super::bench::{Bench, config, group, in_pool, mins, pinned, plain_config, pod, pool, secs};
use super::draining::stuck_drain;
use super::weather::Outage;

#[tokio::test(start_paused = true)]
async fn a_pause_gives_nodes_back_buys_nothing_and_runs_out() {
    let (mut bench, node) = stuck_drain(plain_config()).await;
    bench.pause("main", mins(10)).await;
    bench.until(secs(11), |bench| !bench.is_draining(&node)).await;
    bench.scale(&pod("big", 3900), 1);
    bench.run(mins(9)).await;
    assert_eq!((bench.stored("main").report.brakes[0].kind, bench.ever_made("std")), (BrakeKind::Paused, 2));
    bench.until(mins(2), |bench| bench.waiting() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_the_daemon_has_not_read_yet_still_stops_an_order() {
    let mut bench = Bench::new(plain_config());
    bench.run(secs(21)).await;
    bench.pause("main", mins(10)).await;
    bench.scale(&pod("web", 3900), 1);
    bench.run(mins(1)).await;
    assert_eq!(bench.ever_made("std"), 0);
}

fn taint_as_a_command(bench: &Bench, node: &Name, clock_ahead: i64) {
    let taint = Taint::new(keys::TERMINATING, (bench.now().seconds() + clock_ahead).to_string(), Effect::NoSchedule);
    bench.world.state().update_node(node, |node| {
        node.taints.push(taint);
        node.annotations.insert(keys::DRAIN_REASON, "requested");
    });
}

#[tokio::test(start_paused = true)]
async fn a_commands_taint_outlasts_a_pause_whose_end_is_not_read_yet_but_not_one_that_goes_on() {
    for (resumes, commands_clock_ahead) in [(true, 0), (true, -3600), (false, 0), (false, 3600)] {
        let mut bench = Bench::new(plain_config());
        let node = bench.add_machine("std");
        bench.place(&node, &pinned(pod("web", 3000)), 1);
        bench.pause("main", mins(60)).await;
        bench.run(secs(21)).await;
        assert!(bench.is_braked(BrakeKind::Paused));
        if resumes {
            set_pause(&*bench.world, &"main".into(), |_| Ok(None)).await.unwrap();
        }
        taint_as_a_command(&bench, &node, commands_clock_ahead);
        bench.run(secs(5)).await;
        assert!(bench.is_draining(&node), "{}", bench.story());
        if !resumes {
            bench.until(mins(3), |bench| !bench.is_draining(&node)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_commands_taint_does_not_prolong_anothers() {
    let mut bench = Bench::new(plain_config());
    let nodes = [(); 2].map(|()| bench.add_machine("std"));
    bench.pause("main", mins(60)).await;
    bench.run(secs(21)).await;
    for node in &nodes {
        taint_as_a_command(&bench, node, 0);
        bench.run(secs(90)).await;
    }
    assert_eq!(nodes.each_ref().map(|node| bench.is_draining(node)), [false, true], "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_removed_on_a_stale_view() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.run(secs(1)).await;
    bench.faulty.freeze_view(mins(10), true);
    bench.run(mins(9)).await;
    assert!(bench.is_braked(BrakeKind::StaleView) && !bench.is_draining(&node) && !bench.has_ended(&node));
    bench.until(mins(3), |bench| bench.has_ended(&node)).await;
}

#[tokio::test(start_paused = true)]
async fn a_loss_of_nodes_holds_scale_down_even_if_as_many_join_or_the_daemon_was_down() {
    for is_down in [false, true] {
        let mut bench = Bench::new(plain_config());
        let nodes: Vec<_> = (0..8).map(|_| bench.add_machine("std")).collect();
        bench.run(secs(20)).await;
        if is_down {
            bench.crash(secs(20));
        }
        for node in &nodes[..3] {
            bench.world.state().delete_node(node);
            if !is_down {
                bench.add_machine("std");
            }
        }
        bench.run(mins(4)).await;
        assert!(bench.is_braked(BrakeKind::NodeLoss) && !nodes.iter().any(|node| bench.has_ended(node)));
        bench.until(mins(10), |bench| bench.machines("std") == 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_lost_node_is_too_many_only_with_a_max_lost_of_zero() {
    for most in [0, 1] {
        let mut config = plain_config();
        config.pools[0].brakes.max_lost = ebbtide_model::config::CountOrPercent::Count(most);
        let mut bench = Bench::new(config);
        let nodes: Vec<_> = (0..4).map(|_| bench.add_machine("std")).collect();
        bench.run(secs(20)).await;
        bench.world.state().delete_node(&nodes[0]);
        bench.run(secs(20)).await;
        assert_eq!(bench.is_braked(BrakeKind::NodeLoss), most == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_removals_are_neither_a_loss_nor_a_contest() {
    let mut bench = Bench::new(plain_config());
    for replicas in [6, 2, 9, 0, 3, 0] {
        bench.scale(&pod("web", 3000), replicas);
        bench.until(mins(2), |bench| bench.machines("std") == replicas as usize && bench.waiting() == 0).await;
        let stored = bench.stored("main");
        let resizes = stored.groups.values().flat_map(|history| &history.resized_by_others).count();
        assert_eq!((stored.node_loss, resizes), (None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_replaced_and_its_machine_goes_before_its_node() {
    let mut bench = Bench::seeded(plain_config(), 0, |_, model| model.deletes_nodes = false);
    let node = bench.add_machine("std");
    bench.place(&node, &pod("web", 3000), 1);
    bench.budget("web", 0);
    bench.world.state().kill_node(&node);
    bench.until(mins(4), |bench| bench.node(&node).is_none()).await;
    bench.settles(mins(2)).await;
    assert_eq!(bench.machines("std"), 1);
}

#[tokio::test(start_paused = true)]
async fn stripped_labels_or_a_wrong_selector_cost_no_working_machine() {
    for strips in [true, false] {
        let mut bench = Bench::new(plain_config());
        let node = bench.add_machine("std");
        bench.place(&node, &pod("web", 3000), 1);
        bench.run(secs(20)).await;
        if strips {
            bench.world.state().update_node(&node, |node| {
                node.labels.retain(|key, _| key == keys::HOSTNAME);
                node.provider_id = None;
            });
        } else {
            bench.reload(|config| config.pools[0].selector = Some("tpyo=1".parse().unwrap()));
        }
        bench.run(mins(60)).await;
        assert!(!bench.has_ended(&node) && bench.disruptions() == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_size_is_set_back_again_and_again_is_held() {
    let mut bench = Bench::new(plain_config());
    let key = bench.key("std");
    for _ in 0..1000 {
        let from = bench.world.state().listing(&key).unwrap().target.unwrap();
        bench.world.state().order(&key, &Order::Target { from, to: 2 }).unwrap();
        bench.run(secs(3)).await;
        if bench.is_braked(BrakeKind::Contested) {
            bench.run(mins(4)).await;
            assert_eq!(bench.machines("std"), 2);
            bench.until(mins(4), |bench| bench.machines("std") == 0).await;
            return;
        }
    }
    panic!("never held:\n{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cluster_autoscaler_manages_is_held() {
    let mut bench = Bench::new(plain_config());
    bench.world.state().foreign_groups.push("std".into());
    bench.scale(&pod("web", 3000), 1);
    bench.run(mins(5)).await;
    assert!(bench.is_braked(BrakeKind::Contested) && bench.ever_made("std") == 0);
    bench.world.state().foreign_groups.clear();
    bench.settles(mins(3)).await;
}

#[tokio::test(start_paused = true)]
async fn one_pools_hung_provider_does_not_delay_another() {
    for call in ["list stuck", "order stuck", "remove stuck"] {
        let mut bench =
            Bench::new(config(&[pool("other", &[group("stuck", 1.0)]), pool("main", &[group("std", 1.0)])]));
        bench.outage(call, Some(Outage::Hangs));
        bench.add_machine("stuck");
        bench.run(mins(2)).await;
        bench.scale(&in_pool("other", pod("batch", 4000)), 3);
        bench.run(secs(1)).await;
        bench.scale(&in_pool("main", pod("web", 4000)), 1);
        bench.until(secs(1), |bench| bench.machines("std") == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_orders_keep_failing_gives_way_to_the_next() {
    let mut bench = Bench::new(config(&[pool("main", &[group("cheap", 0.5), group("std", 1.0)])]));
    bench.outage("order cheap", Some(Outage::Fails));
    bench.scale(&pod("web", 3000), 2);
    bench.settles(mins(3)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_bought_or_tainted_that_cannot_be_recorded() {
    let mut bench = Bench::new(plain_config());
    let node = bench.add_machine("std");
    bench.run(secs(55)).await;
    bench.outage("store_state", Some(Outage::Fails));
    bench.run(mins(2)).await;
    assert!(!bench.is_draining(&node));
    bench.scale(&pod("web", 3000), 2);
    bench.run(mins(5)).await;
    assert!(bench.is_braked(BrakeKind::StateUnavailable) && bench.ever_made("std") == 1);
    bench.outage("store_state", None);
    bench.settles(mins(2)).await;
}

#[tokio::test(start_paused = true)]
async fn one_failure_demotes_a_group_for_half_an_hour_however_many_groups_there_are() {
    let dearer = (0..40).map(|at| group(&format!("dear{at}"), 2.0));
    let mut bench = Bench::new(config(&[pool("main", &Vec::from_iter(dearer.chain([group("cheap", 1.0)])))]));
    let sell =
        |bench: &Bench, stock| bench.world.state().change_group(&bench.key("cheap"), |model| model.stock = stock);
    sell(&bench, Some(0));
    bench.scale(&pinned(pod("web", 3000)), 1);
    bench.until(mins(5), |bench| bench.waiting() == 0).await;
    sell(&bench, None);
    for (replicas, later, from_cheap) in [(2, 10, 0), (3, 25, 1)] {
        bench.run(mins(later)).await;
        bench.scale(&pinned(pod("web", 3000)), replicas);
        bench.run(mins(2)).await;
        assert_eq!((bench.waiting(), bench.machines("cheap")), (0, from_cheap), "{}", bench.story());
    }
}
