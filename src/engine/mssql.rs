//! SQL Server and Azure SQL.

use std::sync::OnceLock;

use async_trait::async_trait;

use super::ledger::{SlotRow, columns, without_schema};
use super::sessions::check_setting_name;
use super::transactions::{BeginText, is_undone, then};
use super::{
    Ask, Begin, Cleaned, Cleaning, Engine, Isolation, LedgerSql, Residue, Server, Sessions,
    TextRows, Transactions, unless_rejected, value,
};
use crate::failure::{Code, Effect, Error, ErrorKind, Failure, Outcome, Reason};

/// Whether any module in this database could change a session past its own end. One whose text is
/// hidden from us counts. So does any, if it could call one that we cannot see at all.
const CAN_CHANGE_SESSIONS: &str = "SELECT COUNT(*) FROM sys.sql_modules WHERE definition IS NULL \
    OR ISNULL(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'), 0) = 0 \
    OR LOWER(definition) LIKE '%sp[_]set[_]session[_]context%' OR LOWER(definition) LIKE '%set%context[_]info%' \
    OR LOWER(definition) LIKE '%sp[_]getapplock%session%' OR LOWER(definition) LIKE '%open%symmetric%key%' \
    OR definition LIKE '%##%'";

/// In bytes. `CONVERT` would cut a longer value short, with no error.
const LONGEST_SETTING: usize = 8000;

#[derive(Default)]
pub(super) struct MsSql {
    /// Each connection has its own engine, and is closed if a caller changes the level.
    usual_level: OnceLock<&'static str>,
}

pub(super) struct Ledger;

impl MsSql {
    async fn usual_level(&self, session: &mut dyn Ask) -> Result<&'static str, Error> {
        if let Some(level) = self.usual_level.get() {
            return Ok(level);
        }
        let sql = "SELECT CAST(transaction_isolation_level AS varchar(1)) \
                   FROM sys.dm_exec_sessions WHERE session_id = @@SPID";
        let level = match value(&session.ask(sql).await?, 0) {
            Some("1") => "READ UNCOMMITTED",
            Some("3") => "REPEATABLE READ",
            Some("4") => "SERIALIZABLE",
            Some("5") => "SNAPSHOT",
            _ => "READ COMMITTED",
        };
        Ok(self.usual_level.get_or_init(|| level))
    }
}

impl Engine for MsSql {
    fn server(&self) -> &Server {
        &const { Server { lacks_read_only: true, ..Server::PLAIN } }
    }
}

#[async_trait]
impl Transactions for MsSql {
    async fn begin(&self, session: &mut dyn Ask, begin: &Begin<'_>) -> Result<BeginText, Error> {
        let (mut open, mut undo) = (String::from("BEGIN TRANSACTION"), Vec::new());
        if let Some(level) = begin.mode.isolation {
            let level = match level {
                Isolation::Snapshot => "ISOLATION LEVEL SNAPSHOT",
                level => level.sql(),
            };
            open = format!("SET TRANSACTION {level}; {open}");
            // The level outlasts the transaction, and a batch that fails after setting it.
            let usual = self.usual_level(session).await?;
            undo.push(format!("SET TRANSACTION ISOLATION LEVEL {usual}"));
        }
        let mut then = begin.writes.to_vec();
        if !then.is_empty() {
            // The batch would go on after a failed BEGIN, and store a key without its work.
            then.insert(0, "IF @@TRANCOUNT = 0 RETURN".into());
        }
        for (index, (name, value)) in begin.settings.iter().enumerate() {
            check_setting_name(name)?;
            let units: Vec<u8> = value.encode_utf16().flat_map(u16::to_le_bytes).collect();
            if units.len() > LONGEST_SETTING {
                let message = "SQL Server keeps at most 4,000 characters of a setting's value";
                return Err(Error::refused(ErrorKind::Misuse, message));
            }
            let set = format!("EXEC sys.sp_set_session_context N'{name}',");
            let (variable, value) = (format!("@db_retry_{index}"), hex::encode(units));
            then.push(format!("DECLARE {variable} nvarchar(4000) = CONVERT(nvarchar(4000), 0x{value}); {set} {variable}"));
            undo.push(format!("{set} NULL"));
        }
        Ok(BeginText { open, then, undo })
    }

