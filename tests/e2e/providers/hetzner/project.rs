//! A stand-in for one project of the Hetzner Cloud API.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::keys;
use serde_json::{Value, json};

use super::fixtures;
use crate::providers::gate::Call;

pub const TOKEN: &str = "hetzner-token-0123456789abcdefghijklmnopqrstuvwxyz";
pub const READ_ONLY_TOKEN: &str = "read-only-token-0123456789abcdefghijklmnopqrstuv";

const ORDER_FIELDS: &str = "name server_type image location start_after_create placement_group ssh_keys volumes \
                            networks firewalls user_data labels automount public_net";

/// A status, a code and a message.
pub type Refusal = (u16, &'static str, String);
type Query = BTreeMap<String, String>;

fn refusal(status: u16, code: &'static str, message: &str) -> Refusal {
    (status, code, message.to_owned())
}

fn require_valid(holds: bool, field: &str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| refusal(422, "invalid_input", &format!("invalid input in field '{field}'")))
}

#[derive(Default)]
pub struct Project {
    pub server_types: Vec<Value>,
    pub images: Vec<Value>,
    pub servers: Vec<Value>,
    /// The request that made each server, by its name.
    pub orders: BTreeMap<String, Value>,
    /// Each request as `METHOD path`.
    pub calls: Vec<String>,
    /// As `type/location`: what is out of stock, though the catalogue does not say so, and what was refused for that.
    pub sold_out: BTreeSet<String>,
    pub refused: Vec<String>,
    /// How many more servers there is room for, whatever their type.
    pub stock: Option<u32>,
    /// The most servers that the project may have.
    pub limit: Option<usize>,
    /// What a request of this `METHOD path` gets in place of its answer.
    pub faults: BTreeMap<String, Refusal>,
    /// The code that the action of a creation fails with, after which its server vanishes.
    pub late_failure: Option<&'static str>,
    pub requests_left: u64,
    pub largest_page: usize,
    /// After this many more pages of servers, someone deletes the oldest.
    pub deletion_after_pages: Option<usize>,
    actions: Vec<Value>,
}

impl Project {
    pub fn new() -> Self {
        let (server_types, images) = (fixtures::server_types(), fixtures::images());
        Self { server_types, images, requests_left: 3600, largest_page: 50, ..Self::default() }
    }

    pub fn server(&mut self, name: &str) -> Option<&mut Value> {
        self.servers.iter_mut().find(|server| server["name"] == name)
    }

    pub fn server_type(&mut self, name: &str) -> &mut Value {
        self.server_types.iter_mut().find(|it| it["name"] == name).unwrap()
    }

