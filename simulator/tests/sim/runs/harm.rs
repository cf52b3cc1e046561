//! Lost work and outage in the results, and the scenario keys that bring them about.

use serde_json::{Value, json};

use super::{Desk, number, saved_node};

/// The scheduler spreads two pods over these two nodes, and either node has room for both.
const TWO_NODES: &str = "
duration: 30m
config:
  pools:
    - name: main
      max_nodes: 5
      scale_down: {after: 5m}
      groups: [{name: medium, price: 1, node: {allocatable: {cpu: 4, memory: 16Gi}}}]
world: {pod_ready: 20s, machines: {initial: 2, zones: [a, b]}}
";
const CHEAP_JOBS: &str = "jobs: [{name: encode, at: [0s], count: 2, runs_for: 2h, pod: {requests: {cpu: 1}, \
    annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'}}}]\n";
const LONE_REPLICAS: &str = "services:
  - {name: one, replicas: 1, pod: {requests: {cpu: 1}, annotations: {ebbtide.dev/lone-replica: evict}}}
  - {name: other, replicas: 1, pod: {requests: {cpu: 1}, annotations: {ebbtide.dev/lone-replica: evict}}}\n";

fn desk_with(more: &str) -> Desk {
    let desk = Desk::new();
    desk.write("harm.yaml", format!("{TWO_NODES}{more}"));
    desk
}

fn minutes(hours: &Value) -> f64 {
    (number(hours) * 60.0).round()
}

#[test]
fn the_work_that_an_eviction_throws_away_is_in_every_form_of_the_result() {
    let desk = desk_with(CHEAP_JOBS);
    let lost = &desk.json("run harm.yaml --html page.html")["lost_work"];
    assert_eq!((&lost["pods"], minutes(&lost["hours"]), &lost["pods_with_node"]), (&json!(1), 5.0, &json!(0)));
    assert_eq!(desk.json("compare harm.yaml")["runs"][0]["lost_work"], *lost);
    for text in [desk.text("run harm.yaml"), desk.read("page.html")] {
        assert!(text.contains("Lost work") && text.contains("1 running jobs stopped"), "{text}");
    }
    assert!(desk.text("compare harm.yaml").contains("Lost work"));
}

#[test]
fn the_outage_of_a_lone_replica_lasts_until_its_successor_is_ready() {
    let desk = desk_with(LONE_REPLICAS);
    let expected = json!({"seconds": 22.05, "of_lone_replicas_seconds": 22.05, "seconds_with_node": 0.0});
    assert_eq!(desk.json("run harm.yaml")["outage"], expected);
    assert!(desk.text("run harm.yaml").contains("22s of it of lone replicas"));
}

#[test]
fn what_a_provider_or_a_dead_node_takes_is_kept_apart() {
    for event in ["group: medium, interrupt: 2", "group: medium, kill_nodes: 2"] {
        let result = desk_with(&format!("{CHEAP_JOBS}{LONE_REPLICAS}events: [{{at: 1m, {event}}}]"))
            .json("run harm.yaml --for 8m");
        let (lost, outage) = (&result["lost_work"], &result["outage"]);
        assert!(
            lost["pods"] == 0
                && lost["pods_with_node"] == 2
                && lost["hours_with_node"] == result["pods"]["lost_work_hours"],
            "{event}: {lost}"
        );
        assert!(outage["seconds"] == 0.0 && number(&outage["seconds_with_node"]) > 40.0, "{event}: {outage}");
    }
}

#[test]
fn sweep_does_not_save_by_doing_harm() {
    for load in [CHEAP_JOBS, LONE_REPLICAS] {
        let (desk, sweep) = (desk_with(load), "sweep harm.yaml --max-wait 1m --set scale_down.empty_only=false,true");
        let result = desk.json(sweep);
        assert!(number(&result["runs"][0]["cost"]["total"]) < number(&result["runs"][1]["cost"]["total"]));
        assert_eq!(result["best"], 1);
        assert!(desk.text(sweep).contains("Cheaper ones cause more outage or lose more work"));
    }
}

