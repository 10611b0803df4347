//! The services and the retry policy, assembled, with whole transactions and commit checks.

mod builder;
mod call;
mod commit;
mod in_flight;
mod logins;
mod migration_hints;
mod options;
mod queue;
mod raw;
mod rehearsal;
mod statement;
mod transaction;

use std::fmt;
use std::sync::Arc;

pub use builder::DbBuilder;
#[cfg(feature = "ledger")]
pub use commit::Ledger;
pub use options::TxOptions;
pub use raw::RawConnection;
#[cfg(feature = "ledger")]
pub use transaction::{IdempotencyKey, Idempotent, IntoIdempotencyKey, Scoped, Unscoped};
pub use transaction::{Rerunnable, Tx};

use crate::attempt::until;
use crate::config::Config;
use crate::failure::{Error, ErrorKind};
use crate::policy::RetryPolicy;
use crate::request::Envelope;
use crate::rules::Rules;
use crate::service::{Driver, Pool, Stats};

/// A pool of connections whose statements and transactions are retried when that is safe.
/// Clones are cheap and share everything.
///
/// | To | Use |
/// |---|---|
/// | connect | [`connect`](Self::connect), [`builder`](Self::builder), [`from_pool`](Self::from_pool) |
/// | run a transaction | [`transaction`](Self::transaction), [`transaction_with`](Self::transaction_with) |
/// | run work once for each key | [`idempotent`](Self::idempotent) |
/// | change what one call retries | [`with_rules`](Self::with_rules), [`assume_idempotent`](Self::assume_idempotent) |
/// | set a tenant or a role | [`with_setting`](Self::with_setting) |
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
    policy: RetryPolicy,
    pool: Arc<Pool<D>>,
    in_flight: in_flight::InFlight,
    sites: queue::Sites,
    keys: queue::KeyedQueues,
    checks: commit::Checks,
    rehearsal: rehearsal::Rehearsal,
}

/// What one clone of a `Db` has of its own.
#[derive(Clone, Default)]
struct Handle {
    envelope: Envelope,
    config: Option<Config>,
    request_id: Option<Arc<str>>,
    idempotent: bool,
    atomic: bool,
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

    /// A clone whose statements and transactions all run under a session setting, such as the
    /// tenant for row-level security. The setting holds for reruns and behind a pooler, and never
    /// reaches another caller. `value` is always data.
    ///
    /// | Database | `name` is | SQL reads it with |
    /// |---|---|---|
    /// | PostgreSQL | any setting, such as `app.tenant`, `role` or `search_path` | `current_setting('app.tenant')` |
    /// | MySQL | a user variable, or a system variable after `@@` | `@app.tenant` |
    /// | SQL Server | a key of the session's context | `SESSION_CONTEXT(N'app.tenant')` |
    ///
    /// SQLite has no settings, so there each call fails.
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-postgres")]
    /// async fn count_notes(db: &tower_db_retry::PgDb, tenant: i64) -> sqlx::Result<i64> {
    ///     let db = db.with_setting("app.tenant", tenant);
    ///     sqlx::query_scalar("select count(*) from notes").fetch_one(&db).await
    /// }
    /// ```
    #[must_use]
    pub fn with_setting(&self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.derive(|handle| handle.envelope.add_setting(name.into(), value.to_string()))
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

    /// Lends the driver's own connection, for a migration tool and the like. It has no retries and
    /// no guards, so a clone with a [setting](Self::with_setting) refuses.
    #[doc(alias = "acquire")]
    pub async fn raw_connection(&self) -> Result<RawConnection<D>, D::Error> {
        let (call, mut retries) = call::Call::admit_raw(self);
        let call = call.map_err(|error| retries.turn_away(error))?;
        if call.settings.is_some() {
            let message = "a raw connection would not have this clone's settings";
            return Err(retries.turn_away(Error::refused(ErrorKind::Misuse, message)).into());
        }
        let pool = &self.shared.pool;
        let lease = until(call.deadline, pool.acquire(call.waits_for_server)).await;
        let mut lease = lease
            .unwrap_or_else(|| Err(pool.late("no connection came free before the deadline")))?;
        lease.retire();
        Ok(RawConnection(lease))
    }

    /// The state of the pool, the queues and the breaker.
    pub fn stats(&self) -> Stats {
        let Shared { pool, in_flight, sites, .. } = &*self.shared;
        Stats { calls: in_flight.count(), queued: sites.queued(), ..pool.stats() }
    }

    /// Turns new calls away, lets those in flight finish, and closes the connections. It waits
    /// for at most the [`acquire_timeout`](DbBuilder::acquire_timeout), and says whether all finished.
    pub async fn close(&self) -> bool {
        let Shared { pool, in_flight, .. } = &*self.shared;
        let drained = tokio::time::timeout(pool.limits.acquire, in_flight.drain()).await.is_ok();
        pool.close().await;
        drained
    }

    /// For after a change of schema, which leaves their prepared statements out of date.
    #[cfg(feature = "sqlx")]
    pub(crate) fn renew_connections(&self) {
        self.shared.pool.renew_connections();
    }

    #[cfg(feature = "axum")]
    pub(crate) fn on_route(&self, route: Arc<crate::context::Route>) -> Self {
        self.derive(|handle| handle.envelope.route = Some(route))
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
