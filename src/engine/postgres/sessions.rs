use async_trait::async_trait;
use tokio::time::Instant;

use super::{Flavour, Postgres, literal, micros};
use crate::engine::sessions::refuse_nul;
use crate::engine::{
    Action, Activity, Ask, Cleaned, Cleaning, Residue, SessionId, Sessions, Target,
    unless_rejected, value,
};
use crate::failure::{Error, Failure, Reason};

/// `DISCARD ALL`, but for the driver's prepared statements.
pub(super) const RESET: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; \
    UNLISTEN *; SELECT pg_advisory_unlock_all()::text; DISCARD SEQUENCES; DISCARD TEMP; \
    DO $$ DECLARE n text; BEGIN FOR n IN SELECT name FROM pg_prepared_statements WHERE from_sql \
    LOOP EXECUTE format('DEALLOCATE %I', n); END LOOP; END $$";

/// Whether any function in this database could change a session. One in a language whose source
/// says too little counts, unless it is compiled.
const CAN_CHANGE_SESSIONS: &str = r"SELECT count(*) FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND lanname NOT IN ('c', 'internal')
    AND (lanname NOT IN ('sql', 'plpgsql') OR CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END
    ~* E'set_config|setseed|advisory_lock|dblink_connect|pg_temp|\\m(execute|temp|temporary|listen|prepare|hold|discard)\\M|(^|;|\\*/|--[^\\n]*\\n|\\m(begin|then|else|loop))\\s*(re)?set\\M')";

/// PgBouncer gives all its errors one code. These are the ones that another login would meet again.
const POOLER_REFUSALS: [&str; 6] = [
    "authentication failed",
    "no such database",
    "no such user",
    "login rejected",
    "unsupported startup parameter",
    "SSL required",
];

/// Asks for this session's name, with the start of its transaction as the token.
pub(super) fn select_session() -> String {
    let (server, since) = (micros("pg_postmaster_start_time()"), micros("now()"));
    format!("SELECT 'session', {server}, pg_backend_pid(), {since}")
}

pub(super) fn read_session(row: &[Option<String>]) -> Option<SessionId> {
    let number = |column: usize| row.get(column)?.as_ref()?.parse::<u64>().ok();
    let (server, token) = (number(1)?.to_string(), Some(number(3)?.to_string()));
    (row[0].as_deref() == Some("session")).then_some(SessionId {
        server,
        number: number(2)?,
        token,
        user: None,
        named_at: Instant::now(),
    })
}

#[async_trait]
impl Sessions for Postgres {
    fn login_failed(&self, error: Error) -> Error {
        let words =
            std::iter::successors(Some(&error as &dyn std::error::Error), |link| link.source());
        let is_refusal = error.failure().has_sqlstate("08P01")
            && words
                .map(ToString::to_string)
                .any(|text| POOLER_REFUSALS.iter().any(|refusal| text.contains(refusal)));
        if is_refusal { error.with_reason(Reason::Other) } else { error }
    }

    fn check_text(&self, sql: &str) -> Result<(), Error> {
        refuse_nul(sql)
    }

    async fn is_in_autocommit(&self, session: &mut dyn Ask) -> Result<bool, Error> {
        let (sql, expected) = match self.flavour {
            Flavour::Cockroach => ("SHOW TRANSACTION STATUS", "NoTxn"),
            _ => ("SELECT (transaction_timestamp() = statement_timestamp())::int", "1"),
        };
        let rows = unless_rejected(session.ask(sql).await)?;
        Ok(rows.is_some_and(|rows| value(&rows, 0) == Some(expected)))
    }

    async fn check_borrowed(
        &self,
        session: &mut dyn Ask,
    ) -> Result<(bool, Option<SessionId>), Error> {
        if self.flavour != Flavour::Postgres || self.server.pooler.is_some() {
            return Ok((self.is_in_autocommit(session).await?, None));
        }
        let sql = select_session() + " WHERE transaction_timestamp() = statement_timestamp()";
        let rows = session.ask(&sql).await?;
        Ok((!rows.is_empty(), rows.first().and_then(|row| read_session(row))))
    }

    async fn confirm_failover(&self, session: &mut dyn Ask, _: Failure) -> Reason {
        let sql = "SELECT (pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool)::int";
        match session.ask(sql).await {
            Ok(rows) if value(&rows, 0) == Some("0") => Reason::Other,
            _ => Reason::Failover,
        }
    }

