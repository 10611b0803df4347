use crate::engine::LedgerSql;
use crate::engine::ledger::{SlotRow, columns, without_schema};

pub(in crate::engine) struct Ledger;

impl LedgerSql for Ledger {
    fn ddl(&self, table: &str) -> String {
        let (columns, name) = (columns("VARBINARY(32)", "LONGBLOB"), without_schema(table));
        format!(
            "CREATE TABLE IF NOT EXISTS {table} {columns},\n    INDEX {name}_expiry (expires_at)\n) ENGINE = InnoDB;"
        )
    }

    fn locate(&self, table: &str) -> Option<String> {
        (!table.contains('.'))
            .then(|| "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`')".into())
    }

    fn now(&self) -> &'static str {
        "UNIX_TIMESTAMP()"
    }

    fn upsert(&self, table: &str, row: &SlotRow) -> String {
        format!("{} ON DUPLICATE KEY UPDATE {}", row.insert(table), row.assignments())
    }
}
