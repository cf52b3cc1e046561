//! Public reports of how other autoscalers failed over time. Each test names its source.

use ebbtide_controller::LoopEvent;
use ebbtide_model::config::CountOrPercent;
use ebbtide_model::{BrakeKind, CPU, Effect, MEMORY, PodSpec, Resources, Taint, Toleration};
use ebbtide_planner::DestroyReason;
use ebbtide_sim::world::Ordering;

use super::bench::{Bench, config, group, in_pool, mins, pinned, plain_config, pod, pool, secs};
use super::invariants::has_our_marks;
use super::weather::Outage;

/// kubernetes/autoscaler issue 5048.
#[tokio::test(start_paused = true)]
async fn case_19_a_drain_is_finished_after_a_restart_and_a_cordon_is_left_alone() {
    let mut bench = Bench::new(plain_config());
    let (node, theirs) = (bench.node_to_drain(2), bench.add_machine("std"));
    bench.world.state().update_node(&theirs, |node| node.cordoned = true);
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    bench.crash(secs(30));
    bench.until(mins(2), |bench| bench.node(&node).is_none()).await;
    bench.settles(mins(1)).await;
    assert!(bench.node(&theirs).unwrap().cordoned);
}

/// kubernetes/autoscaler issue 3949.
#[tokio::test(start_paused = true)]
async fn case_20_a_half_drained_node_does_not_pass_for_one_that_is_coming() {
    let mut bench = Bench::new(plain_config());
    let node = bench.node_to_drain(2);
    bench.outage("evict", Some(Outage::Fails));
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    bench.crash(secs(5));
    bench.scale(&pod("big", 3900), 1);
    bench.until(mins(1), |bench| bench.waiting() == 0).await;
    assert_eq!(bench.ever_made("std"), 3);
}

/// kubernetes/autoscaler issue 6452.
#[tokio::test(start_paused = true)]
async fn case_21_a_taint_taken_out_of_a_group_is_forgotten() {
    let mut config = plain_config();
    config.pools[0].groups[0].node.taints = Some(vec![Taint::new("dedicated", "", Effect::NoSchedule)]);
    let mut bench = Bench::new(config);
    let tolerant = PodSpec {
        tolerations: vec![Toleration { key: Some("dedicated".into()), ..Toleration::default() }],
        ..pod("old", 1000)
    };
    bench.scale(&tolerant, 1);
    bench.settles(mins(2)).await;
    bench.scale(&tolerant, 0);
    bench.scale(&pod("web", 1000), 1);
    bench.until(mins(3), |bench| bench.machines("std") == 0).await;

    bench.world.state().change_group(&bench.key("std"), |model| model.node.taints.clear());
    bench.reload(|config| config.pools[0].groups[0].node.taints = None);
    bench.settles(mins(1)).await;
}

/// kubernetes/autoscaler issue 4958.
#[tokio::test(start_paused = true)]
async fn case_22_sold_out_groups_do_not_take_turns_ahead_of_one_that_works() {
    let groups = [group("spot-a", 0.3), group("spot-b", 0.3), group("spot-c", 0.3), group("std", 1.0)];
    for (ordering, says_so) in [(Ordering::Target, true), (Ordering::Names, true), (Ordering::Target, false)] {
        let mut bench = Bench::seeded(config(&[pool("main", &groups)]), 0, |name, model| match name {
            "std" => {}
            _ if says_so => (model.ordering, model.stock) = (ordering, Some(0)),
            _ => model.never_joins = 1.0,
        });
        bench.scale(&pod("web", 3000), 2);
        bench.until(if says_so { secs(2) } else { mins(3 * 3) + secs(5) }, |bench| bench.machines("std") == 2).await;
        bench.settles(mins(2)).await;
    }
}

/// kubernetes/autoscaler issue 5465.
#[tokio::test(start_paused = true)]
async fn case_23_the_machine_that_never_joined_is_the_one_that_goes() {
    let mut bench = Bench::seeded(plain_config(), 0, |_, model| model.never_joins = 1.0);
    let healthy = [bench.add_machine("std"), bench.add_machine("std")];
    bench.scale(&pod("web", 3000), 3);
    bench.until(secs(5), |bench| bench.machines("std") == 3).await;
    bench.world.state().change_group(&bench.key("std"), |model| model.never_joins = 0.0);
    bench.settles(mins(6)).await;
    assert!(!healthy.iter().any(|machine| bench.has_ended(machine)));
    assert_eq!(bench.count(|what| matches!(what, LoopEvent::Destroyed { reason: DestroyReason::NeverJoined, .. })), 1);
}

/// kubernetes/autoscaler issue 6718.
#[tokio::test(start_paused = true)]
async fn case_24_a_drain_paced_by_a_budget_buys_nothing_and_ends() {
    let mut bench = Bench::new(plain_config());
    let (node, other) = (bench.add_machine("std"), bench.add_machine("std"));
    bench.place(&node, &PodSpec { grace_seconds: 60, ..pod("web", 1500) }, 2);
    bench.place(&other, &pinned(pod("db", 1000)), 1);
    bench.budget("web", 2);
    bench.outage("evict", Some(Outage::Fails));
    bench.until(mins(2), |bench| bench.is_draining(&node)).await;
    bench.budget("web", 1);
    bench.outage("evict", None);
    bench.until(mins(3), |bench| bench.node(&node).is_none()).await;
    bench.settles(mins(1)).await;
    assert_eq!((bench.ever_made("std"), bench.disruptions()), (2, 2));
    assert_eq!(bench.count(|what| matches!(what, LoopEvent::DrainCancelled { .. })), 0);
}

