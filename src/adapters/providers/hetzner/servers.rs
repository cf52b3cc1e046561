//! The labels that make a server ours, and the machine that it is listed as.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::provider::{GroupSpec, Launch};
use ebbtide_model::{Machine, MachineState, keys};

use super::market::Market;
use super::offerings;
use super::wire::Server;

const OWNER: &str = "ebbtide.dev/owner";
/// The server's own name, so that labels which someone copies to another server prove nothing.
const NAME: &str = "ebbtide.dev/name";
/// The ID of the image that it was made from. The server itself forgets an image that has been deleted.
const IMAGE: &str = "ebbtide.dev/image";

/// Far more than Hetzner's clock and ours differ by.
const YOUNGEST_DRIFTED: Duration = Duration::from_mins(10);

/// One group of one installation.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    owner: &'a str,
    group: &'a str,
}

impl<'a> Owner<'a> {
    pub fn new(owner: &'a str, group: &'a GroupSpec) -> Self {
        Self { owner, group: group.config.id() }
    }

    pub fn selector(self) -> String {
        format!("{OWNER}={},{}={}", self.owner, keys::GROUP, self.group)
    }

    fn marks(self, name: &'a str) -> [(&'static str, &'a str); 3] {
        [(OWNER, self.owner), (keys::GROUP, self.group), (NAME, name)]
    }

    pub fn labels(self, name: &'a str, image: u64) -> BTreeMap<String, String> {
        let marks = self.marks(name).map(|(key, value)| (key.to_owned(), value.to_owned()));
        marks.into_iter().chain([(IMAGE.to_owned(), image.to_string())]).collect()
    }

    pub fn owns(self, server: &'a Server) -> bool {
        self.marks(&server.name).iter().all(|(key, value)| server.labels.get(*key).is_some_and(|own| own == value))
    }
}

pub fn machine(server: &Server, market: &Market) -> Machine {
    Machine {
        id: server.name.clone(),
        state: match server.status.as_str() {
            "running" | "migrating" => MachineState::Running,
            "deleting" => MachineState::Deleting,
            _ => MachineState::Starting,
        },
        created: Some(server.created),
        provider_id: Some(format!("hcloud://{}", server.id).into()),
        hostname: Some(server.name.clone()),
        offering: Some(offerings::name(&server.server_type, &server.location.name)),
        token: Launch::token_of(&server.name),
        drifted: has_drifted(server, market),
        ..Machine::default()
    }
}

/// Only images that were read well after the server was made count: an order may have found a newer one than ours.
fn has_drifted(server: &Server, market: &Market) -> bool {
    let own = server.labels.get(IMAGE).and_then(|id| id.parse::<u64>().ok());
    let current = market.images.get(&server.server_type.architecture).map(|image| image.id);
    server.created + YOUNGEST_DRIFTED < market.read && own.zip(current).is_some_and(|(own, current)| own != current)
}
