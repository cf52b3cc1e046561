//! Cuts the text of one file into objects: YAML documents or JSON values, and the items of Lists.

use std::path::Path;
use std::rc::Rc;

use ebbtide_formats::config::parse_yaml;
use serde_yaml::Value;

use super::manifest::{Document, Manifest};
use super::placeholders::Masked;

pub enum Unreadable {
    /// Helm, Jinja or Terraform has yet to make YAML of it.
    Template,
    Broken(anyhow::Error),
}

pub fn parse(text: &str, file: &Path) -> Result<Vec<Manifest>, Unreadable> {
    let mut objects = Vec::new();
    for document in split(text) {
        let values = values_in(&document, file).map_err(|error| match document.text.lines().any(has_directive) {
            true => Unreadable::Template,
            false => Unreadable::Broken(error),
        })?;
        if values.iter().any(has_map_as_key) {
            return Err(Unreadable::Template);
        }
        let document = Rc::new(document);
        objects.extend(values.into_iter().flat_map(|value| Manifest::all_in(value, file, Some(&document))));
    }
    Ok(objects)
}

/// Outputs of kubectl that were appended to one file have no `---`, so a second `kind` begins a document too.
fn split(text: &str) -> Vec<Document> {
    let mut documents = Vec::new();
    let mut current = Document::default();
    let mut seen = Vec::new();
    // Each of several files that were joined may have brought its byte order mark.
    for (index, line) in text.lines().map(|line| line.trim_start_matches('\u{feff}')).enumerate() {
        let after_mark = line.strip_prefix("---").or_else(|| line.strip_prefix("..."));
        let is_separator = line.starts_with("```")
            || after_mark.map(str::trim_start).is_some_and(|rest| rest.is_empty() || rest.starts_with('#'));
        let key = ["apiVersion:", "kind:"].into_iter().find(|key| line.starts_with(key));
        if is_separator || key.is_some_and(|key| seen.contains(&key)) {
            let next = Document { lines_before: index + usize::from(is_separator), text: String::new() };
            documents.push(std::mem::replace(&mut current, next));
            seen.clear();
        }
        seen.extend(key);
        if !is_separator && !line.starts_with("%YAML") {
            current.text.extend([line, "\n"]);
        }
    }
    documents.push(current);
    documents
}

fn values_in(document: &Document, file: &Path) -> anyhow::Result<Vec<Value>> {
    if let Ok(values) = serde_json::Deserializer::from_str(&document.text).into_iter::<Value>().collect() {
        return Ok(values);
    }
    if let Ok(value) = parse_yaml(&document.text, file) {
        return Ok(vec![value]);
    }
    // The braces of `[${ZONE}]` are not valid YAML.
    let masked = Masked::new(&document.padded());
    Ok(vec![masked.restore(parse_yaml(&masked.text, file)?)])
}

fn has_directive(line: &str) -> bool {
    !line.trim_start().starts_with('#') && ["{{", "{%", "%{"].iter().any(|opening| line.contains(opening))
}

/// `name: {{ .Values.name }}` happens to be valid YAML: a map whose key is a map.
fn has_map_as_key(value: &Value) -> bool {
    match value {
        Value::Mapping(entries) => entries.iter().any(|(key, value)| key.is_mapping() || has_map_as_key(value)),
        Value::Sequence(items) => items.iter().any(has_map_as_key),
        _ => false,
    }
}
