//! Helm, kubectl, and a shell as the manual's reader has it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::*;

pub const IMAGE: &str = "localhost/ebbtide";

pub fn are_installed(programs: &[&str]) -> bool {
    programs.iter().all(|program| find_program(program).is_some())
}

pub fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// The commands in a page's `sh` blocks, without their comments.
pub fn commands_of(page: &str) -> Vec<String> {
    let text = read(page).replace("\\\n", "");
    let lines = text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    let commands = lines.map(|line| line.split('#').next().unwrap().trim().to_owned());
    commands.filter(|command| !command.is_empty()).collect()
}

/// A line for bash, in a scratch folder that has our `deploy`, with our programs on `PATH`.
pub fn shell(dir: &Path, kubeconfig: &Path, line: &str) -> Command {
    if !dir.join("deploy").exists() {
        std::os::unix::fs::symlink(repository("deploy"), dir.join("deploy")).unwrap();
    }
    let ours = Path::new(env!("CARGO_BIN_EXE_ebbtide")).parent().map(PathBuf::from);
    let others = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(env::var_os);
    let folders = ours.into_iter().chain(others.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()));
    let mut bash = command("bash");
    bash.args(["-o", "pipefail", "-c", line]).current_dir(dir).env("PATH", env::join_paths(folders).unwrap());
    bash.env("KUBECONFIG", kubeconfig).env("HOME", dir).env("IMAGE", IMAGE);
    for variable in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        bash.env_remove(variable);
    }
    bash
}

pub async fn run(plane: &ControlPlane, line: &str) -> Finished {
    Process::run(&mut shell(plane.dir(), &plane.kubeconfig, line)).await
}

/// With no cluster. `values.yaml` holds these values.
pub async fn run_offline(line: &str, values: &Value) -> Finished {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("values.yaml"), values.to_string()).unwrap();
    Process::run(&mut shell(dir.path(), Path::new("/dev/null"), line)).await
}

pub async fn try_render(mut values: Value) -> Finished {
    if values["image"].is_null() {
        values["image"] = json!({"repository": IMAGE});
    }
    run_offline("helm template ebbtide deploy/chart -n ebbtide --no-hooks -f values.yaml", &values).await
}

pub async fn render(values: Value) -> Vec<Value> {
    let text = try_render(values).await.success();
    let objects = serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap());
    objects.filter(|object| !object.is_null()).collect()
}

pub fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

/// The namespace `ebbtide`, which enforces the restricted Pod Security level.
pub async fn restricted_namespace(plane: &ControlPlane) {
    let labels =
        json!({"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"});
    plane
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ebbtide", "labels": labels}}))
        .await;
}
