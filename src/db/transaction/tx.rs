use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::lock::Mutex;
use tokio::time::{Instant, timeout};

use crate::db::commit::Ticket;
use crate::db::pool::Lease;
use crate::db::statement::summarize;
use crate::db::{Driver, Operation, Shared, TxOptions};
use crate::failure::Receipt;
use crate::policy::Config;
use crate::sql::{self, Kind, Summary};
use crate::{Dialect, Effect, Error, ErrorKind, Reason};

/// One attempt's open transaction, lent to the body of [`Db::transaction`](crate::Db::transaction).
///
/// Each statement is sent once. After one fails or is dropped half-way, the rest fail without
/// being sent and the transaction rolls back, whatever the body returns. Use
/// [`savepoint`](Self::savepoint) to carry on after an error.
pub struct Tx<D: Driver> {
    // Behind a lock because some drivers' query methods take `&self`.
    state: Mutex<State<D>>,
    turn_limit: Duration,
    /// A statement gave up waiting for the lock, and so could not record its failure behind it.
    was_stuck: AtomicBool,
}

pub(in crate::db) struct State<D: Driver> {
    pub lease: Lease<D>,
    /// The first failure. It dooms the transaction.
    pub failed: Option<FailedStatement>,
    /// A failure that a savepoint undid, until the next statement shows that the body carried on.
    pub recovered: Option<FailedStatement>,
    /// Part of the work may be stored, though there was no COMMIT.
    pub in_doubt: bool,
    /// Something other than a plain read was sent.
    pub wrote: bool,
    pub authorized: bool,
    /// How to find out what became of the COMMIT.
    pub ticket: Option<Ticket>,
    /// The BEGIN that waits for the first statement.
    pub(super) put_off: Option<(Arc<Shared<D>>, TxOptions, Option<Instant>)>,
    /// Only the SQL predicates.
    vetoes: Config,
    query_timeout: Option<Duration>,
    read_only: bool,
    savepoints: u32,
}

pub(in crate::db) struct FailedStatement {
    pub receipt: Receipt,
    pub keyword: Option<String>,
}

impl<D: Driver> Tx<D> {
    pub(super) fn new(
        lease: Lease<D>,
        config: &Config,
        query_timeout: Option<Duration>,
        read_only: bool,
    ) -> Self {
        let state = State {
            lease,
            failed: None,
            recovered: None,
            in_doubt: false,
            wrote: false,
            authorized: true,
            ticket: None,
            put_off: None,
            vetoes: Config { predicates: config.predicates.clone(), ..Config::default() },
            query_timeout,
            read_only,
            savepoints: 0,
        };
        Self {
            turn_limit: state.lease.reply_limit,
            state: Mutex::new(state),
            was_stuck: AtomicBool::new(false),
        }
    }

    pub(in crate::db) fn state(&mut self) -> &mut State<D> {
        let state = self.state.get_mut();
        if *self.was_stuck.get_mut() {
            state.fail(stuck(), None);
        }
        state
    }

    /// Runs one statement, once. Driver adapters build their query methods on this.
    pub async fn run<O: Operation<D>>(&self, operation: &O) -> Result<O::Output, Error> {
        let mut state = match self.state.try_lock() {
            Some(state) => state,
            // The statement that holds it may be one that the body has stopped polling.
            None => Box::pin(timeout(self.turn_limit, self.state.lock())).await.map_err(|_| {
                self.was_stuck.store(true, Relaxed);
                stuck()
            })?,
        };
        state.check_is_sound()?;
        state.recovered = None;
        let result = state.send(operation).await;
        result.map_err(|error| state.fail(error, sql::first_keyword(operation.sql(), D::DIALECT)))
    }

