//! The ready-made stack over a driver, written once for all of them.

pub(crate) mod ambient;
mod builder;
mod call;
mod commit;
mod control;
mod driver;
mod habits;
mod in_flight;
mod layers;
mod options;
mod pool;
mod queue;
mod statement;
mod transaction;

use std::fmt;
use std::sync::Arc;

pub use builder::DbBuilder;
#[cfg(feature = "ledger")]
pub use commit::Ledger;
pub use driver::{Driver, Operation, TextRows};
pub use layers::{Attempt, AttemptService};
pub use options::{Isolation, TxOptions};
pub use pool::{Availability, RawConnection};
#[cfg(feature = "sqlx")]
pub(crate) use pool::{Borrowed, ForeignPool};
#[cfg(feature = "ledger")]
pub use transaction::{IdempotencyKey, Idempotent};
pub use transaction::{Rerunnable, Tx};

use crate::policy::Config;
use crate::{LiveSettings, Rules};

/// A pool of connections whose statements and transactions are retried when that is safe.
/// Clones are cheap and share everything.
///
/// | To | Use |
/// |---|---|
/// | connect | [`connect`](Self::connect), [`builder`](Self::builder), [`from_pool`](Self::from_pool) |
/// | run a transaction | [`transaction`](Self::transaction), [`transaction_with`](Self::transaction_with) |
/// | run work once for each key | [`idempotent`](Self::idempotent) |
/// | change what one call retries | [`with_rules`](Self::with_rules), [`assume_idempotent`](Self::assume_idempotent) |
/// | check health and shut down | [`stats`](Self::stats), [`close`](Self::close) |
///
/// With sqlx, `&Db` goes where `&Pool` went:
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> sqlx::Result<()> {
/// use tower_db_retry::{Db, SqliteDb};
///
/// let db: SqliteDb = Db::connect("sqlite::memory:").await?;
/// let answer: i64 = sqlx::query_scalar("select 6 * ?").bind(7).fetch_one(&db).await?;
/// # assert_eq!(answer, 42);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
/// ```
pub struct Db<D: Driver> {
    shared: Arc<Shared<D>>,
    handle: Option<Arc<Handle>>,
}

struct Shared<D: Driver> {
    pool: pool::Pool<D>,
    address: Option<String>,
    config: Config,
    settings: LiveSettings,
    limits: pool::Limits,
    layers: Option<AttemptService>,
    in_flight: in_flight::InFlight,
    gates: queue::Gates,
    keys: queue::KeyedQueues,
    checks: commit::Checks,
}

/// What one clone of a `Db` has of its own.
#[derive(Clone, Default)]
struct Handle {
    route: Option<ambient::Route>,
    config: Option<Config>,
    request_id: Option<Arc<str>>,
    idempotent: bool,
    atomic: bool,
}

/// A snapshot of a [`Db`], for a health route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Whether the server takes logins. Always `Up` over a pool of your own.
    pub availability: Availability,
    /// Calls that are running or waiting.
    pub calls: usize,
    /// Transactions that wait at a contention gate.
    pub queued: usize,
    /// Open connections.
    pub connections: usize,
    /// Open connections that are not lent out.
    pub idle_connections: usize,
}

impl<D: Driver> Db<D> {
    /// Connects with the default settings. See [`DbBuilder::connect`].
    pub async fn connect(connection_string: &str) -> Result<Self, D::Error> {
        Self::builder().connect(connection_string).await
    }

    /// Starts from the default settings.
    pub fn builder() -> DbBuilder<D> {
        DbBuilder::new()
    }

    /// A clone that retries by `rules`, in place of the `Db`'s and the route's.
    #[must_use]
    pub fn with_rules(&self, rules: Rules) -> Self {
        self.derive(|handle| handle.config = Some(Config::fixed(rules)))
    }

    /// A clone whose log events carry your id for the request.
    #[must_use]
    pub fn with_request_id(&self, request_id: impl Into<Arc<str>>) -> Self {
        self.derive(|handle| handle.request_id = Some(request_id.into()))
    }

    /// A clone that takes your word that its work does no harm when it runs twice. It is
    /// retried even after a lost reply.
    #[must_use]
    pub fn assume_idempotent(&self) -> Self {
        self.derive(|handle| handle.idempotent = true)
    }

    /// A clone that takes your word that a server error undoes the whole of each batch or
    /// procedure call that it runs outside a transaction.
    #[must_use]
    pub fn assume_atomic(&self) -> Self {
        self.derive(|handle| handle.atomic = true)
    }

    /// Lends the driver's own connection, for `COPY`, a migration tool and the like.
    #[doc(alias = "acquire")]
    pub async fn raw_connection(&self) -> Result<RawConnection<D>, D::Error> {
        let _call = call::Call::admit(self, true)?;
        let mut lease = self.shared.pool.acquire(&self.shared.limits).await?;
        lease.retired = true;
        Ok(RawConnection(lease))
    }

    /// The state of the pool, the gates and the breaker.
    pub fn stats(&self) -> Stats {
        let Shared { pool, in_flight, gates, .. } = &*self.shared;
        let (connections, idle_connections) = pool.size();
        let availability = pool.availability();
        Stats {
            availability,
            calls: in_flight.count(),
            queued: gates.queued(),
            connections,
            idle_connections,
        }
    }

    /// Turns new calls away, lets those in flight finish, and closes the connections. It waits
    /// for at most the [`acquire_timeout`](DbBuilder::acquire_timeout), and says whether all finished.
    pub async fn close(&self) -> bool {
        let Shared { pool, in_flight, limits, .. } = &*self.shared;
        let drained = tokio::time::timeout(limits.acquire, in_flight.drain()).await.is_ok();
        pool.close().await;
        drained
    }

    /// For after a change of schema, which leaves their prepared statements out of date.
    #[cfg(feature = "sqlx")]
    pub(crate) fn renew_connections(&self) {
        if let pool::Pool::Own(pool) = &self.shared.pool {
            pool.renew_all();
        }
    }

    #[cfg(feature = "axum")]
    pub(crate) fn on_route(&self, route: ambient::Route) -> Self {
        self.derive(|handle| handle.route = Some(route))
    }

    fn derive(&self, change: impl FnOnce(&mut Handle)) -> Self {
        let mut handle = self.handle.as_deref().cloned().unwrap_or_default();
        change(&mut handle);
        Self { shared: self.shared.clone(), handle: Some(Arc::new(handle)) }
    }
}

impl<D: Driver> Shared<D> {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<D: Driver> Clone for Db<D> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), handle: self.handle.clone() }
    }
}

impl<D: Driver> fmt::Debug for Db<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db")
            .field("dialect", &D::DIALECT)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
