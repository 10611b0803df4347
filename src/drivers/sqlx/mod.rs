//! sqlx: `&Db` and `&mut Tx` are executors, and its database types are the drivers.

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

use sqlx::{AssertSqlSafe, ColumnIndex, Database, Decode, Executor, Row};

#[cfg(feature = "sqlx-mysql")]
pub use mysql::MySqlDb;
#[cfg(feature = "sqlx-postgres")]
pub use postgres::PgDb;
#[cfg(feature = "sqlx-sqlite")]
pub use sqlite::{SqliteDb, SqliteOptions};

use crate::{Driver, Error, TextRows};

/// sqlx's `Postgres`, `MySql` and `Sqlite`. Use it as the bound in code that serves all three.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one of the sqlx databases that `Db` supports",
    note = "use `Postgres`, `MySql` or `Sqlite`, with its `sqlx-*` feature; `Any` cannot send a query twice"
)]
pub trait SqlxDriver:
    Database<Arguments: Clone + Sync>
    + Driver<Connection = <Self as Database>::Connection, Error = sqlx::Error>
{
    /// The connection as an executor, which generic code cannot otherwise prove it to be.
    #[doc(hidden)]
    fn executor(
        connection: &mut <Self as Database>::Connection,
    ) -> impl Executor<'_, Database = Self>;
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

        fn options(url: &str) -> Result<Self::Options, tower::BoxError> {
            super::refuse_other_scheme(url, <Self as sqlx::Database>::URL_SCHEMES)?;
            super::refuse_stray_password(url)?;
            Ok(url
                .parse::<<<Self as sqlx::Database>::Connection as sqlx::Connection>::Options>()?
                .into())
        }

        fn batch(
            connection: &mut <Self as Driver>::Connection,
            sql: &str,
        ) -> impl Future<Output = Result<$crate::TextRows, $crate::Error>> + Send {
            super::batch::<Self>(connection, sql)
        }

        async fn ping(connection: &mut <Self as Driver>::Connection) -> Result<(), $crate::Error> {
            Ok(sqlx::Connection::ping(connection).await?)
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

/// sqlx ignores the scheme, and SQLite would take a server's URL for a file name.
fn refuse_other_scheme(url: &str, schemes: &[&str]) -> Result<(), String> {
    match url.split_once("://") {
        Some((scheme, _))
            if scheme != "file"
                && !schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme)) =>
        {
            Err(format!("this driver's URLs start with `{}:`", schemes[0]))
        }
        _ => Ok(()),
    }
}

/// sqlx would ignore a parameter such as `sslpassword`, and log its value.
fn refuse_stray_password(url: &str) -> Result<(), String> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let is_stray = |name: &&str| {
        *name != "password" && ["pass", "pwd"].iter().any(|part| name.to_lowercase().contains(part))
    };
    let mut names = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
    match names.find(|name| {
        name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte))
            && is_stray(name)
    }) {
        Some(name) => Err(format!("sqlx does not read the parameter `{name}`")),
        None => Ok(()),
    }
}

impl<DB: SqlxDriver + Database<Connection: sqlx::migrate::Migrate>> crate::Db<DB> {
    /// Runs migrations, as in `db.migrate(&sqlx::migrate!())`, on one connection and with no retries.
    pub async fn migrate(&self, migrator: &sqlx::migrate::Migrator) -> sqlx::Result<()> {
        // The future of `Migrator::run` on a connection is not `Send`.
        let result = migrator.run_direct(None, &mut *self.raw_connection().await?, false).await;
        self.renew_connections();
        Ok(result?)
    }
}
