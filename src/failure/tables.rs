//! Each database's codes. A code that is not listed is an ordinary error:
//! the session lives and the statement was undone.

use std::time::Duration;

use super::Code;
use super::Effect::{self, Undone, Unknown};
use super::Reason::{self, *};
use crate::dialect::Dialect;

pub(super) fn look_up(code: Code) -> (Reason, Effect) {
    let number = code.number().unwrap_or_default();
    match code.dialect() {
        Dialect::Postgres => postgres(code.sqlstate().unwrap_or_default()),
        Dialect::MySql => mysql(number),
        Dialect::Sqlite => sqlite(number),
        Dialect::MsSql => mssql(number),
    }
}

fn postgres(sqlstate: &str) -> (Reason, Effect) {
    match sqlstate {
        "40P01" => (Deadlock, Undone),
        "40001" => (Serialization, Undone),
        "55P03" => (LockTimeout, Undone),
        "57014" => (Timeout, Undone),
        "25006" => (Failover, Undone),
        "53300" => (Throttled, Undone),
        "57P03" => (Connection, Undone),
        // The session ends, and may have committed first.
        "57P01" | "57P02" | "57P05" | "25P03" => (Connection, Unknown),
        "25P04" => (Timeout, Unknown),
        // "Statement completion unknown", a dropped database, and a code that could not be read.
        "40003" | "57P04" | "" => (Other, Unknown),
        // Connection exceptions. PgBouncer reports a lost server as 08P01.
        _ if sqlstate.starts_with("08") => (Connection, Unknown),
        // System and internal errors can strike in the middle of a commit.
        _ if sqlstate.starts_with("58") || sqlstate.starts_with("XX") => (Other, Unknown),
        _ => (Other, Undone),
    }
}

fn mysql(number: i32) -> (Reason, Effect) {
    match number {
        1213 | 1614 => (Deadlock, Undone),
        // The snapshot is older than a row (MariaDB), or than the table's definition.
        1020 | 1412 => (Serialization, Undone),
        // A conflict in group replication. Older servers say the same when they leave the group
        // with a commit on its way, which the others may yet apply.
        3101 => (Serialization, Unknown),
        1205 | 3572 => (LockTimeout, Undone),
        1317 | 1969 | 3024 => (Timeout, Undone),
        // Read-only servers, and a Galera node that is not ready.
        1290 | 1836 | 1874 | 1047 => (Failover, Undone),
        // Offline mode, and a member that is leaving its replication group.
        3032 | 3781..=3783 | 3796..=3799 => (Failover, Unknown),
        1040 | 1203 | 1226 | 1637 => (Throttled, Undone),
        // Shutdown, network errors, a killed or idle session, and the client library's own codes.
        // On MariaDB 4031 is an ordinary error, for which this errs on the safe side.
        1053 | 1152 | 1154..=1161 | 1184 | 1927 | 3169 | 4031 => (Connection, Unknown),
        2002 | 2003 | 2006 | 2013 | 2055 => (Connection, Unknown),
        // A storage engine failed, or failed during COMMIT or ROLLBACK, or kept some of the work.
        1030 | 1180 | 1181 | 1196 | 1598 | 3100 => (Other, Unknown),
        // MySQL closes the session at its memory limits.
        4081 | 4082 => (Other, Unknown),
        // "Unknown error", and ProxySQL's own. A proxy can send these after it forwarded the work.
        1105 | 9001..=9020 => (Other, Unknown),
        _ => (Other, Undone),
    }
}

fn sqlite(extended: i32) -> (Reason, Effect) {
    match (extended, extended & 0xff) {
        (517, _) => (Serialization, Undone),
        (_, 5 | 6 | 15) => (LockTimeout, Undone),
        (_, 9) => (Timeout, Undone),
        // No memory, an I/O error or a full disk can come after the commit record was written.
        (_, 7 | 10 | 13) => (Other, Unknown),
        _ => (Other, Undone),
    }
}

fn mssql(number: i32) -> (Reason, Effect) {
    match number {
        1205 => (Deadlock, Undone),
        3947 | 3948 | 3960 | 3961 | 3966 => (Serialization, Undone),
        41301 | 41302 | 41305 | 41325 | 41839 => (Serialization, Undone),
        1204 | 1222 => (LockTimeout, Undone),
        -2 => (Timeout, Unknown),
        // The database is read-only, as a former primary is.
        3906 => (Failover, Undone),
        952 | 954..=956 | 976 | 978 | 982 | 983 | 988 => (Failover, Undone),
        4060 | 4221 | 42108 | 42109 => (Failover, Undone),
        // Azure ends the session with these, and promises no rollback.
        615 | 40020 | 40143 | 40166 | 40197 | 40540 | 40613 => (Failover, Unknown),
        // A replica changed roles during COMMIT.
        3303 => (Failover, Unknown),
        40501 => (Throttled, Unknown),
        40549..=40553 => (Other, Unknown),
        10928 | 10929 | 10936 | 49918..=49920 => (Throttled, Undone),
        // Socket faults, a killed session and a shutdown.
        64 | 233 | 596 | 997 | 6005 | 10053 | 10054 | 10060 | 10061 => (Connection, Unknown),
        // A procedure or a trigger ended the transaction, perhaps with a COMMIT.
        266 | 3609 => (Other, Unknown),
        _ => (Other, Undone),
    }
}

pub(super) fn server_wait(code: Code) -> Duration {
    if code == Code::mssql(40501) { Duration::from_secs(10) } else { Duration::ZERO }
}

pub(super) fn is_duplicate_key(code: Code) -> bool {
    match code.dialect() {
        Dialect::Postgres => code.sqlstate() == Some("23505"),
        Dialect::MySql => matches!(code.number(), Some(1022 | 1062 | 1586)),
        Dialect::Sqlite => matches!(code.number(), Some(1555 | 2067)),
        Dialect::MsSql => matches!(code.number(), Some(2601 | 2627)),
    }
}

pub(super) fn is_refused_password(code: Code) -> bool {
    match code.dialect() {
        Dialect::Postgres => matches!(code.sqlstate(), Some("28P01" | "28000")),
        Dialect::MySql => code.number() == Some(1045),
        Dialect::Sqlite => false,
        Dialect::MsSql => code.number() == Some(18456),
    }
}
