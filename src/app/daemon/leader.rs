//! Whether a daemon leads, as far as its Lease tells someone who only reads it.
//!
//! A standby and a dry run write nothing, so they cannot be seen.

use std::time::Duration;

use ebbtide_adapters::kubernetes::call;
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{Name, Time};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::lease::{NAME, RENEW_EVERY, holder};

/// A leader that is well renews twice in this time.
const SILENCE: Duration = Duration::from_secs(2 * RENEW_EVERY.as_secs() + 1);
const POLL: Duration = Duration::from_millis(500);

#[derive(Default, Serialize)]
pub(crate) struct Leader {
    pub state: LeaderState,
    /// The identity in the Lease: a host's or a pod's name, and a random part.
    pub holder: Option<String>,
    /// Both times are by the holder's clock.
    pub since: Option<Time>,
    pub renewed: Option<Time>,
    /// Why the Lease could not be read.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LeaderState {
    /// The holder renews the Lease.
    Running,
    /// The holder has stopped renewing it.
    Stale,
    /// The last holder gave it up.
    Released,
    NoLease,
    #[default]
    Unknown,
}

impl Leader {
    pub async fn read(client: &Client, namespace: &str) -> Self {
        let observed = Self::observe(&Api::namespaced(client.clone(), namespace), namespace).await;
        observed.unwrap_or_else(|error| Self { error: Some(error.to_string()), ..Self::default() })
    }

    /// The holder's clock may differ from ours, so a Lease that does not look fresh is watched for a renewal.
    async fn observe(api: &Api<Lease>, namespace: &str) -> Result<Self, ClusterError> {
        let (label, began) = (format!("Lease {namespace}/{NAME}"), Instant::now());
        let mut first_renewal = None;
        loop {
            let Some(lease) = call("get", &label, api.get_opt(NAME)).await? else {
                return Ok(Self { state: LeaderState::NoLease, ..Self::default() });
            };
            let spec = lease.spec.clone().unwrap_or_default();
            let [since, renewed] = [spec.acquire_time, spec.renew_time].map(|time| Some(Time::from(time?.0)));
            let now = Time::from(Timestamp::now());
            let is_fresh = renewed.is_some_and(|at| now - SILENCE < at && at < now + SILENCE);
            let state = match holder(&lease) {
                None => return Ok(Self { state: LeaderState::Released, renewed, ..Self::default() }),
                Some(_) if is_fresh || *first_renewal.get_or_insert(renewed) != renewed => LeaderState::Running,
                Some(_) if began.elapsed() >= SILENCE => LeaderState::Stale,
                Some(_) => {
                    sleep(POLL).await;
                    continue;
                }
            };
            return Ok(Self { state, holder: holder(&lease).cloned(), since, renewed, error: None });
        }
    }
}

/// The namespaces that have the Lease. A daemon whose pools only observe leaves no other trace.
pub(crate) async fn lease_namespaces(client: &Client, only: Option<&str>) -> Result<Vec<Name>, ClusterError> {
    let leases: Vec<Lease> = match only {
        Some(name) => {
            Vec::from_iter(call("get", "the Lease", Api::namespaced(client.clone(), name).get_opt(NAME)).await?)
        }
        None => {
            let named = ListParams::default().fields(&format!("metadata.name={NAME}"));
            call("list", "Leases", Api::all(client.clone()).list(&named)).await?.items
        }
    };
    Ok(leases.iter().filter_map(|lease| Some(lease.namespace()?.into())).collect())
}
