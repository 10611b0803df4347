//! One statement in autocommit, on a pooled connection.

use std::convert::Infallible;
use std::pin::pin;

use tracing::Instrument;

use super::call::{Call, Failed, Try};
use super::control::refuses_write;
use super::pool::Lease;
use super::{Db, Driver, Operation, TxOptions};
use crate::policy::Session;
use crate::sql::{self, Kind, Summary};
use crate::{Dialect, Effect, Error, ErrorKind, Reason, telemetry};

impl<D: Driver> Db<D> {
    /// Runs one statement with retries. Driver adapters build their query methods on this.
    pub async fn run<O: Operation<D>>(&self, operation: &O) -> Result<O::Output, Error> {
        let summary = summarize(operation);
        let call = Call::admit(self, summary.kind != Kind::Read)?;
        let mut session = Session::start(&call.config);
        let span =
            telemetry::db_span(D::DIALECT, Some(operation.sql()), self.shared.address.as_deref());
        let statement = Statement { call: &call, operation, summary };
        let attempts = call.retry(&mut session, |attempt| statement.attempt(attempt));
        attempts.instrument(span).await.map_err(|failed| {
            call.report(&session, &failed.error, false);
            failed.error
        })
    }
}

pub(super) fn summarize<D: Driver>(operation: &impl Operation<D>) -> Summary {
    sql::analyze(if operation.only_describes() { "SELECT 1" } else { operation.sql() }, D::DIALECT)
}

/// Refuses what would only act on the connection's next borrower.
fn check_is_self_contained(summary: &Summary, sql: &str, dialect: Dialect) -> Result<(), Error> {
    let is_single = summary.kind != Kind::Opaque;
    let tx = summary.tx;
    // Such a COMMIT would say `Ok` for a transaction that this connection never saw.
    let starts_by_ending = || {
        let first = sql::first_keyword(sql, dialect).unwrap_or_default();
        ["commit", "end", "rollback", "abort"].iter().any(|word| word.eq_ignore_ascii_case(first))
    };
    let message = if tx.left_open > 0
        || tx.savepoints > 0
        || tx.autocommit == Some(false)
        || (summary.controls_transaction && (is_single || starts_by_ending()))
    {
        "transaction control on a pooled connection would reach its next borrower; use `Db::transaction`"
    } else if is_single && summary.changes_session {
        "a session setting on a pooled connection would reach its next borrower; \
         use `DbBuilder::after_connect`, or set it inside `Db::transaction`"
    } else {
        return Ok(());
    };
    Err(Error::refused(ErrorKind::Misuse, message))
}

struct Statement<'a, D: Driver, O> {
    call: &'a Call<'a, D>,
    operation: &'a O,
    summary: Summary,
}

impl<D: Driver, O: Operation<D>> Statement<'_, D, O> {
    async fn attempt(&self, attempt: Try) -> Result<O::Output, Box<Failed<Infallible>>> {
        let db = self.call.db;
        let mut effect_if_cut = Effect::NotSent;
        let result = {
            let work = pin!(async {
                check_is_self_contained(&self.summary, self.operation.sql(), D::DIALECT)?;
                let mut lease =
                    db.until(self.call.deadline, pin!(db.pool.acquire(&db.limits))).await?;
                if lease.is_shared() && self.summary.kind != Kind::Read {
                    lease = Box::pin(self.in_autocommit(lease)).await?;
                }
                effect_if_cut = Effect::Unknown;
                let result = match (attempt.force_read_only, self.summary.kind) {
                    (false, Kind::Read) => {
                        lease.run(self.operation, true, self.call.query_timeout).await
                    }
                    (true, _) => Box::pin(self.read_again(&mut lease)).await,
                    (false, _) => Box::pin(self.write(&mut lease)).await,
                };
                // Before the lease goes, so that the next borrower is already warned.
                result.inspect_err(|error| db.pool.learn_from(error.failure()))
            });
            self.call
                .under_layers(attempt, work, |result| result.as_ref().err().map(Error::failure))
                .await
        };
        result
            .unwrap_or_else(|cut| Err(cut.with_effect(effect_if_cut)))
            .map_err(|error| self.failed(error, attempt))
    }

    /// On a connection that another user of the pool left in a transaction, a write would say
    /// `Ok` and never commit.
    async fn in_autocommit(&self, mut lease: Lease<D>) -> Result<Lease<D>, Error> {
        let db = self.call.db;
        for _ in 0..=db.pool.size().0 {
            if lease.is_in_autocommit().await.unwrap_or(false) {
                return Ok(lease);
            }
            lease.retired = true;
            drop(lease);
            lease = db.until(self.call.deadline, pin!(db.pool.acquire(&db.limits))).await?;
        }
        let message = "the pool's connections are not in autocommit; turn it on in the pool's `after_connect`";
        Err(Error::refused(ErrorKind::Config, message))
    }

    /// A view can hide a write. The server must prove that this is a read before it runs twice.
    async fn read_again(&self, lease: &mut Lease<D>) -> Result<O::Output, Error> {
        lease.begin(&TxOptions::default().read_only(), None).await?;
        let result = lease.run(self.operation, true, self.call.query_timeout).await;
        lease.rollback().await;
        result
    }

    async fn write(&self, lease: &mut Lease<D>) -> Result<O::Output, Error> {
        let is_opaque = self.summary.kind == Kind::Opaque;
        // Opaque SQL may leave anything behind, until the session is seen to be clean.
        lease.retired = is_opaque || self.summary.changes_session;
        let mut error = match lease.run(self.operation, false, self.call.query_timeout).await {
            Ok(output) if !is_opaque => return Ok(output),
            Ok(output) if lease.is_in_autocommit().await? => {
                lease.retired = self.summary.changes_session;
                return Ok(output);
            }
            Ok(_) => {
                let message = "the statement left a transaction open or autocommit off, so its connection \
                               was closed; use `Db::transaction`";
                return Err(Error::refused(ErrorKind::Misuse, message).with_effect(Effect::Unknown));
            }
            Err(error) => error,
        };
        if error.failure().effect == Effect::Undone {
            if lease.stored_despite(error.failure()).await {
                error = error.with_effect(Effect::Unknown);
            }
            let reason = lease.confirm_failover(error.failure()).await;
            error = error.with_reason(reason);
        }
        Err(error)
    }

    #[cold]
    fn failed(&self, error: Error, attempt: Try) -> Box<Failed<Infallible>> {
        let mut failed = if attempt.force_read_only && refuses_write(error.failure()) {
            let error = error.with_reason(Reason::Other).with_effect(Effect::Unknown);
            Failed::new(
                error.with_message("a read whose reply was lost turned out to write"),
                Kind::Write,
            )
        } else {
            Failed::new(error, self.summary.kind)
        };
        let sql = self.operation.sql();
        failed.keyword = sql::first_keyword(sql, D::DIALECT).map(str::to_owned);
        failed.facts.authorized = self.call.config.authorizes(Some(sql), D::DIALECT);
        failed.facts.rows_delivered = self.operation.rows_delivered();
        failed
    }
}
