//! Starting a transaction.
//!
//! On PostgreSQL, reading the transaction's id costs a round trip unless it goes with BEGIN. But
//! that query takes the snapshot, and must not come before a `SET TRANSACTION` or a `LOCK`. So
//! where the call site is likely to write, BEGIN waits for the body's first statement, and takes the
//! id only if that one is about to take the snapshot anyway.

use std::pin::pin;

use tokio::time::Instant;

use super::tx::State;
use super::{Tx, TxOptions};
use crate::db::call::Call;
use crate::db::pool::Lease;
use crate::db::{Driver, Shared};
use crate::{Code, Error, Reason, sql};

const QUERIES: [&str; 6] = ["select", "insert", "update", "delete", "with", "merge"];

impl<D: Driver> Tx<D> {
    pub(super) async fn open(
        call: &Call<'_, D>,
        lease: Lease<D>,
        options: &TxOptions,
        deadline: Option<Instant>,
        is_likely_to_write: bool,
    ) -> Result<Self, Error> {
        let mut tx = Self::new(lease, &call.config, call.query_timeout, options.read_only);
        if is_likely_to_write {
            tx.state().put_off = Some((call.db.clone(), options.clone(), deadline));
        } else {
            tx.state().begin(call.db, options, deadline, false).await?;
        }
        Ok(tx)
    }
}

impl<D: Driver> State<D> {
    /// Call before sending `sql`.
    pub(super) async fn begin_if_put_off(&mut self, sql: &str) -> Result<(), Error> {
        let Some((db, options, deadline)) = self.put_off.take() else { return Ok(()) };
        let first = sql::first_keyword(sql, D::DIALECT).unwrap_or_default();
        let with_id = QUERIES.iter().any(|query| query.eq_ignore_ascii_case(first));
        Box::pin(self.begin(&db, &options, deadline, with_id)).await
    }

    /// Whenever this is waiting, the lease is marked broken, so dropping it dooms the transaction.
    async fn begin(
        &mut self,
        db: &Shared<D>,
        options: &TxOptions,
        deadline: Option<Instant>,
        with_id: bool,
    ) -> Result<(), Error> {
        let (lease, mut stale_allowed) = (&mut self.lease, db.limits.max_connections);
        loop {
            let mut error = match db.checks.begin(lease, options, with_id).await {
                Ok(ticket) => {
                    self.ticket = ticket;
                    return Ok(());
                }
                Err(error) => error,
            };
            if error.failure().code == Some(Code::postgres("0A000")) {
                // A standby's answer to SERIALIZABLE.
                lease.rollback().await;
                error = error.with_reason(Reason::Failover);
                let reason = lease.confirm_failover(error.failure()).await;
                error = error.with_reason(reason);
            }
            db.pool.learn_from(error.failure());
            // A connection that died in the pool is no fault of this call's, and costs it no retry.
            let was_stale = lease.broken
                && lease.may_be_stale()
                && error.failure().reason == Reason::Connection;
            lease.give_back();
            if !was_stale || stale_allowed == 0 {
                return Err(error);
            }
            stale_allowed -= 1;
            *lease = db.until(deadline, pin!(db.pool.acquire(&db.limits))).await?;
        }
    }
}
