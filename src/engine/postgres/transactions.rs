use async_trait::async_trait;

use super::sessions::{read_session, select_session};
use super::{Flavour, Postgres, literal};
use crate::engine::sessions::{check_setting_name, refuse_nul};
use crate::engine::transactions::{BeginText, is_undone, then};
use crate::engine::{Ask, Begin, Begun, Fate, TextRows, TransactionId, Transactions, value};
use crate::failure::{Error, Failure, Outcome, Reason};
use crate::request::Setting;
use crate::sql::Summary;

/// A crash, or the promotion of a stale copy, hands the same transaction id out again. These tell
/// one run of a server from another: the start time misses one backend's crash, and the
/// statistics' reset time misses a clean restart.
pub(super) const SERVER_RUN: &str =
    "pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()";

#[async_trait]
impl Transactions for Postgres {
    async fn begin(&self, _: &mut dyn Ask, begin: &Begin<'_>) -> Result<BeginText, Error> {
        let mut open = String::from("BEGIN");
        open.extend(begin.mode.isolation.iter().flat_map(|level| [" ", level.sql()]));
        open.extend(begin.mode.read_only.then_some(" READ ONLY"));
        open.extend(self.local_settings.iter().flat_map(|setting| ["; ", setting]));

        let mut then = begin.writes.to_vec();
        if begin.take_id {
            then.push(format!("SELECT pg_current_xact_id(), {SERVER_RUN}"));
        }
        if begin.name_session && self.flavour == Flavour::Postgres {
            then.push(select_session());
        }
        for setting in begin.settings {
            then.push(set_locally(setting)?);
        }
        if let Some(limit) = begin.lock_timeout {
            then.push(format!("SHOW lock_timeout; SET LOCAL lock_timeout = {}", limit.as_millis()));
        }
        Ok(BeginText { open, then, undo: Vec::new() })
    }

    fn begun(&self, begin: &Begin<'_>, mut rows: TextRows) -> Begun {
        let mut begun = Begun::default();
        if let Some(ours) = begin.lock_timeout {
            let shown = rows.pop().and_then(|mut row| row.pop()?).unwrap_or_default();
            let users = match shown.split_at(shown.find(char::is_alphabetic).unwrap_or(0)) {
                (millis, "ms") => millis.parse().ok(),
                (seconds, "s") => seconds.parse::<u128>().ok().map(|seconds| seconds * 1000),
                _ => None,
            };
            begun.has_shorter_lock_timeout = users.is_some_and(|users| users <= ours.as_millis());
            begun.lift_lock_timeout = Some(format!("SET LOCAL lock_timeout = {}", literal(&shown)));
        }
        begun.session = rows.iter().find_map(|row| read_session(row));
        begun.id = rows.into_iter().next().filter(|_| begin.take_id).and_then(read_id);
        begun
    }

    /// A standby refuses SERIALIZABLE, and gives out no ids.
    fn is_standby_refusal(&self, failure: Failure) -> bool {
        failure.has_sqlstate("0A000") || failure.has_sqlstate("25006")
    }

    fn commit(&self, writes: &[String], chain: bool) -> String {
        then(writes, if chain { "COMMIT AND CHAIN" } else { "COMMIT" })
    }

    async fn commit_was_refused(&self, _: &mut dyn Ask, failure: Failure) -> bool {
        // YugabyteDB reports a commit that timed out between its nodes as an ordinary error.
        is_undone(failure) && (self.flavour != Flavour::Yugabyte || is_sure_on_yugabyte(failure))
    }

    fn is_aborted(&self, failure: Failure) -> bool {
        failure.has_sqlstate("25P02")
    }

    fn escapes_rollback(&self, keyword: &str) -> bool {
        const DDL: [&str; 7] =
            ["create", "alter", "drop", "truncate", "grant", "revoke", "comment"];
        self.flavour != Flavour::Postgres
            && DDL.iter().any(|verb| verb.eq_ignore_ascii_case(keyword))
    }

    async fn left_by_statement(
        &self,
        _: &mut dyn Ask,
        _: (&str, &Summary),
        failure: Failure,
    ) -> Outcome {
        let is_sure = self.flavour != Flavour::Yugabyte || is_sure_on_yugabyte(failure);
        if is_undone(failure) && is_sure { Outcome::NotApplied } else { Outcome::Unknown }
    }

    /// A procedure can neither leave a transaction open nor end one that it did not begin.
    fn may_hide_transaction(&self, summary: &Summary) -> bool {
        self.flavour != Flavour::Postgres || summary.controls_transaction || !summary.calls_routine
    }

    fn needs_autocommit(&self, failure: Failure) -> bool {
        failure.has_sqlstate("25001") || failure.has_sqlstate("2D000")
    }

    async fn transaction_id(&self, session: &mut dyn Ask) -> Result<Option<TransactionId>, Error> {
        // NOTIFY and writes to foreign tables take effect with no id.
        let id = "CASE WHEN NOT pg_is_in_recovery() THEN pg_current_xact_id() END";
        Ok(session.ask(&format!("SELECT {id}, {SERVER_RUN}")).await?.pop().and_then(read_id))
    }

    fn require_nothing_written(&self) -> Vec<String> {
        vec![self.savepoint(0), "SELECT 1 / (pg_current_xact_id_if_assigned() IS NULL)::int".into()]
    }

    fn found_a_write(&self, failure: Failure) -> bool {
        failure.has_sqlstate("22012")
    }

    async fn fate(&self, session: &mut dyn Ask, id: &TransactionId) -> Result<Fate, Error> {
        let (number, [started, reset]) =
            (id.number, id.server_run.each_ref().map(|time| literal(time)));
        let sql = format!(
            "SELECT CASE WHEN ({SERVER_RUN}) = ({started}, {reset}) THEN pg_xact_status('{number}') END"
        );
        Ok(match value(&session.ask(&sql).await?, 0) {
            Some("committed") => Fate::Committed(()),
            Some("aborted") => Fate::NotCommitted,
            Some("in progress") => Fate::NotYet,
            _ => Fate::CannotTell,
        })
    }
}

/// A conflict, or an error of the data, a constraint, the syntax or a user's function.
fn is_sure_on_yugabyte(failure: Failure) -> bool {
    let class = failure.code.as_ref().and_then(|code| code.sqlstate()?.get(..2));
    failure.reason != Reason::Other || matches!(class, Some("22" | "23" | "42" | "P0"))
}

/// `SET`, unlike a query, does not take the snapshot. It would quote a list as one name, though.
fn set_locally((name, value): &Setting) -> Result<String, Error> {
    check_setting_name(name)?;
    refuse_nul(value)?;
    let is_list =
        ["search_path", "temp_tablespaces"].iter().any(|list| list.eq_ignore_ascii_case(name));
    Ok(match is_list {
        true => format!("SELECT set_config('{name}', {}, true)", literal(value)),
        false => format!("SET LOCAL \"{}\" = {}", name.replace('.', "\".\""), literal(value)),
    })
}

fn read_id(row: Vec<Option<String>>) -> Option<TransactionId> {
    let [number, started, reset] = <[_; 3]>::try_from(row).ok()?;
    Some(TransactionId { number: number?.parse().ok()?, server_run: [started?, reset?] })
}
