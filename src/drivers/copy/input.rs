//! `COPY ... FROM STDIN`.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures::stream::{Fuse, Stream, StreamExt};
use tower::BoxError;

use super::{CopyDriver, check_direction, check_is_in_step, report_progress};
use crate::db::Tx;
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::lock::lock;
use crate::service::Operation;
use crate::sql::copy::Direction;

/// Small chunks are joined up to this size, to save writes. Large ones are cut to it, so that a
/// slow network still shows progress.
const PIECE: usize = 64 * 1024;

/// Where the statement asks for the caller's data.
#[derive(Default)]
pub(in crate::drivers) struct Input(Mutex<Slot>);

#[derive(Default)]
enum Slot {
    #[default]
    Idle,
    Wanted,
    Filled(Result<Option<Bytes>, Error>),
}

impl Input {
    /// The next piece, or `None` at the end.
    pub async fn next(&self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| {
            let mut slot = lock(&self.0);
            let Slot::Filled(piece) = mem::replace(&mut *slot, Slot::Wanted) else {
                // No waker is needed: `run` looks at the slot after each poll.
                return Poll::Pending;
            };
            *slot = Slot::Idle;
            report_progress(cx);
            Poll::Ready(piece)
        })
        .await
    }

    fn is_wanted(&self) -> bool {
        matches!(*lock(&self.0), Slot::Wanted)
    }
}

struct CopyIn<'a> {
    sql: &'a str,
    input: Input,
}

impl<D: CopyDriver> Operation<D> for CopyIn<'_> {
    type Output = u64;

    fn sql(&self) -> &str {
        self.sql
    }

    async fn run(&self, connection: &mut D::Connection, _: bool) -> Result<u64, Error> {
        check_direction(self.sql, Direction::FromClient)?;
        match D::copy_in(connection, self.sql, &self.input).await {
            Ok(rows) => Ok(rows),
            Err(error) => Err(check_is_in_step::<D>(connection, error).await),
        }
    }
}

pub(super) async fn run<D: CopyDriver, B: AsRef<[u8]>, E: Into<BoxError>>(
    tx: &Tx<D>,
    sql: &str,
    data: impl Stream<Item = Result<B, E>>,
) -> Result<u64, Error> {
    let copy = CopyIn { sql, input: Input::default() };
    let mut statement = pin!(tx.run(&copy));
    let data = pin!(data.fuse());
    let mut pieces = Pieces { data, rest: None };
    poll_fn(|cx| {
        loop {
            if copy.input.is_wanted() {
                let piece = ready!(pieces.poll_next(cx)).map_err(unreadable);
                *lock(&copy.input.0) = Slot::Filled(piece);
            }
            match statement.as_mut().poll(cx) {
                Poll::Pending if copy.input.is_wanted() => {}
                polled => return polled,
            }
        }
    })
    .await
}

/// Whatever the cause says of itself, it is no fault of this database's, and earns no rerun.
fn unreadable(cause: BoxError) -> Error {
    let failure = Failure::new(Reason::Other, Effect::Undone);
    Error::new(ErrorKind::Database, failure, "the stream of data for COPY failed")
        .with_source(cause)
}

struct Pieces<'a, S, B> {
    data: Pin<&'a mut Fuse<S>>,
    /// A chunk, and how much of it has been taken.
    rest: Option<(B, usize)>,
}

impl<S: Stream<Item = Result<B, E>>, B: AsRef<[u8]>, E: Into<BoxError>> Pieces<'_, S, B> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BoxError>> {
        let mut piece = BytesMut::new();
        while piece.len() < PIECE {
            let (chunk, taken) = match self.rest.take() {
                Some(rest) => rest,
                None => match self.data.as_mut().poll_next(cx) {
                    Poll::Ready(Some(chunk)) => (chunk.map_err(Into::into)?, 0),
                    Poll::Pending if piece.is_empty() => return Poll::Pending,
                    Poll::Ready(None) | Poll::Pending => break,
                },
            };
            let end = chunk.as_ref().len().min(taken + PIECE - piece.len());
            piece.extend_from_slice(&chunk.as_ref()[taken..end]);
            self.rest = (end < chunk.as_ref().len()).then_some((chunk, end));
        }
        Poll::Ready(Ok((!piece.is_empty()).then(|| piece.freeze())))
    }
}
