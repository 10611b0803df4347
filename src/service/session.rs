//! One connection that a caller keeps, and sends its own BEGIN and COMMIT on.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

use super::statement::check_is_self_contained;
use super::{CommitError, Lease, Lone, Pool, Reply, StatementDriver};
use crate::attempt::Bounds;
use crate::engine::Residue;
use crate::failure::{Effect, Error, ErrorKind, Failure, Outcome, Reason, Sender, Snapshot};
use crate::request::{Request as _, Statement};
use crate::sql::{self, Kind, Scope};
use crate::telemetry::QueueKind;

type Request<'a> = Lone<'a, Statement>;

pub(super) struct Session<D: StatementDriver> {
    /// `None` while the session holds nothing of the caller's, so that the pool may check it.
    lease: Option<Lease<D>>,
    state: State,
}

enum State {
    Autocommit,
    InTransaction,
    /// A server may be back in autocommit after a failure, and may answer OK to a COMMIT that stores
    /// nothing. So nothing is sent until the caller ends the transaction.
    Failed(Snapshot),
}

/// One call's use of the session. If the call is dropped, the pool stops its statement.
struct Turn<'a, D: StatementDriver>(MutexGuard<'a, Session<D>>);

impl<D: StatementDriver> Drop for Turn<'_, D> {
    fn drop(&mut self) {
        self.0.notice_loss();
    }
}

