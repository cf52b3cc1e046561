//! Clusterman's own vectors for its setpoint, put to the planner under an imported config.
//!
//! The pool has two groups of 10 nodes and 80 cores in all. Clusterman spreads its target evenly over the groups.
//! ebbtide goes by price and zone, so here each group is a zone.

use serde_json::json;

use super::import_text;
use crate::case::Case;

const POOL: &str = "
resource_groups: [asg: {tag: role}]
scaling_limits:
  {min_capacity: 3, max_capacity: 100, max_weight_to_add: 200, max_weight_to_remove: 10, max_tasks_to_kill: inf}
autoscaling: {setpoint: 0.7, target_capacity_margin: 0.1}
";
const GROUPS: [&str; 2] = ["a", "b"];

/// With this many pods of one core running, dealt out evenly, and this many waiting.
fn pool(nodes: usize, running: usize, waiting: usize) -> Case {
    let mut case = Case::new();
    let zone = |group: &str| format!("topology.kubernetes.io/zone: {group}");
    for (at, group) in GROUPS.iter().cycle().take(nodes).enumerate() {
        let labels = format!("metadata: {{labels: {{ebbtide.dev/group: {group}, {}}}}}", zone(group));
        case = case.node(&format!("n{at:02}")).and(&labels);
    }
    for at in 0..running {
        case = case.running(&format!("web-{at}"), "1", &format!("n{:02}", at % nodes));
    }
    for at in 0..waiting {
        case = case.waiting(1, &format!("job{at}"), "1", "").and("metadata: {labels: {clusterman.com/pool: p}}");
    }
    let allocatable = case.config["pools"][0]["groups"][0]["node"]["allocatable"].take();
    let group = |name| json!({"name": name, "node": {"allocatable": allocatable, "labels": {"topology.kubernetes.io/zone": name}}});
    case.config = serde_yaml::from_str(&import_text(POOL).unwrap().yaml).unwrap();
    case.config["pools"][0]["groups"] = json!(GROUPS.map(group));
    case
}

/// The larger first.
fn sizes(case: &Case) -> [usize; 2] {
    let plan = case.plan().pools.remove(0);
    let mut sizes = GROUPS.map(|group| {
        let nodes = case.objects.iter().filter(|it| it["metadata"]["labels"]["ebbtide.dev/group"] == group).count();
        let added: u32 = plan.add.iter().filter(|add| add.group == group).map(|add| add.count).sum();
        nodes + added as usize - plan.remove.iter().filter(|removal| removal.group == group).count()
    });
    sizes.sort_by(|a, b| b.cmp(a));
    sizes
}

#[test]
fn requests_within_the_margin_change_nothing() {
    for cores in 51..=61 {
        assert_eq!(pool(20, cores, 0).outcome(), "nothing", "{cores} cores");
    }
}

#[test]
fn outside_the_margin_the_sizes_are_clustermans() {
    assert_eq!(sizes(&pool(20, 70, 0)), [13, 12]);
    assert_eq!(sizes(&pool(20, 62, 0)), [12, 11]);
    assert_eq!(sizes(&pool(20, 50, 0)), [9, 9]);
    // Held by max_weight_to_remove, and by max_capacity.
    assert_eq!(sizes(&pool(20, 2, 0)), [5, 5]);
    assert_eq!(sizes(&pool(20, 0, 0)), [5, 5]);
    assert_eq!(sizes(&pool(20, 80, 920)), [50, 50]);
}

/// Clusterman gives 8 + 8: 42 / 80 / 0.7 × 20 is 15 exactly, but 15.000000000000002 in floating point, and it
/// rounds that up.
#[test]
fn differs_in_that_an_exact_fit_is_not_rounded_up() {
    assert_eq!(sizes(&pool(20, 42, 0)), [8, 7]);
    assert_eq!(sizes(&pool(20, 43, 0)), [8, 8]);
}

/// Clusterman gives 16 + 15, as it counts a pending pod twice for want of knowing where it fits. ebbtide places each.
#[test]
fn differs_in_that_pending_pods_count_once() {
    assert_eq!(sizes(&pool(20, 56, 14)), [13, 12]);
}

/// In Clusterman's own test the 14 cores are one pod, and it gives 16 + 15 although no node can ever run that.
#[test]
fn differs_in_that_nothing_is_bought_for_a_pod_that_fits_no_node() {
    let case = pool(20, 56, 0).waiting(1, "big", "14", "").and("metadata: {labels: {clusterman.com/pool: p}}");
    assert_eq!(case.outcome(), "unplaced big-0 too-big");
}

/// Clusterman sees 56 + 2 × 2.5 = 61 cores, which is within the margin, and the pod waits for ever.
#[test]
fn differs_in_that_the_margin_keeps_no_pod_waiting() {
    let case = pool(20, 56, 0).waiting(1, "wide", "2500m", "").and("metadata: {labels: {clusterman.com/pool: p}}");
    assert_eq!(sizes(&case), [11, 10]);
}

/// Clusterman leaves an empty pool at 0 whatever min_capacity says. With demand and no history it asks for 1.
#[test]
fn differs_in_that_an_empty_pool_grows_to_its_minimum_or_its_demand() {
    assert_eq!(sizes(&pool(0, 0, 0)), [2, 1]);
    assert_eq!(sizes(&pool(0, 0, 20)), [4, 4]);
}
