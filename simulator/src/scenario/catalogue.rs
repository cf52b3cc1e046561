//! A scenario's catalogue, which every group with `requirements` buys from.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::Group;
use ebbtide_model::{Catalogue, CatalogueEntry, Labels, Name, NodeTemplate, PODS, UsageError, keys};
use serde::Deserialize;

use super::Share;
use crate::world::{MAX_PODS, Market};

const MAX_OFFERINGS: usize = 30_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogueSpec {
    /// Each is written like a group, with a `name`, a `price` and a `node`.
    types: Vec<Group>,
    zones: Vec<Name>,
    /// The usual price of a spot machine, as a share of the type's. With none, there are no spot machines.
    spot_price: Option<Share>,
    spot_variation: Share,
    #[serde(with = "humantime_serde")]
    spot_period: Duration,
}

impl Default for CatalogueSpec {
    fn default() -> Self {
        let (zones, spot_period) = (vec!["a".into()], Duration::from_hours(1));
        Self { types: Vec::new(), zones, spot_price: None, spot_variation: Share(0.0), spot_period }
    }
}

impl CatalogueSpec {
    /// Every type in every zone. `more_types` come from a CSV file, and `saved` from the nodes of a saved cluster.
    pub fn market(&self, more_types: &[Group], saved: Vec<CatalogueEntry>) -> Result<Market, UsageError> {
        let wrong = |problem: String| Err(UsageError(format!("world.catalogue: {problem}")));
        if (self.types.len() + more_types.len()).saturating_mul(self.zones.len()) > MAX_OFFERINGS / 2 {
            return wrong(format!("there are over {} types and zones; leave some out", MAX_OFFERINGS / 2));
        }
        if self.spot_period < Duration::from_mins(1) {
            return wrong("`spot_period` is under a minute; write a longer time".into());
        }
        let capacity_types = [(keys::ON_DEMAND, Some(1.0)), (keys::SPOT, self.spot_price.map(|share| share.0))];
        let mut entries = Vec::new();
        for each in self.types.iter().chain(more_types) {
            let mut node = each.promised();
            let Some(price) =
                each.price.filter(|it| *it > 0.0 && node.allocatable.cpu().min(node.allocatable.memory()) > 0)
            else {
                return wrong(format!("the type {} needs a `price` above zero, and cpu and memory", each.name));
            };
            if node.allocatable.pods() == 0 {
                node.allocatable.set(PODS, MAX_PODS);
            }
            for zone in &self.zones {
                for (capacity_type, share) in capacity_types.iter().filter_map(|(name, share)| Some((*name, (*share)?)))
                {
                    let mut labels =
                        Labels::from_iter([(keys::ARCH, "amd64"), (keys::INSTANCE_TYPE, each.name.as_str())]);
                    labels.overlay(&node.labels);
                    labels.overlay(&Labels::from_iter([
                        (keys::ZONE, zone.as_str()),
                        (keys::CAPACITY_TYPE, capacity_type),
                    ]));
                    entries.extend(CatalogueEntry::new(NodeTemplate { labels, ..node.clone() }, Some(price * share)));
                }
            }
        }
        entries.extend(saved);
        if entries.is_empty() {
            return wrong(
                "a group has `requirements`, and nothing is on offer; list `types`, or pass --machines".into(),
            );
        }
        let catalogue = Arc::new(Catalogue::new(entries, Vec::new()));
        Ok(Market {
            catalogue,
            spot_variation: self.spot_variation.0,
            spot_period: self.spot_period,
            sold_out: Vec::new(),
            fails_late: false,
        })
    }
}
