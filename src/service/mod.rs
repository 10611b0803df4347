//! A database as tower services: one that logs in, and one that runs a statement.

mod breaker;
mod connection;
mod connector;
mod db_service;
mod driver;
mod host;
mod monitor;
mod pool;
mod queue;
mod session;
mod statement;

pub use breaker::{Availability, Breaker, BreakerLayer};
pub use connection::Connection;
pub(crate) use connection::{Borrowed, CommitError};
pub use connector::Connector;
pub(crate) use connector::{Parsed, connection_options};
pub use db_service::DbService;
pub use driver::{Driver, Operation, Preparation, Reply, StatementDriver};
pub(crate) use host::{Hooks, Host};
#[cfg(feature = "sqlx")]
pub(crate) use pool::ForeignPool;
pub use pool::Stats;
pub(crate) use pool::{Lease, Limits, LoginRequest, Logins, Pool, Source, pool_options};
pub(crate) use queue::Queue;
pub(crate) use statement::{Lone, summarize};
