//! `compare` and `sweep`.

use serde_json::json;

use super::{Desk, SCENARIO, number, saved_node};

#[test]
fn compare_adds_two_labelled_baselines() {
    let result = Desk::new().json("compare scenario.yaml --for 30m");
    let [own, fixed, rule] = result["runs"].as_array().unwrap().as_slice() else { panic!("{result}") };
    assert_eq!(
        (&fixed["policy"], &rule["policy"]),
        (&json!("baseline: fixed fleet"), &json!("baseline: Clusterman-style rule"))
    );
    assert_eq!(fixed["cost"]["total"], 0.6, "two machines for half an hour");
    assert!(number(&fixed["wait"]["max"]) < 1.0);
    assert!(number(&own["cost"]["total"]) < 0.6);
    assert_eq!(rule["wait"]["still_waiting"], 0);
}

#[test]
fn sweep_writes_the_cheapest_config_that_meets_the_wait() {
    let desk = Desk::new();
    let sweep =
        "sweep scenario.yaml --set scale_up.after=0s,1m --set scale_down.after=1m,1h --write best.yaml --max-wait";
    assert_eq!(desk.run(&format!("{sweep} 1s")).status.code(), Some(1));
    assert!(!desk.path("best.yaml").exists());

    let result = desk.json(&format!("{sweep} 40s"));
    let best = &result["runs"][result["best"].as_u64().unwrap() as usize];
    assert_eq!(best["policy"], "scale_up.after=0s scale_down.after=1m");
    assert_eq!(desk.json("run scenario.yaml --config best.yaml")["cost"], best["cost"]);
    assert!(desk.refusal(&format!("{sweep} 40s")).contains("exists already"));
}

#[test]
fn sweep_does_not_save_by_leaving_a_pod_waiting() {
    let desk = Desk::new();
    desk.write("many.yaml", SCENARIO.replace("{0s: 8, 2m: 2}", "{0s: 41}").replace("at: [1m]", "at: [0s]"));
    let sweep = |sizes: &str| format!("sweep many.yaml --max-wait 2m --set max_nodes={sizes}");
    let result = desk.json(&sweep("10,11"));
    let [small, large] = result["runs"].as_array().unwrap().as_slice() else { panic!("{result}") };
    assert!(number(&small["wait"]["p95"]) < 120.0 && number(&small["cost"]["total"]) < number(&large["cost"]["total"]));
    assert_eq!(result["best"], 1);
    assert!(desk.text(&sweep("10,11")).contains("Cheaper ones leave more pods waiting"));
    assert!(desk.text(&sweep("10")).contains("Pods that had waited longer and still did at its end: 1"));
}

#[test]
fn a_config_that_sweep_wrote_runs_on_the_same_input_and_owns_up_to_assumed_rates() {
    let desk = Desk::new();
    desk.write("nodes.csv", "vcpu,memory_gib\n8,32\n");
    let input = "--for 5m --trace pods.csv --machines machines.csv --machines nodes.csv";
    let result = desk.json(&format!("sweep {input} --set scale_down.after=1m --max-wait 5m --write best.yaml"));
    assert_eq!(desk.json(&format!("run {input} --config best.yaml"))["cost"], result["runs"][0]["cost"]);
    assert!(desk.read("best.yaml").starts_with("# The simulator assumed"));

    desk.write("dearer.yaml", desk.read("best.yaml").replace("0.096", "0.1"));
    assert!(desk.refusal(&format!("run {input} --config dearer.yaml")).contains("leave out --machines"));
}

#[test]
fn saved_nodes_that_a_config_gets_for_nothing_are_noted_for_that_run() {
    let desk = Desk::new();
    desk.write("saved.yaml", saved_node("old", "medium", ""));
    for group in ["medium", "other"] {
        let group_text = format!("{{name: {group}, price: 1, node: {{allocatable: {{cpu: 4, memory: 16Gi}}}}}}");
        desk.write(group, format!("pools: [{{name: main, max_nodes: 5, groups: [{group_text}]}}]"));
    }
    let notes = |call: &str| desk.json(&format!("{call} --for 1m --from saved.yaml"))["notes"].to_string();
    assert!(!notes("run --config medium").contains("in no group"));
    assert!(notes("run --config other").contains("in no group, so they cost nothing and never go: 1 of 1"));
    assert!(notes("compare --config medium --config other").contains("In run 2: Saved nodes that are in no group"));
}

#[test]
fn a_baseline_does_not_inherit_a_saved_drain() {
    let desk = Desk::new();
    let taint = "{key: ebbtide.dev/terminating, value: '0', effect: NoSchedule}";
    desk.write("saved.yaml", saved_node("old", "medium", taint));
    desk.write("few.yaml", SCENARIO.replace("{0s: 8, 2m: 2}", "{0s: 2}"));
    let result = desk.json("compare few.yaml --from saved.yaml");
    for baseline in &result["runs"].as_array().unwrap()[1..] {
        assert!(number(&baseline["wait"]["max"]) < 1.0, "{baseline}");
    }
}
