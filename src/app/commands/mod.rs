//! Manual operations on nodes, and reports. Each returns plain data, which the command line and the MCP server present.
//!
//! The types that serialize here are the documented JSON output.

pub mod capacity;
pub mod destroy;
pub mod details;
pub mod drain;
pub mod inventory;
pub mod provision;
pub mod savings;
pub mod service;
mod session;
mod situation;
pub mod volumes;

use std::time::Duration;

use ebbtide_controller::Clock;
use ebbtide_controller::manual::POLL;
use ebbtide_model::Time;

pub use ebbtide_controller::manual::Progress;
pub use session::{Session, Targets};
pub use situation::Situation;

const VERSION: u32 = 1;
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        now()
    }
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// The expiry time of a TTL, rounded down to the second.
fn end_after(start: Time, ttl: Duration) -> Time {
    Time::from_seconds((start + ttl).seconds())
}

/// Formats whole hours as hours, where `humantime` would use days, since TTLs are given in hours.
fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds if seconds > 0 && seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
