//! Which Kubernetes the tests run on.

use std::sync::OnceLock;

use super::programs::{command, find_program, left_out, say_left_out};

/// The chart's `kubeVersion`.
pub const OLDEST: u32 = 27;

/// The 34 of 1.34. The API server must be installed.
pub fn minor() -> u32 {
    static MINOR: OnceLock<u32> = OnceLock::new();
    *MINOR.get_or_init(|| {
        let output = command(find_program("kube-apiserver").unwrap()).arg("--version").output().unwrap();
        String::from_utf8(output.stdout).unwrap().split('.').nth(1).unwrap().parse().unwrap()
    })
}

/// `None` before Kubernetes 1.`least`: the test is then left out, and should return. `CI=true` allows that only for a
/// version that `TEST_KUBERNETES` asked for.
pub fn needs_kubernetes(least: u32) -> Option<()> {
    find_program("kube-apiserver")?;
    if minor() >= least {
        return Some(());
    }
    let say = if std::env::var_os("TEST_KUBERNETES").is_some() { say_left_out } else { left_out };
    say(&format!("Kubernetes 1.{least}"));
    None
}