    pub fn answer(&mut self, call: &Call) -> Result<(u16, Value), Refusal> {
        let (method, path) = (call.method().as_str(), call.uri().path().trim_start_matches("/v1/"));
        self.calls.push(format!("{method} {path}"));
        let left = self.requests_left.checked_sub(1);
        self.requests_left =
            left.ok_or_else(|| refusal(429, "rate_limit_exceeded", "limit of 3600 requests reached"))?;
        match call.headers().get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer ")) {
            Some(TOKEN) => {}
            Some(READ_ONLY_TOKEN) if method == "GET" => {}
            Some(READ_ONLY_TOKEN) => return Err(refusal(403, "token_readonly", "the token is read-only")),
            _ => return Err(refusal(401, "unauthorized", "the token you have provided is invalid")),
        }
        if let Some(fault) = self.faults.get(&format!("{method} {path}")) {
            return Err(fault.clone());
        }
        let url = reqwest::Url::parse(&format!("http://127.0.0.1{}", call.uri())).unwrap();
        let query: Query = url.query_pairs().into_owned().collect();
        let not_found = || refusal(404, "not_found", "not found");
        let by_id = |all: &[Value], id: &str| all.iter().position(|it| it["id"].as_u64() == id.parse().ok());
        let answer = match (method, path.split_once('/')) {
            ("POST", None) if path == "servers" => return self.create(call.body()).map(|answer| (201, answer)),
            ("GET", None) if path == "pricing" => json!({"pricing": fixtures::pricing()}),
            ("GET", None) => self.list(path, &query)?,
            ("GET", Some(("images", id))) => {
                json!({"image": self.images[by_id(&self.images, id).ok_or_else(not_found)?]})
            }
            ("GET", Some(("actions", id))) => {
                json!({"action": self.actions[by_id(&self.actions, id).ok_or_else(not_found)?]})
            }
            ("DELETE", Some(("servers", id))) => self.delete(by_id(&self.servers, id).ok_or_else(not_found)?)?,
            _ => return Err(not_found()),
        };
        Ok((200, answer))
    }

    fn list(&mut self, what: &str, query: &Query) -> Result<Value, Refusal> {
        let (mut items, filters) = match what {
            "servers" => (self.servers.clone(), "name label_selector sort status"),
            "server_types" => (self.server_types.clone(), "name"),
            "images" => (self.images.clone(), "name label_selector sort type status architecture include_deprecated"),
            "locations" => (fixtures::locations(), "name sort"),
            "networks" => (fixtures::networks(), "name label_selector sort"),
            "firewalls" => (vec![json!({"id": fixtures::FIREWALL, "name": "workers"})], "name label_selector sort"),
            "ssh_keys" => (vec![json!({"id": 91, "name": "admin"})], "name label_selector sort fingerprint"),
            _ => return Err(refusal(404, "not_found", "not found")),
        };
        for (key, value) in query.iter().filter(|(key, _)| !["page", "per_page"].contains(&key.as_str())) {
            require_valid(filters.split(' ').any(|known| known == key), key)?;
            let has_labels = |item: &Value| {
                value
                    .split(',')
                    .all(|term| term.split_once('=').is_some_and(|(key, value)| item["labels"][key] == value))
            };
            match key.as_str() {
                "label_selector" => items.retain(has_labels),
                "sort" | "include_deprecated" => {}
                field => items.retain(|item| item[field] == *value),
            }
        }
        let number = |key: &str, default: usize| query.get(key).map_or(default, |it| it.parse().unwrap());
        let (page, size) = (number("page", 1), number("per_page", 25).min(self.largest_page));
        let (total, last) = (items.len(), items.len().div_ceil(size).max(1));
        let pagination = json!({
            "page": page, "per_page": size, "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last).then_some(page + 1), "last_page": last, "total_entries": total,
        });
        if what == "servers" {
            self.deletion_after_pages = self.deletion_after_pages.and_then(|pages| pages.checked_sub(1));
            if self.deletion_after_pages == Some(0) {
                self.servers.remove(0);
            }
        }
        let items: Vec<Value> = items.into_iter().skip((page - 1) * size).take(size).collect();
        Ok(json!({what: items, "meta": {"pagination": pagination}}))
    }

    fn create(&mut self, body: &[u8]) -> Result<Value, Refusal> {
        let order: Value = serde_json::from_slice(body).map_err(|_| refusal(400, "json_error", "invalid JSON"))?;
        let mut server = self.validate(&order)?;
        let text = |field: &str| order[field].as_str().unwrap();
        // The limit goes before the name, which is the order that is harder on a repeated request.
        if self.limit.is_some_and(|limit| self.servers.len() >= limit) {
            return Err(refusal(403, "resource_limit_exceeded", "server limit reached"));
        }
        if self.server(text("name")).is_some() {
            return Err(refusal(409, "uniqueness_error", "server name is already used"));
        }
        let offering = format!("{}/{}", text("server_type"), text("location"));
        if self.sold_out.contains(&offering) || self.stock == Some(0) {
            self.refused.push(offering);
            return Err(refusal(412, "resource_unavailable", "error during placement"));
        }
        self.stock = self.stock.map(|stock| stock - 1);
        let action = self.act("create_server", self.late_failure);
        server["id"] = (action["id"].as_u64().unwrap() + (1 << 33)).into();
        if self.late_failure.is_none() {
            self.servers.push(server.clone());
        }
        self.orders.insert(text("name").to_owned(), order.clone());
        Ok(json!({"server": server, "action": action, "next_actions": [], "root_password": null}))
    }

    /// The server that a valid order would make.
    fn validate(&self, order: &Value) -> Result<Value, Refusal> {
        for field in order.as_object().unwrap().keys() {
            require_valid(ORDER_FIELDS.split_whitespace().any(|known| known == field), field)?;
        }
        require_valid(order["name"].as_str().is_some_and(keys::is_dns_subdomain), "name")?;
        let server_type = self.server_types.iter().find(|it| it["name"] == order["server_type"]);
        require_valid(server_type.is_some(), "server_type")?;
        let server_type = server_type.unwrap();
        if !server_type["locations"].as_array().unwrap().iter().any(|it| it["name"] == order["location"]) {
            return Err(refusal(422, "invalid_input", "unsupported location for server type"));
        }
        let location = fixtures::locations().into_iter().find(|it| it["name"] == order["location"]).unwrap();
        let id = order["image"].as_str().and_then(|id| id.parse().ok());
        let image = self.images.iter().find(|it| it["id"].as_u64() == id && it["status"] == "available");
        require_valid(image.is_some_and(|it| it["architecture"] == server_type["architecture"]), "image")?;

        let all = |field: &str, known: Value| order[field].as_array().unwrap().iter().all(|it| *it == known);
        require_valid(all("ssh_keys", json!("admin")), "ssh_keys")?;
        require_valid(all("firewalls", json!({"firewall": fixtures::FIREWALL})), "firewalls")?;
        let is_in_reach = order["networks"] == json!([]) || location["network_zone"] == "eu-central";
        require_valid(is_in_reach && all("networks", json!(fixtures::NETWORK)), "networks")?;
        require_valid(order["user_data"].as_str().is_some_and(|it| it.len() <= 32 << 10), "user_data")?;
        for (key, value) in order["labels"].as_object().unwrap() {
            require_valid(keys::is_label_key(key) && value.as_str().is_some_and(keys::is_label_value), "labels")?;
        }
        Ok(json!({
            "name": order["name"], "status": "initializing", "created": jiff::Timestamp::now().to_string(),
            "server_type": server_type, "location": location, "image": image, "labels": order["labels"],
            "protection": {"delete": false, "rebuild": false}, "locked": false,
        }))
    }

    fn delete(&mut self, at: usize) -> Result<Value, Refusal> {
        let server = &mut self.servers[at];
        if server["protection"]["delete"] == true {
            return Err(refusal(423, "protected", "server deletion is protected"));
        }
        if server["locked"] == true {
            return Err(refusal(423, "locked", "server is locked"));
        }
        server["status"] = "deleting".into();
        Ok(json!({"action": self.act("delete_server", None)}))
    }

    /// The action as it begins. Whoever asks later learns how it ended.
    fn act(&mut self, command: &str, failure: Option<&str>) -> Value {
        let id = self.actions.len() + 1;
        let error = failure.map(|code| json!({"code": code, "message": "Action failed"}));
        let status = if failure.is_some() { "error" } else { "success" };
        self.actions.push(json!({"id": id, "command": command, "status": status, "error": error}));
        json!({"id": id, "command": command, "status": "running", "error": null})
    }
}
