//! What a rule fires on: a server's code, or a reason.

use std::fmt;

use super::error::{INVALID_NUMBER, Mistake};
use crate::dialect::Dialect;
use crate::failure::{Code, Failure, Reason};

/// `Other` would retry every mistake in the SQL, and no rule can settle `CommitUnknown`.
const NAMEABLE_REASONS: [Reason; 7] = [
    Reason::Deadlock,
    Reason::Serialization,
    Reason::LockTimeout,
    Reason::Connection,
    Reason::Failover,
    Reason::Throttled,
    Reason::Timeout,
];

/// `SQLITE_BUSY_TIMEOUT`. A larger number is another server's, whatever its low byte says.
const LAST_SQLITE_CONFLICT: i32 = 773;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    Number(i32),
    /// Five digits can be a SQLSTATE or a number, and match as either.
    FiveCharacters {
        sqlstate: [u8; 5],
        number: Option<i32>,
    },
    Reason(Reason),
}

impl Trigger {
    pub(super) fn number(number: i32) -> Self {
        Self::sqlstate(&number.to_string()).unwrap_or(Self::Number(number))
    }

    /// Asks for a digit, so that a stray five-letter word is not taken for a code.
    pub(super) fn sqlstate(text: &str) -> Option<Self> {
        let bytes = <[u8; 5]>::try_from(text.as_bytes()).ok()?;
        let sqlstate = bytes.map(|byte| byte.to_ascii_uppercase());
        (bytes.iter().all(u8::is_ascii_alphanumeric) && bytes.iter().any(u8::is_ascii_digit))
            .then(|| Self::FiveCharacters { sqlstate, number: text.parse().ok() })
    }

    pub(super) fn reason(reason: Reason) -> Option<Self> {
        NAMEABLE_REASONS.contains(&reason).then_some(Self::Reason(reason))
    }

    pub(super) fn parse(token: &str) -> Result<Self, Mistake<'_>> {
        let number = || token.parse().ok().filter(|_| !token.starts_with('+')).map(Self::number);
        let is_named = |reason: &Reason| reason.name().eq_ignore_ascii_case(token);
        Self::sqlstate(token)
            .or_else(number)
            .or_else(|| NAMEABLE_REASONS.into_iter().find(is_named).map(Self::Reason))
            .ok_or_else(|| {
                let expected = "an error number, a SQLSTATE or a reason (deadlock, serialization, \
                                lock_timeout, connection, failover, throttled, timeout)";
                Mistake::new(token, expected, INVALID_NUMBER)
                    .suggesting(NAMEABLE_REASONS.map(Reason::name).into_iter().chain(["none"]))
            })
    }

    /// Whether this names a conflict, or is the code of one on PostgreSQL, MySQL or SQLite.
    pub(super) fn covers_conflict(self) -> bool {
        let is_conflict = |code| Failure::from(code).reason.is_conflict();
        match self {
            Self::Reason(reason) => reason.is_conflict(),
            Self::FiveCharacters { .. } => is_conflict(Code::postgres(&self.to_string())),
            Self::Number(number) => {
                u16::try_from(number).is_ok_and(|number| is_conflict(Code::mysql(number, "")))
                    || ((0..=LAST_SQLITE_CONFLICT).contains(&number)
                        && is_conflict(Code::sqlite(number)))
            }
        }
    }

    pub(super) fn matches(self, failure: &Failure) -> bool {
        match (self, failure.code) {
            (Self::Reason(reason), _) => reason == failure.reason,
            (_, None) => false,
            (Self::Number(number), Some(code)) => code.number().is_some_and(|sent| {
                // The low byte of an extended SQLite code is its primary code.
                sent == number || (code.dialect() == Dialect::Sqlite && sent & 0xff == number)
            }),
            (Self::FiveCharacters { sqlstate, number }, Some(code)) => {
                code.sqlstate().is_some_and(|sent| sent.as_bytes() == sqlstate)
                    || (number.is_some() && code.number() == number)
            }
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::FiveCharacters { sqlstate, .. } => write!(f, "{}", sqlstate.escape_ascii()),
            Self::Reason(reason) => f.write_str(reason.name()),
        }
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