    /// Runs `body` under a savepoint. If it fails, its work is undone, its error is returned,
    /// and the transaction can go on.
    ///
    /// A deadlock, a serialization failure or a lost connection cannot be undone this way.
    /// Those still doom the transaction, and the outermost body reruns.
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> sqlx::Result<()> {
    /// # let db = tower_db_retry::SqliteDb::connect("sqlite::memory:").await?;
    /// # sqlx::raw_sql("create table tags (name text primary key)").execute(&db).await?;
    /// db.transaction(async |tx| {
    ///     for name in ["new", "new", "sale"] {
    ///         let insert = sqlx::query("insert into tags values (?)").bind(name);
    ///         match tx.savepoint(async |tx| insert.execute(tx).await).await {
    ///             Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {}
    ///             other => drop(other?),
    ///         }
    ///     }
    ///     Ok::<_, sqlx::Error>(())
    /// })
    /// .await?;
    /// # assert_eq!(sqlx::query("select * from tags").fetch_all(&db).await?.len(), 2);
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
    /// ```
    pub async fn savepoint<T, E>(
        &mut self,
        body: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E>
    where
        E: From<D::Error>,
    {
        let lift = |error: Error| E::from(error.into());
        let depth = self.state().open_savepoint().await.map_err(lift)?;
        let result = body(self).await;
        let state = self.state();
        match (result, state.check_has_finished(depth)) {
            (Ok(value), Ok(())) => {
                state.release_savepoint(depth).await.map(|()| value).map_err(lift)
            }
            (result, swallowed) => {
                state.undo_savepoint(depth).await;
                result.and_then(|value| swallowed.map(|()| value).map_err(lift))
            }
        }
    }
}

impl<D: Driver> State<D> {
    /// Remembers `error`, if it is the first.
    pub fn fail(&mut self, error: Error, keyword: Option<&str>) -> Error {
        self.remember(&error, keyword);
        error
    }

    fn remember(&mut self, error: &Error, keyword: Option<&str>) {
        let failed =
            || FailedStatement { receipt: error.receipt(), keyword: keyword.map(str::to_owned) };
        self.failed.get_or_insert_with(failed);
    }

    fn check_is_sound(&mut self) -> Result<(), Error> {
        match &self.failed {
            Some(failed) => Err(failed.receipt.reissue()),
            None if self.lease.broken || self.in_doubt => Err(self.dropped_half_way()),
            None => Ok(()),
        }
    }

    /// For the end of a body that began with `savepoints` open.
    pub fn check_has_finished(&mut self, savepoints: u32) -> Result<(), Error> {
        self.check_is_sound()?;
        if self.savepoints == savepoints { Ok(()) } else { Err(self.dropped_half_way()) }
    }

    fn dropped_half_way(&mut self) -> Error {
        let message = "a statement, stream or savepoint was dropped half-way, so the transaction was rolled back";
        self.fail(Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Undone), None)
    }

    async fn send<O: Operation<D>>(&mut self, operation: &O) -> Result<O::Output, Error> {
        let summary = summarize(operation);
        self.check_is_allowed(&summary)?;
        self.begin_if_put_off(operation.sql()).await?;
        self.authorized &= self.vetoes.authorizes(Some(operation.sql()), D::DIALECT);
        self.wrote |= summary.kind != Kind::Read;
        self.lease.retired |= summary.changes_session;
        if summary.kind == Kind::Opaque {
            return Box::pin(self.send_opaque(operation)).await;
        }
        let result =
            self.lease.run(operation, summary.kind == Kind::Read, self.query_timeout).await;
        if let Err(error) = &result
            && self.wrote
            && error.failure().effect == Effect::Undone
        {
            // The body may drop the statement while we ask the server what its failure left behind.
            self.remember(error, sql::first_keyword(operation.sql(), D::DIALECT));
            self.in_doubt = true;
            self.in_doubt = self.lease.kept_changes().await;
        }
        // Such a code can mean that a trigger ended the transaction, perhaps by committing it.
        self.in_doubt |= D::DIALECT == Dialect::MsSql
            && result.as_ref().err().map(Error::failure).is_some_and(|failure| {
                failure.code.is_some()
                    && (failure.reason, failure.effect) == (Reason::Other, Effect::Unknown)
            });
        result
    }

    async fn send_opaque<O: Operation<D>>(&mut self, operation: &O) -> Result<O::Output, Error> {
        let mark = self.lease.mark_transaction().await?;
        self.in_doubt = true;
        let result = self.lease.run(operation, false, self.query_timeout).await;
        self.in_doubt = !self.lease.transaction_survived(&mark, result.is_err()).await;
        if !self.in_doubt {
            return result;
        }
        self.lease.retired = true;
        let message =
            "a batch or procedure may have ended the transaction, so part of it may be stored";
        let error = result.err().unwrap_or_else(|| Error::refused(ErrorKind::Misuse, message));
        Err(error.with_message(message).with_effect(Effect::Unknown))
    }

    fn check_is_allowed(&self, summary: &Summary) -> Result<(), Error> {
        let message = if summary.controls_transaction {
            "transaction control is not allowed in a transaction's body; return from it, or use `tx.savepoint`"
        } else if summary.commits_implicitly {
            "MySQL would commit the transaction before this statement; run it through the `Db`, outside the body"
        } else if self.read_only && D::DIALECT == Dialect::MsSql && summary.kind != Kind::Read {
            "only plain reads are allowed in a read-only transaction on SQL Server"
        } else {
            return Ok(());
        };
        Err(Error::refused(ErrorKind::Misuse, message))
    }

    async fn open_savepoint(&mut self) -> Result<u32, Error> {
        self.check_is_sound()?;
        self.recovered = None;
        self.savepoints += 1;
        let result = match self.begin_if_put_off("SAVEPOINT").await {
            Ok(()) => self.lease.savepoint(self.savepoints).await,
            error => error,
        };
        result.map(|()| self.savepoints).map_err(|error| self.fail(error, Some("savepoint")))
    }

    async fn release_savepoint(&mut self, depth: u32) -> Result<(), Error> {
        self.lease.release(depth).await.map_err(|error| self.fail(error, Some("release")))?;
        self.savepoints = depth - 1;
        Ok(())
    }

    async fn undo_savepoint(&mut self, depth: u32) {
        let can_recover =
            self.failed.as_ref().is_none_or(|failed| match failed.receipt.failure.reason {
                Reason::Other | Reason::Timeout => true,
                // SQLite's lock errors last as long as the transaction does.
                Reason::LockTimeout => D::DIALECT != Dialect::Sqlite,
                _ => false,
            });
        if !can_recover || self.lease.broken || self.in_doubt {
            return;
        }
        match self.lease.rollback_to(depth).await {
            Ok(false) => {
                self.savepoints = depth - 1;
                self.recovered = self.failed.take().or(self.recovered.take());
            }
            Ok(true) => {
                self.in_doubt = true;
                self.fail(kept_changes(), None);
            }
            // The first failure stands: this one only says that the savepoint went with it.
            Err(error) => drop(self.fail(error, Some("rollback"))),
        }
    }
}

fn stuck() -> Error {
    let message =
        "a statement waited too long for another in its transaction; await each before the next";
    Error::refused(ErrorKind::Misuse, message)
}

pub(super) fn kept_changes() -> Error {
    let message = "the rollback left changes in a table that has no transactions";
    Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Unknown)
}

impl<D: Driver> fmt::Debug for Tx<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("dialect", &D::DIALECT).finish_non_exhaustive()
    }
}
