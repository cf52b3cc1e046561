//! A real control plane on loopback, the real programs, and helpers to drive both.
//!
//! ```ignore
//! #[tokio::test]
//! async fn a_waiting_pod_gets_a_node() {
//!     let Some(plane) = ControlPlane::start(Options::default()).await else { return };
//!     let config = plane.config("pools: ...");
//!     let _swarm = plane.swarm(Some(&config), &[]).await;
//!     let _daemon = plane.daemon(&config, &[]);
//!     plane.apply(objects::deployment("web", 3, "1", "1Gi")).await;
//!     wait_until("the pods run", async || plane.ready_pods("app=web").await == 3).await;
//! }
//! ```

// Each suite uses its own part.
#![allow(dead_code, unused_imports)]

mod api;
mod chart;
mod control_plane;
mod kubelet;
pub mod objects;
mod ports;
mod process;
mod programs;
pub mod sandbox;
mod version;
mod wait;

pub use api::{CONFIG_MAPS, DEPLOYMENTS, NODES, PODS, SLICES, has_taint, is_ready, name, names, try_call_as};
pub use chart::POLICY;
pub use control_plane::{ControlPlane, DEVICE_GATES, Options, client_of};
pub use kubelet::Kubelet;
pub use ports::{free_port, scrape};
pub use process::{Finished, Process};
pub use programs::{command, ebbtide, find_program, left_out, repository, shared_data, simulator};
pub use version::needs_kubernetes;
pub use wait::{DEADLINE, wait_for, wait_until};
