//! The catalogue that a simulated provider sells from, with its spot prices and stock-outs.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{Catalogue, CatalogueEntry, Name, Selector};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Debug, Default)]
pub struct Market {
    /// With the usual prices.
    pub catalogue: Arc<Catalogue>,
    /// Each spot price is within this share of its usual value.
    pub spot_variation: f64,
    /// How long spot prices stand.
    pub spot_period: Duration,
    /// The labels of the offerings that are sold out. As in a real cloud, only an order finds that out.
    pub sold_out: Vec<Selector>,
    /// An order for what is sold out succeeds, and its machines are then listed as failed.
    pub fails_late: bool,
}

impl Market {
    /// The catalogue with the spot prices of one period. They depend on nothing that a policy does.
    pub fn in_period(&self, period: u64, seed: u64) -> Arc<Catalogue> {
        if self.spot_variation == 0.0 {
            return self.catalogue.clone();
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(!period);
        let priced = |entry: &CatalogueEntry| {
            let change = if entry.is_spot() { self.spot_variation * random.random_range(-1.0..1.0) } else { 0.0 };
            CatalogueEntry::new(entry.template.clone(), entry.price().map(|price| price * (1.0 + change)))
        };
        let entries = self.catalogue.entries().iter().filter_map(priced).collect();
        Arc::new(Catalogue::new(entries, self.catalogue.commitments.clone()))
    }

    pub fn lowest_price(&self, entry: &CatalogueEntry) -> Option<f64> {
        Some(entry.price()? * if entry.is_spot() { 1.0 - self.spot_variation } else { 1.0 })
    }

    /// The first of these offerings that can be had.
    pub fn first_in_stock(&self, offerings: &[Name]) -> Option<&CatalogueEntry> {
        let mut entries = offerings.iter().filter_map(|name| self.catalogue.entry(name));
        entries.find(|entry| !self.sold_out.iter().any(|selector| selector.matches(&entry.template.labels)))
    }
}
