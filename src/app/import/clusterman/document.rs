//! One of Clusterman's files, flattened to dotted keys as Clusterman does it, with what became of each key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ebbtide_formats::config::yaml::{self, KeyPath, Problem, nearest};
use ebbtide_formats::config::{ConfigError, parse_yaml};
use serde_yaml::Value;

use crate::import::report::{Fate, Note};

/// Gives a value's meaning, or the cause and the fix.
pub type Reader<T> = fn(&Value) -> Result<T, String>;

#[derive(Default)]
pub struct Document {
    path: Option<PathBuf>,
    text: String,
    /// By dotted key. The maps in a list stand under `key[0]`, `key[1]` and so on.
    leaves: BTreeMap<String, Leaf>,
    /// By key, written or not.
    notes: BTreeMap<String, (Fate, String)>,
    /// The keys that a misspelt one may stand for.
    asked: BTreeSet<String>,
}

struct Leaf {
    at: KeyPath,
    value: Value,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = yaml::read_text(path)?;
        let root: Value = parse_yaml(&text, path)?;
        let mut document = Self { path: Some(path.to_owned()), text, ..Self::default() };
        if root.as_mapping().is_none_or(|keys| keys.is_empty()) {
            return Err(document.placed(KeyPath::default(), "it holds no keys; name one of Clusterman's YAML files"));
        }
        document.flatten(String::new(), KeyPath::default(), root)?;
        Ok(document)
    }

    fn flatten(&mut self, key: String, at: KeyPath, value: Value) -> Result<(), ConfigError> {
        match value {
            Value::Mapping(entries) if !entries.is_empty() => entries.into_iter().try_for_each(|(name, value)| {
                let name = match name {
                    Value::String(name) => name,
                    other => serde_yaml::to_string(&other).unwrap_or_default().trim_end().to_owned(),
                };
                self.flatten(if key.is_empty() { name.clone() } else { format!("{key}.{name}") }, at.key(&name), value)
            }),
            Value::Sequence(items) if items.iter().any(Value::is_mapping) => (items.into_iter().enumerate())
                .try_for_each(|(index, item)| self.flatten(format!("{key}[{index}]"), at.index(index), item)),
            _ if self.leaves.contains_key(&key) => Err(self.placed(at, "this key stands twice; keep only one of them")),
            value => {
                self.leaves.insert(key, Leaf { at, value });
                Ok(())
            }
        }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn keys_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.leaves.keys().map(String::as_str).filter(move |key| key.starts_with(prefix))
    }

    /// A key with no value counts as absent.
    pub fn get<T>(&mut self, key: &str, read: Reader<T>) -> Result<Option<T>, ConfigError> {
        self.asked.insert(key.to_owned());
        let is_inside = |other: &&str| other[key.len()..].starts_with(['.', '[']);
        if let Some(inside) = self.keys_under(key).find(is_inside) {
            return Err(self.refuse(inside, &format!("{key} takes a value, and no keys; check the indentation")));
        }
        let value = self.leaves.get(key).map(|leaf| &leaf.value).filter(|value| !value.is_null());
        value.map(read).transpose().map_err(|problem| self.refuse(key, &problem))
    }

    pub fn required<T>(&mut self, key: &str, read: Reader<T>) -> Result<T, ConfigError> {
        self.get(key, read)?.ok_or_else(|| self.refuse(key, "it is missing, and Clusterman requires it too; add it"))
    }

    /// Says what became of a key. Of one that the file does not have, only what is left to do is reported.
    pub fn note(&mut self, key: &str, fate: Fate, text: impl Into<String>) {
        if fate == Fate::ToDo || self.leaves.get(key).is_some_and(|leaf| !leaf.value.is_null()) {
            self.notes.insert(key.to_owned(), (fate, text.into()));
        }
    }

    /// Reports a default of Clusterman's that the config now states.
    pub fn note_default(&mut self, key: &str, text: impl Into<String>) {
        self.notes.insert(key.to_owned(), (Fate::Default, text.into()));
    }

    pub fn refuse(&self, key: &str, problem: &str) -> ConfigError {
        self.placed(
            self.leaves.get(key).map_or_else(|| KeyPath::default().dotted(key), |leaf| leaf.at.clone()),
            problem,
        )
    }

    fn placed(&self, path: KeyPath, problem: &str) -> ConfigError {
        Problem { path, message: problem.into() }.into_error(&self.text, self.path().unwrap_or(Path::new("")))
    }

    /// A note for every key, so none can be dropped. `reason` is asked for those that have none yet.
    pub fn finish(mut self, reason: impl Fn(&str) -> Option<&'static str>) -> Vec<Note> {
        let known: Vec<&str> = self.asked.iter().map(String::as_str).collect();
        for (key, Leaf { value, .. }) in &self.leaves {
            self.notes.entry(key.clone()).or_insert_with(|| {
                let is_empty = value.is_null() || value.as_mapping().is_some() || *value == Value::Sequence(Vec::new());
                match reason(key) {
                    Some(reason) => (Fate::LeftOut, reason.into()),
                    None if is_empty => (Fate::LeftOut, "it has no value".into()),
                    None => (Fate::Unknown, format!("Clusterman ignores it too{}", guess(key, &known))),
                }
            });
        }
        self.notes.into_iter().map(|(key, (fate, text))| Note { key, fate, text }).collect()
    }
}

/// Keys of one block share most of their letters, so only the last parts are compared.
fn guess(key: &str, known: &[&str]) -> String {
    fn last(key: &str) -> &str {
        key.rsplit('.').next().unwrap_or(key)
    }
    let near = nearest(last(key), &Vec::from_iter(known.iter().copied().map(last)));
    let meant = known.iter().find(|known| Some(last(known)) == near);
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}
