use std::time::Duration;

use tokio::time::Instant;

use crate::failure::{Effect, Failure, Outcome, Stop};

/// What the retry future asks of a policy. It is tower's `Policy` with the hooks that one lacks.
pub trait RetryHooks<R, E> {
    /// Runs in the caller's task. Behind a buffer, `call` does not.
    fn first_poll(&mut self, _request: &R) {}

    fn succeeded(&mut self) {}

    /// May change the request for the next attempt.
    fn failed(&mut self, request: &mut R, error: &E, given_up_below: bool) -> Verdict;

    /// Runs when the wait is over and the service is ready, just before the next attempt.
    fn resume(&mut self, _request: &R) -> Result<(), Stop> {
        Ok(())
    }

    /// The retry that was decided will not be made after all.
    fn abandoned(&mut self, request: &R, stop: Stop);

    /// `error` is about to be returned.
    fn gave_up(&mut self, request: &R, error: &mut E);

    /// For the span of a call that has failed.
    fn last_failure(&self) -> Option<Failure> {
        None
    }
}

/// What to do about a failed attempt.
#[derive(Debug)]
pub struct Verdict {
    pub(crate) retry: Option<Wait>,
    pub(crate) outcome: Outcome,
    /// What the error itself says, if it can be read.
    pub(crate) effect: Option<Effect>,
}

impl Verdict {
    /// No error may take the place of one that shows more plainly that work may have been applied.
    pub(crate) fn rank(&self) -> (Outcome, bool) {
        (self.outcome, self.outcome == Outcome::Unknown && self.effect == Some(Effect::Unknown))
    }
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
