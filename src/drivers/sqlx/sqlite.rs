use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{ConnectOptions, Executor, Sqlite};
use tokio::sync::Mutex;

use super::{SqlxDriver, connect_quietly, shared_driver_items};
use crate::db::Db;
use crate::dialect::Dialect;
use crate::failure::Error;
use crate::service::Driver;

/// A [`Db`] on SQLite, through sqlx. `sqlite::memory:` is one database, which lasts as long as the `Db`.
pub type SqliteDb = Db<Sqlite>;

/// How a [`SqliteDb`] connects. It is made from sqlx's options with `into`.
pub struct SqliteOptions {
    options: SqliteConnectOptions,
    /// An in-memory database ends with its last connection, so one is kept aside.
    keeper: Option<Mutex<Option<SqliteConnection>>>,
}

impl From<SqliteConnectOptions> for SqliteOptions {
    fn from(options: SqliteConnectOptions) -> Self {
        static DATABASES: AtomicU64 = AtomicU64::new(0);

        // The flag has no getter, and the URL cannot be built for every file name.
        let flags = options.clone().filename("name").to_url_lossy();
        let name = options.get_filename().to_string_lossy();
        let name = if matches!(name.trim_start_matches("file:"), ":memory:" | "") {
            format!("unnamed-{}", DATABASES.fetch_add(1, Relaxed))
        } else if flags.query_pairs().any(|(key, value)| key == "mode" && value == "memory") {
            name.trim_start_matches("file:").to_owned()
        } else {
            return Self { options, keeper: None };
        };
        // Unlike a shared cache, `memdb` locks as a file does, so its waits have a limit.
        let options = options.filename(format!("/tower-db-retry-{name}")).vfs("memdb");
        let options = options.in_memory(false).shared_cache(false).create_if_missing(true);
        Self { options, keeper: Some(Mutex::default()) }
    }
}

impl Driver for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;
    type Options = SqliteOptions;

    shared_driver_items!();

    fn address(_: &SqliteOptions) -> Option<String> {
        None
    }

    fn database(SqliteOptions { options, keeper }: &SqliteOptions) -> Option<String> {
        // The name that we make up for a database in memory is new each time.
        let file = || options.get_filename().display().to_string();
        Some(if keeper.is_some() { ":memory:".to_owned() } else { file() })
    }

    async fn interrupter(
        connection: &mut SqliteConnection,
    ) -> Result<Option<Arc<AtomicBool>>, Error> {
        const STEPS_BETWEEN_CHECKS: i32 = 1000;
        let flag = Arc::new(AtomicBool::new(false));
        let is_set = flag.clone();
        connection
            .lock_handle()
            .await?
            .set_progress_handler(STEPS_BETWEEN_CHECKS, move || !is_set.load(Relaxed));
        Ok(Some(flag))
    }

    async fn connect(
        SqliteOptions { options, keeper }: &SqliteOptions,
    ) -> Result<SqliteConnection, Error> {
        if let Some(keeper) = keeper {
            let mut keeper = keeper.lock().await;
            if keeper.is_none() {
                *keeper = Some(connect_quietly(options).await?);
            }
        }
        connect_quietly(options).await
    }
}

impl SqlxDriver for Sqlite {
    fn executor(connection: &mut SqliteConnection) -> impl Executor<'_, Database = Self> {
        connection
    }
}
