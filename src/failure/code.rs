use std::fmt;

use crate::dialect::Dialect;

/// A server's error code. It keeps its dialect: 1205 is a deadlock on SQL Server
/// and a lock timeout on MySQL.
///
/// ```
/// use tower_db_retry::{Code, Failure, Reason};
///
/// assert_eq!(Failure::from(Code::mssql(1205)).reason, Reason::Deadlock);
/// assert_eq!(Failure::from(Code::mysql(1205, "HY000")).reason, Reason::LockTimeout);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code {
    dialect: Dialect,
    number: Option<i32>,
    sqlstate: Option<[u8; 5]>,
}

impl Code {
    /// A PostgreSQL SQLSTATE, such as `40P01`.
    pub fn postgres(sqlstate: &str) -> Self {
        Self::new(Dialect::Postgres, None, sqlstate)
    }

    /// A MySQL or MariaDB error number and its SQLSTATE (empty if not known).
    pub fn mysql(number: u16, sqlstate: &str) -> Self {
        Self::new(Dialect::MySql, Some(number.into()), sqlstate)
    }

    /// A SQLite result code, primary or extended.
    pub fn sqlite(code: i32) -> Self {
        Self::new(Dialect::Sqlite, Some(code), "")
    }

    /// A SQL Server error number.
    pub fn mssql(number: i32) -> Self {
        Self::new(Dialect::MsSql, Some(number), "")
    }

    fn new(dialect: Dialect, number: Option<i32>, sqlstate: &str) -> Self {
        let sqlstate = <[u8; 5]>::try_from(sqlstate.as_bytes())
            .ok()
            .filter(|bytes| bytes.iter().all(u8::is_ascii_alphanumeric))
            .map(|bytes| bytes.map(|byte| byte.to_ascii_uppercase()));
        Self { dialect, number, sqlstate }
    }

    /// The kind of server that sent it.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The error number. PostgreSQL has none.
    pub fn number(&self) -> Option<i32> {
        self.number
    }

    /// The SQLSTATE, in upper case. SQLite and SQL Server have none.
    pub fn sqlstate(&self) -> Option<&str> {
        std::str::from_utf8(self.sqlstate.as_ref()?).ok()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => number.fmt(f),
            None => self.sqlstate().unwrap_or("?").fmt(f),
        }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.dialect)
    }
}
