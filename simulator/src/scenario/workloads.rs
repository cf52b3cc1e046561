//! Services and jobs, and the seeded load that each stands for.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::CountOrPercent;
use ebbtide_model::{Budget, Deployment, Name, ObjectKey, SharedSpec};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};
use serde::Deserialize;

use super::{Load, PodTemplate, Share, gang_member, one, pod_group};
use crate::world::{Action, BudgetRule, Job};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
/// More would not fit in memory.
const MAX_PODS: u32 = 5_000_000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub name: Name,
    pod: PodTemplate,
    /// From the start.
    #[serde(default)]
    replicas: Option<u32>,
    /// Its size from each of these times on.
    #[serde(default)]
    steps: BTreeMap<Offset, u32>,
    #[serde(default)]
    daily: Option<Daily>,
    #[serde(default)]
    min_available: Option<CountOrPercent>,
    #[serde(default)]
    max_unavailable: Option<CountOrPercent>,
    #[serde(default)]
    strategy: Strategy,
    /// When every pod is replaced by one of a new revision.
    #[serde(default)]
    rollouts: Vec<Offset>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Strategy {
    #[default]
    RollingUpdate,
    Recreate,
}

/// Time since the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Offset(#[serde(with = "humantime_serde")] Duration);

/// A size that follows the time of day, as an autoscaled service's does.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Daily {
    min: u32,
    max: u32,
    #[serde(default = "afternoon")]
    peak_at: Offset,
    #[serde(default = "ten_minutes")]
    every: Offset,
    #[serde(default)]
    noise: Share,
}

fn afternoon() -> Offset {
    Offset(Duration::from_secs(14 * 3600))
}

fn ten_minutes() -> Offset {
    Offset(Duration::from_secs(600))
}

impl Daily {
    fn sizes(&self, duration: Duration, random: &mut ChaCha8Rng) -> Result<Vec<(Duration, u32)>, String> {
        if self.min > self.max {
            return Err("daily.min is above daily.max; swap them".into());
        }
        let count = duration.div_duration_f64(self.every.0).ceil();
        if count > f64::from(MAX_PODS) {
            return Err("daily.every is too short for a run this long; make it longer".into());
        }
        let size = |step: u32| {
            let at = self.every.0 * step;
            let tide = (1.0 + (TAU * (at.as_secs_f64() - self.peak_at.0.as_secs_f64()) / DAY).cos()) / 2.0;
            let smooth = f64::from(self.min) + f64::from(self.max - self.min) * tide;
            let noisy = smooth * (1.0 + self.noise.0 * random.sample::<f64, _>(StandardNormal));
            (at, (noisy.round() as u32).clamp(self.min, self.max))
        };
        Ok((0..count as u32).map(size).collect())
    }
}

