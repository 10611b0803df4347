//! `series.rs` without the `metrics` feature. It does not even read the clock.

pub(super) struct Series;
pub(crate) struct Raised;
pub(super) struct Stopwatch;
pub(super) struct Timer;

impl Series {
    pub fn new(_: &'static str, _: &[(&'static str, Option<&str>)]) -> Self {
        Self
    }

    pub fn count(&self, _: u64) {}

    pub fn raise(&self, _: usize) -> Raised {
        Raised
    }

    pub fn record(&self, _: &Stopwatch) {}

    pub fn time(&self) -> Timer {
        Timer
    }

    pub fn record_zero(&self) {}
}

pub(super) fn describe_seconds(_: &'static str, _: &'static str) {}

impl Stopwatch {
    pub fn start() -> Self {
        Self
    }
}
