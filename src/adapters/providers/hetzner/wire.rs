//! The parts of the API's JSON that ebbtide reads.

use std::collections::BTreeMap;

use ebbtide_model::{Name, Time};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: Name,
    pub status: String,
    pub created: Time,
    pub server_type: ServerType,
    pub location: Location,
    pub labels: BTreeMap<String, String>,
    pub protection: Protection,
}

#[derive(Deserialize)]
pub struct Protection {
    pub delete: bool,
}

#[derive(Deserialize)]
pub struct Location {
    pub name: String,
    pub network_zone: String,
}

#[derive(Deserialize)]
pub struct ServerType {
    pub name: String,
    pub cores: u16,
    /// In GiB, though the API says GB.
    pub memory: f64,
    /// In decimal GB.
    pub disk: f64,
    pub cpu_type: String,
    pub architecture: String,
    #[serde(default)]
    pub prices: Vec<Price>,
    #[serde(default)]
    pub locations: Vec<Supply>,
}

/// A server type in one location.
#[derive(Deserialize)]
pub struct Supply {
    pub name: String,
    pub available: Option<bool>,
    pub deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
pub struct Deprecation {
    pub unavailable_after: Time,
}

#[derive(Deserialize)]
pub struct Price {
    location: String,
    price_hourly: Option<Amount>,
}

#[derive(Deserialize)]
struct Amount {
    net: Option<String>,
}

/// For an hour, without VAT. `None` unless it is a number above zero.
pub fn price_in(location: &str, prices: &[Price]) -> Option<f64> {
    let amount = prices.iter().find(|price| price.location == location)?.price_hourly.as_ref()?;
    amount.net.as_ref()?.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}

#[derive(Deserialize)]
pub struct Pricing {
    pub primary_ips: Vec<AddressPrices>,
}

#[derive(Deserialize)]
pub struct AddressPrices {
    #[serde(rename = "type")]
    pub kind: String,
    pub prices: Vec<Price>,
}

#[derive(PartialEq, Deserialize)]
pub struct Image {
    pub id: u64,
    pub status: String,
    pub architecture: String,
    pub created: Time,
    /// The smallest disk that it fits on, in GB.
    pub disk_size: f64,
}

#[derive(Deserialize)]
pub struct Network {
    pub id: u64,
    pub subnets: Vec<Subnet>,
}

#[derive(Deserialize)]
pub struct Subnet {
    pub network_zone: String,
}

/// A firewall or an SSH key.
#[derive(Deserialize)]
pub struct Resource {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Created {
    pub server: Server,
    pub action: Action,
}

#[derive(Deserialize)]
pub struct Action {
    pub id: u64,
    pub status: String,
    pub error: Option<Problem>,
}

#[derive(Default, Deserialize)]
pub struct Problem {
    pub code: String,
    pub message: String,
}

impl Problem {
    /// Whether another server type or location might do.
    pub fn is_sold_out(&self) -> bool {
        let codes = ["resource_unavailable", "placement_error", "invalid_server_type"];
        // A type that has been withdrawn from a location is an `invalid_input`.
        // Shared and dedicated cores each have a limit of their own.
        let phrases = ["unsupported location for server type", "core limit"];
        codes.contains(&self.code.as_str()) || phrases.iter().any(|phrase| self.message.contains(phrase))
    }
}
