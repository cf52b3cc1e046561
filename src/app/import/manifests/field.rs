//! One place in an object. A field that is not read here is reported by [`Field::report_the_rest`], so none is lost.

use ebbtide_formats::config::yaml::KeyPath;
use ebbtide_model::UsageError;
use serde_yaml::Value;

use super::values::{self, Reader};
use super::{Manifest, placeholders};
use crate::import::reasons::{self, Reasons};
use crate::import::report::Fate;

#[derive(Clone)]
pub struct Field<'a> {
    pub manifest: &'a Manifest,
    /// Null if the object has no such field.
    pub value: &'a Value,
    /// What the report calls it.
    pub key: String,
    at: KeyPath,
}

impl<'a> Field<'a> {
    /// `path` has dots between its keys.
    pub fn of(manifest: &'a Manifest, path: &str) -> Self {
        Self { manifest, value: &manifest.value, key: String::new(), at: manifest.at.clone() }.get(path)
    }

    pub fn get(&self, path: &str) -> Self {
        let keys = path.split('.').filter(|key| !key.is_empty());
        keys.fold(self.clone(), |field, key| field.child(key, &field.value[key]))
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        let key = if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) };
        Self { manifest: self.manifest, value, key, at: self.at.key(name) }
    }

    pub fn named(&self, key: String) -> Self {
        Self { key, ..self.clone() }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn is_placeholder(&self) -> bool {
        self.value.as_str().and_then(placeholders::find).is_some()
    }

    fn item_fields(&self) -> Vec<Self> {
        let item = |(index, value): (usize, &'a Value)| {
            let (key, at) = (format!("{}[{index}]", self.key), self.at.index(index));
            Self { manifest: self.manifest, value, key, at }
        };
        self.value.as_sequence().into_iter().flatten().enumerate().map(item).collect()
    }

    fn entry_fields(&self) -> Vec<(String, Self)> {
        let entry = |(name, value): (&'a Value, &'a Value)| {
            let name = values::scalar(name).unwrap_or_default();
            let field = self.child(&name, value);
            (name, field)
        };
        self.value.as_mapping().into_iter().flatten().map(entry).collect()
    }

    /// Refuses a value that is not of the wanted shape, unless a placeholder stands for all of it.
    fn require_shape(&self, has_it: bool, fix: &'static str) -> Result<(), UsageError> {
        if has_it || !self.is_set() {
            Ok(())
        } else if self.is_placeholder() {
            self.read::<()>(|_| Err(String::new())).map(drop)
        } else {
            Err(self.refuse(fix))
        }
    }

    pub fn items(&self) -> Result<Vec<Self>, UsageError> {
        self.require_shape(self.value.is_sequence(), "write a list").map(|()| self.item_fields())
    }

    pub fn entries(&self) -> Result<Vec<(String, Self)>, UsageError> {
        self.require_shape(self.value.is_mapping(), "write keys with values").map(|()| self.entry_fields())
    }

    /// `None` if it is absent, or a placeholder for which no word can stand in.
    pub fn read<T>(&self, read: Reader<T>) -> Result<Option<T>, UsageError> {
        self.mark();
        match values::scalar(self.value) {
            Some(text) => self.parse(&text, read),
            None if self.is_set() => Err(self.refuse("write one value, and no list or keys")),
            None => Ok(None),
        }
    }

    pub fn required<T>(&self, read: Reader<T>) -> Result<Option<T>, UsageError> {
        if self.is_set() { self.read(read) } else { Err(self.refuse("it is missing; add it")) }
    }

    /// A list of plain values.
    pub fn list<T>(&self, read: Reader<T>) -> Result<Vec<T>, UsageError> {
        let items = if self.is_placeholder() { vec![self.clone()] } else { self.items()? };
        items.iter().filter_map(|item| item.read(read).transpose()).collect()
    }

    /// Reads text that belongs to this field, such as its key or a part of its value.
    pub fn parse<T>(&self, text: &str, read: Reader<T>) -> Result<Option<T>, UsageError> {
        let (filled, found) = placeholders::fill(text);
        if found.is_empty() {
            return read(text).map(Some).map_err(|problem| self.refuse(problem));
        }
        let value = read(&filled).ok();
        let meanwhile = match value {
            Some(_) => format!("until then the config has {filled}"),
            None => "until then it is not carried over".into(),
        };
        self.to_do(format!("fill in {}; {meanwhile}", found.join(" and ")));
        Ok(value)
    }

    /// Accounts for this field and all below it, with no line in the report.
    pub fn mark(&self) {
        self.manifest.seen.borrow_mut().insert(self.key.clone());
    }

    pub fn carried(&self, text: impl Into<String>) {
        if self.is_set() {
            self.manifest.note(&self.key, Fate::Carried, text);
        }
    }

    /// For a value that the config states either way. An absent field has the other autoscaler's default.
    pub fn carried_or_default(&self, text: impl Into<String>) {
        self.manifest.note(&self.key, if self.is_set() { Fate::Carried } else { Fate::Default }, text);
    }

    pub fn left_out(&self, reason: impl Into<String>) {
        self.mark();
        if self.is_set() {
            self.manifest.note(&self.key, Fate::LeftOut, reason);
        }
    }

    pub fn to_do(&self, text: impl Into<String>) {
        self.manifest.note(&self.key, Fate::ToDo, text);
    }

    pub fn refuse(&self, problem: impl Into<String>) -> UsageError {
        self.manifest.refuse(self.at.clone(), problem.into())
    }

    /// Names every value at or below this field that nothing has accounted for.
    pub fn report_the_rest(&self, reasons: Reasons) {
        let is_seen = self.manifest.seen.borrow().contains(&self.key);
        match self.value {
            _ if is_seen => {}
            Value::Null => {}
            Value::Mapping(_) => self.entry_fields().iter().for_each(|(_, field)| field.report_the_rest(reasons)),
            Value::Sequence(_) => self.item_fields().iter().for_each(|field| field.report_the_rest(reasons)),
            _ => match reasons::find(reasons, &self.key) {
                Some(reason) => self.left_out(reason),
                None => {
                    let text =
                        "it is not carried over, since no such field is known; check its spelling and indentation";
                    self.manifest.note(&self.key, Fate::Unknown, text);
                }
            },
        }
    }
}
