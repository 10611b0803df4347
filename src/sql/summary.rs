//! The answers that the analysis gives.

/// How much can be said about the work that a text does.
///
/// ```
/// use tower_db_retry::Dialect;
/// use tower_db_retry::sql::{Kind, analyze};
///
/// assert_eq!(analyze("select * from jobs for update", Dialect::MySql).kind, Kind::Write);
/// assert_eq!(analyze("call next_job()", Dialect::MySql).kind, Kind::Opaque);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One statement that stores, locks and assigns nothing, and calls only harmless built-ins.
    Read,
    /// Any other single statement that the server undoes whole on an error.
    Write,
    /// Work that may be partly applied after an error: a batch, a procedure call, a block, a
    /// statement that is not atomic, a `COMMIT`, or text that was not understood.
    Opaque,
}

/// The transaction state that a text leaves behind when it succeeds.
///
/// ```
/// use tower_db_retry::Dialect;
/// use tower_db_retry::sql::{Scope, analyze};
///
/// let scope = |sql| analyze(sql, Dialect::Postgres).scope();
/// assert_eq!(scope("commit"), Scope::Closes);
/// assert_eq!(scope("commit and chain"), Scope::Opens);
/// assert_eq!(scope("rollback to savepoint s"), Scope::None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The text neither opens a transaction nor surely ends one.
    None,
    /// A transaction is or may be open afterwards, or autocommit is off.
    Opens,
    /// The text ends a transaction, its own or an earlier one, and leaves none of its own open.
    Closes,
}

/// What [`analyze`](super::analyze) found in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Whether the text is a plain read, a single write or neither.
    pub kind: Kind,
    pub(crate) tx: TxEffect,
    /// Some statement begins or ends a transaction, handles a savepoint or sets autocommit.
    pub(crate) controls_transaction: bool,
    /// Some statement makes MySQL commit the open transaction.
    pub(crate) commits_implicitly: bool,
    /// Some statement changes the session in a way that a pool's next borrower would inherit.
    pub(crate) changes_session: bool,
    /// The text is one statement, and changing the session is surely all that it is for.
    pub(crate) only_changes_session: bool,
    /// Some statement may run the user's own code, which can change the session unseen.
    pub(crate) calls_routine: bool,
    /// Some statement may change a PostgreSQL setting for the rest of the transaction.
    pub(crate) sets_locally: bool,
    /// Some statement surely asks to fail rather than wait for a lock.
    pub(crate) no_wait: bool,
    /// The text is one atomic `INSERT`, `UPDATE`, `DELETE`, `MERGE` or `REPLACE`.
    pub(crate) changes_rows: bool,
}

impl Summary {
    /// The summary of a text with no statement in it.
    pub(super) fn empty() -> Self {
        Self {
            kind: Kind::Opaque,
            tx: TxEffect::default(),
            controls_transaction: false,
            commits_implicitly: false,
            changes_session: false,
            only_changes_session: false,
            calls_routine: false,
            sets_locally: false,
            no_wait: false,
            changes_rows: false,
        }
    }

    /// The transaction state that the text leaves behind.
    ///
    /// ```
    /// use tower_db_retry::Dialect;
    /// use tower_db_retry::sql::{Scope, analyze};
    ///
    /// assert_eq!(analyze("set autocommit = 0", Dialect::MySql).scope(), Scope::Opens);
    /// ```
    pub fn scope(&self) -> Scope {
        let tx = self.tx;
        if tx.left_open > 0 || tx.savepoints > 0 || tx.may_open || tx.autocommit == Some(false) {
            Scope::Opens
        } else if tx.begins || tx.ends_outer > 0 {
            Scope::Closes
        } else {
            Scope::None
        }
    }
}

/// What a text does to the session's transaction. The default is nothing at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TxEffect {
    /// A transaction starts somewhere in the text, so a failure half-way may leave it open.
    pub begins: bool,
    /// Transactions begun and not surely ended. Above one only on SQL Server, where they nest.
    pub left_open: u8,
    /// Transactions begun before this text that it surely ends.
    pub ends_outer: u8,
    /// SQLite's `SAVEPOINT`s minus `RELEASE`s since the text's last `COMMIT` or `ROLLBACK`.
    pub savepoints: i8,
    /// The last autocommit setting. A value that cannot be read counts as off.
    pub autocommit: Option<bool>,
    /// SQL that the text only refers to could leave a transaction open.
    pub may_open: bool,
}
