//! `COPY ... TO STDOUT`.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::{CopyDriver, check_direction, check_is_in_step, report_progress};
use crate::db::Tx;
use crate::failure::Error;
use crate::lock::lock;
use crate::service::Operation;
use crate::sql::copy::Direction;

/// Where the statement leaves a row for the caller.
#[derive(Clone, Default)]
pub(in crate::drivers) struct Output(Arc<Mutex<Option<Bytes>>>);

impl Output {
    /// Returns when the caller asks for the row after this one. The statement therefore never
    /// ends before the stream, and a stream that is dropped early always dooms the transaction.
    pub async fn give(&self, row: Bytes) {
        *lock(&self.0) = Some(row);
        poll_fn(|cx| {
            if lock(&self.0).is_some() {
                // No waker is needed: `run` looks for a row after each poll.
                return Poll::Pending;
            }
            report_progress(cx);
            Poll::Ready(())
        })
        .await;
    }
}

struct CopyOut<'a> {
    sql: &'a str,
    output: Output,
}

impl<D: CopyDriver> Operation<D> for CopyOut<'_> {
    type Output = ();

    fn sql(&self) -> &str {
        self.sql
    }

    async fn run(&self, connection: &mut D::Connection, _: bool) -> Result<(), Error> {
        check_direction(self.sql, Direction::ToClient)?;
        match D::copy_out(connection, self.sql, &self.output).await {
            Ok(()) => Ok(()),
            Err(error) => Err(check_is_in_step::<D>(connection, error).await),
        }
    }
}

pub(super) fn run<'a, D: CopyDriver>(
    tx: &'a Tx<D>,
    sql: &'a str,
) -> BoxStream<'a, Result<Bytes, D::Error>> {
    let output = Output::default();
    let copy = CopyOut { sql, output: output.clone() };
    let mut statement = Some(async move { tx.run(&copy).await }.boxed());
    stream::poll_fn(move |cx| {
        let Some(running) = &mut statement else { return Poll::Ready(None) };
        let Poll::Ready(result) = running.poll_unpin(cx) else {
            return lock(&output.0).take().map_or(Poll::Pending, |row| Poll::Ready(Some(Ok(row))));
        };
        statement = None;
        Poll::Ready(result.err().map(|error| Err(error.into())))
    })
    .boxed()
}
