//! The dashboards and the alerts, against a real Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::tools::*;
use crate::harness::*;

/// They stay at zero while all goes well, and the panels hide zeros.
const FAILURE_COUNTERS: [&str; 4] = [
    "ebbtide_errors_total",
    "ebbtide_provider_errors_total",
    "ebbtide_machines_destroyed_total",
    "ebbtide_drains_cancelled_total",
];
const DELAY: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/test";
const CONFIG: &str = "
interval: 1s
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 10
  scale_down: {after: 1s}
  drain: {settle: 0s}
  groups:
  - {name: small, provider: capi, price: 0.2, node: {allocatable: {cpu: 4, memory: 16Gi, pods: 20}}}
";

struct Prometheus {
    process: Process,
    since: i64,
}

impl Prometheus {
    async fn scraping(plane: &ControlPlane, daemon: &Process) -> Self {
        let target = json!({"targets": [format!("127.0.0.1:{}", daemon.port)], "labels": {"namespace": "ebbtide"}});
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [repository("deploy/chart/alerts.yaml")],
            "scrape_configs": [{"job_name": "ebbtide", "static_configs": [target]}],
        });
        plane.write("prometheus.yaml", &config.to_string());
        let (mut prometheus, port) = (command(find_program("prometheus").unwrap()), free_port());
        prometheus.current_dir(plane.dir()).args(["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]);
        let mut process =
            Process::spawn("prometheus", prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        process.wait_for_output("ready to receive web requests").await;
        process.port = port;
        Self { process: process.terse(), since: jiff::Timestamp::now().as_second() }
    }

    async fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let mut url = reqwest::Url::parse("http://127.0.0.1").unwrap();
        url.query_pairs_mut().extend_pairs(parameters);
        let path = format!("/api/v1/{path}?{}", url.query().unwrap());
        let (status, body) = wait_for("Prometheus answers", async || scrape(self.process.port, &path).await).await;
        assert_eq!(status, 200, "{parameters:?}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    /// Whether a graph of it, since the start, would have a point.
    async fn has_data(&self, query: &str) -> bool {
        let (start, end) = (self.since.to_string(), jiff::Timestamp::now().as_second().to_string());
        let data = self.get("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", "1")]).await;
        let mut points = items(&data["result"]).iter().flat_map(|series| items(&series["values"]));
        points.any(|point| point[1].as_str().unwrap().parse::<f64>().unwrap().is_finite())
    }

    async fn wait_for(&self, query: &str) {
        wait_until(&format!("Prometheus has {query}"), async || self.has_data(query).await).await;
    }
}

/// As Grafana would send it.
fn filled_in(query: &Value) -> String {
    query.as_str().unwrap().replace("$namespace", "ebbtide").replace("$pool", "batch").replace("$__rate_interval", "5m")
}

fn dashboards() -> Vec<Value> {
    let files = std::fs::read_dir(repository("deploy/chart/dashboards")).unwrap();
    files.map(|file| serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap()).collect()
}