    async fn clean(&self, session: &mut dyn Ask, cleaning: Cleaning<'_>) -> Result<Cleaned, Error> {
        Ok(match (self.flavour, cleaning.may_reset) {
            // The transaction is over, so the session is no longer ours.
            _ if self.server.pooler.is_some() => Cleaned::Restored,
            (Flavour::Cockroach | Flavour::Other, _) => Cleaned::Dirty,
            (_, true) => session.ask(&self.reset).await.map(|_| Cleaned::Reset)?,
            // Custom settings cannot be listed, so a reset would lose those of the pool's own hook.
            (_, false) if cleaning.residue == Residue::Certain => Cleaned::Dirty,
            (_, false) if self.routines_can_change_session(session).await? => Cleaned::Dirty,
            (_, false) => Cleaned::Restored,
        })
    }

    async fn routines_can_change_session(&self, session: &mut dyn Ask) -> Result<bool, Error> {
        Ok(value(&session.ask(CAN_CHANGE_SESSIONS).await?, 0) != Some("0"))
    }

    fn local_settings(&self) -> &[String] {
        &self.local_settings
    }

    fn reset(&self) -> Option<&str> {
        self.server.pooler.map(|_| self.reset.as_str())
    }

    async fn act(
        &self,
        session: &mut dyn Ask,
        target: &Target,
        action: Action,
    ) -> Result<Activity, Error> {
        let (is_here, is_ours) = match target {
            Target::Session(SessionId { server, number, token, .. }) => (
                format!("{} = {server}", micros("pg_postmaster_start_time()")),
                // Behind a pooler the session is ours only for that one transaction.
                match (self.server.pooler, token.as_deref().unwrap_or("0")) {
                    (Some(_), time) => {
                        format!("pid = {number} AND {} = {time}", micros("xact_start"))
                    }
                    (None, time) => {
                        format!("pid = {number} AND {} <= {time}", micros("backend_start"))
                    }
                },
            ),
            // The statement could be on any of several standbys or nodes.
            _ if action != Action::Look
                || self.server.is_standby
                || self.flavour != Flavour::Postgres =>
            {
                return Ok(Activity::CannotTell);
            }
            Target::Statement { start, .. } => (
                "true".into(),
                format!(
                    "usename = session_user AND pid <> pg_backend_pid() \
                     AND query_start < now() - interval '500 ms' AND left(query, {}) = {}",
                    start.chars().count(),
                    literal(start)
                ),
            ),
        };
        // A signal during the wait for a standby leaves the commit on the primary alone.
        let effect = match action {
            Action::Look => "NULL",
            Action::Cancel => {
                "CASE WHEN state = 'active' AND wait_event IS DISTINCT FROM 'SyncRep' THEN pg_cancel_backend(pid) END"
            }
            Action::End => {
                "CASE WHEN wait_event IS DISTINCT FROM 'SyncRep' THEN pg_terminate_backend(pid) END"
            }
            Action::EndIfIdle => {
                "CASE WHEN state LIKE 'idle%' AND current_setting('synchronous_standby_names') = '' \
                 THEN pg_terminate_backend(pid) END"
            }
        };
        // Another user's session shows only its number, as when each login has a user of its own.
        let is_hidden = match target {
            Target::Session(id) => format!("pid = {} AND backend_start IS NULL", id.number),
            Target::Statement { .. } => "false".into(),
        };
        let sql = format!(
            "SET LOCAL ROLE NONE; SELECT ({is_here})::int, count(*) FILTER (WHERE state NOT LIKE 'idle%' \
             AND coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite')), \
             (SELECT count(*) FROM pg_stat_activity WHERE {is_hidden}), count({effect}) \
             FROM pg_stat_activity WHERE {is_here} AND {is_ours}"
        );
        let rows = session.ask(&sql).await?;
        Ok(match (value(&rows, 0), value(&rows, 1)) {
            (Some("1"), _) if value(&rows, 2) != Some("0") => Activity::CannotTell,
            (Some("1"), Some("0")) => Activity::NotAtWork,
            (Some("1"), _) => Activity::AtWork,
            _ => Activity::Elsewhere,
        })
    }
}