#[test]
fn the_jobs_of_a_scenario_and_of_a_trace_are_left_to_finish() {
    let desk = desk_with("");
    desk.write("jobs.yaml", format!("{TWO_NODES}{}", CHEAP_JOBS.replace("safe-to-evict", "other")));
    desk.write("jobs.csv", "start,duration,cpu,memory_gib\n0,7200,1,1\n0,7200,1,1\n");
    for input in ["jobs.yaml", "harm.yaml --trace jobs.csv"] {
        let result = desk.json(&format!("run {input} --for 121m"));
        assert!(
            result["lost_work"]["pods"] == 0 && result["pods"]["jobs_finished"] == 2,
            "{input}: {}",
            result["pods"]
        );
    }
}

#[test]
fn a_node_with_a_volume_and_no_pod_stays() {
    let result = desk_with(
        "jobs: [{name: x, at: [0s], runs_for: 1s, pod: {}}]\nevents: [{at: 1m, group: medium, local_volumes: 1}]",
    )
    .json("run harm.yaml");
    assert_eq!(result["groups"][0]["removed"], 1);
}

#[test]
fn a_zone_comes_back_when_its_outage_is_over() {
    let run = |lasts: &str| {
        let result = desk_with(&format!("{LONE_REPLICAS}events: [{{at: 1m, zone_outage: a{lasts}}}]"))
            .json("run harm.yaml --for 8m");
        (number(&result["pods"]["lost_with_node"]), number(&result["outage"]["seconds_with_node"]).round())
    };
    // The node is missed after 50 s, and given up 5 min later.
    assert_eq!((run(", lasts: 2m"), run("")), ((0.0, 120.0 - 50.0 + 20.0), (1.0, 300.0 + 2.0 + 20.0)));
}

#[test]
fn a_wrong_event_is_refused() {
    for (event, said) in [
        ("zone_outage: c", "the zone \"c\""),
        ("kill_nodes: 1", "give it a `group`"),
        ("zone_outage: a, kill_nodes: 1", "an event of its own"),
        ("group: medium, lasts: 1m", "only a `zone_outage`"),
    ] {
        let message = desk_with(&format!("{LONE_REPLICAS}events: [{{at: 1m, {event}}}]")).refusal("run harm.yaml");
        assert!(message.contains(said), "{message}");
    }
}

#[test]
fn a_saved_groups_new_nodes_land_in_each_of_its_zones() {
    let desk = Desk::new();
    let node = |zone: &str| {
        saved_node(zone, "medium", "").replace("labels: {", &format!("labels: {{topology.kubernetes.io/zone: {zone}, "))
    };
    desk.write("saved.yaml", format!("{}---\n{}", node("a"), node("b")));
    for zone in ["a", "b"] {
        desk.write(
            "grow.yaml",
            format!(
                "config: {{pools: [{{name: main, max_nodes: 30, groups: [{{name: medium}}]}}]}}\n\
             services: [{{name: web, replicas: 22, pod: {{requests: {{cpu: 3}}}}}}]\n\
             events: [{{at: 3m, zone_outage: {zone}}}]"
            ),
        );
        let lost = number(&desk.json("run grow.yaml --for 9m --from saved.yaml")["pods"]["lost_with_node"]);
        assert!((2.0..=20.0).contains(&lost), "{lost} of 22 nodes are in zone {zone}");
    }
}

#[test]
fn a_saved_budget_allows_what_its_rule_does_once_its_pods_are_ready() {
    let desk = Desk::new();
    let pod = |node: &str| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: web-{node}, namespace: apps, labels: {{app: web}}, \
             ownerReferences: [{{kind: ReplicaSet, name: web, controller: true}}]}}\n\
             spec: {{nodeName: {node}, containers: [{{name: web, resources: {{requests: {{cpu: 1}}}}}}]}}\n\
             status: {{phase: Running}}\n"
        )
    };
    for (desired, evicted) in [(1, 1), (2, 0)] {
        let budget = format!(
            "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {{name: web, namespace: apps}}\n\
             spec: {{selector: {{matchLabels: {{app: web}}}}}}\n\
             status: {{disruptionsAllowed: 0, currentHealthy: 0, desiredHealthy: {desired}}}\n"
        );
        let objects = [saved_node("a", "medium", ""), saved_node("b", "medium", ""), pod("a"), pod("b"), budget];
        desk.write("saved.yaml", objects.join("---\n"));
        desk.write("config.yaml", "pools: [{name: main, max_nodes: 5, groups: [{name: medium}]}]");
        assert_eq!(desk.json("run --for 1h --from saved.yaml --config config.yaml")["pods"]["evicted"], evicted);
    }
}