#[tokio::test]
async fn every_panel_has_data_after_a_scale_up_and_a_drain() {
    if !are_installed(&["prometheus", "promtool"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    plane.apply_yaml(&read("deploy/chart/crds/nodemigration.yaml")).await;
    let config = plane.config(CONFIG);
    let _swarm = plane.swarm(Some(&config), &[]).await;
    let daemon = plane.daemon(&config, &[]);
    let prometheus = Prometheus::scraping(&plane, &daemon).await;
    prometheus.wait_for("ebbtide_pool_nodes").await;
    play_a_day(&plane, &prometheus).await;

    let dashboards = dashboards();
    assert_eq!(dashboards.len(), 2);
    for panel in dashboards.iter().flat_map(|dashboard| items(&dashboard["panels"])) {
        assert!(panel["type"] == "row" || panel["targets"][0].is_object(), "{panel}");
        for query in items(&panel["targets"]).iter().map(|target| filled_in(&target["expr"])) {
            let counts_failures = FAILURE_COUNTERS.iter().any(|counter| query.contains(counter));
            prometheus.wait_for(if counts_failures { query.strip_suffix(" > 0").unwrap() } else { &query }).await;
        }
    }
    let variables = dashboards.iter().flat_map(|dashboard| items(&dashboard["templating"]["list"]));
    for query in variables.filter(|variable| variable["type"] == "query").map(|it| filled_in(&it["query"])) {
        let (series, label) = query.strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
        let values =
            prometheus.get(&format!("label/{}/values", label.trim_end_matches(')')), &[("match[]", series)]).await;
        assert_eq!(items(&values).len(), 1, "{query}");
    }

    // The rules' own tests make their series up, so here each selector must match a real one. A gauge by `reason` or
    // `brake` has series only for what is the case, so its name must do.
    for rule in rules() {
        let query = rule["expr"].as_str().unwrap();
        for (at, _) in query.match_indices("ebbtide_") {
            let selector = query[at..].split_inclusive('}').next().unwrap();
            let may_be_absent = selector.starts_with("ebbtide_brakes") || selector.starts_with("ebbtide_unplaced_pods");
            prometheus.wait_for(if may_be_absent { selector.split('{').next().unwrap() } else { selector }).await;
        }
    }

    plane.write("metrics.txt", &scrape(daemon.port, "/metrics").await.unwrap().1);
    let lint = run(&plane, "promtool check metrics <metrics.txt").await;
    assert!(lint.code == Some(0) && lint.stderr.trim().is_empty(), "{lint:?}");
}

/// Each state lasts until Prometheus has seen it.
async fn play_a_day(plane: &ControlPlane, prometheus: &Prometheus) {
    let mut gated = objects::pod("gated", "1", "1Gi");
    gated["spec"]["schedulingGates"] = json!([{"name": "example.com/queue"}]);
    for object in [gated, objects::pod("huge", "64", "1Gi"), objects::deployment("web", 3, "3", "1Gi")] {
        plane.apply(object).await;
    }
    wait_until("the pods run", async || plane.ready_pods("app=web").await == 3).await;
    for (price, idle) in
        [("pool_hourly_price", "pool_idle_hourly_price"), ("group_hourly_price", "group_idle_hourly_price")]
    {
        prometheus.wait_for(&format!("abs(ebbtide_{price} - 0.6) + abs(ebbtide_{idle} - 0.15) < 1e-6")).await;
    }
    prometheus.wait_for(r#"sum(ebbtide_group_kept_nodes{group="small"}) == 3"#).await;

    // One fits on each node.
    plane.apply(objects::deployment("small", 3, "900m", "1Gi")).await;
    wait_until("the pods run", async || plane.ready_pods("app=small").await == 3).await;
    let annotate_nodes = async |key: &str, value: Value| {
        for node in plane.nodes().await {
            let patch = json!({"metadata": {"annotations": {key: value}}});
            // It may have gone meanwhile.
            plane.try_call("PATCH", &format!("{NODES}/{}", name(&node)), Some(patch)).await.ok();
        }
    };
    annotate_nodes(DELAY, "wait".into()).await;
    plane.scale("web", 0).await;
    prometheus.wait_for(r#"ebbtide_planned_nodes{action="remove"}"#).await;
    annotate_nodes(DELAY, Value::Null).await;
    plane.wait_for_nodes(1).await;

    // The pin keeps the migration in progress.
    annotate_nodes("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true".into()).await;
    plane.ebbtide(&["migrate", "start", "uptime", "lt", "1s", "--pool", "batch"]).await.success();
    prometheus.wait_for(r#"ebbtide_migration_nodes{state="waiting"} == 1"#).await;

    plane.ebbtide(&["pause"]).await.success();
    prometheus.wait_for(r#"ebbtide_brakes{brake="paused"}"#).await;
}

fn rules() -> Vec<Value> {
    let file = yaml(&read("deploy/chart/alerts.yaml"));
    items(&file["groups"]).iter().flat_map(|group| items(&group["rules"])).cloned().collect()
}

#[tokio::test]
async fn each_alert_fires_and_stays_quiet_and_has_its_entry_in_the_runbook() {
    let alerts: BTreeSet<_> = rules().iter().map(|rule| rule["alert"].as_str().unwrap().to_owned()).collect();
    let tests = yaml(&read("deploy/alerts.test.yaml"));
    for fires in [true, false] {
        let cases = items(&tests["tests"]).iter().flat_map(|test| items(&test["alert_rule_test"]));
        let cases = cases.filter(|case| items(&case["exp_alerts"]).is_empty() != fires);
        assert_eq!(cases.map(|case| case["alertname"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>(), alerts);
    }
    let entries =
        read("docs/runbook.md").lines().filter_map(|line| Some(line.strip_prefix("## ")?.to_owned())).collect();
    assert_eq!(alerts, entries);

    if !are_installed(&["promtool", "helm"]) {
        return;
    }
    run_offline("promtool test rules deploy/alerts.test.yaml", &json!({})).await.success();
    let objects =
        render(json!({"prometheusRule": {"enabled": true, "runbookUrl": "https://docs.example/runbook"}})).await;
    let installed = &of_kind(&objects, "PrometheusRule")["spec"];
    let checked = run_offline("promtool check rules values.yaml", installed).await.success();
    assert!(checked.contains(&format!("{} rules found", alerts.len())), "{checked}");
    assert_eq!(
        installed["groups"][0]["rules"][0]["annotations"]["runbook_url"],
        "https://docs.example/runbook#ebbtidedown"
    );
    for rule in items(&installed["groups"]).iter().flat_map(|group| items(&group["rules"])) {
        let query = rule["expr"].as_str().unwrap();
        assert_eq!(query.matches('{').count(), query.matches(r#"namespace="ebbtide""#).count(), "{query}");
    }
}
