//! Kubernetes objects from files or from a cluster, and what became of each of their fields.

mod documents;
mod field;
mod files;
pub mod live;
mod manifest;
pub mod placeholders;
pub mod values;

use std::path::PathBuf;

use ebbtide_formats::text::printable;
use ebbtide_model::{UsageError, keys};

pub use self::field::Field;
pub use self::manifest::Manifest;

#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Manifest>,
    /// The files that gave nothing, each with the reason.
    pub skipped: Vec<(PathBuf, &'static str)>,
}

impl Manifests {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Manifest> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    /// The cloud's region, if a Node is among the objects.
    pub fn region(&self) -> Option<&str> {
        self.of_kind("Node").find_map(|node| node.value["metadata"]["labels"][keys::REGION].as_str())
    }

    /// For input in which the source's objects are missing. The reason may be that of a skipped file.
    pub fn nothing_found(&self, problem: &str) -> UsageError {
        let skipped = self.skipped.iter().take(10).map(|(file, why)| format!("{}: {why}", file.display()));
        let lines = std::iter::once(problem.to_owned()).chain(skipped);
        UsageError(Vec::from_iter(lines.map(|line| printable(&line).into_owned())).join("\n  "))
    }
}
