mod entities;

use std::rc::Rc;

use sea_orm::{ConnectionTrait, DbErr, Statement};
use sqlx::{MySql, Postgres, Sqlite};
use tower_db_retry::{Db, SeaOrm, SeaOrmDatabase, Tx};

use crate::conformance::suite;
use crate::harness::facade::{Adapter, Method};
use crate::harness::{Backend, Path};

async fn send(on: &impl ConnectionTrait, method: Method, sql: &str) -> Result<Vec<i64>, DbErr> {
    let statement = Statement::from_string(on.get_database_backend(), sql);
    let rows = match method {
        Method::Execute => on.execute_raw(statement).await.map(|_| vec![])?,
        Method::Script => on.execute_unprepared(sql).await.map(|_| vec![])?,
        Method::All => on.query_all_raw(statement).await?,
        Method::First => Vec::from_iter(on.query_one_raw(statement).await?),
    };
    rows.iter().map(|row| row.try_get_by_index(0)).collect()
}

impl<DB: SeaOrmDatabase> Adapter for SeaOrm<DB> {
    async fn on_db(db: &Db<Self>, method: Method, sql: &str) -> Result<Vec<i64>, DbErr> {
        send(db, method, sql).await
    }

    async fn on_tx(tx: &mut Tx<Self>, method: Method, sql: &str) -> Result<Vec<i64>, DbErr> {
        send(tx, method, sql).await
    }
}

fn of<DB: SeaOrmDatabase>() -> Backend {
    Backend::of::<SeaOrm<DB>>()
}

/// A `Db` over the pool of SeaORM's own connection.
fn over_pool() -> Backend {
    let mut backend = of::<Sqlite>();
    backend.open = |url, setup, retries| {
        Box::pin(async move {
            let mut options = sea_orm::ConnectOptions::new(url);
            options.max_connections(setup.max_connections.unwrap_or(16));
            let pool =
                sea_orm::Database::connect(options).await?.get_sqlite_connection_pool().clone();
            Ok(Rc::new(setup.builder::<SeaOrm<Sqlite>>(retries).build_with_sqlx_pool(pool)?) as _)
        })
    };
    backend
}

suite!(
    postgres,
    of::<Postgres>(),
    needs_server,
    [portable, locking, servers, direct, postgres, sessions]
);
suite!(pgbouncer, of::<Postgres>().through(Path::PgBouncer), needs_server, [portable]);
suite!(mysql, of::<MySql>(), needs_server, [portable, locking, servers, direct, mysql]);
suite!(sqlite, of::<Sqlite>(), embedded, [portable, locking, sqlite]);
suite!(sqlite_pool, over_pool(), embedded, [portable]);
