//! Why an attempt failed, and what became of its work.

mod classify;
mod code;
mod error;
mod foreign;
mod observed;
mod outcome;
mod stop;
mod tables;

use std::fmt;
use std::time::Duration;

pub use classify::Classify;
pub(crate) use classify::{Downcast, downcast};
pub use code::Code;
pub(crate) use error::Report;
#[cfg(feature = "db")]
pub(crate) use error::Snapshot;
pub use error::{Error, ErrorKind};
pub(crate) use foreign::classify_chain;
pub(crate) use observed::{Observed, Sender};
pub use outcome::Outcome;
pub use stop::Stop;

use crate::dialect::Dialect;

/// Why an attempt failed. Rules can name a reason in place of a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The server chose this work as a deadlock's victim.
    Deadlock,
    /// The work conflicts with a concurrent transaction's.
    Serialization,
    /// A lock was not granted in time.
    LockTimeout,
    /// The connection broke, could not be made, or is no longer fit for use.
    Connection,
    /// The server is changing roles, or has become read-only.
    Failover,
    /// The server is at one of its limits.
    Throttled,
    /// The work ran out of time, on the server or in the client.
    Timeout,
    /// A COMMIT got no answer, and no check could tell what became of it.
    CommitUnknown,
    /// Anything else, such as a constraint, syntax or authentication error.
    Other,
}

impl Reason {
    /// The name used in rules, logs and metrics, such as `lock_timeout`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Serialization => "serialization",
            Self::LockTimeout => "lock_timeout",
            Self::Connection => "connection",
            Self::Failover => "failover",
            Self::Throttled => "throttled",
            Self::Timeout => "timeout",
            Self::CommitUnknown => "commit_unknown",
            Self::Other => "other",
        }
    }

    /// Other work was in the way; the server is healthy.
    pub(crate) fn is_conflict(self) -> bool {
        matches!(self, Self::Deadlock | Self::Serialization | Self::LockTimeout)
    }

    /// The server is away or unwell.
    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::Connection | Self::Failover | Self::Throttled)
    }

    /// A login that failed for this reason may succeed later.
    pub(crate) fn is_transient_at_login(self) -> bool {
        self.is_outage() || self == Self::Timeout
    }
}

/// What became of an attempt's work, from least to most doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// It never left the client. Only a failure to connect or acquire shows this:
    /// drivers give the same I/O error for "never sent" and "reply lost".
    NotSent,
    /// The server rejected it or rolled it back.
    Undone,
    /// It may have been applied.
    Unknown,
}

impl Effect {
    pub(crate) fn outcome(self) -> Outcome {
        if self == Self::Unknown { Outcome::Unknown } else { Outcome::NotApplied }
    }
}

/// What the retry decision knows about an error.
///
/// A server's code gives the rest through [`From<Code>`](Code):
///
/// ```
/// use tower_db_retry::{Code, Effect, Failure, Reason};
///
/// let conflict = Failure::from(Code::postgres("40001"));
/// assert_eq!((conflict.reason, conflict.effect), (Reason::Serialization, Effect::Undone));
///
/// let refused = Failure::new(Reason::Connection, Effect::NotSent);
/// assert_eq!(refused.code, None);
/// ```
#[derive(Clone, Copy, Debug, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The server's code, if it sent one.
    pub code: Option<Code>,
    /// Why the attempt failed.
    pub reason: Reason,
    /// What became of its work.
    pub effect: Effect,
    /// A layer below has given up on it.
    pub(crate) is_final: bool,
}

impl Failure {
    /// For an error that cannot be read. No rule matches it.
    const UNREADABLE: Self = Self::new(Reason::Other, Effect::Unknown);

    /// A failure with no server code.
    pub const fn new(reason: Reason, effect: Effect) -> Self {
        Self { code: None, reason, effect, is_final: false }
    }

    /// Sets the effect, for a caller that knows which phase failed.
    ///
    /// ```
    /// use tower_db_retry::{Code, Effect, Failure};
    ///
    /// let at_login = Failure::from(Code::mssql(40613)).with_effect(Effect::NotSent);
    /// ```
    #[must_use]
    pub const fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self
    }

    /// Sets the code that rules match, and leaves the reason and the effect.
    #[must_use]
    pub const fn with_code(mut self, code: Code) -> Self {
        self.code = Some(code);
        self
    }

    /// We stopped waiting for a reply. SQL Server's drivers give that a number, which rules name.
    pub(crate) fn client_timeout(dialect: Dialect) -> Self {
        let code = (dialect == Dialect::MsSql).then(|| Code::mssql(-2));
        Self { code, ..Self::new(Reason::Timeout, Effect::Unknown) }
    }

    pub(crate) fn number(&self) -> Option<i32> {
        self.code?.number()
    }

    pub(crate) fn has_sqlstate(&self, sqlstate: &str) -> bool {
        self.code.is_some_and(|code| code.sqlstate() == Some(sqlstate))
    }

    /// Whether the server turned a login away for its password or its user.
    pub(crate) fn is_refused_password(&self) -> bool {
        self.code.is_some_and(tables::is_refused_password)
    }

    /// How long the server asks clients to stay away.
    pub(crate) fn server_wait(&self) -> Duration {
        self.code.map_or(Duration::ZERO, tables::server_wait)
    }

    /// Whether a unique key rejected the write.
    pub(crate) fn is_duplicate_key(&self) -> bool {
        self.code.is_some_and(tables::is_duplicate_key)
    }
}

/// Compares the public fields.
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        (self.code, self.reason, self.effect) == (other.code, other.reason, other.effect)
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        let (reason, effect) = tables::look_up(code);
        Self::new(reason, effect).with_code(code)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason {
            Reason::Deadlock => "deadlock",
            Reason::Serialization => "serialization failure",
            Reason::LockTimeout => "lock timeout",
            Reason::Connection => "connection failure",
            Reason::Failover => "failover",
            Reason::Throttled => "throttled",
            Reason::Timeout => "timeout",
            Reason::CommitUnknown => "no answer to COMMIT",
            Reason::Other => "database error",
        })?;
        self.code.map_or(Ok(()), |code| write!(f, " ({code})"))
    }
}

impl std::error::Error for Failure {}
