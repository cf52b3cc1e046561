//! The user data of Bottlerocket: one TOML document of settings.

use std::collections::BTreeMap;

use ebbtide_model::config::provider::{Ec2Config, Ec2ControlPlane};
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Labels, Taint};
use serde_json::{Value, json};

use super::nodeadm::{quantities, without_blanks};

/// Our settings win where the user's set the same.
pub fn user_data(
    config: &Ec2Config,
    plane: &Ec2ControlPlane,
    labels: &Labels,
    taints: &[Taint],
    own: &str,
) -> Result<String, ProviderError> {
    // The error's own text may quote the document, which may hold a secret.
    let mut document: Value = basic_toml::from_str(own).map_err(|error| {
        let line = error.line_col().map_or(1, |(line, _)| line + 1);
        ProviderError::Refused(format!("Bottlerocket's user data must be TOML, and line {line} of yours is not"))
    })?;
    merge(&mut document, json!({"settings": settings(config, plane, labels, taints)}));
    let mut text = String::new();
    write_table(&[], &document, &mut text);
    Ok(text)
}

fn settings(config: &Ec2Config, plane: &Ec2ControlPlane, labels: &Labels, taints: &[Taint]) -> Value {
    let mut by_key = BTreeMap::<&str, Vec<String>>::new();
    for taint in taints {
        by_key.entry(taint.key.as_str()).or_default().push(format!("{}:{}", taint.value, taint.effect));
    }
    let mount = json!({
        "commands": [
            ["apiclient", "ephemeral-storage", "init"],
            ["apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"],
        ],
        "essential": true,
        "mode": "always",
    });
    let kubelet = &config.kubelet;
    without_blanks(json!({
        "bootstrap-commands": {"000-mount-instance-storage": config.use_instance_store.then_some(mount)},
        "kubernetes": {
            "cluster-name": config.cluster,
            "api-server": plane.url,
            "cluster-certificate": plane.certificate_authority,
            "cluster-dns-ip": kubelet.cluster_dns.first(),
            "max-pods": kubelet.max_pods,
            "kube-reserved": quantities(&kubelet.kube_reserved),
            "system-reserved": quantities(&kubelet.system_reserved),
            "eviction-hard": kubelet.eviction_hard,
            "node-labels": labels,
            "node-taints": by_key,
        },
    }))
}

fn merge(base: &mut Value, ours: Value) {
    match (base, ours) {
        (Value::Object(base), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, ours) => *base = ours,
    }
}

/// A table's own values must come before its subtables.
fn write_table(path: &[String], table: &Value, text: &mut String) {
    let (tables, values): (Vec<_>, Vec<_>) = table.as_object().into_iter().flatten().partition(|it| it.1.is_object());
    if !path.is_empty() && (tables.is_empty() || !values.is_empty()) {
        text.push_str(&format!("[{}]\n", path.join(".")));
    }
    for (name, value) in values {
        text.push_str(&format!("{} = {}\n", key(name), inline(value)));
    }
    for (name, table) in tables {
        write_table(&[path, &[key(name)]].concat(), table, text);
    }
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.to_owned() } else { inline(&name.into()) }
}

fn inline(value: &Value) -> String {
    match value {
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(inline)).join(", ")),
        Value::Object(table) => {
            let pairs = table.iter().map(|(name, value)| format!("{} = {}", key(name), inline(value)));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
        // TOML writes these as JSON does, but for one more character that it escapes.
        scalar => scalar.to_string().replace('\u{7f}', "\\u007f"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::nodeadm::tests::sample;
    use super::*;

    fn settings_with(own: &str) -> Result<Value, ProviderError> {
        let (config, plane, labels, taints) = sample();
        let text = user_data(&config, &plane, &labels, &taints, own)?;
        Ok(basic_toml::from_str::<Value>(&text).unwrap()["settings"].take())
    }

    #[test]
    fn our_settings_are_merged_into_the_users() {
        let own = r#"
            [settings]
            motd = "a \"b\"\n[c]"
            [settings.kubernetes]
            cluster-name = "other"
            node-labels.team = "x"
            [[settings.container-registry.mirrors]]
            registry = "docker.io"
            endpoint = ["https://mirror.example"]
        "#;
        let kubernetes = json!({
            "cluster-name": "prod", "api-server": "https://api.example", "cluster-certificate": "Q0E=",
            "max-pods": 110, "kube-reserved": {"cpu": "200m"},
            "node-labels": {"team": "x", "a.example/spot": "yes", "empty": ""},
            "node-taints": {"gpu": [":NoSchedule", "on:NoExecute"]},
        });
        let registry = json!({"mirrors": [{"registry": "docker.io", "endpoint": ["https://mirror.example"]}]});
        let merged = json!({"motd": "a \"b\"\n[c]", "kubernetes": kubernetes, "container-registry": registry});
        assert_eq!(settings_with(own), Ok(merged));
        assert_eq!(settings_with("").unwrap()["kubernetes"]["max-pods"], 110);
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_never_quoted() {
        let error = settings_with("[settings]\ntoken = hunter2\n").unwrap_err().to_string();
        assert!(error.contains("line 2 ") && !error.contains("hunter2"), "{error}");
    }
}
