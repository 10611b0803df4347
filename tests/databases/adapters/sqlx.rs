use std::rc::Rc;

use sqlx::{AssertSqlSafe, Executor, MySql, Postgres, Sqlite};
use tower_db_retry::{Db, Tx};

use crate::conformance::suite;
use crate::harness::facade::{Adapter, Method};
use crate::harness::{Backend, Path};

macro_rules! adapter {
    ($($database:ident),+) => {$(
        const _: () = {
            async fn send(on: impl Executor<'_, Database = $database>, method: Method, sql: &str) -> sqlx::Result<Vec<i64>> {
                let sql = AssertSqlSafe(sql);
                match method {
                    Method::Execute => sqlx::query(sql).execute(on).await.map(|_| vec![]),
                    Method::Script => sqlx::raw_sql(sql).execute(on).await.map(|_| vec![]),
                    Method::All => sqlx::query_scalar(sql).fetch_all(on).await,
                    Method::First => sqlx::query_scalar(sql).fetch_optional(on).await.map(Vec::from_iter),
                }
            }

            impl Adapter for $database {
                async fn on_db(db: &Db<Self>, method: Method, sql: &str) -> sqlx::Result<Vec<i64>> {
                    send(db, method, sql).await
                }

                async fn on_tx(tx: &mut Tx<Self>, method: Method, sql: &str) -> sqlx::Result<Vec<i64>> {
                    send(tx, method, sql).await
                }
            }
        };
    )+};
}

adapter!(Postgres, MySql, Sqlite);

/// A `Db` over the user's own pool.
macro_rules! over_pool {
    ($database:ident) => {{
        let mut backend = Backend::of::<$database>();
        backend.open = |url, setup, retries| {
            Box::pin(async move {
                let size = setup.max_connections.unwrap_or(16);
                let pool = sqlx::pool::PoolOptions::<$database>::new()
                    .max_connections(size)
                    .connect(&url)
                    .await?;
                Ok(Rc::new(setup.builder::<$database>(retries).build_with_pool(pool)?) as _)
            })
        };
        backend
    }};
}

suite!(
    postgres,
    Backend::of::<Postgres>(),
    needs_server,
    [portable, locking, servers, direct, postgres, sessions, round_trips, pool]
);
suite!(
    pgbouncer,
    Backend::of::<Postgres>().through(Path::PgBouncer),
    needs_server,
    [portable, locking, servers, postgres, sessions, pool]
);
suite!(
    mysql,
    Backend::of::<MySql>(),
    needs_server,
    [portable, locking, servers, direct, mysql, sessions, round_trips, pool]
);
suite!(galera, Backend::of::<MySql>().through(Path::Galera), needs_server, [portable, commit]);
suite!(
    galera_node,
    Backend::of::<MySql>().through(Path::GaleraNode),
    needs_server,
    [locking, sessions]
);
suite!(sqlite, Backend::of::<Sqlite>(), embedded, [portable, locking, sqlite]);
suite!(postgres_pool, over_pool!(Postgres), needs_server, [portable]);
suite!(pgbouncer_pool, over_pool!(Postgres).through(Path::PgBouncer), needs_server, [portable]);
suite!(mysql_pool, over_pool!(MySql), needs_server, [portable]);
suite!(sqlite_pool, over_pool!(Sqlite), embedded, [portable]);
