//! What statements and transactions share: admission, the retry loop and the final report.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;
use tower::service_fn;
use tower::util::ServiceFn;

use super::in_flight::Admitted;
use super::{Db, Handle, Shared};
use crate::attempt::Bounds;
use crate::config::Config;
use crate::context::{self, CountedWrite};
use crate::dialect::Dialect;
use crate::failure::{Error, ErrorKind, Outcome, Reason, Report, Stop};
use crate::layer::Retrying;
use crate::policy::{RetryHooks, RetryPolicy, Verdict};
use crate::request::{Envelope, Request, Setting};
use crate::service::Driver;
use crate::sql::Summary;
use crate::telemetry::{self, Observer, PoolMetrics};

pub(super) struct Call<'a, D: Driver> {
    pub db: &'a Arc<Shared<D>>,
    /// The settings in force, if a route or this clone of the `Db` has any of its own.
    pub narrowed: Option<Arc<Config>>,
    pub settings: Option<Arc<[Setting]>>,
    pub query_timeout: Option<Duration>,
    pub deadline: Option<Instant>,
    /// False where retries are turned off for this route or clone.
    pub waits_for_server: bool,
    pub observer: Observer,
    pub sql: Option<&'a str>,
    _admitted: Admitted<'a>,
}

/// The part of a call that changes between attempts.
pub(super) struct Retries<'a> {
    policy: RetryPolicy,
    request: StandIn<'a>,
    write: CountedWrite,
    metrics: &'a Arc<PoolMetrics>,
}

/// The request that the policy sees. The work itself borrows from the caller.
#[derive(Clone)]
struct StandIn<'a> {
    dialect: Dialect,
    /// `None` for a transaction.
    statement: Option<(&'a str, &'a Summary)>,
    handle: Option<&'a Handle>,
    envelope: Envelope,
}

/// What an attempt needs to know of the earlier ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Earlier {
    pub attempts: u32,
    pub force_read_only: bool,
    pub lost_conflict: bool,
    /// The last one lost a deadlock, and the rules would rerun another.
    pub lost_deadlock: bool,
}

/// A failed attempt. `E` is the error that a transaction's body made of it.
pub(super) struct Failed<E> {
    pub error: Error,
    pub body_error: Option<E>,
}

impl<E> From<Error> for Failed<E> {
    fn from(error: Error) -> Self {
        Self { error, body_error: None }
    }
}

impl<'a, D: Driver> Call<'a, D> {
    /// An error must go to [`Retries::turn_away`].
    pub fn admit(
        db: &'a Db<D>,
        statement: Option<(&'a str, &'a Summary)>,
        may_write: bool,
    ) -> (Result<Self, Error>, Retries<'a>) {
        Self::admit_as(db, statement, may_write, true)
    }

    /// We never see what runs on a raw connection, so it gets no span or duration.
    pub fn admit_raw(db: &'a Db<D>) -> (Result<Self, Error>, Retries<'a>) {
        Self::admit_as(db, None, true, false)
    }

    fn admit_as(
        db: &'a Db<D>,
        statement: Option<(&'a str, &'a Summary)>,
        may_write: bool,
        is_observed: bool,
    ) -> (Result<Self, Error>, Retries<'a>) {
        let (shared, handle) = (&db.shared, db.handle.as_deref());
        let envelope = handle.map(|handle| handle.envelope.clone()).unwrap_or_default();
        let mut request = StandIn { dialect: D::DIALECT, statement, handle, envelope };
        let transaction_id = statement.is_none().then(|| fastrand::u64(..1 << 53));
        let own = handle.and_then(|handle| handle.config.as_ref());
        let policy = shared.policy.for_db_call(&mut request, own, transaction_id);
        let mut write = CountedWrite::default();
        if may_write {
            write.add_to_surroundings(request.envelope.route.as_deref());
        }
        let (metrics, sql) = (&shared.pool.metrics, statement.map(|(sql, _)| sql));
        let observer = if is_observed {
            let request_id = handle.and_then(|handle| handle.request_id.clone());
            let request_id = request_id.or_else(|| policy.route()?.request_id.clone());
            Observer::start(metrics, D::DIALECT, sql, request_id, transaction_id)
        } else {
            Observer::none(D::DIALECT)
        };
        let admitted = refuse_own_body(shared).and_then(|()| shared.in_flight.admit(metrics));
        let admitted = admitted.inspect_err(|error| observer.finish(Some(error.failure())));
        let call = admitted.map(|admitted| {
            let narrowed = policy.narrowed_config();
            let is_disabled = narrowed.as_deref().is_some_and(Config::disables_retries);
            Self {
                db: shared,
                waits_for_server: !is_disabled,
                narrowed,
                settings: request.envelope.settings.clone(),
                query_timeout: request.envelope.query_timeout.filter(|limit| !limit.is_zero()),
                deadline: request.envelope.deadline,
                observer,
                sql,
                _admitted: admitted,
            }
        });
        (call, Retries { policy, request, write, metrics })
    }

    pub fn bounds(&self, earlier: Earlier) -> Bounds<'_> {
        let config = self.narrowed.as_deref().unwrap_or(self.db.policy.config());
        let (deadline, sql) = (self.deadline, self.sql);
        Bounds {
            layers: &config.layers,
            deadline,
            dialect: D::DIALECT,
            retries_made: earlier.attempts,
            sql,
        }
    }
}

