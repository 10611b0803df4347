//! Reads a reply, and makes sure that it is whole.
//!
//! sqlx runs SQLite on a thread, and a reply just ends if that thread panics. It does panic when
//! `SELECT *` or `RETURNING *` meets a column that another connection has added.

use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use sqlx::{Connection, Database, Either};
use tokio::time::timeout;

use crate::dialect::Dialect;
use crate::service::Driver;
use crate::sql;

pub(crate) type Step<DB> = Either<<DB as Database>::QueryResult, <DB as Database>::Row>;

pub(super) struct Reply<'a, DB: Database> {
    steps: BoxStream<'a, sqlx::Result<Step<DB>>>,
    sql: &'a str,
    /// The last step was the result that ends a statement.
    is_whole: bool,
    steps_read: u32,
}

impl<'a, DB: Database + Driver> Reply<'a, DB> {
    pub fn new(steps: BoxStream<'a, sqlx::Result<Step<DB>>>, sql: &'a str) -> Self {
        Self { steps, sql, is_whole: false, steps_read: 0 }
    }

    pub async fn next(&mut self) -> sqlx::Result<Option<Step<DB>>> {
        // While rows keep arriving nothing else would let a timeout fire.
        self.steps_read = self.steps_read.wrapping_add(1);
        if self.steps_read.is_multiple_of(1024) {
            tokio::task::yield_now().await;
        }
        let step = self.steps.try_next().await?;
        let has_statement = || sql::first_keyword(self.sql, DB::DIALECT).is_some();
        match &step {
            Some(step) => self.is_whole = step.is_left(),
            None if DB::DIALECT == Dialect::Sqlite && !self.is_whole && has_statement() => {
                return Err(sqlx::Error::WorkerCrashed);
            }
            None => {}
        }
        Ok(step)
    }
}

/// For where a crash would look like "no row", or leave the next command unanswered.
pub(super) async fn check_worker_lives(connection: &mut impl Connection) -> sqlx::Result<()> {
    // A ping that is queued while the thread unwinds gets no answer. The next one fails at once.
    let mut patience = Duration::from_millis(10);
    loop {
        if let Ok(answer) = timeout(patience, connection.ping()).await {
            return answer;
        }
        patience = patience.checked_mul(2).ok_or(sqlx::Error::WorkerCrashed)?;
    }
}
