//! Hetzner Cloud: servers of any type and location, which are ours by their labels.

mod check;
mod client;
mod create;
mod creations;
mod images;
mod market;
mod offerings;
mod rate_limit;
mod servers;
mod wire;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ebbtide_model::config::provider::HetznerConfig;
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Catalogue, Listing, Name};
use reqwest::Method;

use self::client::Client;
use self::creations::Creations;
use self::market::Market;
use self::servers::Owner;
use self::wire::Server;
use super::shared::listings::Listings;
use super::shared::refreshed::Refreshed;
use super::shared::{launch_of, lock, not_ours, require_dns_label};

pub struct Hetzner {
    config: HetznerConfig,
    client: Client,
    listings: Listings,
    market: Refreshed<Market>,
    /// The one that the latest listing of any group holds.
    catalogue: Mutex<Arc<Catalogue>>,
    creations: Creations,
}

impl Hetzner {
    pub fn new(config: &HetznerConfig, home: &kube::Client) -> Self {
        Self {
            config: config.clone(),
            client: Client::new(config, home),
            listings: Listings::new(config.refresh),
            market: Refreshed::new("Hetzner's catalogue", config.catalogue_refresh),
            catalogue: Mutex::default(),
            creations: Creations::default(),
        }
    }

    fn owner<'a>(&'a self, group: &'a GroupSpec) -> Owner<'a> {
        Owner::new(&self.config.owner, group)
    }

    async fn market(&self) -> Result<Arc<Market>, ProviderError> {
        self.market.get(Market::fetch(&self.client, &self.config)).await
    }

    async fn servers(&self, group: &GroupSpec) -> Result<Vec<Server>, ProviderError> {
        let selector = self.owner(group).selector();
        let mut servers: Vec<Server> = self.client.list("servers", &[("label_selector", selector.as_str())]).await?;
        servers.retain(|server| self.owner(group).owns(server));
        Ok(servers)
    }

    /// Our server of that name. It is an error if someone else's has it.
    async fn find(&self, group: &GroupSpec, name: &Name) -> Result<Option<Server>, ProviderError> {
        let named: Vec<Server> = self.client.list("servers", &[("name", name.as_str())]).await?;
        match named.into_iter().find(|server| server.name == *name) {
            Some(server) if !self.owner(group).owns(&server) => Err(not_ours(name)),
            server => Ok(server),
        }
    }

    /// The market's catalogue, and what is no longer sold, since its servers still run and cost money.
    fn catalogue(&self, market: &Market, servers: &[Server]) -> Arc<Catalogue> {
        let mut shared = lock(&self.catalogue);
        let running = servers.iter().filter_map(|it| offerings::entry(&it.server_type, &it.location.name, 0.0));
        let withdrawn = shared.entries().iter().cloned().chain(running).map(|mut entry| {
            entry.is_available = false;
            entry
        });
        let entries = market.catalogue.entries().iter().cloned().chain(withdrawn).collect();
        let catalogue = Catalogue::new(entries, Vec::new());
        if **shared != catalogue {
            *shared = Arc::new(catalogue);
        }
        shared.clone()
    }

    async fn fetch(&self, group: &GroupSpec) -> Result<Listing, ProviderError> {
        let market = self.market().await?;
        let creations = self.creations.of(group);
        let servers = self.servers(group).await?;
        let failed = self.creations.failed(&self.client, creations, &servers).await?;
        let sound = servers.iter().filter(|server| !failed.iter().any(|machine| machine.id == server.name));
        let mut machines: Vec<_> = sound.map(|server| servers::machine(server, &market)).collect();
        machines.extend(failed);
        Ok(Listing { machines, catalogue: Some(self.catalogue(&market, &servers)), ..Listing::default() })
    }

    async fn delete(&self, group: &GroupSpec, name: &Name) -> Result<Removed, ProviderError> {
        let Some(server) = self.find(group, name).await?.filter(|server| server.status != "deleting") else {
            return Ok(Removed::Yes);
        };
        if server.protection.delete {
            let fix = format!("run `hcloud server disable-protection {name} delete rebuild` to let it go");
            return Err(ProviderError::Refused(format!("someone has protected {name}; {fix}")));
        }
        match self.client.call(Method::DELETE, &format!("servers/{}", server.id), &[], None).await {
            // Another action is running, such as its creation or the detaching of a volume.
            Err(failure) if failure.code == "locked" => Ok(Removed::NotYet),
            Err(failure) if failure.code != "not_found" => Err(failure.error),
            _ => Ok(Removed::Yes),
        }
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        self.listings.get(group, self.fetch(group)).await
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let outcome = self.launch(group, launch_of(order)?).await;
        self.listings.forget();
        outcome
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        require_dns_label(machine)?;
        let outcome = self.delete(group, machine).await;
        if outcome == Ok(Removed::Yes) {
            self.creations.forget(machine);
        }
        // Nothing has changed while the server is locked, and a new listing for each try would only cost requests.
        if outcome != Ok(Removed::NotYet) {
            self.listings.forget();
        }
        outcome
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        self.inspect(group).await
    }
}
