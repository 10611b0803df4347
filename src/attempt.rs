//! Passes each attempt through the user's tower layers, and ends it at the call's deadline.
//!
//! The work borrows from the caller, so it cannot travel in a request. It stays in the caller's
//! task, and an [`Attempt`] goes down the stack in its place. When that reaches the bottom the
//! work starts, and its result goes back up.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use futures::future::{Either, select};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt, service_fn};
use tower_layer::Layer;

use crate::dialect::Dialect;
use crate::failure::{Error, ErrorKind, Failure, Reason};
use crate::sql;

/// The service that a layer given to [`DbBuilder::layer`](crate::DbBuilder::layer) or
/// [`RouteRetryLayer::attempt_layer`](crate::RouteRetryLayer::attempt_layer) wraps.
/// When an attempt fails, the error is its [`Failure`].
pub type AttemptService = BoxCloneSyncService<Attempt, (), BoxError>;

/// The request that your layers see: one attempt at a statement or at a whole transaction.
#[derive(Debug)]
pub struct Attempt {
    number: u32,
    is_transaction: bool,
    keyword: Option<String>,
    /// The layers that it has yet to pass, innermost first.
    below: Vec<AttemptService>,
    start: oneshot::Sender<()>,
    finished: oneshot::Receiver<Option<Failure>>,
}

impl Attempt {
    /// Which attempt of its call this is. The first is 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether it is a whole transaction.
    pub fn is_transaction(&self) -> bool {
        self.is_transaction
    }

    /// A statement's first keyword in lower case, such as `select`. A transaction has none.
    pub fn keyword(&self) -> Option<&str> {
        self.keyword.as_deref()
    }

    async fn pass_down(mut self) -> Result<(), BoxError> {
        if let Some(next) = self.below.pop() {
            return next.oneshot(self).await;
        }
        self.start.send(()).ok();
        self.finished.await?.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

pub(crate) fn service<L>(layer: L) -> AttemptService
where
    L: Layer<AttemptService>,
    L::Service: Service<Attempt, Response = (), Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    let inner = AttemptService::new(service_fn(Attempt::pass_down));
    AttemptService::new(layer.layer(inner).map_err(Into::into))
}

/// What may end one attempt early.
#[derive(Clone, Copy)]
pub(crate) struct Bounds<'a> {
    pub layers: &'a [AttemptService],
    pub deadline: Option<Instant>,
    pub dialect: Dialect,
    pub retries_made: u32,
    /// `None` for a transaction.
    pub sql: Option<&'a str>,
}

impl Bounds<'_> {
    /// If a layer or the deadline cuts `work` short, the outer result is the error. Only the
    /// caller knows how far the work got, and must set the effect.
    pub async fn run<T, W: Future<Output = Result<T, Error>>>(
        self,
        work: Pin<&mut W>,
    ) -> Result<Result<T, Error>, Error> {
        if self.layers.is_empty() && self.deadline.is_none() {
            return Ok(work.await);
        }
        Box::pin(self.run_bounded(work)).await
    }

    async fn run_bounded<T, W: Future<Output = Result<T, Error>>>(
        self,
        work: Pin<&mut W>,
    ) -> Result<Result<T, Error>, Error> {
        let ((start, started), (finish, finished)) = (oneshot::channel(), oneshot::channel());
        let keyword = self.sql.and_then(|sql| sql::first_keyword(sql, self.dialect));
        let attempt = Attempt {
            number: self.retries_made.saturating_add(1),
            is_transaction: self.sql.is_none(),
            keyword: keyword.map(str::to_ascii_lowercase),
            below: self.layers.iter().rev().cloned().collect(),
            start,
            finished,
        };
        let work = async {
            if started.await.is_err() {
                // A layer turned the attempt away, and is about to say why.
                std::future::pending::<()>().await;
            }
            work.await
        };
        let (work, layers) = (pin!(work), pin!(attempt.pass_down()));
        match until(self.deadline, select(work, layers)).await {
            Some(Either::Left((result, layers))) => {
                finish.send(result.as_ref().err().map(Error::failure)).ok();
                // What the database did stands, whatever a layer makes of it.
                until(self.deadline, layers).await;
                Ok(result)
            }
            Some(Either::Right((Ok(()), _))) => {
                let message = "a layer answered an attempt before it had run";
                Err(Error::refused(ErrorKind::Misuse, message))
            }
            Some(Either::Right((Err(error), _))) => {
                let error = Error::driver(error);
                let timeout = Failure::client_timeout(self.dialect);
                let gains_code =
                    error.failure().reason == Reason::Timeout && timeout.code.is_some();
                Err(if gains_code { Error::classified(timeout, error) } else { error })
            }
            None => {
                let failure = Failure::client_timeout(self.dialect);
                let error = Error::new(ErrorKind::Database, failure, "the call's deadline passed");
                Err(error.observing(|observed| observed.past_deadline = true))
            }
        }
    }
}

/// `None` if the deadline came first. It reads the clock, because a runtime that is kept busy by
/// arriving rows fires its timers late.
pub(crate) async fn until<F: Future>(deadline: Option<Instant>, work: F) -> Option<F::Output> {
    let (mut work, mut timer) = (pin!(work), pin!(deadline.map(sleep_until)));
    poll_fn(|cx| {
        if let Poll::Ready(output) = work.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        match timer.as_mut().as_pin_mut() {
            Some(timer) if timer.deadline() <= Instant::now() => Poll::Ready(None),
            Some(timer) => timer.poll(cx).map(|()| None),
            None => Poll::Pending,
        }
    })
    .await
}

/// `limit` from now. One too far off to be a time is no limit.
pub(crate) fn after(limit: std::time::Duration) -> Option<Instant> {
    Instant::now().checked_add(limit)
}
