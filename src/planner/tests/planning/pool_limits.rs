//! A pool's own resource limits, its priority, and its disruption budgets.

use crate::case::Case;

#[test]
fn a_pool_stops_at_its_own_resource_limit_and_the_next_takes_over() {
    let case =
        Case::new().pool("max_resources: {cpu: 9}").node("n").running("db-0", "4", "n").waiting(3, "web", "4", "");
    assert_eq!(case.outcome(), "add 1 g; unplaced web-1 limit; unplaced web-2 limit");
    assert!(case.plan().unplaced[0].detail.contains("limit of 9 cpu"), "{:?}", case.plan().unplaced);
    assert_eq!(case.another_pool("name: q, groups: [{name: h}]").outcome(), "add 1 g; add 2 h");
}

#[test]
fn the_pool_of_higher_priority_is_offered_pods_first() {
    let outcome = |priority| {
        let other = format!("name: q, priority: {priority}, groups: [{{name: h}}]");
        Case::new().another_pool(&other).waiting(1, "web", "1", "").outcome()
    };
    assert_eq!([outcome(0), outcome(1)], ["add 1 g", "add 1 h"]);
}

#[test]
fn the_strictest_disruption_budget_in_force_holds() {
    let case = Case::new()
        .evicting_lone_replicas()
        .permanent("home", 8)
        .node("a")
        .node("b")
        .node("c")
        .running("web-0", "1", "c");
    for (budgets, expected) in [
        ("", 3),
        ("{nodes: 2}, {nodes: 10%}", 1),
        ("{nodes: 0, reasons: [underused]}", 2),
        ("{nodes: 0, reasons: [empty, drifted]}", 1),
        ("{nodes: 0, window: {cron: 0 9 * * *, duration: 8h}}", 0),
        ("{nodes: 0, window: {cron: 0 13 * * *, duration: 8h}}", 3),
    ] {
        let plan = case.clone().pool(&format!("disruption_budgets: [{budgets}]")).plan();
        assert_eq!(plan.pools[0].remove.len(), expected, "{budgets}");
    }
}
