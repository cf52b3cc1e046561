//! `ebbtide import clusterman`, run as a user runs it, and the plans that its configs give.

mod files;
mod keys;
mod vectors;

use std::path::{Path, PathBuf};
use std::process::Command;

use ebbtide_formats::config::parse_config;
use ebbtide_model::config::Config;
use tempfile::TempDir;

const WEB: &str = include_str!("samples/prod/web.kubernetes");

fn sample(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/offline/importing/samples").join(path)
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

#[derive(Debug)]
struct Imported {
    yaml: String,
    config: Config,
    report: String,
}

/// The error is what a refusal printed.
fn import(path: &Path, flags: &[&str]) -> Result<Imported, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
    let output = command.args(["import", "clusterman"]).arg(path).args(flags).env("KUBECONFIG", "/nonexistent");
    let output = output.output().unwrap();
    let [yaml, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if !output.status.success() {
        assert_eq!((output.status.code(), yaml.as_str()), (Some(2), ""), "{report}");
        return Err(report);
    }
    Ok(Imported { config: parse_config(&yaml, Path::new("imported")).unwrap(), yaml, report })
}

/// As the pool `p` of the cluster `prod`, with no service file.
fn import_text(text: &str) -> Result<Imported, String> {
    let folder = folder(&[("a/prod/p.kubernetes", text)]);
    import(&folder.path().join("a/prod/p.kubernetes"), &["--region", "eu-west-1"])
}

impl Imported {
    /// The first word of the report's first line about a key.
    fn fate(&self, key: &str) -> &str {
        let line = self.report.lines().find(|line| line.contains(&format!("  {key}: ")));
        line.and_then(|line| line.split_whitespace().next()).unwrap_or("not reported")
    }
}
