//! Generates the JSON schema and the key reference, and checks that the copies in the repository are current.

use std::fmt::Write;

use ebbtide_model::config::Config;
use serde_json::Value;

use super::check;

const BEGIN: &str =
    "<!-- The rest of this page is generated: UPDATE_DOCS=1 cargo test --workspace --lib reference -->\n";

struct Reference {
    schema: Value,
    page: String,
}

impl Reference {
    /// The schema that a reference, an option or a list stands for, and whether a list lay on the way.
    fn resolve<'a>(&'a self, schema: &'a Value) -> (&'a Value, bool) {
        let target = schema["$ref"].as_str().and_then(|pointer| self.schema.pointer(pointer.trim_start_matches('#')));
        let optional = schema["anyOf"].as_array().filter(|all| all.len() == 2 && all[1]["type"] == "null");
        match (target.or(optional.map(|all| &all[0])), schema.get("items")) {
            (Some(inner), _) if schema.get("properties").is_none() => self.resolve(inner),
            (_, Some(item)) => (self.resolve(item).0, true),
            _ => (schema, false),
        }
    }

    fn type_of(&self, schema: &Value) -> String {
        let (schema, is_list) = self.resolve(schema);
        let listed = |key: &str| schema[key].as_array().into_iter().flatten();
        let constants = listed("oneOf").map(|each| &each["const"]).chain(listed("enum"));
        let mut words: Vec<_> = constants.filter_map(Value::as_str).map(|word| format!("`{word}`")).collect();
        if words.is_empty() {
            let types =
                listed("type").chain([&schema["type"]]).filter_map(Value::as_str).filter(|each| *each != "null");
            words = types.map(|each| each.replace("object", "map")).collect();
        }
        format!("{}{}", if is_list { "list of " } else { "" }, words.join(" or "))
    }

    /// One row for each key below `schema`, and for the keys below those.
    fn rows(&self, prefix: &str, schema: &Value, sections: &[&str]) -> String {
        let mut rows = String::new();
        if let Some(base) = schema["$ref"].as_str().and_then(|pointer| self.schema.pointer(&pointer[1..])) {
            rows += &self.rows(prefix, base, sections);
        }
        for (key, property) in schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "kind")
        {
            let (inner, is_list) = self.resolve(property);
            let has_keys = inner.get("properties").is_some();
            let is_required = schema["required"].as_array().is_some_and(|all| all.iter().any(|each| each == key));
            let default = match &property["default"] {
                _ if is_required => "required".into(),
                Value::String(text) if !text.is_empty() => format!("`{text}`"),
                value if has_keys || ["null", "[]", "{}", "\"\""].contains(&value.to_string().as_str()) => {
                    String::new()
                }
                value => format!("`{value}`"),
            };
            let meaning = property["description"].as_str().or(inner["description"].as_str()).unwrap_or_default();
            let meaning = meaning.replace('\n', " ").replace('|', "\\|");
            writeln!(rows, "| `{prefix}{key}` | {} | {default} | {meaning} |", self.type_of(property)).unwrap();
            if has_keys && !sections.contains(&key.as_str()) {
                rows += &self.rows(&format!("{prefix}{key}{}.", if is_list { "[]" } else { "" }), inner, sections);
            }
        }
        rows
    }

    fn section(&mut self, title: &str, schema: &Value) {
        let rows = self.rows("", schema, &["pools", "groups"]);
        write!(self.page, "\n## {title}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n{rows}").unwrap();
    }
}

fn key_reference(schema: &Value) -> String {
    let mut reference = Reference { schema: schema.clone(), page: String::new() };
    reference.section("Top-level keys", schema);
    reference.section("Keys of a pool", &schema["$defs"]["Pool"]);
    reference.section("Keys of a group", &schema["$defs"]["Group"]);
    for provider in schema["$defs"]["ProviderConfig"]["oneOf"].as_array().unwrap() {
        let kind = provider["properties"]["kind"]["const"].as_str().unwrap();
        reference.section(&format!("Keys of a provider with `kind: {kind}`"), provider);
    }
    reference.page
}

pub fn schema() -> Value {
    let mut schema = schemars::schema_for!(Config).to_value();
    schema.sort_all_objects();
    schema
}

#[test]
fn the_saved_schema_is_current() {
    check("config/schema.json", |_| format!("{:#}\n", schema()));
}

#[test]
fn the_key_reference_is_current() {
    check("docs/config.md", |saved| {
        format!("{}{BEGIN}{}", saved.split(BEGIN).next().unwrap(), key_reference(&schema()))
    });
}
