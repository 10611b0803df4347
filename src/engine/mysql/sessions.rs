use async_trait::async_trait;
use tokio::time::Instant;

use super::{Flavour, MySql, PACKET_TOO_LARGE};
use crate::engine::{
    Action, Activity, Ask, Cleaned, Cleaning, Residue, SessionId, Sessions, Target, TextRows,
    unless_rejected, value,
};
use crate::failure::{Effect, Error, Failure, Reason};

const SERVER: &str = "HEX(CONCAT_WS(':', @@hostname, @@port, @@server_id, @@datadir))";
const USER: &str = "HEX(CURRENT_USER())";

/// Variables that change by themselves.
const CHANGING: &str = "'timestamp', 'last_insert_id', 'identity', 'rand_seed1', 'rand_seed2', \
    'warning_count', 'error_count', 'in_transaction', 'statement_id', 'original_commit_timestamp', \
    'wsrep_start_position'";

/// These count statements inside routines too. Their state cannot be listed, nor undone.
const COUNTERS: &str = "SHOW SESSION STATUS WHERE Variable_name IN ('Com_create_temporary_table', \
    'Com_create_table', 'Com_prepare_sql', 'Com_lock_tables', 'Com_ha_open', 'Com_set_role', 'Com_change_db', \
    'Com_set_option')";
/// Among those, the count of SET statements.
const SETS: &str = "Com_set_option";

/// Asks for this session's name. The client's address, which is slow to read, tells it from a
/// session with the same number after a restart.
pub(super) fn select_session(with_address: bool) -> String {
    let address = match with_address {
        true => "(SELECT HEX(host) FROM information_schema.processlist WHERE id = CONNECTION_ID())",
        false => "NULL",
    };
    format!("SELECT {SERVER}, CONNECTION_ID(), {address}, {USER}")
}

pub(super) fn read_session(row: &[Option<String>]) -> Option<SessionId> {
    let in_hex = |column: usize| row.get(column)?.clone().filter(|text| hex::decode(text).is_ok());
    Some(SessionId {
        server: in_hex(0)?,
        number: row.get(1)?.as_ref()?.parse().ok()?,
        token: in_hex(2),
        user: in_hex(3),
        named_at: Instant::now(),
    })
}

impl MySql {
    /// A row for each user variable, one for all the system variables, and one for each counter.
    /// The second is by far the slowest to read.
    fn select_state(&self, with_system: bool) -> String {
        let (user, system) = match self.is_mariadb {
            true => ("information_schema.user_variables WHERE", "information_schema"),
            false => (
                "performance_schema.user_variables_by_thread WHERE thread_id = PS_CURRENT_THREAD_ID() AND",
                "performance_schema",
            ),
        };
        let system = with_system.then(|| format!(
            "SELECT '@@', SUM(CRC32(CONCAT_WS('=', variable_name, variable_value))) FROM {system}.session_variables \
             WHERE variable_name NOT IN ({CHANGING}) AND variable_name NOT LIKE '%gtid%'; "
        ));
        format!(
            "SELECT '@', variable_name, CRC32(variable_value) FROM {user} variable_value IS NOT NULL ORDER BY 2; {}{COUNTERS}",
            system.unwrap_or_default()
        )
    }
}

fn is_named(row: &[Option<String>], name: &str) -> bool {
    row.first().and_then(Option::as_deref) == Some(name)
}

