//! The chart grants what the config needs, and no more.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::tools::*;

/// Each as `namespace: verb resource name`, with `*` for the whole cluster or for any name.
async fn rights(is_dry_run: bool, config: &str) -> BTreeSet<String> {
    let values = json!({"dryRun": is_dry_run, "config": config, "rbac": {"machineTemplates": ["awsmachinetemplates"]}});
    let words = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap_or(vec!["*".into()]) };
    let mut rights = BTreeSet::new();
    for role in render(values).await {
        let namespace = role["metadata"]["namespace"].as_str().unwrap_or("*");
        for rule in items(&role["rules"]) {
            for (verb, resource) in pairs(&words(&rule["verbs"]), &words(&rule["resources"])) {
                let names = words(&rule["resourceNames"]);
                rights.extend(names.iter().map(|name| format!("{namespace}: {verb} {resource} {name}")));
            }
        }
    }
    rights
}

fn pairs(left: &[String], right: &[String]) -> Vec<(String, String)> {
    left.iter().flat_map(|a| right.iter().map(|b| (a.clone(), b.clone()))).collect()
}

fn is_a_read(right: &str) -> bool {
    matches!(right.split(' ').nth(1), Some("get" | "list" | "watch"))
}

#[tokio::test]
async fn a_provider_adds_only_its_own_rights_and_a_dry_run_only_reads() {
    if !are_installed(&["helm"]) {
        return;
    }
    let example = |name: &str| read(&format!("config/providers/{name}.yaml"));
    let one_group = |provider: &str| {
        format!("{{providers: {{p: {provider}}}, pools: [{{name: a, groups: [{{name: g, provider: p}}]}}]}}")
    };
    let common = rights(false, "pools: [{name: a}]").await;
    let cluster_api = "
        default: delete machines *, default: get awsmachinetemplates *, default: get machinedeployments *,
        default: get machines *, default: get machinesets *, default: list machinedeployments *,
        default: list machines *, default: list machinesets *, default: patch machinedeployments batch-large,
        default: patch machinedeployments batch-medium, default: patch machines *,
        default: patch machinesets batch-large, default: patch machinesets batch-medium,
        default: watch machinedeployments *, default: watch machines *, default: watch machinesets *";
    for (config, expected) in [
        (example("cluster-api"), cluster_api),
        (example("proxmox"), "kube-system: get secrets talos-worker"),
        (example("hetzner"), "kube-system: get secrets hcloud, kube-system: get secrets talos-worker"),
        (example("aws-asg"), ""),
        (example("webhook"), ""),
        // Its resource is in another cluster.
        (example("desired-state"), ""),
        (one_group("{kind: cluster-api, namespace: default, kubeconfig: /elsewhere}"), ""),
        (
            one_group("{kind: desired-state, namespace: vms, name: b}"),
            "vms: get vmrayclusters b, vms: patch vmrayclusters b",
        ),
        (one_group("{kind: desired-state, name: b, plural: fleets}"), "*: get fleets b, *: patch fleets b"),
        ("{providers: {unused: {kind: cluster-api, namespace: default}}, pools: [{name: a}]}".into(), ""),
        ("pools: [{name: a}, {name: b, drain: {force: true}}]".into(), "*: delete pods *"),
        ("pools: [{name: a, provisioning_requests: true}]".into(), "*: patch provisioningrequests/status *"),
    ] {
        let live = rights(false, &config).await;
        let added: Vec<_> = live.difference(&common).collect();
        assert_eq!(added, expected.split_terminator(',').map(str::trim).collect::<Vec<_>>(), "{config}");
        let dry_run = rights(true, &config).await;
        assert!(dry_run.iter().all(|right| is_a_read(right)) && dry_run.is_subset(&live), "{dry_run:?}");
        assert!(added.iter().all(|right| !is_a_read(right) || dry_run.contains(*right)), "{dry_run:?}");
    }
    let unmarked = "scale_up: {steer: false}, scale_down: {deletion_costs: false, lone_replicas: keep}";
    let unsteered = rights(false, &format!("pools: [{{name: a, {unmarked}}}]")).await;
    assert_eq!(common.difference(&unsteered).collect::<Vec<_>>(), ["*: patch pods/status *"]);
}
