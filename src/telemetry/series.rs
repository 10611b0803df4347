//! All that we ask of the `metrics` crate. `no_series.rs` takes its place without the feature.

use metrics::{Gauge, Histogram, Key, Label, Level, Metadata, Unit, with_recorder};
use tokio::time::Instant;

static METADATA: Metadata<'static> = Metadata::new(super::TARGET, Level::INFO, None);

/// A metric's name and labels. Using one allocates nothing.
pub(super) struct Series(Key);

/// Keeps a gauge raised. Changes are relative, so that pools of one name add up.
pub(crate) struct Raised(Gauge, f64);

pub(super) struct Stopwatch(Instant);

/// Records its age when it is dropped.
pub(super) struct Timer(Histogram, Instant);

impl Series {
    /// A label with no value is left out.
    pub fn new(name: &'static str, labels: &[(&'static str, Option<&str>)]) -> Self {
        let labels =
            labels.iter().filter_map(|&(key, value)| Some(Label::new(key, value?.to_owned())));
        Self(Key::from_shared_labels(name, labels.collect()))
    }

    pub fn count(&self, events: u64) {
        with_recorder(|recorder| recorder.register_counter(&self.0, &METADATA)).increment(events);
    }

    pub fn raise(&self, amount: usize) -> Raised {
        // The guard keeps the handle, so a recorder that comes later never sees only the fall.
        let gauge = with_recorder(|recorder| recorder.register_gauge(&self.0, &METADATA));
        gauge.increment(amount as f64);
        Raised(gauge, amount as f64)
    }

    pub fn record(&self, since: &Stopwatch) {
        self.histogram().record(since.0.elapsed());
    }

    pub fn time(&self) -> Timer {
        Timer(self.histogram(), Instant::now())
    }

    pub fn record_zero(&self) {
        self.histogram().record(0.0);
    }

    fn histogram(&self) -> Histogram {
        with_recorder(|recorder| recorder.register_histogram(&self.0, &METADATA))
    }
}

pub(super) fn describe_seconds(name: &'static str, description: &'static str) {
    metrics::describe_histogram!(name, Unit::Seconds, description);
}

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.decrement(self.1);
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}
