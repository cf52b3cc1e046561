//! The webhook provider with a catalogue, against the example server and the example catalogue that we ship.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Labels, Resources};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::conformance;
use super::platform::{Subject, assert_has, launch, write};
use super::webhook::{Webhook, example_catalogue};

const SMALL: &str = "small/hall-a/on-demand";

fn eager(webhook: &Webhook) -> Subject<'_> {
    Subject::with(webhook, "g", json!({"refresh": "0s", "catalogue_refresh": "0s"}))
}

/// Serves the example catalogue with one value changed.
fn serve_with(webhook: &Webhook, pointer: &str, value: Value) {
    let mut catalogue = example_catalogue();
    *catalogue.pointer_mut(pointer).unwrap() = value;
    write(webhook.folder.path(), "catalogue", &catalogue.to_string());
}

#[tokio::test]
async fn the_webhook_provider_conforms_with_a_catalogue() {
    let Some(webhook) = Webhook::with_catalogue(TempDir::new().unwrap(), &[]).await else { return };
    conformance::run(&webhook).await;
}

#[tokio::test]
async fn the_catalogue_is_read_whole_and_the_hook_gets_the_offering() {
    let folder = TempDir::new().unwrap();
    let hook = write(folder.path(), "hook", "#!/bin/sh\ncat > \"$1-$2-$3\"\n");
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    let Some(webhook) = Webhook::with_catalogue(folder, &["--hook", "./hook"]).await else { return };
    let subject = eager(&webhook);
    let catalogue = subject.list().await.unwrap().catalogue.clone().unwrap();
    let small = catalogue.entry(SMALL).unwrap();
    assert_eq!((small.price(), &small.template.allocatable), (Some(0.02), &Resources::new(1900, 3300 << 20, 110)));
    assert!(small.is_available && !catalogue.entry("large/hall-a/spot").unwrap().is_available);
    let leased = &catalogue.commitments[0];
    assert_eq!((leased.name.as_str(), leased.count, leased.marginal_share), ("leased", Some(2), 0.0));
    assert_eq!(
        leased.covers.as_ref().unwrap().equalities(),
        Labels::from_iter([("node.kubernetes.io/instance-type", "gpu")])
    );

    subject.order(&launch("t", 1, &["gpu/hall-b/on-demand"])).await.unwrap();
    let request: Value =
        serde_json::from_slice(&fs::read(webhook.folder.path().join("create-g-t-0")).unwrap()).unwrap();
    let expected = json!({
        "owner": "ebbtide",
        "pool": "pool",
        "offering": {"instance_type": "gpu", "zone": "hall-b", "capacity_type": "on-demand"},
        "labels": {
            "worker-type": "burst", "example.com/gpu": "l4", "karpenter.sh/capacity-type": "on-demand",
            "node.kubernetes.io/instance-type": "gpu", "topology.kubernetes.io/zone": "hall-b",
        },
        "taints": [
            {"key": "spot", "value": "true", "effect": "NoSchedule"},
            {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"},
        ],
    });
    assert_eq!(request, expected);
    assert_eq!(subject.problems().await, "");
    serve_with(&webhook, "/offerings/3/instance_type", json!("newer-gpu"));
    assert_has(&subject.problems().await, "lists t-0 with no offering of its catalogue");
}

#[tokio::test]
async fn a_faulty_catalogue_is_named_and_the_last_good_one_stays() {
    let Some(webhook) = Webhook::with_catalogue(TempDir::new().unwrap(), &[]).await else { return };
    let subject = eager(&webhook);
    let good = subject.list().await.unwrap();
    let unpriced = json!([{"instance_type": "a", "zone": "b", "allocatable": {"cpu": 1, "memory": "1Gi"}}]);
    for (pointer, value, problem) in [
        ("/offerings", json!([]), "it has no offerings"),
        ("/offerings", unpriced, "no offering has a price"),
        ("/offerings/1/zone", json!("hall-a"), "lists small/hall-a/on-demand twice"),
        ("/offerings/0/zone", json!("hall a"), "which no node can have"),
        ("/offerings/0/allocatable", json!({"cpu": 2}), "needs cpu and memory"),
        ("/commitments/0/count", Value::Null, "the commitment leased needs"),
    ] {
        serve_with(&webhook, pointer, value);
        assert_has(&subject.restarted().list().await.unwrap_err().to_string(), problem);
        assert!(Arc::ptr_eq(&good, &subject.list().await.unwrap()));
    }

    serve_with(&webhook, "/offerings/0/price", json!(0));
    assert!(matches!(subject.order(&launch("t", 1, &[SMALL])).await, Err(ProviderError::SoldOut(_))));
    assert_eq!(subject.list().await.unwrap().machines, []);
    assert_has(&subject.problems().await, "no price for small/hall-a/on-demand");
}
