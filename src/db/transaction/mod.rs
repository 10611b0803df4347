//! Whole transactions, which rerun from the top.

mod ends;
#[cfg(feature = "ledger")]
mod idempotent;
#[cfg(feature = "ledger")]
mod key;
mod lookup;
mod run;
mod runner;
mod state;
mod tx;

use std::panic::Location;

pub(super) use run::{End, Run};
pub use tx::Tx;
#[cfg(feature = "ledger")]
pub use {
    idempotent::Idempotent,
    key::{IdempotencyKey, IntoIdempotencyKey, Scoped, Unscoped},
};

use super::{Db, TxOptions};
use crate::failure::Error;
use crate::service::Driver;

/// Anything that is `Clone`. A transaction's body is cloned for each run.
#[diagnostic::on_unimplemented(
    message = "a transaction's body may run more than once, so it must be `Clone`",
    label = "this changes a variable outside itself, or owns a value that is not `Clone`",
    note = "return the new value from the body; borrow a value that is not `Clone`, or derive `Clone` for it"
)]
pub trait Rerunnable: Clone {}

#[diagnostic::do_not_recommend]
impl<F: Clone> Rerunnable for F {}

impl<D: Driver> Db<D> {
    /// Runs `body` in a transaction and commits. On a conflict or an outage it rolls back and
    /// runs a clone of `body` again, so `body` should do nothing but use `tx`.
    ///
    /// `Ok` means committed, once. If `body` returns an error, the transaction is rolled back and
    /// the error returned. `E` is any type that `?` makes from the driver's error. Where the
    /// compiler cannot infer it, name it in the body's last line.
    ///
    /// Write the body as `async |tx| { .. }`. The forms `|tx| async { .. }` and `|tx| Box::pin(..)`
    /// fail with "implementation of `AsyncFnOnce` is not general enough".
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> sqlx::Result<()> {
    /// # let db = tower_db_retry::SqliteDb::connect("sqlite::memory:").await?;
    /// # sqlx::raw_sql("create table stock (n int); insert into stock values (3)").execute(&db).await?;
    /// let left = db
    ///     .transaction(async |tx| {
    ///         let n: i64 = sqlx::query_scalar("select n from stock").fetch_one(&mut *tx).await?;
    ///         sqlx::query("update stock set n = ?").bind(n - 1).execute(tx).await?;
    ///         Ok::<_, sqlx::Error>(n - 1)
    ///     })
    ///     .await?;
    /// # assert_eq!(left, 2);
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
    /// ```
    #[doc(alias = "begin")]
    #[track_caller]
    pub fn transaction<T, E>(
        &self,
        body: impl AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Rerunnable,
    ) -> impl Future<Output = Result<T, E>>
    where
        E: From<D::Error> + 'static,
    {
        self.transaction_with(TxOptions::default(), body)
    }

    /// [`transaction`](Self::transaction), with an isolation level or other options.
    #[track_caller]
    pub fn transaction_with<T, E>(
        &self,
        options: TxOptions,
        body: impl AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Rerunnable,
    ) -> impl Future<Output = Result<T, E>>
    where
        E: From<D::Error> + 'static,
    {
        runner::run(
            self,
            Location::caller(),
            options,
            body,
            None::<std::convert::Infallible>,
            has_no_key,
        )
    }

    /// [`transaction_with`](Self::transaction_with), with your own way to tell whether the work is
    /// already stored, such as a row with this request's id.
    ///
    /// `lookup` runs in a read-only transaction, after a duplicate-key error or a lost COMMIT that no
    /// other check could settle. What it finds is returned as the success. If it finds nothing, a
    /// duplicate stays an error, and a lost COMMIT is rerun only under
    /// [`TxOptions::guarded_by_unique_key`].
    #[track_caller]
    pub fn transaction_with_lookup<T, E>(
        &self,
        options: TxOptions,
        body: impl AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Rerunnable,
        lookup: impl AsyncFnOnce(&mut Tx<D>) -> Result<Option<T>, E> + Rerunnable,
    ) -> impl Future<Output = Result<T, E>>
    where
        E: From<D::Error> + 'static,
    {
        runner::run(
            self,
            Location::caller(),
            options,
            body,
            Some(lookup::Closure(lookup)),
            has_no_key,
        )
    }
}

fn has_no_key<T>(_: Vec<u8>) -> Result<T, Error> {
    unreachable!("only an idempotent call is replayed")
}
