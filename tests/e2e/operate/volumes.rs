//! `ebbtide volumes`, through the real API server's node proxy, against stand-in kubelets.
//!
//! The proxy refuses loopback addresses. So the test runs itself again in a network namespace of its own, which has
//! nothing but a loopback device, and gives that device a second address.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::user::*;
use crate::harness::*;

/// Reserved for documentation.
const ADDRESS: &str = "192.0.2.1";
const INSIDE: &str = "IN_OWN_NETWORK_NAMESPACE";
const PAUSE: Duration = Duration::from_millis(200);
const GIB: u64 = 1 << 30;

#[derive(Default)]
struct Load {
    arrived: AtomicUsize,
    answered: AtomicUsize,
    peak: AtomicUsize,
}

/// With no answer it stays silent. Otherwise it answers once 16 requests have come to any of them.
async fn kubelet(plane: &ControlPlane, name: &str, answer: Option<(u16, String)>, load: &Arc<Load>) {
    let identity = rcgen::generate_simple_self_signed([ADDRESS.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap()));
    let listener = TcpListener::bind((ADDRESS, 0)).await.unwrap();
    let mut node = objects::idle_node(name, "1", "1Gi", &[]);
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": ADDRESS}]);
    node["status"]["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
    plane.apply(node).await;
    let load = load.clone();
    tokio::spawn(async move {
        let Some((code, body)) = answer else { return std::future::pending().await };
        loop {
            let mut stream = BufReader::new(tls.accept(listener.accept().await.unwrap().0).await.unwrap());
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
            assert!(head.starts_with("GET /stats/summary "), "{head}");
            let open = load.arrived.fetch_add(1, Ordering::SeqCst) + 1 - load.answered.load(Ordering::SeqCst);
            load.peak.fetch_max(open, Ordering::SeqCst);
            while load.arrived.load(Ordering::SeqCst) < 16 {
                tokio::time::sleep(PAUSE).await;
            }
            load.answered.fetch_add(1, Ordering::SeqCst);
            let response =
                format!("HTTP/1.1 {code} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(response.as_bytes()).await.unwrap();
            stream.shutdown().await.ok();
        }
    });
}

/// Claims of 10 GiB, with the GiB that are used.
fn summary(claims: &[(&str, Option<u64>)]) -> Option<(u16, String)> {
    let volume = |(name, used): &(&str, Option<u64>)| {
        json!({
            "name": "data", "pvcRef": {"namespace": "default", "name": name}, "usedBytes": used.map(|used| used * GIB),
            "capacityBytes": 10 * GIB, "availableBytes": GIB, "inodes": 1000, "inodesUsed": 250,
        })
    };
    let token = json!({"name": "token", "usedBytes": 12, "capacityBytes": GIB});
    let volumes: Vec<Value> = claims.iter().map(volume).chain([token]).collect();
    Some((200, json!({"node": {"nodeName": "n"}, "pods": [{"podRef": {}}, {"volume": volumes}]}).to_string()))
}

#[tokio::test]
async fn claims_are_measured_whichever_kubelets_answer() {
    if std::env::var_os(INSIDE).is_none() {
        return run_again_in_a_network_namespace().await;
    }
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let (plane, load) = (&plane, Arc::<Load>::default());
    for name in ["empty", "full", "shared", "sizeless", "tied", "unmounted"] {
        let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "10Gi"}}});
        let metadata = json!({"name": name, "labels": {"name": name}});
        plane
            .apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
            .await;
    }
    kubelet(plane, "a", summary(&[("shared", Some(2)), ("tied", Some(5)), ("deleted", Some(1))]), &load).await;
    kubelet(plane, "b", summary(&[("shared", Some(5)), ("full", Some(9)), ("sizeless", None)]), &load).await;
    kubelet(plane, "c", summary(&[("shared", Some(3)), ("empty", Some(0))]), &load).await;
    kubelet(plane, "denying", Some((403, "Forbidden (user=apiserver, verb=get)".into())), &load).await;
    kubelet(plane, "garbled", Some((200, "{}".into())), &load).await;
    for number in 0..19 {
        kubelet(plane, &format!("idle-{number}"), summary(&[]), &load).await;
    }

    let found = json_of(plane, "volumes --timeout 3m").await;
    assert_eq!((&found["nodes_read"], &found["nodes_total"]), (&json!(22), &json!(24)), "{found}");
    assert_eq!(load.peak.load(Ordering::SeqCst), 16);
    let fills: Vec<_> =
        found["claims"].as_array().unwrap().iter().map(|it| json!([it["claim"], it["reading"]["fill"]])).collect();
    let expected = json!([
        ["default/full", 0.9],
        ["default/shared", 0.5],
        ["default/tied", 0.5],
        ["default/empty", 0.0],
        ["default/sizeless", null],
        ["default/unmounted", null],
    ]);
    assert_eq!(Value::from(fills), expected);
    let reading = json!({"node": "b", "used_bytes": 5 * GIB, "capacity_bytes": 10 * GIB, "available_bytes": GIB, "fill": 0.5, "inode_fill": 0.25});
    assert_eq!(found["claims"][1]["reading"], reading);

    let table = run(plane, "volumes --timeout 3m -n default -l name!=tied").await.success();
    let row = |claim: &str| table.lines().find(|line| line.contains(claim)).unwrap_or_default();
    assert!(
        row("empty").contains(" 0%") && row("unmounted").contains("unmeasured") && row("tied").is_empty(),
        "{table}"
    );
    assert!(table.ends_with("Read 22 of 24 nodes. Measured 3 of 5 claims.\n"), "{table}");

    kubelet(plane, "silent", None, &load).await;
    let outcome = run(plane, "volumes --timeout 2s -o json").await.json();
    let silent = outcome["unread"].as_array().unwrap().last().unwrap();
    assert_eq!(*silent, json!({"node": "silent", "error": "cannot read the kubelet of silent: no answer in 2 s"}));

    let rules = json!([{"apiGroups": [""], "resources": ["nodes", "persistentvolumeclaims"], "verbs": ["list"]}]);
    let line = format!("volumes --timeout 3m --kubeconfig {}", account(plane, "lister", true, rules).await.display());
    assert_eq!(refused(plane, &line, 1, &["cannot get resource \"nodes/proxy\""]).await.stdout, "");
}

async fn run_again_in_a_network_namespace() {
    let (Some(unshare), Some(_), Some(_)) =
        (find_program("unshare"), find_program("ip"), find_program("kube-apiserver"))
    else {
        return;
    };
    let inside = |then: &str| {
        let mut command = command(&unshare);
        let script = format!("ip link set lo up && ip address add {ADDRESS}/32 dev lo && {then}");
        command.args(["--user", "--map-root-user", "--net", "sh", "-c", &script]).env(INSIDE, "1");
        command
    };
    if Process::run(&mut inside("true")).await.code != Some(0) {
        return left_out("the right to make a network namespace");
    }
    let mut again = inside(r#"exec "$0" --exact "$1" --nocapture"#);
    again.arg(std::env::current_exe().unwrap()).arg("operate::volumes::claims_are_measured_whichever_kubelets_answer");
    let mut test = Process::spawn("the test in its namespace", &mut again);
    // It may wait its turn for a control plane for any time, and has deadlines of its own.
    while test.is_running() {
        tokio::time::sleep(PAUSE).await;
    }
    assert!(test.wait().await.success().contains("1 passed"));
}