/// aws/karpenter-provider-aws issue 7060.
#[tokio::test(start_paused = true)]
async fn case_25_a_machine_smaller_than_promised_is_not_bought_over_and_over() {
    let mut bench = Bench::seeded(plain_config(), 0, |_, model| model.node.allocatable.set(MEMORY, 15 << 30));
    bench.scale(&PodSpec { requests: Resources::new(1000, 31 << 29, 1), ..pod("web", 0) }, 1);
    bench.run(mins(10)).await;
    // A second may be ordered before the first is Ready and can be learned from.
    let made = bench.ever_made("std");
    assert!((1..=2).contains(&made));
    bench.crash(secs(5));
    bench.run(mins(50)).await;
    assert_eq!((bench.ever_made("std"), bench.machines("std")), (made, 0));
}

/// kubernetes-sigs/karpenter issue 3185.
#[tokio::test(start_paused = true)]
async fn case_26_a_node_that_only_looks_empty_is_given_back() {
    for arrival in [pinned(pod("db", 100)), pod("web", 100)] {
        let mut bench = Bench::new(plain_config());
        let node = bench.add_machine("std");
        bench.run(secs(45)).await;
        bench.faulty.freeze_view(secs(45), false);
        bench.scale(&arrival, 8);
        bench.run(mins(10)).await;
        assert_eq!(bench.count(|what| matches!(what, LoopEvent::DrainCancelled { .. })), 1);
        assert!(!has_our_marks(&bench.node(&node).unwrap()));
        assert_eq!(bench.disruptions(), 0);
    }
}

/// aws/karpenter-provider-aws issue 549.
#[tokio::test(start_paused = true)]
async fn case_27_no_machine_of_a_large_launch_is_left_behind() {
    let mut config = plain_config();
    (config.pools[0].max_nodes, config.pools[0].max_remove) = (200, CountOrPercent::Percent(100));
    let mut bench = Bench::seeded(config, 0, |_, model| (model.ordering, model.never_joins) = (Ordering::Names, 0.1));
    bench.scale(&pod("web", 3000), 100);
    bench.until(secs(5), |bench| bench.machines("std") == 100).await;
    bench.crash(mins(1));
    bench.world.state().stored.clear();
    bench.run(mins(1)).await;
    bench.scale(&pod("web", 3000), 0);
    bench.until(mins(10), |bench| bench.machines("std") == 0).await;
    assert!(bench.count(|what| matches!(what, LoopEvent::Destroyed { .. })) > 3);
    bench.settles(secs(1)).await;
}

/// aws/karpenter-provider-aws issue 6642.
#[tokio::test(start_paused = true)]
async fn case_28_a_steady_cluster_stops_trading_machines() {
    let mut config = config(&[pool("main", &[group("compute", 0.17), group("std", 0.192)])]);
    config.pools[0].groups[0].node.allocatable.set(MEMORY, 8 << 30);
    let mut bench = Bench::new(config);
    for _ in 0..17 {
        bench.add_machine("std");
    }
    let service =
        |name, millicores, gib: i64| PodSpec { requests: Resources::new(millicores, gib << 30, 1), ..pod(name, 0) };
    bench.scale(&service("cpu", 1300, 1), 20);
    bench.scale(&service("memory", 400, 5), 14);
    bench.run(mins(60)).await;
    let churn = |bench: &Bench| (bench.ever_made("compute"), bench.ever_made("std"), bench.disruptions());
    let settled = churn(&bench);
    bench.run(mins(6 * 60)).await;
    assert_eq!(churn(&bench), settled);
    assert!(bench.machines("compute") + bench.machines("std") < 17);
    bench.settles(secs(1)).await;
}

/// kubernetes-sigs/karpenter issue 3198.
#[tokio::test(start_paused = true)]
async fn case_29_a_sold_out_pool_is_backed_off_alone() {
    let mut config = config(&[pool("fixed", &[group("reserved", 1.0)]), pool("main", &[group("std", 1.0)])]);
    config.pools[0].min_nodes = 5;
    let mut bench = Bench::seeded(config, 0, |name, model| model.stock = (name == "reserved").then_some(2));
    bench.run(secs(10)).await;
    assert!(bench.is_braked(BrakeKind::BackOff));
    bench.scale(&in_pool("main", pod("web", 3000)), 3);
    bench.until(secs(2), |bench| bench.machines("std") == 3).await;
    bench.run(mins(30)).await;
    // An order and its cancellation for each back-off, of which the longest is four minutes.
    assert!(bench.calls("order") < 30, "{}", bench.story());

    bench.world.state().change_group(&bench.key("reserved"), |model| model.stock = None);
    bench.until(mins(5), |bench| bench.machines("reserved") == 5).await;
}

/// kubernetes-sigs/karpenter issue 2854.
#[tokio::test(start_paused = true)]
async fn case_30_machines_that_never_join_count_until_they_are_gone() {
    let mut config = plain_config();
    config.limits.max_resources.insert(CPU.into(), 12_000);
    let mut bench = Bench::seeded(config, 0, |_, model| (model.never_joins, model.shutdown) = (1.0, mins(2)));
    for round in 0..120 {
        bench.scale(&pod("web", 3000), if round % 2 == 0 { 10 } else { 0 });
        bench.run(secs(30)).await;
        assert!(bench.machines("std") <= 3);
    }
    assert!(bench.stored("main").groups["std"].back_off.as_ref().unwrap().failures > 3);
}
