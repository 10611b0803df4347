//! Counts the calls in flight: to bound them, and to drain them at shutdown.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::failure::Error;
use crate::telemetry::{PoolMetrics, Raised};

pub(super) struct InFlight {
    calls: AtomicUsize,
    limit: usize,
    is_closed: AtomicBool,
    drained: Notify,
}

pub(super) struct Admitted<'a> {
    to: &'a InFlight,
    _gauge: Raised,
}

impl InFlight {
    pub fn new(limit: usize) -> Self {
        Self {
            calls: AtomicUsize::new(0),
            limit,
            is_closed: AtomicBool::new(false),
            drained: Notify::new(),
        }
    }

    pub fn admit(&self, metrics: &PoolMetrics) -> Result<Admitted<'_>, Error> {
        let ahead = self.calls.fetch_add(1, SeqCst);
        let admitted = Admitted { to: self, _gauge: metrics.call_in_flight() };
        if self.is_closed.load(SeqCst) {
            Err(Error::unavailable("the Db is closed"))
        } else if ahead >= self.limit {
            Err(Error::unavailable("too many calls are waiting for the database"))
        } else {
            Ok(admitted)
        }
    }

    pub fn count(&self) -> usize {
        self.calls.load(SeqCst)
    }

    /// Turns new calls away, and waits for the others.
    pub async fn drain(&self) {
        self.is_closed.store(true, SeqCst);
        loop {
            let drained = self.drained.notified();
            if self.count() == 0 {
                return;
            }
            drained.await;
        }
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        if self.to.calls.fetch_sub(1, SeqCst) == 1 && self.to.is_closed.load(SeqCst) {
            self.to.drained.notify_waiters();
        }
    }
}
