//! A sqlx query taken apart so that it can run again, and the ways to read its reply.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sqlx::{Database, Execute, Executor, SqlStr};
use sqlx_core::describe::Describe;
use tokio::sync::mpsc;
use tower::BoxError;

use super::SqlxDriver;
use super::reply::{Reply, Step, check_worker_lives};
use crate::{Dialect, Driver, Effect, Error, Failure, Operation, Reason};

/// `fetch_all` is a stream underneath. Holding this many rows back lets most reads be retried
/// after a late error, and keeps a long stream's memory flat.
const ROWS_HELD_BACK: usize = 1024;

pub(crate) struct Query<DB: Database> {
    sql: SqlStr,
    arguments: Result<Option<DB::Arguments>, String>,
    persistent: bool,
}

impl<DB: SqlxDriver> Query<DB> {
    pub fn new<'q>(mut query: impl Execute<'q, DB>) -> Self {
        let arguments = query.take_arguments().map_err(|cause| cause.to_string());
        let persistent = query.persistent();
        // The first clone of an owned text copies it into shared storage, and later ones are free.
        Self { sql: query.sql().clone(), arguments, persistent }
    }

    /// A value that cannot be encoded fails here, as a statement, so that a transaction hears of it.
    fn copy(&self) -> Result<Copy<DB>, Error> {
        let arguments = self.arguments.clone().map_err(|cause| {
            Error::classified(
                Failure::new(Reason::Other, Effect::NotSent),
                sqlx::Error::Encode(cause.into()),
            )
        })?;
        Ok(Copy { sql: self.sql.clone(), arguments, persistent: self.persistent })
    }

    fn send<'c>(
        &'c self,
        connection: &'c mut <DB as Database>::Connection,
    ) -> Result<Reply<'c, DB>, Error> {
        Ok(Reply::new(DB::executor(connection).fetch_many(self.copy()?), self.sql.as_str()))
    }
}

struct Copy<DB: Database> {
    sql: SqlStr,
    arguments: Option<DB::Arguments>,
    persistent: bool,
}

impl<DB: Database> Execute<'_, DB> for Copy<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
}

/// Reads the whole reply, and keeps what `keep` adds to `T`.
pub(crate) struct Fold<DB: Database, T> {
    query: Query<DB>,
    keep: fn(&mut T, Step<DB>),
}

impl<DB: SqlxDriver> Fold<DB, DB::QueryResult> {
    pub fn result(query: Query<DB>) -> Self {
        Self { query, keep: |total, step| total.extend(step.left()) }
    }
}

impl<DB: SqlxDriver> Fold<DB, Vec<DB::Row>> {
    pub fn rows(query: Query<DB>) -> Self {
        Self { query, keep: |rows, step| rows.extend(step.right()) }
    }
}

impl<D, DB, T> Operation<D> for Fold<DB, T>
where
    D: Driver<Connection = <DB as Database>::Connection>,
    DB: SqlxDriver,
    T: Default + Send,
{
    type Output = T;

    fn sql(&self) -> &str {
        self.query.sql.as_str()
    }

    async fn run(&self, connection: &mut D::Connection, _: bool) -> Result<T, Error> {
        let (mut steps, mut kept) = (self.query.send(connection)?, T::default());
        while let Some(step) = steps.next().await? {
            (self.keep)(&mut kept, step);
        }
        Ok(kept)
    }
}

pub(crate) struct FirstRow<DB: Database>(pub Query<DB>);

impl<D: Driver<Connection = <DB as Database>::Connection>, DB: SqlxDriver> Operation<D>
    for FirstRow<DB>
{
    type Output = Option<DB::Row>;

    fn sql(&self) -> &str {
        self.0.sql.as_str()
    }

    async fn run(
        &self,
        connection: &mut D::Connection,
        plain_read: bool,
    ) -> Result<Self::Output, Error> {
        // sqlx reads PostgreSQL's whole reply, and SQLite can drop a read cleanly. Otherwise it
        // would stop at the first row, before the error that says that nothing was stored.
        if D::DIALECT == Dialect::Postgres || (D::DIALECT == Dialect::Sqlite && plain_read) {
            let first = DB::executor(connection).fetch_optional(self.0.copy()?).await?;
            if D::DIALECT == Dialect::Sqlite && first.is_none() {
                check_worker_lives(connection).await?;
            }
            return Ok(first);
        }
        let (mut steps, mut first) = (self.0.send(connection)?, None);
        while let Some(step) = steps.next().await? {
            first = first.or(step.right());
        }
        Ok(first)
    }
}

/// Sends a long read on in batches. The output is what was still held back at the end.
pub(crate) struct Stream<DB: Database> {
    pub query: Query<DB>,
    pub batches: mpsc::Sender<Vec<Step<DB>>>,
    pub delivered: AtomicBool,
}

impl<D: Driver<Connection = <DB as Database>::Connection>, DB: SqlxDriver> Operation<D>
    for Stream<DB>
{
    type Output = Vec<Step<DB>>;

    fn sql(&self) -> &str {
        self.query.sql.as_str()
    }

    async fn run(
        &self,
        connection: &mut <DB as Database>::Connection,
        plain_read: bool,
    ) -> Result<Self::Output, Error> {
        let (mut steps, mut held) = (self.query.send(connection)?, Vec::new());
        while let Some(step) = steps.next().await? {
            if plain_read && held.len() == ROWS_HELD_BACK {
                self.delivered.store(true, Relaxed);
                self.batches
                    .send(mem::replace(&mut held, Vec::with_capacity(ROWS_HELD_BACK)))
                    .await
                    .ok();
            }
            held.push(step);
        }
        Ok(held)
    }

    fn rows_delivered(&self) -> bool {
        self.delivered.load(Relaxed)
    }
}

pub(super) struct Prepare<'a, DB: Database>(pub SqlStr, pub &'a [DB::TypeInfo]);

impl<DB: SqlxDriver> Operation<DB> for Prepare<'_, DB> {
    type Output = DB::Statement;

    fn sql(&self) -> &str {
        self.0.as_str()
    }

    async fn run(
        &self,
        connection: &mut <DB as Database>::Connection,
        _: bool,
    ) -> Result<Self::Output, Error> {
        Ok(DB::executor(connection).prepare_with(self.0.clone(), self.1).await?)
    }

    fn only_describes(&self) -> bool {
        true
    }
}

pub(super) struct DescribeOnly(pub SqlStr);

impl<DB: SqlxDriver> Operation<DB> for DescribeOnly {
    type Output = Describe<DB>;

    fn sql(&self) -> &str {
        self.0.as_str()
    }

    async fn run(
        &self,
        connection: &mut <DB as Database>::Connection,
        _: bool,
    ) -> Result<Self::Output, Error> {
        Ok(DB::executor(connection).describe(self.0.clone()).await?)
    }

    fn only_describes(&self) -> bool {
        true
    }
}
