//! Where a pod fits: the hard rules of the default scheduler, over existing and planned nodes.
//!
//! A [`Board`] holds hosts and the pods on them. Work that depends only on the pod is done once, by
//! [`Board::probe`]; a cheap check then runs for each host.

mod apart;
mod board;
mod census;
mod host;
mod probe;
mod refusal;
mod rules;
mod scoring;

pub use apart::Apart;
pub use board::Board;
pub use host::{Host, HostId};
pub use probe::{Probe, admits};
pub use refusal::Refusal;
