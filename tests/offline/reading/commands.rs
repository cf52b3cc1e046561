//! `plan` and `init`, run as a user runs them.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use ebbtide_formats::config::parse_config;
use ebbtide_formats::dump::read_paths;
use ebbtide_formats::wire::Reducer;
use ebbtide_model::config::Mode;
use serde_json::{Value, json};

use super::CLUSTER;

pub fn ebbtide(args: &[&str], input: &str) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
    command.args(args).env("KUBECONFIG", "/nonexistent").stdin(stdin).output().unwrap()
}

pub fn result(args: &[&str], input: &str) -> String {
    let output = ebbtide(args, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn real_clusters_are_read_in_full_with_no_config() {
    let dumps = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/dumps");
    if !dumps.is_dir() {
        assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{} is missing", dumps.display());
        return writeln!(std::io::stderr(), "left out: the real dumps need {}", dumps.display()).unwrap();
    }
    for (set, nodes, pods) in [
        ("openshift-aws-must-gather", 6, 239),
        ("kurl-support-bundle", 3, 58),
        ("gke-concatenated-lists", 5, 35),
        ("minikube-1.35", 1, 25),
        ("kops-aws-api-lists", 3, 17),
        ("gke-pending-pod", 2, 9),
    ] {
        let path = dumps.join(set);
        let plan = result(&["plan", "-o", "json", "--from", path.to_str().unwrap()], "");
        assert_eq!(
            serde_json::from_str::<Value>(&plan).unwrap()["read"],
            json!({"nodes": nodes, "pods": pods}),
            "{set}"
        );

        let dump = read_paths(std::slice::from_ref(&path), Reducer::default()).unwrap();
        assert_eq!(dump.warnings, [""; 0], "{set}");
        let printed = parse_config(&result(&["init", "--from", path.to_str().unwrap()], ""), Path::new(set)).unwrap();
        assert_eq!(printed, ebbtide_model::infer_config(&dump.state), "{set}");
    }
}

#[test]
fn init_prints_a_cautious_config() {
    let config = parse_config(&result(&["init", "--from", "-"], CLUSTER), Path::new("init")).unwrap();
    let pool = config.pool("web").unwrap();
    assert_eq!((pool.mode, pool.max_remove.to_string().as_str()), (Mode::Observe, "10%"));
    assert_eq!(pool.groups[0].name, "e2-standard-4");
}

#[test]
fn the_three_formats_show_one_plan() {
    let plan = |format: &str| result(&["plan", "--from", "-", "--now", "2026-06-01T12:00:00Z", "-o", format], CLUSTER);
    let json: Value = serde_json::from_str(&plan("json")).unwrap();
    assert_eq!(json["pools"][0]["add"], json!([{"group": "e2-standard-4", "count": 1, "reason": "pending-pods"}]));
    assert_eq!(serde_yaml::from_str::<Value>(&plan("yaml")).unwrap(), json);
    let table = plan("table");
    assert!(
        table.contains("1 x e2-standard-4") && table.contains("Plan, if the dump is whole: add 1 machine"),
        "{table}"
    );
}

#[test]
fn a_wrong_config_or_call_exits_with_2_and_a_broken_dump_with_1() {
    for (args, code) in [
        (&["plan", "--from", "-", "--config", "/nonexistent.yaml"][..], 2),
        (&["plan", "--from", "-", "--now", "noon"], 2),
        (&["plan", "--from", "-"], 1),
    ] {
        let output = ebbtide(args, "{\"items\": [");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{args:?}");
    }
}

#[test]
fn validating_loads_the_config_as_the_daemon_would_and_needs_no_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ebbtide.yaml");
    std::fs::write(&path, "pools: [{name: a, max_nodes: 1, groups: [{name: g}]}]").unwrap();
    let validate = ["run", "--validate", "--config", path.to_str().unwrap()];
    assert_eq!(result(&[&validate[..], &["--dry-run"]].concat(), ""), "");
    let live = ebbtide(&validate, "");
    assert_eq!(live.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&live.stderr).contains("a/g has no `provider`"));
}

#[test]
fn as_a_kubectl_plugin_its_help_names_what_the_user_typed() {
    use std::os::unix::process::CommandExt;

    let mut plugin = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
    let help = plugin.arg0("/bin/kubectl-ebbtide").args(["nodes", "list", "--help"]).output().unwrap().stdout;
    assert!(String::from_utf8(help).unwrap().contains("Usage: kubectl ebbtide nodes list"));
    assert!(result(&["nodes", "list", "--help"], "").contains("Usage: ebbtide nodes list"));
}
