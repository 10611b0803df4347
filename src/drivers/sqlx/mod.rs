//! sqlx: `&Db` and `&mut Tx` are executors, and its database types are the drivers.

#[cfg(feature = "sqlx-postgres")]
mod copy;
pub(super) mod executor;
#[cfg(feature = "sqlx-mysql")]
mod mysql;
mod pool;
#[cfg(feature = "sqlx-postgres")]
mod postgres;
pub(super) mod query;
pub(super) mod reply;
#[cfg(feature = "sqlx-sqlite")]
mod sqlite;
mod statement;
mod url;

use sqlx::{AssertSqlSafe, ColumnIndex, Database, Decode, Executor, Row};

#[cfg(feature = "sqlx-mysql")]
pub use mysql::MySqlDb;
#[cfg(feature = "sqlx-postgres")]
pub use postgres::PgDb;
#[cfg(feature = "sqlx-sqlite")]
pub use sqlite::{SqliteDb, SqliteOptions};

use crate::db::Db;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::service::Driver;

type SqlxOptions<DB> = <<DB as Database>::Connection as sqlx::Connection>::Options;

/// sqlx's `Postgres`, `MySql` and `Sqlite`. Use it as the bound in code that serves all three.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one of the sqlx databases that `Db` supports",
    note = "use `Postgres`, `MySql` or `Sqlite`, with its `sqlx-*` feature; `Any` cannot send a query twice"
)]
pub trait SqlxDriver:
    Database<Arguments: Clone + Sync>
    + Driver<
        Connection = <Self as Database>::Connection,
        Error = sqlx::Error,
        Options: From<SqlxOptions<Self>>,
    >
{
    /// The connection as an executor, which generic code cannot otherwise prove it to be.
    #[doc(hidden)]
    fn executor(
        connection: &mut <Self as Database>::Connection,
    ) -> impl Executor<'_, Database = Self>;

    /// It matters only where there can be a pooler.
    #[doc(hidden)]
    fn cached_statements(_connection: &<Self as Database>::Connection) -> usize {
        0
    }
}

/// The text protocols send every value as text, and SQLite converts on request.
async fn batch<DB>(
    connection: &mut <DB as Database>::Connection,
    sql: &str,
) -> Result<TextRows, Error>
where
    DB: SqlxDriver,
    usize: ColumnIndex<DB::Row>,
    for<'r> String: Decode<'r, DB>,
{
    let steps = DB::executor(connection).fetch_many(AssertSqlSafe(sql));
    let (mut reply, mut texts) = (reply::Reply::<DB>::new(steps, sql), Vec::new());
    while let Some(step) = reply.next().await? {
        let Some(row) = step.right() else { continue };
        texts.push(
            (0..row.len()).map(|index| row.try_get_unchecked(index)).collect::<Result<_, _>>()?,
        );
    }
    Ok(texts)
}

/// The parts of [`Driver`] that sqlx's three databases share.
macro_rules! shared_driver_items {
    () => {
        type Connection = <Self as sqlx::Database>::Connection;
        type Error = sqlx::Error;
        const SURVIVES_DROP: bool = true;

        fn options(url: &str) -> Result<Self::Options, tower::BoxError> {
            Ok(<super::SqlxOptions<Self> as super::url::FromUrl>::read(url)?.into())
        }

        fn batch(
            connection: &mut <Self as Driver>::Connection,
            sql: &str,
        ) -> impl Future<Output = Result<$crate::engine::TextRows, $crate::failure::Error>> + Send {
            super::batch::<Self>(connection, sql)
        }

        async fn ping(
            connection: &mut <Self as Driver>::Connection,
        ) -> Result<(), $crate::failure::Error> {
            match Self::DIALECT {
                Dialect::Sqlite => Ok(super::reply::check_worker_lives(connection).await?),
                _ => Ok(sqlx::Connection::ping(connection).await?),
            }
        }

        async fn close(connection: <Self as Driver>::Connection) {
            sqlx::Connection::close(connection).await.ok();
        }
    };
}
use shared_driver_items;

/// Logs in with sqlx's statement log off: it prints slow statements, literals and all.
async fn connect_quietly<O: sqlx::ConnectOptions<Connection: Sized>>(
    options: &O,
) -> Result<O::Connection, Error> {
    Ok(options.clone().disable_statement_logging().connect().await?)
}

impl<DB: SqlxDriver + Database<Connection: sqlx::migrate::Migrate>> Db<DB> {
    /// Runs migrations, as in `db.migrate(&sqlx::migrate!())`, on one connection and with no retries.
    pub async fn migrate(&self, migrator: &sqlx::migrate::Migrator) -> sqlx::Result<()> {
        // The future of `Migrator::run` on a connection is not `Send`.
        let result = migrator.run_direct(None, &mut *self.raw_connection().await?, false).await;
        self.renew_connections();
        Ok(result?)
    }
}
