//! Averages the world's gauges over equal steps of a run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use ebbtide_model::{CPU, MEMORY, Time, natural_amount};
use indicatif::ProgressBar;

use super::{Load, Offer};
use crate::report::{ResourceSeries, Timeline, rounded};
use crate::world::{Gauges, Meter};
use ebbtide_planner::savings::LowerBound;

pub const STEPS: usize = 480;

pub struct Recorder {
    start: Time,
    step_millis: f64,
    prices: Vec<f64>,
    bound: LowerBound,
    timeline: Timeline,
    /// The last gauges, and the span over which they stood. They are not in the timeline yet.
    standing: (Gauges, Time, Time),
    steps_done: usize,
    progress: ProgressBar,
}

impl Recorder {
    pub fn new(load: &Load, offers: &[Offer], progress: ProgressBar) -> Self {
        let machines: Vec<_> = offers.iter().flat_map(|offer| offer.model.kinds()).collect();
        let offered = machines.iter().flat_map(|(size, _)| size.iter().map(|(name, _)| name));
        let resources: BTreeSet<&str> = offered.filter(|name| name.ends_with("/gpu")).chain([CPU, MEMORY]).collect();
        let zeros = || vec![0.0; STEPS];
        let series = || ResourceSeries { requested: zeros(), waiting: zeros(), capacity: zeros() };
        let (start, step_millis) = (load.settings.start, load.duration.as_millis() as f64 / STEPS as f64);
        let timeline = Timeline {
            step_seconds: step_millis / 1000.0,
            resources: resources.into_iter().map(|name| (name.to_owned(), series())).collect(),
            machines: vec![zeros(); offers.len()],
            price: zeros(),
            lower_bound: zeros(),
            waiting_pods: zeros(),
            dearest_fleet: vec![0; offers.len()],
        };
        let prices = offers.iter().map(|offer| offer.model.price).collect();
        let (bound, standing) = (LowerBound::new(&machines), (Gauges::default(), start, start));
        Self { start, step_millis, prices, bound, timeline, standing, steps_done: 0, progress }
    }

    fn price_of(&self, fleet: &[u32]) -> f64 {
        fleet.iter().zip(&self.prices).map(|(count, price)| f64::from(*count) * price).sum()
    }

    fn add_standing(&mut self) {
        let (gauges, from, to) = &self.standing;
        let [from, to] = [from, to].map(|time| (time.millis() - self.start.millis()) as f64 / self.step_millis);
        let add = |series: &mut [f64], value: f64| {
            for (step, sum) in series.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *sum += value * (to.min(step as f64 + 1.0) - from.max(step as f64));
            }
        };
        let price = self.price_of(&gauges.machines);
        if price > self.price_of(&self.timeline.dearest_fleet) {
            self.timeline.dearest_fleet.clone_from(&gauges.machines);
        }
        let timeline = &mut self.timeline;
        add(&mut timeline.price, price + gauges.catalogue_price.max(0.0));
        add(&mut timeline.lower_bound, self.bound.price(&gauges.wanted, &gauges.unpaid_capacity));
        add(&mut timeline.waiting_pods, gauges.waiting.pods() as f64);
        for (series, count) in timeline.machines.iter_mut().zip(&gauges.machines) {
            add(series, f64::from(*count));
        }
        for (name, series) in &mut timeline.resources {
            let requested = gauges.running.get(name).saturating_add(gauges.overhead.get(name));
            add(&mut series.requested, natural_amount(name, requested));
            add(&mut series.waiting, natural_amount(name, gauges.waiting.get(name)));
            add(&mut series.capacity, natural_amount(name, gauges.capacity.get(name)));
        }
        let done = (to.round() as usize).min(STEPS);
        if done > self.steps_done {
            self.progress.inc((done - self.steps_done) as u64);
            self.steps_done = done;
        }
    }

    pub fn finish(&mut self) -> Timeline {
        self.add_standing();
        let mut timeline = std::mem::take(&mut self.timeline);
        let resources =
            timeline.resources.values_mut().flat_map(|r| [&mut r.requested, &mut r.waiting, &mut r.capacity]);
        let others = [&mut timeline.price, &mut timeline.lower_bound, &mut timeline.waiting_pods];
        for value in resources.chain(others).chain(&mut timeline.machines).flatten() {
            *value = rounded(*value);
        }
        timeline
    }
}

impl Meter for Arc<Mutex<Recorder>> {
    fn held(&mut self, from: Time, to: Time, gauges: &Gauges) {
        let mut recorder = self.lock().unwrap_or_else(PoisonError::into_inner);
        if recorder.standing.0 == *gauges {
            recorder.standing.2 = to;
        } else {
            recorder.add_standing();
            recorder.standing = (gauges.clone(), from, to);
        }
    }
}
