use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::lock::Mutex;
use tokio::time::timeout;

use super::state::Transaction;
use crate::failure::{Error, ErrorKind};
use crate::service::{Driver, Operation};

/// One attempt's open transaction, lent to the body of [`Db::transaction`](crate::Db::transaction).
///
/// Each statement is sent once. After one fails or is dropped half-way, the rest fail without
/// being sent and the transaction rolls back, whatever the body returns. Use
/// [`savepoint`](Self::savepoint) to carry on after an error.
pub struct Tx<D: Driver> {
    // Behind a lock because some drivers' query methods take `&self`.
    transaction: Mutex<Transaction<D>>,
    turn_limit: Duration,
    /// A statement gave up waiting for the lock, and so could not record its failure behind it.
    was_stuck: AtomicBool,
}

impl<D: Driver> Tx<D> {
    pub(super) fn new(transaction: Transaction<D>) -> Self {
        let turn_limit = transaction.plan.db.pool.limits.reply;
        Self { transaction: Mutex::new(transaction), turn_limit, was_stuck: AtomicBool::new(false) }
    }

    pub(super) fn transaction(&mut self) -> &mut Transaction<D> {
        let transaction = self.transaction.get_mut();
        if *self.was_stuck.get_mut() {
            transaction.fail(stuck(), None);
        }
        transaction
    }

    pub(super) fn into_transaction(self) -> Transaction<D> {
        self.transaction.into_inner()
    }

    /// Runs one statement, once. Driver adapters build their query methods on this.
    pub async fn run<O: Operation<D>>(&self, operation: &O) -> Result<O::Output, Error> {
        let mut transaction = match self.transaction.try_lock() {
            Some(transaction) => transaction,
            // The statement that holds it may be one that the body has stopped polling.
            None => {
                Box::pin(timeout(self.turn_limit, self.transaction.lock())).await.map_err(|_| {
                    self.was_stuck.store(true, Relaxed);
                    stuck()
                })?
            }
        };
        transaction.run(operation).await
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
        let depth = self.transaction().open_savepoint().await.map_err(lift)?;
        let result = body(self).await;
        let transaction = self.transaction();
        match (result, transaction.check_has_finished(depth)) {
            (Ok(value), Ok(())) => {
                transaction.release_savepoint(depth).await.map(|()| value).map_err(lift)
            }
            (result, swallowed) => {
                transaction.undo_savepoint(depth).await;
                result.and_then(|value| swallowed.map(|()| value).map_err(lift))
            }
        }
    }
}

fn stuck() -> Error {
    let message =
        "a statement waited too long for another in its transaction; await each before the next";
    Error::refused(ErrorKind::Misuse, message)
}

impl<D: Driver> fmt::Debug for Tx<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("dialect", &D::DIALECT).finish_non_exhaustive()
    }
}
