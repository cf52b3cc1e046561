//! CSIDrivers and CSIStorageCapacities: where there is room for new volumes.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{Quantity, StorageCapacity, StorageDriver};
use serde::Deserialize;

use super::placement::LabelSelector;
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiDriver {
    metadata: Metadata,
    spec: DriverSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: bool,
}

impl Fields for CsiDriver {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let reports_capacity = self.spec.storage_capacity || reducer.parse_warning().is_some();
        Object::StorageDriver(StorageDriver { name: reducer.name(&self.metadata.name), reports_capacity })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiStorageCapacity {
    metadata: Metadata,
    storage_class_name: String,
    node_topology: Option<LabelSelector>,
    capacity: String,
    maximum_volume_size: String,
}

impl Fields for CsiStorageCapacity {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let nodes = self.node_topology.as_ref().map(|selector| selector.reduce(reducer));
        Object::StorageCapacity(StorageCapacity {
            key: reducer.key(&self.metadata),
            class: reducer.name(&self.storage_class_name),
            free: reducer.quantity(&self.capacity).map(Quantity::units),
            largest_volume: reducer.quantity(&self.maximum_volume_size).map(Quantity::units),
            nodes: nodes.filter(|_| reducer.parse_warning().is_none()),
        })
    }
}
