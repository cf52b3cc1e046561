//! Pauses, which the command line writes and the loop only reads.

use ebbtide_model::cluster::Cluster;
use ebbtide_model::{Brake, BrakeKind, Name, Time};
use serde::{Deserialize, Serialize};

use super::StateClient;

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
    StateClient::update(cluster, pool, |state| {
        let pause = decide(state.pause.as_ref())?;
        Ok(std::mem::replace(&mut state.pause, pause))
    })
    .await?
}
