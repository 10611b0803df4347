use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tower::{BoxError, Service, ServiceExt};
use tower_layer::Layer;

use super::commit::Checks;
use super::in_flight::InFlight;
use super::pool::{AfterConnect, Limits, OwnPool, Pool};
use super::queue::{Gates, KeyedQueues};
use super::{Attempt, AttemptService, Db, Driver, Shared, layers};
use crate::policy::{Config, policy_options};
use crate::{ConfigError, Error, ErrorKind, LiveSettings, Settings};

const LARGEST_POOL: usize = 65_536;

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
    layers: Vec<Box<dyn FnOnce(AttemptService) -> AttemptService + Send>>,
    after_connect: Option<AfterConnect<D>>,
    adjust_options: Box<dyn FnOnce(D::Options) -> D::Options + Send>,
    waits_at_start: bool,
    gate: bool,
    transaction_id_check: bool,
    #[cfg(feature = "ledger")]
    ledger: Option<super::Ledger>,
}

impl<D: Driver> DbBuilder<D> {
    pub(super) fn new() -> Self {
        let seconds = Duration::from_secs;
        Self {
            config: Config::default(),
            settings: LiveSettings::new(Settings::default()),
            limits: Limits {
                max_connections: 16,
                max_waiters: 16_384,
                lifetime: seconds(30 * 60),
                connect: None,
                acquire: seconds(30),
                outage: seconds(20),
                reply: seconds(30),
                commit_check: seconds(30),
            },
            layers: Vec::new(),
            after_connect: None,
            adjust_options: Box::new(|options| options),
            waits_at_start: false,
            gate: true,
            transaction_id_check: true,
            #[cfg(feature = "ledger")]
            ledger: None,
        }
    }

    /// Sets the rules: [`Rules`](crate::Rules), [`ConnectRules`](crate::ConnectRules), whole
    /// [`Settings`], or [`LiveSettings`] that can change. A later call replaces an earlier one.
    /// A connection string's own properties win over these.
    pub fn settings(self, settings: impl Into<LiveSettings>) -> Self {
        Self { settings: settings.into(), ..self }
    }

    policy_options!(statements, limits);

