use std::time::Duration;

use tokio::time::Instant;

use crate::Stop;

/// What steers the retry future. It is tower's `Policy` with the two hooks that one lacks:
/// a second look after the wait, and word of a stop that the future made itself.
pub trait Pilot<R, E> {
    fn succeeded(&mut self) {}

    /// May change the request for the next attempt.
    fn failed(&mut self, request: &mut R, error: &E, given_up_below: bool) -> Verdict;

    /// Runs when the wait is over and the service is ready, just before the next attempt.
    fn resume(&mut self, _request: &R) -> Result<(), Stop> {
        Ok(())
    }

    fn abandoned(&mut self, request: &R, stop: Stop);
}

/// What to do about a failed attempt.
#[derive(Debug)]
pub struct Verdict {
    pub(crate) retry: Option<Wait>,
    pub(crate) doubt: Doubt,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub duration: Duration,
    /// When to stop waiting for the service to become ready.
    pub ready_by: Option<Instant>,
}

impl Wait {
    pub async fn elapse(self) {
        // The timer would round a zero wait up to a millisecond.
        if self.duration.is_zero() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(self.duration).await;
        }
    }
}

/// How plainly an error shows that its attempt may have been applied. No error may take the
/// place of one that shows it better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    None,
    /// The error cannot be read, or says "undone" of one statement in a batch.
    Unstated,
    Stated,
}
