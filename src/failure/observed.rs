/// What our own service saw of a failed attempt, and the request alone cannot tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct Observed {
    pub sender: Sender,
    /// In a transaction: the first keyword of the statement that failed.
    pub keyword: Option<Box<str>>,
    /// In a transaction: an `authorized_sql` predicate refused one of its statements.
    pub unauthorized: bool,
    /// The statement asked not to wait for locks.
    pub no_wait: bool,
    pub rows_delivered: bool,
    /// The call's deadline cut it short.
    pub past_deadline: bool,
    pub wrote_elsewhere: bool,
    /// It is one atomic write, whatever its text says: a read that turned out to write, or a
    /// COMMIT whose effect is known.
    pub is_one_write: bool,
    /// A unique key makes a second commit fail. This is the failure that left the first in doubt.
    pub guarded: Option<super::Failure>,
    /// The connection broke while one of the user's statements was on it.
    pub broke_connection: bool,
    /// A queue will order the next attempt, so it need not sleep.
    pub queued: bool,
    /// The work is under an idempotency key, so the caller may always send it again.
    pub keyed: bool,
    /// The ledger was not read, so an earlier call with this key may have committed.
    pub key_unread: bool,
}

/// Where a statement ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sender {
    #[default]
    Unknown,
    /// Outside a transaction, on a service that never sends a retry inside one.
    Autocommit,
    /// On a session with a transaction open.
    OpenTransaction,
}
