//! SQL Server, through tiberius.

mod address;
mod config;
mod events;
mod keys;
mod login;
mod query;
mod reply;

use tiberius::{Client, ColumnData, Config, Row};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;
use tower::BoxError;

use crate::db::Db;
use crate::dialect::Dialect;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::service::Driver;
use events::{listen, quietly};

type Connection = Client<Compat<TcpStream>>;

/// A [`Db`] on SQL Server or Azure SQL, through tiberius.
///
/// It connects from a JDBC URL or an ADO.NET string. Traffic is encrypted and the server's
/// certificate is checked, unless the string says otherwise.
///
/// ```no_run
/// # async fn run() -> Result<(), tower_db_retry::Error> {
/// use tower_db_retry::MsSqlDb;
///
/// let url = "jdbc:sqlserver://db.example.com;user=app;password=secret;retryExec={1205:3,1*2}";
/// let db = MsSqlDb::connect(url).await?;
/// db.execute("update stock set sold = sold + 1 where id = @P1", &[&7]).await?;
/// # Ok(()) }
/// ```
///
/// [`connect_with`](crate::DbBuilder::connect_with) takes a [`tiberius::Config`] instead. Its own
/// handshake and command timeouts, 15 s and 30 s unless changed, then apply as well as ours.
pub type MsSqlDb = Db<MsSql>;

/// The [`Driver`] of [`MsSqlDb`].
#[derive(Debug)]
pub enum MsSql {}

impl Driver for MsSql {
    const DIALECT: Dialect = Dialect::MsSql;
    type Connection = Client<Compat<TcpStream>>;
    type Options = Config;
    type Error = Error;

    fn options(connection_string: &str) -> Result<Config, BoxError> {
        config::parse(connection_string)
    }

    fn address(config: &Config) -> Option<String> {
        config.get_addr().rsplit_once(':').map(|(host, _)| host.to_owned())
    }

    fn port(config: &Config) -> Option<u16> {
        /// What tiberius gives for a named instance, whose own port is found at each login.
        const BROWSER: u16 = 1434;
        config.get_addr().rsplit_once(':')?.1.parse().ok().filter(|port| *port != BROWSER)
    }

    /// tiberius has no getter, and shows the name only in its `Debug` text.
    fn database(config: &Config) -> Option<String> {
        let shown = format!("{config:?}");
        let (_, rest) = shown.split_once(", database: ")?;
        let (name, _) = rest.strip_prefix("Some(\"")?.split_once('"')?;
        (!name.contains('\\')).then(|| name.to_owned())
    }

    async fn connect(config: &Config) -> Result<Connection, Error> {
        let mut connection = quietly(login::log_in(config)).await?;
        // The server's `user options` can turn this on, and then nothing would ever commit.
        Self::batch(&mut connection, "SET IMPLICIT_TRANSACTIONS OFF").await?;
        Ok(connection)
    }

    async fn batch(connection: &mut Connection, sql: &str) -> Result<TextRows, Error> {
        let (rows, ending) = listen(query::batch(connection, sql)).await;
        let rows = ending.confirm(rows.map_err(Error::from), connection).await?;
        rows.into_iter().map(|row: Row| row.into_iter().map(as_text).collect()).collect()
    }

    async fn close(connection: Connection) {
        quietly(connection.close()).await.ok();
    }
}

fn as_text(value: ColumnData<'_>) -> Result<Option<String>, Error> {
    Ok(match value {
        ColumnData::String(text) => text.map(Into::into),
        ColumnData::U8(number) => number.map(|number| number.to_string()),
        ColumnData::I16(number) => number.map(|number| number.to_string()),
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        _ => return Err(Error::driver("a column is neither text nor an integer")),
    })
}
