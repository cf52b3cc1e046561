//! NodeMigration objects, and the images that make them worth creating.

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Migration, MigrationRecord, Name, SystemInfo};
use serde::Deserialize;

use super::State;

/// Changes to what a group's new nodes report.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    kernel: Option<Name>,
    os: Option<Name>,
    kubelet: Option<Name>,
}

impl Image {
    pub fn apply(&self, info: &mut SystemInfo) {
        let SystemInfo { kernel_version, os_image, kubelet_version, .. } = info;
        for (new, old) in [(&self.kernel, kernel_version), (&self.os, os_image), (&self.kubelet, kubelet_version)] {
            new.iter().for_each(|new| old.clone_from(new));
        }
    }
}

impl State {
    /// Creates or replaces it, with a new revision.
    pub fn add_migration(&mut self, migration: Migration) {
        let revision = self.new_uid().to_string().into();
        self.publish(Object::Migration(Box::new(Migration { revision, ..migration })));
        self.cluster_changed = true;
    }

    pub(super) fn record_migration(
        &mut self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError> {
        let label = || format!("the migration {name}");
        let migration = self.cluster.migrations.get(name).ok_or_else(|| ClusterError::NotFound(label()))?;
        if migration.revision != *revision {
            return Err(ClusterError::Conflict(label()));
        }
        self.add_migration(Migration { record: record.clone(), ..migration.clone() });
        Ok(())
    }
}
