//! Runs a transaction until it commits or the policy stops.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::time::Instant;
use tracing::Instrument;

use super::Tx;
use super::lookup::{Find, Lookup};
use super::run::{End, Run};
use crate::attempt::until;
use crate::db::call::{Call, Earlier, Failed};
use crate::db::commit::{KeyRow, key_busy, settle};
use crate::db::queue::{Site, Turn};
use crate::db::{Db, TxOptions};
use crate::engine::Fate;
use crate::failure::{Effect, Error, ErrorKind, Failure, Outcome, Reason, Stop};
use crate::service::Driver;
use crate::telemetry::QueueKind;

/// A call's end, short of a database failure.
enum Ended<T, E> {
    Committed { value: T, wrote: bool },
    Stored(KeyRow),
    Declined { error: E, left: Outcome },
}

/// `replay` makes the result of a key whose work an earlier call has done.
pub(super) async fn run<D, T, E, F, L>(
    db: &Db<D>,
    location: &'static Location<'static>,
    options: TxOptions,
    body: F,
    lookup: Option<L>,
    replay: fn(Vec<u8>) -> Result<T, Error>,
) -> Result<T, E>
where
    D: Driver,
    F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Clone,
    L: Find<D, T, E>,
    E: From<D::Error> + 'static,
{
    let lift = |error: Error| E::from(error.into());
    let (call, mut retries) = Call::admit(db, None, !options.mode.read_only);
    let is_keyed = options.key.is_some();
    let mut turn_away =
        |error: Error| {
            let key_unread = is_keyed && error.kind() != ErrorKind::Misuse;
            lift(retries.turn_away(error.observing(|observed| {
                (observed.keyed, observed.key_unread) = (is_keyed, key_unread)
            })))
        };
    let call = call.map_err(&mut turn_away)?;
    let _turns = match is_keyed || !options.contention_keys.is_empty() {
        true => Box::pin(take_turns(&call, &options)).await.map_err(turn_away)?,
        false => Vec::new(),
    };
    let site = db.shared.sites.get(location);
    let runner = &Runner {
        call: &call,
        site: &site,
        options: &options,
        began: Instant::now(),
        reruns_deadlocks: retries.reruns_deadlocks(),
        lock_timeouts_hit: AtomicU32::new(0),
    };
    let attempts = retries.run(&call.observer, move |earlier| {
        Box::pin(runner.attempt(earlier, body.clone(), lookup.clone()))
    });
    let ended = attempts.instrument(call.observer.span()).await;

    let earlier = retries.outcome();
    call.observer.finish(match &ended {
        Err(failed) => Some(failed.error.failure()),
        Ok(Ended::Declined { .. }) if earlier == Outcome::Unknown => {
            Some(Failure::new(Reason::CommitUnknown, Effect::Unknown))
        }
        Ok(_) => None,
    });
    match ended {
        Ok(Ended::Committed { value, wrote }) => {
            if !wrote && earlier == Outcome::NotApplied {
                retries.stored_nothing();
            }
            Ok(value)
        }
        Ok(Ended::Stored(row)) => {
            let key = options.key.as_ref().expect("only a key has a row");
            key.result_in(row).and_then(replay).map_err(|error| {
                retries.report(&error, error.outcome());
                lift(error)
            })
        }
        // The body may have said no because an earlier attempt did land.
        Ok(Ended::Declined { .. }) if earlier == Outcome::Unknown => {
            retries.stop(Stop::MayBeApplied);
            let error = Error::refused(ErrorKind::CommitUnknown, "").into_commit_unknown();
            retries.report(&error, Outcome::Unknown);
            Err(lift(error))
        }
        Ok(Ended::Declined { error, left }) => {
            // A decoding error or a missing row, which only we know to have been rolled back.
            match (&error as &dyn Any).downcast_ref() {
                Some(ours) => retries.report(ours, left),
                None => retries.stored_nothing(),
            }
            Err(error)
        }
        Err(Failed { error, body_error }) => {
            retries.report(&error, Outcome::NotApplied);
            // The body may have turned the error into one that says that nothing happened.
            let is_bodys_to_tell = earlier == Outcome::NotApplied
                || error.observed().wrote_elsewhere && error.failure().effect != Effect::Unknown;
            Err(body_error.filter(|_| is_bodys_to_tell).unwrap_or_else(|| lift(error)))
        }
    }
}

/// Calls with an equal key wait for one another here, where they hold no connection.
async fn take_turns<'a, D: Driver>(
    call: &Call<'a, D>,
    options: &TxOptions,
) -> Result<Vec<Turn<'a>>, Error> {
    let db = call.db;
    let turns = async {
        let mut turns = Vec::new();
        if let Some(key) = &options.key {
            let queue = u64::from_be_bytes(std::array::from_fn(|index| key.id[index]));
            turns = db.keys.lock(&[queue], key.wait).await.map_err(|_| key_busy())?;
        }
        turns.extend(db.keys.lock(&options.contention_keys, db.pool.limits.acquire).await?);
        Ok(turns)
    };
    let late = || Err(db.pool.late("the deadline passed while the call waited its turn"));
    let turns = until(call.deadline, db.pool.metrics.wait_in(QueueKind::Key, turns));
    turns
        .await
        .unwrap_or_else(late)
        .inspect_err(|error| call.observer.finish(Some(error.failure())))
}

