//! Writes the planned status of each ProvisioningRequest and CapacityBuffer.

use std::collections::BTreeMap;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{Name, ObjectKey, RequestKind, StatusUpdate};
use ebbtide_planner::Plan;

use crate::calls::Reply;
use crate::context::Context;
use crate::retry::Retry;

/// Each write brings another pass, so a backlog is worked off in steps of this size.
const MOST_A_PASS: usize = 100;

/// Keyed by the object and its `resourceVersion`. A successful write stays marked as in flight, so that it is not
/// repeated while the watch cache still shows the old version.
#[derive(Default)]
pub(crate) struct StatusWrites(BTreeMap<(RequestKind, ObjectKey, Name), Retry>);

impl StatusWrites {
    pub fn carry_out(&mut self, plan: &Plan, cx: &mut Context) {
        let mut earlier = std::mem::take(&mut self.0);
        let updates = plan.requests.iter().filter_map(|request| Some((&request.pool, request.update.as_ref()?)));
        for (pool, update) in updates.take(MOST_A_PASS) {
            let key = (update.kind, update.key.clone(), update.revision.clone());
            let mut retry = earlier.remove(&key).unwrap_or_default();
            if !retry.holds_back(&mut cx.timing) && retry.begin(&mut cx.timing) {
                let (cluster, pool, update) = (cx.cluster.clone(), pool.clone(), Box::new(update.clone()));
                cx.calls.push(Box::pin(async move {
                    let result = cluster.update_status(&update).await;
                    Reply::StatusUpdated { pool, update, result }
                }));
            }
            self.0.insert(key, retry);
        }
    }

    pub fn receive(&mut self, pool: &Name, update: StatusUpdate, result: Result<(), ClusterError>, cx: &mut Context) {
        let Err(error) = result else { return };
        // Someone else changed or deleted the object. That is no failure: the watch will deliver the change.
        if !matches!(error, ClusterError::Conflict(_) | ClusterError::NotFound(_)) {
            cx.failed(pool, "update-status", format!("{} {}", update.kind, update.key), error);
        }
        if let Some(retry) = self.0.get_mut(&(update.kind, update.key, update.revision)) {
            retry.fail(&mut cx.timing);
            retry.holds_back(&mut cx.timing);
        }
    }
}
