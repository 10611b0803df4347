//! All that we say to a server on our own behalf, and how we read its answers.
//!
//! An [`Engine`] is made at login, where it finds out its flavour: behind a pooler, Galera,
//! CockroachDB and so on. Nothing above this module names a database.

mod ledger;
mod mssql;
mod mysql;
mod postgres;
mod sessions;
mod sqlite;
mod transactions;

use std::sync::Arc;

use futures::future::BoxFuture;

pub(crate) use ledger::{KEY_FORMAT, LedgerSql, LedgerTable};
pub(crate) use sessions::{
    Action, Activity, Cleaned, Cleaning, Residue, SessionId, Sessions, Target,
};
pub use transactions::Isolation;
pub(crate) use transactions::{Begin, Begun, Fate, Mode, TransactionId, Transactions};

use crate::dialect::Dialect;
use crate::failure::{Effect, Error, Reason};

/// The rows of one of our own statements, each value as text. `None` is NULL.
pub type TextRows = Vec<Vec<Option<String>>>;

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// A connection, as an engine uses it.
pub(crate) trait Ask: Send {
    fn ask<'a>(&'a mut self, sql: &'a str) -> Answer<'a, TextRows>;

    /// Runs `sql` as a named prepared statement, which is then closed. `None` if the driver cannot.
    fn ask_prepared<'a>(&'a mut self, sql: &'a str) -> Answer<'a, Option<TextRows>>;
}

pub(crate) trait Engine: Transactions + Sessions + Send + Sync {
    fn server(&self) -> &Server;

    /// Corrects the code tables for this flavour.
    fn refine(&self, error: Error) -> Error {
        error
    }
}

/// What was found out at login.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Server {
    pub pooler: Option<Pooler>,
    pub is_standby: bool,
    pub is_read_only: bool,
    /// It runs in this process, so it cannot go silent.
    pub is_embedded: bool,
    /// It has no read-only transactions, so only plain reads may be sent in one.
    pub lacks_read_only: bool,
    /// A ledger row and the work beside it may not commit together.
    pub lacks_atomic_commit: bool,
    /// It is one of a cluster, which holds all work up for seconds when it loses a member.
    pub can_stall: bool,
    pub has_transaction_ids: bool,
    /// A query fixes the snapshot for good, so what we add to BEGIN must suit the first statement.
    pub defers_begin: bool,
    /// It looks for a deadlock only after a long wait, and lets any role shorten lock waits.
    pub finds_deadlocks_slowly: bool,
}

impl Server {
    const PLAIN: Self = Self {
        pooler: None,
        is_standby: false,
        is_read_only: false,
        is_embedded: false,
        lacks_read_only: false,
        lacks_atomic_commit: false,
        can_stall: false,
        has_transaction_ids: false,
        defers_begin: false,
        finds_deadlocks_slowly: false,
    };
}

/// A proxy that may give each transaction another session of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pooler {
    pub tracks_prepared_statements: bool,
}

/// What the driver does at login.
#[derive(Clone, Copy)]
pub(crate) struct Login<'a> {
    /// The schemas that the connection string names.
    pub search_path: &'a [String],
    pub dialect: Dialect,
    /// The settings in its start-up packet.
    pub startup_settings: &'static [&'static str],
    pub logs_notices: bool,
    /// False for a connection of the user's pool, whose session is theirs.
    pub may_set_up: bool,
}

pub(crate) type Identified = (Arc<dyn Engine>, Option<SessionId>);

/// Finds out what the server is, and sets the session up.
pub(crate) async fn identify(session: &mut dyn Ask, login: Login<'_>) -> Result<Identified, Error> {
    match login.dialect {
        Dialect::Postgres => postgres::identify(session, login).await,
        Dialect::MySql => mysql::identify(session, login).await,
        Dialect::Sqlite | Dialect::MsSql => Ok((assumed(login.dialect), None)),
    }
}

/// The engine to use until [`identify`] has run.
pub(crate) fn assumed(dialect: Dialect) -> Arc<dyn Engine> {
    match dialect {
        Dialect::Postgres => Arc::new(postgres::Postgres::default()),
        Dialect::MySql => Arc::new(mysql::MySql::default()),
        Dialect::Sqlite => Arc::new(sqlite::Sqlite),
        Dialect::MsSql => Arc::new(mssql::MsSql::default()),
    }
}

pub(crate) fn ledger(dialect: Dialect) -> &'static dyn LedgerSql {
    match dialect {
        Dialect::Postgres => &postgres::Ledger,
        Dialect::MySql => &mysql::Ledger,
        Dialect::Sqlite => &sqlite::Sqlite,
        Dialect::MsSql => &mssql::Ledger,
    }
}

/// The value at `column` of the first row.
pub(crate) fn value(rows: &TextRows, column: usize) -> Option<&str> {
    rows.first()?.get(column)?.as_deref()
}

/// `None` if the server rejected the statement and the session lives.
fn unless_rejected<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error)
            if (error.failure().reason, error.failure().effect)
                == (Reason::Other, Effect::Undone) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}
