//! Operations on nodes by hand. Each returns a plain result, which the command line and the MCP server present.
//!
//! What serialises here is the documented JSON.

pub mod capacity;
pub mod destroy;
pub mod details;
pub mod drain;
pub mod inventory;
pub mod provision;
pub mod service;
mod session;
mod situation;
pub mod volumes;

use std::time::Duration;

use ebbtide_model::Time;

pub use session::{Session, Targets};
pub use situation::Situation;

const VERSION: u32 = 1;
/// Between two looks at something that is awaited.
const POLL: Duration = Duration::from_millis(500);

/// Is told what long work is doing. The text may come from outside.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// A TTL's end is written in whole seconds.
fn end_after(start: Time, ttl: Duration) -> Time {
    Time::from_seconds((start + ttl).seconds())
}

/// Hours, where `humantime` would say days: TTLs are thought of in hours.
fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds if seconds > 0 && seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
