//! The Hetzner provider, against a stand-in.

mod catalogue;
mod fixtures;
mod platform;
mod project;
mod servers;

pub use self::platform::{Hetzner, JOIN_TOKEN};
pub use self::project::TOKEN;
use super::conformance;

const CX23: &str = "cx23/fsn1-dc14/on-demand";

#[tokio::test]
async fn the_hetzner_provider_conforms() {
    conformance::run(&Hetzner::start().await).await;
}