#[test]
fn by_default_a_lone_replica_moves_with_no_outage_unless_its_strategy_keeps_it() {
    for (strategy, evicted) in [("rolling-update", 1), ("recreate", 0)] {
        let service =
            |name| format!("{{name: {name}, replicas: 1, strategy: {strategy}, pod: {{requests: {{cpu: 1}}}}}}");
        let result = desk_with(&format!("services: [{}, {}]", service("one"), service("other"))).json("run harm.yaml");
        assert_eq!((&result["pods"]["evicted"], &result["outage"]["seconds"]), (&json!(evicted), &json!(0.0)));
    }
}

#[test]
fn a_rollout_starts_every_pod_again_with_no_eviction_and_no_outage() {
    let desk = desk_with("services: [{name: web, replicas: 12, rollouts: [2m], pod: {requests: {cpu: 500m}}}]");
    let result = desk.json("run harm.yaml --for 6m");
    assert_eq!((&result["pods"]["started"], &result["pods"]["evicted"]), (&json!(24), &json!(0)));
    assert_eq!(result["outage"]["seconds"], 0.0);
}

#[test]
fn the_scheduler_keeps_apart_what_prefers_it_and_the_result_says_when_it_could_not() {
    for rule in ["prefers_one_per", "prefers_spread_over"] {
        let pod = format!("{{requests: {{cpu: 100m}}, {rule}: [kubernetes.io/hostname]}}");
        let pair = format!("{{name: pair, steps: {{10s: 2}}, pod: {pod}}}");
        let beside = |cpu: &str| {
            let desk = desk_with(&format!(
                "services: [{{name: big, replicas: 1, pod: {{requests: {{cpu: {cpu}}}}}}}, {pair}]"
            ));
            // An unused node would get a soft taint, which outweighs a preference.
            desk.write("harm.yaml", desk.read("harm.yaml").replace("max_nodes: 5", "max_nodes: 5\n      min_nodes: 2"));
            number(&desk.json("run harm.yaml --for 100s")["soft_rules_broken"])
        };
        assert_eq!((beside("3800m"), beside("4")), (0.0, 0.8995), "{rule}");
    }
}

#[test]
fn the_lower_bound_is_the_same_for_every_policy() {
    let desk = desk_with(&format!(
        "{CHEAP_JOBS}services: [{{name: web, steps: {{0s: 2, 10m: 16}}, pod: {{requests: {{cpu: 1}}}}}}]"
    ));
    let runs = desk.json("sweep harm.yaml --set max_nodes=2,5 --set scale_up.after=0s,5m")["runs"].take();
    let costs = || runs.as_array().unwrap().iter().map(|run| &run["cost"]);
    assert!(costs().any(|cost| cost["total"] != runs[0]["cost"]["total"]));
    assert!(costs().all(|cost| (number(&cost["lower_bound"]) - 5.0 / 3.0).abs() < 1e-4), "{runs}");
}

#[test]
fn the_first_node_to_boot_does_not_take_both_pods_that_prefer_to_be_apart() {
    let desk = desk_with(
        "services:
  - {name: big, replicas: 3, pod: {requests: {cpu: 3}}}
  - {name: pair, replicas: 2, pod: {requests: {cpu: 100m}, prefers_one_per: [kubernetes.io/hostname]}}\n",
    );
    desk.write("harm.yaml", desk.read("harm.yaml").replace("initial: 2", "boot_jitter: 12s"));
    for seed in 0..5 {
        let result = desk.json(&format!("run harm.yaml --for 5m --seed {seed}"));
        assert_eq!((number(&result["soft_rules_broken"]), &result["pods"]["started"]), (0.0, &json!(5)), "{seed}");
    }
}
