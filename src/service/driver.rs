//! All that `Db` needs from a database driver.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tower::BoxError;

use crate::dialect::Dialect;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::request::Statement;

/// Adapts a driver to [`Db`](crate::Db), which supplies the pool, the retries, the transactions
/// and the commit checks. `docs/drivers.md` shows how to write one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a driver that `Db` can use",
    note = "turn on its feature of tower-db-retry, such as `sqlx-postgres`, or implement `Driver`"
)]
pub trait Driver: Sized + Send + Sync + 'static {
    /// The SQL that its server speaks.
    const DIALECT: Dialect;

    /// PostgreSQL: the settings in its start-up packet. What becomes of them shows a pooler.
    const STARTUP_SETTINGS: &'static [&'static str] = &["client_encoding"];

    /// PostgreSQL: whether it logs the server's notices, which can hold values.
    const LOGS_NOTICES: bool = false;

    /// Whether, after a future is dropped, [`ping`](Self::ping) reads past the unread reply.
    /// If not, a dropped call costs its connection.
    const SURVIVES_DROP: bool = false;

    /// One session. Dropping it must close it.
    type Connection: Send + 'static;

    /// Where and how to connect.
    type Options: Send + Sync + 'static;

    /// The error that this driver's users handle. A transaction's error type converts from it.
    type Error: From<Error> + Send + 'static;

    /// Reads a connection string, from which the retry settings have been removed.
    /// The error must not repeat the string.
    fn options(connection_string: &str) -> Result<Self::Options, BoxError>;

    /// The host, for the span's `server.address`.
    fn address(options: &Self::Options) -> Option<String>;

    /// The port, for `server.port` and the pool's default name.
    fn port(_options: &Self::Options) -> Option<u16> {
        None
    }

    /// The database's name, for `db.namespace` and the pool's default name.
    fn database(_options: &Self::Options) -> Option<String> {
        None
    }

    /// Logs in, once.
    fn connect(
        options: &Self::Options,
    ) -> impl Future<Output = Result<Self::Connection, Error>> + Send;

    /// Sends `sql`, which may hold several statements, as plain text, and reads the reply to the end.
    fn batch(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = Result<TextRows, Error>> + Send;

    /// Checks that the session is alive.
    fn ping(connection: &mut Self::Connection) -> impl Future<Output = Result<(), Error>> + Send {
        async { Self::batch(connection, "SELECT 1").await.map(drop) }
    }

    /// Whether the driver already knows that the session is gone.
    fn is_closed(_connection: &Self::Connection) -> bool {
        false
    }

    /// PostgreSQL: runs `sql`, whose one column is text, as a named prepared statement, and then
    /// closes that. It shows whether a pooler tracks them. `None` counts as "it does not".
    fn batch_prepared(
        _connection: &mut Self::Connection,
        _sql: &str,
    ) -> impl Future<Output = Result<Option<TextRows>, Error>> + Send {
        async { Ok(None) }
    }

    /// PostgreSQL: closes the named prepared statements that it has cached, behind a pooler that
    /// does not track them.
    fn forget_statements(
        _connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// For a database in this process: a flag that, while it is set, stops the running statement.
    fn interrupter(
        _connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<Option<Arc<AtomicBool>>, Error>> + Send {
        async { Ok(None) }
    }

    /// Says goodbye to the server, at shutdown.
    fn close(connection: Self::Connection) -> impl Future<Output = ()> + Send {
        drop(connection);
        async {}
    }
}

/// One of the user's statements, in a form that can run more than once.
#[diagnostic::on_unimplemented(
    message = "`run` is for driver adapters, and `{Self}` is not an `Operation`",
    note = "pass `&db` or `tx` to the driver's own query method, as in `query.execute(&db)`"
)]
pub trait Operation<D: Driver>: Sync {
    /// What the caller gets.
    type Output: Send;

    /// The text, which decides whether it may be retried.
    fn sql(&self) -> &str;

    /// Runs it. It must read the reply to the end, so that a late error is seen and the
    /// connection is left clean. Only a `plain_read` may give out rows before that.
    fn run(
        &self,
        connection: &mut D::Connection,
        plain_read: bool,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send;

    /// [`run`](Self::run), for a driver that prepares statements and may be behind a pooler.
    fn run_prepared_as(
        &self,
        connection: &mut D::Connection,
        plain_read: bool,
        _preparation: Preparation,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send {
        self.run(connection, plain_read)
    }

    /// Whether [`run`](Self::run) has given rows to the caller.
    fn rows_delivered(&self) -> bool {
        false
    }

    /// Whether it only asks the server about the SQL, as preparing does.
    fn only_describes(&self) -> bool {
        false
    }
}

/// How an [`Operation`] may prepare its statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preparation {
    /// As the driver likes.
    Named,
    /// Behind a pooler that keeps named statements for each client, but not unnamed ones.
    AlwaysNamed,
    /// Behind a pooler, inside a transaction. No prepared statement may stay on the session.
    Unnamed,
    /// Behind a pooler, outside a transaction. Each round trip may reach another session.
    OneRoundTrip,
}

impl Preparation {
    pub(crate) fn allows_names(self) -> bool {
        matches!(self, Self::Named | Self::AlwaysNamed)
    }
}

/// A [`Driver`] that [`DbService`](crate::DbService) can use: sqlx's three databases,
/// tokio-postgres and tiberius.
pub trait StatementDriver: Driver {
    /// The driver's own row.
    type Row: Send + 'static;

    /// Runs `statement` once, and reads the reply to the end.
    fn run_statement(
        connection: &mut Self::Connection,
        statement: &Statement,
        preparation: Preparation,
    ) -> impl Future<Output = Result<Reply<Self::Row>, Error>> + Send;
}

/// What a [`DbService`](crate::DbService) answers.
#[non_exhaustive]
pub struct Reply<R> {
    /// The rows, in the driver's own type.
    pub rows: Vec<R>,
    /// How many rows a write changed.
    pub rows_affected: u64,
}

impl<R> Default for Reply<R> {
    fn default() -> Self {
        Self { rows: Vec::new(), rows_affected: 0 }
    }
}

/// Shows no value.
impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, rows_affected } = self;
        f.debug_struct("Reply")
            .field("rows", &rows.len())
            .field("rows_affected", rows_affected)
            .finish()
    }
}

impl<D: StatementDriver> Operation<D> for Statement {
    type Output = Reply<D::Row>;

    fn sql(&self) -> &str {
        self.text()
    }

    fn run(
        &self,
        connection: &mut D::Connection,
        _: bool,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send {
        D::run_statement(connection, self, Preparation::Named)
    }

    fn run_prepared_as(
        &self,
        connection: &mut D::Connection,
        _: bool,
        preparation: Preparation,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send {
        D::run_statement(connection, self, preparation)
    }
}
