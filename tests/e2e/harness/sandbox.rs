//! Running a test again in `sandbox.sh`, where it may start containers.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;

use super::wait::POLL;
use super::{Process, command, find_program, left_out, repository};

/// The `kubernetes` Service's own address, so that pods reach the API server with no kube-proxy.
pub const API: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1)), 443);
/// Reserved for documentation. The API server refuses to reach a kubelet on a loopback address.
pub const NODE: &str = "192.0.2.1";

pub fn is_inside() -> bool {
    env::var_os("IN_SANDBOX").is_some()
}

fn script() -> Command {
    // With SIGTERM in place of the usual SIGKILL, it cleans up after a test runner that is killed.
    let mut script = command("setpriv");
    script.args(["--pdeathsig", "TERM"]).arg(repository("tests/e2e/harness/sandbox.sh"));
    script
}

/// Runs the calling test in a sandbox, and fails if it fails there. Without root it is left out.
pub async fn run_this_test() {
    if ["setpriv", "unshare", "ip"].into_iter().any(|program| find_program(program).is_none()) {
        return;
    }
    let trial = Process::run(script().arg("true")).await;
    if trial.code != Some(0) {
        return left_out(&format!("root, with namespaces and cgroups ({})", trial.stderr.lines().next().unwrap_or("")));
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = script();
    again.arg(env::current_exe().unwrap()).args(["--exact", &name, "--nocapture"]);
    let mut test = Process::spawn("the test in its sandbox", &mut again).terse();
    // It may wait its turn for a control plane for any time, and has deadlines of its own.
    while test.is_running() {
        tokio::time::sleep(POLL).await;
    }
    let outcome = test.wait().await;
    assert!(!outcome.stderr.contains("left out: "), "{}", outcome.stderr);
    assert!(outcome.success().contains("1 passed"));
}
