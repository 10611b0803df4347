//! The ledger as a commit check.
//!
//! A transaction writes its number into a slot, which is one row that no other is using. The check
//! commits a fence on that same row and reads it back. The two writes conflict on every member of a
//! cluster, so either the number is there or it never will be.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::Ledger;
use super::prune::Schedule;
use crate::dialect::Dialect;
use crate::engine::{self, Begin, Fate, LedgerSql, LedgerTable, TextRows, value};
use crate::failure::{Error, ErrorKind, Reason};
use crate::lock::lock;
use crate::service::{Connection, Driver, Lone, Operation, Pool};
use crate::sql::{self, Summary};

/// A slot is given up at this age, long before its row may be pruned.
const SLOT_IN_USE: Duration = Duration::from_secs(30 * 60);
const SLOT_LIFETIME: Duration = Duration::from_secs(4 * 3600);

pub(in crate::db) struct OpenLedger {
    pub settings: Ledger,
    pub(super) sql: &'static dyn LedgerSql,
    /// A body can change the search path or the database, so this is fixed before the first one runs.
    table: OnceLock<LedgerTable>,
    /// By server, because another member of a cluster may not have seen a slot's last write yet.
    free_slots: Arc<Mutex<HashMap<String, Vec<Slot>>>>,
    pub(super) pruning: Schedule,
}

#[derive(Clone, Copy)]
pub(in crate::db) struct Slot {
    id: [u8; 16],
    /// The number of the transaction that is using it.
    attempt: u64,
    made: Instant,
}

impl OpenLedger {
    pub(super) fn new(settings: Ledger, dialect: Dialect) -> Self {
        let (table, free_slots, pruning) = Default::default();
        Self { settings, sql: engine::ledger(dialect), table, free_slots, pruning }
    }

    pub(super) fn table(&self) -> &str {
        self.table.get().map_or(&self.settings.table, |table| &table.name)
    }

    /// Call outside a transaction.
    pub async fn locate<D: Driver>(&self, connection: &mut Connection<D>) -> Result<(), Error> {
        let written = &*self.settings.table;
        let (None, Some(sql)) = (self.table.get(), self.sql.locate(written)) else { return Ok(()) };
        // Behind a pooler, only a transaction has the settings of `after_connect`.
        let rows = if connection.server().pooler.is_some() {
            connection.begin(Begin::default(), None).await?;
            let rows = connection.batch(&sql).await;
            connection.rollback().await;
            rows
        } else {
            connection.batch(&sql).await
        };
        let rows = rows.map_err(explain)?;
        let schema = value(&rows, 0).ok_or_else(|| {
            Error::refused(ErrorKind::Config, "the ledger needs a default database")
        })?;
        let name =
            if written.contains('.') { written.into() } else { format!("{schema}.{written}") };
        self.table.get_or_init(|| LedgerTable { name, role: value(&rows, 1).map(str::to_owned) });
        Ok(())
    }

    /// Takes a slot for the transaction that is about to begin on `connection`. It is used again
    /// only if that is seen to end, so a fenced slot never is.
    pub fn take_slot<D: Driver>(&self, connection: &mut Connection<D>) -> Result<Slot, Error> {
        let server = connection.server_id().to_owned();
        let mut free = lock(&self.free_slots);
        let reusable = free
            .get_mut(&server)
            .and_then(|slots| std::iter::from_fn(|| slots.pop()).find(Slot::is_young));
        let slot = match reusable {
            Some(slot) => Slot { attempt: slot.attempt + 1, ..slot },
            None => {
                free.retain(|_, slots| slots.iter().any(Slot::is_young));
                Slot::new()?
            }
        };
        let free_slots = self.free_slots.clone();
        drop(free);
        connection.after_end(move || lock(&free_slots).entry(server).or_default().push(slot));
        Ok(slot)
    }

    /// The slot's statement, if it goes with BEGIN.
    pub fn first_write(&self, slot: &Slot) -> Option<String> {
        (!self.sql.writes_slot_last()).then(|| self.write(slot))
    }