impl<D: StatementDriver> Session<D> {
    pub fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { lease: None, state: State::Autocommit }))
    }

    pub async fn attempt(
        session: &Mutex<Self>,
        pool: &Arc<Pool<D>>,
        request: &Request<'_>,
        bounds: Bounds<'_>,
    ) -> Result<Reply<D::Row>, Error> {
        let (mut held, mut was_open) = (None, false);
        let result = {
            let work = pin!(async {
                let turn = pool.metrics.wait_in(QueueKind::Session, session.lock());
                let turn = tokio::time::timeout(pool.limits.acquire, turn).await;
                let turn = turn.map_err(|_| pool.late("the session did not come free in time"))?;
                let Turn(session) = held.insert(Turn(turn));
                was_open = !matches!(session.state, State::Autocommit);
                if was_open && bounds.retries_made > 0 {
                    return Err(misuse(
                        "a transaction was begun on this session, so the retry was not sent",
                    ));
                }
                session.run(pool, request).await
            });
            bounds.run(work).await
        };
        let has_lease = held.as_ref().is_some_and(|Turn(session)| session.lease.is_some());
        drop(held);
        let sender = if was_open { Sender::OpenTransaction } else { Sender::Autocommit };
        let cut = |cut: Error| {
            if has_lease { cut.with_effect(Effect::Unknown) } else { pool.cut_short(cut) }
        };
        let is_one_write = only_ends_transaction(request);
        let result = result.unwrap_or_else(|error| Err(cut(error)));
        result.map_err(|error| {
            error.observing(|seen| {
                (seen.sender, seen.is_one_write) = (sender, seen.is_one_write || is_one_write)
            })
        })
    }

    /// Lets go of a connection that is lost, or that holds nothing.
    fn notice_loss(&mut self) {
        let Some(lease) = &self.lease else { return };
        if lease.is_usable() && !lease.is_clean() {
            return;
        }
        let held_state =
            matches!(self.state, State::InTransaction) || lease.residue() == Residue::Certain;
        if !lease.is_usable() && held_state && !matches!(self.state, State::Failed(_)) {
            let message = "the session's connection was lost, and its transaction and settings with it; \
                           send ROLLBACK to start again";
            let failure = Failure::new(Reason::Connection, Effect::Undone);
            self.state =
                State::Failed(Error::new(ErrorKind::Database, failure, message).snapshot());
        }
        self.lease = None;
    }

    async fn run(
        &mut self,
        pool: &Arc<Pool<D>>,
        request: &Request<'_>,
    ) -> Result<Reply<D::Row>, Error> {
        let (summary, sql) = (request.summary, request.operation.text());
        let keyword = sql::first_keyword(sql, D::DIALECT).unwrap_or_default();
        let is_rollback =
            ["rollback", "abort"].iter().any(|word| word.eq_ignore_ascii_case(keyword));
        let only_ends = only_ends_transaction(request);
        match &self.state {
            State::Failed(failed) if only_ends => {
                // Only a procedure that ended the transaction can have stored part of it.
                let error = failed.to_error();
                let is_ended = error.kind() == ErrorKind::Misuse;
                let error = if is_ended { error } else { error.with_effect(Effect::Undone) };
                let left = self.roll_back().await;
                return left.and(if is_rollback { Ok(Reply::default()) } else { Err(error) });
            }
            State::Failed(failed) if !is_rollback || self.lease.is_none() => {
                return Err(failed.to_error().with_effect(Effect::NotSent));
            }
            State::Autocommit => {}
            _ if summary.commits_implicitly => {
                return Err(misuse(
                    "the server would commit the transaction before this statement",
                ));
            }
            _ => {}
        }
        let lease = match &mut self.lease {
            Some(lease) => lease,
            None => self.lease.insert(pool.acquire(request.waits_for_server).await?),
        };
        let (was_open, is_pooled) = (lease.is_in_transaction(), lease.server().pooler.is_some());
        let is_plain = !summary.controls_transaction && !summary.tx.may_open;
        let is_whole_transaction = summary.tx.left_open == 0 && !only_ends;
        if !was_open && (is_plain || is_pooled && is_whole_transaction) {
            if is_pooled {
                check_is_self_contained(summary, sql, D::DIALECT)?;
            }
            let result = request.send(lease).await;
            lease.rollback().await;
            return result;
        }
        if !request.settings.is_empty() {
            return Err(misuse(
                "`with_setting` is for a statement that is no part of a transaction",
            ));
        }
        // The session must be reset before the pooler takes it back.
        if is_pooled && !only_ends && summary.tx.ends_outer > 0 {
            return Err(misuse(
                "behind a pooler, send COMMIT or ROLLBACK as a statement of its own",
            ));
        }
        if summary.kind == Kind::Opaque {
            request.may_be_applied();
        }
        if was_open && only_ends && is_pooled {
            let committed = if is_rollback { Ok(()) } else { lease.commit(&[]).await };
            self.roll_back().await?;
            return committed.map(|()| Reply::default()).map_err(|error| match error {
                CommitError::Refused(error) => error,
                CommitError::Lost(error) => error.into_commit_unknown(),
            });
        }

        let result = lease.run(request.operation, summary, request.query_timeout).await;
        match result {
            Ok(reply) => {
                if summary.kind == Kind::Write && summary.tx.left_open > 0 {
                    lease
                        .adopt_transaction()
                        .await
                        .map_err(|error| error.with_effect(Effect::Undone))?;
                } else if summary.controls_transaction || summary.kind == Kind::Opaque {
                    lease.refresh_state().await.ok();
                }
                // If that check was lost, only a statement that surely ended the transaction counts as having done so.
                let is_open =
                    if lease.is_usable() { lease.is_in_transaction() } else { !only_ends };
                if was_open && !is_open && !summary.controls_transaction {
                    let message = "a procedure ended the transaction, so part of it may be stored";
                    let error = misuse(message).with_effect(Effect::Unknown);
                    self.state = State::Failed(error.snapshot());
                    return Err(error);
                }
                self.state = if is_open { State::InTransaction } else { State::Autocommit };
                Ok(reply)
            }
            Err(error) if only_ends => {
                let is_refused =
                    lease.engine().commit_was_refused(&mut **lease, error.failure()).await;
                self.roll_back().await?;
                Err(if is_refused || is_rollback {
                    error.with_effect(Effect::Undone)
                } else {
                    error.into_commit_unknown()
                })
            }
            Err(error) if was_open => {
                self.state = State::Failed(error.snapshot());
                Err(error)
            }
            Err(error) => {
                lease.assume_transaction();
                lease.rollback().await;
                Err(error)
            }
        }
    }

    async fn roll_back(&mut self) -> Result<(), Error> {
        self.state = State::Autocommit;
        let Some(lease) = &mut self.lease else { return Ok(()) };
        match lease.rollback().await {
            Outcome::Unknown => Err(Error::kept_changes()),
            // With autocommit off, the next transaction has begun.
            Outcome::NotApplied if lease.residue() == Residue::Certain => {
                if lease.refresh_state().await.is_ok() && lease.is_in_transaction() {
                    self.state = State::InTransaction;
                }
                Ok(())
            }
            Outcome::NotApplied => Ok(()),
        }
    }
}

/// Whether it is COMMIT or ROLLBACK, with no other statement.
fn only_ends_transaction(request: &Request<'_>) -> bool {
    let (summary, sql) = (request.summary, request.operation.text());
    summary.scope() == Scope::Closes && sql::is_one_statement(sql, request.operation.dialect())
}

fn misuse(message: &'static str) -> Error {
    Error::refused(ErrorKind::Misuse, message)
}
