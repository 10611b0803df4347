use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tower::{BoxError, Service, ServiceExt};
use tracing::Instrument;

use super::session::Session;
use super::{
    Connection, Driver, Limits, LoginRequest, Logins, Lone, Pool, Reply, Source, StatementDriver,
    Stats, pool_options,
};
use crate::attempt::{Bounds, after};
use crate::config::Config;
use crate::context::{self, CountedWrite};
use crate::failure::{Error, ErrorKind, Outcome, Report};
use crate::lock::lock;
use crate::policy;
use crate::request::{Request, Statement};
use crate::sql::{self, Kind};
use crate::telemetry::Observer;

/// A database as a tower service. Each call runs one [`Statement`] once, so put a
/// [`RetryLayer`](crate::RetryLayer) over it. Clones share everything.
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use sqlx::{Row, Sqlite};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_db_retry::{Connector, DbService, Dialect, RetryLayer, Statement};
///
/// let pool = DbService::pool(Connector::<Sqlite>::new("sqlite::memory:")?).max_connections(4);
/// let service = ServiceBuilder::new().layer(RetryLayer::default()).service(pool);
/// let reply = service.oneshot(Statement::new(Dialect::Sqlite, "select 6 * ?").bind(7)).await?;
/// assert_eq!(reply.rows[0].get::<i64, _>(0), 42);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
/// ```
pub struct DbService<D: StatementDriver>(Arc<Shared<D>>);

struct Shared<D: StatementDriver> {
    logins: Arc<dyn Logins<D>>,
    pool: Arc<Pool<D>>,
    session: Option<Arc<tokio::sync::Mutex<Session<D>>>>,
    query_timeout: Option<Duration>,
}

impl<D: StatementDriver> DbService<D> {
    /// Runs each statement on any of a pool's connections, and refuses BEGIN and the like.
    /// `connector` is a [`Connector`](crate::Connector), under any layers.
    pub fn pool<C>(connector: C) -> Self
    where
        C: Service<(), Response = Connection<D>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
    {
        Self::new(
            Arc::new(UsersConnector(Mutex::new(connector))),
            Limits::default(),
            false,
            None,
            None,
        )
    }

    /// Runs each statement on one connection, in turn, so that you can send BEGIN and COMMIT
    /// yourself. Nothing between the two is retried. After a failure there, every statement fails
    /// unsent until you end the transaction or roll back to a savepoint.
    pub fn session<C>(connector: C) -> Self
    where
        C: Service<(), Response = Connection<D>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
    {
        Self::new(
            Arc::new(UsersConnector(Mutex::new(connector))),
            Limits::default(),
            true,
            None,
            None,
        )
    }

    pool_options!();

    /// The limit on each wait for a connection. The default is 30 s.
    #[must_use = "this returns the changed value"]
    pub fn acquire_timeout(self, limit: Duration) -> Self {
        self.with_limits(|limits| limits.acquire = limit)
    }

    /// Limits each statement, unless its route or the retry layer's settings have a limit of their own.
    #[must_use = "this returns the changed value"]
    pub fn query_timeout(self, limit: Duration) -> Self {
        self.remade(self.0.pool.limits, Some(limit), self.0.pool.metrics.given_name())
    }

    /// Names the pool in metrics, spans and events, so that a primary and a replica do not add up.
    /// The default is `host:port/database`, or a SQLite file's path.
    #[must_use = "this returns the changed value"]
    pub fn pool_name(self, name: impl Into<Arc<str>>) -> Self {
        self.remade(self.0.pool.limits, self.0.query_timeout, Some(name.into()))
    }

    /// The state of the pool.
    pub fn stats(&self) -> Stats {
        self.0.pool.stats()
    }

    /// Closes the idle connections, and each of the others when its statement ends.
    pub async fn close(&self) {
        self.0.pool.close().await;
    }

    fn new(
        logins: Arc<dyn Logins<D>>,
        mut limits: Limits,
        is_session: bool,
        query_timeout: Option<Duration>,
        name: Option<Arc<str>>,
    ) -> Self {
        if is_session {
            (limits.max_connections, limits.min_connections) = (1, 0);
        }
        let pool = Pool::new(Source::Own(logins.clone()), limits, name);
        Self(Arc::new(Shared {
            logins,
            pool,
            session: is_session.then(Session::new),
            query_timeout,
        }))
    }

