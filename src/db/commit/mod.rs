//! What became of a COMMIT that got no answer.
//!
//! Looking for the row and rerunning when it is absent is not enough: the COMMIT may still be
//! on its way. Each check here says "not committed" only when the transaction can no longer commit.

mod kept_rows;
mod key;
mod ledger;
mod prune;
mod settings;

use std::time::Duration;

use tokio::time::sleep;

pub(super) use kept_rows::Writes;
pub(super) use key::{Key, KeyRow, key_busy};
pub(super) use ledger::{OpenLedger, Slot, explain};
pub use settings::Ledger;

use super::call::{Call, Earlier};
use crate::attempt::{after, until};
use crate::dialect::Dialect;
use crate::engine::{self, Fate, TransactionId};
use crate::failure::{Error, Failure, Reason};
use crate::service::Driver;
use crate::telemetry::{self, Labels};

/// The checks that a `Db` prepares for.
pub(super) struct Checks {
    pub by_transaction_id: bool,
    pub ledger: Option<OpenLedger>,
    can_lose_replies: bool,
    limit: Duration,
}

impl Checks {
    pub fn new(
        dialect: Dialect,
        by_transaction_id: bool,
        ledger: Option<Ledger>,
        limit: Duration,
    ) -> Self {
        let can_lose_replies = !engine::assumed(dialect).server().is_embedded;
        let ledger = ledger.map(|settings| OpenLedger::new(settings, dialect));
        Self {
            by_transaction_id: by_transaction_id && ledger.is_none(),
            ledger,
            can_lose_replies,
            limit,
        }
    }

    pub fn settles_lone_writes(&self) -> bool {
        self.ledger.is_some() && self.can_lose_replies
    }
}

/// What a transaction left behind, before its COMMIT, for a check to find.
pub(super) enum Ticket {
    /// It could commit only if it had written nothing.
    WroteNothing,
    TransactionId(TransactionId),
    Slot(Slot),
}

/// One way to ask. `Signature` only lets a closure's types appear in an implementation.
pub(super) trait CommitCheck<Signature = (), Found = ()>: Clone {
    fn name(&self) -> &'static str;

    async fn ask(self) -> Result<Fate<Found>, Error>;
}

impl<D: Driver> CommitCheck for (&Call<'_, D>, &Ticket) {
    fn name(&self) -> &'static str {
        if let Ticket::Slot(_) = self.1 { "ledger" } else { "transaction_id" }
    }

    async fn ask(self) -> Result<Fate, Error> {
        let (call, ticket) = self;
        match (ticket, &call.db.checks.ledger) {
            (Ticket::WroteNothing, _) => Ok(Fate::NotCommitted),
            (Ticket::TransactionId(id), _) => {
                let mut lease = call.db.pool.acquire(true).await?;
                lease.engine().fate(&mut *lease, id).await
            }
            (Ticket::Slot(slot), Some(ledger)) => ledger.fence(&call.db.pool, slot).await,
            (Ticket::Slot(_), None) => Ok(Fate::CannotTell),
        }
    }
}

/// Asks until `check` is sure, or the time for it is up. It runs outside the rules, the budget
/// and the user's layers.
pub(super) async fn settle<D: Driver, S, T, C: CommitCheck<S, T>>(
    check: C,
    call: &Call<'_, D>,
    earlier: Earlier,
    failure: Failure,
) -> Fate<T> {
    let name = check.name();
    let ask_until_sure = async move {
        let (mut pause, mut was_rejected) = (Duration::from_millis(2), false);
        loop {
            match check.clone().ask().await {
                // The first may come from a standby, just before its promotion.
                Err(error) if error.failure().reason == Reason::Other => {
                    if std::mem::replace(&mut was_rejected, true) {
                        return Fate::CannotTell;
                    }
                }
                Ok(Fate::NotYet) | Err(_) => {}
                Ok(fate) => return fate,
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    };
    let fate = within_limit(call, ask_until_sure).await.unwrap_or(Fate::CannotTell);
    let found = match fate {
        Fate::Committed(_) => "committed",
        Fate::NotCommitted => "not_committed",
        Fate::NotYet | Fate::CannotTell => "unknown",
    };
    let labels = Labels { commit_in_doubt: !failure.is_duplicate_key(), ..call.observer.labels() };
    let attempt = earlier.attempts.saturating_add(1);
    call.db
        .pool
        .metrics
        .labelling(|| telemetry::commit_check(labels, attempt, failure, name, found));
    fate
}

pub(super) fn within_limit<D: Driver, F: Future>(
    call: &Call<'_, D>,
    check: F,
) -> impl Future<Output = Option<F::Output>> + use<D, F> {
    until(after(call.db.checks.limit).into_iter().chain(call.deadline).min(), check)
}
