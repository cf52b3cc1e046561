//! A real cluster, through its API server.

mod call;
mod connect;

pub use call::{CALL_DEADLINE, call, classify, status_of, within};
pub use connect::{ConnectError, Connection};
