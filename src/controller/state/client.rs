//! How a command changes a pool's stored state, beside a loop that may be writing it too.

use anyhow::Context;
use ebbtide_model::Name;
use ebbtide_model::cluster::{Cluster, ClusterError, StoredState};
use ebbtide_model::conflict::retry_on_conflict;

use super::PoolState;

/// A pool's stored state as a command read it.
pub struct StateClient {
    pub state: PoolState,
    read: PoolState,
    pool: Name,
    revision: Option<Name>,
}

impl StateClient {
    pub async fn read(cluster: &dyn Cluster, pool: &Name) -> anyhow::Result<Self> {
        let StoredState { document, revision } = cluster.load_state(pool).await?.unwrap_or_default();
        let state = PoolState::parse(&document)?;
        Ok(Self { read: state.clone(), state, pool: pool.clone(), revision })
    }

    /// False, with nothing written, if someone else has written since it was read.
    pub async fn write(mut self, cluster: &dyn Cluster) -> anyhow::Result<bool> {
        if self.state == self.read {
            return Ok(true);
        }
        self.state.serial = self.state.serial.saturating_add(1);
        let stored = StoredState { document: self.state.shed_to_fit()?, revision: self.revision };
        match cluster.store_state(&self.pool, &stored).await {
            Ok(_) => Ok(true),
            Err(ClusterError::Conflict(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// For a change that is right whatever else has changed. It returns what the stored attempt did.
    pub async fn update<T>(
        cluster: &dyn Cluster,
        pool: &Name,
        change: impl Fn(&mut PoolState) -> T,
    ) -> anyhow::Result<T> {
        let attempt = || async {
            let mut client = Self::read(cluster, pool).await?;
            let outcome = change(&mut client.state);
            anyhow::Ok(client.write(cluster).await?.then_some(outcome))
        };
        let stored = retry_on_conflict(attempt).await?;
        stored.with_context(|| format!("the stored state of pool {pool} kept changing while we wrote it; try again"))
    }
}
