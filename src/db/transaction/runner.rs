//! Runs passes until one commits or the policy stops, and settles any doubt in between.

use std::any::Any;
use std::panic::Location;
use std::pin::pin;

use tracing::Instrument;

use super::attempt::{Aftermath, Pass, Progress};
use super::lookup::{Find, Lookup};
use super::{Tx, TxOptions};
use crate::db::call::{Call, Failed, Try};
use crate::db::commit::{Answer, settle};
use crate::db::queue::{Place, Turn};
use crate::db::{Db, Driver};
use crate::policy::Session;
use crate::sql::Kind;
use crate::{Effect, Error, ErrorKind, Failure, Reason, Stop, telemetry};

/// A call's end, short of a database failure.
enum Ended<T, E> {
    Committed { value: T, wrote: bool },
    Declined { error: E, wrote_elsewhere: bool },
}

pub(super) async fn run<D, T, E, F, L>(
    db: &Db<D>,
    site: &'static Location<'static>,
    options: TxOptions,
    body: F,
    lookup: Option<L>,
) -> Result<T, E>
where
    D: Driver,
    F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E> + Clone,
    L: Find<D, T, E>,
    E: From<D::Error> + 'static,
{
    let lift = |error: Error| E::from(error.into());
    let mut call = Call::admit(db, !options.read_only).map_err(lift)?;
    call.transaction_id = Some(fastrand::u64(..1 << 53));
    let mut session = Session::start(&call.config);
    let turns = pin!(take_turns(&call, &options));
    let _turns =
        call.db.until(call.deadline, turns).await.map_err(|error| lift(call.turn_away(error)))?;
    let place = call.db.gates.take_place(site);
    let runner = &Runner { call: &call, place: &place, options: &options };
    let span = telemetry::db_span(D::DIALECT, None, call.db.address.as_deref());
    let attempts = call.retry(&mut session, move |attempt| {
        Box::pin(runner.attempt(attempt, body.clone(), lookup.clone()))
    });

    match attempts.instrument(span).await {
        Ok(Ended::Committed { value, wrote }) => {
            if !wrote && !session.is_in_doubt() {
                call.stored_nothing();
            }
            Ok(value)
        }
        // The body may have said no because an earlier attempt did land.
        Ok(Ended::Declined { .. }) if session.is_in_doubt() => {
            session.abandoned(&call.config, Stop::MayBeApplied, call.labels());
            let error = commit_unknown(Error::refused(ErrorKind::CommitUnknown, ""));
            call.report(&session, &error, false);
            Err(lift(error))
        }
        Ok(Ended::Declined { error, wrote_elsewhere }) => {
            // A decoding error or a missing row, which only we know to have been rolled back.
            match (&error as &dyn Any).downcast_ref() {
                Some(ours) => call.report(&session, ours, wrote_elsewhere),
                None => call.stored_nothing(),
            }
            Err(error)
        }
        Err(failed) => {
            call.report(&session, &failed.error, failed.facts.wrote_elsewhere);
            let in_doubt = session.is_in_doubt();
            let Failed { error, body_error, .. } = *failed;
            Err(body_error.filter(|_| !in_doubt).unwrap_or_else(|| lift(error)))
        }
    }
}

/// Calls with an equal key wait for one another here, where they hold no connection.
async fn take_turns<'a, D: Driver>(
    call: &Call<'a, D>,
    options: &TxOptions,
) -> Result<[Vec<Turn<'a>>; 2], Error> {
    let db = call.db;
    let of_key = match options.key {
        Some((queue, limit)) => db.keys.lock(&[queue], limit).await.map_err(|_| key_busy())?,
        None => Vec::new(),
    };
    Ok([of_key, db.keys.lock(&options.contention_keys, db.limits.acquire).await?])
}

/// The other call may yet commit, so the work's outcome is unknown.
pub(super) fn key_busy() -> Error {
    let failure = Failure::new(Reason::Other, Effect::Unknown);
    Error::new(
        ErrorKind::KeyBusy,
        failure,
        "another call with this idempotency key is still running",
    )
}

fn commit_unknown(error: Error) -> Error {
    error
        .with_kind(ErrorKind::CommitUnknown)
        .with_reason(Reason::CommitUnknown)
        .with_effect(Effect::Unknown)
        .with_message("COMMIT got no sure answer, and no check could tell whether it took effect")
}