fn refuse_own_body<D: Driver>(db: &Shared<D>) -> Result<(), Error> {
    let Some(body) = context::body() else { return Ok(()) };
    let Some(own) = body.and_outer().find(|body| body.db == db.id()) else { return Ok(()) };
    own.used_own_db.store(true, SeqCst);
    Err(used_own_db())
}

pub(super) fn used_own_db() -> Error {
    let message =
        "a transaction's body used the Db that runs it; send the statement through `tx` instead";
    Error::refused(ErrorKind::Misuse, message)
}

impl<'a> Retries<'a> {
    /// Makes attempts until one succeeds or the policy stops.
    pub fn run<'r, T, E, A, F>(
        &'r mut self,
        observer: &'r Observer,
        mut attempt: A,
    ) -> Retrying<Hooks<'r, 'a>, ServiceFn<A>, Earlier, F, Failed<E>>
    where
        A: FnMut(Earlier) -> F,
        F: Future<Output = Result<T, Failed<E>>>,
    {
        let first = Earlier::default();
        Retrying::new(attempt(first), Hooks { retries: self, observer }, service_fn(attempt), first)
    }

    /// Whether an attempt so far may have been applied.
    pub fn outcome(&self) -> Outcome {
        self.policy.outcome()
    }

    pub fn reruns_deadlocks(&self) -> bool {
        self.policy.reruns_deadlocks(&self.request)
    }

    /// The call has ended, and surely stored nothing.
    pub fn stored_nothing(&mut self) {
        self.write.retract();
    }

    /// Ends a call that never got to its first attempt.
    #[cold]
    pub fn turn_away(&mut self, error: Error) -> Error {
        let outcome = if error.observed().key_unread { Outcome::Unknown } else { error.outcome() };
        let labels = self.policy.labels(&self.request);
        let failure = Some(error.failure());
        self.metrics
            .labelling(|| telemetry::stop(labels, 0, None, failure, Stop::TurnedAway, outcome));
        self.report_as(
            Report { outcome, stop: Some(Stop::TurnedAway), ..self.policy.report() },
            &error,
        );
        error
    }

    pub fn stop(&mut self, stop: Stop) {
        self.metrics.labelling(|| self.policy.stop(&self.request, stop));
    }

    /// Ends a failed call, and writes its story into `error`. `also` is what the call did beside its attempts.
    pub fn report(&mut self, error: &Error, also: Outcome) {
        let report = self.policy.report();
        self.report_as(Report { outcome: report.outcome.max(also), ..report }, error);
    }

    fn report_as(&mut self, mut report: Report, error: &Error) {
        if report.outcome == Outcome::NotApplied {
            self.stored_nothing();
        }
        // A body may pass this error up as its own, after other writes that no rollback undoes.
        if context::body().is_some_and(|body| body.writes.count() > 0) {
            report.outcome = Outcome::Unknown;
        }
        error.offer_report(report);
    }
}

/// Shows the policy the stand-in, and the error inside a failed attempt.
pub(super) struct Hooks<'r, 'a> {
    retries: &'r mut Retries<'a>,
    observer: &'r Observer,
}

impl<E> RetryHooks<Earlier, Failed<E>> for Hooks<'_, '_> {
    // Our errors say themselves whether they are final. A layer inside a body has no say.
    fn failed(&mut self, earlier: &mut Earlier, failed: &Failed<E>, _: bool) -> Verdict {
        let Retries { policy, request, metrics, .. } = self.retries;
        let verdict = metrics.labelling(|| policy.failed(request, &failed.error, false));
        self.observer.set_outcome(policy.outcome());
        let reason = failed.error.failure().reason;
        *earlier = Earlier {
            attempts: request.envelope.retries_made,
            force_read_only: request.envelope.force_read_only,
            lost_conflict: reason.is_conflict(),
            lost_deadlock: reason == Reason::Deadlock && policy.reruns_deadlocks(request),
        };
        verdict
    }

    fn resume(&mut self, _: &Earlier) -> Result<(), Stop> {
        RetryHooks::<_, Error>::resume(&mut self.retries.policy, &self.retries.request)
    }

    fn abandoned(&mut self, _: &Earlier, stop: Stop) {
        self.retries.stop(stop);
    }

    fn gave_up(&mut self, _: &Earlier, _: &mut Failed<E>) {
        context::give_up();
    }
}

impl Request for StandIn<'_> {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    fn sql(&self) -> Option<&str> {
        self.statement.map(|(sql, _)| sql)
    }

    fn summary(&self) -> Option<&Summary> {
        self.statement.map(|(_, summary)| summary)
    }

    fn is_idempotent(&self) -> bool {
        self.handle.is_some_and(|handle| handle.idempotent)
    }

    fn is_atomic(&self) -> bool {
        self.handle.is_some_and(|handle| handle.atomic)
    }

    fn request_id(&self) -> Option<&str> {
        self.handle?.request_id.as_deref()
    }

    fn envelope(&self) -> Option<&Envelope> {
        Some(&self.envelope)
    }

    fn envelope_mut(&mut self) -> Option<&mut Envelope> {
        Some(&mut self.envelope)
    }
}
