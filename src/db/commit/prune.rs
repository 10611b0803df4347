//! Creating the ledger's table, and removing its expired rows.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::OpenLedger;
use super::ledger::send;
use crate::db::Shared;
use crate::failure::Error;
use crate::lock::lock;
use crate::service::Driver;

const BATCH: usize = 500;
const INTERVAL: Duration = Duration::from_secs(60);
/// Leaves room for the callers, before the first batch and between the others.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);

/// When pruning last began.
#[derive(Default)]
pub(super) struct Schedule(Mutex<Option<Instant>>);

impl OpenLedger {
    /// Call after a commit. With no timer of its own, an idle database is left to sleep.
    pub fn prune_if_due<D: Driver>(&self, db: &Arc<Shared<D>>) {
        let mut last = lock(&self.pruning.0);
        if last.is_some_and(|last| last.elapsed() < INTERVAL) {
            return;
        }
        *last = Some(Instant::now());
        let db = Arc::downgrade(db);
        tokio::spawn(timeout(INTERVAL, async move {
            sleep(FIRST_PAUSE).await;
            while let Some(db) = db.upgrade() {
                let ledger = db.checks.ledger.as_ref().expect("this is its method");
                match ledger.prune_batch(&db).await {
                    Ok(BATCH) => sleep(PAUSE).await,
                    Ok(_) => return,
                    Err(error)
                        if error.failure().reason.is_conflict()
                            || error.failure().reason.is_outage() =>
                    {
                        return;
                    }
                    Err(error) => {
                        return tracing::warn!(target: "tower_db_retry", %error, "could not remove expired ledger rows");
                    }
                }
            }
        }));
    }

    async fn prune_batch<D: Driver>(&self, db: &Shared<D>) -> Result<usize, Error> {
        let mut lease = db.pool.acquire_in_autocommit(false).await?;
        let rows = send(&mut lease, self.sql.select_expired(self.table(), BATCH)).await?;
        let ids: Vec<Vec<u8>> =
            rows.iter().flatten().flatten().filter_map(|id| hex::decode(id).ok()).collect();
        if !ids.is_empty() {
            send(&mut lease, self.sql.delete_expired(self.table(), &ids)).await?;
        }
        Ok(ids.len())
    }
}

#[cfg(feature = "ledger")]
impl<D: Driver> crate::db::Db<D> {
    /// Creates the ledger's table if it is missing. To do that in a migration, see
    /// [`Ledger::ddl`](crate::Ledger::ddl).
    pub async fn create_ledger(&self) -> Result<(), D::Error> {
        let (ledger, db) = (
            self.ledger()?,
            Self { shared: self.shared.clone(), handle: None }.assume_idempotent(),
        );
        let mut first_error = None;
        for sql in ledger.sql.create(&ledger.settings.table) {
            match db.run(&super::ledger::Upkeep(sql)).await {
                Ok(_) => return Ok(()),
                Err(error) if error.failure().reason != crate::failure::Reason::Other => {
                    return Err(error.into());
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("there is a way to create it").into())
    }

    /// Deletes the rows that are past their retention now, and says how many there were. You need
    /// not call it: a `Db` that commits through the ledger does the same in the background.
    pub async fn prune_ledger(&self) -> Result<u64, D::Error> {
        let mut pruned = 0;
        loop {
            let count = self.ledger()?.prune_batch(&self.shared).await?;
            pruned += count as u64;
            if count < BATCH {
                return Ok(pruned);
            }
        }
    }

    pub(in crate::db) fn ledger(&self) -> Result<&OpenLedger, Error> {
        let message = "this needs the ledger; turn it on with `DbBuilder::ledger`";
        self.shared
            .checks
            .ledger
            .as_ref()
            .ok_or_else(|| Error::refused(crate::failure::ErrorKind::Config, message))
    }
}
