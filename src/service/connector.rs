//! One login, to the first host that fits.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::timeout;
use tower::Service;

use super::{Connection, Driver, Hooks, Host};
use crate::context;
use crate::dialect::Dialect;
use crate::engine::{self, Server};
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::hosts::{self, PoolSettings, Target};
use crate::rules::Settings;
use crate::telemetry::Endpoint;

/// A service that logs in, once for each call. Put a [`ConnectRetryLayer`](crate::ConnectRetryLayer)
/// over it, and give it to a [`DbService`](crate::DbService).
///
/// With several hosts, one call tries each in turn, starting with the last that worked.
///
/// ```
/// # #[cfg(feature = "sqlx-postgres")] {
/// use tower_db_retry::{ConnectRetryLayer, Connector};
///
/// let url = "postgres://app@first,second/shop?target_session_attrs=read-write";
/// let connector = tower::ServiceBuilder::new()
///     .layer(ConnectRetryLayer::default())
///     .service(Connector::<sqlx::Postgres>::new(url)?);
/// # }
/// # Ok::<_, tower_db_retry::Error>(())
/// ```
pub struct Connector<D: Driver> {
    hosts: Arc<[Arc<Host<D>>]>,
    last_good: Arc<AtomicUsize>,
    target: Target,
    pub(crate) connect_timeout: Option<Duration>,
}

/// A connection string, taken apart.
pub(crate) struct Parsed<D: Driver> {
    pub settings: Settings,
    pub pool: PoolSettings,
    pub hosts: Vec<D::Options>,
    pub target: Target,
    pub search_path: Arc<[String]>,
}

impl<D: Driver> Parsed<D> {
    pub fn new(connection_string: &str) -> Result<Self, Error> {
        let refused = |message: String| Error::refused(ErrorKind::Config, message);
        let split = match D::DIALECT {
            Dialect::Postgres => Settings::split_postgres_string,
            _ => Settings::split_connection_string,
        };
        let (settings, rest) =
            split(connection_string).map_err(|cause| refused(cause.to_string()))?;
        let (pool, rest) = hosts::take_pool_settings(&rest).map_err(refused)?;
        let read = |text: &str| {
            let (hosts, target) = hosts::split(text, D::DIALECT).map_err(refused)?;
            let hosts = hosts.iter().map(|host| D::options(host)).collect::<Result<_, _>>();
            hosts.map(|hosts| (hosts, target)).map_err(|cause| {
                refused("could not read the connection string".into()).with_source(cause)
            })
        };
        // The whole string first, so that parameters that contradict each other are found.
        let ((mut hosts, target), mut search_path) = (read(&rest)?, Vec::new());
        if D::DIALECT == Dialect::Postgres {
            let (schemas, rest) = hosts::take_search_path(&rest).map_err(refused)?;
            (search_path, hosts) = (schemas, read(&rest)?.0);
        }
        Ok(Self { settings, pool, hosts, target, search_path: search_path.into() })
    }
}

/// The builder methods for a login. The type provides `fn with_hooks(self, impl FnOnce(&mut Hooks<D>)) -> Self`.
macro_rules! connection_options {
    () => {
        /// Runs `hook` before each login, to supply a password or token that changes, as IAM's
        /// and Vault's do. It is given the options for the host that is about to be tried.
        ///
        /// ```
        /// # #[cfg(feature = "sqlx-postgres")] {
        /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
        /// let builder = tower_db_retry::PgDb::builder()
        ///     .before_connect(|options| async move { Ok(options.password(&fetch_token().await?)) });
        /// # }
        /// ```
        #[must_use = "this returns the changed value"]
        pub fn before_connect<F>(
            self,
            hook: impl Fn(D::Options) -> F + Send + Sync + 'static,
        ) -> Self
        where
            D::Options: Clone,
            F: Future<Output = Result<D::Options, tower::BoxError>> + Send + 'static,
        {
            self.with_hooks(|hooks| {
                hooks.before_connect =
                    Some(std::sync::Arc::new(move |options| Box::pin(hook(options.clone()))));
            })
        }

        /// Runs `hook` to set up a session: after each login, and again whenever the session has
        /// been reset. Behind a transaction pooler it runs at the start of each transaction.
        ///
        /// ```
        /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
        /// # async fn main() -> sqlx::Result<()> {
        /// let builder = tower_db_retry::SqliteDb::builder().after_connect(|connection| {
        ///     Box::pin(async move {
        ///         sqlx::query("pragma recursive_triggers = on").execute(connection).await?;
        ///         Ok(())
        ///     })
        /// });
        /// # let db = builder.connect("sqlite::memory:").await?;
        /// # assert!(sqlx::query_scalar::<_, bool>("pragma recursive_triggers").fetch_one(&db).await?);
        /// # Ok(()) }
        /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
        /// ```
        #[must_use = "this returns the changed value"]
        pub fn after_connect(
            self,
            hook: impl for<'c> Fn(
                &'c mut D::Connection,
            ) -> futures::future::BoxFuture<'c, Result<(), tower::BoxError>>
            + Send
            + Sync
            + 'static,
        ) -> Self {
            self.with_hooks(|hooks| hooks.after_connect = Some(std::sync::Arc::new(hook)))
        }
    };
}
pub(crate) use connection_options;

