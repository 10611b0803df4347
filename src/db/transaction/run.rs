//! One run of a transaction, from its wait for a connection to its commit check.
//!
//! A run's state lives outside its future, because a layer's timeout may drop that at any point
//! and we must still know how far it got.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::time::Instant;

use super::Tx;
use super::state::{OPEN, Phase, Plan, Transaction};
use crate::attempt::Bounds;
use crate::context::{self, Body};
use crate::db::TxOptions;
use crate::db::call::{Call, Earlier, used_own_db};
use crate::db::commit::{self, KeyRow, Ticket, key_busy};
use crate::db::queue::{Permit, Site};
use crate::engine::Fate;
use crate::failure::{Effect, Error, ErrorKind, Failure, Outcome, Reason};
use crate::service::{Driver, Operation};
use crate::telemetry::QueueKind;

/// How a run ended.
pub(in crate::db) enum End {
    Committed {
        wrote: bool,
    },
    /// An earlier call has done this key's work.
    Stored(KeyRow),
    /// The body returned an error of its own. `left` is what it wrote elsewhere.
    Declined {
        left: Outcome,
    },
    Failed(Error),
    /// COMMIT was sent, and no check could tell its fate.
    InDoubt(Error),
    /// We rolled it back for our own reasons, and the caller need not hear of that.
    RunAgain,
}

pub(in crate::db) struct Run<'a, D: Driver> {
    call: &'a Call<'a, D>,
    options: &'a TxOptions,
    earlier: Earlier,
    pub(super) bounds: Bounds<'a>,
    /// The call site, and when the call began.
    pub(super) site: Option<(&'a Arc<Site>, Instant)>,
    /// How often our lock timeout has ended this call's runs. `None` if it may not be used.
    pub(super) lock_timeouts_hit: Option<u32>,
    /// Roll back even if the body succeeds.
    pub(super) is_rehearsal: bool,
    body: Arc<Body>,
    permit: Option<Permit<'a>>,
    tx: Option<Tx<D>>,
    key_was_free: bool,
}

impl<'a, D: Driver> Run<'a, D> {
    pub fn new(call: &'a Call<'a, D>, options: &'a TxOptions, earlier: Earlier) -> Self {
        let body = Body {
            db: call.db.id(),
            outer: context::body(),
            writes: Arc::default(),
            used_own_db: AtomicBool::new(false),
        };
        Self {
            call,
            options,
            earlier,
            bounds: call.bounds(earlier),
            site: None,
            lock_timeouts_hit: None,
            is_rehearsal: false,
            body: Arc::new(body),
            permit: None,
            tx: None,
            key_was_free: false,
        }
    }

    /// Also gives what the body returned, if it got that far.
    pub(super) async fn body<T, E, F>(mut self, body: F) -> (End, Option<Result<T, E>>)
    where
        F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E>,
    {
        let (mut output, bounds, scope) = (None, self.bounds, self.body.clone());
        let result = {
            let work = pin!(async {
                if let Some(row) = Box::pin(self.open()).await? {
                    return Ok(End::Stored(row));
                }
                let tx = self.tx.as_mut().expect("it is open");
                let succeeded = output.insert(context::in_body(scope, body(tx)).await).is_ok();
                Box::pin(self.finish(succeeded)).await
            });
            bounds.run(work).await
        };
        (Box::pin(self.conclude(result)).await, output)
    }

    /// A transaction of one statement.
    pub async fn statement<O: Operation<D>>(mut self, operation: &O) -> (End, Option<O::Output>) {
        let (mut output, bounds) = (None, self.bounds);
        let result = {
            let work = pin!(async {
                self.open().await?;
                output = self.transaction().run(operation).await.ok();
                self.finish(output.is_some()).await
            });
            bounds.run(work).await
        };
        (self.conclude(result).await, output)
    }

    fn transaction(&mut self) -> &mut Transaction<D> {
        self.tx.as_mut().expect("it is open").transaction()
    }

