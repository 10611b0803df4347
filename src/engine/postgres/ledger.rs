use crate::engine::ledger::{SLOT_FORMAT, SlotRow, columns, without_schema};
use crate::engine::{LedgerSql, LedgerTable};

pub(in crate::engine) struct Ledger;

fn create_table(table: &str) -> String {
    format!("CREATE TABLE IF NOT EXISTS {table} {}\n);", columns("BYTEA", "BYTEA"))
}

impl LedgerSql for Ledger {
    /// `CREATE INDEX IF NOT EXISTS` would wait for every running transaction, and hold up new ones.
    fn ddl(&self, table: &str) -> String {
        let (create, name) = (create_table(table), without_schema(table));
        format!(
            "DO $$ BEGIN IF to_regclass('{table}') IS NULL THEN\n{create}\n\
             CREATE INDEX {name}_expiry ON {table} (expires_at);\nEND IF; END $$;"
        )
    }

    fn create(&self, table: &str) -> Vec<String> {
        // IF NOT EXISTS can still fail when two processes start together.
        let lock = "SELECT pg_advisory_xact_lock(hashtext('db_retry_ledger'))::text;";
        let index = format!(
            "CREATE INDEX IF NOT EXISTS {}_expiry ON {table} (expires_at)",
            without_schema(table)
        );
        // The second is for CockroachDB.
        vec![[lock, &self.ddl(table)].join("\n"), create_table(table) + &index]
    }

    fn locate(&self, table: &str) -> Option<String> {
        Some(format!(
            "SELECT quote_ident(nspname), quote_literal(current_setting('role')) FROM pg_namespace n \
             JOIN pg_class c ON relnamespace = n.oid WHERE c.oid = '{table}'::regclass"
        ))
    }

    fn literal(&self, bytes: &[u8]) -> String {
        format!("E'\\\\x{}'", hex::encode(bytes))
    }

    fn as_hex(&self, column: &str) -> String {
        format!("encode({column}, 'hex')")
    }

    fn now(&self) -> &'static str {
        "date_part('epoch', statement_timestamp())::bigint"
    }

    /// A plain UPDATE would read the whole of a small table, and so conflict under SERIALIZABLE.
    fn upsert(&self, table: &str, row: &SlotRow) -> String {
        let insert = row.insert(&format!("{table} AS slot"));
        let upsert = format!("{insert} ON CONFLICT (id) DO UPDATE SET {}", row.assignments());
        match row.is_fence {
            true => upsert,
            // Past a fence this is NULL, which is an error, so the COMMIT after it never runs.
            false => format!(
                "{upsert}, format = CASE WHEN slot.fingerprint IS NULL THEN {SLOT_FORMAT} END"
            ),
        }
    }

    /// An early write would take the snapshot before the body's own locks.
    fn writes_slot_last(&self) -> bool {
        true
    }

    /// Deferred triggers run at COMMIT, and must see the body's role.
    fn as_own_role(&self, table: &LedgerTable, mut writes: Vec<String>) -> Vec<String> {
        if let Some(role) = &table.role {
            let save = "SELECT set_config('db_retry.role', current_setting('role'), true)";
            writes.insert(0, format!("{save}; SET LOCAL role = {role}"));
            writes.push("SELECT set_config('role', current_setting('db_retry.role'), true)".into());
        }
        writes
    }
}
