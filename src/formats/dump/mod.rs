//! Reads saved clusters, in the forms that people really save them.
//!
//! `source` opens folders, archives and compressed files. `json` and `yaml` cut a stream into single objects, so that
//! no more than one is ever held as text. `document` finds the kind of each, and `collector` keeps one copy of it.

mod collector;
mod document;
mod input;
mod json;
mod partial;
mod source;
mod yaml;

use std::io;
use std::path::PathBuf;

use ebbtide_model::snapshot::ClusterState;

use super::wire::Reducer;
use crate::text::{self, invalid};
use collector::Collector;
pub use partial::Partial;

/// The most text in one file, once it is decompressed.
const MAX_FILE_BYTES: u64 = 16 << 30;
/// The most text in one object. etcd stores no more than 1.5 MiB of one by default.
const MAX_OBJECT_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Dump {
    pub state: ClusterState,
    /// All that was left out or looks wrong, each with its file. The text comes from outside, and is not escaped.
    pub warnings: Vec<String>,
    pub partial: Option<Partial>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct DumpError(String);

/// Reads files, folders and archives as one cluster. The path `-` is standard input.
pub fn read_paths(paths: &[PathBuf], reducer: Reducer) -> Result<Dump, DumpError> {
    let mut collector = Collector::new(reducer);
    for path in paths {
        source::read_path(path, &mut collector)?;
    }
    collector.finish()
}

/// Reads what could be the content of one file. `origin` names it in warnings and errors.
pub fn read_stream(origin: &str, mut stream: impl io::Read, reducer: Reducer) -> Result<Dump, DumpError> {
    let mut collector = Collector::new(reducer);
    source::read_named(origin, &mut stream, &mut collector)?;
    collector.finish()
}

/// Reads JSON or YAML, with the default safe-to-evict keys.
pub fn read_text(text: &str) -> Result<Dump, DumpError> {
    read_stream("the text", text.as_bytes(), Reducer::default())
}

fn too_large() -> io::Error {
    invalid(format!("one object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20))
}
