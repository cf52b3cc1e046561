//! The program as it is used, and the world that it runs in.

mod commands;
mod comparing;
mod gpus;
mod harm;
mod inputs;
mod mishaps;
mod page;
mod savings;
mod skipping;
mod world;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const SCENARIO: &str = include_str!("samples/scenario-v1.yaml");

/// A scratch folder that holds the samples, and in which the program runs.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("scenario.yaml", SCENARIO);
        desk.write("pods.csv", include_str!("samples/pods.csv"));
        desk.write("machines.csv", include_str!("samples/machines.csv"));
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ebbtide-sim"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).output().unwrap()
    }

    fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} -o json"))).unwrap()
    }

    /// What a wrong call prints.
    fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{arguments}: {message}");
        message
    }

    /// Makes the shared data sets the folder `data`, and says whether they are there.
    fn link_shared_data(&self) -> bool {
        let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data");
        std::os::unix::fs::symlink(&data, self.path("data")).unwrap();
        is_there("../shared/data", data.is_dir())
    }
}

fn is_there(what: &str, found: bool) -> bool {
    if !found {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{what} is missing");
        let test = std::thread::current();
        let _ = writeln!(std::io::stderr(), "left out: {} needs {what}", test.name().unwrap_or("a test"));
    }
    found
}

/// A Ready node of the pool `main`, as `kubectl` saves it.
fn saved_node(name: &str, group: &str, taints: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Node\n\
        metadata: {{name: {name}, labels: {{clusterman.com/pool: main, ebbtide.dev/group: {group}}}}}\n\
        spec: {{taints: [{taints}]}}\n\
        status: {{allocatable: {{cpu: '4', memory: 16Gi, pods: '110'}}, conditions: [{{type: Ready, status: 'True'}}]}}\n"
    )
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
