//! Saved clusters, each in a folder with its config and an `expected.yaml` that says what is right, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

/// A field that is null may have any value.
#[derive(Deserialize)]
struct Expected {
    now: String,
    add: Option<BTreeMap<String, u64>>,
    at_most_added: Option<u64>,
    remove: Option<Nodes>,
    reclaim: Option<usize>,
    unplaced: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Nodes {
    Count(usize),
    Named(Vec<String>),
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_yaml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn plan(folder: &Path, now: &str) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_ebbtide"))
        .args(["plan", "--config", "config.yaml", "--from", "state.yaml", "--now", now, "-o", "json"])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{folder:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn check(folder: &Path) {
    let expected: Expected = read(&folder.join("expected.yaml"));
    let plan = plan(folder, &expected.now);
    let pool = &plan["pools"][0];
    let nodes = |list: &str| BTreeSet::from_iter(items(&pool[list]).map(|entry| entry["node"].as_str().unwrap()));

    let mut added = BTreeMap::new();
    for add in items(&pool["add"]) {
        *added.entry(add["group"].as_str().unwrap().to_owned()).or_default() += add["count"].as_u64().unwrap();
    }
    assert!(expected.at_most_added.is_none_or(|most| added.values().sum::<u64>() <= most), "{folder:?}: {added:?}");
    assert!(expected.add.is_none_or(|add| add == added), "{folder:?} adds {added:?}");
    match expected.remove {
        Some(Nodes::Count(count)) => assert_eq!(nodes("remove").len(), count, "{folder:?}"),
        Some(Nodes::Named(names)) => assert_eq!(Vec::from_iter(nodes("remove")), names, "{folder:?}"),
        None => {}
    }
    assert!(expected.reclaim.is_none_or(|count| count == nodes("reclaim").len()), "{folder:?}: {}", pool["reclaim"]);
    assert!(expected.unplaced.is_none_or(|count| count == items(&plan["unplaced"]).count()), "{folder:?}: {plan}");

    let state: Value = read(&folder.join("state.yaml"));
    let all = items(&state["items"]).filter(|item| item["kind"] == "Node");
    let all: BTreeSet<_> = all.map(|node| node["metadata"]["name"].as_str().unwrap()).collect();
    let explained = BTreeSet::from_iter(["remove", "reclaim", "keep"].into_iter().flat_map(nodes));
    assert_eq!(explained, all, "{folder:?}: every node has a reason");
}

fn check_all(set: &str) -> usize {
    let folders = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/offline/saved").join(set));
    folders.unwrap().map(|entry| check(&entry.unwrap().path())).count()
}

#[test]
fn each_saved_case_gets_its_plan() {
    assert_eq!(check_all("cases"), 28);
}

#[test]
fn no_saved_cluster_is_harmed() {
    assert_eq!(check_all("harm"), 11);
}
