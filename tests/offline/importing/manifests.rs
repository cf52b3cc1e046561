//! Manifests in the forms that people keep them.

use serde_json::json;

use super::karpenter::{SAMPLE, import};
use super::{folder, run, yaml};

const TEMPLATE: &str = "kind: NodePool\nmetadata:\n  name: {{ .Values.name }}\n";
const DEFINITION: &str = "kind: CustomResourceDefinition\nspec: {names: {kind: NodePool}}\n";

#[test]
fn every_form_of_the_same_objects_gives_the_same_config() {
    let expected = import(SAMPLE).unwrap().written();
    let objects = Vec::from_iter(SAMPLE.split("---\n").map(yaml));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(SAMPLE.replace('\n', "\r\n").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        list.to_string(),
        serde_yaml::to_string(&list).unwrap(),
        format!("{:#}\n{:#}", objects[0], objects[1]),
        json!(objects).to_string(),
        SAMPLE.replace("---\n", ""),
        format!("```yaml\n{SAMPLE}```\n"),
        format!("{SAMPLE}--- # again\n\u{feff}{SAMPLE}---\nkind: Service\n"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(run(&["karpenter", "-"], &bytes).unwrap().written(), expected);
    }
}

#[test]
fn a_folder_gives_what_it_can_and_names_the_other_files() {
    let files = [
        ("a/pools.yml", SAMPLE),
        ("chart.yaml", TEMPLATE),
        ("crd.yaml", DEFINITION),
        ("odd.json", "{"),
        ("README.md", "{"),
    ];
    let root = folder(&files);
    let import_root = || run(&["karpenter", root.path().to_str().unwrap()], b"");
    let imported = import_root().unwrap();
    assert_eq!(imported.config.pools.len(), 1);
    assert!(
        ["chart.yaml", "crd.yaml", "odd.json"]
            .iter()
            .all(|name| imported.report.contains(&format!("{name} is not read")))
    );

    std::fs::write(root.path().join("b.yaml"), SAMPLE.replace("weight: 20", "weight: 30")).unwrap();
    assert!(import_root().unwrap_err().contains("pools.yml has another NodePool of this name"));
    std::fs::write(root.path().join("b.yaml"), "---\nkind: NodePool\nspec: [\n").unwrap();
    assert!(import_root().unwrap_err().contains("b.yaml:4"));
}

#[test]
fn input_that_holds_no_settings_is_refused_with_the_fix() {
    for (text, fix) in [
        (TEMPLATE, "helm template"),
        ("{{- if .Values.on }}\nkind: NodePool\n{{- end }}\n", "helm template"),
        (DEFINITION, "name the files with your own objects"),
        ("apiVersion: karpenter.sh/v1alpha5\nkind: Provisioner\n", "karpenter-convert"),
        ("apiVersion: hypershift.openshift.io/v1beta1\nkind: NodePool\n", "no NodePool"),
        ("", "no NodePool"),
    ] {
        let error = import(text).unwrap_err();
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn a_placeholder_is_reported_and_the_config_still_loads() {
    let text = (SAMPLE.replace("[eu-west-1a, eu-west-1b]", "[${ZONE}, <<OTHER_ZONE>>]"))
        .replace("values: [c, m]", "values: '{{ categories }}'")
        .replace("cpu: 200", "cpu: $MAX_CPU")
        .replace("role: node", "role: Node-${var.cluster}")
        .replace("hunter2", "${hunter2}");
    let imported = import(&text).unwrap();
    for placeholder in ["${ZONE}", "<<OTHER_ZONE>>", "{{ categories }}", "$MAX_CPU", "${var.cluster}"] {
        assert!(imported.report.contains(&format!("fill in {placeholder};")), "{}", imported.report);
    }
    for written in ["zone in (fill-in-zone,fill-in-other-zone)", "role: Node-fill-in-var-cluster", "\"${hunter2}\""] {
        assert!(imported.yaml.contains(written), "{}", imported.yaml);
    }
    assert_eq!(imported.written()["pools"][0]["max_resources"], yaml("memory: 800Gi"));
    assert!(imported.report.contains("to-do     spec.userData") && !imported.report.contains("hunter2"));
}
