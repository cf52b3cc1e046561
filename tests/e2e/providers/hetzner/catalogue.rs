//! What the project offers, how that changes, and what `check` says of it.

use std::sync::Arc;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Catalogue, Labels};
use serde_json::{Value, json};

use super::fixtures::{IPV4_PRICE, snapshot};
use super::project::READ_ONLY_TOKEN;
use super::{CX23, Hetzner};
use crate::providers::platform::{Platform, Subject, assert_has, launch, write};

/// A provider that reuses nothing.
fn eager(hetzner: &Hetzner, mut settings: Value) -> Subject<'_> {
    settings["refresh"] = "0s".into();
    settings["catalogue_refresh"] = "0s".into();
    Subject::with(hetzner, "g", settings)
}

async fn catalogue(subject: &Subject<'_>) -> Arc<Catalogue> {
    subject.list().await.unwrap().catalogue.clone().unwrap()
}

async fn is_available(hetzner: &Hetzner, settings: Value, offering: &str) -> bool {
    catalogue(&eager(hetzner, settings)).await.entry(offering).unwrap().is_available
}

#[tokio::test]
async fn an_offering_has_the_labels_of_its_node_and_the_price_of_its_address_too() {
    let hetzner = Hetzner::start().await;
    hetzner.project().largest_page = 4;
    let all = catalogue(&eager(&hetzner, json!({}))).await;
    assert_eq!(all.entries().len(), 20);
    let entry = all.entry("cax11/hel1-dc2/on-demand").unwrap();
    let labels = Labels::from_iter([
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "arm64"),
        ("node.kubernetes.io/instance-type", "cax11"),
        ("topology.kubernetes.io/region", "hel1"),
        ("topology.kubernetes.io/zone", "hel1-dc2"),
        ("instance.hetzner.cloud/provided-by", "cloud"),
        ("csi.hetzner.cloud/location", "hel1"),
        ("karpenter.sh/capacity-type", "on-demand"),
        ("ebbtide.dev/instance-family", "cax"),
        ("ebbtide.dev/instance-cpu", "2"),
        ("ebbtide.dev/instance-cpu-type", "shared"),
        ("ebbtide.dev/instance-memory", "4096"),
    ]);
    assert_eq!(entry.template.labels, labels);
    let room = &entry.template.allocatable;
    assert_eq!((room.cpu(), room.memory() >> 20, entry.template.volume_limits["csi.hetzner.cloud"]), (1900, 3297, 16));
    assert_eq!(all.entry(CX23).unwrap().price(), Some(0.006 + IPV4_PRICE));
    let private = catalogue(&eager(&hetzner, json!({"public_ipv4": false}))).await;
    assert_eq!(private.entry(CX23).unwrap().price(), Some(0.006));
}

#[tokio::test]
async fn what_cannot_be_ordered_is_not_available() {
    let hetzner = Hetzner::start().await;
    let (abroad, arm) = ("cpx22/ash-dc1/on-demand", "cax11/fsn1-dc14/on-demand");
    assert!(!is_available(&hetzner, json!({}), abroad).await, "the network does not reach it");
    assert!(is_available(&hetzner, json!({"network": null}), abroad).await);
    assert!(is_available(&hetzner, json!({"image": "ubuntu-24.04"}), arm).await);
    assert!(!is_available(&hetzner, json!({"image": "11"}), arm).await, "that image is for x86");

    hetzner.project().server_type("cx23")["locations"][0]["available"] = false.into();
    assert!(!is_available(&hetzner, json!({}), CX23).await);
    assert!(is_available(&hetzner, json!({"ignore_stock": true}), CX23).await);
    for (end, is_sold) in [("2999-01-01T00:00:00+00:00", true), ("2020-01-01T00:00:00+00:00", false)] {
        hetzner.project().server_type("cax11")["locations"][0]["deprecation"] = json!({"unavailable_after": end});
        assert_eq!(is_available(&hetzner, json!({}), arm).await, is_sold);
    }

    let mut large = snapshot(13, "x86");
    large["disk_size"] = 80.into();
    hetzner.project().images.push(large);
    assert!(!is_available(&hetzner, json!({}), "cx23/nbg1-dc3/on-demand").await, "its disk is too small");
    assert!(is_available(&hetzner, json!({}), "cx33/nbg1-dc3/on-demand").await);
}

