//! What both PostgreSQL drivers can tell beyond the SQLSTATE.

use crate::failure::{Code, Effect, Failure, Reason};

pub(super) fn failure(sqlstate: &str, routine: Option<&str>, ends_session: bool) -> Failure {
    let mut failure = Failure::from(Code::postgres(sqlstate));
    // 57P03 turns a login away, so it follows no work.
    if ends_session && sqlstate != "57P03" {
        // The server can end a session with any code, and after a commit.
        failure.effect = Effect::Unknown;
    } else if sqlstate == "08P01" && routine.is_some() {
        // The server rejected a message, such as one with too few parameters. PgBouncer uses the
        // same code for a lost server, and names no routine.
        failure = Failure { reason: Reason::Other, effect: Effect::Undone, ..failure };
    } else if let ("0A000", Some("RevalidateCachedQuery"))
    | ("26000", Some("FetchPreparedStatement")) = (sqlstate, routine)
    {
        // The connection's prepared statements are out of date. A new connection has none.
        failure.reason = Reason::Connection;
    }
    failure
}
