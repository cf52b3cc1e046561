//! The webhook provider, against the example server that we ship.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use axum::response::IntoResponse;
use ebbtide_model::provider::{ProviderError, Removed};
use http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::conformance;
use super::gate::{Gate, forward, loopback_client};
use super::platform::{Names, Platform, Subject, assert_has, by_name, write};
use super::tls::Authority;
use crate::harness::{Process, command, find_program, free_port};

const CAPACITY: u32 = 5;
/// Begins the name of a record that is there only to take up room.
const FILLER: &str = "filler";
pub const TOKEN: &str = "webhook-token-0123456789";

pub struct Webhook {
    gate: Gate,
    port: u16,
    _server: Process,
    pub folder: TempDir,
    has_catalogue: bool,
}

pub fn example_catalogue() -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/providers/webhook-catalogue.json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl Webhook {
    pub async fn start() -> Option<Self> {
        Self::start_in(TempDir::new().unwrap(), &["--token-file", "token"]).await
    }

    /// It serves the file `catalogue` of the folder.
    pub async fn with_catalogue(folder: TempDir, flags: &[&str]) -> Option<Self> {
        write(folder.path(), "catalogue", &example_catalogue().to_string());
        Self::start_in(folder, &[&["--token-file", "token", "--catalogue", "catalogue"], flags].concat()).await
    }

    async fn start_in(folder: TempDir, flags: &[&str]) -> Option<Self> {
        let (mut python, port) = (command(find_program("python3")?), free_port());
        write(folder.path(), "token", &format!("{TOKEN}\n"));
        python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("config/providers/webhook_server.py"));
        python.args(["--state", "state", "--port", &port.to_string(), "--capacity", &CAPACITY.to_string()]);
        let mut server = Process::spawn("the webhook server", python.args(flags).current_dir(&folder)).terse();
        server.wait_for_output("listening").await;
        let http = loopback_client();
        let backend = move |call| {
            let http = http.clone();
            Box::pin(async move { forward(&http, port, call).await.into_response() }) as _
        };
        let (gate, has_catalogue) = (Gate::start(None, Arc::new(backend)).await, flags.contains(&"--catalogue"));
        Some(Self { gate, port, _server: server, folder, has_catalogue })
    }

    fn add_record(&self, id: &str, name: &str) {
        let record = json!({"name": name, "owner": "someone-else", "state": "running"});
        write(&self.folder.path().join("state").join(id), &format!("{name}.json"), &record.to_string());
    }
}

#[async_trait(?Send)]
impl Platform for Webhook {
    fn config(&self) -> Value {
        json!({"kind": "webhook", "url": self.gate.url, "token": {"file": self.folder.path().join("token")}, "refresh": "200ms"})
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn requirements(&self) -> Option<Vec<&'static str>> {
        self.has_catalogue.then(|| vec!["node.kubernetes.io/instance-type=small"])
    }

    async fn add_group(&self, id: &str) {
        fs::create_dir_all(self.folder.path().join("state").join(id)).unwrap();
    }

    async fn machines(&self, id: &str) -> Names {
        let files = fs::read_dir(self.folder.path().join("state").join(id)).unwrap();
        let names = files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
        names.filter(|name| !name.starts_with(FILLER)).collect()
    }

    async fn add_stranger(&self, id: &str) -> String {
        self.add_record(id, "theirs");
        "theirs".into()
    }

    async fn sell_out(&self, id: &str) {
        self.leave_stock(id, 0).await;
    }

    async fn leave_stock(&self, id: &str, count: u32) {
        (count..CAPACITY).for_each(|serial| self.add_record(id, &format!("{FILLER}-{serial}")));
    }
}

#[tokio::test]
async fn the_webhook_provider_conforms() {
    let Some(webhook) = Webhook::start().await else { return };
    conformance::run(&webhook).await;
}

