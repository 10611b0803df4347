//! A sqlx query taken apart so that it can run again, and the ways to read its reply.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sqlx::{Arguments, AssertSqlSafe, Database, Execute, Executor, SqlSafeStr, SqlStr};
use sqlx_core::describe::Describe;
use tokio::sync::mpsc;
use tower::BoxError;

use super::SqlxDriver;
use super::reply::{Reply, Step, check_worker_lives};
use crate::dialect::Dialect;
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::service::{Driver, Operation, Preparation};

/// The parts of [`Operation`] that are the same for each way to read a reply.
macro_rules! run_named {
    () => {
        fn run(
            &self,
            connection: &mut <DB as Database>::Connection,
            plain_read: bool,
        ) -> impl Future<Output = Result<Self::Output, Error>> + Send {
            Operation::<D>::run_prepared_as(self, connection, plain_read, Preparation::Named)
        }
    };
}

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
    fn copy(
        &self,
        connection: &<DB as Database>::Connection,
        preparation: Preparation,
    ) -> Result<Copy<DB>, Error> {
        let arguments = self.arguments.clone().map_err(|cause| {
            Error::classified(
                Failure::new(Reason::Other, Effect::NotSent),
                sqlx::Error::Encode(cause.into()),
            )
        })?;
        let mut copy = Copy::<DB> { sql: self.sql.clone(), arguments, persistent: self.persistent };
        if preparation.allows_names() {
            copy.persistent |= preparation == Preparation::AlwaysNamed;
            return Ok(copy);
        }
        copy.persistent = false;
        // sqlx would still use a statement that another user of the pool has cached.
        if DB::cached_statements(connection) > 0 {
            copy.sql = AssertSqlSafe(format!("{}\n-- unnamed", self.sql.as_str())).into_sql_str();
        }
        // sqlx prepares in one round trip and executes in the next, but sends plain text in one.
        if preparation == Preparation::OneRoundTrip
            && copy.arguments.take().is_some_and(|values| values.len() > 0)
        {
            let message = "behind a pooler, a statement that cannot run in a transaction can have no parameters";
            return Err(Error::refused(ErrorKind::Misuse, message));
        }
        Ok(copy)
    }

    pub(super) fn send<'c>(
        &'c self,
        connection: &'c mut <DB as Database>::Connection,
        preparation: Preparation,
    ) -> Result<Reply<'c, DB>, Error> {
        let copy = self.copy(connection, preparation)?;
        Ok(Reply::new(DB::executor(connection).fetch_many(copy), self.sql.as_str()))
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

    run_named!();

    async fn run_prepared_as(
        &self,
        connection: &mut D::Connection,
        _: bool,
        preparation: Preparation,
    ) -> Result<T, Error> {
        let (mut steps, mut kept) = (self.query.send(connection, preparation)?, T::default());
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

    run_named!();

    async fn run_prepared_as(
        &self,
        connection: &mut D::Connection,
        plain_read: bool,
        preparation: Preparation,
    ) -> Result<Self::Output, Error> {
        // sqlx reads PostgreSQL's whole reply, and SQLite can drop a read cleanly. Otherwise it
        // would stop at the first row, before the error that says that nothing was stored.
        if D::DIALECT == Dialect::Postgres || (D::DIALECT == Dialect::Sqlite && plain_read) {
            let copy = self.0.copy(connection, preparation)?;
            let first = DB::executor(connection).fetch_optional(copy).await?;
            if D::DIALECT == Dialect::Sqlite && first.is_none() {
                check_worker_lives(connection).await?;
            }
            return Ok(first);
        }
        let (mut steps, mut first) = (self.0.send(connection, preparation)?, None);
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

    run_named!();

    async fn run_prepared_as(
        &self,
        connection: &mut <DB as Database>::Connection,
        plain_read: bool,
        preparation: Preparation,
    ) -> Result<Self::Output, Error> {
        let (mut steps, mut held) = (self.query.send(connection, preparation)?, Vec::new());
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

/// The parts of [`Operation`] for one that asks about the SQL, for which sqlx prepares it by name.
macro_rules! describes_only {
    () => {
        async fn run_prepared_as(
            &self,
            connection: &mut <DB as Database>::Connection,
            plain_read: bool,
            preparation: Preparation,
        ) -> Result<Self::Output, Error> {
            let described = self.run(connection, plain_read).await;
            if !preparation.allows_names() {
                DB::forget_statements(connection).await?;
            }
            described
        }

        fn only_describes(&self) -> bool {
            true
        }
    };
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

    describes_only!();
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

    describes_only!();
}
