use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{Executor, Postgres};

use super::{SqlxDriver, connect_quietly, shared_driver_items};
use crate::{Db, Dialect, Driver, Effect, Error};

/// A [`Db`] on PostgreSQL, through sqlx.
pub type PgDb = Db<Postgres>;

impl Driver for Postgres {
    const DIALECT: Dialect = Dialect::Postgres;
    type Options = PgConnectOptions;

    shared_driver_items!();

    fn address(options: &PgConnectOptions) -> Option<String> {
        Some(options.get_host().to_owned())
    }

    async fn connect(options: &PgConnectOptions) -> Result<PgConnection, Error> {
        let mut connection = connect_quietly(options).await?;
        // sqlx logs each notice and warning, and a trigger's can hold values.
        match Self::batch(&mut connection, "SET client_min_messages = error").await {
            // An engine that only speaks PostgreSQL's protocol may lack the setting.
            Err(error) if error.failure().effect != Effect::Undone => Err(error),
            _ => Ok(connection),
        }
    }
}

impl SqlxDriver for Postgres {
    fn executor(connection: &mut PgConnection) -> impl Executor<'_, Database = Self> {
        connection
    }
}
