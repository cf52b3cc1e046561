//! Finds and reads the files, folders and standard input that the user named.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ebbtide_formats::text::{self, printable};
use ebbtide_model::UsageError;
use walkdir::WalkDir;

use super::documents::{self, Unreadable};
use super::{Manifest, Manifests};

const MAX_BYTES: usize = 64 << 20;
const TEMPLATE: &str = "it is a template that has not been rendered; \
                        pipe the output of `helm template`, or of whatever renders it, to this command with - as FILE";
const DEFINITIONS: &str = "it holds a CustomResourceDefinition, which describes a kind and has no settings; \
                           name the files with your own objects, or no file to read the cluster";
const UNRELATED: &str = "it holds no object of a kind that is imported";

fn wrong(path: &Path, problem: impl std::fmt::Display) -> UsageError {
    UsageError(printable(&format!("{}: {problem}", path.display())).into_owned())
}

impl Manifests {
    /// Keeps the objects of these kinds. The path `-` is standard input.
    pub fn read(paths: &[PathBuf], kinds: &[&str]) -> anyhow::Result<Self> {
        let mut manifests = Self::default();
        for path in paths {
            if path.is_dir() {
                manifests.read_folder(path, kinds)?;
                continue;
            }
            let (name, text) = match path.to_str() {
                Some("-") => (Path::new("standard input"), standard_input()),
                _ => (path.as_path(), text::read_file(path, MAX_BYTES)),
            };
            match documents::parse(&text.map_err(|error| wrong(name, error))?, name) {
                Ok(objects) => manifests.keep(name, objects, kinds)?,
                Err(Unreadable::Template) => return Err(wrong(name, TEMPLATE).into()),
                Err(Unreadable::Broken(error)) => return Err(error),
            }
        }
        Ok(manifests)
    }

    fn read_folder(&mut self, folder: &Path, kinds: &[&str]) -> anyhow::Result<()> {
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|it| it.depth() == 0 || !it.file_name().to_string_lossy().starts_with('.')) {
            let entry = entry.map_err(|error| wrong(folder, error))?;
            let path = entry.path();
            let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            if !entry.file_type().is_file() || !["yaml", "yml", "json"].contains(&extension.as_str()) {
                continue;
            }
            let text = text::read_file(path, MAX_BYTES).map_err(|error| wrong(path, error))?;
            match documents::parse(&text, path) {
                Ok(objects) => self.keep(path, objects, kinds)?,
                Err(Unreadable::Template) => self.skipped.push((path.to_owned(), TEMPLATE)),
                // A repository holds all sorts of files, but to pass over one of ours would lose a pool.
                Err(Unreadable::Broken(error)) => {
                    if kinds.iter().any(|kind| text.contains(kind)) {
                        return Err(error);
                    }
                    self.skipped.push((path.to_owned(), "it is not valid YAML or JSON"));
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, path: &Path, mut objects: Vec<Manifest>, kinds: &[&str]) -> Result<(), UsageError> {
        if let Some(object) = objects.iter().find(|object| has_misspelt_kind(object, kinds)) {
            return Err(wrong(path, format!("Karpenter has no kind {:?}; correct its spelling", object.kind)));
        }
        let has_definitions = objects.iter().any(|object| object.kind == "CustomResourceDefinition");
        objects.retain(|object| kinds.contains(&object.kind.as_str()));
        if objects.is_empty() {
            self.skipped.push((path.to_owned(), if has_definitions { DEFINITIONS } else { UNRELATED }));
        }
        self.objects.extend(objects);
        Ok(())
    }
}

/// To pass over such an object would lose a pool or a class without a word.
fn has_misspelt_kind(object: &Manifest, kinds: &[&str]) -> bool {
    let version = object.value.get("apiVersion").and_then(|it| it.as_str()).unwrap_or_default();
    ["karpenter.sh/", "karpenter.k8s.aws/"].iter().any(|group| version.starts_with(group))
        && kinds.contains(&"NodePool")
        && !kinds.iter().chain(&["NodeClaim", "Machine"]).any(|kind| *kind == object.kind)
}

fn standard_input() -> io::Result<String> {
    let mut bytes = Vec::new();
    text::decoded(io::stdin().lock())?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
