use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;
use tower::retry::budget::Budget;

/// One retry, in the unit of the balance.
const RETRY: u64 = 1_000_000;
/// The most that a quiet spell can save up.
const CAPACITY: u64 = 200 * RETRY;
/// The reserve starts with this many seconds' worth.
const HEAD_START_SECONDS: u64 = 10;

/// Limits outage retries to a share of all calls, so that a failing server is not buried.
///
/// Every call earns a fraction of a retry, and a small reserve refills with time for quiet
/// services. The default is 0.2 retries a call plus 10 a second; at most 200 are saved up.
/// Conflicts are not charged. It takes no lock, and a success does not read the clock.
///
/// ```
/// use std::sync::Arc;
/// use tower_db_retry::{RetryBudget, RetryLayer};
///
/// let shared = Arc::new(RetryBudget::new(0.1, 5));
/// let orders = RetryLayer::default().budget(shared.clone());
/// let reports = RetryLayer::default().budget(shared);
/// ```
#[derive(Debug)]
pub struct RetryBudget {
    balance: AtomicU64,
    per_call: u64,
    per_second: u64,
    created: Instant,
    refilled_at_micros: AtomicU64,
}

impl RetryBudget {
    /// Allows `retries_per_call` (a ratio: 0.2 is 20% more load) plus `retries_per_second`.
    /// A negative ratio counts as 0.
    pub fn new(retries_per_call: f64, retries_per_second: u32) -> Self {
        let per_second = u64::from(retries_per_second);
        Self {
            balance: (per_second * HEAD_START_SECONDS * RETRY).min(CAPACITY).into(),
            per_call: ((retries_per_call * RETRY as f64).round() as u64).min(CAPACITY),
            per_second,
            created: Instant::now(),
            refilled_at_micros: AtomicU64::new(0),
        }
    }

    #[inline]
    fn add(&self, amount: u64) {
        // A full balance is only read, so healthy callers do not fight over its cache line.
        let topped_up = |balance: u64| {
            (balance < CAPACITY).then(|| balance.saturating_add(amount).min(CAPACITY))
        };
        self.balance.fetch_update(Relaxed, Relaxed, topped_up).ok();
    }
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self::new(0.2, 10)
    }
}

impl Budget for RetryBudget {
    fn deposit(&self) {
        self.add(self.per_call);
    }

    fn withdraw(&self) -> bool {
        let now = u64::try_from(self.created.elapsed().as_micros()).unwrap_or(u64::MAX);
        let idle_micros = now.saturating_sub(self.refilled_at_micros.fetch_max(now, Relaxed));
        self.add(idle_micros.saturating_mul(self.per_second));
        self.balance.fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(RETRY)).is_ok()
    }
}
