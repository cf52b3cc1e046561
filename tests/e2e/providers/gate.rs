//! A server on loopback between a provider and its platform, where a test can cut the line.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::tls::{Authority, TlsListener};

pub type Call = http::Request<Bytes>;
pub type Backend = Arc<dyn Fn(Call) -> BoxFuture<'static, Response> + Send + Sync>;

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    writes: AtomicUsize,
    /// The write that takes effect, but whose reply is lost as the line is cut. Zero for none.
    last_write: AtomicUsize,
}

pub struct Gate {
    pub url: String,
    state: Arc<State>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Gate {
    /// It serves HTTPS if it is given an authority.
    pub async fn start(authority: Option<&Authority>, backend: Backend) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http{}://{}", if authority.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let (state, mut server) = (Arc::new(State::default()), JoinSet::new());
        let shared = state.clone();
        let router = Router::new().fallback(move |request: Request| pass(shared.clone(), backend.clone(), request));
        match authority {
            Some(authority) => server.spawn(axum::serve(TlsListener::new(listener, authority), router).into_future()),
            None => server.spawn(axum::serve(listener, router).into_future()),
        };
        Self { url, state, _server: server }
    }

    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
    }

    pub fn cut_after_writes(&self, count: usize) {
        self.state.last_write.store(self.writes() + count, SeqCst);
    }

    pub fn is_cut(&self) -> bool {
        self.state.is_cut.load(SeqCst)
    }

    /// Returns whether it was cut.
    pub fn mend(&self) -> bool {
        self.state.last_write.store(0, SeqCst);
        self.state.is_cut.swap(false, SeqCst)
    }

    pub fn writes(&self) -> usize {
        self.state.writes.load(SeqCst)
    }
}

async fn pass(state: Arc<State>, backend: Backend, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let call = Call::from_parts(parts, axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default());
    if state.is_cut.load(SeqCst) {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let is_last = is_write(&call) && state.writes.fetch_add(1, SeqCst) + 1 == state.last_write.load(SeqCst);
    state.is_cut.fetch_or(is_last, SeqCst);
    let response = backend(call).await;
    if is_last { StatusCode::BAD_GATEWAY.into_response() } else { response }
}

fn is_write(call: &Call) -> bool {
    let target = call.headers().get("x-amz-target").map_or(&b""[..], |value| value.as_bytes());
    let asks_aws = |field: &[u8]| field.starts_with(b"Action=Describe") || field == b"DryRun=true";
    let only_asks = call.body().split(|byte| *byte == b'&').any(asks_aws)
        || target.split(|byte| *byte == b'.').any(|part| part.starts_with(b"Get"))
        || call.uri().path().ends_with("accessreviews")
        // Hetzner has no dry run, so a token's right to write is tried with an order that names nothing.
        || (call.uri().path().ends_with("/servers") && call.body()[..] == *b"{}");
    call.method() != http::Method::GET && !only_asks
}

/// Passes a call on to a plain HTTP server on loopback.
pub async fn forward(http: &reqwest::Client, port: u16, call: Call) -> (StatusCode, String) {
    let (parts, body) = call.into_parts();
    let request = http.request(parts.method, format!("http://127.0.0.1:{port}{}", parts.uri));
    let response = request.headers(parts.headers).body(body).send().await.unwrap();
    (response.status(), response.text().await.unwrap())
}

pub fn loopback_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// The API server, with an administrator's rights.
pub fn kubernetes(client: &kube::Client) -> Backend {
    let client = client.clone();
    Arc::new(move |mut call| {
        let client = client.clone();
        call.headers_mut().remove(http::header::AUTHORIZATION);
        call.headers_mut().remove(http::header::ACCEPT_ENCODING);
        Box::pin(async move {
            match client.send(call.map(|body| body.to_vec().into())).await {
                Ok(response) => response.map(Body::new),
                Err(_) => StatusCode::BAD_GATEWAY.into_response(),
            }
        })
    })
}
