//! `ebbtide import`, run as a user runs it.

mod cluster_autoscaler;
mod clusterman;
mod karpenter;
mod manifests;

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use ebbtide_formats::config::parse_config;
use ebbtide_model::config::Config;
use serde_json::Value;
use tempfile::TempDir;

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

fn ebbtide() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide"));
    command.env("KUBECONFIG", "/nonexistent");
    command
}

/// The error is what a refusal printed.
fn run(args: &[&str], input: &[u8]) -> Result<Imported, String> {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).unwrap();
    stdin.rewind().unwrap();
    let output = ebbtide().arg("import").args(args).stdin(stdin).output().unwrap();
    let [yaml, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if !output.status.success() {
        assert_eq!((output.status.code(), yaml.as_str()), (Some(2), ""), "{report}");
        return Err(report);
    }
    Ok(Imported { config: parse_config(&yaml, Path::new("imported")).unwrap(), yaml, report })
}

fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

impl Imported {
    /// The first word of the report's first line about a key.
    fn fate(&self, key: &str) -> &str {
        let line = self.report.lines().find(|line| line.contains(&format!("  {key}: ")));
        line.and_then(|line| line.split_whitespace().next()).unwrap_or("not reported")
    }

    /// The config as it is written.
    fn written(&self) -> Value {
        yaml(&self.yaml)
    }

    #[track_caller]
    fn assert_fates(&self, fate: &str, keys: &[&str]) {
        for key in keys {
            assert_eq!(self.fate(key), fate, "{key} in\n{}", self.report);
        }
    }
}
