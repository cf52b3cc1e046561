//! Generates the chart's copies of the config's schema, and checks that those in the repository are current.

use serde_json::{Map, Value, json};

use super::check;
use super::config::schema;

const BEGIN: &str = "  \"$defs\": {";

/// One line for each entry, so that a change to the config is a small change to the file.
fn lines(entries: &Map<String, Value>) -> String {
    let lines: Vec<_> = entries.iter().map(|(key, value)| format!("    {}: {value}", json!(key))).collect();
    lines.join(",\n")
}

/// Only what validates. Helm's releases disagree on `format`.
fn bare(schema: &Value) -> Value {
    let entry = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("$schema" | "$defs" | "title" | "description" | "default" | "format", _) => None,
        ("properties", Value::Object(all)) => {
            Some((key.clone(), all.iter().map(|(key, it)| (key, bare(it))).collect()))
        }
        _ => Some((key.clone(), bare(value))),
    };
    match schema {
        Value::Object(keywords) => keywords.iter().filter_map(entry).collect(),
        Value::Array(all) => all.iter().map(bare).collect(),
        other => other.clone(),
    }
}

/// The keys that a map, or each map of a list, may have, in the form that the template `ebbtide.checkKeys` walks. `*`
/// stands for any key, `kind=` holds the keys for each `kind`, and null is not looked into.
fn keys(schema: &Value, root: &Value) -> Value {
    let target = schema["$ref"].as_str().map(|pointer| root.pointer(&pointer[1..]).unwrap());
    if let Some(inner) = target.or(schema.get("items")) {
        return keys(inner, root);
    }
    if let Some(kinds) = schema["oneOf"].as_array().filter(|all| all[0].get("properties").is_some()) {
        let by_kind = kinds.iter().map(|it| (it["properties"]["kind"]["const"].as_str().unwrap(), keys(it, root)));
        return json!({"kind=": Value::from_iter(by_kind)});
    }
    if let Some(forms) = schema["anyOf"].as_array() {
        return forms.iter().map(|form| keys(form, root)).find(|keys| !keys.is_null()).unwrap_or_default();
    }
    match (schema["properties"].as_object(), &schema["additionalProperties"]) {
        (Some(known), Value::Bool(false)) => known.iter().map(|(key, it)| (key, keys(it, root))).collect(),
        (None, any @ Value::Object(_)) => match keys(any, root) {
            Value::Null => Value::Null,
            keys => json!({"*": keys}),
        },
        _ => Value::Null,
    }
}

#[test]
fn the_schema_of_the_values_holds_the_current_one_of_the_config() {
    let schema = schema();
    let named = schema["$defs"].as_object().unwrap().iter().map(|(name, it)| (name.clone(), bare(it)));
    let all = named.chain([("Config".into(), bare(&schema))]).collect();
    check("deploy/chart/values.schema.json", |saved| {
        format!("{}{BEGIN}\n{}\n  }}\n}}\n", saved.split(BEGIN).next().unwrap(), lines(&all))
    });
}

#[test]
fn the_charts_list_of_config_keys_is_current() {
    let schema = schema();
    check("deploy/chart/config-keys.json", |_| format!("{:#}\n", keys(&schema, &schema)));
}
