//! Calls to the Proxmox API, and its tasks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ebbtide_model::FailureClass;
use ebbtide_model::config::provider::{ProxmoxConfig, SecretRef};
use ebbtide_model::provider::ProviderError;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::providers::shared::failure_class;
use crate::providers::shared::https::{self, Https};
use crate::providers::shared::secrets::{Secrets, quote};

const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(2);

pub type Form<'a> = Vec<(&'a str, String)>;

pub struct Client {
    endpoints: Vec<String>,
    /// The endpoint to try first.
    preferred: AtomicUsize,
    token: SecretRef,
    task_timeout: Duration,
    https: Https,
    pub secrets: Secrets,
}

struct Body {
    content_type: String,
    bytes: Vec<u8>,
}

impl Client {
    pub fn new(config: &ProxmoxConfig, home: &kube::Client) -> Self {
        let base = |url: &String| url.trim_end_matches('/').trim_end_matches("/api2/json").to_owned();
        Self {
            endpoints: config.endpoints.iter().map(base).collect(),
            preferred: AtomicUsize::new(0),
            token: config.token.clone(),
            task_timeout: config.task_timeout,
            https: Https::new(config.ca_file.clone()),
            secrets: Secrets::new(home),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, ProviderError> {
        self.call(Method::GET, path, None).await
    }

    pub async fn get_list(&self, path: &str) -> Result<Vec<Value>, ProviderError> {
        match self.get(path).await? {
            Value::Array(items) => Ok(items),
            _ => Err(ProviderError::Unavailable(format!("the answer for {path} is not a list"))),
        }
    }

    /// A POST or a PUT. If it starts a task, this waits for the task to succeed.
    pub async fn write(&self, method: Method, path: &str, form: Form<'_>) -> Result<(), ProviderError> {
        let pairs: Vec<String> = form.iter().map(|(key, value)| format!("{key}={}", encode(value))).collect();
        let body = Body { content_type: "application/x-www-form-urlencoded".into(), bytes: pairs.join("&").into() };
        self.finish(self.call(method, path, Some(body)).await?).await
    }

    pub async fn delete(&self, path: &str) -> Result<(), ProviderError> {
        self.finish(self.call(Method::DELETE, path, None).await?).await
    }

    /// Proxmox takes no chunked body, and wants the file to be the last part.
    pub async fn upload_iso(&self, storage_path: &str, file_name: &str, image: &[u8]) -> Result<(), ProviderError> {
        let checksum = format!("{:x}", Sha256::digest(image));
        // The image cannot hold its own hash.
        let boundary = format!("ebbtide{}", &checksum[..32]);
        let part = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let fields = [("content", "iso"), ("checksum-algorithm", "sha256"), ("checksum", &checksum)];
        let mut head = fields.map(|(name, value)| format!("{}\r\n\r\n{value}\r\n", part(name))).concat();
        head += &format!(
            "{}; filename=\"{file_name}\"\r\nContent-Type: application/octet-stream\r\n\r\n",
            part("filename")
        );
        let bytes = [head.as_bytes(), image, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let body = Body { content_type: format!("multipart/form-data; boundary={boundary}"), bytes };
        self.finish(self.call(Method::POST, &format!("{storage_path}/upload"), Some(body)).await?).await
    }

    /// Unlike the lists, this neither lags nor depends on what the token may see.
    pub async fn is_free(&self, vmid: u32) -> Result<bool, ProviderError> {
        match self.get(&format!("/cluster/nextid?vmid={vmid}")).await {
            Ok(_) => Ok(true),
            Err(ProviderError::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks `probe` until it says yes. A probe that fails for a passing reason is asked again.
    pub async fn wait_until<F>(&self, what: &str, probe: impl Fn() -> F) -> Result<(), ProviderError>
    where
        F: Future<Output = Result<bool, ProviderError>>,
    {
        let (started, mut pause, mut failures) = (tokio::time::Instant::now(), SHORTEST_POLL, 0);
        while started.elapsed() < self.task_timeout {
            match probe().await {
                Ok(true) => return Ok(()),
                Ok(false) => failures = 0,
                Err(ProviderError::Unavailable(_)) if failures < 3 => failures += 1,
                Err(error) => return Err(error),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_POLL.min(pause * 2);
        }
        Err(ProviderError::Unavailable(format!("{what} has not finished within `task_timeout`")))
    }

    /// An answer that is a task's ID means only that the task began.
    async fn finish(&self, answer: Value) -> Result<(), ProviderError> {
        let Some(upid) = answer.as_str().filter(|text| text.starts_with("UPID:")) else {
            return Ok(());
        };
        let part = |index| upid.split(':').nth(index).unwrap_or_default();
        let what = format!("the task {} on {}", part(5), part(1));
        let path = format!("/nodes/{}/tasks/{}/status", encode(part(1)), encode(upid));
        self.wait_until(&what, || async { Ok(self.get(&path).await?["status"] == "stopped") }).await?;
        match self.get(&path).await?["exitstatus"].as_str().unwrap_or("no exit status") {
            exit if exit == "OK" || exit.starts_with("WARNINGS:") => Ok(()),
            exit => Err(classify(format!("{what} failed: {}", quote(exit, [])), ProviderError::Refused)),
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Body>) -> Result<Value, ProviderError> {
        let token = self.secrets.read(&self.token).await?;
        let text = token.token().trim_start_matches("PVEAPIToken=");
        if !text.split_once('=').is_some_and(|(id, _)| id.contains('@') && id.contains('!')) {
            return Err(ProviderError::Refused("the Proxmox token must have the form USER@REALM!ID=SECRET".into()));
        }
        let (client, authorization) = (self.https.client(None)?, https::authorization("PVEAPIToken=", text)?);
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failure = ProviderError::Refused("the provider has no `endpoints`".into());
        for (index, endpoint) in self.endpoints.iter().enumerate().cycle().skip(first).take(self.endpoints.len()) {
            let mut request = client.request(method.clone(), format!("{endpoint}/api2/json{path}"));
            if let Some(Body { content_type, bytes }) = &body {
                request =
                    request.header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, bytes.len()).body(bytes.clone());
            }
            match https::exchange(request.header(AUTHORIZATION, &authorization), endpoint).await {
                Ok(https::Answer { status, reason: status_line, body, .. }) => {
                    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
                    let reason = quote(&reason(&answer, status_line.as_deref()), [&token]);
                    return data_of(status, answer, format!("{method} {path} got {}{reason}", status.as_u16()));
                }
                Err(unanswered) => {
                    self.preferred.store((index + 1) % self.endpoints.len(), Ordering::Relaxed);
                    // A write that may have arrived is for the caller to repeat, once it has looked again.
                    if unanswered.was_sent && method != Method::GET {
                        return Err(unanswered.error);
                    }
                    failure = unanswered.error;
                }
            }
        }
        Err(failure)
    }
}

/// Before libpve-http-server-perl 5.2.0, the message is only in the status line.
fn reason(answer: &Value, status_line: Option<&str>) -> String {
    let errors = answer["errors"].as_object().into_iter().flatten();
    let errors = errors.map(|(key, error)| format!("; {key}: {}", error.as_str().unwrap_or_default().trim()));
    answer["message"]
        .as_str()
        .or(status_line)
        .map(|message| format!(": {}", message.trim()))
        .into_iter()
        .chain(errors)
        .collect()
}

fn data_of(status: StatusCode, mut answer: Value, text: String) -> Result<Value, ProviderError> {
    match (status.as_u16(), answer.get_mut("data")) {
        (200, Some(data)) => Ok(data.take()),
        (200, None) => Err(ProviderError::Unavailable(format!("{text}, but not from Proxmox; check `endpoints`"))),
        (401, _) => Err(ProviderError::Refused(format!("{text}; Proxmox does not accept the token"))),
        (403, _) => Err(ProviderError::Refused(text)),
        (408 | 429 | 500.., _) => Err(classify(text, ProviderError::Unavailable)),
        _ => Err(classify(text, ProviderError::Refused)),
    }
}

/// Most failures are a 500 or a task's last words, so only the text tells them apart.
fn classify(text: String, otherwise: fn(String) -> ProviderError) -> ProviderError {
    if text.contains("already exists") {
        ProviderError::Conflict(text)
    } else if failure_class(&text) == FailureClass::SoldOut {
        ProviderError::SoldOut(text)
    } else if ["timeout", "is locked", "can't lock", "quorum"].iter().any(|sign| text.contains(sign)) {
        ProviderError::Unavailable(text)
    } else {
        otherwise(text)
    }
}

/// Percent-encodes text for a path or a form.
pub fn encode(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

/// Proxmox sends a number as a number or as a string, and a flag as 0 or 1. What is absent is 0.
pub fn number(value: &Value) -> u64 {
    let float = value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(|float| float as u64);
    value.as_u64().or(float).or(value.as_bool().map(u64::from)).unwrap_or(0)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
