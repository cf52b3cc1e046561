//! The user data of Amazon Linux 2023: MIME parts, one of which is a NodeConfig for `nodeadm`.

use std::collections::BTreeMap;

use ebbtide_model::config::provider::{Ec2Config, Ec2ControlPlane};
use ebbtide_model::{CPU, Labels, Name, Taint};
use serde_json::{Value, json};

const NODE_CONFIG: &str = "application/node.eks.aws";

/// Our part comes last, so that it wins where the user's NodeConfig sets the same.
pub fn user_data(config: &Ec2Config, plane: &Ec2ControlPlane, labels: &Labels, taints: &[Taint], own: &str) -> String {
    // JSON is YAML in which no text can turn into a number or a boolean, and on one line it can end no part.
    let ours = format!("Content-Type: {NODE_CONFIG}\n\n{}", node_config(config, plane, labels, taints));
    // nodeadm takes the line end of the first boundary for that of all.
    let own = own.replace("\r\n", "\n");
    let own = own.trim();
    if let Some(boundary) = boundary(own) {
        let open = own.rfind(&format!("\n--{boundary}--")).map_or(own, |end| &own[..end]);
        return format!("{open}\n--{boundary}\n{ours}\n--{boundary}--\n");
    }
    let mut boundary = "ebbtide".to_owned();
    while own.contains(&boundary) {
        boundary.push('+');
    }
    let first = if own.is_empty() { String::new() } else { format!("--{boundary}\n{}\n\n", as_part(own)) };
    let head = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"");
    format!("{head}\n\n{first}--{boundary}\n{ours}\n--{boundary}--\n")
}

fn has_headers(text: &str) -> bool {
    let first = text.split(':').next().unwrap_or_default();
    ["mime-version", "content-type"].iter().any(|name| first.eq_ignore_ascii_case(name))
}

/// `None` unless the text is a multipart message.
fn boundary(text: &str) -> Option<&str> {
    let headers = text.split("\n\n").next().filter(|it| has_headers(it))?;
    let rest = &headers[headers.to_ascii_lowercase().find("boundary=")? + "boundary=".len()..];
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(|c: char| c == ';' || c.is_whitespace()).next(),
    }
}

fn as_part(text: &str) -> String {
    let is_node_config = || serde_yaml::from_str::<Value>(text).is_ok_and(|it| it["kind"] == "NodeConfig");
    let kind = match text {
        _ if has_headers(text) => return text.to_owned(),
        _ if text.starts_with("#cloud-config") => "text/cloud-config",
        _ if is_node_config() => NODE_CONFIG,
        _ => "text/x-shellscript",
    };
    format!("Content-Type: {kind}\n\n{text}")
}

fn node_config(config: &Ec2Config, plane: &Ec2ControlPlane, labels: &Labels, taints: &[Taint]) -> Value {
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let flags = Vec::from_iter((!labels.is_empty()).then(|| format!("--node-labels={}", labels.join(","))));
    let kubelet = &config.kubelet;
    without_blanks(json!({
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": config.cluster,
                "apiServerEndpoint": plane.url,
                "certificateAuthority": plane.certificate_authority,
                "cidr": plane.service_cidr,
            },
            "instance": {"localStorage": {"strategy": config.use_instance_store.then_some("RAID0")}},
            "kubelet": {
                "flags": flags,
                "config": {
                    "registerWithTaints": taints,
                    "maxPods": kubelet.max_pods,
                    "podsPerCore": kubelet.pods_per_core,
                    "kubeReserved": quantities(&kubelet.kube_reserved),
                    "systemReserved": quantities(&kubelet.system_reserved),
                    "evictionHard": kubelet.eviction_hard,
                    "clusterDNS": kubelet.cluster_dns,
                },
            },
        },
    }))
}

pub fn quantities(amounts: &BTreeMap<Name, i64>) -> BTreeMap<&str, String> {
    let written = |name: &Name, amount: i64| if name == CPU { format!("{amount}m") } else { amount.to_string() };
    amounts.iter().map(|(name, amount)| (name.as_str(), written(name, *amount))).collect()
}

