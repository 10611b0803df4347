//! The layers on a real database, behind two axum routes with rules and timeouts of their own.
//!
//! Both routes run into a row that a rival has locked. `/restock` sends one statement, which is
//! retried. `/checkout` sends it inside a transaction, where nothing is retried.
//!
//! `DATABASE_URL` names a scratch PostgreSQL, MySQL or SQLite database. Without it a temporary
//! SQLite file is used.
//!
//! ```sh
//! cargo run --example two_routes --features axum,sqlx-postgres,sqlx-mysql,sqlx-sqlite
//! ```

use std::ops::ControlFlow;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::{Router, routing::post};
use sqlx::{MySql, Postgres, Sqlite};
use tokio::sync::mpsc;
use tower::timeout::TimeoutLayer;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_db_retry::{
    ConnectRetryLayer, Connection, Connector, DbService, Error, Reply, RetryLayer, RouteRetryLayer,
    Rules, SqlxDriver, Statement, StatementDriver,
};

type Logins<D> = BoxCloneSyncService<(), Connection<D>, BoxError>;
type Database<D> = BoxCloneSyncService<Statement, Reply<<D as StatementDriver>::Row>, BoxError>;

fn app<D: StatementDriver>(connector: Connector<D>) -> Result<Router, BoxError> {
    let logins = ServiceBuilder::new()
        .layer(ConnectRetryLayer::new("+53300,1040".parse()?)) // too many connections
        .timeout(Duration::from_secs(2))
        .service(connector);
    let pool = with_layers(DbService::pool(logins.clone()));

    let patient = RouteRetryLayer::new("deadlock,lock_timeout:8,20ms*2:update".parse()?)
        .attempt_layer(TimeoutLayer::new(Duration::from_secs(10)));
    let hurried = RouteRetryLayer::new("deadlock,lock_timeout:2,5ms".parse()?)
        .query_timeout(Duration::from_secs(5));
    Ok(Router::new()
        .route("/restock", post(restock::<D>).layer(patient).with_state(pool))
        .route("/checkout", post(checkout::<D>).layer(hurried).with_state(Logins::new(logins))))
}

fn with_layers<D: StatementDriver>(database: DbService<D>) -> Database<D> {
    let service = ServiceBuilder::new()
        .timeout(Duration::from_secs(30))
        // A route's rules take the place of these, and the predicate holds for every route.
        .layer(RetryLayer::new(Rules::default()).authorized_sql(|sql| !sql.contains("audit_log")))
        .buffer(64)
        .rate_limit(500, Duration::from_secs(1))
        .service(database);
    BoxCloneSyncService::new(service)
}

async fn restock<D: StatementDriver>(State(pool): State<Database<D>>) -> Result<(), Error> {
    pool.oneshot(Statement::new(D::DIALECT, "update example_stock set n = n + 10")).await?;
    Ok(())
}

/// A session is one connection, so each request has its own. Dropping it rolls back what is open.
/// The route cannot tell what became of a transaction that is sent as statements, so an error
/// after BEGIN says "unknown". `Db::transaction` can tell, and reruns the whole on a conflict.
async fn checkout<D: StatementDriver>(State(logins): State<Logins<D>>) -> Result<(), Error> {
    let session = with_layers(DbService::session(logins));
    for sql in ["begin", "update example_stock set n = n - 1", "commit"] {
        session.clone().oneshot(Statement::new(D::DIALECT, sql)).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let temporary = || format!("sqlite:{}?mode=rwc", scratch.path().join("stock.db").display());
    let url = std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
    let url = url.unwrap_or_else(temporary);
    match url.split(':').next().unwrap_or_default() {
        "postgres" | "postgresql" => check::<Postgres>(&url, "set lock_timeout = 100").await,
        "mysql" | "mariadb" => check::<MySql>(&url, "set innodb_lock_wait_timeout = 1").await,
        "sqlite" => check::<Sqlite>(&url, "pragma busy_timeout = 100").await,
        _ => Err("DATABASE_URL must start with postgres://, mysql:// or sqlite:".into()),
    }
}

/// `shorten_lock_waits` makes the server report the conflict soon.
async fn check<D>(url: &str, shorten_lock_waits: &'static str) -> Result<(), BoxError>
where
    D: StatementDriver + SqlxDriver,
    for<'c> &'c mut <D as sqlx::Database>::Connection: sqlx::Executor<'c, Database = D>,
{
    let connector = Connector::<D>::new(url)?.after_connect(move |connection| {
        Box::pin(async move {
            sqlx::raw_sql(shorten_lock_waits).execute(connection).await?;
            Ok(())
        })
    });
    let (retried, mut retries) = mpsc::unbounded_channel();
    let app = app(connector)?.layer(RouteRetryLayer::default().on_retry(move |event| {
        retried.send(event.failure).ok();
        ControlFlow::Continue(())
    }));
    let post = async |path| -> Result<StatusCode, BoxError> {
        let response = app.clone().oneshot(Request::post(path).body(Body::empty())?).await?;
        let (status, body) = (response.status(), to_bytes(response.into_body(), 1024).await?);
        println!("POST {path}: {status} {}", String::from_utf8_lossy(&body));
        Ok(status)
    };

    let rival = DbService::session(Connector::<D>::new(url)?);
    let rival = |sql| rival.clone().oneshot(Statement::new(D::DIALECT, sql));
    rival("drop table if exists example_stock").await?;
    rival("create table example_stock (n int not null)").await?;
    rival("insert into example_stock values (0)").await?;
    rival("begin").await?;
    rival("update example_stock set n = n + 100").await?;

    println!("Inside a transaction, the route's rule matches the conflict and is overruled:");
    assert!(post("/checkout").await?.is_server_error());
    assert!(retries.is_empty());

    println!("Outside one, the statement is retried until the rival has committed:");
    let restocking = post("/restock");
    tokio::pin!(restocking);
    tokio::select! {
        status = &mut restocking => panic!("answered {status:?} with no retry"),
        Some(failure) = retries.recv() => println!("  retrying after: {failure}"),
    }
    rival("commit").await?;
    assert_eq!(restocking.await?, StatusCode::OK);

    println!("With the rival gone, the transaction commits:");
    assert_eq!(post("/checkout").await?, StatusCode::OK);

    let stock = rival("select n from example_stock where n = 100 + 10 - 1").await?;
    rival("drop table example_stock").await?;
    assert_eq!(stock.rows.len(), 1, "each write that was answered OK is stored once");
    Ok(())
}