    /// A batch goes on after most errors.
    fn commit(&self, writes: &[String], _: bool) -> String {
        then(writes, if writes.is_empty() { "COMMIT" } else { "IF @@ERROR = 0 COMMIT" })
    }

    /// It checks no constraint at COMMIT, so it has no ordinary error there.
    async fn commit_was_refused(&self, _: &mut dyn Ask, failure: Failure) -> bool {
        is_undone(failure) && failure.reason != Reason::Other
    }

    fn rollback(&self) -> &'static str {
        "IF @@TRANCOUNT > 0 ROLLBACK"
    }

    fn savepoint(&self, depth: u32) -> String {
        format!("SAVE TRANSACTION db_retry_{depth}")
    }

    fn release(&self, _: u32) -> Option<String> {
        None
    }

    fn rollback_to(&self, depth: u32) -> String {
        format!("ROLLBACK TRANSACTION db_retry_{depth}")
    }

    async fn mark(&self, session: &mut dyn Ask) -> Result<TextRows, Error> {
        session.ask("SELECT CAST(CURRENT_TRANSACTION_ID() AS varchar(20)), CAST(@@TRANCOUNT AS varchar(10))").await
    }

    async fn survived(&self, session: &mut dyn Ask, mark: &TextRows, _: bool) -> bool {
        self.mark(session).await.is_ok_and(|now| now == *mark)
    }

    /// Such a code can mean that a trigger ended the transaction, perhaps by committing it.
    async fn left_in_transaction(&self, _: &mut dyn Ask, failure: Failure) -> Outcome {
        match (failure.code, failure.reason, failure.effect) {
            (Some(_), Reason::Other, Effect::Unknown) => Outcome::Unknown,
            _ => Outcome::NotApplied,
        }
    }
}

#[async_trait]
impl Sessions for MsSql {
    fn login_timed_out(&self, failure: Failure) -> Failure {
        failure.with_code(Code::mssql(10060))
    }

    async fn is_in_autocommit(&self, session: &mut dyn Ask) -> Result<bool, Error> {
        let sql = "SELECT CASE WHEN @@TRANCOUNT = 0 AND @@OPTIONS & 2 = 0 THEN '1' ELSE '0' END";
        Ok(unless_rejected(session.ask(sql).await)?
            .is_some_and(|rows| value(&rows, 0) == Some("1")))
    }

    /// The driver cannot ask for a reset. A procedure's settings and temporary tables end with it.
    async fn clean(&self, session: &mut dyn Ask, cleaning: Cleaning<'_>) -> Result<Cleaned, Error> {
        let is_clean = cleaning.residue == Residue::Possible
            && value(&session.ask(CAN_CHANGE_SESSIONS).await?, 0) == Some("0");
        Ok(if is_clean { Cleaned::Restored } else { Cleaned::Dirty })
    }
}

impl LedgerSql for Ledger {
    /// Two processes that start together can both find it missing, and one gets 2714.
    fn ddl(&self, table: &str) -> String {
        let (columns, name) = (columns("VARBINARY(32)", "VARBINARY(MAX)"), without_schema(table));
        format!(
            "BEGIN TRY\nIF OBJECT_ID('{table}') IS NULL CREATE TABLE {table} {columns},\n    \
             INDEX {name}_expiry (expires_at)\n);\nEND TRY\nBEGIN CATCH\nIF ERROR_NUMBER() <> 2714 THROW;\nEND CATCH;"
        )
    }

    fn literal(&self, bytes: &[u8]) -> String {
        format!("0x{}", hex::encode(bytes))
    }

    fn as_hex(&self, column: &str) -> String {
        format!("CONVERT(varchar(max), {column}, 2)")
    }

    fn now(&self) -> &'static str {
        "DATEDIFF_BIG(second, '19700101', SYSUTCDATETIME())"
    }

    fn upsert(&self, table: &str, row: &SlotRow) -> String {
        let update = format!("UPDATE {table} SET {} WHERE id = {}", row.assignments(), row.id);
        format!("{update}; IF @@ROWCOUNT = 0 {}", row.insert(table))
    }

    fn select_expired(&self, table: &str, limit: usize) -> String {
        let (id, now) = (self.as_hex("id"), self.now());
        format!("SELECT TOP {limit} {id} FROM {table} WHERE expires_at < {now} ORDER BY expires_at")
    }

    fn format_as_text(&self) -> &'static str {
        "CAST(format AS varchar(6))"
    }
}
