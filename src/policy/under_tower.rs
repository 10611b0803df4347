//! [`RetryPolicy`] under tower's own `Retry`, which has fewer hooks than our future.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::BoxFuture;
use tower::retry::Policy;

use super::{RetryHooks, RetryPolicy, built_in};
use crate::attempt::{after, until};
use crate::failure::{Classify, Effect, Error, ErrorKind, Failure, Outcome, Reason, Stop};
use crate::request::Request;

impl<R: Request, T, E: Classify> Policy<R, T, E> for RetryPolicy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, request: &mut R, result: &mut Result<T, E>) -> Option<Self::Future> {
        if request.envelope().is_some_and(|envelope| envelope.is_withdrawn()) {
            // With no failure here, a layer above withdrew it, and will replace this result.
            if !self.call.state.has_failed() {
                return None;
            }
            self.stop(request, Stop::OpenTransaction);
            let mut error = self.last_error().expect("it was made when the retry was withdrawn");
            self.gave_up(request, &mut error);
            *result = Err(error);
            return None;
        }
        let Err(error) = result else {
            RetryHooks::<R, E>::succeeded(self);
            return None;
        };
        if !self.call.state.has_failed() {
            RetryHooks::<R, E>::first_poll(self, request);
        }
        let earlier = self.outcome();
        let verdict = self.failed(request, error, false);
        let Some(wait) = verdict.retry else {
            if earlier == Outcome::Unknown && verdict.rank() != (Outcome::Unknown, true) {
                error.mark_unknown();
            }
            self.gave_up(request, error);
            return None;
        };

        // Tower sends the request when this future ends, whatever has happened since. So if a
        // transaction opens and stays open, the request becomes one that does nothing.
        let can_withdraw = request.can_be_withdrawn() && self.last_error::<E>().is_some();
        self.call.can_withdraw = can_withdraw;
        let withdrawn = (request.envelope_mut().filter(|_| can_withdraw))
            .map(|envelope| envelope.withdrawn.insert(Arc::<AtomicBool>::default()).clone());
        let shared = (!self.call.trusts_service).then(|| self.shared.clone());
        Some(Box::pin(async move {
            wait.elapse().await;
            let Some(shared) = shared else { return };
            let limit = wait.ready_by.or_else(|| after(built_in::TIME_LIMIT));
            let closed = until(limit.filter(|_| can_withdraw), shared.tracker.closed()).await;
            if let Some(withdrawn) = withdrawn {
                withdrawn.store(closed.is_none(), Relaxed);
            }
        }))
    }

    fn clone_request(&mut self, request: &R) -> Option<R> {
        if self.call.state.has_failed() {
            // Tower has awaited readiness since our wait ended, and sends the request next.
            if let Some(withdrawn) = request.envelope().and_then(|sent| sent.withdrawn.as_ref())
                && self.call.can_withdraw
                && self.is_open(request)
            {
                withdrawn.store(true, Relaxed);
            }
            self.begin_retry(request);
        } else {
            // Tower calls this on the service's own policy before a first attempt, and then clones
            // the policy. That one never sees a failure, so its state is always overwritten.
            self.call = std::mem::take(&mut self.begin_call(request).call);
        }
        Some(request.clone())
    }
}

impl RetryPolicy {
    /// The last failure again, if `E` can be made from one.
    fn last_error<E: Classify>(&self) -> Option<E> {
        let failure = self.call.state.last_failure();
        let mut failure = failure.unwrap_or(Failure::new(Reason::Other, Effect::Unknown));
        if self.outcome() == Outcome::Unknown {
            failure.effect = Effect::Unknown;
        }
        let message = "a transaction stayed open on this service, so the retry was not sent";
        E::from_ours(Error::new(ErrorKind::Database, failure, message))
    }
}
