//! tokio-postgres: `Db` and `Tx` have its client's query methods.

mod connection;
mod copy;
mod look_ups;
mod methods;
mod options;
mod parameters;
mod query;
mod statements;
mod url;

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::config::Host;
use tower::BoxError;

pub use connection::TokioPostgresConnection;
pub use options::TokioPostgresOptions;

use crate::db::Db;
use crate::dialect::Dialect;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::service::Driver;

/// A [`Db`] on PostgreSQL, through tokio-postgres.
///
/// It connects from a URL or a `key=value` string. For TLS, see
/// [`TokioPostgresOptions`].
///
/// ```no_run
/// # async fn example() -> Result<(), tower_db_retry::Error> {
/// use tower_db_retry::{Error, TokioPostgresDb};
///
/// let db = TokioPostgresDb::connect("host=localhost user=app dbname=shop").await?;
/// let left = db
///     .transaction(async |tx| {
///         let row = tx.query_one("select n from stock where id = $1 for update", &[&7]).await?;
///         let left = row.try_get::<_, i64>(0)? - 1;
///         tx.execute("update stock set n = $1 where id = $2", &[&left, &7]).await?;
///         Ok::<_, Error>(left)
///     })
///     .await?;
/// # Ok(()) }
/// ```
pub type TokioPostgresDb = Db<TokioPostgres>;

/// The [`Driver`] of a [`TokioPostgresDb`].
///
/// Its calls fail with [`Error`], whose `source()` is the `tokio_postgres::Error` if there was one.
#[derive(Clone, Copy, Debug)]
pub enum TokioPostgres {}

impl Driver for TokioPostgres {
    const DIALECT: Dialect = Dialect::Postgres;
    const STARTUP_SETTINGS: &'static [&'static str] = &["client_encoding", "application_name"];
    const SURVIVES_DROP: bool = true;
    type Connection = TokioPostgresConnection;
    type Options = TokioPostgresOptions;
    type Error = Error;

    fn options(connection_string: &str) -> Result<TokioPostgresOptions, BoxError> {
        Ok(url::read(connection_string)?)
    }

    fn address(options: &TokioPostgresOptions) -> Option<String> {
        match options.config.get_hosts().first() {
            Some(Host::Tcp(name)) => Some(name.clone()),
            #[cfg(unix)]
            Some(Host::Unix(directory)) => Some(directory.display().to_string()),
            None => options.config.get_hostaddrs().first().map(ToString::to_string),
        }
    }

    fn port(options: &TokioPostgresOptions) -> Option<u16> {
        Some(options.config.get_ports().first().copied().unwrap_or(5432))
    }

    fn database(options: &TokioPostgresOptions) -> Option<String> {
        options.config.get_dbname().map(str::to_owned)
    }

    async fn connect(options: &TokioPostgresOptions) -> Result<TokioPostgresConnection, Error> {
        options.connect().await
    }

    async fn batch(connection: &mut TokioPostgresConnection, sql: &str) -> Result<TextRows, Error> {
        let result = connection.simple_query(sql).await.map_err(Error::from);
        let rows = connection.explain(result).await?.into_iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let text = |index| Ok(row.try_get(index)?.map(str::to_owned));
            Some((0..row.len()).map(text).collect())
        });
        rows.collect()
    }

    async fn ping(connection: &mut TokioPostgresConnection) -> Result<(), Error> {
        let result = connection.batch_execute("").await.map_err(Error::from);
        connection.explain(result).await
    }

    async fn batch_prepared(
        connection: &mut TokioPostgresConnection,
        sql: &str,
    ) -> Result<Option<TextRows>, Error> {
        let result = connection.query(sql, &[]).await.map_err(Error::from);
        let rows = connection.explain(result).await?;
        rows.iter().map(|row| Ok(vec![row.try_get(0)?])).collect::<Result<_, _>>().map(Some)
    }

    fn is_closed(connection: &TokioPostgresConnection) -> bool {
        connection.client.is_closed()
    }

    async fn close(connection: TokioPostgresConnection) {
        connection.close().await;
    }
}
