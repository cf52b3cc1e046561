//! Limits that leave no room for a successor, and groups that are being left.

use ebbtide_model::{BrakeKind, keys};

use super::super::bench::{config, group, pool};
use super::*;

/// A pool that is to move from `std` to `next`, which costs more and holds only so many nodes.
fn two_types(most: u32, change: impl FnOnce(&mut Pool)) -> Config {
    let mut config = config(&[pool("main", &[group("std", 1.0), group("next", 2.0)])]);
    let pool = &mut config.pools[0];
    pool.groups.iter_mut().for_each(|group| group.node.labels.insert(keys::INSTANCE_TYPE, group.name.clone()));
    pool.groups[1].max_nodes = Some(most);
    change(pool);
    config
}

impl Bench {
    fn change_type(&self) {
        self.ask(NAME, ["instance_type", "eq", "next"], &[]);
    }

    fn is_stalled_by(&self, limit: &str) {
        assert_eq!(self.record(NAME).status, MigrationStatus::InProgress, "{}", self.story());
        let detail = self.stored("main").migrations[0].detail.clone();
        assert!(detail.contains("no successor") && detail.contains(limit), "{detail}\n{}", self.story());
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_group_to_move_to_holds_the_rest_until_it_has_room() {
    let floors: [fn(&mut Pool); 3] = [|_| {}, |pool| pool.min_nodes = 5, |pool| pool.setpoint = Some(0.32)];
    for floor in floors {
        let (mut bench, _) = filled(two_types(2, floor), 5, 1).await;
        bench.change_type();
        bench.run(mins(15)).await;
        assert_eq!((bench.drained().len(), bench.ever_made("std"), bench.usable()), (2, 5, 5), "{}", bench.story());
        bench.is_stalled_by("next is at its maximum of 2");
        bench.reload(|config| config.pools[0].groups[1].max_nodes = None);
        assert_eq!(bench.completes().await.progress.done, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn no_node_drains_first_above_a_maximum_or_at_a_limit_over_all_pools() {
    type Change = fn(&mut Config);
    let limits: [(Change, &str); 3] = [
        (|config| config.pools[0].groups[0].max_nodes = Some(2), "maximum of 2"),
        (|config| config.pools[0].max_nodes = 2, "max_nodes of 2"),
        (|config| config.limits.max_nodes = Some(4), "limit of 4 nodes"),
    ];
    for (limit, said) in limits {
        let mut config = plain_config();
        config.pools[0].scale_down.after = mins(90);
        let (mut bench, _) = filled(config, 4, 1).await;
        bench.reload(limit);
        bench.migrate();
        bench.run(mins(5)).await;
        assert_eq!((bench.disruptions(), bench.machines("std")), (0, 4), "{}", bench.story());
        bench.is_stalled_by(said);

        // Scale-down is free to make the room.
        bench.scale(&pod("web", 1200), 3);
        bench.reload(|config| config.pools[0].scale_down.after = mins(1));
        bench.ends_as(MigrationStatus::Completed, mins(20)).await;
        assert_eq!((bench.with_kernel(OLD), bench.longest_wait().as_secs()), (0, 0), "{}", bench.story());
        // The pool was above its limit from the moment that was lowered.
        let harm = bench.referee.harm();
        assert!(harm.iter().all(|what| what.contains("limit passed: pool main has")), "{harm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_does_not_complete_if_a_floor_brings_the_old_type_back() {
    let floors: [fn(&mut Pool); 2] = [|pool| pool.min_nodes = 3, |pool| pool.setpoint = Some(0.32)];
    for (floor, most) in floors.into_iter().flat_map(|floor| [(floor, 2), (floor, 3)]) {
        let mut config = two_types(most, floor);
        config.pools[0].max_nodes = 3;
        let (mut bench, nodes) = filled(config, 3, 1).await;
        bench.change_type();
        if most == 3 {
            bench.ends_as(MigrationStatus::Completed, mins(20)).await;
            bench.run(secs(40)).await;
            assert_eq!((bench.ever_made("std"), bench.machines("next")), (3, 3), "{}", bench.story());
        } else {
            bench.run(mins(20)).await;
            assert_eq!((bench.drained(), bench.ever_made("std")), (nodes, 4), "{}", bench.story());
            bench.is_stalled_by("next is at its maximum of 2");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn room_that_went_back_to_the_old_type_is_not_freed_again() {
    let (mut bench, _) = filled(two_types(3, |pool| (pool.min_nodes, pool.max_nodes) = (3, 3)), 3, 1).await;
    bench.world.state().change_group(&bench.key("next"), |model| model.stock = Some(0));
    bench.change_type();
    bench.run(mins(30)).await;
    assert_eq!((bench.drained().len(), bench.ever_made("std"), bench.usable()), (1, 4, 3), "{}", bench.story());
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_nodes_are_of_the_wrong_type_is_tried_only_if_there_is_no_other() {
    for has_other in [true, false] {
        let config = two_types(1, |pool| {
            pool.groups[0].node.labels.remove(keys::INSTANCE_TYPE);
            pool.groups[1].node.labels.insert(keys::ZONE, "b");
            pool.groups.truncate(1 + usize::from(has_other));
        });
        let (mut bench, nodes) = filled(config, 2, 3).await;
        for node in &nodes {
            bench.world.state().update_node(node, |node| {
                node.labels.insert(keys::INSTANCE_TYPE, "std");
                node.labels.insert(keys::ZONE, "a");
            });
        }
        bench.change_type();
        bench.run(mins(5)).await;
        let expected = if has_other { (1, 2) } else { (0, 3) };
        assert_eq!((bench.drained().len(), bench.ever_made("std")), expected, "{}", bench.story());
    }
}

/// Four nodes with room to spare, in a group that its provider holds at exactly that size.
async fn fixed_at_four() -> (Bench, Vec<Name>) {
    let mut config = plain_config();
    config.pools[0].min_nodes = 4;
    let (bench, nodes) = filled(config, 4, 1).await;
    bench.world.state().set_bounds(&bench.key("std"), 4, Some(4));
    (bench, nodes)
}

#[tokio::test(start_paused = true)]
async fn a_group_with_equal_minimum_and_maximum_migrates_one_node_at_a_time() {
    let (mut bench, nodes) = fixed_at_four().await;
    bench.migrate();
    let is_over = |bench: &Bench| {
        assert!(bench.usable() >= 3 && bench.machines("std") <= 4, "{}", bench.story());
        assert!(!bench.is_braked(BrakeKind::Contested), "{}", bench.story());
        !bench.record(NAME).status.is_open()
    };
    bench.until(mins(60), is_over).await;
    assert_eq!(bench.completes().await.progress.done, 4);
    bench.run(mins(5)).await;
    assert_eq!((bench.drained(), bench.with_kernel(NEW), bench.ever_made("std")), (nodes, 4, 8), "{}", bench.story());
    assert_eq!(bench.calls("order"), 0);
}

#[tokio::test(start_paused = true)]
async fn such_a_group_loses_only_one_node_to_an_image_that_fails_the_condition_or_never_joins() {
    for never_joins in [0.0, 1.0] {
        let (mut bench, _) = fixed_at_four().await;
        bench.set_kernel(OLD);
        bench.world.state().change_group(&bench.key("std"), |model| model.never_joins = never_joins);
        bench.migrate();
        bench.ends_as(MigrationStatus::Failed, mins(180)).await;
        assert_eq!(bench.drained().len(), 1, "{}", bench.story());
    }
}
