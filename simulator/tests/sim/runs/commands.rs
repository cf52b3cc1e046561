//! `run` and `generate`.

use serde_json::{Value, json};

use super::{Desk, SCENARIO, number, saved_node};

#[test]
fn machines_are_bought_for_waiting_pods_and_removed_after_them() {
    let result = Desk::new().json("run scenario.yaml");
    let group = &result["groups"][0];
    assert_eq!((&group["bought"], &group["removed"]), (&json!(2), &json!(1)));
    assert_eq!((&result["wait"]["still_waiting"], &result["pods"]["jobs_finished"]), (&json!(0), &json!(1)));
    assert!((25.0..30.0).contains(&number(&result["wait"]["median"])), "a pod waits for one boot");
    let steps: Vec<_> = result["decisions"].as_array().unwrap().iter().map(|decision| &decision["step"]).collect();
    assert_eq!((steps[0], steps[steps.len() - 1]), (&json!("buy"), &json!("remove")));

    // The bill comes from each machine's life, and the timeline from the gauges.
    let timeline = &result["timeline"];
    let area: f64 = timeline["price"].as_array().unwrap().iter().map(number).sum();
    let (paid, bound) = (number(&result["cost"]["total"]), number(&result["cost"]["lower_bound"]));
    assert!((area * number(&timeline["step_seconds"]) / 3600.0 - paid).abs() < 0.001);
    assert!(0.0 < bound && bound < paid);
}

#[test]
fn the_demos_day_is_cheap_with_few_machines_and_few_evictions() {
    let result = Desk::new().json("run shop");
    let [paid, bought, evicted] =
        [&result["cost"]["total"], &result["cost"]["machines_bought"], &result["pods"]["evicted"]].map(number);
    assert!(paid <= 40.73 && bought <= 30.0 && evicted <= 60.0, "{paid} {bought} {evicted}");
}

#[test]
fn a_period_that_has_begun_is_paid_in_full() {
    let desk = Desk::new();
    desk.write("hourly.yaml", SCENARIO.replace("boot: 20s", "boot: 20s, billing_period: 1h"));
    assert_eq!(desk.json("run hourly.yaml")["cost"]["total"], 1.2);
}

#[test]
fn a_step_spaces_the_passes_and_is_named_in_the_result() {
    let desk = Desk::new();
    let run = |step: &str| desk.json(&format!("run ci --for 3h --step {step}"));
    let (exact, coarse) = (run("0s"), run("1m"));
    let mut passes: Vec<f64> = coarse["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["step"] == "buy")
        .map(|it| number(&it["seconds"]))
        .collect();
    passes.dedup();
    assert!(passes.len() > 2 && passes.windows(2).all(|pair| pair[1] - pair[0] >= 59.999), "{passes:?}");
    assert!(number(&coarse["wait"]["max"]) <= number(&exact["wait"]["max"]) + 120.0);
    let is_named = |result: &Value| result["notes"].to_string().contains("--step 0s is exact");
    assert!(is_named(&coarse) && !is_named(&exact));
    assert!(desk.refusal("run ci --step 1h").contains("at most 3m"));
    assert!(!desk.text("generate batch --pods 30000 --for 7d").contains("step"), "a generated load is run exactly");
}

#[test]
fn one_seed_gives_the_same_bytes_and_another_does_not() {
    let desk = Desk::new();
    let run = |seed: u32| desk.text(&format!("run spot --for 40m --seed {seed} -o json"));
    let first = run(1);
    assert_eq!(first, run(1));
    let timeline = |text: &str| serde_json::from_str::<Value>(text).unwrap()["timeline"].take();
    assert_ne!(timeline(&first), timeline(&run(2)));
}

#[test]
fn the_result_keeps_every_field_of_version_1() {
    fn assert_covers(result: &Value, sample: &Value, path: &str) {
        assert_eq!(std::mem::discriminant(result), std::mem::discriminant(sample), "{path}");
        match sample {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| assert_covers(&result[key], value, key)),
            Value::Array(items) => items.iter().take(1).for_each(|item| assert_covers(&result[0], item, path)),
            _ => {}
        }
    }
    let sample: Value = serde_json::from_str(include_str!("samples/result-v1.json")).unwrap();
    let result = Desk::new().json("run scenario.yaml");
    assert_eq!(result["version"], sample["version"]);
    assert_covers(&result, &sample, "the result");
}

