//! A transaction's two ends, and what goes with each so that a lost COMMIT can be settled.

use super::state::{Phase, Transaction};
use crate::db::commit::{Ticket, Writes, explain};
use crate::engine::{Begin, Residue};
use crate::failure::{Error, ErrorKind, Outcome, Reason};
use crate::service::{CommitError, Driver};

impl<D: Driver> Transaction<D> {
    /// `may_query` says that a query of ours would fix the snapshot no sooner than the body's own.
    pub(super) async fn begin(&mut self, may_query: bool) -> Result<(), Error> {
        let pool = self.plan.db.pool.clone();
        for _ in 0..pool.limits.max_connections {
            match self.send_begin(may_query).await {
                // A connection that died in the pool is no fault of this call's, and costs it no retry.
                Err(error)
                    if error.failure().reason == Reason::Connection
                        && self.lease.as_ref().is_some_and(|lease| lease.was_stale()) =>
                {
                    self.lease = None;
                    self.lease = Some(pool.acquire(self.plan.waits_for_server).await?);
                }
                result => return result,
            }
        }
        self.send_begin(may_query).await
    }

    async fn send_begin(&mut self, may_query: bool) -> Result<(), Error> {
        let (plan, connection) =
            (&self.plan, &mut **self.lease.as_mut().expect("set by the caller"));
        let (server, checks, mut writes) = (*connection.server(), &plan.db.checks, Vec::new());
        if plan.key.is_some() && server.lacks_atomic_commit {
            let message =
                "this server may commit a key without its work, so it cannot have idempotency keys";
            return Err(Error::refused(ErrorKind::Config, message));
        }
        let needs_ticket =
            (!plan.mode.read_only || plan.key.is_some()) && !server.lacks_atomic_commit;
        if let Some(ledger) = checks.ledger.as_ref().filter(|_| needs_ticket) {
            ledger.locate(connection).await?;
            writes.extend(plan.key.as_ref().map(|key| key.claim(ledger)));
            // A server in this process loses no replies.
            if !server.is_embedded {
                let slot = ledger.take_slot(connection)?;
                writes.extend(ledger.first_write(&slot));
                self.ticket = Some(Ticket::Slot(slot));
            }
        }
        let has_ids = needs_ticket && checks.by_transaction_id && server.has_transaction_ids;
        let begin = Begin {
            mode: plan.mode,
            writes: &writes,
            claims_key: plan.key.is_some(),
            settings: plan.settings.as_deref().unwrap_or_default(),
            lock_timeout: plan.lock_timeout,
            take_id: has_ids && may_query && !plan.expects_only_reads,
            name_session: may_query,
        };
        let is_ledgers = !writes.is_empty() && begin.settings.is_empty();
        let begun = connection.begin(begin, plan.key.as_ref().map(|key| key.wait)).await;
        let begun = begun.map_err(|error| if is_ledgers { explain(error) } else { error })?;
        self.ticket = begun.id.map(Ticket::TransactionId).or(self.ticket.take());
        self.lift_lock_timeout = begun.lift_lock_timeout;
        if begun.has_shorter_lock_timeout { self.lift_lock_timeout().await } else { Ok(()) }
    }

    /// After an error the phase says whether the transaction is doomed, or its fate unknown.
    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        self.check_has_finished(0)?;
        self.start_step(|| true).await?;
        match self.send_commit().await {
            Ok(()) => {
                self.phase = Phase::Committed;
                Ok(())
            }
            Err(CommitError::Lost(error)) if !self.plan.mode.read_only => Err(error),
            Err(CommitError::Refused(error)) if self.sent.write => {
                Err(self.ask_what_is_left(error, Some("commit")).await)
            }
            Err(CommitError::Refused(error) | CommitError::Lost(error)) => {
                Err(self.fail(error, Some("commit")))
            }
        }
    }

    async fn send_commit(&mut self) -> Result<(), CommitError> {
        let (db, engine) = (self.plan.db.clone(), self.connection().engine());
        let lacks_id = self.ticket.is_none()
            && !self.plan.mode.read_only
            && db.checks.by_transaction_id
            && engine.server().has_transaction_ids;
        if lacks_id && !self.sent.write {
            // A view can hide a write. This finds that out without a round trip of its own.
            (self.ticket, self.phase) = (Some(Ticket::WroteNothing), Phase::Committing);
            match self.connection().commit(&engine.require_nothing_written()).await {
                Err(CommitError::Refused(error)) if engine.found_a_write(error.failure()) => {}
                result => return result,
            }
            (self.ticket, self.phase, self.sent.write) = (None, Phase::Busy, true);
            self.connection().batch(&engine.rollback_to(0)).await.map_err(CommitError::Refused)?;
        }
        if lacks_id {
            let id =
                engine.transaction_id(self.connection()).await.map_err(CommitError::Refused)?;
            self.ticket = id.map(Ticket::TransactionId);
        }
        let mut writes = Vec::new();
        if let Some(ledger) = &db.checks.ledger {
            let role_may_differ = self.sent.local_setting
                || self.plan.settings.is_some()
                || self.connection().residue() != Residue::None;
            writes.extend(
                self.plan
                    .key
                    .as_ref()
                    .zip(self.result.as_ref())
                    .map(|(key, json)| key.store(ledger, json)),
            );
            if let Some(Ticket::Slot(slot)) = &self.ticket {
                writes = ledger.last_writes(slot, writes, role_may_differ);
            }
            ledger.prune_if_due(&db);
        }
        self.phase = Phase::Committing;
        self.connection().commit(&writes).await
    }

    pub(super) async fn roll_back(&mut self) {
        let Some(lease) = &mut self.lease else { return };
        // Only its answer can show that a table without transactions kept nothing.
        let (before, is_at_risk) = (self.left, self.sent.write && lease.is_in_transaction());
        if is_at_risk && lease.engine().has_tables_without_transactions() {
            self.left = Outcome::Unknown;
        }
        self.left = before.max(lease.rollback().await);
        if lease.is_usable() {
            self.writes = Writes::default();
        }
    }
}