/// A null or an empty list would wipe out the image's default, or the user's own setting.
pub fn without_blanks(value: Value) -> Value {
    let Value::Object(map) = value else { return value };
    let is_blank = |it: &Value| it.is_null() || *it == json!([]) || *it == json!({});
    map.into_iter().map(|(key, value)| (key, without_blanks(value))).filter(|(_, value)| !is_blank(value)).collect()
}

#[cfg(test)]
pub mod tests {
    use ebbtide_model::Effect;

    use super::*;

    pub fn sample() -> (Ec2Config, Ec2ControlPlane, Labels, Vec<Taint>) {
        let plane = json!({
            "url": "https://api.example", "certificate_authority": "Q0E=", "service_cidr": "10.100.0.0/16",
            "version": "1.34",
        });
        let kubelet = json!({"max_pods": 110, "kube_reserved": {"cpu": "0.2"}});
        let config = json!({"region": "eu-west-1", "cluster": "prod", "kubelet": kubelet});
        let labels = Labels::from_iter([("a.example/spot", "yes"), ("empty", "")]);
        let taints = vec![Taint::new("gpu", "", Effect::NoSchedule), Taint::new("gpu", "on", Effect::NoExecute)];
        (serde_json::from_value(config).unwrap(), serde_json::from_value(plane).unwrap(), labels, taints)
    }

    /// The type and the content of each.
    fn parts(own: &str) -> Vec<(String, String)> {
        let (config, plane, labels, taints) = sample();
        let message = user_data(&config, &plane, &labels, &taints, own);
        let delimiter = format!("\n--{}", boundary(&message).unwrap());
        let (between, last) = (format!("{delimiter}\n"), format!("{delimiter}--\n"));
        let parts = message.strip_suffix(&last).unwrap().split(&between).skip(1);
        let parts = parts.map(|part| part.strip_prefix("Content-Type: ").unwrap().split_once("\n\n").unwrap());
        parts.map(|(kind, content)| (kind.to_owned(), content.trim().to_owned())).collect()
    }

    #[test]
    fn the_node_config_holds_what_is_set_and_nothing_else() {
        let [(kind, content)] = <[_; 1]>::try_from(parts("")).unwrap();
        let spec = &serde_yaml::from_str::<Value>(&content).unwrap()["spec"];
        assert_eq!((kind.as_str(), &spec["cluster"]["cidr"]), (NODE_CONFIG, &json!("10.100.0.0/16")));
        let taints = json!([
            {"key": "gpu", "value": "", "effect": "NoSchedule"},
            {"key": "gpu", "value": "on", "effect": "NoExecute"},
        ]);
        let config = json!({"maxPods": 110, "kubeReserved": {"cpu": "200m"}, "registerWithTaints": taints});
        assert_eq!(spec["kubelet"], json!({"flags": ["--node-labels=a.example/spot=yes,empty="], "config": config}));
        assert_eq!(spec.get("instance"), None);
    }

    #[test]
    fn the_users_text_comes_first_as_it_is_in_any_form() {
        let script = "#!/bin/bash\n--ebbtide\necho ${#DISKS[@]} {{ boundary=x }}";
        let multipart = |parameter: &str, end: &str| {
            format!(
                "\nMIME-Version: 1.0\nContent-Type: multipart/mixed; {parameter}\n\n--//\n\
                 Content-Type: text/x-shellscript\n\n{script}\n{end}"
            )
        };
        for (own, kind, content) in [
            (script.to_owned(), "text/x-shellscript", script),
            (multipart("boundary=\"//\"", "\n--//--\n"), "text/x-shellscript", script),
            (multipart("Boundary=//", ""), "text/x-shellscript", script),
            (multipart("boundary=//", "\n--//--\n").replace('\n', "\r\n"), "text/x-shellscript", script),
            ("kind: NodeConfig\n".to_owned(), NODE_CONFIG, "kind: NodeConfig"),
            ("#cloud-config\nruncmd: []".to_owned(), "text/cloud-config", "#cloud-config\nruncmd: []"),
        ] {
            assert_eq!(parts(&own), [vec![(kind.to_owned(), content.to_owned())], parts("")].concat(), "{own}");
        }
    }
}
