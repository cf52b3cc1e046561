//! The JSON of the call for the catalogue, and the checks on what it holds.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::config::{Commitment, GroupDevices, values};
use ebbtide_model::{
    Catalogue, CatalogueEntry, Labels, Name, NodeTemplate, PODS, Resources, Selector, Taint, keys, offering_name,
};
use serde::{Deserialize, Serialize};

/// The kubelet's default.
const MOST_PODS: i64 = 110;

#[derive(Deserialize)]
pub struct Served {
    offerings: Vec<Offered>,
    #[serde(default)]
    commitments: Vec<Committed>,
}

/// What names an offering, in the catalogue, in an order and in the list.
#[derive(Serialize, Deserialize)]
pub struct Offering {
    instance_type: Name,
    zone: Name,
    #[serde(default)]
    capacity_type: CapacityType,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum CapacityType {
    #[default]
    OnDemand,
    Spot,
}

impl Offering {
    pub fn of(entry: &CatalogueEntry) -> Self {
        Self {
            instance_type: entry.instance_type().into(),
            zone: entry.zone().map_or("", Name::as_str).into(),
            capacity_type: if entry.is_spot() { CapacityType::Spot } else { CapacityType::OnDemand },
        }
    }

    pub fn name(&self) -> Name {
        offering_name(&self.instance_type, &self.zone, self.capacity_type == CapacityType::Spot)
    }
}

#[derive(Deserialize)]
struct Offered {
    #[serde(flatten)]
    offering: Offering,
    architecture: Option<Name>,
    price: Option<f64>,
    available: Option<bool>,
    #[serde(deserialize_with = "values::quantities::deserialize")]
    allocatable: Resources,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    taints: Vec<Taint>,
    #[serde(default)]
    volume_limits: BTreeMap<Name, u32>,
    #[serde(default)]
    devices: Vec<GroupDevices>,
    #[serde(default, deserialize_with = "values::limits::deserialize")]
    storage: BTreeMap<Name, i64>,
}

/// Unlike the config's, it lets unknown fields pass.
#[derive(Deserialize)]
struct Committed {
    name: Name,
    #[serde(default, deserialize_with = "values::optional_selector::deserialize")]
    covers: Option<Selector>,
    count: Option<u32>,
    list_price: Option<f64>,
    #[serde(default)]
    marginal_share: f64,
}

impl Served {
    /// The error says what is wrong with it.
    pub fn into_catalogue(self) -> Result<Catalogue, String> {
        let entries = self.offerings.into_iter().map(Offered::into_entry).collect::<Result<Vec<_>, _>>()?;
        let mut names = BTreeSet::new();
        if let Some(entry) = entries.iter().find(|entry| !names.insert(entry.name.clone())) {
            return Err(format!("it lists {} twice", entry.name));
        }
        if entries.is_empty() {
            return Err("it has no offerings".into());
        }
        if entries.iter().all(|entry| entry.price().is_none()) {
            return Err("no offering has a price above zero".into());
        }
        let commitments = self.commitments.into_iter().map(Committed::into_commitment).collect::<Result<_, _>>()?;
        Ok(Catalogue::new(entries, commitments))
    }
}

impl Offered {
    fn into_entry(self) -> Result<CatalogueEntry, String> {
        let Self { offering, mut allocatable, mut labels, taints, volume_limits, storage, .. } = self;
        let name = offering.name();
        if offering.instance_type.is_empty() || offering.zone.is_empty() {
            return Err(format!("{name} needs an instance_type and a zone"));
        }
        if allocatable.cpu() <= 0 || allocatable.memory() <= 0 {
            return Err(format!("{name} needs cpu and memory in its allocatable"));
        }
        if allocatable.pods() == 0 {
            allocatable.set(PODS, MOST_PODS);
        }
        let is_spot = offering.capacity_type == CapacityType::Spot;
        labels.insert(keys::CAPACITY_TYPE, if is_spot { keys::SPOT } else { keys::ON_DEMAND });
        labels.insert(keys::INSTANCE_TYPE, offering.instance_type);
        labels.insert(keys::ZONE, offering.zone);
        let architecture = self.architecture.or_else(|| labels.architecture().cloned());
        labels.insert(keys::ARCH, architecture.unwrap_or_else(|| "amd64".into()));
        if !labels.contains(keys::OS) {
            labels.insert(keys::OS, "linux");
        }
        // They go into user data, and onto Nodes.
        let marks = labels.iter().chain(taints.iter().map(|taint| (&taint.key, &taint.value)));
        for (key, value) in marks {
            if !keys::is_label_key(key) || !keys::is_label_value(value) {
                return Err(format!("{name} has {key}={value}, which no node can have"));
            }
        }
        let devices = self.devices.iter().map(GroupDevices::pool).collect();
        let template = NodeTemplate { allocatable, labels, taints, volume_limits, devices, storage };
        let entry = CatalogueEntry::new(template, self.price.filter(|price| *price > 0.0));
        let mut entry = entry.ok_or_else(|| format!("{name} has no instance type"))?;
        entry.is_available = self.available != Some(false);
        Ok(entry)
    }
}

impl Committed {
    fn into_commitment(self) -> Result<Commitment, String> {
        let Self { name, covers, count, list_price, marginal_share } = self;
        if count.is_some() == list_price.is_some() || list_price.is_some_and(|price| price < 0.0) {
            return Err(format!("the commitment {name} needs either a count, or a list_price of zero or more"));
        }
        if !(0.0..=1.0).contains(&marginal_share) {
            return Err(format!("the commitment {name} needs a marginal_share from 0 to 1"));
        }
        Ok(Commitment { name, covers, count, list_price, marginal_share })
    }
}
