use std::task::Poll;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use sqlx::{Execute, Executor, SqlStr};
use sqlx_core::describe::Describe;
use tokio::sync::mpsc;

use super::SqlxDriver;
use super::query::{DescribeOnly, FirstRow, Fold, Prepare, Query, Stream};
use super::reply::Step;
use crate::db::{Db, Tx};

/// Both types have a `run`, and differ only in what it does around a statement.
macro_rules! executor {
    ($receiver:ty) => {
        impl<'c, DB: SqlxDriver> Executor<'c> for $receiver {
            type Database = DB;

            fn execute<'e, 'q: 'e, E>(
                self,
                query: E,
            ) -> BoxFuture<'e, sqlx::Result<DB::QueryResult>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let operation = Fold::result(Query::new(query));
                Box::pin(async move { Ok(self.run(&operation).await?) })
            }

            fn fetch_all<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Vec<DB::Row>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let operation = Fold::rows(Query::new(query));
                Box::pin(async move { Ok(self.run(&operation).await?) })
            }

            fn fetch_optional<'e, 'q: 'e, E>(
                self,
                query: E,
            ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let operation = FirstRow(Query::new(query));
                Box::pin(async move { Ok(self.run(&operation).await?) })
            }

            fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Step<DB>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let (batches, received) = mpsc::channel(1);
                let operation =
                    Stream { query: Query::new(query), batches, delivered: false.into() };
                in_order(received, Box::pin(async move { Ok(self.run(&operation).await?) }))
            }

            fn prepare_with<'e>(
                self,
                sql: SqlStr,
                types: &'e [DB::TypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
            where
                'c: 'e,
            {
                Box::pin(async move { Ok(self.run(&Prepare(sql, types)).await?) })
            }

            fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
            where
                'c: 'e,
            {
                Box::pin(async move { Ok(self.run(&DescribeOnly(sql)).await?) })
            }
        }
    };
}

executor!(&'c Db<DB>);
executor!(&'c mut Tx<DB>);

/// The batches that `call` sends on as it runs, and then its own result. It is polled only when
/// the reader has caught up.
pub(crate) fn in_order<'e, T: Send + 'e>(
    mut batches: mpsc::Receiver<Vec<T>>,
    call: BoxFuture<'e, sqlx::Result<Vec<T>>>,
) -> BoxStream<'e, sqlx::Result<T>> {
    let (mut call, mut last, mut current) = (Some(call), None, Vec::new().into_iter());
    stream::poll_fn(move |cx| {
        loop {
            if let Some(item) = current.next() {
                return Poll::Ready(Some(Ok(item)));
            }
            if let Some(Poll::Ready(result)) = call.as_mut().map(|call| call.poll_unpin(cx)) {
                (call, last) = (None, Some(result));
            }
            current = match (batches.try_recv(), &call) {
                (Ok(batch), _) => batch,
                (Err(_), Some(_)) => return Poll::Pending,
                (Err(_), None) => match last.take() {
                    Some(rest) => rest?,
                    None => return Poll::Ready(None),
                },
            }
            .into_iter();
        }
    })
    .boxed()
}
