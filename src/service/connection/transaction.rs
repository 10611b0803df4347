//! The transitions into and out of a transaction.

use std::time::Duration;

use super::{Connection, Sent, State};
use crate::engine::{Begin, Begun, Residue};
use crate::failure::{Effect, Error, ErrorKind, Outcome, Reason};
use crate::service::Driver;

pub(crate) enum CommitError {
    /// The transaction is not committed, and must still be rolled back.
    Refused(Error),
    /// Its fate is not known.
    Lost(Error),
}

impl<D: Driver> Connection<D> {
    /// `limit` takes the place of the usual one. No failure here has stored anything.
    pub(crate) async fn begin(
        &mut self,
        begin: Begin<'_>,
        limit: Option<Duration>,
    ) -> Result<Begun, Error> {
        match self.send_begin(begin, limit.or(self.patience.reply)).await {
            Ok(begun) => Ok(begun),
            Err(error) if self.engine.is_standby_refusal(error.failure()) => {
                self.rollback().await;
                Err(self.confirm_failover(error.with_reason(Reason::Failover)).await)
            }
            // BEGIN never waits, so a server that does not answer it is not there.
            Err(error)
                if limit.is_none()
                    && begin.writes.is_empty()
                    && matches!(self.state, State::Unanswered(_)) =>
            {
                Err(error.with_reason(Reason::Connection).with_effect(Effect::Undone))
            }
            Err(error) => {
                let effect = error.failure().effect.min(Effect::Undone);
                Err(error.with_effect(effect))
            }
        }
    }

    async fn send_begin(
        &mut self,
        mut begin: Begin<'_>,
        limit: Option<Duration>,
    ) -> Result<Begun, Error> {
        let engine = self.engine();
        begin.name_session &= self.session.is_none();
        if !begin.settings.is_empty() && self.baseline.is_none() {
            // Taken later, it would hold these settings.
            self.baseline = Some(engine.baseline(self).await?);
        }
        self.has_own_settings |= begin.mode.isolation.is_some() || !begin.settings.is_empty();
        let text = engine.begin(self, &begin).await?;
        let mut statements = text.then;
        self.undo = text.undo;
        if self.has_hook_for_each_transaction() {
            self.batch_as(Some(Sent::InTransaction), limit, &text.open).await?;
            self.set_up_transaction().await?;
        } else {
            statements.insert(0, text.open);
        }
        if statements.is_empty() {
            return Ok(Begun::default());
        }
        let rows = self.batch_as(Some(Sent::InTransaction), limit, &statements.join("; ")).await;
        // Half of the settings may be in force, and our undoing would then be wrong.
        let rows = rows.inspect_err(|error| {
            if !begin.settings.is_empty() && !error.failure().is_duplicate_key() {
                self.give_up_undoing();
            }
        })?;
        let mut begun = engine.begun(&begin, rows);
        self.session = self.session.take().or(begun.session.take());
        Ok(begun)
    }

    fn has_hook_for_each_transaction(&self) -> bool {
        self.server().pooler.is_some() && self.host.hooks.after_connect.is_some()
    }

    /// Behind a pooler, runs the user's hook on the session that this transaction holds.
    async fn set_up_transaction(&mut self) -> Result<(), Error> {
        if self.has_hook_for_each_transaction() {
            self.residue = Residue::Certain;
            self.run_hook().await?;
            if !self.has_checked_hook && self.engine().is_in_autocommit(self).await? {
                self.retire();
                let message = "behind a pooler, the after_connect hook must not end the transaction that it runs in";
                return Err(Error::refused(ErrorKind::Config, message));
            }
            self.has_checked_hook = true;
        }
        Ok(())
    }

    /// After the user's own BEGIN, does what ours would have.
    pub(in crate::service) async fn adopt_transaction(&mut self) -> Result<(), Error> {
        self.assume_transaction();
        let engine = self.engine();
        if !engine.local_settings().is_empty() {
            self.batch(&engine.local_settings().join("; ")).await?;
        }
        self.set_up_transaction().await
    }

    /// Runs `writes` and commits, in one round trip.
    pub(crate) async fn commit(&mut self, writes: &[String]) -> Result<(), CommitError> {
        // A pooler would give the session away before it has been reset. The reset cannot go with
        // COMMIT, because its failure would look like the commit's.
        let chain = self.residue != Residue::None && self.engine.reset().is_some();
        let sql = self.with_undo(self.engine.commit(writes, chain));
        let after_end = self.after_end.take();
        let result = match self.batch_as(Some(Sent::Commit), self.patience.reply, &sql).await {
            Ok(_) if chain => Ok(()),
            Ok(_) => {
                self.ended();
                Ok(())
            }
            Err(error) if self.engine().commit_was_refused(self, error.failure()).await => {
                Err(CommitError::Refused(error))
            }
            Err(error) => return Err(CommitError::Lost(error)),
        };
        self.after_end = after_end;
        if result.is_ok() {
            self.after_end.take().into_iter().for_each(|hook| hook());
        }
        result
    }

    /// For a lone statement, whose time limit covers its commit too.
    pub(in crate::service) async fn commit_within(
        &mut self,
        limit: Option<Duration>,
    ) -> Result<(), CommitError> {
        self.patience.reply = self.patience.reply.into_iter().chain(limit).min();
        self.commit(&[]).await
    }

    /// Says what the rollback left. If it fails the connection is closed, which rolls back too.
    pub(crate) async fn rollback(&mut self) -> Outcome {
        if self.state != State::InTransaction {
            return Outcome::NotApplied;
        }
        let mut sql = self.with_undo(self.engine.rollback().into());
        let reset = self.engine.reset().filter(|_| self.residue != Residue::None);
        let resets = reset.inspect(|reset| sql.extend(["; ", reset])).is_some();
        let Ok(rows) = self.batch(&sql).await else {
            self.state =
                if self.is_usable() { State::Lost(Sent::InTransaction) } else { self.state };
            return Outcome::NotApplied;
        };
        self.ended();
        if resets {
            self.residue = Residue::None;
        }
        let left = self.engine.rolled_back(&rows);
        // MariaDB would repeat its warning to the next borrower.
        if left == Outcome::Unknown {
            self.retire();
        }
        left
    }

    /// Runs `hook` when the open transaction is known to have ended, and never if that is in doubt.
    pub(crate) fn after_end(&mut self, hook: impl FnOnce() + Send + 'static) {
        self.after_end = Some(Box::new(hook));
    }

    /// For when it is not known how much there is to undo.
    pub(super) fn give_up_undoing(&mut self) {
        if !std::mem::take(&mut self.undo).is_empty() {
            self.retire();
        }
    }

    fn with_undo(&self, mut sql: String) -> String {
        sql.extend(self.undo.iter().flat_map(|undo| ["; ", undo]));
        sql
    }

    fn ended(&mut self) {
        self.state = State::Autocommit;
        self.undo.clear();
        self.after_end.take().into_iter().for_each(|hook| hook());
        if self.server().pooler.is_some() {
            self.session = None;
        }
    }
}
