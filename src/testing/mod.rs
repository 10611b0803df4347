//! A proxy that breaks database connections at the moment you choose.
//!
//! The faults that duplicate writes are rare and short: a COMMIT whose reply is lost, or that
//! reaches the server after the client gave up. Stopping a server at random almost never hits
//! them. [`FaultProxy`] sits between your service and a real PostgreSQL or MySQL server, reads the
//! statements that pass, and applies a [`Fault`] to the one that a [`Trigger`] picks.
//!
//! ```no_run
//! use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
//!
//! # async fn place_order(_url: &str) {}
//! # async fn test() -> std::io::Result<()> {
//! let proxy = FaultProxy::start("postgres://app:secret@localhost/shop").await?;
//! let lost = proxy.inject(Trigger::commit(), Fault::LoseReply);
//!
//! place_order(proxy.url()).await;
//!
//! assert_eq!(lost.count(), 1);
//! assert_eq!(proxy.seen(Trigger::sql("insert into orders")), 1);
//! # Ok(())
//! # }
//! ```
//!
//! # What the proxy sees
//!
//! Triggers and faults apply to a *request*: one text, which may hold several statements, or one
//! execution of a prepared statement, which is known by the SQL it was prepared with. On PostgreSQL,
//! executions that share one `Sync` are one request. Bound values are not read, nor is the SQL
//! behind `CALL` or `EXECUTE`.
//!
//! The proxy declines TLS and compression. A client that prefers them goes on without; one that
//! requires TLS cannot connect.

mod address;
mod fault;
mod injection;
mod listener;
mod proxy;
mod script;
mod session;
mod silence;
mod statement;
mod tally;
mod trigger;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fault::Fault;
pub use injection::Injection;
pub use proxy::FaultProxy;
pub use trigger::Trigger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Postgres,
    MySql,
}

/// Ignores poisoning, so that a test that has already panicked can still drop its proxy.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
