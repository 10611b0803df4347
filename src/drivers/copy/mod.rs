//! PostgreSQL's `COPY` as one statement of a transaction, for both of its drivers.
//!
//! The statement and the caller's own stream take turns, and the statement is not polled during
//! the caller's. The watch for a silent server is part of the statement, so it pauses too.

mod input;
mod methods;
mod output;

use std::task::Context;

pub(super) use input::Input;
pub(super) use output::Output;

use crate::failure::{Effect, Error, ErrorKind};
use crate::service::Driver;
use crate::sql::copy::{Direction, direction};

/// How one driver speaks the `COPY` protocol.
pub(super) trait CopyDriver: Driver {
    /// Sends all of `input`, and gives the number of rows stored. If `input` fails, it must make
    /// the server fail the statement.
    fn copy_in(
        connection: &mut Self::Connection,
        sql: &str,
        input: &Input,
    ) -> impl Future<Output = Result<u64, Error>> + Send;

    /// Gives every row to `output`, and reads the reply to the end.
    fn copy_out(
        connection: &mut Self::Connection,
        sql: &str,
        output: &Output,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// After a failed `COPY`, reads what the driver has left of the reply, if it can.
    fn catch_up(_connection: &mut Self::Connection) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A driver that gets another kind of reply than it expects loses its place, or waits for ever.
fn check_direction(sql: &str, expected: Direction) -> Result<(), Error> {
    let message = match expected {
        _ if direction(sql) == Some(expected) => return Ok(()),
        Direction::FromClient => "`copy_in` takes one `COPY ... FROM STDIN` statement",
        Direction::ToClient => "`copy_out` takes one `COPY ... TO STDOUT` statement",
    };
    Err(Error::refused(ErrorKind::Misuse, message))
}

/// After some failures of a `COPY`, each driver takes every reply for that of the next request.
/// The connection is kept only if a new statement gets the answer of an aborted transaction.
async fn check_is_in_step<D: CopyDriver>(connection: &mut D::Connection, error: Error) -> Error {
    if error.failure().effect == Effect::Unknown {
        return error;
    }
    D::catch_up(connection).await;
    match D::batch(connection, "SELECT 1").await {
        Err(answer) if answer.failure().has_sqlstate("25P02") => error,
        _ => error.with_effect(Effect::Unknown),
    }
}

/// The watch counts a wake-up as progress, and so forgets what it saw during the caller's turn.
fn report_progress(cx: &Context<'_>) {
    cx.waker().wake_by_ref();
}
