use crate::case::Case;

/// `n` is six hours old, half used, and could go.
fn removable(scale_down: &str) -> Case {
    let case = Case::new().pool(&format!("scale_down: {{{scale_down}}}")).permanent("home", 8);
    case.node("n").running("web-0", "2", "n").node("empty")
}

#[test]
fn each_option_keeps_a_node_only_on_its_own_side_of_the_line() {
    for (option, reason) in [
        ("usage_threshold: 0.4", "in-use"),
        ("usage_threshold: 0.5", "underused"),
        ("empty_only: true", "in-use"),
        ("min_age: 7h", "too-young"),
        ("min_age: 5h", "underused"),
        ("billing_period: 4h", "paid-for"),
        ("billing_period: 365m", "underused"),
        ("windows: [{cron: '0 22 * * *', duration: 4h}]", "outside-window"),
        ("windows: [{cron: '0 7 * * *', duration: 2h, time_zone: America/New_York}]", "underused"),
    ] {
        assert_eq!(removable(option).reason("n"), reason, "{option}");
    }
}

#[test]
fn an_empty_node_goes_at_any_threshold_and_outside_any_window() {
    let options = "usage_threshold: 0, empty_only: true, windows: [{cron: '0 22 * * *', duration: 4h}]";
    assert_eq!(removable(options).outcome(), "remove empty");
}

#[test]
fn nothing_is_removed_while_many_nodes_are_unready() {
    let pool = |names: &[&str], since: &str| {
        let silent =
            format!("status: {{conditions: [{{status: Unknown, lastTransitionTime: '2026-06-01T{since}:00Z'}}]}}");
        names.iter().fold(Case::new().node("empty"), |case, name| case.node(name).and(&silent))
    };
    assert_eq!(pool(&["d1"], "11:00").outcome(), "remove d1; remove empty");
    let several = pool(&["d1", "d2", "d3"], "11:00");
    assert_eq!((several.outcome(), several.reason("empty")), ("nothing".into(), "brake".into()));
    let long_dead = pool(&["d1", "d2", "d3"], "09:00");
    assert_eq!(long_dead.outcome(), "remove d1; remove d2; remove d3; remove empty");
}

#[test]
fn max_pods_limits_one_node_and_all_that_leave_together() {
    let mut case = Case::new().pool("scale_down: {max_pods: 3}").permanent("home", 16);
    for (node, pods) in [("a", 2), ("b", 2), ("c", 1), ("d", 4), ("e", 0)] {
        case = (0..pods).fold(case.node(node), |case, at| case.running(&format!("{node}-{at}"), "100m", node));
    }
    let reasons = ["a", "b", "c", "d", "e"].map(|node| case.reason(node));
    assert_eq!(reasons, ["underused", "max-remove", "underused", "in-use", "underused"]);
}

#[test]
fn two_budgets_on_one_pod_are_found_however_they_select_it() {
    let second = "metadata: {name: second}, spec: {selector: {matchLabels: {app: null, LABEL}}}";
    for (label, reason) in [("app: web", "budget"), ("tier: front", "budget"), ("", "budget"), ("app: db", "underused")]
    {
        let case = Case::new().permanent("home", 8).node("n").running("web-0", "2", "n");
        let case = case.and("metadata: {labels: {tier: front}}").budget("web", 1).budget("web", 1);
        let patch = if label.starts_with("app") { second.replace("app: null, ", "") } else { second.to_owned() };
        assert_eq!(case.and(&patch.replace("LABEL", label)).reason("n"), reason, "{label}");
    }
}

#[test]
fn a_large_pool_gives_up_exactly_the_nodes_that_its_holes_can_take() {
    // Seventy nodes with a hole of one core each. Pods of one core fit the holes, and pods of 1.5 do not.
    let pool = |pods: usize, cpu: &str| {
        let node = |case: Case, at: usize| {
            let name = format!("n{at}");
            (0..pods).fold(case.node(&name), |case, pod| case.running(&format!("web-{at}-{pod}"), cpu, &name))
        };
        (0..70).fold(Case::new().pool("max_nodes: 100, max_remove: 100, scale_down: {replace: false}"), node)
    };
    assert_eq!(pool(3, "1").plan().pools[0].remove.len(), 17);
    assert_eq!(pool(2, "1500m").outcome(), "nothing");
}
