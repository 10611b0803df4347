//! The ledger's statements. Every value is written as a number or in hexadecimal, so nothing that
//! a caller sends can become SQL.
//!
//! A key's row holds an idempotent call's result. A slot's row is reused by one transaction after
//! another: `attempt` says which committed last, and a `fingerprint` is the fence.

use std::time::Duration;

/// Keys keep the first format, so that processes of that release can replay them.
pub(crate) const KEY_FORMAT: &str = "1";
pub(super) const SLOT_FORMAT: &str = "2";

/// Where the table is.
#[derive(Clone, Debug)]
pub(crate) struct LedgerTable {
    /// Quoted where it needs to be.
    pub name: String,
    /// The role that writes to it, as a literal, where a body can take another.
    pub role: Option<String>,
}

pub(crate) trait LedgerSql: Sync {
    /// Creates the table if it is missing.
    fn ddl(&self, table: &str) -> String;

    /// Ways to run [`ddl`](Self::ddl) while other processes do, each for when the one before is rejected.
    fn create(&self, table: &str) -> Vec<String> {
        vec![self.ddl(table)]
    }

    /// Asks for the quoted name of the table's schema, and for the role, where a body can change them.
    fn locate(&self, _table: &str) -> Option<String> {
        None
    }

    fn literal(&self, bytes: &[u8]) -> String {
        format!("X'{}'", hex::encode(bytes))
    }

    fn as_hex(&self, column: &str) -> String {
        format!("hex({column})")
    }

    /// Seconds since 1970 by the server's clock, the one that all clients share.
    fn now(&self) -> &'static str;

    /// Inserts a row with `column` set to `value`, or sets that in the row that has this id.
    fn upsert(&self, table: &str, row: &SlotRow) -> String;

    /// Whether a slot is written with COMMIT. Otherwise it goes with BEGIN, before any fence can exist.
    fn writes_slot_last(&self) -> bool {
        false
    }

    /// Runs `writes` as the table's own role, and then goes back to the body's.
    fn as_own_role(&self, _table: &LedgerTable, writes: Vec<String>) -> Vec<String> {
        writes
    }

    fn select_expired(&self, table: &str, limit: usize) -> String {
        let (id, now) = (self.as_hex("id"), self.now());
        format!(
            "SELECT {id} FROM {table} WHERE expires_at < {now} ORDER BY expires_at LIMIT {limit}"
        )
    }

    fn format_as_text(&self) -> &'static str {
        "format"
    }
}

/// A slot's columns, as SQL.
pub(crate) struct SlotRow {
    pub id: String,
    pub expires_at: String,
    pub column: &'static str,
    pub value: String,
    pub is_fence: bool,
}

impl SlotRow {
    pub(super) fn insert(&self, table: &str) -> String {
        let Self { id, expires_at, column, value, .. } = self;
        format!(
            "INSERT INTO {table} (id, format, expires_at, {column}) VALUES ({id}, {SLOT_FORMAT}, {expires_at}, {value})"
        )
    }

    pub(super) fn assignments(&self) -> String {
        let Self { expires_at, column, value, .. } = self;
        // A slot's expiry stays, so that its index entry does. A fence must outlast any late COMMIT.
        match self.is_fence {
            true => format!("{column} = {value}, expires_at = {expires_at}"),
            false => format!("{column} = {value}"),
        }
    }
}

impl dyn LedgerSql {
    fn expiry(&self, lifetime: Duration) -> String {
        format!("{} + {}", self.now(), lifetime.as_secs())
    }

    pub fn write_slot(&self, table: &str, id: &[u8], attempt: &[u8], lifetime: Duration) -> String {
        let (id, value, expires_at) =
            (self.literal(id), self.literal(attempt), self.expiry(lifetime));
        self.upsert(table, &SlotRow { id, expires_at, column: "attempt", value, is_fence: false })
    }

    /// One statement, for autocommit. On Galera, a batch that commits can say OK though it lost.
    pub fn fence(&self, table: &str, id: &[u8], lifetime: Duration) -> String {
        let (id, value, expires_at) = (self.literal(id), self.literal(&[1]), self.expiry(lifetime));
        self.upsert(
            table,
            &SlotRow { id, expires_at, column: "fingerprint", value, is_fence: true },
        )
    }

    /// A plain INSERT. Each form that ignores a duplicate gives a wrong answer at some isolation level.
    pub fn claim_key(&self, table: &str, values: [&[u8]; 3], lifetime: Duration) -> String {
        let [id, attempt, fingerprint] = values.map(|bytes| self.literal(bytes));
        format!(
            "INSERT INTO {table} (id, format, expires_at, attempt, fingerprint) \
             VALUES ({id}, {KEY_FORMAT}, {}, {attempt}, {fingerprint})",
            self.expiry(lifetime)
        )
    }

    pub fn store_result(&self, table: &str, id: &[u8], result: &[u8]) -> String {
        format!(
            "UPDATE {table} SET result = {} WHERE id = {}",
            self.literal(result),
            self.literal(id)
        )
    }

    /// The row's format, and then its attempt, fingerprint and result in hexadecimal.
    pub fn select(&self, table: &str, id: &[u8]) -> String {
        let columns = ["attempt", "fingerprint", "result"].map(|column| self.as_hex(column));
        let (format, id) = (self.format_as_text(), self.literal(id));
        format!("SELECT {format}, {} FROM {table} WHERE id = {id}", columns.join(", "))
    }

    /// By key, so that InnoDB locks no gap that new rows need.
    pub fn delete_expired(&self, table: &str, ids: &[Vec<u8>]) -> String {
        let ids: Vec<String> = ids.iter().map(|id| self.literal(id)).collect();
        format!(
            "DELETE FROM {table} WHERE id IN ({}) AND expires_at + 0 < {}",
            ids.join(", "),
            self.now()
        )
    }
}

/// The start of a column list.
pub(super) fn columns(key: &str, blob: &str) -> String {
    format!(
        "(\n    id {key} NOT NULL PRIMARY KEY,\n    format SMALLINT NOT NULL,\n    expires_at BIGINT NOT NULL,\
         \n    attempt {key} NULL,\n    fingerprint {key} NULL,\n    result {blob} NULL"
    )
}

pub(super) fn without_schema(table: &str) -> &str {
    table.rsplit('.').next().unwrap_or(table)
}
