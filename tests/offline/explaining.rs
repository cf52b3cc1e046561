//! `ebbtide explain`, run on saved clusters.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::case::{Case, NOW, one_a_host, uses_claim};

fn run(case: &Case, args: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("config.yaml"), case.config_yaml()).unwrap();
    std::fs::write(dir.path().join("state.yaml"), case.clone().whole().state_yaml()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
    command.current_dir(dir.path()).env_clear().env("KUBECONFIG", "/dev/null").arg("explain").args(args);
    command.args(["--config", "config.yaml", "--from", "state.yaml", "--now", NOW]).output().unwrap()
}

fn text(case: &Case, args: &[&str]) -> String {
    let output = run(case, args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn explain(case: &Case, kind: &str, name: &str) -> Value {
    serde_json::from_str(&text(case, &[kind, name, "-o", "json"])).unwrap()
}

/// The cluster of the manual's examples.
fn example() -> Case {
    let spot = "name: spot, price: 0.6, node: {allocatable: {cpu: '8'}, taints: [{key: spot, effect: NoSchedule}]}";
    let case = Case::new().another_group(spot).daemon_set("agent", "200m", "").budget("db", 0).permanent("home", 4);
    let case = case.running("api", "1", "home").node("n1").daemon("agent-1", "200m", "n1").running("db", "1", "n1");
    case.running("cache", "2500m", "n1").node("n2").running("web", "500m", "n2").waiting(1, "big", "6", "")
}

#[test]
fn the_manual_shows_what_the_command_prints() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/explain.md")).unwrap();
    for args in [["pod", "apps/big-0"], ["node", "n1"]] {
        let transcript = format!("$ ebbtide explain {}\n{}```", args.join(" "), text(&example(), &args));
        assert!(manual.contains(&transcript), "docs/explain.md lacks:\n{transcript}");
    }
}

#[test]
fn version_1_of_a_pods_explanation_names_each_rule_and_the_shortfall() {
    let case = Case::new().daemon_set("agent", "200m", "").permanent("home", 5).waiting(1, "big", "6", "");
    let short = |detail: &str, by: f64| json!([{"rule": "resources", "detail": detail, "short_by": by}]);
    let expected = json!({
        "version": 1, "pod": "apps/big-0", "requests": {"cpu": 6.0, "memory": 1e8, "pods": 1.0}, "score": 12.1,
        "state": "unplaced", "node": null, "home": null,
        "reason": "too-big", "meaning": "No group has the resources for it.",
        "detail": "needs 6 cpu; the largest group offers 3.8",
        "groups": [{
            "pool": "p", "group": "g", "price": 1.0, "added": 0,
            "refusals": short("needs 6 cpu, and 3.8 is free", 2.2), "note": null,
        }],
        "nodes": [{"node": "home", "refusals": short("needs 6 cpu, and 5 is free", 1.0), "note": null}],
        "advice": "Lower the pod's requests, or add a group of larger machines.",
    });
    assert_eq!(explain(&case, "pod", "apps/big-0"), expected);
    assert_eq!(serde_yaml::from_str::<Value>(&text(&case, &["pod", "apps/big-0", "-o", "yaml"])).unwrap(), expected);
}

#[test]
fn version_1_of_a_nodes_explanation_says_where_each_pod_lands() {
    let case = Case::new().permanent("home", 4).node("n1").running("web", "1", "n1").daemon("agent", "2", "n1");
    let expected = json!({
        "version": 1, "node": "n1", "pool": "p", "action": "remove", "reason": "underused",
        "meaning": "It is empty, or its pods fit on the nodes that stay.", "detail": "",
        "score": 2.1, "rank": 1, "ranked": 1,
        "pods": [
            {"pod": "apps/web", "score": 2.1, "home": {"kind": "node", "node": "home"}, "detail": null},
            {"pod": "apps/agent", "score": 4.1, "home": null, "detail": "a daemon goes with its node"},
        ],
        "arriving": [],
        "advice": "To keep it, annotate it with `cluster-autoscaler.kubernetes.io/scale-down-disabled=true`.",
    });
    assert_eq!(explain(&case, "node", "n1"), expected);
    assert_eq!(explain(&case, "node", "home")["arriving"], json!(["apps/web"]));
    assert_eq!(explain(&case, "pod", "apps/web")["state"], "leaving");
}

#[test]
fn a_placed_pod_is_told_what_is_bought_for_it() {
    let said = explain(&Case::new().waiting(3, "web", "3", ""), "pod", "apps/web-1");
    assert_eq!(said["home"], json!({"kind": "new", "pool": "p", "group": "g"}));
    assert_eq!((&said["groups"][0]["added"], &said["groups"][0]["refusals"]), (&json!(3), &json!([])));
}

#[test]
fn a_bound_pod_does_not_stand_in_its_own_way() {
    let case = Case::new().bound_claim("data", "").permanent("home", 4).node("n1").running("db", "1", "n1");
    let mut case = case.and(&format!("spec: {{{}}}", uses_claim("data")));
    case.objects[0]["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
    assert_eq!(explain(&case, "pod", "apps/db")["nodes"], json!([{"node": "home", "refusals": [], "note": null}]));
}

#[test]
fn a_node_that_stays_names_what_refuses_its_pod() {
    let case = Case::new().permanent("home", 4).running("web-1", "1", "home").node("n1").running("web-2", "1", "n1");
    let said = explain(&case.and(&format!("spec: {{{}}}", one_a_host("web"))), "node", "n1");
    assert_eq!(said["reason"], "no-home");
    assert_eq!(said["pods"][0]["detail"], "every node that stays refuses it: 1 by pod-affinity");
}

#[test]
fn a_large_cluster_fits_on_one_screen() {
    let case = (0..200).fold(Case::new(), |case, at| case.permanent(&format!("n{at}"), 1)).waiting(1, "web", "2", "");
    assert!(text(&case, &["pod", "apps/web-0"]).lines().count() < 20);
    assert!(text(&case, &["pod", "apps/web-0", "--all"]).lines().count() > 200);
}

#[test]
fn an_unknown_name_fails_and_suggests_the_nearest() {
    for (args, nearest) in [(["pod", "big-0"], "apps/big-0"), (["node", "hoem"], "home")] {
        let output = run(&example(), &args);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("did you mean {nearest:?}?")));
    }
}
