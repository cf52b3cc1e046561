//! Writes each migration's planned status to its NodeMigration, and to its pool's stored state for `ebbtide status`.

use std::collections::BTreeMap;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{Migration, MigrationRecord, MigrationStatus, Name};
use ebbtide_planner::{MigrationPlan, Plan};

use crate::calls::Reply;
use crate::context::Context;
use crate::observer::LoopEvent;
use crate::records::PoolRecords;
use crate::retry::Retry;

/// The most migrations of a pool that are stored for `ebbtide status`.
const MAX_REPORTED: usize = 10;

/// Status writes, keyed by the migration's name and `resourceVersion`. A successful write stays marked as in flight, so
/// that it is not repeated while the watch cache still shows the old version.
#[derive(Default)]
pub(crate) struct MigrationWrites(BTreeMap<(Name, Name), Retry>);

impl MigrationWrites {
    pub fn carry_out(&mut self, plan: &Plan, cx: &mut Context) {
        let state = cx.view.state.clone();
        let mut earlier = std::mem::take(&mut self.0);
        for planned in &plan.migrations {
            let Some((migration, record)) = state.migrations.get(&planned.name).zip(planned.record.as_ref()) else {
                continue;
            };
            let key = (migration.name.clone(), migration.revision.clone());
            let mut retry = earlier.remove(&key).unwrap_or_default();
            if !retry.holds_back(&mut cx.timing) && retry.begin(&mut cx.timing) {
                let (cluster, migration, record) =
                    (cx.cluster.clone(), Box::new(migration.clone()), Box::new(record.clone()));
                cx.calls.push(Box::pin(async move {
                    let result = cluster.record_migration(&migration.name, &migration.revision, &record).await;
                    Reply::MigrationRecorded { migration, record, result }
                }));
            }
            self.0.insert(key, retry);
        }
    }

    pub fn receive(
        &mut self,
        migration: Migration,
        record: MigrationRecord,
        result: Result<(), ClusterError>,
        cx: &mut Context,
    ) {
        let Err(error) = result else { return tell(migration, record, cx) };
        // Someone else changed or deleted the object. That is no failure: the watch will deliver the change.
        if !matches!(error, ClusterError::Conflict(_) | ClusterError::NotFound(_)) {
            cx.failed(&migration.pool, "record-migration", &migration.name, error);
        }
        if let Some(retry) = self.0.get_mut(&(migration.name, migration.revision)) {
            retry.fail(&mut cx.timing);
            retry.holds_back(&mut cx.timing);
        }
    }
}

fn tell(before: Migration, after: MigrationRecord, cx: &Context) {
    // A migration that is rerun counts its attempts from zero and may fail in the same write, so the counter alone
    // would miss that failure.
    let attempt_failed = after.attempts > before.record.attempts || after.status == MigrationStatus::Failed;
    let met_a_limit = after.progress.attempt.limit.is_some() && before.record.progress.attempt.limit.is_none();
    if attempt_failed || met_a_limit || after.status != before.record.status {
        let detail = if after.progress.note.is_empty() { before.wanted() } else { after.progress.note };
        cx.tell(&LoopEvent::Migration {
            pool: before.pool,
            name: before.name,
            status: after.status,
            attempt_failed,
            detail,
        });
    }
}

pub(crate) fn report(plan: &Plan, pool: &mut PoolRecords) {
    if !pool.acts() || !pool.store.is_known() {
        return;
    }
    let own = plan.migrations.iter().filter(|each| each.pool == pool.name && each.status.is_open());
    let stored = |each: &MigrationPlan| MigrationPlan { nodes: Vec::new(), record: None, ..each.clone() };
    let own: Vec<_> = own.take(MAX_REPORTED).map(stored).collect();
    let known = &pool.store.state().migrations;
    if !known.iter().map(|each| (&each.name, each.status)).eq(own.iter().map(|each| (&each.name, each.status))) {
        pool.store.write_now().migrations = own;
    } else if *known != own {
        pool.store.write_lazily().migrations = own;
    }
}
