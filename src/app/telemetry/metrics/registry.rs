//! Series of the catalog's metrics, and their text for Prometheus.

use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};

use super::catalog::{ALL, Kind, Metric};

pub(super) struct Registry(PrometheusRecorder);

impl Default for Registry {
    fn default() -> Self {
        let builder = ALL.iter().try_fold(PrometheusBuilder::new(), |builder, metric| match metric.kind {
            Kind::Histogram(bounds) => builder.set_buckets_for_metric(Matcher::Full(metric.name.into()), bounds),
            _ => Ok(builder),
        });
        // Only empty bounds are refused.
        let recorder = builder.unwrap_or_default().build_recorder();
        for &&Metric { name, kind, help, .. } in ALL {
            match kind {
                Kind::Gauge => recorder.describe_gauge(name.into(), None, help.into()),
                Kind::Counter => recorder.describe_counter(name.into(), None, help.into()),
                Kind::Histogram(_) => recorder.describe_histogram(name.into(), None, help.into()),
            }
        }
        Self(recorder)
    }
}

impl Registry {
    /// Adds to a gauge or a counter, or adds a sample to a histogram.
    pub fn add(&self, metric: &Metric, labels: &[&str], value: f64) {
        let (key, origin) = series(metric, labels);
        match metric.kind {
            Kind::Gauge => self.0.register_gauge(&key, &origin).increment(value),
            Kind::Counter => self.0.register_counter(&key, &origin).increment(value as u64),
            Kind::Histogram(_) => self.0.register_histogram(&key, &origin).record(value),
        }
    }

    /// Shows a histogram that has no sample yet.
    pub fn declare(&self, histogram: &Metric, labels: &[&str]) {
        let (key, origin) = series(histogram, labels);
        drop(self.0.register_histogram(&key, &origin));
    }

    /// Samples pile up until this or `render` sorts them into buckets.
    pub fn tidy(&self) {
        self.0.handle().run_upkeep();
    }

    pub fn render(&self) -> String {
        self.0.handle().render()
    }
}

fn series(metric: &Metric, labels: &[&str]) -> (Key, Metadata<'static>) {
    debug_assert_eq!(metric.labels.len(), labels.len(), "{}", metric.name);
    let labels = metric.labels.iter().zip(labels).map(|(&key, &value)| Label::new(key, value.to_owned()));
    (Key::from_parts(metric.name, labels.collect::<Vec<_>>()), Metadata::new(module_path!(), Level::INFO, None))
}
