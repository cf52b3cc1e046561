//! The example configs load, and wrong settings are refused with their key.

use std::path::Path;

use ebbtide_formats::config::load_config;
use ebbtide_model::config::provider::ProviderConfig;
use ebbtide_model::config::{Config, Group};
use serde_json::{Value, json};

use super::platform::assert_has;

fn example(kind: &str) -> Config {
    load_config(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("config/providers/{kind}.yaml"))).unwrap()
}

fn changed(kind: &str, key: &str, value: Value) -> Result<ProviderConfig, serde_json::Error> {
    let mut provider = json!(example(kind).providers.values().next());
    provider[key] = value;
    serde_json::from_value(provider)
}

#[test]
fn each_example_is_of_its_kind_and_sizes_its_groups() {
    for kind in ["cluster-api", "proxmox", "desired-state", "webhook", "hetzner"]
        .into_iter()
        .chain(cfg!(feature = "aws").then_some("aws-asg"))
    {
        let config = example(kind);
        for (_, _, group) in config.groups() {
            let provider = &config.providers[group.provider.as_ref().unwrap()];
            assert_eq!(
                (&json!(provider)["kind"], provider.validate().and(provider.validate_group(group))),
                (&json!(kind), Ok(()))
            );
        }
        let is_sized = |group: &Group| group.requirements.is_some() || !group.promised().allocatable.is_empty();
        assert!(config.groups().any(|(_, _, group)| is_sized(group)), "{kind}");
    }
}

#[test]
fn hetzner_has_no_default_owner_that_two_clusters_could_share() {
    let mut settings = json!(example("hetzner").providers["hetzner"]);
    settings.as_object_mut().unwrap().remove("owner");
    let error = serde_json::from_value::<ebbtide_model::config::provider::ProviderConfig>(settings).unwrap_err();
    assert!(error.to_string().contains("owner"), "{error}");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let addresses =
        |first, last| json!({"addresses": {"first": first, "last": last, "prefix": 24, "gateway": "192.0.2.1"}});
    for (kind, key, value, named) in [
        ("cluster-api", "namespace", json!("../x"), "namespace"),
        ("cluster-api", "server", json!("https://capi.example"), "server"),
        ("webhook", "url", json!("http://machines.example"), "url"),
        ("webhook", "url", json!("https://user:password@machines.example"), "url"),
        ("webhook", "token", json!(null), "url"),
        ("desired-state", "fields", json!({"desired": "status.workers"}), "fields.desired"),
        ("hetzner", "url", json!("http://api.example/v1"), "url"),
        ("hetzner", "join", json!({}), "join"),
        ("hetzner", "image", json!(""), "image"),
        ("hetzner", "network", json!(" "), "network"),
        ("hetzner", "server_labels", json!({"ebbtide.dev/owner": "other"}), "server_labels"),
        ("hetzner", "server_labels", json!({"role": "a b"}), "server_labels"),
        ("proxmox", "vmids", json!({"first": 100, "last": 9999}), "vmids"),
        ("proxmox", "vmids", json!({"first": 5099, "last": 5000}), "vmids"),
        ("proxmox", "storage", json!("tank"), "storage"),
        ("proxmox", "join", json!({}), "join"),
        ("proxmox", "network", json!({"bridge": "vmbr0,trunks=1"}), "network.bridge"),
        ("proxmox", "network", addresses("192.0.2.1", "192.0.2.9"), "network.addresses"),
        ("proxmox", "network", addresses("192.0.2.9", "192.0.3.9"), "network.addresses"),
    ] {
        assert_eq!(changed(kind, key, value).unwrap().validate().unwrap_err().key, named);
    }
}

#[test]
fn a_secret_in_the_config_is_refused_and_not_repeated() {
    let error = changed("webhook", "token", json!("hunter2")).unwrap_err().to_string();
    assert!(!error.contains("hunter2"));
    assert_has(&error, "{file: PATH}");
    assert!(changed("webhook", "token", json!({"file": "a", "env": "B"})).is_err());
}
