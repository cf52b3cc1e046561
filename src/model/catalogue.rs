//! What a provider has on offer, for a group that states requirements in place of one kind of machine.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::config::Commitment;
use super::{Labels, Name, NodeTemplate, keys};

/// Everything that the provider sells, whatever the group's requirements. The planner applies those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalogue {
    /// Sorted by name.
    entries: Vec<CatalogueEntry>,
    /// Capacity that the provider knows to be paid for, such as EC2's capacity reservations.
    pub commitments: Vec<Commitment>,
}

/// Every price is a finite number. `Eq` lets two `Arc`s be compared by pointer first.
impl Eq for Catalogue {}

impl Catalogue {
    /// Of two entries with one name, the first is kept.
    pub fn new(mut entries: Vec<CatalogueEntry>, commitments: Vec<Commitment>) -> Self {
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        Self { entries, commitments }
    }

    pub fn entries(&self) -> &[CatalogueEntry] {
        &self.entries
    }

    pub fn entry(&self, name: &str) -> Option<&CatalogueEntry> {
        self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok().map(|at| &self.entries[at])
    }
}

/// One offering: an instance type in a zone, with a capacity type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogueEntry {
    /// See [`offering_name`].
    pub name: Name,
    /// The labels include the instance type, the zone, the capacity type and the architecture.
    pub template: Arc<NodeTemplate>,
    /// For an hour. `None` if the provider has no price, and then the offering is never bought.
    price: Option<f64>,
    /// False while the provider knows that an order would fail.
    pub is_available: bool,
}

impl CatalogueEntry {
    /// `None` if the template's labels lack the instance type. A price that is not above zero counts as missing.
    pub fn new(template: impl Into<Arc<NodeTemplate>>, price: Option<f64>) -> Option<Self> {
        let template = template.into();
        let name = offering_of(&template.labels)?;
        Some(Self { name, template, price: price.filter(|it| it.is_finite()), is_available: true })
    }

    pub fn price(&self) -> Option<f64> {
        self.price.filter(|price| *price > 0.0)
    }

    pub fn instance_type(&self) -> &str {
        self.template.labels.get(keys::INSTANCE_TYPE).map_or("", Name::as_str)
    }

    pub fn zone(&self) -> Option<&Name> {
        self.template.labels.zone()
    }

    pub fn is_spot(&self) -> bool {
        self.template.labels.has(keys::CAPACITY_TYPE, keys::SPOT)
    }
}

/// Such as `m5.large/us-east-1a/spot`.
pub fn offering_name(instance_type: &str, zone: &str, is_spot: bool) -> Name {
    format!("{instance_type}/{zone}/{}", if is_spot { keys::SPOT } else { keys::ON_DEMAND }).into()
}

pub fn is_spot_offering(name: &str) -> bool {
    name.rsplit('/').next() == Some(keys::SPOT)
}

/// The name of the offering that a node with these labels is of.
pub fn offering_of(labels: &Labels) -> Option<Name> {
    let zone = labels.zone().map_or("", Name::as_str);
    Some(offering_name(labels.get(keys::INSTANCE_TYPE)?, zone, labels.has(keys::CAPACITY_TYPE, keys::SPOT)))
}
