use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower::{BoxError, Service};
use tower_layer::Layer;

use super::commit::{Checks, Ledger};
use super::in_flight::InFlight;
use super::logins::DbLogins;
use super::queue::{KeyedQueues, Sites};
use super::rehearsal::Rehearsal;
use super::{Db, Shared};
use crate::attempt::{self, Attempt, AttemptService};
use crate::config::{Config, policy_options};
use crate::failure::{Error, ErrorKind};
use crate::hosts::Target;
use crate::policy::RetryPolicy;
use crate::rules::{LiveSettings, Settings};
use crate::service::{
    Connector, Driver, Hooks, Limits, Parsed, Pool, Source, connection_options, pool_options,
};

type Adjust<O> = Box<dyn FnMut(O) -> O + Send>;

/// Sets up a [`Db`]. Start with [`Db::builder`].
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use std::time::Duration;
/// use tower::timeout::TimeoutLayer;
/// use tower_db_retry::{Rules, SqliteDb};
///
/// let db = SqliteDb::builder()
///     .max_connections(4)
///     .settings("deadlock,lock_timeout:8,5ms*2".parse::<Rules>()?)
///     .layer(TimeoutLayer::new(Duration::from_secs(2))) // for each attempt
///     .connect("sqlite::memory:")
///     .await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
/// ```
#[must_use]
pub struct DbBuilder<D: Driver> {
    config: Config,
    settings: LiveSettings,
    limits: Limits,
    pool_name: Option<Arc<str>>,
    connect_timeout: Option<Duration>,
    outage_timeout: Duration,
    check_timeout: Duration,
    /// Made last, because a buffer needs the runtime.
    layers: Vec<Box<dyn FnOnce() -> AttemptService + Send>>,
    hooks: Hooks<D>,
    adjust_options: Adjust<D::Options>,
    waits_at_start: bool,
    gate: bool,
    transaction_id_check: bool,
    ledger: Option<Ledger>,
    pub(super) rehearsal: Rehearsal,
}

impl<D: Driver> DbBuilder<D> {
    pub(super) fn new() -> Self {
        Self {
            config: Config::default(),
            settings: LiveSettings::new(Settings::default()),
            limits: Limits::default(),
            pool_name: None,
            connect_timeout: None,
            outage_timeout: Duration::from_secs(20),
            check_timeout: Duration::from_secs(30),
            layers: Vec::new(),
            hooks: Hooks::default(),
            adjust_options: Box::new(|options| options),
            waits_at_start: false,
            gate: true,
            transaction_id_check: true,
            ledger: None,
            rehearsal: Rehearsal::default(),
        }
    }

    /// Sets the rules: [`Rules`](crate::Rules), [`ConnectRules`](crate::ConnectRules), whole
    /// [`Settings`], or [`LiveSettings`] that can change. A later call replaces an earlier one.
    /// A connection string's own properties win over these.
    pub fn settings(self, settings: impl Into<LiveSettings>) -> Self {
        Self { settings: settings.into(), ..self }
    }

    policy_options!(statements, limits, query_timeout);
    pool_options!();
    connection_options!();

    /// Names the pool in metrics, spans and events, so that a primary and a replica do not add up.
    /// The default is `host:port/database`, or a SQLite file's path.
    pub fn pool_name(self, name: impl Into<Arc<str>>) -> Self {
        Self { pool_name: Some(name.into()), ..self }
    }

    /// The limit on a login to one host, or on a ping. The default is `loginTimeout` if that is set, else 5 s.
    pub fn connect_timeout(self, limit: Duration) -> Self {
        Self { connect_timeout: Some(limit), ..self }
    }

    /// The limit on each wait for a connection, a queue or a contention key. The default is 30 s.
    pub fn acquire_timeout(mut self, limit: Duration) -> Self {
        self.limits.acquire = limit;
        Self { waits_at_start: true, ..self }
    }

    /// How long an outage calls wait out. After that they fail at once until the server is back.
    /// The default is 20 s. A wait also ends at the [`acquire_timeout`](Self::acquire_timeout).
    pub fn outage_timeout(self, limit: Duration) -> Self {
        Self { outage_timeout: limit, waits_at_start: true, ..self }
    }

    /// How long each check may try to settle a lost COMMIT. The default is 30 s.
    pub fn commit_check_timeout(self, limit: Duration) -> Self {
        Self { check_timeout: limit, ..self }
    }

    /// Whether to settle a lost COMMIT on PostgreSQL by its transaction id. On by default.
    pub fn transaction_id_check(self, enabled: bool) -> Self {
        Self { transaction_id_check: enabled, ..self }
    }

    /// Settles every lost COMMIT and lone write through `ledger`, and enables [`Db::idempotent`].
    #[cfg(feature = "ledger")]
    pub fn ledger(self, ledger: Ledger) -> Self {
        Self { ledger: Some(ledger), ..self }
    }

    /// Whether transactions that lose a conflict queue by call site, and shorten their lock waits
    /// after a deadlock. On by default.
    pub fn contention_gate(self, enabled: bool) -> Self {
        Self { gate: enabled, ..self }
    }

