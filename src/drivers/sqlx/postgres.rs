use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection, Executor, Postgres};

use super::{SqlxDriver, connect_quietly, shared_driver_items};
use crate::db::Db;
use crate::dialect::Dialect;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::service::Driver;

/// A [`Db`] on PostgreSQL, through sqlx.
pub type PgDb = Db<Postgres>;

impl Driver for Postgres {
    const DIALECT: Dialect = Dialect::Postgres;
    const STARTUP_SETTINGS: &'static [&'static str] = &["client_encoding", "DateStyle", "TimeZone"];
    const LOGS_NOTICES: bool = true;
    type Options = PgConnectOptions;

    shared_driver_items!();

    fn address(options: &PgConnectOptions) -> Option<String> {
        Some(options.get_host().to_owned())
    }

    fn port(options: &PgConnectOptions) -> Option<u16> {
        Some(options.get_port())
    }

    fn database(options: &PgConnectOptions) -> Option<String> {
        options.get_database().map(str::to_owned)
    }

    async fn connect(options: &PgConnectOptions) -> Result<PgConnection, Error> {
        connect_quietly(options).await
    }

    async fn batch_prepared(
        connection: &mut PgConnection,
        sql: &str,
    ) -> Result<Option<TextRows>, Error> {
        let values = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut *connection).await?;
        Self::forget_statements(connection).await?;
        Ok(Some(values.into_iter().map(|value| vec![value]).collect()))
    }

    async fn forget_statements(connection: &mut PgConnection) -> Result<(), Error> {
        Ok(connection.clear_cached_statements().await?)
    }
}

impl SqlxDriver for Postgres {
    fn executor(connection: &mut PgConnection) -> impl Executor<'_, Database = Self> {
        connection
    }

    fn cached_statements(connection: &PgConnection) -> usize {
        connection.cached_statements_size()
    }
}