#[test]
fn every_scenario_runs_and_pays_for_something() {
    let desk = Desk::new();
    for (name, length) in [("shop", 20), ("ci", 60), ("gpu-batch", 120), ("spot", 20), ("sold-out", 20)] {
        let result = desk.json(&format!("run {name} --for {length}m"));
        assert!(number(&result["cost"]["total"]) > 0.0, "{name}");
    }
    let homelab = desk.json("run homelab --for 20h");
    assert!(number(&homelab["cost"]["machines_bought"]) > 0.0 && number(&homelab["pods"]["preempted"]) > 0.0);
    assert_eq!(homelab["wait"]["still_waiting"], 0, "fillers are meant to wait");
}

#[test]
fn generated_loads_are_seeded_and_run() {
    let desk = Desk::new();
    for kind in ["daily", "bursty --arrivals 40", "batch"] {
        let generate = |seed: u32| desk.text(&format!("generate {kind} --pods 9 --for 20m --seed {seed}"));
        assert_eq!(generate(3), generate(3));
        desk.write("made.yaml", generate(3));
        assert!(number(&desk.json("run made.yaml")["wait"]["pods"]) > 0.0, "{kind}");
    }
    desk.write("rare.yaml", desk.text("generate bursty --pods 10 --arrivals 1 --for 700d"));
    desk.text("run rare.yaml --for 1m --trace pods.csv");
}

#[test]
fn a_wrong_scenario_or_call_names_its_cause() {
    let desk = Desk::new();
    for (right, wrong, cause) in [
        ("runs_for", "run_for", "wrong.yaml:23"),
        ("version: 1", "version: 2", "version 2"),
        ("name: task", "name: web", "two workloads"),
        ("at: [1m]", "per_hour: 1e12", "more than"),
        ("duration: 6m", "duration: 0s", "from 1s"),
        ("world:", "events: [{at: 1m, group: tiny}]\nworld:", "\"tiny\""),
    ] {
        desk.write("wrong.yaml", SCENARIO.replace(right, wrong));
        let message = desk.refusal("run wrong.yaml");
        assert!(message.contains(cause), "{wrong}: {message}");
    }
    assert!(desk.refusal("run nothing").contains("shop"));
    assert!(desk.refusal("run --from pods.csv shop").contains("before --from"));
    assert!(desk.refusal("run --trace pods.csv").contains("--machines"));
    assert!(desk.refusal("sweep scenario.yaml --set setpont=0.5").contains("setpoint"));
}

#[test]
fn a_scenario_can_change_an_image_and_start_migrations() {
    let desk = Desk::new();
    let result = desk.json("run migration --for 2h");
    let migrations = result["decisions"].as_array().unwrap().iter().filter(|decision| decision["step"] == "migrate");
    let statuses: Vec<_> = migrations.map(|it| it["reason"].as_str().unwrap().split(':').next().unwrap()).collect();
    assert_eq!(statuses, ["inprogress", "failed", "inprogress", "completed"]);
    assert!(number(&result["wait"]["max"]) < 1.0, "no pod waits for a boot");

    let scenario = include_str!("../../../scenarios/migration.yaml");
    for (right, wrong, said) in
        [("pool: main", "pool: mian", "the pool \"mian\""), ("ge 6.8", ">= 6.8", "is no operator")]
    {
        desk.write("wrong.yaml", scenario.replace(right, wrong));
        assert!(desk.refusal("run wrong.yaml").contains(said));
    }
}

