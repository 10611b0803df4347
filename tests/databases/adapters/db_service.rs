//! `RetryLayer` over `DbService`: the suite's statement cases, and what only a session can do.

use std::ops::ControlFlow;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use sqlx::{MySql, Postgres, Row, Sqlite};
use tokio::sync::watch;
use tower::timeout::TimeoutLayer;
use tower::util::BoxCloneService;
use tower::{ServiceBuilder, ServiceExt};
use tower_db_retry::{
    ConnectRetryLayer, Connector, DbService, Driver, Error, Failure, IdempotencyKey, RetryLayer,
    Scoped, Settings, Statement, StatementDriver, Stats, TokioPostgres, TxOptions,
};

use crate::conformance::suite;
use crate::harness::facade::{Adapter, AnyDb, Body, Method, Reply};
use crate::harness::*;

mod session;

trait Numbers: StatementDriver + Adapter {
    fn number(row: &<Self as StatementDriver>::Row) -> i64;
}

macro_rules! numbers {
    ($($driver:ident),+) => {$(
        impl Numbers for $driver {
            fn number(row: &<Self as StatementDriver>::Row) -> i64 {
                row.get(0)
            }
        }
    )+};
}

numbers!(Postgres, MySql, Sqlite, TokioPostgres);

struct Stack<D: Numbers> {
    service: BoxCloneService<Statement, tower_db_retry::Reply<<D as StatementDriver>::Row>, Error>,
    pool: DbService<D>,
    declare: fn(Statement) -> Statement,
}

impl<D: Numbers> Stack<D> {
    fn new(url: &str, setup: Setup, retries: watch::Sender<Vec<Failure>>) -> Result<Self> {
        let written = Settings::from_connection_string(url).unwrap();
        let mut connector = Connector::<D>::new(url)?;
        if let Some(sql) = setup.session_sql {
            connector = connector.after_connect(move |connection| {
                let sql = sql.clone();
                Box::pin(async move { Ok(<D as Driver>::batch(connection, &sql).await.map(drop)?) })
            });
        }
        let logins = ConnectRetryLayer::new(written.connect_rules().clone());
        let mut pool = DbService::pool(ServiceBuilder::new().layer(logins).service(connector))
            .max_connections(setup.max_connections.unwrap_or(16));
        let retry = RetryLayer::new(setup.rules.parse().unwrap()).on_retry(move |event| {
            retries.send_modify(|retries| retries.push(event.failure));
            ControlFlow::Continue(())
        });
        if let Some(limit) = setup.query_timeout.or(written.query_timeout()) {
            pool = pool.query_timeout(limit);
        }
        let service = ServiceBuilder::new()
            .layer(retry)
            .map_err(Error::from)
            .layer(TimeoutLayer::new(setup.attempt_timeout.unwrap_or(millis(100_000))))
            .service(pool.clone());
        Ok(Self { service: BoxCloneService::new(service), pool, declare: |statement| statement })
    }
}

impl<D: Numbers> AnyDb for Stack<D> {
    fn send<'a>(&'a self, method: Method, sql: &'a str) -> Reply<'a, Vec<i64>> {
        let statement = (self.declare)(Statement::new(D::DIALECT, sql.to_owned()));
        let kept = match method {
            Method::Execute | Method::Script => 0,
            Method::First => 1,
            Method::All => usize::MAX,
        };
        Box::pin(async move {
            let reply = self.service.clone().oneshot(statement).await?;
            Ok(reply.rows.iter().take(kept).map(D::number).collect())
        })
    }

    fn declared(&self, idempotent: bool) -> Rc<dyn AnyDb> {
        let declare = if idempotent { Statement::idempotent } else { Statement::atomic };
        Rc::new(Self { service: self.service.clone(), pool: self.pool.clone(), declare })
    }

    fn stats(&self) -> Stats {
        self.pool.stats()
    }

    fn run<'a>(
        &'a self,
        _: TxOptions,
        _: &'a dyn Body,
        _: Option<&'a dyn Body<Option<i64>>>,
    ) -> Reply<'a, i64> {
        only_db()
    }

    fn once<'a>(
        &'a self,
        _: TxOptions,
        _: IdempotencyKey<Scoped>,
        _: i64,
        _: &'a dyn Body,
    ) -> Reply<'a, (i64, bool)> {
        only_db()
    }

    fn with_setting(&self, _: &str, _: &str) -> Rc<dyn AnyDb> {
        only_db()
    }

    fn create_ledger(&self) -> Reply<'_, ()> {
        only_db()
    }

    fn prune_ledger(&self) -> Reply<'_, u64> {
        only_db()
    }

    fn close(&self) -> LocalBoxFuture<'_, bool> {
        only_db()
    }
}

fn only_db() -> ! {
    panic!("this case needs a Db, and cannot run through a DbService")
}

fn of<D: Numbers>() -> Backend
where
    Error: From<<D as Driver>::Error>,
{
    let mut backend = Backend::of::<D>();
    backend.open = |url, setup, retries| {
        Box::pin(async move {
            let stack = Stack::<D>::new(&url, setup, retries)?;
            stack.send(Method::Execute, "select 1").await?;
            Ok(Rc::new(stack) as _)
        })
    };
    backend
}

suite!(
    postgres,
    of::<Postgres>(),
    needs_server,
    [statements, server_statements, postgres_statements]
);
suite!(
    pgbouncer,
    of::<Postgres>().through(Path::PgBouncer),
    needs_server,
    [statements, server_statements]
);
suite!(mysql, of::<MySql>(), needs_server, [statements, server_statements]);
suite!(sqlite, of::<Sqlite>(), embedded, [statements, sqlite_statements]);
suite!(
    tokio_postgres,
    of::<TokioPostgres>(),
    needs_server,
    [statements, server_statements, postgres_statements]
);
