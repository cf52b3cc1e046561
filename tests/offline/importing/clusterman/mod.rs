//! `ebbtide import clusterman`, and the plans that its configs give.

mod files;
mod keys;
mod vectors;

use std::path::{Path, PathBuf};

use super::{Imported, folder, run};

const WEB: &str = include_str!("samples/prod/web.kubernetes");

fn sample(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/offline/importing/clusterman/samples").join(path)
}

fn import(path: &Path, flags: &[&str]) -> Result<Imported, String> {
    run(&[&["clusterman", path.to_str().unwrap()], flags].concat(), b"")
}

/// As the pool `p` of the cluster `prod`, with no service file.
fn import_text(text: &str) -> Result<Imported, String> {
    let folder = folder(&[("a/prod/p.kubernetes", text)]);
    import(&folder.path().join("a/prod/p.kubernetes"), &["--region", "eu-west-1"])
}
