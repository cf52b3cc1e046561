//! NodeMigrations, of `clusterman.yelp.com/v1`.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{Goal, Migration, MigrationRecord, MigrationStatus, Progress, keys};
use serde::Deserialize;

use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeMigration {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    cluster: String,
    pool: String,
    label_selectors: Vec<String>,
    condition: Condition,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#trait: String,
    operator: String,
    target: String,
}

impl Fields for NodeMigration {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec } = self;
        let created = reducer.time(&metadata.creation_timestamp);
        let Condition { r#trait, operator, target } = &spec.condition;
        // A selector that was misread as empty would take in the whole pool.
        let goal = match reducer.parse_warning() {
            Some(parse_warning) => Err(parse_warning.to_owned()),
            None => Goal::parse([r#trait, operator, target], &spec.label_selectors),
        };
        let stated = metadata.labels.get(keys::MIGRATION_STATUS);
        let status = match stated.map_or(MigrationStatus::Pending, |it| it.parse().unwrap_or(MigrationStatus::Unknown))
        {
            status if status.is_open() && metadata.is_deleting() => MigrationStatus::Stop,
            status => status,
        };
        let attempts = metadata.labels.get(keys::MIGRATION_ATTEMPTS).and_then(|text| text.parse().ok()).unwrap_or(0);
        let progress = metadata.annotation(keys::MIGRATION_PROGRESS).map(Progress::parse).unwrap_or_default();
        Object::Migration(Box::new(Migration {
            name: metadata.name.as_str().into(),
            revision: metadata.resource_version.as_str().into(),
            created,
            cluster: spec.cluster.as_str().into(),
            pool: reducer.name(&spec.pool),
            goal,
            record: MigrationRecord { status, attempts, progress },
        }))
    }
}
