//! SQLite.

use async_trait::async_trait;

use super::ledger::{SlotRow, columns, without_schema};
use super::sessions::refuse_nul;
use super::transactions::BeginText;
use super::{
    Ask, Begin, Cleaned, Cleaning, Engine, LedgerSql, Server, Sessions, Transactions,
    unless_rejected, value,
};
use crate::failure::{Error, ErrorKind, Failure, Outcome};
use crate::sql::Summary;

const READ_ONLY: i32 = 8;
const CONSTRAINT: i32 = 19;
const RAISED_BY_TRIGGER: i32 = 1811;

pub(super) struct Sqlite;

impl Engine for Sqlite {
    fn server(&self) -> &Server {
        &const { Server { is_embedded: true, ..Server::PLAIN } }
    }
}

#[async_trait]
impl Transactions for Sqlite {
    async fn begin(&self, session: &mut dyn Ask, begin: &Begin<'_>) -> Result<BeginText, Error> {
        if !begin.settings.is_empty() {
            let message = "SQLite has no session settings; bind the value in the statement";
            return Err(Error::refused(ErrorKind::Misuse, message));
        }
        let mut undo = Vec::new();
        let open = if begin.mode.read_only {
            if value(&session.ask("PRAGMA query_only").await?, 0) == Some("0") {
                undo.push("PRAGMA query_only = OFF".into());
            }
            "PRAGMA query_only = ON; BEGIN"
        } else if begin.mode.immediate {
            "BEGIN IMMEDIATE"
        } else {
            "BEGIN"
        };
        Ok(BeginText { open: open.into(), then: begin.writes.to_vec(), undo })
    }

    /// Some errors end the transaction, and ROLLBACK alone would then fail.
    fn rollback(&self) -> &'static str {
        "SAVEPOINT db_retry_0; ROLLBACK"
    }

    /// Its lock errors last as long as the transaction does.
    fn survives_lock_timeout(&self) -> bool {
        false
    }

    async fn left_by_statement(
        &self,
        session: &mut dyn Ask,
        _: (&str, &Summary),
        failure: Failure,
    ) -> Outcome {
        match failure.number().filter(|code| code & 0xff == CONSTRAINT) {
            Some(code) if fail_kept_rows(session, code).await.unwrap_or(true) => Outcome::Unknown,
            _ => Outcome::NotApplied,
        }
    }

    fn refuses_write(&self, failure: Failure) -> bool {
        failure.number() == Some(READ_ONLY)
    }
}

/// A table's or a trigger's `FAIL` keeps what was written before the fault. `changes()` leaves
/// out a trigger's rows, so for those the schema must show that no `FAIL` was at work.
async fn fail_kept_rows(session: &mut dyn Ask, code: i32) -> Result<bool, Error> {
    let schemas = session.ask("SELECT changes(), name FROM pragma_database_list").await?;
    if value(&schemas, 0) != Some("0") {
        return Ok(true);
    }
    let clauses = match code {
        RAISED_BY_TRIGGER => &["raise(fail"][..],
        _ => &["conflictfail", "insertorfail", "updateorfail"],
    };
    let catalogs: Vec<String> = (schemas.iter().filter_map(|row| row.get(1)?.as_deref()))
        .map(|name| format!("SELECT * FROM \"{}\".sqlite_master", name.replace('"', "\"\"")))
        .collect();
    let catalog = catalogs.join(" UNION ALL ");
    let sql = format!(
        "WITH catalog AS ({catalog}) SELECT sql FROM catalog WHERE sql LIKE '%fail%' \
         AND EXISTS (SELECT 1 FROM catalog WHERE type = 'trigger')"
    );
    Ok(session.ask(&sql).await?.iter().flatten().flatten().any(|definition| {
        let definition = definition.to_lowercase().replace(char::is_whitespace, "");
        clauses.iter().any(|clause| definition.contains(clause))
    }))
}

#[async_trait]
impl Sessions for Sqlite {
    /// sqlx's thread would spin on a NUL for ever.
    fn check_text(&self, sql: &str) -> Result<(), Error> {
        refuse_nul(sql)
    }

    async fn is_in_autocommit(&self, session: &mut dyn Ask) -> Result<bool, Error> {
        Ok(unless_rejected(session.ask("BEGIN; ROLLBACK").await)?.is_some())
    }

    /// SQL cannot define a function, so only a statement that is seen to can change the session.
    async fn clean(&self, _: &mut dyn Ask, _: Cleaning<'_>) -> Result<Cleaned, Error> {
        Ok(Cleaned::Dirty)
    }
}

impl LedgerSql for Sqlite {
    fn ddl(&self, table: &str) -> String {
        let (columns, name) = (columns("BLOB", "BLOB"), without_schema(table));
        format!(
            "CREATE TABLE IF NOT EXISTS {table} {columns}\n);\nCREATE INDEX IF NOT EXISTS {table}_expiry ON {name} (expires_at);"
        )
    }

    fn now(&self) -> &'static str {
        "CAST(strftime('%s', 'now') AS INTEGER)"
    }

    fn upsert(&self, table: &str, row: &SlotRow) -> String {
        format!("{} ON CONFLICT (id) DO UPDATE SET {}", row.insert(table), row.assignments())
    }
}
