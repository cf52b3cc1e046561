//! Patches a machine's name, labels and taints into the `worker.yaml` of `talosctl`.
//!
//! Talos refuses a setting that stands both in the main document and in one of the newer, separate ones. So each goes
//! into the newer document where the file has it.

use ebbtide_model::provider::{NewMachine, ProviderError};
use serde::Deserialize;
use serde_yaml::{Mapping, Value};

use super::user_data::kubelet_labels;

pub fn patch(worker: &str, machine: &NewMachine) -> Result<String, ProviderError> {
    let mut documents = parse(worker)?;
    let of_kind = |kind: &str| documents.iter().position(|document| document["kind"] == kind);
    let (hostname, node) = (of_kind("HostnameConfig"), of_kind("KubeNodeConfig"));
    let main = documents.iter().position(|document| document["machine"].is_mapping());
    let main = main.ok_or_else(|| refused("has no `machine`; use the worker.yaml of `talosctl gen config`"))?;
    if documents[main]["machine"]["type"] != "worker" {
        return Err(refused("is not of `type: worker`; use the worker.yaml of `talosctl gen config`"));
    }

    let name = match hostname {
        Some(index) => map_at(&mut documents[index], &[])?,
        None => map_at(&mut documents[main], &["machine", "network"])?,
    };
    name.remove("auto");
    name.insert("hostname".into(), machine.name.as_str().into());

    let (index, path): (_, &[&str]) = node.map_or((main, &["machine", "nodeLabels"]), |index| (index, &["labels"]));
    let labels = map_at(&mut documents[index], path)?;
    for (key, value) in kubelet_labels(&machine.labels).iter() {
        labels.insert(key.as_str().into(), value.as_str().into());
    }

    for taint in &machine.taints {
        if let Some(index) = node {
            let value = format!("{}:{}", taint.value, taint.effect);
            map_at(&mut documents[index], &["taints"])?.insert(taint.key.as_str().into(), value.into());
        } else {
            // A worker may not taint its Node once that exists, so `machine.nodeTaints` would be refused.
            let kubelet = map_at(&mut documents[main], &["machine", "kubelet", "extraConfig"])?;
            let taints = kubelet.entry("registerWithTaints".into()).or_insert_with(|| Value::Sequence(Vec::new()));
            let taints =
                taints.as_sequence_mut().ok_or_else(|| refused("has a `registerWithTaints` that is no list"))?;
            taints.retain(|it| it["key"] != *taint.key || it["effect"] != taint.effect.to_string());
            taints.extend(serde_yaml::to_value(taint));
        }
    }

    documents.iter_mut().for_each(restore_file_modes);
    let written: Result<Vec<String>, _> = documents.iter().map(serde_yaml::to_string).collect();
    Ok(written.map_err(|_| refused("cannot be written back as YAML"))?.join("---\n"))
}

fn parse(worker: &str) -> Result<Vec<Value>, ProviderError> {
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(worker) {
        // The error's own text may quote the file, which holds the cluster's secrets.
        let document = Value::deserialize(document)
            .map_err(|error| refused(&format!("is not YAML at line {}", error.location().map_or(1, |at| at.line()))))?;
        documents.extend(Some(document).filter(|document| !document.is_null()));
    }
    Ok(documents)
}

/// Talos reads `0644` as an octal number. Our parser reads it as text, and would write it back in quotes.
fn restore_file_modes(document: &mut Value) {
    let restore = |mode: &mut Value| {
        let octal = mode.as_str().and_then(|text| u32::from_str_radix(text.strip_prefix('0')?, 8).ok());
        if let Some(number) = octal {
            *mode = number.into();
        }
    };
    if document["kind"] == "EtcFileConfig" {
        document.get_mut("mode").into_iter().for_each(restore);
    }
    let files = document.get_mut("machine").and_then(|machine| machine.get_mut("files")?.as_sequence_mut());
    files.into_iter().flatten().filter_map(|file| file.get_mut("permissions")).for_each(restore);
}

/// Makes the maps on the way that are missing.
fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Mapping, ProviderError> {
    if value.is_null() {
        *value = Mapping::new().into();
    }
    let map =
        value.as_mapping_mut().ok_or_else(|| refused("has a value where a map belongs; run `talosctl validate`"))?;
    match path {
        [] => Ok(map),
        [key, rest @ ..] => map_at(map.entry((*key).into()).or_insert(Value::Null), rest),
    }
}

fn refused(problem: &str) -> ProviderError {
    ProviderError::Refused(format!("the Talos config {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::providers::shared::user_data::sample;

    fn assert_patched(worker: &str, expected: &str) {
        assert_eq!(parse(&patch(worker, &sample()).unwrap()).unwrap(), parse(expected).unwrap());
    }

    #[test]
    fn a_single_document_gets_everything_and_keeps_what_it_had() {
        assert_patched(
            "machine: {type: worker, network: {}, nodeLabels: {rack: a}, kubelet: {image: k}}\ncluster: {id: x}\n---\n",
            "machine:
               type: worker
               network: {hostname: sample}
               nodeLabels: {rack: a, worker-type: burst}
               kubelet: {image: k, extraConfig: {registerWithTaints: [{key: sample, value: 'true', effect: NoSchedule}]}}
             \ncluster: {id: x}",
        );
    }

    #[test]
    fn the_newer_documents_take_what_belongs_to_them() {
        assert_patched(
            "machine: {type: worker}\n---\n{kind: HostnameConfig, auto: stable}\n---\nkind: KubeNodeConfig\n---\nkind: Other",
            "machine: {type: worker}\n---\n{kind: HostnameConfig, hostname: sample}\n---
             {kind: KubeNodeConfig, labels: {worker-type: burst}, taints: {sample: 'true:NoSchedule'}}\n---\nkind: Other",
        );
    }

    #[test]
    fn a_file_mode_stays_a_number_in_either_octal_form() {
        let worker = "machine: {type: worker, files: [{permissions: 0644, content: '0644'}, {permissions: 0o600}]}";
        let files = &parse(&patch(worker, &sample()).unwrap()).unwrap()[0]["machine"]["files"];
        assert_eq!(*files, parse("[{permissions: 420, content: '0644'}, {permissions: 384}]").unwrap()[0]);
    }

    #[test]
    fn a_control_plane_config_and_a_broken_one_are_refused_unquoted() {
        for worker in
            ["machine: {type: controlplane, token: hunter2}", "hunter2: 1\nhunter2: 2", "hunter2", "a: [hunter2"]
        {
            assert!(!patch(worker, &sample()).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