struct Runner<'a, D: Driver> {
    call: &'a Call<'a, D>,
    site: &'a Arc<Site>,
    options: &'a TxOptions,
    began: Instant,
    reruns_deadlocks: bool,
    lock_timeouts_hit: AtomicU32,
}

impl<D: Driver> Runner<'_, D> {
    fn next_run(&self, earlier: Earlier, is_rehearsal: bool) -> Run<'_, D> {
        let times_hit = self.lock_timeouts_hit.load(Relaxed);
        let mut run = Run::new(
            self.call,
            self.options,
            Earlier { lost_conflict: earlier.lost_conflict || times_hit > 0, ..earlier },
        );
        let may_shorten = self.reruns_deadlocks || earlier.lost_deadlock;
        run.lock_timeouts_hit = may_shorten.then_some(times_hit);
        (run.site, run.is_rehearsal) = (Some((self.site, self.began)), is_rehearsal);
        run
    }

    async fn attempt<T, E, F, L>(
        &self,
        earlier: Earlier,
        body: F,
        lookup: Option<L>,
    ) -> Result<Ended<T, E>, Failed<E>>
    where
        F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Clone,
        L: Find<D, T, E>,
    {
        let mut is_rehearsal = self.call.db.rehearsal.runs_bodies_twice && earlier.attempts == 0;
        let (end, output) = loop {
            match self.next_run(earlier, is_rehearsal).body(body.clone()).await {
                (End::RunAgain, _) if is_rehearsal => is_rehearsal = false,
                (End::RunAgain, _) => drop(self.lock_timeouts_hit.fetch_add(1, Relaxed)),
                ended => break ended,
            }
        };
        let lookup =
            |absent_is_final| lookup.map(|find| Lookup { call: self.call, find, absent_is_final });
        match (end, output) {
            (End::Committed { wrote }, Some(Ok(value))) => Ok(Ended::Committed { value, wrote }),
            (End::Stored(row), _) => Ok(Ended::Stored(row)),
            (End::Declined { left }, Some(Err(error))) => Ok(Ended::Declined { error, left }),
            (End::InDoubt(error), _) => match lookup(self.options.guarded) {
                Some(lookup) => Box::pin(self.look_for_commit(earlier, error, lookup)).await,
                None => Err(error.into_commit_unknown().into()),
            },
            (End::Failed(error), output) => {
                let failed = Failed { error, body_error: output.and_then(Result::err) };
                let failure = failed.error.failure();
                // If part of this run may be stored, the lookup could mistake that for the whole.
                match lookup(true)
                    .filter(|_| failure.is_duplicate_key() && failure.effect != Effect::Unknown)
                {
                    Some(lookup) => {
                        Box::pin(self.look_for_duplicate(earlier, failed, lookup)).await
                    }
                    None => Err(failed),
                }
            }
            _ => unreachable!("a run commits after `Ok`, and declines after `Err`"),
        }
    }

    async fn look_for_commit<T, E, L>(
        &self,
        earlier: Earlier,
        error: Error,
        lookup: Lookup<'_, D, L>,
    ) -> Result<Ended<T, E>, Failed<E>>
    where
        L: Find<D, T, E>,
    {
        let failure = error.failure().with_effect(Effect::Unknown);
        let error = error
            .into_commit_unknown()
            .observing(|observed| observed.keyword = Some("commit".into()));
        match settle(lookup, self.call, earlier, failure).await {
            Fate::Committed(value) => Ok(Ended::Committed { value, wrote: true }),
            // The COMMIT may yet land. The doubt stays, and the unique key makes a rerun harmless.
            Fate::NotCommitted => {
                Err(error.observing(|observed| observed.guarded = Some(failure)).into())
            }
            Fate::NotYet | Fate::CannotTell => Err(error.into()),
        }
    }

    async fn look_for_duplicate<T, E, L>(
        &self,
        earlier: Earlier,
        failed: Failed<E>,
        lookup: Lookup<'_, D, L>,
    ) -> Result<Ended<T, E>, Failed<E>>
    where
        L: Find<D, T, E>,
    {
        match settle(lookup, self.call, earlier, failed.error.failure()).await {
            Fate::Committed(value) => Ok(Ended::Committed { value, wrote: true }),
            Fate::NotCommitted => Err(failed),
            Fate::NotYet | Fate::CannotTell => {
                let message = "a unique key is taken, and the lookup could not tell whether by this same work";
                Err(failed.error.with_message(message).with_effect(Effect::Unknown).into())
            }
        }
    }
}
