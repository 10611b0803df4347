use std::cell::Cell;

use async_trait::async_trait;
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sea_orm::{
    ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement, StreamTrait, Values,
};
use sqlx::AssertSqlSafe;
use tokio::sync::mpsc;
use tokio::task;

use super::{SeaOrm, SeaOrmDatabase};
use crate::db::{Db, Tx};
use crate::drivers::sqlx::executor::in_order;
use crate::drivers::sqlx::query::{FirstRow, Fold, Query, Stream};
use crate::failure::{Classify, Error};

thread_local! {
    /// Without RETURNING, SeaORM's `insert` and `update` write and then, in the same poll, read
    /// the row back. If that read fails, its error must not say that nothing was applied.
    static JUST_WROTE: Cell<Option<Option<task::Id>>> = const { Cell::new(None) };
}

fn prepared<DB: SeaOrmDatabase>(statement: Statement) -> Query<DB> {
    let arguments = DB::arguments(statement.values.unwrap_or(Values(Vec::new())));
    Query::new((AssertSqlSafe(statement.sql), Some(arguments)))
}

/// The variant that SeaORM gives when a call for rows fails.
fn query_error(error: impl Into<Error>) -> DbErr {
    match DbErr::from(error.into()) {
        DbErr::Exec(cause) => DbErr::Query(cause),
        other => other,
    }
}

/// Both types have a `run`, and differ only in what it does around a statement.
macro_rules! connection {
    ($receiver:ident, commits_each_statement: $autocommit:literal) => {
        #[async_trait]
        impl<DB: SeaOrmDatabase> ConnectionTrait for $receiver<SeaOrm<DB>> {
            fn get_database_backend(&self) -> DbBackend {
                DB::BACKEND
            }

            async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
                let result = self.run(&Fold::result(prepared::<DB>(statement))).await?;
                JUST_WROTE.set(($autocommit && !self.support_returning()).then(task::try_id));
                Ok(result.into())
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
                Ok(self.run(&Fold::result(Query::<DB>::new(AssertSqlSafe(sql)))).await?.into())
            }

            async fn query_one_raw(
                &self,
                statement: Statement,
            ) -> Result<Option<QueryResult>, DbErr> {
                let may_read_back = JUST_WROTE.take() == Some(task::try_id());
                let mut row = self.run(&FirstRow(prepared::<DB>(statement))).await;
                if let (Err(error), true) = (&mut row, may_read_back) {
                    error.mark_unknown();
                }
                Ok(row.map_err(query_error)?.map(Into::into))
            }

            async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
                let rows = self.run(&Fold::rows(prepared::<DB>(statement))).await;
                Ok(rows.map_err(query_error)?.into_iter().map(Into::into).collect())
            }
        }
    };
}

connection!(Db, commits_each_statement: true);
connection!(Tx, commits_each_statement: false);

/// A stream is retried until its first row has been given out.
impl<DB: SeaOrmDatabase> StreamTrait for Db<SeaOrm<DB>> {
    type Stream<'a> = BoxStream<'a, Result<QueryResult, DbErr>>;

    fn get_database_backend(&self) -> DbBackend {
        DB::BACKEND
    }

    fn stream_raw(&self, statement: Statement) -> BoxFuture<'_, Result<Self::Stream<'_>, DbErr>> {
        let (batches, received) = mpsc::channel(1);
        let read = Stream { query: prepared::<DB>(statement), batches, delivered: false.into() };
        let steps = in_order(received, Box::pin(async move { Ok(self.run(&read).await?) }));
        let rows = steps.try_filter_map(|step| future::ok(step.right().map(Into::into)));
        Box::pin(future::ok(rows.map_err(query_error).boxed()))
    }
}

/// Reads all the rows first. SeaORM lets a body send a statement between two rows, and that would
/// wait for ever on a stream that still held the connection.
impl<DB: SeaOrmDatabase> StreamTrait for Tx<SeaOrm<DB>> {
    type Stream<'a> = BoxStream<'a, Result<QueryResult, DbErr>>;

    fn get_database_backend(&self) -> DbBackend {
        DB::BACKEND
    }

    fn stream_raw(&self, statement: Statement) -> BoxFuture<'_, Result<Self::Stream<'_>, DbErr>> {
        Box::pin(async { Ok(stream::iter(self.query_all_raw(statement).await?).map(Ok).boxed()) })
    }
}
