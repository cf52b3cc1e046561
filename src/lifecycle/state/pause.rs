//! Pauses, which the command line writes and the loop only reads.

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::PoolState;
use crate::cluster::{Cluster, ClusterError, StoredState};
use crate::model::{Brake, BrakeKind, Name, Time};

/// Conflicts that a write sits out before it gives up.
const ATTEMPTS: u32 = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub owner: String,
    pub reason: Option<String>,
    pub since: Time,
    pub until: Time,
}

impl Pause {
    pub fn description(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("paused by {}{reason}", self.owner)
    }

    pub fn brake(&self, pool: &Name) -> Brake {
        Brake { until: Some(self.until), ..Brake::on_pool(BrakeKind::Paused, pool, self.description()) }
    }
}

/// Stores what `decide` makes of the pool's pause, and returns the pause that was there before.
pub async fn set_pause(
    cluster: &dyn Cluster,
    pool: &Name,
    decide: impl Fn(Option<&Pause>) -> anyhow::Result<Option<Pause>>,
) -> anyhow::Result<Option<Pause>> {
    for _ in 0..ATTEMPTS {
        let stored = cluster.load_state(pool).await?.unwrap_or_default();
        let mut state = PoolState::parse(&stored.document)?;
        let pause = decide(state.pause.as_ref())?;
        if pause == state.pause {
            return Ok(pause);
        }
        let before = std::mem::replace(&mut state.pause, pause);
        state.serial = state.serial.saturating_add(1);
        match cluster.store_state(pool, &StoredState { document: state.document()?, ..stored }).await {
            Ok(_) => return Ok(before),
            Err(ClusterError::Conflict(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("the stored state changed {ATTEMPTS} times while we tried to write it; try again")
}
