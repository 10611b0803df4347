//! One statement outside a transaction, with retries.

use std::convert::Infallible;

use tracing::Instrument;

use super::call::{Call, Earlier, Failed};
use super::transaction::{End, Run};
use super::{Db, TxOptions};
use crate::failure::{Error, Outcome};
use crate::service::{Driver, Lone, Operation, summarize};
use crate::sql::{Kind, Summary};

impl<D: Driver> Db<D> {
    /// Runs one statement with retries. Driver adapters build their query methods on this.
    pub async fn run<O: Operation<D>>(&self, operation: &O) -> Result<O::Output, Error> {
        let summary = summarize(operation);
        let (call, mut retries) =
            Call::admit(self, Some((operation.sql(), &summary)), summary.kind != Kind::Read);
        let call = call.map_err(|error| retries.turn_away(error))?;
        let is_idempotent = self.handle.as_ref().is_some_and(|handle| handle.idempotent);
        let is_settled = summary.changes_rows
            && !summary.only_changes_session
            && !is_idempotent
            && self.shared.checks.settles_lone_writes();
        let statement = Statement { call: &call, operation, summary: &summary, is_settled };
        let attempts = retries.run(&call.observer, |earlier| statement.attempt(earlier));
        let result = attempts.instrument(call.observer.span()).await;
        call.observer.finish(result.as_ref().err().map(|failed| failed.error.failure()));
        result.map_err(|failed| {
            retries.report(&failed.error, Outcome::NotApplied);
            failed.error
        })
    }
}

struct Statement<'a, D: Driver, O> {
    call: &'a Call<'a, D>,
    operation: &'a O,
    summary: &'a Summary,
    /// It runs as a transaction, so that the ledger can tell what became of it.
    is_settled: bool,
}

impl<D: Driver, O: Operation<D>> Statement<'_, D, O> {
    async fn attempt(&self, earlier: Earlier) -> Result<O::Output, Failed<Infallible>> {
        let Self { call, operation, summary, is_settled } = *self;
        if let Some(error) = call.db.rehearsal.failure_at(earlier) {
            return Err(error.into());
        }
        if is_settled {
            return Ok(Box::pin(self.settled(earlier)).await?);
        }
        let lone = Lone {
            operation,
            summary,
            settings: call.settings.as_deref().unwrap_or_default(),
            query_timeout: call.query_timeout,
            force_read_only: earlier.force_read_only,
            waits_for_server: call.waits_for_server,
            observer: Some(&call.observer),
        };
        Ok(lone.attempt(&call.db.pool, call.bounds(earlier)).await?)
    }

    async fn settled(&self, earlier: Earlier) -> Result<O::Output, Error> {
        let options = TxOptions::default();
        let run = Run::new(self.call, &options, earlier);
        match run.statement(self.operation).await {
            (End::Committed { .. }, Some(output)) => Ok(output),
            (End::InDoubt(error), _) => Err(error.into_commit_unknown()),
            (End::Failed(error), _) => Err(error),
            _ => unreachable!("a statement has no key, and no error of its own"),
        }
    }
}
