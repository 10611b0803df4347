//! All that `Db` needs from a database driver.

use tower::BoxError;

use crate::{Dialect, Error};

/// The rows of one of our own statements, each value as text. `None` is NULL.
pub type TextRows = Vec<Vec<Option<String>>>;

/// Adapts a driver to [`Db`](crate::Db), which supplies the pool, the retries, the transactions
/// and the commit checks. `docs/drivers.md` shows how to write one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a driver that `Db` can use",
    note = "turn on its feature of tower-db-retry, such as `sqlx-postgres`, or implement `Driver`"
)]
pub trait Driver: Sized + Send + Sync + 'static {
    /// The SQL that its server speaks.
    const DIALECT: Dialect;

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

    /// Whether [`run`](Self::run) has given rows to the caller.
    fn rows_delivered(&self) -> bool {
        false
    }

    /// Whether it only asks the server about the SQL, as preparing does.
    fn only_describes(&self) -> bool {
        false
    }
}
