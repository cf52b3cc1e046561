//! What `ebbtide status` knows of the daemon.

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

/// The JSON's `daemon`, and the table's first line.
async fn daemon_status(plane: &ControlPlane, flags: &[&str]) -> (Value, String) {
    let [table, json] = ["table", "json"].map(|format| [&["status", "-o", format], flags].concat());
    let (table, json) = tokio::join!(plane.ebbtide(&table), plane.ebbtide(&json));
    (json.json()["daemon"].take(), table.success().lines().next().unwrap().to_owned())
}

#[tokio::test]
async fn status_tells_whether_a_daemon_leads_and_says_when_it_cannot_know() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let active = config("1h").replace("max_nodes: 10", "max_nodes: 10\n  min_nodes: 1");
    let path = plane.config(&active);
    let _swarm = plane.swarm(Some(&path), &[]).await;

    let mut dry = plane.daemon(&path, &["--dry-run"]);
    dry.wait_for_output("would add machines").await;
    let unseen = plane.ebbtide(&["status"]).await;
    assert!(unseen.code == Some(1) && unseen.stderr.contains("a dry run keeps no state"), "{unseen:?}");
    dry.stop().await;

    // A daemon that only observes has a Lease, and no state.
    let mut observer = plane.daemon(&plane.config(&active.replace("min_nodes: 1", "mode: observe")), &[]);
    observer.wait_for_output("became the leader").await;
    assert_eq!(daemon_status(&plane, &[]).await.0["state"], "running");
    observer.stop().await;
    let (released, line) = daemon_status(&plane, &[]).await;
    assert_eq!((&released["state"], &released["holder"]), (&json!("released"), &Value::Null));
    assert!(line.starts_with("No daemon leads"), "{line}");

    let path = plane.config(&active);
    let mut leader = plane.daemon(&path, &[]);
    leader.wait_for_output("ordered machines").await;
    let mut standby = plane.daemon(&path, &[]);
    standby.wait_for_output("standing by").await;
    let (running, line) = daemon_status(&plane, &[]).await;
    let holder = running["holder"].as_str().unwrap();
    assert!(running["state"] == "running" && leader.stderr().contains(&format!("identity=\"{holder}\"")), "{running}");
    assert!(line.starts_with(&format!("A daemon is running: {holder} has led for")), "{line}");
    standby.stop().await;

    let account = account_with(&plane, &["ebbtide-read-state"]).await;
    let as_account = ["--state-namespace", "kube-system", "--kubeconfig", account.to_str().unwrap()];
    let may_read = async || plane.ebbtide(&[&["status"], &as_account[..]].concat()).await.code == Some(0);
    wait_until("the role takes effect", may_read).await;
    let (unknown, line) = daemon_status(&plane, &as_account).await;
    assert!(unknown["state"] == "unknown" && unknown["error"].as_str().unwrap().contains("forbidden"), "{unknown}");
    assert!(line.starts_with("Whether a daemon is running is not known"), "{line}");

    leader.signal("KILL");
    leader.wait().await;
    let renew = async |time: String| plane.patch(LEASE, json!({"spec": {"renewTime": time}})).await;
    renew("2020-01-01T00:00:00.000000Z".into()).await;
    let (stale, line) = daemon_status(&plane, &[]).await;
    assert_eq!((&stale["state"], &stale["holder"]), (&json!("stale"), &running["holder"]));
    assert!(line.starts_with("No daemon is at work") && line.contains(holder), "{line}");

    // A holder whose clock is years behind is still running.
    let keep_renewing = async {
        for step in 1.. {
            renew(format!("2020-01-01T00:00:00.{step:03}000Z")).await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        (skewed, _) = daemon_status(&plane, &[]) => assert_eq!(skewed["state"], "running"),
        () = keep_renewing => unreachable!(),
    }

    plane.delete(LEASE).await;
    assert_eq!(daemon_status(&plane, &[]).await.0["state"], "no-lease");
}
