//! The table, the statements and the two pools, for each database.

use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Executor, MySql, Pool, Postgres, SqlSafeStr, Sqlite};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tower_db_retry::{Db, DbBuilder, SqlxDriver, TxOptions};

pub const ROWS: u64 = 10_000;

pub trait Database: SqlxDriver {
    const BEGIN_SERIALIZABLE: &'static str;

    fn url() -> String;
    fn balance<'e>(
        on: impl Executor<'e, Database = Self> + 'e,
        id: u64,
    ) -> BoxFuture<'e, sqlx::Result<i64>>;
    fn add<'e>(
        on: impl Executor<'e, Database = Self> + 'e,
        id: u64,
        amount: i64,
    ) -> BoxFuture<'e, sqlx::Result<()>>;
    /// Runs a statement that takes one number, and keeps it prepared or not.
    #[cfg(feature = "tokio-postgres")]
    fn run<'e>(
        on: impl Executor<'e, Database = Self> + 'e,
        sql: &'static str,
        value: i64,
        is_kept: bool,
    ) -> BoxFuture<'e, sqlx::Result<()>>;
    /// Runs plain text, in one round trip.
    fn send<'e>(
        on: impl Executor<'e, Database = Self> + 'e,
        sql: impl SqlSafeStr,
    ) -> BoxFuture<'e, sqlx::Result<()>>;
    fn number<'e>(
        on: impl Executor<'e, Database = Self> + 'e,
        sql: &'static str,
    ) -> BoxFuture<'e, sqlx::Result<i64>>;
    fn on_pool(pool: &Pool<Self>) -> impl Executor<'_, Database = Self>;
}

macro_rules! database {
    ($name:ident, $url:expr, $begin:literal, $first:literal, $second:literal) => {
        impl Database for $name {
            const BEGIN_SERIALIZABLE: &'static str = $begin;

            fn url() -> String {
                $url
            }

            fn balance<'e>(
                on: impl Executor<'e, Database = Self> + 'e,
                id: u64,
            ) -> BoxFuture<'e, sqlx::Result<i64>> {
                let select = sqlx::query_scalar(concat!(
                    "select balance from bench_accounts where id = ",
                    $first
                ));
                select.bind(id as i64).fetch_one(on).boxed()
            }

            fn add<'e>(
                on: impl Executor<'e, Database = Self> + 'e,
                id: u64,
                amount: i64,
            ) -> BoxFuture<'e, sqlx::Result<()>> {
                let update = concat!(
                    "update bench_accounts set balance = balance + ",
                    $first,
                    " where id = ",
                    $second
                );
                sqlx::query(update)
                    .bind(amount)
                    .bind(id as i64)
                    .execute(on)
                    .map(|result| result.map(drop))
                    .boxed()
            }

            #[cfg(feature = "tokio-postgres")]
            fn run<'e>(
                on: impl Executor<'e, Database = Self> + 'e,
                sql: &'static str,
                value: i64,
                is_kept: bool,
            ) -> BoxFuture<'e, sqlx::Result<()>> {
                let query = sqlx::query(sql).bind(value).persistent(is_kept);
                query.fetch_all(on).map(|result| result.map(drop)).boxed()
            }

            fn send<'e>(
                on: impl Executor<'e, Database = Self> + 'e,
                sql: impl SqlSafeStr,
            ) -> BoxFuture<'e, sqlx::Result<()>> {
                on.execute(sql.into_sql_str()).map(|result| result.map(drop)).boxed()
            }

            fn number<'e>(
                on: impl Executor<'e, Database = Self> + 'e,
                sql: &'static str,
            ) -> BoxFuture<'e, sqlx::Result<i64>> {
                sqlx::query_scalar(sql).fetch_one(on).boxed()
            }

            fn on_pool(pool: &Pool<Self>) -> impl Executor<'_, Database = Self> {
                pool
            }
        }
    };
}

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/bench"))
}

static SQLITE_FILE: LazyLock<String> =
    LazyLock::new(|| format!("sqlite:{}/bench.db?mode=rwc", server("TEST_SERVERS_DIR")));

database!(Postgres, server("POSTGRES_URL"), "begin isolation level serializable", "$1", "$2");
database!(
    MySql,
    server("MYSQL_URL"),
    "set transaction isolation level serializable; start transaction",
    "?",
    "?"
);
database!(Sqlite, SQLITE_FILE.clone(), "begin", "?", "?");

pub async fn script<DB: Database>(sql: &str) {
    let db = Db::<DB>::connect(&DB::url()).await.unwrap();
    db.execute(AssertSqlSafe(sql)).await.unwrap();
    db.close().await;
}

/// The same table each time, with no dead rows from the work before.
pub async fn reset<DB: Database>() {
    let rows: Vec<String> = (0..ROWS).map(|id| format!("({id}, 0)")).collect();
    let (before, after) = match DB::DIALECT {
        tower_db_retry::Dialect::Sqlite => ("pragma journal_mode = wal;", ""),
        tower_db_retry::Dialect::Postgres => ("", "analyze bench_accounts"),
        _ => ("", ""),
    };
    script::<DB>(&format!(
        "{before} drop table if exists bench_accounts; create table bench_accounts (id bigint primary key, balance bigint); \
         insert into bench_accounts values {}; {after}",
        rows.join(", ")
    ))
    .await;
}

/// Ends the PostgreSQL sessions that a cut turn has left holding or awaiting its rows.
pub async fn end_locking_sessions<DB: Database>() {
    script::<DB>(
        "select pg_terminate_backend(pid) from pg_stat_activity \
         where usename = current_user and datname = current_database() \
         and pid in (select pid from pg_locks where relation = 'bench_accounts'::regclass)",
    )
    .await;
}

/// Ours, with every connection open and its read prepared.
pub async fn db<DB: Database>(builder: DbBuilder<DB>, url: &str, size: usize) -> Db<DB> {
    let db = builder.max_connections(size as u32).connect(url).await.unwrap();
    let all_open = Arc::new(Barrier::new(size));
    let warm = |_| {
        let (db, all_open) = (db.clone(), all_open.clone());
        async move {
            db.transaction_with(TxOptions::default().read_only(), async |tx| {
                all_open.wait().await;
                DB::balance(tx, 0).await
            })
            .await
            .unwrap()
        }
    };
    (0..size).map(warm).collect::<JoinSet<_>>().join_all().await;
    db
}

/// sqlx's, likewise.
pub async fn pool<DB: Database>(options: PoolOptions<DB>, url: &str, size: usize) -> Pool<DB> {
    let pool = options.max_connections(size as u32).connect(url).await.unwrap();
    let mut held = Vec::new();
    for _ in 0..size {
        let mut connection = pool.acquire().await.unwrap();
        DB::balance(DB::executor(&mut connection), 0).await.unwrap();
        held.push(connection);
    }
    pool
}