#[tokio::test]
async fn the_catalogue_follows_the_api_outlives_a_failure_and_keeps_what_still_runs() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner, json!({"public_ipv4": false}));
    subject.order(&launch("a", 1, &[CX23])).await.unwrap();
    let first = catalogue(&subject).await;
    assert!(Arc::ptr_eq(&first, &catalogue(&subject).await));

    hetzner.project().server_type("cx23")["prices"][0]["price_hourly"]["net"] = "0.5".into();
    hetzner.project().faults.insert("GET server_types".into(), (500, "server_error", "oops".into()));
    assert!(Arc::ptr_eq(&first, &catalogue(&subject).await));
    hetzner.project().faults.clear();
    assert_eq!(catalogue(&subject).await.entry(CX23).unwrap().price(), Some(0.5));

    hetzner.project().server_types.retain(|it| it["name"] != "cx23");
    for subject in [&subject, &subject.restarted()] {
        let entry = catalogue(subject).await.entry(CX23).unwrap().clone();
        assert!(!entry.is_available && entry.price().is_some());
    }
}

#[tokio::test]
async fn nothing_is_bought_without_a_price() {
    let hetzner = Hetzner::start().await;
    let subject = eager(&hetzner, json!({}));
    for price in [json!("0.0000"), json!("-1"), json!("free"), json!("NaN"), Value::Null] {
        hetzner.project().server_type("cx23")["prices"][0]["price_hourly"]["net"] = price;
        assert_eq!(catalogue(&subject).await.entry(CX23).unwrap().price(), None);
        assert_has(&subject.order(&launch("a", 1, &[CX23])).await.unwrap_err().to_string(), "no price for cx23/");
    }
    assert_has(&subject.problems().await, "no price for cx23/fsn1-dc14/on-demand\n");
    assert_eq!(hetzner.gate().writes(), 0);

    hetzner.project().server_types.iter_mut().for_each(|it| it["prices"] = json!([]));
    assert_has(&subject.restarted().list().await.unwrap_err().to_string(), "no price for any server type");
    hetzner.project().server_types.clear();
    assert_has(&subject.restarted().list().await.unwrap_err().to_string(), "lists no server type");
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_checking_buys_nothing() {
    let hetzner = Hetzner::start().await;
    let file = |name: &str, text: &str| json!({"file": write(hetzner.folder.path(), name, text)});
    for (settings, problem) in [
        (json!({"token": file("wrong", "not-the-token-0123456789")}), "does not accept the token"),
        (json!({"image": "os=plan9"}), "correct `image`"),
        (json!({"image": "404"}), "correct `image`"),
        (json!({"network": "other"}), "correct `network`"),
        (json!({"firewalls": ["other"]}), "correct `firewalls`"),
    ] {
        let Err(ProviderError::Refused(text)) = eager(&hetzner, settings).list().await else { panic!("{problem}") };
        assert_has(&text, problem);
        assert!(!text.contains("not-the-token"));
    }

    assert_eq!(eager(&hetzner, json!({})).problems().await, "");
    for (settings, problem) in [
        (json!({"token": file("read-only", READ_ONLY_TOKEN)}), "Read & Write"),
        (json!({"ssh_keys": ["other"]}), "correct `ssh_keys`"),
        (json!({"ssh_keys": []}), "root password"),
        (json!({"join": {"cloud_init": file("long", &"#".repeat(33_000))}}), "32 KiB"),
        (json!({"join": {"cloud_init": file("odd", "{{ nothing }}")}}), "line 1 of the user data template"),
    ] {
        assert_has(&eager(&hetzner, settings).problems().await, problem);
    }
    assert!(hetzner.project().servers.is_empty());
}
