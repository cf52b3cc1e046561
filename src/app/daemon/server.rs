//! `/metrics`, `/healthz` and `/readyz`. Nothing here names a pod or a node, since nobody is authenticated.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use ebbtide_adapters::kubernetes::Kubernetes;
use ebbtide_controller::{Observer, Setup};
use ebbtide_model::Time;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::Instant;

use super::gate::Gate;
use crate::telemetry::{Metrics, Vitals};

/// A leader whose loop is this much overdue would hold the Lease for ever and do nothing, so it asks to be restarted.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// When the loop last came round.
pub(super) struct Heartbeat(watch::Sender<Option<Instant>>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl Heartbeat {
    pub fn beat(&self) {
        self.0.send_replace(Some(Instant::now()));
    }
}

impl Observer for Heartbeat {
    fn ticked(&self, _now: Time) {
        self.beat();
    }
}

pub(super) struct Probes {
    pub cluster: Arc<Kubernetes>,
    pub gate: Arc<Gate>,
    pub metrics: Arc<Metrics>,
    pub heartbeat: Arc<Heartbeat>,
    pub setup: watch::Receiver<Arc<Setup>>,
}

impl Probes {
    fn vitals(&self) -> Vitals {
        let is_dry_run = self.gate.is_dry_run();
        Vitals { is_dry_run, is_leader: is_dry_run || self.gate.is_open(), view_age: self.cluster.stale_for() }
    }
}

pub(super) async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let fix = || format!("cannot listen on {address} (set `listen` in the config, or EBBTIDE_LISTEN)");
    let listener = TcpListener::bind(address).await.with_context(fix)?;
    tracing::info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
    Ok(listener)
}

pub(super) async fn serve(listener: TcpListener, probes: Probes) {
    let routes =
        Router::new().route("/metrics", get(metrics)).route("/healthz", get(health)).route("/readyz", get(ready));
    if let Err(error) = axum::serve(listener, routes.with_state(Arc::new(probes))).await {
        tracing::error!(error = error.to_string(), "the server stopped");
    }
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], probes.metrics.render(probes.vitals()))
}

/// A restart does not mend an API server or a provider, so their faults do not count.
async fn health(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    let patience = probes.setup.borrow().config.interval.saturating_add(STUCK_AFTER);
    let is_overdue = probes.heartbeat.0.borrow().is_some_and(|beat| beat.elapsed() > patience);
    answer(!(is_overdue && probes.vitals().is_leader), "the loop is stuck\n")
}

/// A standby is ready too, or a rolling update would never end.
async fn ready(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    answer(probes.vitals().view_age.is_some(), "the view of the cluster has not loaded\n")
}

fn answer(is_ok: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if is_ok { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}
