//! Devices and gangs in scenarios and traces.

use serde_json::Value;

use super::{Desk, number};

const POOL: &str = "
duration: 3h
config:
  pools:
    - name: main
      max_nodes: 4
      groups:
        - {name: plain, price: 1, node: {allocatable: {cpu: 8, memory: 32Gi}}}
        - name: gpu
          price: 10
          node: {allocatable: {cpu: 8, memory: 32Gi}, devices: [{driver: gpu.example.com, count: 2}]}
";
const GPUS: &str = "pod: {requests: {cpu: 1}, devices: [{driver: gpu.example.com, count: 2}]}";

fn run(load: &str) -> Value {
    let desk = Desk::new();
    desk.write("gpus.yaml", format!("{POOL}{load}"));
    desk.json("run gpus.yaml")
}

fn bought_and_finished(result: &Value) -> (f64, f64) {
    (number(&result["cost"]["machines_bought"]), number(&result["pods"]["jobs_finished"]))
}

#[test]
fn jobs_with_claims_get_devices_from_zero_and_the_nodes_go_afterwards() {
    let result = run(&format!("jobs: [{{name: train, at: [0s, 2h], count: 2, runs_for: 30m, {GPUS}}}]"));
    assert_eq!(bought_and_finished(&result), (4.0, 4.0));
    assert!((20.0..32.0).contains(&number(&result["cost"]["total"])), "{}", result["cost"]);
}

#[test]
fn a_gang_starts_whole_and_one_beyond_the_limit_costs_nothing() {
    let gang = |count: u32| {
        run(&format!("jobs: [{{name: train, at: [0s], count: {count}, gang: true, runs_for: 30m, {GPUS}}}]"))
    };
    assert_eq!(bought_and_finished(&gang(4)), (4.0, 4.0));
    assert_eq!(bought_and_finished(&gang(5)), (0.0, 0.0));
}

#[test]
fn a_gang_whose_last_machine_is_sold_out_is_tried_less_and_less() {
    let gang = format!("jobs: [{{name: train, at: [0s], count: 4, gang: true, runs_for: 30m, {GPUS}}}]");
    let (bought, _) = bought_and_finished(&run(&format!("world: {{groups: {{gpu: {{stock: 3}}}}}}\n{gang}")));
    assert_eq!(bought, 9.0, "two tries at once, and one an hour later");
}

#[test]
fn two_gangs_that_do_not_fit_together_take_turns() {
    let result = run(&format!("jobs: [{{name: train, at: [0s, 0s], count: 3, gang: true, runs_for: 1h, {GPUS}}}]"));
    assert_eq!(bought_and_finished(&result), (3.0, 6.0));
}

#[test]
fn the_rows_of_a_trace_that_name_one_gang_start_together() {
    let desk = Desk::new();
    desk.write("types.csv", "name,cpu,memory_gib,gpus,price\nv100,8,32,1,3\n");
    let wait = |gang: &str| {
        desk.write(
            "gang.csv",
            format!("start,duration,cpu,memory_gib,gpu,gang\n0,600,1,1,1,{gang}\n1800,600,1,1,1,{gang}\n"),
        );
        let result = desk.json("run --trace gang.csv --machines types.csv");
        assert_eq!(bought_and_finished(&result), (2.0, 2.0));
        number(&result["wait"]["max"])
    };
    assert!(wait("") < 300.0 && wait("a") > 1800.0);
}