    /// The statements that go with COMMIT, after `writes`.
    pub fn last_writes(
        &self,
        slot: &Slot,
        mut writes: Vec<String>,
        role_may_differ: bool,
    ) -> Vec<String> {
        writes.extend(self.sql.writes_slot_last().then(|| self.write(slot)));
        match self.table.get() {
            Some(table) if role_may_differ => self.sql.as_own_role(table, writes),
            _ => writes,
        }
    }

    fn write(&self, slot: &Slot) -> String {
        self.sql.write_slot(self.table(), &slot.id, &slot.attempt.to_be_bytes(), SLOT_LIFETIME)
    }

    pub(super) async fn fence<D: Driver>(
        &self,
        pool: &Arc<Pool<D>>,
        slot: &Slot,
    ) -> Result<Fate, Error> {
        let mut lease = pool.acquire_in_autocommit(true).await?;
        let fence = self.sql.fence(self.table(), &slot.id, self.settings.retention);
        match send(&mut lease, fence).await {
            Err(error) if error.failure().is_duplicate_key() => return Ok(Fate::NotYet),
            fenced => fenced?,
        };
        let rows = send(&mut lease, self.sql.select(self.table(), &slot.id)).await?;
        Ok(if bytes(&rows, 1).is_some_and(|attempt| attempt == slot.attempt.to_be_bytes()) {
            Fate::Committed(())
        } else if bytes(&rows, 2).is_none() {
            Fate::NotYet
        } else if slot.made.elapsed() < SLOT_LIFETIME / 2 {
            Fate::NotCommitted
        } else {
            // The row of a very long transaction may have been pruned as soon as it committed.
            Fate::CannotTell
        })
    }
}

impl Slot {
    fn new() -> Result<Self, Error> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(|cause| {
            Error::refused(ErrorKind::Config, format!("no random bytes for a ledger row: {cause}"))
        })?;
        Ok(Self { id, attempt: 1, made: Instant::now() })
    }

    fn is_young(&self) -> bool {
        self.made.elapsed() < SLOT_IN_USE
    }
}

/// Points to the ledger when its own statement is at fault.
pub(in crate::db) fn explain(error: Error) -> Error {
    let failure = error.failure();
    if failure.reason != Reason::Other || failure.code.is_none() || failure.is_duplicate_key() {
        return error;
    }
    let message = "could not write to the ledger table; has `Db::create_ledger` run, and may this user write to it?";
    error.with_kind(ErrorKind::Config).with_message(message)
}

/// The value in hexadecimal at `column` of the first row. SQLite shows NULL as no digits.
pub(super) fn bytes(rows: &TextRows, column: usize) -> Option<Vec<u8>> {
    hex::decode(value(rows, column).filter(|digits| !digits.is_empty())?).ok()
}

/// Sends one of the ledger's statements as a lone one of the user's would be, but with no retries.
pub(super) async fn send<D: Driver>(
    connection: &mut Connection<D>,
    sql: String,
) -> Result<TextRows, Error> {
    let summary = Summary { calls_routine: false, ..sql::analyze(&sql, D::DIALECT) };
    let lone = Lone {
        operation: &Upkeep(sql),
        summary: &summary,
        settings: &[],
        query_timeout: None,
        force_read_only: false,
        waits_for_server: true,
        observer: None,
    };
    let result = lone.send(connection).await;
    connection.clean().await;
    result
}

/// One of the ledger's own statements, as an operation.
pub(super) struct Upkeep(pub String);

impl<D: Driver> Operation<D> for Upkeep {
    type Output = TextRows;

    fn sql(&self) -> &str {
        &self.0
    }

    fn run(
        &self,
        connection: &mut D::Connection,
        _: bool,
    ) -> impl Future<Output = Result<TextRows, Error>> + Send {
        D::batch(connection, &self.0)
    }
}