struct Runner<'a, D: Driver> {
    call: &'a Call<'a, D>,
    place: &'a Place,
    options: &'a TxOptions,
}

impl<D: Driver> Runner<'_, D> {
    async fn attempt<T, E, F, L>(
        &self,
        attempt: Try,
        body: F,
        lookup: Option<L>,
    ) -> Result<Ended<T, E>, Box<Failed<E>>>
    where
        F: AsyncFnOnce(&mut Tx<D>) -> Result<T, E>,
        L: Find<D, T, E>,
    {
        let mut progress = Progress::new(self.call);
        let pass = {
            let work = pin!(progress.run(self.call, Some(self.place), self.options, body));
            self.call.under_layers(attempt, work, Pass::failure).await
        };
        let pass = pass.unwrap_or_else(|error| progress.cut(error));
        let aftermath = progress.end();
        let Aftermath { wrote, authorized, wrote_elsewhere, .. } = aftermath;
        let lookup = lookup.map(|find| Lookup {
            call: self.call,
            find,
            absent_is_final: self.options.guarded,
        });

        let result = match (pass, lookup) {
            (Pass::Committed(value), _) => return Ok(Ended::Committed { value, wrote }),
            (Pass::Declined(error), _) => return Ok(Ended::Declined { error, wrote_elsewhere }),
            (Pass::Lost(value, error), lookup) => {
                Box::pin(self.settle_commit(attempt, value, error, aftermath, lookup)).await
            }
            // If part of this pass may be stored, the lookup could mistake that for the whole.
            (Pass::Failed(failed), Some(lookup))
                if failed.error.failure().is_duplicate_key() && !failed.facts.may_be_applied() =>
            {
                Box::pin(self.settle_duplicate(attempt, failed, lookup)).await
            }
            (Pass::Failed(failed), _) => Err(failed),
        };
        result.map(|value| Ended::Committed { value, wrote: true }).map_err(|mut failed| {
            failed.facts.authorized = authorized;
            failed.facts.wrote_elsewhere = wrote_elsewhere;
            failed
        })
    }

    /// Runs outside the rules, the budget and the user's layers.
    async fn settle_commit<T, E, L>(
        &self,
        attempt: Try,
        value: T,
        error: Error,
        aftermath: Aftermath,
        lookup: Option<Lookup<'_, D, L>>,
    ) -> Result<T, Box<Failed<E>>>
    where
        L: Find<D, T, E>,
    {
        let answer = match &aftermath.ticket {
            _ if self.options.read_only => Answer::NotCommitted,
            Some(ticket) => ticket.settle(self.call, attempt, error.failure()).await,
            None => Answer::CannotTell,
        };
        let answer = match (answer, lookup) {
            (Answer::Committed(()), _) => return Ok(value),
            (Answer::NotCommitted, _) => {
                return Err(Failed::at("commit", error.with_effect(Effect::Undone)));
            }
            // Under a key the lookup reads the same row, and can only add the other call's result.
            (answer, Some(lookup))
                if self.options.key.is_none() || matches!(answer, Answer::Superseded) =>
            {
                settle(lookup, self.call, attempt, error.failure()).await
            }
            _ => Answer::CannotTell,
        };
        match answer {
            Answer::Committed(found) => Ok(found),
            // The COMMIT may yet land. The doubt stays, and the unique key makes a rerun harmless.
            Answer::NotCommitted => {
                let failure = error.failure().with_effect(Effect::Unknown);
                let mut failed = Failed::at("commit", commit_unknown(error));
                failed.facts.failure = Some(failure);
                failed.facts.idempotent = true;
                Err(failed)
            }
            _ => Err(Failed::at("commit", commit_unknown(error))),
        }
    }

    async fn settle_duplicate<T, E, L>(
        &self,
        attempt: Try,
        failed: Box<Failed<E>>,
        lookup: Lookup<'_, D, L>,
    ) -> Result<T, Box<Failed<E>>>
    where
        L: Find<D, T, E>,
    {
        let lookup = Lookup { absent_is_final: true, ..lookup };
        match settle(lookup, self.call, attempt, failed.error.failure()).await {
            Answer::Committed(found) => Ok(found),
            Answer::NotCommitted => Err(failed),
            _ => {
                let message = "a unique key is taken, and the lookup could not tell whether by this same work";
                Err(Failed::new(
                    failed.error.with_message(message).with_effect(Effect::Unknown),
                    Kind::Write,
                ))
            }
        }
    }
}
