//! Turns the stock into the catalogue that every group of the provider is listed with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::config::provider::Ec2Config;
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Catalogue, CatalogueEntry, Name, NodeTemplate, keys, offering_name};

use super::allocatable::allocatable;
use super::images::{Image, USUAL_DISK};
use super::instance_type::InstanceType;
use super::instances::Instance;
use super::shortages::Shortages;
use super::stock::Stock;

/// An instance type, a zone, and whether it is spot.
type Offering = (Name, Name, bool);

#[derive(Default)]
pub struct Publisher {
    /// With what it was made from.
    latest: Option<(Arc<Catalogue>, Arc<Stock>, Shortages)>,
    /// Those of every instance that has been listed. They keep an entry when they are no longer sold.
    in_use: BTreeSet<Offering>,
}

impl Publisher {
    /// Returns the same pointer for as long as the content is the same.
    pub fn publish(
        &mut self,
        config: &Ec2Config,
        stock: &Arc<Stock>,
        shortages: Shortages,
        instances: &[Instance],
    ) -> Result<Arc<Catalogue>, ProviderError> {
        let previous = self.latest.as_ref().map(|(catalogue, ..)| catalogue.clone());
        let mut lacks_entry = false;
        for instance in instances {
            let is_new = self.in_use.insert((instance.kind.clone(), instance.zone.clone(), instance.is_spot));
            lacks_entry |= is_new && previous.as_ref().is_none_or(|it| it.entry(&instance.offering()).is_none());
        }
        if let Some((catalogue, made_from, under)) = &self.latest
            && Arc::ptr_eq(made_from, stock)
            && *under == shortages
            && !lacks_entry
        {
            return Ok(catalogue.clone());
        }
        let catalogue = self.compile(config, stock, &shortages, previous.as_deref())?;
        let catalogue = previous.filter(|previous| **previous == catalogue).unwrap_or_else(|| Arc::new(catalogue));
        self.latest = Some((catalogue.clone(), stock.clone(), shortages));
        Ok(catalogue)
    }

    fn compile(
        &self,
        config: &Ec2Config,
        stock: &Stock,
        shortages: &Shortages,
        previous: Option<&Catalogue>,
    ) -> Result<Catalogue, ProviderError> {
        let (types, subnets, images) = (stock.types.get()?, stock.subnets.get()?, stock.images.get()?);
        let entry = |kind: &InstanceType, base: &NodeTemplate, zone: &Name, is_spot: bool, is_available: bool| {
            let zone_id = subnets.iter().find(|subnet| subnet.zone == *zone).map(|subnet| &subnet.zone_id);
            let template = placed(base, zone, zone_id, is_spot);
            // Thousands of templates outlive each change of a spot price.
            let known = previous.and_then(|it| it.entry(&offering_name(&kind.name, zone, is_spot)));
            let known = known.map(|entry| entry.template.clone()).filter(|known| **known == template);
            let price = price(config, stock, &kind.name, zone, is_spot);
            let mut entry = CatalogueEntry::new(known.unwrap_or_else(|| Arc::new(template)), price)?;
            entry.is_available = is_available;
            Some(entry)
        };
        let mut entries = Vec::new();
        for kind in types.values() {
            let Some(image) = images.of(kind) else { continue };
            let base = template(config, kind, Some(image));
            if base.allocatable.cpu() == 0 || base.allocatable.memory() == 0 {
                continue;
            }
            for zone in &kind.zones {
                let Some(subnet) = shortages.roomiest(subnets, zone) else { continue };
                for (is_spot, is_sold) in [(false, kind.sells_on_demand), (true, kind.sells_spot)] {
                    let is_available = shortages.has_room(subnet) && !shortages.rule_out(kind, is_spot);
                    entries.extend(is_sold.then(|| entry(kind, &base, zone, is_spot, is_available)).flatten());
                }
            }
        }
        if entries.iter().all(|entry| entry.price().is_none()) {
            let problem = "the catalogue is empty: no type with a price and an image is sold in the subnets' zones";
            return Err(ProviderError::Refused(problem.into()));
        }
        // Of two entries with one name, the catalogue keeps the first.
        for (name, zone, is_spot) in &self.in_use {
            let Some(kind) = types.get(name) else { continue };
            entries.extend(entry(kind, &template(config, kind, images.of(kind)), zone, *is_spot, false));
        }
        Ok(Catalogue::new(entries, stock.reservations.get().cloned().unwrap_or_default()))
    }
}

fn price(config: &Ec2Config, stock: &Stock, kind: &str, zone: &str, is_spot: bool) -> Option<f64> {
    if is_spot {
        return stock.spot.get().ok()?.get(&offering_name(kind, zone, true)).copied();
    }
    config.on_demand_prices.get(kind).or_else(|| stock.on_demand.get().ok()?.get(kind)).copied()
}

/// What the nodes of a type have in common, in any zone.
fn template(config: &Ec2Config, kind: &InstanceType, image: Option<&Image>) -> NodeTemplate {
    let mut labels = kind.labels.clone();
    labels.insert(keys::REGION, config.region.as_str());
    labels.insert(keys::BETA_REGION, config.region.as_str());
    let own_disks = image.map_or(1, |image| image.disks(config).len() as u32);
    let volumes = kind.volume_slots.map(|slots| (Name::from("ebs.csi.aws.com"), slots.saturating_sub(own_disks)));
    NodeTemplate {
        allocatable: allocatable(kind, config, image.map_or(USUAL_DISK, |image| image.room_for_pods(config)).0),
        labels,
        taints: Vec::new(),
        volume_limits: BTreeMap::from_iter(volumes),
        ..NodeTemplate::default()
    }
}

fn placed(base: &NodeTemplate, zone: &Name, zone_id: Option<&Name>, is_spot: bool) -> NodeTemplate {
    let mut template = base.clone();
    // Volumes select on any of these, depending on the driver that made them.
    for key in [keys::ZONE, keys::BETA_ZONE, "topology.ebs.csi.aws.com/zone"] {
        template.labels.insert(key, zone.clone());
    }
    if let Some(id) = zone_id.filter(|id| !id.is_empty()) {
        template.labels.insert("topology.k8s.aws/zone-id", id.clone());
    }
    template.labels.insert(keys::CAPACITY_TYPE, if is_spot { keys::SPOT } else { keys::ON_DEMAND });
    template
}
