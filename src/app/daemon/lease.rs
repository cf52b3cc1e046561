//! Leader election on one Lease.
//!
//! No replica trusts another's clock. A standby takes the Lease once it has seen it unchanged for [`DURATION`], and the
//! leader stops [`TENURE`] after it *began* its last good renewal, which is earlier.

use std::time::Duration;

use ebbtide_adapters::kubernetes::{classify, within};
use ebbtide_model::cluster::ClusterError;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::gate::Tenure;

pub(crate) const NAME: &str = "ebbtide";
const DURATION: Duration = Duration::from_secs(15);
const TENURE: Duration = Duration::from_secs(10);
pub(super) const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Short enough for a second try within one tenure.
const DEADLINE: Duration = Duration::from_secs(4);
pub(super) const LONGEST_TAKEOVER: Duration = Duration::from_secs(20);

/// A candidate that is campaigning, in a task of its own.
pub(super) struct Election {
    leave: CancellationToken,
    task: JoinHandle<()>,
}

impl Election {
    pub fn enter(mut candidate: Candidate) -> Self {
        let leave = CancellationToken::new();
        let left = leave.clone();
        let task = tokio::spawn(async move {
            left.run_until_cancelled(candidate.campaign()).await;
            if let Err(error) = candidate.release().await {
                warn!(error = error.to_string(), "the Lease was not released, and will run out");
            }
        });
        Self { leave, task }
    }

    /// Releases the Lease if we hold it, so that a standby need not wait.
    pub async fn leave(self) {
        self.leave.cancel();
        let _ = self.task.await;
    }
}

pub(super) struct Candidate {
    api: Api<Lease>,
    label: String,
    identity: String,
    tenure: watch::Sender<Option<Tenure>>,
    term: u64,
    /// The Lease as our last write left it.
    written: Option<Lease>,
    rival: Option<Rival>,
}

struct Rival {
    holder: String,
    version: Option<String>,
    /// When its claim runs out, unless the Lease changes before.
    expires: Instant,
}

impl Candidate {
    pub fn new(client: &Client, namespace: &str, identity: String, tenure: watch::Sender<Option<Tenure>>) -> Self {
        let (api, label) = (Api::namespaced(client.clone(), namespace), format!("Lease {namespace}/{NAME}"));
        Self { api, label, identity, tenure, term: 0, written: None, rival: None }
    }

    async fn campaign(&mut self) {
        let mut last_fault = None;
        loop {
            let began = Instant::now();
            let fault = self.claim().await.err().filter(|fault| !matches!(fault, ClusterError::Conflict(_)));
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                let fix = if let ClusterError::NotFound(_) = error { "; create the namespace" } else { "" };
                warn!(error = format!("{error}{fix}"), "cannot take or renew the Lease");
            }
            last_fault = fault;
            sleep_until(began + if self.written.is_some() { RENEW_EVERY } else { RETRY_EVERY }).await;
        }
    }

    async fn claim(&mut self) -> Result<(), ClusterError> {
        let current = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.ask("get", self.api.get_opt(NAME)).await?,
        };
        if self.is_taken(current.as_ref()) {
            self.tenure.send_replace(None);
            return Ok(());
        }
        let began = Instant::now();
        let was_ours = current.as_ref().and_then(holder) == Some(&self.identity);
        let params = PostParams::default();
        let written = match current {
            Some(lease) => self.ask("update", self.api.replace(NAME, &params, &self.signed(lease))).await?,
            None => self.ask("create", self.api.create(&params, &self.signed(Lease::default()))).await?,
        };
        if !was_ours || !self.tenure.borrow().is_some_and(|tenure| tenure.holds()) {
            self.term += 1;
            info!(lease = self.label, "became the leader");
        }
        self.tenure.send_replace(Some(Tenure { term: self.term, until: began + TENURE }));
        (self.written, self.rival) = (Some(written), None);
        Ok(())
    }

    /// Whether another replica may still believe that it leads.
    fn is_taken(&mut self, lease: Option<&Lease>) -> bool {
        // A deleted Lease tells its holder nothing, so the claim that was last seen stands.
        if let Some(lease) = lease {
            let Some(holder) = holder(lease).filter(|&holder| *holder != self.identity) else {
                return false;
            };
            if self.rival.as_ref().is_none_or(|rival| rival.holder != *holder) {
                info!(lease = self.label, holder, "another replica holds the Lease; standing by");
            }
            let version = lease.metadata.resource_version.clone();
            if self.rival.as_ref().is_none_or(|rival| rival.version != version) {
                let stated = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                let expires = Instant::now() + stated.map_or(DURATION, Duration::from_secs);
                self.rival = Some(Rival { holder: holder.clone(), version, expires });
            }
        }
        self.rival.as_ref().is_some_and(|rival| Instant::now() < rival.expires)
    }

    /// It keeps the `resourceVersion`, so that of two claims only one is written.
    fn signed(&self, mut lease: Lease) -> Lease {
        let now = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(NAME.to_owned());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        lease
    }

    async fn release(&mut self) -> Result<(), ClusterError> {
        self.tenure.send_replace(None);
        // A renewal that was cut short may land between our read and our write, but only once.
        match self.clear_holder().await {
            Err(ClusterError::Conflict(_)) => self.clear_holder().await,
            outcome => outcome,
        }
    }

    async fn clear_holder(&self) -> Result<(), ClusterError> {
        let current = self.ask("get", self.api.get_opt(NAME)).await?;
        if let Some(mut lease) = current.filter(|lease| holder(lease) == Some(&self.identity)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.ask("update", self.api.replace(NAME, &PostParams::default(), &lease)).await?;
            info!(lease = self.label, "released the Lease");
        }
        Ok(())
    }

    async fn ask<T>(&self, verb: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, ClusterError> {
        within(DEADLINE, verb, &self.label, request).await?.map_err(|error| classify(verb, &self.label, &error))
    }
}

pub(super) fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}
