use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{Executor, MySql};

use super::{SqlxDriver, connect_quietly, shared_driver_items};
use crate::db::Db;
use crate::dialect::Dialect;
use crate::failure::Error;
use crate::service::Driver;

/// A [`Db`] on MySQL or MariaDB, through sqlx.
pub type MySqlDb = Db<MySql>;

impl Driver for MySql {
    const DIALECT: Dialect = Dialect::MySql;
    type Options = MySqlConnectOptions;

    shared_driver_items!();

    fn address(options: &MySqlConnectOptions) -> Option<String> {
        Some(options.get_host().to_owned())
    }

    fn port(options: &MySqlConnectOptions) -> Option<u16> {
        Some(options.get_port())
    }

    fn database(options: &MySqlConnectOptions) -> Option<String> {
        options.get_database().map(str::to_owned)
    }

    async fn connect(options: &MySqlConnectOptions) -> Result<MySqlConnection, Error> {
        connect_quietly(options).await
    }
}

impl SqlxDriver for MySql {
    fn executor(connection: &mut MySqlConnection) -> impl Executor<'_, Database = Self> {
        connection
    }
}
