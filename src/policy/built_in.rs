//! The rules that apply when none are written.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::failure::{Failure, Reason};

/// Counted from the first failure, so that a success never reads the clock.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Work that has broken this many connections in a row is itself the likely cause.
pub(super) const MOST_BROKEN_CONNECTIONS: u32 = 3;

/// Behind a queue. Past this the rival is likely in another process, where the queue cannot see it.
pub(super) const RETRIES_WITHOUT_SLEEP: u32 = 10;

/// How often to retry `failure` and how long to wait, if it is retried at all.
pub(super) fn schedule(failure: &Failure, no_wait: bool) -> Option<(u32, Backoff)> {
    let millis = Duration::from_millis;
    if no_wait && failure.reason == Reason::LockTimeout {
        None
    } else if failure.reason.is_conflict() {
        Some((100, Backoff::exponential(millis(2), 2.0).cap(millis(50)).full_jitter()))
    } else if failure.reason.is_outage() {
        Some((30, Backoff::exponential(millis(20), 2.0).cap(millis(2000)).full_jitter()))
    } else {
        None
    }
}
