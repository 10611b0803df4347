//! What an engine knows of sessions: their state, their health, and how to stop their work.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Ask, TextRows};
use crate::failure::{Error, ErrorKind, Failure, Reason};

/// What a borrower has left on a session, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Residue {
    None,
    /// It called a function or a procedure, which may have changed the session.
    Possible,
    Certain,
}

pub(crate) struct Cleaning<'a> {
    pub residue: Residue,
    /// We made the connection, so after a reset we can set it up again.
    pub may_reset: bool,
    /// Since the last cleaning, a BEGIN of ours has set something.
    pub has_own_settings: bool,
    pub baseline: Option<&'a mut TextRows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleaned {
    /// The session is as it was before the call.
    Restored,
    /// It is as it was before `after_connect`.
    Reset,
    Dirty,
}

/// Names one session of one server. No part comes from a user.
#[derive(Clone, Debug)]
pub(crate) struct SessionId {
    pub server: String,
    pub(super) number: u64,
    /// Tells it from an earlier or later session with the same number.
    pub(super) token: Option<String>,
    /// Who logged in, where only the same user is sure to see the session.
    pub(super) user: Option<String>,
    pub(super) named_at: Instant,
}

/// The session that another one is asked about.
#[derive(Clone)]
pub(crate) enum Target {
    Session(SessionId),
    /// A pooler or the user's pool hides the session, so it is known only by its statement.
    Statement {
        start: String,
        age: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Look,
    Cancel,
    End,
    /// Its COMMIT was sent, and may be waiting for a standby.
    EndIfIdle,
}

/// What the session was doing before the action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    AtWork,
    /// It is idle, gone, or waiting for the network.
    NotAtWork,
    /// The question reached another server.
    Elsewhere,
    CannotTell,
}

#[async_trait]
pub(crate) trait Sessions: Sync {
    /// Reads a failed login better than its code alone can.
    fn login_failed(&self, error: Error) -> Error {
        error
    }

    fn login_timed_out(&self, failure: Failure) -> Failure {
        failure
    }

    /// Refuses text that the protocol cannot carry.
    fn check_text(&self, _sql: &str) -> Result<(), Error> {
        Ok(())
    }

    /// The likely cause when one statement breaks its connection every time.
    fn why_connections_break(&self) -> &'static str {
        "the connection broke during a statement; if that happens every time, the statement or a \
         value in it may be too large for the server or a proxy"
    }

    /// Whether the session is outside a transaction and commits each statement by itself.
    async fn is_in_autocommit(&self, session: &mut dyn Ask) -> Result<bool, Error>;

    /// The same for a connection of the user's pool, with its name if that is to be had.
    async fn check_borrowed(
        &self,
        session: &mut dyn Ask,
    ) -> Result<(bool, Option<SessionId>), Error> {
        Ok((self.is_in_autocommit(session).await?, None))
    }

    /// The codes of a read-only server have other causes too, which a new connection would not
    /// cure. Outside a transaction, asks the server which it is.
    async fn confirm_failover(&self, _session: &mut dyn Ask, _failure: Failure) -> Reason {
        Reason::Failover
    }

    /// The session's state before a call that may change it, if [`clean`](Self::clean) needs that.
    async fn baseline(&self, _session: &mut dyn Ask) -> Result<TextRows, Error> {
        Ok(Vec::new())
    }

    async fn clean(&self, session: &mut dyn Ask, cleaning: Cleaning<'_>) -> Result<Cleaned, Error>;

    /// `false` only if no function or procedure of this database can.
    async fn routines_can_change_session(&self, _session: &mut dyn Ask) -> Result<bool, Error> {
        Ok(true)
    }

    /// Behind a pooler: the settings of our login, which each transaction must make again.
    fn local_settings(&self) -> &[String] {
        &[]
    }

    /// Whether the server hangs up after this error.
    fn ends_session(&self, _failure: Failure) -> bool {
        false
    }

    /// Behind a pooler: resets the session. It is sent with ROLLBACK, while the session is still ours.
    fn reset(&self) -> Option<&str> {
        None
    }

    async fn act(
        &self,
        _session: &mut dyn Ask,
        _target: &Target,
        _action: Action,
    ) -> Result<Activity, Error> {
        Ok(Activity::CannotTell)
    }
}

pub(super) fn refuse_nul(sql: &str) -> Result<(), Error> {
    if sql.contains('\0') {
        return Err(Error::refused(ErrorKind::Misuse, "the SQL holds a NUL character"));
    }
    Ok(())
}

/// A setting's name goes into SQL as it is, so it may hold nothing that needs quoting.
pub(super) fn check_setting_name(name: &str) -> Result<(), Error> {
    let is_part = |part: &str| {
        part.starts_with(|first: char| !first.is_ascii_digit())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    if name.len() <= 63 && name.split('.').all(is_part) {
        return Ok(());
    }
    let message =
        "a setting's name must be up to 63 letters, digits and `_`, with `.` between its parts";
    Err(Error::refused(ErrorKind::Misuse, message))
}
