//! A pool's `node_migration`.

use std::time::Duration;

use ebbtide_formats::config::ConfigError;
use serde_yaml::Value;

use super::pool::PoolImport;
use super::scalars;
use crate::import::output::duration;
use crate::import::report::Fate;

/// Clusterman rolls nothing for a shorter `max_uptime`.
const SHORTEST_UPTIME: Duration = Duration::from_hours(24);
const BOOTSTRAP_TIMEOUT: Duration = Duration::from_mins(10);
const NEVER_RAN: &str =
    "Clusterman cannot migrate a pool without draining_enabled, so it stays off; to turn it on, set";

impl PoolImport<'_> {
    pub fn migration(&mut self, drains: bool, startup_timeout: Duration) -> Result<(), ConfigError> {
        self.keys.set("migration.enabled", false);
        if self.file.keys_under("node_migration.").next().is_none() {
            return Ok(());
        }
        self.triggers(drains, startup_timeout)?;
        self.strategy()?;
        self.boot_timeout(startup_timeout)?;
        let key = "node_migration.disable_autoscaling";
        if let Some(holds) = self.file.get(key, scalars::unconverted_flag)? {
            self.carry(key, "migration.hold_scale_down", holds, "pods that wait still get nodes");
        }
        let key = "node_migration.expected_duration";
        if let Some(span) = self.file.get(key, scalars::span)? {
            if span.as_secs() == 0 {
                return Err(self.file.refuse(key, "every attempt would fail at once; write a longer time, such as 2h"));
            }
            self.carry(key, "migration.expected_duration", duration(span), "");
        }
        let (key, service) = ("batches.node_migration.failed_attemps_margin", &mut self.shared.service);
        if let Some(attempts) = service.get(key, scalars::count)? {
            let caveat = if attempts == 0 { "; it is 1, the least" } else { "" };
            service.note(key, Fate::Carried, format!("migration.max_attempts{caveat}"));
            self.keys.set("migration.max_attempts", attempts.max(1));
        }
        Ok(())
    }

    fn triggers(&mut self, drains: bool, startup_timeout: Duration) -> Result<(), ConfigError> {
        let key = "node_migration.trigger.event";
        match self.file.get(key, scalars::unconverted_flag)? {
            Some(true) if !drains => self.file.note(key, Fate::ToDo, format!("{NEVER_RAN} migration.enabled")),
            event => self.carry(key, "migration.enabled", event == Some(true), ""),
        }
        let key = "node_migration.trigger.max_uptime";
        match self.file.get(key, scalars::span)? {
            Some(span) if span < SHORTEST_UPTIME => {
                self.file.note(key, Fate::LeftOut, "Clusterman ignores one of less than a day; max_uptime would not");
            }
            Some(_) if !drains => self.file.note(key, Fate::ToDo, format!("{NEVER_RAN} max_uptime")),
            Some(span) if span.as_secs() <= startup_timeout.as_secs() => {
                let problem = "a node could be too old before it is usable; \
                               write more than autoscaling.orphan_instance_uptime_threshold_seconds";
                return Err(self.file.refuse(key, problem));
            }
            Some(span) => self.carry(key, "max_uptime", duration(span), ""),
            None => {}
        }
        Ok(())
    }

    fn strategy(&mut self) -> Result<(), ConfigError> {
        let key = "node_migration.strategy.rate";
        let rate = self.file.required(key, scalars::portion)?;
        if rate.as_u64() == Some(0) {
            return Err(self.file.refuse(key, "no node would ever be replaced; write at least 1"));
        }
        let caveat =
            if rate.is_string() { "as a whole percentage, and max_remove caps it" } else { "max_remove caps it" };
        self.carry(key, "migration.rate", rate, caveat);
        let key = "node_migration.strategy.prescaling";
        if let Some(prescaling) = self.file.get(key, scalars::portion)? {
            let caveat = if prescaling.is_string() { "as a whole percentage" } else { "" };
            self.carry(key, "migration.prescaling", prescaling, caveat);
        }
        let key = "node_migration.strategy.precedence";
        if let Some(precedence) = self.file.get(key, precedence)? {
            self.carry(key, "migration.precedence", precedence, "");
        }
        let key = "node_migration.strategy.allowed_failed_drains";
        if let Some(count) = self.file.get(key, scalars::count)? {
            self.carry(key, "migration.allowed_failed_drains", count, "");
        }
        Ok(())
    }

    fn boot_timeout(&mut self, startup_timeout: Duration) -> Result<(), ConfigError> {
        let key = "node_migration.strategy.bootstrap_timeout";
        let wait = self.carry_wait((key, "migration.boot_timeout"), scalars::span, BOOTSTRAP_TIMEOUT)?;
        if wait > startup_timeout {
            let (wait, cap) = (duration(wait), duration(startup_timeout));
            let text = format!(
                "migration.boot_timeout is {wait}, but startup_timeout caps it at {cap}; \
                 raise that if a new node may need longer"
            );
            self.file.note(key, Fate::ToDo, text);
        }
        Ok(())
    }
}

fn precedence(value: &Value) -> Result<&'static str, String> {
    match scalars::text(value)?.as_str() {
        "highest_uptime" => Ok("oldest"),
        "lowest_task_count" => Ok("fewest-pods"),
        "az_name_alphabetical" => Ok("zone"),
        other => Err(format!("found {other:?}; write highest_uptime, lowest_task_count or az_name_alphabetical")),
    }
}
