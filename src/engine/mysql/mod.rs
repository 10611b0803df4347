//! MySQL and MariaDB, their clusters, and the engines that speak their protocol.

mod kept_rows;
mod ledger;
mod sessions;
mod transactions;

use std::sync::Arc;

pub(super) use ledger::Ledger;

use super::{Ask, Engine, Identified, Login, Server, unless_rejected};
use crate::failure::{Effect, Error, Reason};

#[derive(Default)]
pub(super) struct MySql {
    server: Server,
    flavour: Flavour,
    is_mariadb: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flavour {
    #[default]
    Single,
    Galera,
    Group,
    TiDb,
    Vitess,
}

impl Flavour {
    /// Whether it is MySQL's own code that answers, with its process list and storage engines.
    fn is_mysql(self) -> bool {
        !matches!(self, Self::TiDb | Self::Vitess)
    }
}

const PACKET_TOO_LARGE: i32 = 1153;

const VARIABLES: &str = "SELECT 'client_version', @@version; SHOW VARIABLES WHERE Variable_name IN \
    ('read_only', 'innodb_read_only', 'wsrep_on', 'group_replication_group_name', \
    'group_replication_consistency', 'tidb_txn_mode')";

pub(super) async fn identify(session: &mut dyn Ask, login: Login<'_>) -> Result<Identified, Error> {
    let rows = unless_rejected(session.ask(VARIABLES).await)?.unwrap_or_default();
    let variable = |name: &str| {
        let row = rows.iter().find(|row| row.first().and_then(Option::as_deref) == Some(name));
        row.and_then(|row| row.get(1)?.as_deref())
            .filter(|value| !matches!(*value, "" | "OFF" | "0"))
    };
    let version = variable("client_version").unwrap_or_default().to_lowercase();
    let flavour = if version.contains("vitess") {
        Flavour::Vitess
    } else if version.contains("tidb") || variable("tidb_txn_mode").is_some() {
        Flavour::TiDb
    } else if variable("wsrep_on").is_some() {
        Flavour::Galera
    } else if variable("group_replication_group_name").is_some() {
        Flavour::Group
    } else {
        Flavour::Single
    };
    // An Aurora reader sets only the second.
    let is_read_only = variable("read_only").or(variable("innodb_read_only")).is_some();
    let server = Server {
        is_standby: is_read_only,
        is_read_only,
        can_stall: matches!(flavour, Flavour::Galera | Flavour::Group),
        lacks_read_only: flavour == Flavour::TiDb,
        lacks_atomic_commit: flavour == Flavour::Vitess,
        ..Server::default()
    };
    let engine = Arc::new(MySql { server, flavour, is_mariadb: version.contains("mariadb") });
    if !login.may_set_up {
        return Ok((engine, None));
    }

    // The server's default may be off, and then a lone write would never commit.
    let settings = match (flavour, variable("group_replication_consistency")) {
        // Galera's own retry of a lost statement can run part of a batch twice.
        (Flavour::Galera, _) => "SET autocommit = 1, wsrep_retry_autocommit = 0",
        // Otherwise a new primary takes work before it has applied the old one's.
        (Flavour::Group, Some("EVENTUAL")) => {
            "SET autocommit = 1, group_replication_consistency = 'BEFORE_ON_PRIMARY_FAILOVER'"
        }
        _ => "SET autocommit = 1",
    };
    if flavour.is_mysql() {
        let sql = format!("{settings}; {}", sessions::select_session(true));
        if let Some(rows) = unless_rejected(session.ask(&sql).await)? {
            return Ok((engine, rows.first().and_then(|row| sessions::read_session(row))));
        }
    }
    session.ask(settings).await?;
    Ok((engine, None))
}

impl Engine for MySql {
    fn server(&self) -> &Server {
        &self.server
    }

    fn refine(&self, error: Error) -> Error {
        let (reason, effect) = match (self.flavour, error.failure().number()) {
            (_, Some(PACKET_TOO_LARGE)) => {
                let message = "the statement is larger than the server's max_allowed_packet";
                return error.with_effect(Effect::NotSent).with_message(message);
            }
            // The node lost its cluster with a commit on its way.
            (Flavour::Galera, Some(1180)) | (Flavour::Group, Some(3100)) => {
                (Reason::Failover, Effect::Unknown)
            }
            (Flavour::TiDb, Some(8002 | 8005 | 8022 | 8028 | 9007)) => {
                (Reason::Serialization, Effect::Undone)
            }
            // Vitess gives these for a tablet that did not answer.
            (Flavour::Vitess, Some(1317 | 1815)) => (error.failure().reason, Effect::Unknown),
            _ => return error,
        };
        error.with_reason(reason).with_effect(effect)
    }
}

/// `text` as a string that reads the same in every SQL mode.
fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