    fn with_limits(self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = self.0.pool.limits;
        change(&mut limits);
        self.remade(limits, self.0.query_timeout, self.0.pool.metrics.given_name())
    }

    fn remade(
        &self,
        limits: Limits,
        query_timeout: Option<Duration>,
        name: Option<Arc<str>>,
    ) -> Self {
        Self::new(self.0.logins.clone(), limits, self.0.session.is_some(), query_timeout, name)
    }
}

impl<D: StatementDriver> Shared<D> {
    /// Runs in the caller's task, through a buffer too, so it sees the route.
    async fn run(self: Arc<Self>, statement: Statement) -> Result<Reply<D::Row>, Error> {
        if statement.dialect() != D::DIALECT {
            let message = format!(
                "a {:?} statement was sent to a {:?} database",
                statement.dialect(),
                D::DIALECT
            );
            return Err(Error::refused(ErrorKind::Misuse, message));
        }
        let envelope = statement.envelope().expect("a statement has one");
        let summary = statement
            .summary()
            .copied()
            .unwrap_or_else(|| sql::analyze(statement.text(), D::DIALECT));
        let route = context::route().or_else(|| envelope.route.clone());
        let config = route.as_ref().and_then(|route| route.config.as_deref());
        let mut write = CountedWrite::default();
        if summary.kind != Kind::Read {
            write.add_to_surroundings(envelope.route.as_deref());
        }

        let (observer, is_whole_call) = Observer::of_attempt(
            &self.pool.metrics,
            D::DIALECT,
            statement.text(),
            route.as_ref().and_then(|route| route.request_id.clone()),
            envelope.call.get(),
        );
        let earlier = observer.outcome();
        let query_timeout = config
            .and_then(Config::query_timeout)
            .or(envelope.query_timeout)
            .or(self.query_timeout);
        let request = Lone {
            operation: &statement,
            summary: &summary,
            settings: envelope.settings(),
            query_timeout: query_timeout.filter(|limit| !limit.is_zero()),
            force_read_only: envelope.force_read_only,
            waits_for_server: true,
            observer: Some(&observer),
        };
        let bounds = Bounds {
            layers: config.map_or(&[], |config| &config.layers),
            deadline: envelope.deadline.or_else(|| after(config?.deadline?)),
            dialect: D::DIALECT,
            retries_made: envelope.retries_made,
            sql: Some(statement.text()),
        };
        let result = match &self.session {
            None => request.attempt(&self.pool, bounds).instrument(observer.span()).await,
            Some(session) => {
                Box::pin(Session::attempt(session, &self.pool, &request, bounds))
                    .instrument(observer.span())
                    .await
            }
        };
        if is_whole_call {
            observer.finish(result.as_ref().err().map(Error::failure));
        }
        result.map_err(|mut error| {
            let kind = if error.observed().is_one_write { Kind::Write } else { summary.kind };
            let outcome = policy::outcome(Some(error.failure()), kind, statement.is_atomic());
            observer.set_outcome(outcome.max(earlier));
            if outcome == Outcome::NotApplied {
                write.retract();
            }
            error.set_report(Report { outcome, ..Report::of_one(error.failure()) });
            error
        })
    }
}

impl<D: StatementDriver> Service<Statement> for DbService<D> {
    type Response = Reply<D::Row>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Reply<D::Row>, Error>>;

    /// Always ready. A call waits for its connection.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, statement: Statement) -> Self::Future {
        Box::pin(self.0.clone().run(statement))
    }
}

impl<D: StatementDriver> Clone for DbService<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: StatementDriver> fmt::Debug for DbService<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbService")
            .field("dialect", &D::DIALECT)
            .field("stats", &self.stats())
            .finish()
    }
}

struct UsersConnector<C>(Mutex<C>);

impl<D: Driver, C> Logins<D> for UsersConnector<C>
where
    C: Service<(), Response = Connection<D>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    fn log_in(&self, _: LoginRequest) -> BoxFuture<'static, Result<Connection<D>, Error>> {
        let mut login = Box::pin(lock(&self.0).clone().map_err(Error::driver).oneshot(()));
        // The call may yet get another connection, so a give-up belongs to the error alone.
        Box::pin(poll_fn(move |cx| {
            let (polled, gave_up) = context::watch_for_give_up(|| login.as_mut().poll(cx));
            polled.map_err(|error| if gave_up { error.into_final() } else { error })
        }))
    }
}