    /// Gives the key's row, if an earlier call has stored one.
    async fn open(&mut self) -> Result<Option<KeyRow>, Error> {
        let (call, options) = (self.call, self.options);
        if let Some((site, began)) = self.site.filter(|_| self.earlier.lost_conflict) {
            let turn = Box::pin(site.wait_turn(began, call.db.pool.limits.acquire));
            self.permit = call.db.pool.metrics.wait_in(QueueKind::CallSite, turn).await?;
        }
        let lease = call.db.pool.acquire(call.waits_for_server).await?;
        let defers = lease.server().defers_begin && options.key.is_none();
        let shortens =
            self.site.zip(self.lock_timeouts_hit).filter(|_| lease.server().finds_deadlocks_slowly);
        let lock_timeout = shortens.and_then(|((site, _), hit)| site.lock_timeout(hit));
        let plan = Plan {
            db: call.db.clone(),
            narrowed: call.narrowed.clone(),
            mode: options.mode,
            key: options.key.clone(),
            settings: call.settings.clone(),
            query_timeout: call.query_timeout,
            lock_timeout,
            unwarned_site: shortens
                .filter(|(_, hit)| *hit == 0 && lock_timeout.is_none())
                .map(|((site, _), _)| site.clone()),
            waits_for_server: call.waits_for_server,
            expects_only_reads: self.site.is_some_and(|(site, _)| site.last_only_read()),
            body: self.body.clone(),
        };
        let tx = self.tx.insert(Tx::new(Transaction::new(plan, lease))).transaction();
        if defers {
            return Ok(None);
        }
        let Err(error) = tx.start_step(|| true).await else {
            (tx.phase, self.key_was_free) = (OPEN, true);
            return Ok(None);
        };
        let (failure, is_shared_lock) =
            (error.failure(), tx.lease.as_ref().is_none_or(|lease| lease.server().is_embedded));
        drop(error);
        let may_be_stall = self.earlier.attempts < 4
            && tx.lease.as_ref().is_some_and(|lease| lease.server().can_stall);
        match (&options.key, &call.db.checks.ledger, failure.reason) {
            (Some(key), Some(ledger), _) if failure.is_duplicate_key() => {
                // On a cluster, only this member is sure to have the row.
                tx.roll_back().await;
                let row = key
                    .read(ledger, tx.connection())
                    .await
                    .map_err(|error| error.with_effect(Effect::Undone))?;
                let pruned = Failure::new(Reason::Serialization, Effect::Undone);
                row.map(Some).ok_or_else(|| {
                    Error::new(ErrorKind::Database, pruned, "the key expired while it was read")
                })
            }
            // A cluster's stall looks like a wait for the key, so the first few are taken for an outage.
            (Some(_), _, Reason::Timeout | Reason::LockTimeout) if may_be_stall => {
                tx.connection().retire();
                let stall = Failure::new(Reason::Connection, Effect::Undone);
                Err(Error::new(ErrorKind::Database, stall, "the cluster did not answer in time"))
            }
            (Some(_), _, Reason::Timeout) if tx.lease.is_some() => Err(key_busy()),
            // In an embedded database any writer holds the lock, not just one with this key.
            (Some(_), _, Reason::LockTimeout) if !is_shared_lock => Err(key_busy()),
            _ => self.roll_back().await.map(|_| None),
        }
    }

    /// A failure is an `Err`, so that the user's layers see it.
    async fn finish(&mut self, body_succeeded: bool) -> Result<End, Error> {
        let (call, used_own) = (self.call, self.body.used_own_db.load(SeqCst));
        let scripted = call
            .db
            .rehearsal
            .failure_at(self.earlier)
            .filter(|_| self.site.is_some() && !self.is_rehearsal);
        let (is_rehearsal, tx) = (self.is_rehearsal, self.transaction());
        let is_sound = tx.check_has_finished(0).is_ok();
        if !body_succeeded {
            return self.roll_back().await;
        }
        if let Some(error) = used_own.then(used_own_db).or(scripted) {
            tx.fail(error, Some("commit"));
        } else if is_sound && is_rehearsal {
            tx.phase = OPEN;
            return match self.roll_back().await? {
                End::Declined { left: Outcome::NotApplied } => Ok(End::RunAgain),
                _ => Err(Error::refused(
                    ErrorKind::Misuse,
                    "the body wrote through another Db, so it is not safe to run twice",
                )),
            };
        }
        if is_sound && !tx.plan.mode.read_only {
            call.observer.set_outcome(Outcome::Unknown);
        }
        match tx.commit().await {
            Ok(()) => return Ok(End::Committed { wrote: tx.sent.write || tx.plan.key.is_some() }),
            Err(error) if matches!(tx.phase, Phase::Committing) => return Err(error),
            // Dropping it frees the driver's error for the final report.
            Err(error) => drop(error),
        }
        self.roll_back().await
    }

    async fn roll_back(&mut self) -> Result<End, Error> {
        let (elsewhere, tx) = (self.body.writes.count() > 0, self.transaction());
        tx.roll_back().await;
        let Some(doom) = tx.take_doom() else {
            let left = if elsewhere { Outcome::Unknown } else { Outcome::NotApplied };
            return if tx.left == Outcome::Unknown {
                Err(Error::kept_changes())
            } else {
                Ok(End::Declined { left })
            };
        };
        let mut error = doom.error.to_error();
        match &mut tx.lease {
            Some(lease)
                if tx.plan.mode.read_only && lease.engine().refuses_write(error.failure()) =>
            {
                error = error.with_reason(Reason::Other);
            }
            Some(lease) => error = lease.confirm_failover(error).await,
            None => {}
        }
        if doom.is_own_lock_timeout && tx.left == Outcome::NotApplied && !elsewhere {
            return Ok(End::RunAgain);
        }
        let effect = if tx.left == Outcome::Unknown {
            Effect::Unknown
        } else {
            error.failure().effect.min(Effect::Undone)
        };
        let effect = if tx.sent.write { effect.max(Effect::Undone) } else { effect };
        Err(error.with_effect(effect).observing(|observed| observed.keyword = doom.keyword))
    }

