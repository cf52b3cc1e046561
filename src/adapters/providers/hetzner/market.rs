//! What the project can buy, and the IDs that an order needs.

use ebbtide_model::config::provider::HetznerConfig;
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Catalogue, Time};

use super::client::Client;
use super::images::{self, Images};
use super::offerings;
use super::wire::{Location, Network, Price, Pricing, Resource, ServerType, price_in};
use crate::providers::shared::now;

#[derive(PartialEq)]
pub struct Market {
    /// When the reading began.
    pub read: Time,
    pub catalogue: Catalogue,
    pub images: Images,
    pub network: Option<u64>,
    pub firewalls: Vec<u64>,
}

impl Market {
    pub async fn fetch(client: &Client, config: &HetznerConfig) -> Result<Self, ProviderError> {
        let read = now();
        let server_types: Vec<ServerType> = client.list("server_types", &[]).await?;
        let images = images::find(client, &config.image).await?;
        let address_prices = if config.public_ipv4 { ipv4_prices(client).await? } else { Vec::new() };
        let network = match &config.network {
            Some(name) => Some(network_and_its_locations(client, name).await?),
            None => None,
        };
        let mut firewalls = Vec::new();
        for name in &config.firewalls {
            firewalls.push(client.named::<Resource>("firewalls", name, "firewalls").await?.id);
        }

        let mut entries = Vec::new();
        for server_type in &server_types {
            let can_boot = images.get(&server_type.architecture).is_some_and(|it| it.disk_size <= server_type.disk);
            for supply in &server_type.locations {
                let address_price = price_in(&supply.name, &address_prices).unwrap_or(0.0);
                let Some(mut entry) = offerings::entry(server_type, &supply.name, address_price) else { continue };
                entry.is_available = can_boot
                    && network.as_ref().is_none_or(|(_, locations)| locations.contains(&supply.name))
                    && supply.deprecation.as_ref().is_none_or(|it| read < it.unavailable_after)
                    && (config.ignore_stock || supply.available != Some(false));
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            return Err(ProviderError::Refused("Hetzner lists no server type in any location; check `url`".into()));
        }
        if entries.iter().all(|entry| entry.price().is_none()) {
            return Err(ProviderError::Refused("Hetzner lists no price for any server type, so none is bought".into()));
        }
        let catalogue = Catalogue::new(entries, Vec::new());
        Ok(Self { read, catalogue, images, network: network.map(|(id, _)| id), firewalls })
    }
}

/// An address costs a good part of what the smallest servers do, which tips the choice towards fewer and larger ones.
async fn ipv4_prices(client: &Client) -> Result<Vec<Price>, ProviderError> {
    let pricing: Pricing = client.get("pricing", "pricing").await?;
    Ok(pricing.primary_ips.into_iter().find(|it| it.kind == "ipv4").map(|it| it.prices).unwrap_or_default())
}

/// A server can be attached only in a network zone where the network has a subnet.
async fn network_and_its_locations(client: &Client, name: &str) -> Result<(u64, Vec<String>), ProviderError> {
    let network: Network = client.named("networks", name, "network").await?;
    let mut locations: Vec<Location> = client.list("locations", &[]).await?;
    locations.retain(|location| network.subnets.iter().any(|subnet| subnet.network_zone == location.network_zone));
    if locations.is_empty() {
        return Err(ProviderError::Refused(format!("the Hetzner network {name:?} has no subnet; add one")));
    }
    Ok((network.id, locations.into_iter().map(|location| location.name).collect()))
}