impl Service {
    pub fn add_to(&self, load: &mut Load, random: &mut ChaCha8Rng) -> Result<(), String> {
        let stated = self.replicas.map(|replicas| (Duration::ZERO, replicas));
        let stated: Vec<_> = stated.into_iter().chain(self.steps.iter().map(|(at, size)| (at.0, *size))).collect();
        let mut sizes = match (&self.daily, stated.is_empty()) {
            (Some(daily), true) => daily.sizes(load.duration, random)?,
            (None, false) => stated,
            (Some(_), false) => return Err("it has `daily` as well as `replicas` or `steps`; keep one".into()),
            (None, true) => return Err("it has no size; give it `replicas`, `steps` or `daily`".into()),
        };
        if sizes.iter().any(|(_, size)| *size > MAX_PODS) {
            return Err(too_many());
        }
        sizes.dedup_by_key(|(_, size)| *size);
        self.pod.add_claims(&self.name, &mut load.cluster);
        let spec = SharedSpec::from(self.pod.replica_spec(&self.name));
        let scale = |replicas| Action::Scale { service: self.name.clone(), spec: spec.clone(), replicas };
        load.actions.extend(sizes.into_iter().map(|(at, replicas)| (at, scale(replicas))));
        load.actions.extend(self.rollouts.iter().map(|at| (at.0, Action::RollOut(self.name.clone()))));
        let key = ObjectKey::new(spec.namespace.clone(), self.name.clone());
        let may_surge = self.strategy == Strategy::RollingUpdate;
        load.deployments.push(Deployment { key: key.clone(), may_surge, ..Deployment::default() });
        let rule = match (self.min_available, self.max_unavailable) {
            (Some(least), None) => BudgetRule::MinAvailable(least),
            (None, Some(most)) => BudgetRule::MaxUnavailable(most),
            (None, None) => return Ok(()),
            (Some(_), Some(_)) => return Err("it has both `min_available` and `max_unavailable`; keep one".into()),
        };
        load.budgets
            .push((Budget { key, selector: Some(PodTemplate::selector(&self.name)), ..Budget::default() }, rule));
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jobs {
    pub name: Name,
    pod: PodTemplate,
    /// The mean.
    #[serde(with = "humantime_serde")]
    runs_for: Duration,
    /// The standard deviation of the logarithm of the running time.
    #[serde(default)]
    variation: Share,
    /// How many arrive together.
    #[serde(default = "one")]
    count: u32,
    /// Those that arrive together start together, and run for equally long.
    #[serde(default)]
    gang: bool,
    #[serde(default)]
    at: Vec<Offset>,
    /// Arrivals at random times.
    #[serde(default)]
    per_hour: f64,
    /// How many are under way at the start, each with a random part of its work left.
    #[serde(default)]
    initial: u32,
}

impl Jobs {
    pub fn add_to(&self, load: &mut Load, random: &mut ChaCha8Rng) -> Result<(), String> {
        if !self.per_hour.is_finite() || self.per_hour < 0.0 {
            return Err(format!("per_hour is {}; write zero or more", self.per_hour));
        }
        let expected = self.per_hour * load.duration.as_secs_f64() / HOUR + self.at.len() as f64;
        let pods = expected * f64::from(self.count) + f64::from(self.initial);
        if pods == 0.0 || self.count == 0 {
            return Err("none ever arrives; give it `at` or `per_hour`, and a `count` above zero".into());
        }
        if pods + load.actions.len() as f64 > f64::from(MAX_PODS) {
            return Err(too_many());
        }
        let mut arrivals: Vec<Duration> = self.at.iter().map(|at| at.0).collect();
        let mut clock = 0.0;
        loop {
            clock += random.sample::<f64, _>(Exp1) * HOUR / self.per_hour;
            match Duration::try_from_secs_f64(clock) {
                Ok(at) if at < load.duration => arrivals.push(at),
                _ => break,
            }
        }
        let spec = SharedSpec::from(self.pod.job_spec(&self.name));
        self.pod.add_claims(&self.name, &mut load.cluster);
        let (draws, members) = if self.gang { (1, self.count) } else { (self.count, 1) };
        let arrivals = arrivals.iter().flat_map(|at| std::iter::repeat_n(Some(*at), draws as usize));
        for (number, at) in std::iter::repeat_n(None, self.initial as usize).chain(arrivals).enumerate() {
            let sigma = self.variation.0;
            let mut factor = (sigma * random.sample::<f64, _>(StandardNormal) - sigma * sigma / 2.0).exp();
            if at.is_none() {
                // A job that is caught running is more likely to be a long one.
                factor *= (sigma * sigma).exp() * random.random::<f64>();
            }
            let work = Duration::try_from_secs_f64(self.runs_for.as_secs_f64() * factor).unwrap_or(Duration::MAX);
            let job = Job { name: format!("{}-{number}", self.name).into(), spec: spec.clone(), work };
            let Some(at) = at.filter(|_| self.gang) else {
                load.actions.push((at.unwrap_or_default(), Action::Submit(job)));
                continue;
            };
            let spec = gang_member(&spec, &job.name);
            pod_group(&spec, members).into_iter().for_each(|group| _ = Arc::make_mut(&mut load.cluster).upsert(group));
            let member = |number| Job { name: format!("{}-{number}", job.name).into(), spec: spec.clone(), work };
            load.actions.extend((0..members).map(|number| (at, Action::Submit(member(number)))));
        }
        Ok(())
    }
}

fn too_many() -> String {
    format!("it makes more than {MAX_PODS} pods; make it smaller, or the run shorter")
}
