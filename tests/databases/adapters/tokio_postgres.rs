use std::rc::Rc;

use tokio_postgres::Row;
use tower_db_retry::{Db, Driver, TokioPostgres, TokioPostgresDb, TokioPostgresOptions, Tx};

use crate::conformance::suite;
use crate::harness::facade::{Adapter, Method};
use crate::harness::{Backend, Path, Result};

fn numbers(rows: impl IntoIterator<Item = Row>) -> Result<Vec<i64>> {
    rows.into_iter().map(|row| Ok(row.try_get(0)?)).collect()
}

macro_rules! send {
    ($on:ident, $method:ident, $sql:ident) => {
        match $method {
            Method::Execute => $on.execute($sql, &[]).await.map(|_| vec![]),
            Method::Script => $on.batch_execute($sql).await.map(|()| vec![]),
            Method::All => numbers($on.query($sql, &[]).await?),
            // `query_opt` would reject a second row.
            Method::First => numbers($on.query($sql, &[]).await?.into_iter().take(1)),
        }
    };
}

impl Adapter for TokioPostgres {
    async fn on_db(db: &Db<Self>, method: Method, sql: &str) -> Result<Vec<i64>> {
        send!(db, method, sql)
    }

    async fn on_tx(tx: &mut Tx<Self>, method: Method, sql: &str) -> Result<Vec<i64>> {
        send!(tx, method, sql)
    }
}

fn options(url: &str) -> TokioPostgresOptions {
    TokioPostgres::options(url).unwrap()
}

/// A `Db` that keeps no statement on the server.
fn without_cache() -> Backend {
    let mut backend = Backend::of::<TokioPostgres>();
    backend.open = |url, setup, retries| {
        Box::pin(async move {
            let (lazy, builder) = (setup.lazy, setup.builder::<TokioPostgres>(retries));
            let builder = builder.map_options(|options| options.statement_cache_capacity(0));
            Ok(Rc::new(match lazy {
                true => builder.connect_lazy(&url),
                false => builder.connect(&url).await,
            }?) as _)
        })
    };
    backend
}

async fn one_connection(options: TokioPostgresOptions) -> TokioPostgresDb {
    TokioPostgresDb::builder().max_connections(1).connect_with(options).await.unwrap()
}

/// Makes a test of each case, on a fresh database.
macro_rules! cases {
    ($($case:ident)+) => {
        mod on_postgres {
            $(crate::conformance::suite!(@test needs_server async fn $case() {
                let backend = crate::harness::Backend::of::<tower_db_retry::TokioPostgres>();
                crate::harness::run_case(backend, super::$case).await;
            });)+
        }
    };
}

mod connections;
mod queries;

suite!(
    named,
    Backend::of::<TokioPostgres>(),
    needs_server,
    [portable, locking, servers, direct, postgres, sessions, round_trips, pool]
);
suite!(
    pgbouncer,
    Backend::of::<TokioPostgres>().through(Path::PgBouncer),
    needs_server,
    [portable, locking, servers, sessions]
);
suite!(unnamed, without_cache(), needs_server, [portable, locking, servers, direct, postgres]);
