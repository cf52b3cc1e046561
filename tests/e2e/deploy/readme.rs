//! Every command of the README is run: here, or by `in_cluster` if it needs a pod.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::tools::*;
use crate::harness::*;

fn needs_a_pod(command: &str) -> bool {
    command.starts_with("helm ") || command.starts_with("kubectl ")
}

/// Exactly `N` of them, so that a new one cannot go untried.
pub fn commands_that_need_a_pod<const N: usize>() -> [String; N] {
    commands_of("README.md").into_iter().filter(|command| needs_a_pod(command)).collect::<Vec<_>>().try_into().unwrap()
}

#[tokio::test]
async fn the_commands_of_the_readme_work() {
    let page = read("README.md");
    assert_eq!(page.matches("```").count(), 2 * page.matches("```sh\n").count(), "a block is not marked as sh");
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    plane.apply(objects::idle_node("worker-1", "4", "16Gi", &[("clusterman.com/pool", "batch")])).await;

    for line in commands_of("README.md").iter().filter(|command| !needs_a_pod(command)) {
        let mut command = shell(plane.dir(), &plane.kubeconfig, line);
        command.env("NODE", "worker-1").env("EBBTIDE_LISTEN", "127.0.0.1:0");
        let mut prints = async |text: &str| {
            let printed = Process::run(&mut command).await.success();
            assert!(printed.contains(text), "{line}: {printed}");
        };
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["cargo", "install", ..] => begins_to_compile(&plane, line).await,
            ["cargo", "run", "--release", "-p", program, "--", argument] => {
                begins_to_compile(&plane, line).await;
                assert!(run(&plane, &format!("{program} {argument}")).await.success().contains("lower bound"));
            }
            // It is what runs this test.
            ["tests/run"] => assert!(read(".ci/run").lines().any(|step| step == line)),
            ["ebbtide", "savings"] => prints("it would cost 0: 100% less").await,
            ["ebbtide", "plan"] => prints("batch").await,
            ["ebbtide", "explain", ..] => prints("worker-1").await,
            ["ebbtide", "init", ..] => {
                prints("").await;
                assert!(fs::read_to_string(plane.dir().join("ebbtide.yaml")).unwrap().contains("mode: observe"));
            }
            ["ebbtide", "run", ..] => {
                let mut daemon = Process::spawn(line, &mut command);
                daemon.wait_for_output("the view is loaded").await;
                daemon.stop().await.success();
            }
            _ => panic!("no test runs `{line}`"),
        }
    }
}

/// A release build takes minutes, so the compiler refuses. By then Cargo has accepted the flags, the path and the lock.
async fn begins_to_compile(plane: &ControlPlane, line: &str) {
    let script = "#!/bin/sh\ncase \"$*\" in *--emit=*) echo far enough >&2; exit 1 ;; esac\nexec \"$@\"\n";
    let wrapper = plane.write("refuse-to-compile", script);
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let mut cargo = command("sh");
    cargo.args(["-c", line]).current_dir(repository("")).env("RUSTC_WRAPPER", wrapper).env("CARGO_NET_OFFLINE", "true");
    cargo.env("CARGO_TARGET_DIR", plane.dir().join("target")).env("CARGO_INSTALL_ROOT", plane.dir());
    let stopped = Process::run(&mut cargo).await.stderr;
    assert!(stopped.contains("far enough"), "{line}: {stopped}");
}
