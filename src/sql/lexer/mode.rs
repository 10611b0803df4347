//! The ways in which servers of one dialect disagree on where a string or a comment ends.

use crate::dialect::Dialect;

/// A set of departures from a dialect's usual rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sql) struct Mode(u8);

impl Mode {
    pub const USUAL: Self = Self(0);
    /// A backslash in `'..'` escapes on PostgreSQL, or does not on MySQL.
    pub const OTHER_BACKSLASH: Self = Self(1);
    /// A backslash in MySQL's `".."` does not escape.
    pub const ANSI_QUOTES: Self = Self(2);
    /// MySQL skips `/*!50700 .. */` and `/*M! .. */`, which are meant for another version.
    pub const SKIPS_VERSIONED: Self = Self(4);
    /// A lone carriage return does not end a T-SQL line comment.
    pub const IGNORES_CARRIAGE_RETURN: Self = Self(8);

    const NO_BACKSLASH_ESCAPES: Self = Self::OTHER_BACKSLASH.with(Self::ANSI_QUOTES);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The other modes worth trying on a text whose usual reading `depends_on` these rules.
    pub fn alternatives(dialect: Dialect, depends_on: Self) -> impl Iterator<Item = Self> {
        let modes: &[Self] = match dialect {
            _ if depends_on == Self::USUAL => &[],
            Dialect::Postgres => &[Self::OTHER_BACKSLASH],
            Dialect::MySql => {
                &[Self::NO_BACKSLASH_ESCAPES, Self::ANSI_QUOTES, Self::SKIPS_VERSIONED]
            }
            Dialect::Sqlite => &[],
            Dialect::MsSql => &[Self::IGNORES_CARRIAGE_RETURN],
        };
        modes.iter().copied().filter(move |mode| mode.has(depends_on))
    }
}