    /// The most connections to hold. The default is 16.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.limits.max_connections = connections as usize;
        self
    }

    /// The age at which a connection is replaced, so that the pool follows DNS and frees the
    /// server's caches. The default is 30 minutes.
    pub fn max_lifetime(mut self, age: Duration) -> Self {
        self.limits.lifetime = age;
        self
    }

    /// How many calls may wait beyond those that have a connection. More fail at once. The
    /// default is 16,384.
    pub fn max_waiters(mut self, calls: usize) -> Self {
        self.limits.max_waiters = calls;
        self
    }

    /// The limit on one login or ping. The default is `loginTimeout` if that is set, else 5 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.limits.connect = Some(limit);
        self
    }

    /// The limit on each wait for a connection, the gate or a contention key. The default is 30 s.
    pub fn acquire_timeout(mut self, limit: Duration) -> Self {
        self.limits.acquire = limit;
        Self { waits_at_start: true, ..self }
    }

    /// How long an outage calls wait out. After that they fail at once until the server is back.
    /// The default is 20 s. A wait also ends at the [`acquire_timeout`](Self::acquire_timeout).
    pub fn outage_timeout(mut self, limit: Duration) -> Self {
        self.limits.outage = limit;
        Self { waits_at_start: true, ..self }
    }

    /// The limit on the answer to BEGIN, COMMIT and our other statements. The default is 30 s.
    /// For your own statements, set `queryTimeout` or add a timeout layer.
    pub fn reply_timeout(mut self, limit: Duration) -> Self {
        self.limits.reply = limit;
        self
    }

    /// How long each check may try to settle a lost COMMIT. The default is 30 s.
    pub fn commit_check_timeout(mut self, limit: Duration) -> Self {
        self.limits.commit_check = limit;
        self
    }

    /// Whether to settle a lost COMMIT on PostgreSQL by its transaction id. On by default.
    pub fn transaction_id_check(self, enabled: bool) -> Self {
        Self { transaction_id_check: enabled, ..self }
    }

    /// Settles every lost COMMIT through `ledger`, and enables [`Db::idempotent`].
    #[cfg(feature = "ledger")]
    pub fn ledger(self, ledger: super::Ledger) -> Self {
        Self { ledger: Some(ledger), ..self }
    }

    /// Whether transactions that conflict are queued by call site. On by default.
    pub fn contention_gate(self, enabled: bool) -> Self {
        Self { gate: enabled, ..self }
    }

    /// Runs `hook` on each new connection, to set up its session.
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
    pub fn after_connect(
        self,
        hook: impl for<'c> Fn(&'c mut D::Connection) -> BoxFuture<'c, Result<(), BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { after_connect: Some(Box::new(hook)), ..self }
    }

    /// Changes the driver's options once they are read, for what a connection string cannot say.
    /// A later call replaces an earlier one.
    pub fn map_options(
        self,
        adjust: impl FnOnce(D::Options) -> D::Options + Send + 'static,
    ) -> Self {
        Self { adjust_options: Box::new(adjust), ..self }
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
        self.layers.push(Box::new(move |inner| {
            AttemptService::new(layer.layer(inner).map_err(Into::into))
        }));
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
        let unreadable = |cause: BoxError| {
            Error::refused(ErrorKind::Config, "could not read the connection string")
                .with_source(cause)
        };
        let bad_setting = |cause: ConfigError| Error::refused(ErrorKind::Config, cause.to_string());
        let split = match D::DIALECT {
            crate::Dialect::Postgres => Settings::split_postgres_string,
            _ => Settings::split_connection_string,
        };
        let (written, rest) = split(connection_string).map_err(bad_setting)?;
        self.settings = self.settings.overridden_by(written).map_err(bad_setting)?;
        self.connect_lazy_with(D::options(&rest).map_err(unreadable)?)
    }

    /// [`connect_lazy`](Self::connect_lazy), with the driver's own options.
    pub fn connect_lazy_with(mut self, options: impl Into<D::Options>) -> Result<Db<D>, D::Error> {
        self.validate()?;
        let adjust = std::mem::replace(&mut self.adjust_options, Box::new(|options| options));
        let options = adjust(options.into());
        let address = D::address(&options);
        let pool =
            OwnPool::new(options, self.after_connect.take(), self.settings.clone(), self.limits)?;
        Ok(self.build(Pool::Own(pool), address))
    }

    /// For a pool that connects by itself.
    #[cfg(feature = "sqlx")]
    pub(crate) fn build_over(self, pool: Box<dyn super::ForeignPool<D>>) -> Result<Db<D>, Error> {
        self.validate()?;
        if self.after_connect.is_some() {
            return Err(Error::refused(
                ErrorKind::Config,
                "set `after_connect` on the pool that you give",
            ));
        }
        Ok(self.build(Pool::Foreign(pool), None))
    }

    fn validate(&self) -> Result<(), Error> {
        if !(1..=LARGEST_POOL).contains(&self.limits.max_connections) {
            return Err(Error::refused(
                ErrorKind::Config,
                format!("max_connections must be from 1 to {LARGEST_POOL}"),
            ));
        }
        #[cfg(feature = "ledger")]
        self.ledger.as_ref().map(super::Ledger::validate).transpose()?;
        Ok(())
    }

    fn build(self, pool: Pool<D>, address: Option<String>) -> Db<D> {
        let has_layers = !self.layers.is_empty();
        let stack =
            self.layers.into_iter().rev().fold(layers::innermost(), |inner, wrap| wrap(inner));
        let checks = Checks::new(self.transaction_id_check);
        #[cfg(feature = "ledger")]
        let checks = checks.with_ledger(self.ledger);
        let shared = Shared {
            pool,
            address,
            config: Config { live: Some(self.settings.clone()), ..self.config }
                .with_default_budget(),
            settings: self.settings,
            limits: self.limits,
            layers: has_layers.then_some(stack),
            in_flight: InFlight::new(
                self.limits.max_connections.saturating_add(self.limits.max_waiters),
            ),
            gates: Gates::new(self.gate),
            keys: KeyedQueues::default(),
            checks,
        };
        Db { shared: Arc::new(shared), handle: None }
    }

    fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }
}

impl<D: Driver> Db<D> {
    async fn checked(self, waits: bool) -> Result<Self, D::Error> {
        if let Pool::Own(pool) = &self.shared.pool {
            pool.set_impatient(!waits);
            drop(self.shared.pool.acquire(&self.shared.limits).await?);
            pool.set_impatient(false);
        }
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
