//! Writes each migration's planned status to its NodeMigration, and to its pool's stored state for `ebbtide status`.

use std::collections::BTreeMap;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{Migration, MigrationRecord, MigrationStatus, Name};
use ebbtide_planner::{MigrationPlan, Plan};

use super::LoopEvent;
use super::context::{Completion, Context};
use super::pool::PoolRun;
use super::retry::Retry;

/// The most migrations of a pool that are stored for `ebbtide status`.
const MAX_REPORTED: usize = 10;

/// Status writes, keyed by the migration's name and `resourceVersion`. A successful write stays marked as in flight, so
/// that it is not repeated while the watch cache still shows the old version.
pub(super) type Writes = BTreeMap<(Name, Name), Retry>;

pub(super) fn carry_out(plan: &Plan, pools: &mut [PoolRun], cx: &mut Context) {
    let state = cx.view.state.clone();
    let mut earlier = std::mem::take(&mut cx.migration_writes);
    for planned in &plan.migrations {
        let Some((migration, record)) = state.migrations.get(&planned.name).zip(planned.record.as_ref()) else {
            continue;
        };
        let key = (migration.name.clone(), migration.revision.clone());
        let mut retry = earlier.remove(&key).unwrap_or_default();
        if !retry.holds_back(cx) && retry.begin(cx) {
            write(migration.clone(), record.clone(), cx);
        }
        cx.migration_writes.insert(key, retry);
    }
    pools.iter_mut().filter(|pool| pool.acts() && pool.store.is_known()).for_each(|pool| report(plan, pool));
}

fn write(migration: Migration, record: MigrationRecord, cx: &mut Context) {
    let cluster = cx.cluster.clone();
    cx.calls.push(Box::pin(async move {
        let answer = cluster.record_migration(&migration.name, &migration.revision, &record).await;
        Box::new(move |_: &mut [PoolRun], cx: &mut Context| match answer {
            Ok(()) => tell(migration, record, cx),
            Err(error) => {
                // Someone else changed or deleted the object. That is no failure: the watch will deliver the change.
                if !matches!(error, ClusterError::Conflict(_) | ClusterError::NotFound(_)) {
                    cx.failed(&migration.pool, "record-migration", &migration.name, error);
                }
                let key = (migration.name, migration.revision);
                if let Some(mut retry) = cx.migration_writes.remove(&key) {
                    retry.fail(cx);
                    retry.holds_back(cx);
                    cx.migration_writes.insert(key, retry);
                }
            }
        }) as Completion
    }));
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

fn report(plan: &Plan, pool: &mut PoolRun) {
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