#[async_trait]
impl Sessions for MySql {
    fn why_connections_break(&self) -> &'static str {
        "the connection broke during a statement; if that happens every time, the statement or a \
         value in it may be larger than the server's max_allowed_packet"
    }

    fn ends_session(&self, failure: Failure) -> bool {
        failure.number() == Some(PACKET_TOO_LARGE)
    }

    async fn is_in_autocommit(&self, session: &mut dyn Ask) -> Result<bool, Error> {
        const NO_SUCH_SAVEPOINT: i32 = 1305;
        // A savepoint outlives its statement only in a transaction, or with autocommit off.
        match session.ask("SAVEPOINT db_retry_0; RELEASE SAVEPOINT db_retry_0").await {
            Err(error) if error.failure().effect == Effect::Unknown => Err(error),
            result => {
                Ok(result.is_err_and(|error| error.failure().number() == Some(NO_SUCH_SAVEPOINT)))
            }
        }
    }

    async fn check_borrowed(
        &self,
        session: &mut dyn Ask,
    ) -> Result<(bool, Option<SessionId>), Error> {
        let sql = match (self.flavour.is_mysql(), self.is_mariadb) {
            (true, true) => {
                select_session(false) + " FROM DUAL WHERE @@autocommit AND NOT @@in_transaction"
            }
            _ if !self.is_in_autocommit(session).await? => return Ok((false, None)),
            (true, false) => select_session(false),
            (false, _) => return Ok((true, None)),
        };
        let rows = session.ask(&sql).await?;
        Ok((!rows.is_empty(), rows.first().and_then(|row| read_session(row))))
    }

    async fn confirm_failover(&self, session: &mut dyn Ask, failure: Failure) -> Reason {
        const PREVENTED_BY_AN_OPTION: i32 = 1290;
        if failure.number() != Some(PREVENTED_BY_AN_OPTION) {
            return Reason::Failover;
        }
        let sql =
            "SELECT IF(CONCAT(@@read_only) IN ('0', 'OFF') AND NOT @@innodb_read_only, '0', '1')";
        match session.ask(sql).await {
            Ok(rows) if value(&rows, 0) == Some("0") => Reason::Other,
            _ => Reason::Failover,
        }
    }

    async fn baseline(&self, session: &mut dyn Ask) -> Result<TextRows, Error> {
        if !self.flavour.is_mysql() {
            return Ok(Vec::new());
        }
        Ok(unless_rejected(session.ask(&self.select_state(true)).await)?.unwrap_or_default())
    }

    /// No statement resets a session. This frees locks, clears new user variables, and shows that
    /// nothing else has changed.
    async fn clean(&self, session: &mut dyn Ask, cleaning: Cleaning<'_>) -> Result<Cleaned, Error> {
        let Some(before) = cleaning.baseline.filter(|rows| !rows.is_empty()) else {
            // TiDB has no stored routines.
            let is_harmless =
                self.flavour == Flavour::TiDb && cleaning.residue == Residue::Possible;
            return Ok(if is_harmless { Cleaned::Restored } else { Cleaned::Dirty });
        };
        // Most routines run no SET, and then no system variable has changed.
        if self.is_mariadb && cleaning.residue == Residue::Possible && !cleaning.has_own_settings {
            let now = session
                .ask(&format!("DO RELEASE_ALL_LOCKS(); {}", self.select_state(false)))
                .await?;
            if now.iter().eq(before.iter().filter(|row| !is_named(row, "@@"))) {
                return Ok(Cleaned::Restored);
            }
        }
        // MySQL lists no user variables while its performance schema is off.
        let is_listed = if self.is_mariadb {
            ""
        } else {
            "; SELECT 'off' FROM DUAL WHERE NOT @@performance_schema"
        };
        let state = self.select_state(true);
        let now = session
            .ask(&format!("DO RELEASE_ALL_LOCKS(); SET timestamp = DEFAULT; {state}{is_listed}"))
            .await?;
        let is_new = |row: &Vec<Option<String>>| {
            is_named(row, "@") && before.iter().all(|old| old.get(..2) != row.get(..2))
        };
        let (new, rest): (TextRows, TextRows) = now.into_iter().partition(is_new);
        let is_state = |row: &&Vec<Option<String>>| !is_named(row, SETS);
        if !rest.iter().filter(is_state).eq(before.iter().filter(is_state)) {
            return Ok(Cleaned::Dirty);
        }
        *before = rest;
        let names = new.iter().filter_map(|row| row.get(1)?.as_deref());
        let cleared: Vec<String> =
            names.map(|name| format!("@`{}` = NULL", name.replace('`', "``"))).collect();
        if !cleared.is_empty() {
            session.ask(&format!("SET {}", cleared.join(", "))).await?;
        }
        Ok(Cleaned::Restored)
    }

    async fn act(
        &self,
        session: &mut dyn Ask,
        target: &Target,
        action: Action,
    ) -> Result<Activity, Error> {
        let (is_here, is_ours) = match target {
            Target::Session(SessionId { server, number, token, .. }) => {
                let address = token.as_ref().map(|token| format!(" AND HEX(host) = '{token}'"));
                (
                    format!("{SERVER} = '{server}'"),
                    format!("id = {number}{}", address.unwrap_or_default()),
                )
            }
            // The statement could be on any of several replicas or nodes.
            _ if action != Action::Look
                || self.server.is_standby
                || self.flavour != Flavour::Single =>
            {
                return Ok(Activity::CannotTell);
            }
            // The list shows a prepared statement with its values, so only its age can be matched.
            Target::Statement { age, .. } => (
                "1".into(),
                format!(
                    "id <> CONNECTION_ID() AND command <> 'Sleep' AND time BETWEEN 1 AND {}",
                    age.as_secs() + 2
                ),
            ),
        };
        let sql = format!(
            "SELECT {is_here}, {USER}; SHOW GLOBAL STATUS LIKE 'Uptime'; \
             SELECT command, LOWER(state) FROM information_schema.processlist WHERE {is_ours}"
        );
        let mut rows = session.ask(&sql).await?;
        if value(&rows, 0) != Some("1") {
            return Ok(Activity::Elsewhere);
        }
        let user = value(&rows, 1).map(str::to_owned);
        rows.remove(0);
        let uptime = value(&rows, 1).and_then(|seconds| seconds.parse::<f64>().ok());
        let rows = rows.split_off(rows.len().min(1));
        if let Target::Session(id) = target {
            // After a restart, the number is another session's.
            if uptime.is_some_and(|uptime| uptime + 1.0 < id.named_at.elapsed().as_secs_f64()) {
                return Ok(Activity::NotAtWork);
            }
            if rows.is_empty() && user != id.user {
                return Ok(Activity::CannotTell);
            }
        }
        let (command, state) = (value(&rows, 0), value(&rows, 1).unwrap_or_default());
        let is_running = command.is_some_and(|command| command != "Sleep");
        // Ending the wait for a replica's acknowledgement leaves the commit on the primary alone.
        let is_committing = state.contains("commit") || state.contains("semi-sync");
        let kill = match action {
            Action::Cancel if is_running && !is_committing => Some("QUERY"),
            Action::End if command.is_some() && !is_committing => Some("CONNECTION"),
            Action::EndIfIdle if command == Some("Sleep") => Some("CONNECTION"),
            _ => None,
        };
        if let (Some(what), Target::Session(id)) = (kill, target) {
            // It may have ended since.
            unless_rejected(session.ask(&format!("KILL {what} {}", id.number)).await)?;
        }
        let waits_for_network = matches!(target, Target::Session(_))
            && ["writing to net", "reading from net", "sending to client", "receiving from client"]
                .contains(&state);
        Ok(if is_running && !waits_for_network { Activity::AtWork } else { Activity::NotAtWork })
    }
}
