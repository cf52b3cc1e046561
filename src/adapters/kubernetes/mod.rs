//! A real cluster, through its API server.

mod call;
mod client;
mod config_record;
mod connect;
mod kinds;
mod live_view;
pub mod migrations;
mod nodes;
mod object;
mod other_autoscaler;
mod pods;
mod requests;
mod state;
mod surge;
mod watch;

pub use call::{CALL_DEADLINE, call, classify, root_cause, status_of, within};
pub use client::Kubernetes;
pub use config_record::{CONFIG_RECORD, ConfigRecord};
pub use connect::{ConnectError, Connection};
pub use kinds::{load, load_kinds};
pub use state::{FindError, Installation, find_state, state_name};
pub use watch::{Mirror, Source};

/// Who the API server records as the writer.
pub const MANAGER: &str = "ebbtide";
