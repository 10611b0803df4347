//! How many of a call site's losers may run again at once.

/// The share of reruns that may conflict before the limit falls.
const TARGET: f64 = 0.5;
const GAIN: f64 = 0.1;
const WIDEST: f64 = 4096.0;

#[derive(Debug)]
pub(super) struct Limit(f64);

impl Default for Limit {
    fn default() -> Self {
        Self(WIDEST)
    }
}

impl Limit {
    pub fn get(&self) -> usize {
        self.0 as usize
    }

    pub fn passed(&mut self) {
        self.0 = (self.0 * (GAIN * TARGET).exp()).min(WIDEST);
    }

    /// `running` counts the rerun that conflicted.
    pub fn conflicted(&mut self, running: usize) {
        self.0 = (self.0.min(running as f64 + 1.0) * (GAIN * (TARGET - 1.0)).exp()).max(1.0);
    }
}
