//! The objects of a project, in the shapes of the API's specification. The prices are made up.

use serde_json::{Value, json};

/// Each with its network zone, and what it adds to a price. The first is the cheapest.
const LOCATIONS: [(&str, &str, f64); 4] =
    [("fsn1", "eu-central", 1.0), ("nbg1", "eu-central", 1.05), ("hel1", "eu-central", 1.1), ("ash", "us-east", 1.2)];

/// Each with its cores, memory, disk and price.
const SERVER_TYPES: [(&str, u32, f64, u32, f64); 6] = [
    ("cx23", 2, 4.0, 40, 0.006),
    ("cx33", 4, 8.0, 80, 0.01),
    ("cx43", 8, 16.0, 160, 0.02),
    ("cpx22", 2, 4.0, 80, 0.012),
    ("cax11", 2, 4.0, 40, 0.005),
    ("ccx13", 2, 8.0, 80, 0.03),
];

pub const IPV4_PRICE: f64 = 0.001;
pub const NETWORK: u64 = 71;
pub const FIREWALL: u64 = 81;

fn price(location: &str, hourly: f64) -> Value {
    let amount = |net: f64| json!({"net": format!("{net:.10}"), "gross": format!("{:.16}", net * 1.19)});
    json!({"location": location, "price_hourly": amount(hourly), "price_monthly": amount(hourly * 624.0)})
}

pub fn locations() -> Vec<Value> {
    let location = |(id, (name, zone, _))| json!({"id": id, "name": name, "network_zone": zone});
    (1_u64..).zip(LOCATIONS).map(location).collect()
}

pub fn server_types() -> Vec<Value> {
    let server_type = |(id, (name, cores, memory, disk, hourly)): (u64, (&str, u32, f64, u32, f64))| {
        let is_european = name.starts_with("cx") || name.starts_with("cax");
        let sold_in = &LOCATIONS[..if is_european { 3 } else { 4 }];
        let prices: Vec<_> = sold_in.iter().map(|(location, _, factor)| price(location, hourly * factor)).collect();
        let supply = |(id, it): (u64, &(&str, &str, f64))| json!({"id": id, "name": it.0, "available": true, "recommended": false, "deprecation": null});
        let supplies: Vec<_> = (1..).zip(sold_in).map(supply).collect();
        json!({
            "id": id, "name": name, "description": name.to_uppercase(), "cores": cores, "memory": memory, "disk": disk,
            "storage_type": "local", "cpu_type": if name.starts_with("ccx") { "dedicated" } else { "shared" },
            "architecture": if name.starts_with("cax") { "arm" } else { "x86" },
            "prices": prices, "locations": supplies,
        })
    };
    (1..).zip(SERVER_TYPES).map(server_type).collect()
}

pub fn pricing() -> Value {
    let prices = LOCATIONS.map(|(location, _, _)| price(location, IPV4_PRICE));
    json!({"currency": "EUR", "vat_rate": "19.00", "primary_ips": [{"type": "ipv4", "prices": prices}]})
}

/// It is labelled `os=talos`, and the higher its ID, the newer it is.
pub fn snapshot(id: u64, architecture: &str) -> Value {
    let created = jiff::Timestamp::from_second(1_700_000_000 + id as i64).unwrap().to_string();
    json!({
        "id": id, "type": "snapshot", "status": "available", "name": null, "architecture": architecture,
        "created": created, "disk_size": 40, "labels": {"os": "talos"},
    })
}

pub fn images() -> Vec<Value> {
    let ubuntu = |id: u64, architecture: &str| {
        json!({
            "id": id, "type": "system", "status": "available", "name": "ubuntu-24.04", "architecture": architecture,
            "created": "2024-04-25T13:26:27+00:00", "disk_size": 5, "labels": {},
        })
    };
    vec![ubuntu(1, "x86"), ubuntu(2, "arm"), snapshot(11, "x86"), snapshot(12, "arm")]
}

pub fn networks() -> Vec<Value> {
    let subnet = json!({"type": "cloud", "ip_range": "10.0.1.0/24", "network_zone": "eu-central"});
    vec![json!({"id": NETWORK, "name": "kubernetes", "subnets": [subnet]})]
}
