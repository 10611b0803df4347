use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use pin_project::pin_project;
use tokio::time::Sleep;
use tower::Service;

use crate::context;
use crate::failure::{Outcome, Stop};
use crate::policy::{RetryHooks, Verdict, Wait};
use crate::telemetry::LayerCall;

/// The future of [`Retry`](crate::Retry) and [`ConnectRetry`](crate::ConnectRetry).
/// Dropping it ends the call: there is no task behind it.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<P, S: Service<R>, R> {
    #[pin]
    pub(super) retrying: Retrying<P, S, R, S::Future, S::Error>,
    pub(super) call: LayerCall,
}

impl<P: RetryHooks<R, S::Error>, S: Service<R>, R: Clone> Future for ResponseFuture<P, S, R> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = ready!(this.call.poll(|| this.retrying.as_mut().poll(cx)));
        this.call
            .finish(|| result.as_ref().map(drop).map_err(|_| this.retrying.policy.last_failure()));
        Poll::Ready(result)
    }
}

impl<P, S: Service<R>, R> fmt::Debug for ResponseFuture<P, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// The retry loop of statements, transactions and connects alike.
///
/// `F` and `E` are `S`'s future and error. Naming them keeps `S: Service` off the type, which
/// lets the compiler prove `Send` when `S` is a closure that borrows.
#[pin_project]
pub(crate) struct Retrying<P, S, R, F, E> {
    /// `None` between attempts, so that a failed attempt's permits are free during the wait.
    #[pin]
    attempt: Option<F>,
    policy: P,
    service: S,
    request: R,
    is_polled: bool,
    given_up_below: bool,
    /// Boxed to keep a first-try success small.
    pause: Option<Box<Pause<E>>>,
}

/// The time between two attempts.
struct Pause<E> {
    /// The error to return if no retry succeeds.
    error: E,
    rank: (Outcome, bool),
    wait: Option<BoxFuture<'static, ()>>,
    ready_by: Option<Pin<Box<Sleep>>>,
}

impl<P, S, R, F, E> Retrying<P, S, R, F, E> {
    #[inline]
    pub fn new(first_attempt: F, policy: P, service: S, request: R) -> Self {
        let attempt = Some(first_attempt);
        Self {
            attempt,
            policy,
            service,
            request,
            is_polled: false,
            given_up_below: false,
            pause: None,
        }
    }
}

impl<P, S, R, F, T, E> Future for Retrying<P, S, R, F, E>
where
    P: RetryHooks<R, E>,
    S: Service<R, Future = F, Error = E>,
    R: Clone,
    F: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if !std::mem::replace(this.is_polled, true) {
            this.policy.first_poll(this.request);
        }
        let mut error = loop {
            if let Some(attempt) = this.attempt.as_mut().as_pin_mut() {
                let (polled, gave_up) = context::watch_for_give_up(|| attempt.poll(cx));
                *this.given_up_below |= gave_up;
                let error = match ready!(polled) {
                    Ok(response) => {
                        this.policy.succeeded();
                        return Poll::Ready(Ok(response));
                    }
                    Err(error) => error,
                };
                this.attempt.set(None);
                let verdict = this.policy.failed(this.request, &error, *this.given_up_below);
                match Pause::after(error, verdict, this.pause.take()) {
                    Ok(pause) => *this.pause = Some(pause),
                    Err(error) => break error,
                }
            }
            let pause = this.pause.as_mut().expect("polled after completion");
            let ready = ready!(pause.poll_ready(this.service, cx));
            if let Err(stop) = ready.and_then(|()| this.policy.resume(this.request)) {
                this.policy.abandoned(this.request, stop);
                break this.pause.take().expect("borrowed above").error;
            }
            this.attempt.set(Some(this.service.call(this.request.clone())));
        };
        this.policy.gave_up(this.request, &mut error);
        Poll::Ready(Err(error))
    }
}

impl<E> Pause<E> {
    /// The state to wait in, or the call's final error.
    #[cold]
    fn after(error: E, verdict: Verdict, earlier: Option<Box<Self>>) -> Result<Box<Self>, E> {
        // A later "connection refused" must not hide an attempt that may have been applied.
        let (error, rank) = match earlier {
            Some(earlier) if earlier.rank > verdict.rank() => (earlier.error, earlier.rank),
            _ => (error, verdict.rank()),
        };
        let Some(wait @ Wait { ready_by, .. }) = verdict.retry else { return Err(error) };
        let ready_by = ready_by.map(|instant| Box::pin(tokio::time::sleep_until(instant)));
        Ok(Box::new(Self { error, rank, wait: Some(wait.elapse().boxed()), ready_by }))
    }

    fn poll_ready<R>(
        &mut self,
        service: &mut impl Service<R>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Stop>> {
        if let Some(wait) = &mut self.wait {
            ready!(wait.poll_unpin(cx));
            self.wait = None;
        }
        match (service.poll_ready(cx), &mut self.ready_by) {
            (Poll::Ready(ready), _) => Poll::Ready(ready.map_err(|_| Stop::NotReady)),
            (Poll::Pending, Some(ready_by)) => {
                ready_by.poll_unpin(cx).map(|()| Err(Stop::Deadline))
            }
            (Poll::Pending, None) => Poll::Pending,
        }
    }
}

/// `get_ref`, `get_mut` and `into_inner` for a service with an `inner: S`.
macro_rules! inner_accessors {
    () => {
        /// The inner service.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// The inner service, mutably.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// Unwraps the inner service.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}
pub(super) use inner_accessors;
