use async_trait::async_trait;

use super::sessions::{read_session, select_session};
use super::{Flavour, MySql, kept_rows, literal};
use crate::engine::sessions::check_setting_name;
use crate::engine::transactions::{BeginText, is_undone, then};
use crate::engine::{Ask, Begin, Begun, TextRows, Transactions, value};
use crate::failure::{Error, Failure, Outcome, Reason};
use crate::sql::Summary;

#[async_trait]
impl Transactions for MySql {
    async fn begin(&self, _: &mut dyn Ask, begin: &Begin<'_>) -> Result<BeginText, Error> {
        let level = begin.mode.isolation.map(|level| format!("SET TRANSACTION {}; ", level.sql()));
        let access =
            if begin.mode.read_only && !self.server.lacks_read_only { " READ ONLY" } else { "" };
        let mut open = format!("{}START TRANSACTION{access}", level.unwrap_or_default());
        if begin.claims_key && self.flavour == Flavour::Galera {
            open = format!(
                "SET @db_retry_wait = @@wsrep_sync_wait, wsrep_sync_wait = @@wsrep_sync_wait | 1; {open}; \
                 SET wsrep_sync_wait = @db_retry_wait, @db_retry_wait = NULL"
            );
        }
        let (mut then, mut undo) = (Vec::new(), Vec::new());
        if begin.name_session && self.flavour.is_mysql() {
            then.push(select_session(false));
        }
        for (index, (name, value)) in begin.settings.iter().enumerate() {
            let (variable, value) = match name.strip_prefix("@@") {
                // A system variable that holds a number takes no string.
                Some(name) if value.parse::<i64>().is_ok() => {
                    (format!("@@SESSION.{name}"), value.clone())
                }
                Some(name) => (format!("@@SESSION.{name}"), literal(value)),
                None => (format!("@`{}`", name.trim_start_matches('@')), literal(value)),
            };
            check_setting_name(name.trim_start_matches('@'))?;
            then.push(format!("SET @db_retry_{index} = {variable}; SET {variable} = {value}"));
            undo.push(format!("SET {variable} = @db_retry_{index}; SET @db_retry_{index} = NULL"));
        }
        undo.reverse();
        // Last, so that a key that is taken finds every old value saved.
        then.extend_from_slice(begin.writes);
        Ok(BeginText { open, then, undo })
    }

    fn begun(&self, _: &Begin<'_>, rows: TextRows) -> Begun {
        Begun { session: rows.first().and_then(|row| read_session(row)), ..Begun::default() }
    }

    fn commit(&self, writes: &[String], _: bool) -> String {
        // `completion_type` can make a bare COMMIT begin the next transaction, or hang up.
        then(
            writes,
            if self.flavour == Flavour::Vitess {
                "COMMIT"
            } else {
                "COMMIT AND NO CHAIN NO RELEASE"
            },
        )
    }

    async fn commit_was_refused(&self, session: &mut dyn Ask, failure: Failure) -> bool {
        match self.flavour {
            // Shards commit in turn, so a later one's error can follow an earlier one's commit.
            Flavour::Vitess => false,
            // In optimistic mode a duplicate key shows only here.
            Flavour::TiDb if failure.is_duplicate_key() => true,
            _ => {
                is_undone(failure)
                    && failure.reason != Reason::Other
                    && self.is_sure(session, failure).await
            }
        }
    }

    fn rollback(&self) -> &'static str {
        match self.flavour {
            Flavour::Vitess => "ROLLBACK",
            _ => "ROLLBACK AND NO CHAIN NO RELEASE; SHOW WARNINGS",
        }
    }

    fn rollback_to(&self, depth: u32) -> String {
        format!(
            "ROLLBACK TO SAVEPOINT db_retry_{depth}; SHOW WARNINGS; RELEASE SAVEPOINT db_retry_{depth}"
        )
    }

    fn rolled_back(&self, rows: &TextRows) -> Outcome {
        kept_rows::by_warnings(rows)
    }

    async fn left_in_transaction(&self, session: &mut dyn Ask, failure: Failure) -> Outcome {
        // A lost connection rolls back, and cannot be asked.
        if failure.effect.outcome() == Outcome::Unknown {
            return Outcome::NotApplied;
        }
        session
            .ask("SHOW WARNINGS")
            .await
            .map_or(Outcome::Unknown, |rows| kept_rows::by_warnings(&rows))
    }

    async fn left_by_statement(
        &self,
        session: &mut dyn Ask,
        statement: (&str, &Summary),
        failure: Failure,
    ) -> Outcome {
        let may_be_stored = !is_undone(failure)
            // A write that spans shards commits on each in turn.
            || (self.flavour == Flavour::Vitess && failure.reason != Reason::Other)
            || self.left_in_transaction(session, failure).await == Outcome::Unknown
            || !self.is_sure(session, failure).await;
        match may_be_stored {
            true => Outcome::Unknown,
            // A server that is read-only or not ready runs nothing.
            false if failure.reason == Reason::Failover => Outcome::NotApplied,
            false => self.left_by_lost_write(session, statement).await,
        }
    }

    fn has_tables_without_transactions(&self) -> bool {
        self.flavour.is_mysql()
    }

    async fn left_by_lost_write(
        &self,
        session: &mut dyn Ask,
        statement: (&str, &Summary),
    ) -> Outcome {
        if !self.has_tables_without_transactions() {
            return Outcome::NotApplied;
        }
        kept_rows::by_tables(session, statement).await.unwrap_or(Outcome::Unknown)
    }
}

impl MySql {
    /// A Galera node can report a conflict when it loses its cluster with a commit on its way.
    async fn is_sure(&self, session: &mut dyn Ask, failure: Failure) -> bool {
        if self.flavour != Flavour::Galera || failure.reason != Reason::Deadlock {
            return true;
        }
        let status = session.ask("SHOW STATUS LIKE 'wsrep_cluster_status'").await;
        status.is_ok_and(|rows| value(&rows, 1) == Some("Primary"))
    }
}
