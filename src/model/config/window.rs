//! Recurring windows of time.

use std::time::Duration;

use croner::Cron;
use jiff::Zoned;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::Time;

/// A stretch of time that begins on a cron schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// When it opens, in five fields, such as `0 22 * * MON-FRI`.
    #[schemars(with = "String")]
    cron: Schedule,
    /// How long it stays open.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub duration: Duration,
    /// Such as `Europe/Berlin`. The default is UTC.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    time_zone: Option<Zone>,
}

impl Window {
    pub fn is_open(&self, now: Time) -> bool {
        self.opening_after(now - self.duration).is_some_and(|opened| opened <= now)
    }

    /// When it next opens or may close.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let opening = self.opening_after(now - self.duration)?;
        Some(if opening <= now { opening + self.duration } else { opening })
    }

    fn opening_after(&self, time: Time) -> Option<Time> {
        let zone = self.time_zone.as_ref().map_or(TimeZone::UTC, |zone| zone.1.clone());
        let start = Zoned::new(Time::from_seconds(time.seconds()).timestamp(), zone);
        self.cron.1.find_next_occurrence(&start, false).ok().map(|opening| opening.timestamp().into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Schedule(String, Box<Cron>);

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(cron) => Ok(Self(text, Box::new(cron))),
            Err(error) => {
                Err(format!("{text:?} is not a cron schedule ({error}); write five fields, such as \"0 22 * * *\""))
            }
        }
    }
}

impl From<Schedule> for String {
    fn from(schedule: Schedule) -> Self {
        schedule.0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Zone(String, TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match TimeZone::get(&name) {
            Ok(zone) => Ok(Self(name, zone)),
            Err(_) => Err(format!("{name:?} is not a time zone; write an IANA name, such as Europe/Berlin")),
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_its_zone_across_daylight_saving() {
        let window: Window =
            serde_yaml::from_str("{cron: 0 22 * * *, duration: 4h, time_zone: Europe/Berlin}").unwrap();
        let at = |text: &str| text.parse::<Time>().unwrap();
        assert!(window.is_open(at("2026-07-01T20:00:00Z")));
        assert!(!window.is_open(at("2026-01-01T20:00:00Z")));
        assert!(!window.is_open(at("2026-07-02T00:00:00Z")));
        assert_eq!(window.next_change(at("2026-07-01T23:00:00Z")), Some(at("2026-07-02T00:00:00Z")));
        assert_eq!(window.next_change(at("2026-07-02T00:00:00Z")), Some(at("2026-07-02T20:00:00Z")));
    }
}
