use crate::dialect::Dialect;
use crate::sql;

/// A first word that is not a keyword could be anything, so only these are shown.
const NAMES: [&str; 22] = [
    "OTHER",
    "TRANSACTION",
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "MERGE",
    "REPLACE",
    "WITH",
    "VALUES",
    "CALL",
    "EXEC",
    "EXECUTE",
    "DO",
    "CREATE",
    "ALTER",
    "DROP",
    "TRUNCATE",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "SHOW",
];

/// A call's `db.operation.name`.
#[derive(Clone, Copy)]
pub(super) struct Operation(u8);

impl Operation {
    pub const COUNT: usize = NAMES.len();
    pub const OTHER: Self = Self(0);
    pub const TRANSACTION: Self = Self(1);

    pub fn of(sql: &str, dialect: Dialect) -> Self {
        let first = sql::first_keyword(sql, dialect).unwrap_or_default();
        let found = (0..).zip(NAMES).skip(2).find(|(_, name)| name.eq_ignore_ascii_case(first));
        found.map_or(Self::OTHER, |(index, _)| Self(index))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn name(self) -> &'static str {
        NAMES[self.index()]
    }
}
