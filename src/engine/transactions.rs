//! What an engine knows of transactions, and of what a failure leaves behind.

use std::time::Duration;

use async_trait::async_trait;

use super::{Ask, SessionId, TextRows};
use crate::failure::{Effect, Error, Failure, Outcome, Reason};
use crate::request::Setting;
use crate::sql::Summary;

/// A transaction's isolation level. SQLite is always serializable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// `READ COMMITTED`.
    ReadCommitted,
    /// `REPEATABLE READ`.
    RepeatableRead,
    /// SQL Server's `SNAPSHOT`. Elsewhere, `REPEATABLE READ`.
    Snapshot,
    /// `SERIALIZABLE`.
    Serializable,
}

impl Isolation {
    pub(super) fn sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Self::RepeatableRead | Self::Snapshot => "ISOLATION LEVEL REPEATABLE READ",
            Self::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    pub isolation: Option<Isolation>,
    pub read_only: bool,
    pub immediate: bool,
}

/// All that goes to the server in BEGIN's round trip.
#[derive(Clone, Copy, Default)]
pub(crate) struct Begin<'a> {
    pub mode: Mode,
    /// The ledger's statements.
    pub writes: &'a [String],
    /// They claim a key, and must see every commit that a cluster has made.
    pub claims_key: bool,
    pub settings: &'a [Setting],
    pub lock_timeout: Option<Duration>,
    pub take_id: bool,
    /// Ask which session this is, because the login could not tell.
    pub name_session: bool,
}

pub(crate) struct BeginText {
    /// Opens the transaction.
    pub open: String,
    pub then: Vec<String>,
    /// Undoes, after the transaction, what these set on the session.
    pub undo: Vec<String>,
}

/// What the server answered to BEGIN.
#[derive(Default)]
pub(crate) struct Begun {
    pub id: Option<TransactionId>,
    pub session: Option<SessionId>,
    /// If our lock timeout is in force: the statement that puts the user's back.
    pub lift_lock_timeout: Option<String>,
    /// The user's own lock timeout is as short as ours.
    pub has_shorter_lock_timeout: bool,
}

/// A server's number for a transaction, and what tells that run of that server from others.
pub(crate) struct TransactionId {
    pub(super) number: u64,
    pub(super) server_run: [String; 2],
}

/// What became of a COMMIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate<T = ()> {
    Committed(T),
    /// Final: it can never commit afterwards.
    NotCommitted,
    /// Ask again.
    NotYet,
    CannotTell,
}

#[async_trait]
pub(crate) trait Transactions: Sync {
    async fn begin(&self, session: &mut dyn Ask, begin: &Begin<'_>) -> Result<BeginText, Error>;

    fn begun(&self, _begin: &Begin<'_>, _rows: TextRows) -> Begun {
        Begun::default()
    }

    /// Whether a failed BEGIN may mean that the server is a standby.
    fn is_standby_refusal(&self, _failure: Failure) -> bool {
        false
    }

    /// Runs `writes`, and commits only if they succeed. With `chain`, another transaction follows.
    fn commit(&self, writes: &[String], _chain: bool) -> String {
        then(writes, "COMMIT")
    }

    /// Whether an error in answer to COMMIT proves a rollback.
    async fn commit_was_refused(&self, _session: &mut dyn Ask, failure: Failure) -> bool {
        is_undone(failure)
    }

    fn rollback(&self) -> &'static str {
        "ROLLBACK"
    }

    fn savepoint(&self, depth: u32) -> String {
        format!("SAVEPOINT db_retry_{depth}")
    }

    fn release(&self, depth: u32) -> Option<String> {
        Some(format!("RELEASE SAVEPOINT db_retry_{depth}"))
    }

    fn rollback_to(&self, depth: u32) -> String {
        format!("ROLLBACK TO SAVEPOINT db_retry_{depth}; RELEASE SAVEPOINT db_retry_{depth}")
    }

    /// Reads the answer to a rollback, whole or to a savepoint.
    fn rolled_back(&self, _rows: &TextRows) -> Outcome {
        Outcome::NotApplied
    }

    /// Whether the statement was turned away because an earlier one failed in its transaction.
    fn is_aborted(&self, _failure: Failure) -> bool {
        false
    }

    /// Whether a lock timeout leaves the rest of the transaction fit to go on.
    fn survives_lock_timeout(&self) -> bool {
        true
    }

    /// Marks the transaction before opaque SQL, which could end it and begin another.
    async fn mark(&self, session: &mut dyn Ask) -> Result<TextRows, Error> {
        session.ask(&self.savepoint(0)).await
    }

    /// Whether the marked transaction is still the open one.
    async fn survived(
        &self,
        session: &mut dyn Ask,
        _mark: &TextRows,
        statement_failed: bool,
    ) -> bool {
        // An aborted PostgreSQL transaction accepts nothing but a rollback.
        let sql =
            self.release(0).filter(|_| !statement_failed).unwrap_or_else(|| self.rollback_to(0));
        session.ask(&sql).await.is_ok_and(|rows| self.rolled_back(&rows) == Outcome::NotApplied)
    }

    /// Whether a statement with this first keyword stays, or commits others, whatever happens next.
    fn escapes_rollback(&self, _keyword: &str) -> bool {
        false
    }

    /// After a failure in a transaction that has written: what a rollback will leave.
    async fn left_in_transaction(&self, _session: &mut dyn Ask, _failure: Failure) -> Outcome {
        Outcome::NotApplied
    }

    /// What a write in autocommit stored, though the server rejected it with `failure`.
    async fn left_by_statement(
        &self,
        _session: &mut dyn Ask,
        _statement: (&str, &Summary),
        _failure: Failure,
    ) -> Outcome {
        Outcome::NotApplied
    }

    fn has_tables_without_transactions(&self) -> bool {
        false
    }

    /// What a write leaves when its transaction is rolled back, asked of another session.
    async fn left_by_lost_write(
        &self,
        _session: &mut dyn Ask,
        _statement: (&str, &Summary),
    ) -> Outcome {
        Outcome::NotApplied
    }

    /// Whether a read-only transaction, or a read-only server, turned a write away.
    fn refuses_write(&self, failure: Failure) -> bool {
        failure.has_sqlstate("25006")
    }

    /// Whether opaque SQL that succeeded must be shown to have left the transaction as it was.
    fn may_hide_transaction(&self, _summary: &Summary) -> bool {
        true
    }

    /// Whether the statement failed, having stored nothing, only because a transaction was open.
    fn needs_autocommit(&self, _failure: Failure) -> bool {
        false
    }

    /// Asks for the open transaction's id. One is given out if it has none.
    async fn transaction_id(&self, _session: &mut dyn Ask) -> Result<Option<TransactionId>, Error> {
        Ok(None)
    }

    /// Statements that fail, under savepoint 0, if the transaction has written anything.
    fn require_nothing_written(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether they did.
    fn found_a_write(&self, _failure: Failure) -> bool {
        false
    }

    async fn fate(&self, _session: &mut dyn Ask, _id: &TransactionId) -> Result<Fate, Error> {
        Ok(Fate::CannotTell)
    }
}

/// A server's timeout can be noticed just after the commit.
pub(super) fn is_undone(failure: Failure) -> bool {
    failure.effect == Effect::Undone && failure.reason != Reason::Timeout
}

pub(super) fn then(statements: &[String], last: &str) -> String {
    statements.iter().flat_map(|statement| [statement, "; "]).chain([last]).collect()
}
