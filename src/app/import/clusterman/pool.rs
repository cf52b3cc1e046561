//! One pool file.

use std::time::Duration;

use ebbtide_formats::config::ConfigError;
use ebbtide_model::config::ScaleDown;
use ebbtide_model::{PODS, keys};
use serde_yaml::Value;

use super::document::{Document, Reader};
use super::{Shared, scalars};
use crate::import::output::{AS_GOOD_AS_NEVER, Keys, duration};
use crate::import::report::Fate;

/// Clusterman's defaults, and the cap that it puts on `min_node_scalein_uptime_seconds`.
const ORPHAN_THRESHOLD: Duration = Duration::from_mins(30);
const DRAIN_THRESHOLD: Duration = Duration::from_mins(30);
const LONGEST_MIN_UPTIME: Duration = Duration::from_mins(15);
/// From Clusterman's sample service file. Its code has no default.
const SAMPLE_SETPOINT: f64 = 0.7;
const SAMPLE_MARGIN: f64 = 0.05;

pub struct PoolImport<'a> {
    pub name: String,
    pub file: Document,
    pub shared: &'a mut Shared,
    pub keys: Keys,
}

impl<'a> PoolImport<'a> {
    pub fn new(name: String, file: Document, shared: &'a mut Shared) -> Self {
        Self { name, file, shared, keys: Keys::default() }
    }

    pub fn import(&mut self) -> Result<(), ConfigError> {
        let selector = self.identity()?;
        self.limits()?;
        self.setpoint()?;
        self.scale_down()?;
        self.unready_nodes();
        self.signal()?;
        let startup_timeout = self.guards()?;
        let drains = self.draining()?;
        self.migration(drains, startup_timeout)?;
        self.groups(&selector)
    }

    /// Sets the key `to`, and says so of the key `from`. `caveat` is how the two differ, if they do.
    pub fn carry(&mut self, from: &str, to: &str, value: impl Into<Value>, caveat: &str) {
        self.keys.set(to, value);
        self.file.note(from, Fate::Carried, if caveat.is_empty() { to.into() } else { format!("{to}; {caveat}") });
    }

    /// A wait for which Clusterman's default is not ours. Returns what it became.
    pub fn carry_wait(
        &mut self,
        (from, to): (&str, &str),
        read: Reader<Duration>,
        default: Duration,
    ) -> Result<Duration, ConfigError> {
        let written = self.file.get(from, read)?;
        let wait = written.filter(|wait| wait.as_secs() > 0);
        self.carry(from, to, duration(wait.unwrap_or(default)), "");
        match (written, wait) {
            (None, _) => self.file.note_default(from, format!("{to} is {}", duration(default))),
            (_, None) => self.file.note(from, Fate::ToDo, format!("{to} cannot be zero; it is {}", duration(default))),
            _ => {}
        }
        Ok(wait.unwrap_or(default))
    }

    /// The pool's own value, or else the service file's. Either is noted as carried to `to`.
    fn inherited<T>(&mut self, key: &str, to: &str, read: Reader<T>) -> Result<Option<T>, ConfigError> {
        let general = self.shared.service.get(key, read)?;
        let own = self.file.get(key, read)?;
        let source = if own.is_some() { &mut self.file } else { &mut self.shared.service };
        source.note(key, Fate::Carried, to);
        Ok(own.or(general))
    }

    /// Returns the selector of its nodes.
    fn identity(&mut self) -> Result<String, ConfigError> {
        let mut selector = |key: &str| {
            let label = self.file.get(key, scalars::label_key)?;
            Ok::<_, ConfigError>(format!("{}={}", label.as_deref().unwrap_or(keys::POOL), self.name))
        };
        let (nodes, pods) = (selector("node_label_key")?, selector("pool_label_key")?);
        self.keys.set("name", self.name.as_str());
        self.carry("node_label_key", "selector", nodes.as_str(), "");
        self.keys.set("mode", "observe");
        self.carry("pool_label_key", "pods.selector", pods, "pods without the label now keep their node too");
        if let Some(key) = self.file.get("safe_to_evict_key", scalars::label_key)? {
            self.file.note("safe_to_evict_key", Fate::Carried, "pods.safe_to_evict_keys; it holds in every pool");
            self.shared.safe_to_evict_keys.insert(key);
        }
        Ok(nodes)
    }

    fn limits(&mut self) -> Result<(), ConfigError> {
        self.keys.set("limits_in", "weight");
        let mut limit = |from: &str, to: &str, caveat: &str| {
            let from = format!("scaling_limits.{from}");
            let weight = self.file.required(&from, scalars::count)?;
            self.carry(&from, to, weight, caveat);
            Ok::<_, ConfigError>(weight)
        };
        let (least, most) = (limit("min_capacity", "min_nodes", "")?, limit("max_capacity", "max_nodes", "")?);
        limit("max_weight_to_add", "max_add", "it counts what is starting at once, not what one run adds")?;
        limit("max_weight_to_remove", "max_remove", "it counts what is leaving at once, not what one run removes")?;
        if least > most {
            return Err(self.file.refuse("scaling_limits.min_capacity", "it is above max_capacity; lower it"));
        }
        Ok(())
    }

