//! Tests that generate the reference pages and the schemas, and fail if the saved ones differ.

mod chart;
mod commands;
mod config;

use std::path::Path;

/// Fails unless the file is as `generate` makes it from its present text. With `UPDATE_DOCS` it rewrites the file.
fn check(file: &str, generate: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let saved = std::fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    let current = generate(&saved);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(saved == current, "{file} is out of date; run UPDATE_DOCS=1 cargo test --workspace --lib reference");
}
