//! Everything that is looked up to sell and launch instances, kept fresh in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::config::Commitment;
use ebbtide_model::provider::ProviderError;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::api::{Api, filter};
use super::images::Images;
use super::instance_type::InstanceType;
use super::prices::{self, Prices};
use super::setup::{self, Setup, Subnet};
use crate::providers::shared::aws::xml::Xml;
use crate::providers::shared::lock;

/// For instance types and the price list, which take dozens of calls to read.
const LONG_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const RETRY: Duration = Duration::from_secs(60);

/// The last value that could be read.
pub struct Kept<T> {
    value: Option<(Arc<T>, Instant)>,
    /// Set if the latest attempt failed.
    pub error: Option<ProviderError>,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self { value: None, error: None }
    }
}

impl<T> Kept<T> {
    pub fn get(&self) -> Result<&T, ProviderError> {
        let unread = || self.error.clone().unwrap_or(ProviderError::Unavailable("AWS has not answered yet".into()));
        self.value.as_ref().map(|(value, _)| &**value).ok_or_else(unread)
    }

    /// `read` is awaited only if the value is too old.
    async fn renewed(&self, lifetime: Duration, read: impl Future<Output = Result<T, ProviderError>>) -> Self {
        if self.value.as_ref().is_some_and(|(_, read)| read.elapsed() < lifetime) {
            return Self { value: self.value.clone(), error: None };
        }
        match read.await {
            Ok(value) => Self { value: Some((Arc::new(value), Instant::now())), error: None },
            Err(error) => {
                if self.error.is_none() {
                    tracing::warn!(%error, "cannot read a part of EC2's catalogue; any earlier answer stays in use");
                }
                Self { value: self.value.clone(), error: Some(error) }
            }
        }
    }
}

pub type Types = BTreeMap<Name, InstanceType>;

/// Each part is read on its own, so that a failing one holds back no other.
#[derive(Default)]
pub struct Stock {
    pub types: Kept<Types>,
    pub subnets: Kept<BTreeSet<Subnet>>,
    pub images: Kept<Images>,
    pub on_demand: Kept<Prices>,
    pub spot: Kept<Prices>,
    pub reservations: Kept<Vec<Commitment>>,
    pub setup: Kept<Setup>,
    read: Option<Instant>,
}

impl Stock {
    async fn renewed(&self, api: &Api) -> Self {
        let lifetime = api.config.catalogue_refresh;
        let (types, subnets, images, on_demand, spot, reservations, setup) = tokio::join!(
            self.types.renewed(LONG_LIFETIME, Box::pin(types(api))),
            self.subnets.renewed(lifetime, Box::pin(setup::subnets(api))),
            self.images.renewed(lifetime, Box::pin(Images::look_up(api))),
            self.on_demand.renewed(LONG_LIFETIME, Box::pin(prices::on_demand(api))),
            self.spot.renewed(lifetime, Box::pin(prices::spot(api))),
            self.reservations.renewed(lifetime, Box::pin(prices::reservations(api))),
            self.setup.renewed(lifetime, Box::pin(setup::setup(api))),
        );
        Self { types, subnets, images, on_demand, spot, reservations, setup, read: Some(Instant::now()) }
    }

    /// Fails if a part is missing without which nothing can be sold.
    fn require_essentials(&self, api: &Api) -> Result<(), ProviderError> {
        self.types.get()?;
        self.subnets.get()?;
        self.images.get()?;
        let advised =
            |problem| format!("on-demand prices are missing: {problem}; mend that, or set `on_demand_prices`");
        match self.on_demand.get() {
            Err(_) if !api.config.on_demand_prices.is_empty() => Ok(()),
            Err(ProviderError::Unavailable(problem)) => Err(ProviderError::Unavailable(advised(problem))),
            Err(error) => Err(ProviderError::Refused(advised(error.to_string()))),
            Ok(_) => Ok(()),
        }
    }

    fn is_due(&self, lifetime: Duration) -> bool {
        let errors = [
            &self.types.error,
            &self.subnets.error,
            &self.images.error,
            &self.on_demand.error,
            &self.spot.error,
            &self.reservations.error,
            &self.setup.error,
        ];
        let lifetime = if errors.iter().any(|error| error.is_some()) { lifetime.min(RETRY) } else { lifetime };
        self.read.is_none_or(|read| read.elapsed() >= lifetime)
    }
}

async fn types(api: &Api) -> Result<Types, ProviderError> {
    fn read_offering(item: &Xml) -> Option<(Name, Name)> {
        Some((item.text("instanceType").into(), item.text("location").into()))
    }
    let shapes = json!({"Filter": [filter("supported-virtualization-type", &["hvm"])], "MaxResults": 100});
    let places = json!({"LocationType": "availability-zone", "MaxResults": 1000});
    let (types, offerings) = tokio::try_join!(
        api.describe("DescribeInstanceTypes", shapes, "instanceTypeSet", InstanceType::read),
        api.describe("DescribeInstanceTypeOfferings", places, "instanceTypeOfferingSet", read_offering),
    )?;
    let mut types: Types = types.into_iter().map(|kind| (kind.name.clone(), kind)).collect();
    for (name, zone) in offerings {
        if let Some(kind) = types.get_mut(&name) {
            kind.zones.push(zone);
        }
    }
    if types.values().all(|kind| kind.zones.is_empty()) {
        let region = &api.config.region;
        return Err(ProviderError::Unavailable(format!("the catalogue is empty: EC2 offers no type in {region}")));
    }
    Ok(types)
}

pub struct Supplier {
    shelf: Arc<Shelf>,
    renewal: Mutex<JoinSet<()>>,
}

struct Shelf {
    api: Arc<Api>,
    stock: Mutex<Arc<Stock>>,
    /// Groups that are listed at once share one reading.
    turn: tokio::sync::Mutex<()>,
}

impl Shelf {
    fn stock(&self) -> Arc<Stock> {
        lock(&self.stock).clone()
    }

    async fn renew(self: Arc<Self>, outdated: Arc<Stock>) {
        let _turn = self.turn.lock().await;
        if Arc::ptr_eq(&outdated, &self.stock()) {
            let renewed = outdated.renewed(&self.api).await;
            *lock(&self.stock) = Arc::new(renewed);
        }
    }
}

impl Supplier {
    pub fn new(api: Arc<Api>) -> Self {
        let shelf = Shelf { api, stock: Mutex::default(), turn: tokio::sync::Mutex::default() };
        Self { shelf: Arc::new(shelf), renewal: Mutex::default() }
    }

    /// Waits for AWS only until the essentials are known. After that, no listing or order waits for the price list.
    pub async fn stock(&self) -> Result<Arc<Stock>, ProviderError> {
        let (api, stock) = (&self.shelf.api, self.shelf.stock());
        if stock.require_essentials(api).is_err() {
            self.shelf.clone().renew(stock).await;
            let stock = self.shelf.stock();
            return stock.require_essentials(api).map(|()| stock);
        }
        let mut renewal = lock(&self.renewal);
        while renewal.try_join_next().is_some() {}
        if renewal.is_empty() && stock.is_due(api.config.catalogue_refresh) {
            renewal.spawn(self.shelf.clone().renew(stock.clone()));
        }
        Ok(stock)
    }
}
