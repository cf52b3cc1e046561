//! NodeMigrations in a saved cluster, as the commands show them.

use serde_json::{Value, json};

use super::commands::{ebbtide, result};

const CONFIG: &str = "pools: [{name: batch, max_nodes: 9, migration: {rate: 2}, groups: [{name: std}]}]";

/// Four nodes that one pod each fills. Only `n4` has the new kernel.
fn cluster(migrations: &[Value]) -> String {
    let kernels = ["5.15.0-1034-aws", "5.4.0-1100-aws", "5.15.0-999-aws", "6.1.94-99.176.amzn2023.x86_64"];
    let objects = (1..).zip(kernels).flat_map(|(number, kernel)| {
        let (name, labels) = (format!("n{number}"), json!({"clusterman.com/pool": "batch", "ebbtide.dev/group": "std"}));
        let node = json!({
            "kind": "Node",
            "metadata": {"name": name, "labels": labels, "creationTimestamp": format!("2020-01-0{}T00:00:00Z", 5 - number)},
            "status": {
                "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}, "nodeInfo": {"kernelVersion": kernel},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        let pod = json!({
            "kind": "Pod",
            "metadata": {"name": format!("web-{number}"), "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": true}]},
            "spec": {"nodeName": name, "containers": [{"resources": {"requests": {"cpu": "3", "memory": "1Gi"}}}]},
            "status": {"phase": "Running"},
        });
        [node, pod]
    });
    json!({"kind": "List", "items": Value::from_iter(objects.chain(migrations.iter().cloned()))}).to_string()
}

fn migration(name: &str, labels: Value, change: impl FnOnce(&mut Value)) -> Value {
    let mut spec =
        json!({"cluster": "a", "pool": "batch", "condition": {"trait": "kernel", "operator": "ge", "target": 6.1}});
    change(&mut spec);
    json!({"apiVersion": "clusterman.yelp.com/v1", "kind": "NodeMigration", "metadata": {"name": name, "labels": labels}, "spec": spec})
}

fn with_config<T>(args: &[&str], run: impl FnOnce(&[&str]) -> T) -> T {
    let config = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    std::fs::write(&config, CONFIG).unwrap();
    run(&[args, &["--from", "-", "--config", config.path().to_str().unwrap()]].concat())
}

#[test]
fn malformed_objects_hide_no_other_and_missing_labels_have_defaults() {
    let status = |status: &str| json!({"clusterman.yelp.com/migration_status": status});
    let input = cluster(&[
        migration("a-no-target", status("pending"), |spec| spec["condition"]["target"] = Value::Null),
        migration("b-bad-selector", status("pending"), |spec| spec["label_selectors"] = json!(["a in ("])),
        migration("c-selector-as-text", status("pending"), |spec| spec["label_selectors"] = json!("zone=a")),
        migration("d-no-condition", status("inprogress"), |spec| spec["condition"] = json!(7)),
        migration("e-unknown-status", status("paused"), |_| {}),
        migration("f-done", status("completed"), |_| {}),
        migration("g-good", json!({}), |_| {}),
        migration("h-next", json!({"clusterman.yelp.com/attempts": "2"}), |_| {}),
    ]);
    let plan: Value = serde_json::from_str(&with_config(&["plan", "-o", "json"], |args| result(args, &input))).unwrap();
    let summary = |it: &Value| {
        format!("{:.1} {} {}", it["name"].as_str().unwrap(), it["status"].as_str().unwrap(), it["attempts"])
    };
    let found: Vec<_> = plan["migrations"].as_array().unwrap().iter().map(summary).collect();
    assert_eq!(found, ["d skipped 0", "a skipped 0", "b skipped 0", "c skipped 0", "g inprogress 0", "h pending 2"]);

    let pool = &plan["pools"][0];
    assert_eq!(pool["add"], json!([{"group": "std", "count": 2, "reason": "migration"}]));
    let removals = pool["remove"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["node"], it["reason"], it["waits_for_replacement"]]));
    assert_eq!(Value::from_iter(removals), json!([["n2", "migration", true], ["n3", "migration", true]]));
    let table = with_config(&["plan"], |args| result(args, &input));
    assert!(table.contains("g-good") && table.contains("kernel ge 6.1") && table.contains("0/3"), "{table}");
    let why = with_config(&["explain", "node", "n1"], |args| result(args, &input));
    assert!(why.contains("queued") && why.contains("to be replaced for g-good"), "{why}");
}

#[test]
fn a_dry_run_names_the_nodes_in_their_order() {
    let start = |words: &str| {
        let args: Vec<_> = ["migrate", "start"].into_iter().chain(words.split(' ')).collect();
        let output = with_config(&args, |args| ebbtide(args, &cluster(&[])));
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (words, code, said) in [
        ("kernel ge 6.1 --dry-run", 0, "It would replace 3 nodes: n3, n2, n1. Nothing was changed."),
        ("kernel ge 5.15.0-1000 --dry-run", 0, "2 nodes: n3, n2."),
        ("kernel ge 5.4 --dry-run", 0, "It would replace no node"),
        ("kubelet ge 1.30 --dry-run", 0, "does not report the trait"),
        ("kernel ge 6.1 --dry-run -l zone=a", 0, "It would replace no node"),
        ("label:ebbtide.dev/group eq next --dry-run", 0, "It would end as failed: no group"),
        ("kernel ge 6.1", 2, "need --dry-run"),
        ("kernel ge 6.1 --dry-run --pool web", 2, "name one of batch"),
        ("kernel ge new --dry-run", 2, "not a version"),
        ("kernel ge 6.1 --dry-run --name A/b", 2, "cannot name an object"),
    ] {
        let (exit, text) = start(words);
        assert!(exit == code && text.contains(said), "{words}: {exit} {text}");
    }
}