#[tokio::test]
async fn a_rotated_token_is_picked_up_and_the_hook_gets_the_whole_order() {
    let folder = TempDir::new().unwrap();
    let hook = write(folder.path(), "hook", "#!/bin/sh\ncat > \"$1-$2-$3\"\n");
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    let Some(webhook) = Webhook::start_in(folder, &["--token-file", "token", "--hook", "./hook"]).await else { return };
    let folder = webhook.folder.path();
    let token = write(folder, "own-token", "outdated");
    let template = write(folder, "user-data", "hostname: {{ name }}\ntaints: {{ node_taints }}\n");
    let subject = Subject::with(&webhook, "g", json!({"token": {"file": token}, "user_data": {"file": template}}));
    assert!(matches!(subject.list().await, Err(ProviderError::Refused(text)) if text.contains("401")));

    write(folder, "own-token", TOKEN);
    subject.order(&by_name(&["a"])).await.unwrap();
    let request: Value = serde_json::from_slice(&fs::read(folder.join("create-g-a")).unwrap()).unwrap();
    let expected = json!({
        "owner": "ebbtide",
        "pool": "pool",
        "labels": {"worker-type": "burst"},
        "taints": [{"key": "spot", "value": "true", "effect": "NoSchedule"}],
        "size": {"cpus": 2, "memory_bytes": 4_u64 << 30, "disk_bytes": 50_u64 << 30},
        "user_data": "hostname: \"a\"\ntaints: \"spot=true:NoSchedule\"\n",
    });
    assert_eq!(request, expected);
    assert!(matches!(subject.order(&by_name(&["../b"])).await, Err(ProviderError::Refused(_))));
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() {
    let (folder, authority, other) = (TempDir::new().unwrap(), Authority::new(), Authority::new());
    let ca = write(folder.path(), "ca", &authority.pem());
    write(folder.path(), "server", &authority.issue_pem());
    let client = write(folder.path(), "client", &other.issue_pem());
    let Some(webhook) = Webhook::start_in(folder, &["--certificate", "server", "--client-ca", "ca"]).await else {
        return;
    };
    let settings = json!({
        "url": format!("https://127.0.0.1:{}", webhook.port), "token": null, "refresh": "0s",
        "ca_file": ca, "client_certificate": {"file": client}, "client_key": {"file": client},
    });
    let subject = Subject::with(&webhook, "g", settings);
    assert!(subject.list().await.is_err());
    fs::write(client, authority.issue_pem()).unwrap();
    subject.list().await.unwrap();
    fs::write(ca, other.pem()).unwrap();
    assert_has(&subject.list().await.unwrap_err().to_string(), "check `ca_file`");
}

#[tokio::test]
async fn odd_answers_are_errors_and_an_echoed_token_is_struck_out() {
    let Some(webhook) = Webhook::start().await else { return };
    let machine = r#"{"name": "a", "owner": "ebbtide", "state": "running"}"#;
    let answering = async |status: StatusCode, body: String| {
        let backend = move |call: super::gate::Call| {
            let answer = (if call.method() == "DELETE" { StatusCode::NOT_FOUND } else { status }, body.clone());
            Box::pin(async move { answer.into_response() }) as _
        };
        let gate = Gate::start(None, Arc::new(backend)).await;
        (Subject::with(&webhook, "g", json!({"url": gate.url})), gate)
    };
    for (status, body) in [
        (StatusCode::OK, "{}".to_owned()),
        (StatusCode::OK, "<html>".to_owned()),
        (StatusCode::OK, format!(r#"{{"machines": [{machine}, {machine}]}}"#)),
        (StatusCode::OK, format!(r#"{{"machines": "{TOKEN}"}}"#)),
        (StatusCode::NOT_FOUND, r#"{"machines": []}"#.to_owned()),
        (StatusCode::FORBIDDEN, format!(r#"{{"message": "{TOKEN} is wrong"}}"#)),
    ] {
        let (subject, _gate) = answering(status, body).await;
        assert!(!subject.list().await.unwrap_err().to_string().contains(TOKEN));
    }
    let (subject, _gate) = answering(StatusCode::OK, format!(r#"{{"machines": [{machine}]}}"#)).await;
    assert_eq!(subject.remove_once("a").await, Ok(Removed::NotYet), "a 404 does not prove it gone");
}
