//! NodeMigrations. Their definition, and the right to read them, may be missing, and may come and go.

use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Goal, Migration, MigrationRecord, MigrationStatus, Name, keys};
use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::kinds::{list, source};
use super::object::Remote;
use super::{MANAGER, call, classify, status_of};

const API_VERSION: &str = "clusterman.yelp.com/v1";
pub(super) const PATH: &str = "/apis/clusterman.yelp.com/v1/nodemigrations";
pub const HOW_TO_DEFINE: &str = "apply deploy/chart/crds/nodemigration.yaml";

/// Fails with `NotFound` if the kind is not defined. Discovery takes no right.
pub async fn probe(client: &Client) -> Result<(), ClusterError> {
    call("discover", "NodeMigration", client.list_api_group_resources(API_VERSION)).await.map(drop)
}

/// Fails with `NotFound` if the kind is not defined.
pub async fn all(client: &Client) -> Result<Vec<Migration>, ClusterError> {
    let (kind, mut found) = (Kind::NodeMigration, Vec::new());
    let mut keep = |object| {
        if let Object::Migration(migration) = object {
            found.push(*migration);
        }
    };
    list(&source(client, kind), kind, &mut Reducer::default(), &mut keep).await?;
    Ok(found)
}

/// Fails with `NotFound` if the kind is not defined, and with `Conflict` if the name is taken.
pub async fn create(client: &Client, migration: &Migration, goal: &Goal) -> Result<(), ClusterError> {
    let remote = Remote { client, path: PATH.into(), label: format!("the migration {}", migration.name) };
    let Goal { selector, condition } = goal;
    let body = json!({
        "apiVersion": API_VERSION,
        "kind": "NodeMigration",
        "metadata": {"name": migration.name, "labels": {
            (keys::MIGRATION_STATUS): MigrationStatus::Pending, (keys::MIGRATION_ATTEMPTS): "0", (keys::POOL): migration.pool,
        }},
        "spec": {
            "cluster": migration.cluster,
            "pool": migration.pool,
            "label_selectors": Value::from_iter((!selector.is_empty()).then(|| selector.to_string())),
            "condition": {"trait": condition.subject.to_string(), "operator": condition.comparison, "target": condition.target()},
        },
    });
    let query = format!("?fieldManager={MANAGER}");
    remote.exchange("create", Method::POST, &query, &body).await?.map(drop).map_err(|error| match status_of(&error) {
        Some(status) if status.code == 422 && status.message.contains("spec.condition.trait") => {
            ClusterError::Forbidden(format!(
                "this cluster's definition of NodeMigration lacks the trait {}; {HOW_TO_DEFINE}",
                condition.subject
            ))
        }
        _ => classify("create", &remote.label, &error),
    })
}

/// Fails with `Conflict` if the object has changed since it was read, so that it never undoes a `stop`.
pub(super) async fn record(
    client: &Client,
    name: &Name,
    revision: &Name,
    record: &MigrationRecord,
) -> Result<(), ClusterError> {
    let metadata = json!({
        "resourceVersion": revision,
        "labels": {(keys::MIGRATION_STATUS): record.status, (keys::MIGRATION_ATTEMPTS): record.attempts.to_string()},
        "annotations": {(keys::MIGRATION_PROGRESS): record.progress.annotation()},
    });
    remote(client, name).patch("", &json!({"metadata": metadata})).await
}

/// Fails with `Conflict` if the object has changed since it was read, since it may have ended meanwhile.
pub async fn stop(client: &Client, migration: &Migration) -> Result<(), ClusterError> {
    let metadata =
        json!({"resourceVersion": migration.revision, "labels": {(keys::MIGRATION_STATUS): MigrationStatus::Stop}});
    remote(client, &migration.name).patch("", &json!({"metadata": metadata})).await
}

fn remote<'a>(client: &'a Client, name: &Name) -> Remote<'a> {
    Remote { client, path: format!("{PATH}/{name}"), label: format!("the migration {name}") }
}
