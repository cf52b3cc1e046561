//! One Kubernetes object, with what became of its fields.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ebbtide_formats::config::yaml::{KeyPath, Problem};
use ebbtide_formats::text::printable;
use ebbtide_model::UsageError;
use serde_yaml::Value;

use crate::import::report::{Fate, Note, Report};

/// The part of a file that an object is in.
#[derive(Default)]
pub struct Document {
    pub lines_before: usize,
    pub text: String,
}

impl Document {
    /// With each line at the number that it has in the file.
    pub fn padded(&self) -> String {
        "\n".repeat(self.lines_before) + &self.text
    }
}

pub struct Manifest {
    pub kind: String,
    pub value: Value,
    pub file: PathBuf,
    /// `None` for an object from a cluster.
    document: Option<Rc<Document>>,
    /// Within the document.
    pub(super) at: KeyPath,
    /// The keys that are accounted for, with all that is below them.
    pub(super) seen: RefCell<BTreeSet<String>>,
    notes: RefCell<Vec<Note>>,
}

impl Manifest {
    /// The object, or the items of a List.
    pub(super) fn all_in(value: Value, file: &Path, document: Option<&Rc<Document>>) -> Vec<Self> {
        let mut objects = Vec::new();
        let mut waiting = vec![(value, KeyPath::default(), String::new())];
        while let Some((mut value, at, listed_kind)) = waiting.pop() {
            // The API server names the kind of a built-in object only on its list.
            let kind = value["kind"].as_str().map_or(listed_kind, str::to_owned);
            let (items, items_at) = match kind.ends_with("List") {
                true => (value.get_mut("items").and_then(Value::as_sequence_mut), at.key("items")),
                false => (value.as_sequence_mut(), at.clone()),
            };
            if let Some(items) = items.map(std::mem::take) {
                let listed_kind = kind.strip_suffix("List").unwrap_or_default();
                let items = items.into_iter().enumerate().rev();
                waiting.extend(items.map(|(index, item)| (item, items_at.index(index), listed_kind.to_owned())));
            } else {
                let (file, document) = (file.to_owned(), document.cloned());
                objects.push(Self {
                    kind,
                    value,
                    file,
                    document,
                    at,
                    seen: RefCell::default(),
                    notes: RefCell::default(),
                });
            }
        }
        objects
    }

    /// As it is written.
    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str()
    }

    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    fn title(&self) -> String {
        format!("{} {}", self.kind, self.name()).trim_end().to_owned()
    }

    pub fn note(&self, key: &str, fate: Fate, text: impl Into<String>) {
        let (note, mut notes) = (Note { key: key.into(), fate, text: text.into() }, self.notes.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn has_note(&self, key: &str) -> bool {
        self.notes.borrow().iter().any(|note| note.key == key)
    }

    pub(super) fn refuse(&self, path: KeyPath, message: String) -> UsageError {
        let problem = Problem { path, message };
        let text = match &self.document {
            Some(document) => problem.placed(&document.padded(), &self.file),
            None => format!("{}: {problem}", self.title()),
        };
        UsageError(printable(&text).into_owned())
    }

    pub fn report_to(&self, report: &mut Report) {
        report.add_object(&self.file, Some(self.title()), self.notes.take());
    }
}
