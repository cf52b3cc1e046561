//! Finding the programs and the data that a test needs.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Says that this test is left out, or fails it under `CI=true`.
pub fn left_out(missing: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{missing} is missing, and CI=true leaves no test out");
    say_left_out(missing);
}

pub(super) fn say_left_out(missing: &str) {
    let thread = std::thread::current();
    // The test runner hides what `eprintln!` writes.
    let _ = writeln!(std::io::stderr(), "left out: {} needs {missing}", thread.name().unwrap_or("a test"));
}

fn search(name: &str) -> Option<PathBuf> {
    let folders = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(env::var_os);
    folders.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).map(|dir| dir.join(name)).find(|p| p.is_file())
}

/// A program from `KUBEBUILDER_ASSETS` or `PATH`. Without it the test is left out, and should return.
pub fn find_program(name: &str) -> Option<PathBuf> {
    search(name).or_else(|| {
        left_out(name);
        None
    })
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path in the shared data. Without it the test is left out, and should return.
pub fn shared_data(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(path);
    found.canonicalize().ok().or_else(|| {
        left_out(&format!("../shared/data/{path}"));
        None
    })
}

/// A command that cannot find the user's own cluster or cloud, and that dies with the test's thread.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    // `Drop` covers a panic. This covers a test runner that is killed.
    let mut command = match search("setpriv") {
        Some(setpriv) => {
            let mut command = Command::new(setpriv);
            command.args(["--pdeathsig", "KILL"]).arg(program);
            command
        }
        None => Command::new(program),
    };
    for (key, _) in env::vars_os() {
        let upper = key.to_string_lossy().to_uppercase();
        let prefixes = ["EBBTIDE_", "AWS_", "KUBERNETES_", "HELM_", "RUST_LOG"];
        if upper.ends_with("_PROXY") || prefixes.iter().any(|prefix| upper.starts_with(prefix)) {
            command.env_remove(key);
        }
    }
    for variable in ["KUBECONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"] {
        command.env(variable, "/dev/null");
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_COLOR", "1");
    command
}

pub fn ebbtide() -> Command {
    command(env!("CARGO_BIN_EXE_ebbtide"))
}

pub fn simulator() -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_ebbtide")).with_file_name("ebbtide-sim");
    assert!(path.is_file(), "{} is not built; run `cargo build --workspace`, or tests/run", path.display());
    command(path)
}