    fn setpoint(&mut self) -> Result<(), ConfigError> {
        for (from, to, read, sample) in [
            ("autoscaling.setpoint", "setpoint", scalars::setpoint as Reader<f64>, SAMPLE_SETPOINT),
            ("autoscaling.target_capacity_margin", "margin", scalars::share, SAMPLE_MARGIN),
        ] {
            let value = self.inherited(from, to, read)?;
            self.keys.set(to, value.unwrap_or(sample));
            if value.is_none() {
                let guess =
                    format!("no file gives it, so {to} is a guess, {sample}; name the service file with --service");
                self.file.note(from, Fate::ToDo, guess);
            }
        }
        let to = "usage.excluded_resources";
        let mut excluded =
            self.inherited("autoscaling.excluded_resources", to, scalars::resources)?.unwrap_or_default();
        // Clusterman never counts pod slots.
        excluded.push(PODS);
        self.keys.set(to, excluded);
        // Without the exclusion it counts only the daemons that have the pool's label, and they seldom do.
        let is_excluded = self.inherited("exclude_daemonset_pods", "usage.daemons", scalars::flag)?;
        self.keys.set("usage.daemons", if is_excluded == Some(true) { "deducted" } else { "ignored" });
        Ok(())
    }

    fn scale_down(&mut self) -> Result<(), ConfigError> {
        // Clusterman never buys a machine in order to remove another.
        self.keys.set("scale_down.replace", false);
        let key = "scaling_limits.max_tasks_to_kill";
        match self.file.get(key, scalars::count_or_infinity)? {
            None => {
                self.keys.set("scale_down.empty_only", true);
                self.file.note_default(key, "scale_down.empty_only is true, so only empty nodes go");
            }
            // A node must have fewer tasks than the limit.
            Some(Some(0 | 1)) => self.carry(key, "scale_down.empty_only", true, "only empty nodes go"),
            Some(Some(limit)) => {
                let caveat =
                    "it is one less, since a node had to stay under the limit, and counts every pod but daemons";
                self.carry(key, "scale_down.max_pods", limit - 1, caveat);
            }
            Some(None) => self.carry(key, "scale_down.empty_only", false, "any node goes whose pods fit elsewhere"),
        }
        let key = "scaling_limits.min_node_scalein_uptime_seconds";
        if let Some(age) = self.file.get(key, scalars::seconds)? {
            let caveat = "Clusterman's cap of 15m is applied, and a younger node now stays rather than sorts last";
            self.carry(key, "scale_down.min_age", duration(age.min(LONGEST_MIN_UPTIME)), caveat);
        }
        Ok(())
    }

    /// Clusterman does not read readiness, so it keeps an unready node that has pods. A dead node gets no drain.
    fn unready_nodes(&mut self) {
        let (never, usual) = (duration(AS_GOOD_AS_NEVER), duration(ScaleDown::default().dead_after));
        let text = format!(
            "Clusterman removes no node for being unready, so scale_down.dead_after is {never} and such nodes stay; \
             remove that key to have their machines destroyed after {usual}, with no drain"
        );
        self.keys.set("scale_down.dead_after", never);
        self.file.note("unready nodes", Fate::ToDo, text);
    }

    fn signal(&mut self) -> Result<(), ConfigError> {
        const INTERNAL: &str = "autoscale_signal.internal";
        const NAME: &str = "autoscale_signal.name";
        const PERIOD: &str = "autoscale_signal.period_minutes";
        let has_own =
            self.file.get(INTERNAL, scalars::flag)? == Some(true) || self.file.get(NAME, scalars::text)?.is_some();
        let source = if has_own { &mut self.file } else { &mut self.shared.service };
        if source.get(INTERNAL, scalars::flag)? == Some(true) {
            source.note(INTERNAL, Fate::Carried, "the pool is sized by the requests of its running and pending pods");
        } else if source.get(NAME, scalars::text)?.is_some() {
            let instead =
                "ebbtide runs no external signal, and sizes by requests; see if `headroom` or `timetable` does its job";
            source.note(NAME, Fate::ToDo, instead);
        }
        let period = source.get(PERIOD, scalars::count)?.map(|minutes| Duration::from_mins(minutes.into()));
        if let Some(period) = period.filter(|period| *period > ScaleDown::default().after) {
            source.note(PERIOD, Fate::Carried, "scale_down.after; growth does not wait for it");
            self.keys.set("scale_down.after", duration(period));
        }
        Ok(())
    }

    /// Returns the `startup_timeout`.
    fn guards(&mut self) -> Result<Duration, ConfigError> {
        const GUARD: &str = "autoscaling.prevent_scale_down_after_capacity_loss";
        const THRESHOLD: &str = "autoscaling.instance_loss_threshold";
        let orphans = ("autoscaling.orphan_instance_uptime_threshold_seconds", "startup_timeout");
        let startup_timeout = self.carry_wait(orphans, scalars::seconds, ORPHAN_THRESHOLD)?;
        let threshold = self.file.get(THRESHOLD, scalars::count)?;
        if self.file.get(GUARD, scalars::flag)? == Some(true) {
            self.carry(THRESHOLD, "brakes.max_lost", threshold.unwrap_or(0), "ebbtide's own removals do not count");
            self.file.note(GUARD, Fate::Carried, "brakes.max_lost; nothing is removed for brakes.hold after a loss");
        }
        Ok(startup_timeout)
    }

    /// Returns whether Clusterman drains this pool's nodes.
    fn draining(&mut self) -> Result<bool, ConfigError> {
        let drains = self.file.get("draining_enabled", scalars::flag)? == Some(true);
        if drains {
            self.file.note("draining_enabled", Fate::Carried, "ebbtide always drains");
        }
        self.carry_wait(
            ("draining.draining_time_threshold_seconds", "drain.timeout"),
            scalars::seconds,
            DRAIN_THRESHOLD,
        )?;
        if let Some(force) = self.file.get("draining.force_terminate", scalars::flag)? {
            let caveat = if force { "the pods that are left are deleted first, with their grace period" } else { "" };
            self.carry("draining.force_terminate", "drain.force", force, caveat);
        }
        Ok(drains)
    }
}
