//! One attempt at one statement, on a pooled connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{CommitError, Connection, Driver, Lease, Operation, Pool};
use crate::attempt::Bounds;
use crate::dialect::Dialect;
use crate::engine::{Begin, Mode};
use crate::failure::{Effect, Error, ErrorKind, Outcome, Reason, Sender};
use crate::request::Setting;
use crate::sql::{self, Kind, Summary};
use crate::telemetry::Observer;

pub(crate) fn summarize<D: Driver>(operation: &impl Operation<D>) -> Summary {
    sql::analyze(if operation.only_describes() { "SELECT 1" } else { operation.sql() }, D::DIALECT)
}

/// A statement outside any transaction of the user's.
pub(crate) struct Lone<'a, O> {
    pub operation: &'a O,
    pub summary: &'a Summary,
    pub settings: &'a [Setting],
    pub query_timeout: Option<Duration>,
    pub force_read_only: bool,
    pub waits_for_server: bool,
    pub observer: Option<&'a Observer>,
}

impl<O> Lone<'_, O> {
    pub async fn attempt<D: Driver>(
        &self,
        pool: &Arc<Pool<D>>,
        bounds: Bounds<'_>,
    ) -> Result<O::Output, Error>
    where
        O: Operation<D>,
    {
        let mut lease = None::<Lease<D>>;
        let result = {
            let work = pin!(async {
                check_is_self_contained(self.summary, self.operation.sql(), D::DIALECT)?;
                let lent = match self.summary.kind {
                    Kind::Read => pool.acquire(self.waits_for_server).await?,
                    _ => pool.acquire_in_autocommit(self.waits_for_server).await?,
                };
                self.send::<D>(&mut **lease.insert(lent)).await
            });
            bounds.run(work).await
        };
        let result = match (result, lease) {
            (Ok(result), None) => result,
            (Err(cut), None) => Err(pool.cut_short(cut)),
            (result, Some(lease)) => {
                lease.release(bounds.deadline).await;
                result.unwrap_or_else(|cut| Err(cut.with_effect(Effect::Unknown)))
            }
        };
        let rows_delivered = self.operation.rows_delivered();
        result.map_err(|error| {
            error.observing(|seen| {
                (seen.sender, seen.rows_delivered) = (Sender::Autocommit, rows_delivered)
            })
        })
    }

    /// From here on, a call that is dropped leaves its write in doubt.
    pub(super) fn may_be_applied(&self) {
        self.observer.inspect(|observer| observer.set_outcome(Outcome::Unknown));
    }

    pub async fn send<D: Driver>(&self, connection: &mut Connection<D>) -> Result<O::Output, Error>
    where
        O: Operation<D>,
    {
        if self.force_read_only
            || !self.settings.is_empty()
            || connection.needs_transaction(self.summary)
        {
            Box::pin(self.in_transaction(connection)).await
        } else if self.summary.kind == Kind::Read {
            connection.run(self.operation, self.summary, self.query_timeout).await
        } else {
            Box::pin(self.write(connection)).await
        }
    }

    async fn write<D: Driver>(&self, connection: &mut Connection<D>) -> Result<O::Output, Error>
    where
        O: Operation<D>,
    {
        self.may_be_applied();
        let result = connection.run(self.operation, self.summary, self.query_timeout).await;
        let may_hide = self.summary.kind == Kind::Opaque
            && connection.engine().may_hide_transaction(self.summary);
        // Before the next wait, at which the caller may leave.
        if may_hide {
            connection.assume_transaction();
        }
        let result = match result {
            Ok(output) => Ok(output),
            Err(error) => Err(self.rejected(connection, error).await),
        };
        if may_hide && connection.is_usable() {
            let refreshed = connection.refresh_state().await;
            if result.is_ok() && refreshed.map(|()| connection.is_in_transaction())? {
                let message = "the statement left a transaction open or autocommit off, and was rolled back \
                               from there; use `Db::transaction`";
                return Err(Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Unknown));
            }
        }
        result
    }

    /// Asks the server what a write that it rejected has left behind.
    async fn rejected<D: Driver>(&self, connection: &mut Connection<D>, mut error: Error) -> Error
    where
        O: Operation<D>,
    {
        if error.failure().effect != Effect::Undone {
            return error;
        }
        let (engine, statement) = (connection.engine(), (self.operation.sql(), self.summary));
        if engine.left_by_statement(connection, statement, error.failure()).await
            == Outcome::Unknown
        {
            // Its warning would be repeated to the next borrower.
            if engine.has_tables_without_transactions() {
                connection.retire();
            }
            error = error.with_effect(Effect::Unknown);
        }
        connection.confirm_failover(error).await
    }

    /// A transaction of our own holds a pooler to one session, bounds the settings, or has the
    /// server prove that a read is one before it runs twice.
    async fn in_transaction<D: Driver>(
        &self,
        connection: &mut Connection<D>,
    ) -> Result<O::Output, Error>
    where
        O: Operation<D>,
    {
        let (engine, summary) = (connection.engine(), self.summary);
        if summary.controls_transaction {
            return self.without_transaction(connection, None).await;
        }
        let mode = Mode { read_only: self.force_read_only, ..Mode::default() };
        let name_session = sql::takes_snapshot(self.operation.sql(), D::DIALECT);
        let begin = Begin { mode, settings: self.settings, name_session, ..Begin::default() };
        connection.begin(begin, None).await.map_err(|error| error.with_effect(Effect::NotSent))?;
        if summary.kind != Kind::Read {
            self.may_be_applied();
        }
        let error = match connection.run(self.operation, summary, self.query_timeout).await {
            Ok(output) if self.force_read_only => return Ok(output),
            Ok(output) => match connection.commit_within(self.query_timeout).await {
                Ok(()) => return Ok(output),
                Err(CommitError::Refused(error)) => error,
                Err(CommitError::Lost(error)) => return Err(error.with_effect(Effect::Unknown)),
            },
            Err(error) => error,
        };
        let left = connection.rollback().await;
        if self.force_read_only && engine.refuses_write(error.failure()) {
            let error = error.with_reason(Reason::Other).with_effect(Effect::Unknown);
            let error = error.with_message("a read whose reply was lost turned out to write");
            Err(error.observing(|observed| observed.is_one_write = true))
        } else if engine.needs_autocommit(error.failure()) {
            self.without_transaction(connection, Some(error)).await
        } else if left == Outcome::Unknown {
            Err(error.with_effect(Effect::Unknown))
        } else {
            Err(self.rejected(connection, error).await)
        }
    }

    /// For a statement that ends transactions itself, or cannot run in one.
    async fn without_transaction<D: Driver>(
        &self,
        connection: &mut Connection<D>,
        cause: Option<Error>,
    ) -> Result<O::Output, Error>
    where
        O: Operation<D>,
    {
        let message = if !self.settings.is_empty() {
            "this statement cannot run in a transaction, so `with_setting` cannot be kept to it alone"
        } else if connection.needs_own_session(self.summary).await? {
            "behind a pooler, a statement that cannot run in a transaction cannot have `after_connect` \
             or `schema`, or change its session; send it to the server directly"
        } else {
            return self.write(connection).await;
        };
        let error = cause.unwrap_or_else(|| Error::refused(ErrorKind::Misuse, message));
        // What ran was in our transaction, and was rolled back.
        Err(error.with_kind(ErrorKind::Misuse).with_message(message).with_effect(Effect::NotSent))
    }
}

/// Refuses what would only act on the connection's next borrower.
pub(super) fn check_is_self_contained(
    summary: &Summary,
    sql: &str,
    dialect: Dialect,
) -> Result<(), Error> {
    let tx = summary.tx;
    // Such a COMMIT would say `Ok` for a transaction that this connection never saw.
    let starts_by_ending = || {
        let first = sql::first_keyword(sql, dialect).unwrap_or_default();
        ["commit", "end", "rollback", "abort"].iter().any(|word| word.eq_ignore_ascii_case(first))
    };
    let message = if tx.left_open > 0
        || tx.savepoints > 0
        || tx.autocommit == Some(false)
        || (summary.controls_transaction && (summary.kind != Kind::Opaque || starts_by_ending()))
    {
        "transaction control on a pooled connection would reach its next borrower; \
         use `Db::transaction` or `DbService::session`"
    } else if summary.only_changes_session {
        "a pooled session is cleaned after each call, so this statement would have no effect; \
         use `with_setting` or `after_connect`, or run it inside `Db::transaction`"
    } else {
        return Ok(());
    };
    Err(Error::refused(ErrorKind::Misuse, message))
}
