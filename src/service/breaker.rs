//! While the server is away, one login probes for everyone who waits.

use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::{BoxError, Service, ServiceExt};
use tower_layer::Layer;

use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::lock::lock;
use crate::policy::LoginPlan;
use crate::telemetry;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a call waits for another's probe once the breaker is open. Without this, a burst
/// of calls that finds the server back would fail, all but the first.
const PROBE_GRACE: Duration = Duration::from_millis(250);

/// Whether the server takes logins, as last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Availability {
    /// The last login was answered.
    Up,
    /// Logins fail or a connection has gone silent, and calls wait for the server's return.
    Waiting,
    /// The outage has passed its limit. Calls fail at once until a probe succeeds.
    Down,
}

/// Paces the logins of a [`Connector`](crate::Connector) during an outage. One login probes for
/// all callers, at most ten times a second. Once the outage has lasted the limit, logins fail at
/// once until a probe succeeds. [`Db`](crate::Db) has one built in.
///
/// ```
/// # #[cfg(feature = "sqlx-postgres")] {
/// use std::time::Duration;
/// use tower_db_retry::{BreakerLayer, ConnectRetryLayer, Connector};
///
/// let connector = tower::ServiceBuilder::new()
///     .layer(ConnectRetryLayer::default())
///     .layer(BreakerLayer::new(Duration::from_secs(20)))
///     .service(Connector::<sqlx::Postgres>::new("postgres://app@db/shop")?);
/// # }
/// # Ok::<_, tower_db_retry::Error>(())
/// ```
#[derive(Clone)]
pub struct BreakerLayer {
    state: Arc<State>,
    plan: LoginPlan,
}

impl BreakerLayer {
    /// Opens when an outage has lasted `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { state: Arc::default(), plan: LoginPlan::WaitForServer(limit) }
    }

    /// The same breaker, for a login with a plan of its own.
    pub(crate) fn with_plan(&self, plan: LoginPlan) -> Self {
        Self { state: self.state.clone(), plan }
    }

    /// Why logins fail, if they do.
    pub(crate) fn cause(&self) -> Option<Error> {
        self.state.outage().as_ref().map(Outage::error)
    }

    pub(crate) fn availability(&self) -> Availability {
        match &*self.state.outage() {
            None => Availability::Up,
            Some(outage) if outage.is_open => Availability::Down,
            Some(_) => Availability::Waiting,
        }
    }
}

impl fmt::Debug for BreakerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BreakerLayer").field(&self.availability()).finish()
    }
}

impl<S> Layer<S> for BreakerLayer {
    type Service = Breaker<S>;

    fn layer(&self, inner: S) -> Breaker<S> {
        Breaker { inner, layer: self.clone() }
    }
}

/// The service that [`BreakerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Breaker<S> {
    inner: S,
    layer: BreakerLayer,
}

impl<S> Service<()> for Breaker<S>
where
    S: Service<(), Response: Send, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = BoxFuture<'static, Result<S::Response, Error>>;

    /// Only a login that is really made waits for the inner service.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (): ()) -> Self::Future {
        let Self { inner, layer: BreakerLayer { state, plan } } = self.clone();
        let login = inner.map_err(Error::driver).oneshot(());
        Box::pin(async move { state.connect(plan, login).await })
    }
}

#[derive(Default)]
struct State {
    outage: Mutex<Option<Outage>>,
    probe_turn: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Outage {
    began: Instant,
    last_failed: Instant,
    probe_began: Instant,
    failed_logins: u64,
    is_open: bool,
    failure: Failure,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

impl State {
    /// Runs `login`, or shares another caller's failure.
    async fn connect<C>(
        &self,
        plan: LoginPlan,
        login: impl Future<Output = Result<C, Error>>,
    ) -> Result<C, Error> {
        let Some(seen) = self.outage().clone() else { return self.attempt(login, plan).await };
        let turn = if seen.is_open || plan == LoginPlan::FailFast {
            timeout_at(seen.probe_began + PROBE_GRACE, self.probe_turn.lock())
                .await
                .map_err(|_| seen.error())?
        } else {
            self.probe_turn.lock().await
        };
        let Some(outage) = self.outage().clone() else {
            drop(turn);
            return self.attempt(login, plan).await;
        };
        let next_probe = outage.probe_began + PROBE_INTERVAL;
        if outage.failed_logins != seen.failed_logins
            || (outage.is_open && next_probe > Instant::now())
        {
            return Err(outage.error());
        }
        sleep_until(next_probe).await;
        if let Some(outage) = &mut *self.outage() {
            outage.probe_began = Instant::now();
        }
        self.attempt(login, plan).await
    }

    async fn attempt<C>(
        &self,
        login: impl Future<Output = Result<C, Error>>,
        plan: LoginPlan,
    ) -> Result<C, Error> {
        // A written schedule is followed to the letter, so under one the breaker stays closed.
        let limit = if let LoginPlan::WaitForServer(limit) = plan { Some(limit) } else { None };
        let (started, result) = (Instant::now(), login.await);
        let mut state = self.outage();
        let mut error = match result {
            Err(error) if error.failure().reason != Reason::Other => error,
            // A rejected password is an answer too.
            answered => {
                if state.take().is_some() {
                    telemetry::breaker("up", None);
                }
                return answered;
            }
        };
        let (now, failure) = (Instant::now(), error.failure());
        // After a long spell with no calls, the server may have been back in between.
        let earlier = state
            .take()
            .filter(|outage| limit.is_none_or(|limit| started - outage.last_failed < limit));
        let began = earlier.as_ref().map_or(started, |outage| outage.began);
        let was_open = earlier.as_ref().is_some_and(|outage| outage.is_open);
        let outage = Outage {
            began,
            last_failed: now,
            probe_began: earlier.as_ref().map_or(now, |outage| outage.probe_began),
            failed_logins: earlier.as_ref().map_or(0, |outage| outage.failed_logins + 1),
            // A server that is full still serves the connections that we have.
            is_open: failure.reason != Reason::Throttled
                && limit
                    .map_or(was_open && plan == LoginPlan::FailFast, |limit| now - began >= limit),
            failure,
            cause: error.take_source().map(Arc::from),
        };
        if earlier.is_none_or(|earlier| earlier.is_open != outage.is_open) {
            telemetry::breaker(if outage.is_open { "down" } else { "waiting" }, Some(failure));
        }
        Err(state.insert(outage).error())
    }

    fn outage(&self) -> MutexGuard<'_, Option<Outage>> {
        lock(&self.outage)
    }
}

impl Outage {
    fn error(&self) -> Error {
        let message = match self.failure.reason {
            Reason::Timeout => "the database did not answer a login in time",
            _ => "could not connect to the database",
        };
        let mut error =
            Error::new(ErrorKind::Unavailable, self.failure.with_effect(Effect::NotSent), message);
        if let Some(cause) = &self.cause {
            error = error.with_source(cause.clone());
        }
        if self.is_open { error.into_final() } else { error }
    }
}
