//! Finds out, at login, what is on the other end.

use std::sync::Arc;

use super::sessions::{RESET, read_session, select_session};
use super::transactions::SERVER_RUN;
use super::{Flavour, Postgres, literal};
use crate::engine::{Ask, Identified, Login, Pooler, Server, TextRows, unless_rejected, value};
use crate::failure::{Effect, Error};

/// PgBouncer keeps these for each client, and would take a reset for the client's own wish.
const KEPT_BY_POOLERS: &str =
    "'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings', 'application_name'";

pub(in crate::engine) async fn identify(
    session: &mut dyn Ask,
    login: Login<'_>,
) -> Result<Identified, Error> {
    // The id functions are called as well as looked for, because some hosted engines refuse them.
    let ids = format!(
        "has_function_privilege('pg_current_xact_id()', 'execute') AND NOT pg_is_in_recovery() \
         AND ROW(pg_xact_status(pg_current_xact_id_if_assigned()), {SERVER_RUN})::text <> ''"
    );
    let mut rows = unless_rejected(session.ask(&questions(login, &ids)).await)?;
    if rows.is_none() {
        rows = unless_rejected(session.ask(&questions(login, "false")).await)?;
    }
    let Some(mut rows) = rows else {
        let version = unless_rejected(session.ask("SELECT version()").await)?.unwrap_or_default();
        let flavour = Flavour::of(value(&version, 0)).unwrap_or(Flavour::Other);
        return Ok((Arc::new(Postgres { flavour, ..Postgres::default() }), None));
    };

    let session_id = rows.pop().as_deref().and_then(read_session);
    let flavour = Flavour::of(value(&rows, 0)).unwrap_or_default();
    let is_plain = flavour == Flavour::Postgres;
    let says_yes = |column| value(&rows, column) == Some("1");
    let pooler = match says_yes(1) || flavour == Flavour::Cockroach {
        true => None,
        false => {
            Some(Pooler { tracks_prepared_statements: tracks_prepared_statements(session).await? })
        }
    };
    let server = Server {
        pooler,
        is_standby: says_yes(2),
        is_read_only: says_yes(3),
        has_transaction_ids: is_plain && says_yes(4),
        defers_begin: true,
        finds_deadlocks_slowly: is_plain,
        ..Server::default()
    };
    let mut engine = Postgres { server, flavour, local_settings: Vec::new(), reset: RESET.into() };
    if pooler.is_some() {
        engine.local_settings = set_up(session, "SET LOCAL", login, says_yes(5)).await?;
        engine.reset = [RESET, &poolers_settings(session).await?].concat();
    } else if login.may_set_up {
        let settings = set_up(session, "SET", login, says_yes(5)).await?;
        engine.reset.extend(settings.iter().flat_map(|setting| ["; ", setting]));
    }
    let is_own_session = is_plain && pooler.is_none();
    Ok((Arc::new(engine), session_id.filter(|_| is_own_session)))
}

impl Flavour {
    fn of(version: Option<&str>) -> Option<Self> {
        [("CockroachDB", Self::Cockroach), ("-YB-", Self::Yugabyte)]
            .into_iter()
            .find_map(|(mark, flavour)| version?.contains(mark).then_some(flavour))
    }
}

/// A setting from the start-up packet has the source `client` only on a direct connection. A pooler
/// logs in by itself, and passes it on with `SET`.
fn questions(login: Login<'_>, has_ids: &str) -> String {
    let names = login.startup_settings;
    // The hook of the user's pool may have set them again.
    let resets: String = (names.iter().filter(|_| !login.may_set_up))
        .map(|name| format!("SET LOCAL {name} TO DEFAULT; "))
        .collect();
    // Before version 15 the statistics, which tell one run of a server from another, are slow to read.
    format!(
        "{resets}SELECT version(), \
         (SELECT bool_and(source = 'client') FROM pg_settings WHERE name IN ('{}'))::int, \
         pg_is_in_recovery()::int, current_setting('transaction_read_only')::bool::int, \
         (current_setting('server_version_num')::int >= 150000 AND {has_ids})::int, \
         (current_setting('client_connection_check_interval', true) = '0')::int; {}",
        names.join("', '"),
        select_session(),
    )
}

/// Makes those of our settings that the server accepts, and gives their statements.
async fn set_up(
    session: &mut dyn Ask,
    set: &str,
    login: Login<'_>,
    has_check: bool,
) -> Result<Vec<String>, Error> {
    let schemas: Vec<String> = login.search_path.iter().map(|name| literal(name)).collect();
    let path = (!schemas.is_empty()).then(|| format!("{set} search_path = {}", schemas.join(", ")));
    // A trigger's notice can hold values.
    let quiet = login.logs_notices.then(|| format!("{set} client_min_messages = error"));
    // Without this, a backend that waits for a lock would not notice that its client has gone.
    let check = has_check.then(|| format!("{set} client_connection_check_interval = 250"));
    let needed = usize::from(path.is_some());
    let mut settings: Vec<String> = path.into_iter().chain(quiet).chain(check).collect();
    while !settings.is_empty() {
        // With a second statement it is a transaction block, as `SET LOCAL` needs.
        let sql = settings.join("; ") + "; SELECT 1";
        match session.ask(&sql).await {
            Err(error) if error.failure().effect == Effect::Undone && settings.len() > needed => {
                settings.pop();
            }
            answer => return answer.map(|_| settings),
        }
    }
    Ok(settings)
}

/// A pooler that tracks prepared statements renames them.
async fn tracks_prepared_statements(session: &mut dyn Ask) -> Result<bool, Error> {
    const RENAMED: &str = "SELECT count(*)::text FROM pg_prepared_statements \
                           WHERE name LIKE 'PGBOUNCER%' AND statement LIKE '%db_retry_probe%'";
    session.ask("BEGIN").await?;
    let renamed = match session.ask_prepared(RENAMED).await {
        // Another client's statement has the same name.
        Err(error) if error.failure().effect == Effect::Undone => None,
        result => result?,
    };
    session.ask("ROLLBACK").await?;
    Ok(renamed.is_some_and(|rows| value(&rows, 0).is_some_and(|count| count != "0")))
}

/// Statements that make again what the pooler has set on its sessions.
async fn poolers_settings(session: &mut dyn Ask) -> Result<String, Error> {
    let sql = format!(
        "SELECT name, current_setting(name) FROM pg_settings WHERE name IN ({KEPT_BY_POOLERS}) \
         OR (source = 'session' AND name NOT LIKE 'transaction%') \
         UNION ALL SELECT 'role', current_setting('role')"
    );
    let settings: TextRows = session.ask(&sql).await?;
    let set = |row: &Vec<Option<String>>| {
        let [name, value] = [0, 1].map(|column| Some(literal(row.get(column)?.as_deref()?)));
        Some(format!("; SELECT set_config({}, {}, false)", name?, value?))
    };
    Ok(settings.iter().filter_map(set).collect())
}