impl<D: Driver> Connector<D> {
    /// Reads a connection string. Its retry properties, such as `retryExec`, are for the layers:
    /// read them with [`Settings::from_connection_string`].
    ///
    /// # Errors
    ///
    /// If the string is malformed, or demands something that the driver cannot do.
    pub fn new(connection_string: &str) -> Result<Self, Error> {
        let Parsed { pool, hosts, target, search_path, .. } = Parsed::<D>::new(connection_string)?;
        if pool.max_connections.is_some() || pool.acquire_timeout.is_some() {
            let message = "a Connector has no pool; in place of `connection_limit` and `pool_timeout`, \
                           use `DbService::max_connections` and `DbService::acquire_timeout`";
            return Err(Error::refused(ErrorKind::Config, message));
        }
        Ok(Self {
            connect_timeout: pool.connect_timeout,
            ..Self::from_parts(hosts, target, &Hooks { search_path, ..Hooks::default() })
        })
    }

    /// Logs in with the driver's own options.
    pub fn with_options(options: impl Into<D::Options>) -> Self {
        Self::from_parts(vec![options.into()], Target::Any, &Hooks::default())
    }

    /// The limit on a login to one host. The default is 5 s.
    #[must_use = "this returns the changed value"]
    pub fn connect_timeout(self, limit: Duration) -> Self {
        Self { connect_timeout: Some(limit), ..self }
    }

    connection_options!();

    pub(crate) fn from_parts(hosts: Vec<D::Options>, target: Target, hooks: &Hooks<D>) -> Self {
        let hosts = hosts.into_iter().map(|options| Host::new(Arc::new(options), hooks.clone()));
        Self { hosts: hosts.collect(), last_good: Arc::default(), target, connect_timeout: None }
    }

    fn with_hooks(self, change: impl FnOnce(&mut Hooks<D>)) -> Self {
        let mut hooks = self.hosts[0].hooks.clone();
        change(&mut hooks);
        let hosts = self.hosts.iter().map(|host| Host::new(host.options.clone(), hooks.clone()));
        Self { hosts: hosts.collect(), ..self }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let role = match self.target {
            Target::Any => None,
            Target::ReadWrite => Some("read-write"),
            Target::ReadOnly => Some("read-only"),
            Target::Primary => Some("primary"),
            Target::Standby => Some("standby"),
            Target::PreferStandby => Some("prefer-standby"),
        };
        Host::endpoint(&self.hosts, role)
    }

    pub(crate) fn time_limit(&self) -> Duration {
        self.connect_timeout.unwrap_or(Duration::from_secs(5))
    }

    async fn log_in(self) -> Result<Connection<D>, Error> {
        // A `DbService` cannot see us through its layers, and needs a name even if no login works.
        context::pool().inspect(|pool| pool.locate(|| self.endpoint()));
        let last_good = self.last_good.load(Relaxed);
        let mut order: Vec<usize> = (0..self.hosts.len()).collect();
        order.sort_by_cached_key(|&index| (self.hosts[index].is_suspect(), index != last_good));
        let (mut fallback, mut last_error) = (None, None);
        for index in order {
            let host = &self.hosts[index];
            if fallback.is_some() && host.is_suspect() {
                break;
            }
            match self.try_host(host).await {
                Ok(connection) if fits(self.target, connection.server()) => {
                    self.last_good.store(index, Relaxed);
                    return Ok(connection);
                }
                Ok(connection) if self.target == Target::PreferStandby => {
                    fallback = fallback.or(Some(connection))
                }
                Ok(connection) => {
                    timeout(self.time_limit(), connection.close()).await.ok();
                    let failure = Failure::new(Reason::Failover, Effect::NotSent);
                    let cause = "no host has the role that `target_session_attrs` asks for";
                    last_error =
                        Some(Error::new(ErrorKind::Unavailable, failure, cause).with_source(cause));
                }
                // As in libpq, a refused password is not offered to the next host.
                Err(error) if error.failure().is_refused_password() => {
                    return fallback.ok_or(error);
                }
                Err(error) => last_error = Some(error),
            }
        }
        fallback.ok_or_else(|| last_error.expect("there is at least one host"))
    }

    async fn try_host(&self, host: &Arc<Host<D>>) -> Result<Connection<D>, Error> {
        /// A login that is dropped counts too, or a timeout outside would never pass a frozen host.
        struct Unanswered<'a, D: Driver>(&'a Host<D>, bool);

        impl<D: Driver> Drop for Unanswered<'_, D> {
            fn drop(&mut self) {
                self.0.set_suspect(self.1);
            }
        }

        let (engine, mut unanswered) = (engine::assumed(D::DIALECT), Unanswered(host, true));
        let result = timeout(self.time_limit(), Connection::open(host.clone()))
            .await
            .unwrap_or_else(|elapsed| {
                let failure =
                    engine.login_timed_out(Failure::new(Reason::Timeout, Effect::NotSent));
                Err(Error::classified(failure, elapsed))
            });
        unanswered.1 = result.is_err();
        result.map_err(|error| engine.login_failed(error).with_effect(Effect::NotSent))
    }
}

fn fits(target: Target, server: &Server) -> bool {
    match target {
        Target::Any => true,
        Target::ReadWrite => !server.is_read_only,
        Target::ReadOnly => server.is_read_only,
        Target::Primary => !server.is_standby,
        Target::Standby | Target::PreferStandby => server.is_standby,
    }
}

impl<D: Driver> Service<()> for Connector<D> {
    type Response = Connection<D>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Connection<D>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (): ()) -> Self::Future {
        Box::pin(self.clone().log_in())
    }
}

impl<D: Driver> Clone for Connector<D> {
    fn clone(&self) -> Self {
        Self { hosts: self.hosts.clone(), last_good: self.last_good.clone(), ..*self }
    }
}

impl<D: Driver> fmt::Debug for Connector<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|host| D::address(&host.options)).collect();
        f.debug_struct("Connector").field("hosts", &hosts).finish_non_exhaustive()
    }
}