    /// Gives the connection back, and settles any doubt. The outer error is a layer's or the deadline's.
    async fn conclude(mut self, result: Result<Result<End, Error>, Error>) -> End {
        let (call, mut tx) = (self.call, self.tx.take().map(Tx::into_transaction));
        let is_committing = tx
            .as_ref()
            .is_some_and(|tx| matches!(tx.phase, Phase::Committing) && !tx.plan.mode.read_only);
        let end = match (result, &tx) {
            (Ok(Ok(end)), _) => end,
            (Ok(Err(error)) | Err(error), _) if is_committing => End::InDoubt(error),
            (Ok(Err(error)), _) => End::Failed(error),
            (Err(cut), Some(tx)) if tx.left == Outcome::Unknown => {
                End::Failed(cut.with_effect(Effect::Unknown))
            }
            (Err(cut), Some(_)) => End::Failed(cut.with_effect(Effect::Undone)),
            (Err(cut), None) => End::Failed(call.db.pool.cut_short(cut)),
        };
        let sent = tx.as_ref().map(|tx| tx.sent).unwrap_or_default();
        self.teach_site(&end, sent.write);
        if let Some(lease) = tx.as_mut().and_then(|tx| tx.lease.take()) {
            lease.release(call.deadline).await;
        }
        let writes = tx.as_mut().map(|tx| std::mem::take(&mut tx.writes)).unwrap_or_default();
        let end = match (end, tx) {
            (
                End::InDoubt(error),
                Some(Transaction { ticket: Some(ticket), left: Outcome::NotApplied, .. }),
            ) => {
                self.settle(
                    &ticket,
                    error.observing(|observed| observed.keyword = Some("commit".into())),
                )
                .await
            }
            (end, _) => end,
        };
        let end = match end {
            End::Failed(error) if error.failure().effect == Effect::Undone => {
                // A body is taken to write to tables with transactions, unless the server says not.
                let assumed =
                    if self.site.is_some() { Outcome::NotApplied } else { Outcome::Unknown };
                match Box::pin(writes.left(call)).await.unwrap_or(assumed) {
                    Outcome::Unknown => End::Failed(error.with_effect(Effect::Unknown)),
                    Outcome::NotApplied => End::Failed(error),
                }
            }
            end => end,
        };
        let describe = |error: Error| {
            let (queued, is_keyed) = (
                self.site.is_some_and(|(site, _)| site.orders(error.failure())),
                self.options.key.is_some(),
            );
            let is_ours = matches!(error.kind(), ErrorKind::Config | ErrorKind::Misuse)
                && error.failure().code.is_none();
            error.observing(|observed| {
                (observed.queued, observed.unauthorized) = (queued, sent.unauthorized);
                observed.wrote_elsewhere = self.body.writes.count() > 0;
                (observed.keyed, observed.key_unread) =
                    (is_keyed, is_keyed && !self.key_was_free && !is_ours);
            })
        };
        match end {
            End::Failed(error) => End::Failed(describe(error)),
            End::InDoubt(error) => End::InDoubt(describe(error)),
            end => end,
        }
    }

    fn teach_site(&mut self, end: &End, wrote: bool) {
        let Some((site, _)) = self.site else { return };
        let failure = match end {
            End::Failed(error) | End::InDoubt(error) => Some(error.failure()),
            End::RunAgain => Some(Failure::new(Reason::LockTimeout, Effect::Undone)),
            End::Committed { .. } => {
                site.set_last_only_read(!wrote);
                None
            }
            End::Stored(_) | End::Declined { .. } => None,
        };
        if failure.is_some_and(|failure| failure.reason == Reason::Deadlock) {
            site.met_deadlock();
        }
        if let Some(permit) = self.permit.take() {
            permit.finish(failure);
        }
    }

    async fn settle(&mut self, ticket: &Ticket, error: Error) -> End {
        let call = self.call;
        match commit::settle((call, ticket), call, self.earlier, error.failure()).await {
            Fate::Committed(()) => return End::Committed { wrote: true },
            Fate::NotCommitted => {}
            Fate::NotYet | Fate::CannotTell => return End::InDoubt(error),
        }
        // Another call with this key may have committed since.
        if let (Some(key), Some(ledger)) = (&self.options.key, &call.db.checks.ledger) {
            let read = async { key.read(ledger, &mut *call.db.pool.acquire(true).await?).await };
            match commit::within_limit(call, read).await {
                Some(Ok(Some(row))) => return End::Stored(row),
                read => self.key_was_free = matches!(read, Some(Ok(None))),
            }
        }
        End::Failed(error.with_effect(Effect::Undone))
    }
}
