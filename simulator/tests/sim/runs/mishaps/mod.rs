//! Scenarios in which machines die, fail to boot or cannot help, under default settings.

use serde_json::Value;

use super::{Desk, number};

const HOUR: f64 = 3600.0;

fn desk() -> Desk {
    let desk = Desk::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sim/runs/mishaps");
    std::os::unix::fs::symlink(folder, desk.path("mishaps")).unwrap();
    desk
}

fn run(scenario: &str) -> Value {
    desk().json(&format!("run mishaps/{scenario}.yaml"))
}

fn steps<'a>(result: &'a Value, step: &str) -> Vec<&'a Value> {
    result["decisions"].as_array().unwrap().iter().filter(|decision| decision["step"] == step).collect()
}

/// The first group's size in each step of the timeline that begins at this hour or later.
fn machines_from(result: &Value, hour: f64) -> Vec<f64> {
    let skipped = (hour * HOUR / number(&result["timeline"]["step_seconds"])).ceil() as usize;
    result["timeline"]["machines"][0].as_array().unwrap().iter().skip(skipped).map(number).collect()
}

#[test]
fn three_dead_nodes_of_five_are_replaced_though_the_pool_is_at_its_limit() {
    let result = run("three-of-five-die");
    assert!(result["wait"]["still_waiting"] == 0 && number(&result["wait"]["max"]) < 3.0 * HOUR, "{}", result["wait"]);
    assert_eq!(result["cost"]["machines_bought"], 3);
    assert_eq!(machines_from(&result, 24.0).into_iter().reduce(f64::max), Some(5.0));
}

#[test]
fn four_dead_nodes_of_five_are_gone_within_hours() {
    let result = run("four-of-five-die");
    assert_eq!(machines_from(&result, 12.0).into_iter().reduce(f64::max), Some(1.0), "one pod is left");
    assert_eq!(result["wait"]["still_waiting"], 0);
}

#[test]
fn a_group_whose_machines_never_become_ready_is_tried_with_one_at_a_time() {
    let result = run("never-ready");
    let counts: Vec<f64> = steps(&result, "buy").into_iter().map(|buy| number(&buy["count"])).collect();
    assert!(counts.len() > 1 && counts[1..].iter().all(|count| *count == 1.0), "{counts:?}");
    assert!(machines_from(&result, 2.0).iter().all(|machines| *machines <= 6.0), "five that work, and one on trial");
    assert_eq!(machines_from(&result, 8.0).into_iter().reduce(f64::max), Some(1.0), "one pod is left");
}

#[test]
fn the_summary_says_that_machines_never_became_ready_and_how() {
    let desk = desk();
    let said = "Of the 5 machines bought for main/m, 5 never became Ready: 5";
    let stayed = desk.text("run mishaps/never-ready.yaml --for 76m");
    assert!(stayed.contains(&format!("{said} joined and stayed NotReady.")), "{stayed}");
    assert!(!desk.text("run mishaps/never-ready.yaml --for 65m").contains("never became"), "they still have time");
    desk.write("absent.yaml", desk.read("mishaps/never-ready.yaml").replace("not_ready: 1000h", "never_joins: 1"));
    assert!(desk.text("run absent.yaml --for 90m").contains("never became Ready: 5 never joined."));
}

#[test]
fn a_passive_pool_evicts_the_pods_of_an_interrupted_machine_before_it_goes() {
    let pods = &run("passive-and-interrupted")["pods"];
    assert!(pods["evicted"] == 6 && pods["lost_with_node"] == 0, "{pods}");
}

#[test]
fn a_migration_says_at_once_that_max_nodes_is_in_the_way() {
    let result = run("migration-at-the-limit");
    let steps = steps(&result, "migrate");
    let blames_the_limit = |step: &&Value| step["reason"].as_str().unwrap().contains("max_nodes");
    assert!(
        steps.iter().copied().find(blames_the_limit).is_some_and(|step| number(&step["seconds"]) < 21.0 * 60.0),
        "{steps:#?}"
    );
    let mut failures = steps.iter().copied().filter(|step| step["reason"].as_str().unwrap().starts_with("failed"));
    assert!(failures.all(|step| blames_the_limit(&step)), "{steps:#?}");
}

#[test]
fn nothing_is_bought_for_a_fourth_replica_that_needs_a_fourth_zone() {
    let result =
        desk().json("run --from mishaps/fourth-replica/state.yaml --config mishaps/fourth-replica/config.yaml");
    assert_eq!((number(&result["cost"]["machines_bought"]), number(&result["wait"]["still_waiting"])), (0.0, 1.0));
}