    /// Changes the driver's options for each host once they are read, for what a connection string
    /// cannot say. A later call replaces an earlier one.
    pub fn map_options(
        self,
        adjust: impl FnOnce(D::Options) -> D::Options + Clone + Send + 'static,
    ) -> Self {
        Self { adjust_options: Box::new(move |options| adjust.clone()(options)), ..self }
    }

    /// Passes each attempt through `layer`, inside the retry. The first layer added is the outermost.
    /// A rate limit is not `Clone`, so give it in one `ServiceBuilder` under a buffer.
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<AttemptService> + Send + 'static,
        L::Service: Service<Attempt, Response = (), Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        self.layers.push(Box::new(|| attempt::service(layer)));
        self
    }

    /// Connects once, so that a wrong address or password fails now. To wait for a server that is
    /// still starting, set an [`acquire_timeout`](Self::acquire_timeout) or an
    /// [`outage_timeout`](Self::outage_timeout). The wait ends with the shorter of the two.
    ///
    /// The string may carry `retryExec`, `retryConn`, `connectRetryCount`, `connectRetryInterval`,
    /// `loginTimeout` and `queryTimeout`.
    pub async fn connect(self, connection_string: &str) -> Result<Db<D>, D::Error> {
        let waits = self.waits_at_start;
        self.connect_lazy(connection_string)?.checked(waits).await
    }

    /// [`connect`](Self::connect), with the driver's own options.
    pub async fn connect_with(self, options: impl Into<D::Options>) -> Result<Db<D>, D::Error> {
        let waits = self.waits_at_start;
        self.connect_lazy_with(options)?.checked(waits).await
    }

    /// Leaves connecting to the first call.
    pub fn connect_lazy(mut self, connection_string: &str) -> Result<Db<D>, D::Error> {
        let Parsed { settings, pool, hosts, target, search_path } =
            Parsed::<D>::new(connection_string)?;
        self.hooks.search_path = search_path;
        self.config.query_timeout =
            self.config.query_timeout.filter(|_| settings.query_timeout().is_none());
        let settings = self.settings.overridden_by(settings);
        self.settings =
            settings.map_err(|cause| Error::refused(ErrorKind::Config, cause.to_string()))?;
        self.limits = self.limits.overridden_by(&pool);
        self.connect_timeout = pool.connect_timeout.or(self.connect_timeout);
        Ok(self.build_own(hosts, target)?)
    }

    /// [`connect_lazy`](Self::connect_lazy), with the driver's own options.
    pub fn connect_lazy_with(self, options: impl Into<D::Options>) -> Result<Db<D>, D::Error> {
        Ok(self.build_own(vec![options.into()], Target::Any)?)
    }

    fn build_own(mut self, hosts: Vec<D::Options>, target: Target) -> Result<Db<D>, Error> {
        let hosts = hosts.into_iter().map(&mut self.adjust_options).collect();
        let mut connector = Connector::from_parts(hosts, target, &self.hooks);
        connector.connect_timeout = self.connect_timeout;
        let endpoint = connector.endpoint();
        let logins = DbLogins::new(connector, self.settings.clone(), self.outage_timeout);
        let db = self.build(Source::Own(Arc::new(logins)))?;
        db.shared.pool.metrics.locate(|| endpoint);
        Ok(db)
    }

    /// For a pool that connects by itself.
    #[cfg(feature = "sqlx")]
    pub(crate) fn build_over(
        self,
        pool: Box<dyn crate::service::ForeignPool<D>>,
    ) -> Result<Db<D>, Error> {
        if self.hooks.after_connect.is_some() || self.hooks.before_connect.is_some() {
            let message = "set `after_connect` and the credentials on the pool that you give";
            return Err(Error::refused(ErrorKind::Config, message));
        }
        let source = Source::foreign(pool);
        self.build(source)
    }

    fn build(self, source: Source<D>) -> Result<Db<D>, Error> {
        self.limits.validate()?;
        self.ledger.as_ref().map(Ledger::validate).transpose()?;
        let layers = self.layers.into_iter().map(|make| make()).collect();
        let config = Config { live: Some(self.settings), layers, ..self.config };
        let shared = Shared {
            policy: RetryPolicy::from_config(config.with_default_budget()),
            pool: Pool::new(source, self.limits, self.pool_name),
            in_flight: InFlight::new(
                self.limits.max_connections.saturating_add(self.limits.max_waiters),
            ),
            sites: Sites::new(self.gate),
            keys: KeyedQueues::default(),
            checks: Checks::new(
                D::DIALECT,
                self.transaction_id_check,
                self.ledger,
                self.check_timeout,
            ),
            rehearsal: self.rehearsal,
        };
        Ok(Db { shared: Arc::new(shared), handle: None })
    }

    fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }

    fn with_limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    fn with_hooks(mut self, change: impl FnOnce(&mut Hooks<D>)) -> Self {
        change(&mut self.hooks);
        self
    }
}

impl<D: Driver> Db<D> {
    async fn checked(self, waits_for_server: bool) -> Result<Self, D::Error> {
        self.shared.pool.acquire(waits_for_server).await?;
        Ok(self)
    }
}

impl<D: Driver> fmt::Debug for DbBuilder<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbBuilder")
            .field("settings", &self.settings)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
