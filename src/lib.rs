//! Tower middleware that retries database work and never applies a write twice.
//!
//! | To | Start with |
//! |---|---|
//! | use a database as a tower service | [`Connector`], [`DbService`] |
//! | retry the statements of any tower service | [`RetryLayer`], [`Rules`], [`Statement`] |
//! | retry a connector's logins | [`ConnectRetryLayer`], [`ConnectRules`] |
//! | use sqlx, tokio-postgres, SeaORM or tiberius | [`Db`], [`Db::transaction`] |
//! | run work once for each key | [`Db::idempotent`], [`Ledger`] |
//! | set rules for an axum route | [`RouteRetryLayer`] |
//! | learn what became of a failed call | [`Error`], [`Outcome`], [`Stop`] |
//! | test against a failing network | [`testing::FaultProxy`] |
//!
//! ```
//! # #[cfg(feature = "sqlx-postgres")] {
//! use tower_db_retry::{PgDb, TxOptions};
//!
//! async fn double_the_stock(db: &PgDb) -> sqlx::Result<i64> {
//!     // Reruns whole after a conflict or an outage, and commits once.
//!     db.transaction_with(TxOptions::serializable(), async |tx| {
//!         let n: i64 = sqlx::query_scalar("select n from stock").fetch_one(&mut *tx).await?;
//!         sqlx::query("update stock set n = $1").bind(n * 2).execute(tx).await?;
//!         Ok(n * 2)
//!     })
//!     .await
//! }
//! # }
//! ```
//!
//! # Promises
//!
//! 1. No rule repeats work that may have been applied. Only your own word that it is idempotent does.
//! 2. A statement in an open transaction runs once. The whole transaction is what reruns.
//! 3. `Ok` means committed. An error says "not applied" or "outcome unknown".
//! 4. Every retry and every wait of ours is bounded, and stacked layers do not multiply attempts.
//! 5. By default no password, bound value or SQL text reaches a log, span, metric or HTTP body.
//!
//! The default features pull in no driver. The manual is in the package's `docs` folder.
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(feature = "full"),
    allow(dead_code, reason = "the full build finds what is really unused")
)]
#![cfg_attr(not(feature = "full"), allow(rustdoc::broken_intra_doc_links))]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod attempt;
#[cfg(feature = "axum")]
mod axum;
mod backoff;
mod budget;
mod config;
#[cfg(feature = "db")]
mod connection_string;
mod context;
#[cfg(feature = "db")]
mod db;
mod dialect;
mod drivers;
#[cfg(feature = "db")]
mod engine;
mod failure;
#[cfg(feature = "db")]
mod hosts;
mod layer;
mod lock;
mod policy;
mod request;
mod rules;
mod scope;
#[cfg(feature = "db")]
mod service;
pub mod sql;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use backoff::Backoff;
pub use budget::RetryBudget;
pub use config::RetryEvent;
pub use dialect::Dialect;
pub use failure::{Classify, Code, Effect, Error, ErrorKind, Failure, Outcome, Reason, Stop};
pub use layer::{ConnectRetry, ConnectRetryLayer, ResponseFuture, Retry, RetryLayer};
pub use policy::{ConnectPolicy, RetryPolicy};
pub use request::{Request, Statement, Value};
pub use rules::{ConfigError, ConnectRules, LiveSettings, Rule, Rules, Settings, sqlclient};
pub use scope::TransactionScope;

#[cfg(all(feature = "axum", feature = "ledger"))]
pub use self::axum::StoredResponse;
#[cfg(feature = "axum")]
pub use self::axum::{RequestSettings, RouteRetry, RouteRetryLayer};
#[cfg(feature = "ledger")]
pub use db::{IdempotencyKey, Idempotent, IntoIdempotencyKey, Ledger, Scoped, Unscoped};
#[cfg(feature = "sea-orm")]
pub use drivers::sea_orm::{SeaOrm, SeaOrmDatabase, SeaOrmDb};
#[cfg(feature = "sqlx-mysql")]
pub use drivers::sqlx::MySqlDb;
#[cfg(feature = "sqlx-postgres")]
pub use drivers::sqlx::PgDb;
#[cfg(feature = "sqlx")]
pub use drivers::sqlx::SqlxDriver;
#[cfg(feature = "sqlx-sqlite")]
pub use drivers::sqlx::{SqliteDb, SqliteOptions};
#[cfg(feature = "tiberius")]
pub use drivers::tiberius::{MsSql, MsSqlDb};
#[cfg(feature = "tokio-postgres")]
pub use drivers::tokio_postgres::{
    TokioPostgres, TokioPostgresConnection, TokioPostgresDb, TokioPostgresOptions,
};
#[cfg(feature = "db")]
pub use {
    attempt::{Attempt, AttemptService},
    db::{Db, DbBuilder, RawConnection, Rerunnable, Tx, TxOptions},
    engine::{Isolation, TextRows},
    service::{
        Availability, Breaker, BreakerLayer, Connection, Connector, DbService, Driver, Operation,
        Preparation, Reply, StatementDriver, Stats,
    },
};

/// Compiles the snippets in the README and the manual.
#[cfg(all(doctest, feature = "full"))]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)+) => { $(#[doc = include_str!($path)] mod $name {})+ };
    }
    pages! {
        readme = "../README.md",
        axum = "../docs/axum.md",
        deployments = "../docs/deployments.md",
        drivers = "../docs/drivers.md",
        exactly_once = "../docs/exactly-once.md",
        guide = "../docs/guide.md",
        jdbc_and_sqlclient = "../docs/jdbc-and-sqlclient.md",
        rules = "../docs/rules.md",
        stacking = "../docs/stacking.md",
        transactions = "../docs/transactions.md",
        what_is_retried = "../docs/what-is-retried.md",
    }
}