#[test]
fn the_pods_that_no_machine_is_bought_for_are_named_with_the_reason() {
    let desk = Desk::new();
    assert_eq!(desk.json("run scenario.yaml")["unplaced"], json!([]));
    assert!(!desk.text("run scenario.yaml").contains("Unplaced"));
    desk.write("big.yaml", SCENARIO.replace("cpu: 1,", "cpu: 64,"));
    let result = desk.json("run big.yaml --html page.html");
    let [unplaced] = result["unplaced"].as_array().unwrap().as_slice() else { panic!("{}", result["unplaced"]) };
    assert_eq!((&unplaced["reason"], &unplaced["pods"]), (&json!("too-big"), &json!(2)));
    let pod = unplaced["example"].as_str().unwrap();
    assert!(pod.contains("web") && desk.text("run big.yaml").contains(pod) && desk.read("page.html").contains(pod));
}

#[test]
fn a_machine_counts_as_interrupted_whoever_ends_it() {
    let desk = Desk::new();
    for notice in ["1s", "10m"] {
        let world =
            format!("events: [{{at: 1m, group: medium, interrupt: 1}}]\nworld:\n  machines: {{notice: {notice},");
        desk.write("spot.yaml", SCENARIO.replace("world:\n  machines: {", &format!("{world} ")));
        let result = desk.json("run spot.yaml --for 20m");
        let [bought, removed, interrupted] =
            ["bought", "removed", "interrupted"].map(|it| number(&result["groups"][0][it]));
        assert_eq!((interrupted, bought - removed - interrupted), (1.0, 1.0), "with a notice of {notice}");
    }
}

#[test]
fn the_boot_flag_overrides_a_groups_own_time() {
    let desk = Desk::new();
    desk.write("own.yaml", SCENARIO.replace("world:", "world:\n  groups: {medium: {boot: 1s}}"));
    assert!(number(&desk.json("run own.yaml")["wait"]["max"]) < 20.0);
    assert!(number(&desk.json("run own.yaml --boot 1m")["wait"]["max"]) > 60.0);
}

#[test]
fn the_page_replaces_no_input_and_no_other_output() {
    let desk = Desk::new();
    desk.write("config.yaml", "pools: [{name: main, max_nodes: 5}]\nprices: {csv: prices.csv}");
    desk.write("prices.csv", "instance_type,price\nsmall,1\n");
    std::fs::create_dir(desk.path("saved")).unwrap();
    desk.write("saved/nodes.yaml", saved_node("old", "medium", ""));
    std::os::unix::fs::symlink("pods.csv", desk.path("link.html")).unwrap();
    std::fs::hard_link(desk.path("pods.csv"), desk.path("hard.html")).unwrap();
    let inputs = "scenario.yaml --for 1m --trace pods.csv --machines machines.csv --config config.yaml --from saved";
    for command in ["run", "compare", "sweep --set max_nodes=5"] {
        for file in [
            "./scenario.yaml",
            "link.html",
            "hard.html",
            "machines.csv",
            "config.yaml",
            "prices.csv",
            "saved/nodes.yaml",
        ] {
            let before = desk.read(file);
            assert!(desk.refusal(&format!("{command} {inputs} --html {file}")).contains("name another file"));
            assert_eq!(desk.read(file), before);
        }
    }
    let sweep = "sweep scenario.yaml --set max_nodes=5 --max-wait 1h --write same --html ./same";
    assert!(desk.refusal(sweep).contains("name another file"));
    for _ in 0..2 {
        desk.text("run scenario.yaml --for 1m --html page.html");
    }
}

#[test]
fn the_help_names_every_scenario() {
    let help = Desk::new().text("run --help");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap() {
        let path = file.unwrap().path();
        assert!(help.contains(&format!(" {}", path.file_stem().unwrap().display())), "{path:?}");
    }
}
