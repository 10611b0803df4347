use std::fmt;

/// Why a failed call was not tried again. Logs show it in the `stop` field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// The statement ran in a transaction. Only the whole transaction may rerun.
    OpenTransaction,
    /// An `authorized_sql` predicate said no.
    NotAuthorized,
    /// A row had already reached the caller.
    RowsDelivered,
    /// The transaction's body wrote through another `Db`.
    WroteElsewhere,
    /// The error could not be classified.
    Unclassified,
    /// The work may have been applied, and was not declared idempotent.
    MayBeApplied,
    /// A layer below has already given up on this failure.
    GivenUpBelow,
    /// No rule matches the failure.
    NoRule,
    /// The rule's retries are used up.
    RetriesUsedUp,
    /// The work broke its connection each time that it ran.
    BreaksConnection,
    /// The next wait would pass the deadline.
    Deadline,
    /// The shared retry budget is spent.
    Budget,
    /// The `on_retry` hook cancelled.
    Cancelled,
    /// The service failed while getting ready for the retry.
    NotReady,
    /// `Db` made no attempt: it is closed or overloaded, a key did not come free, or it was used inside its own transaction.
    TurnedAway,
}

impl Stop {
    /// The name used in logs and metrics, such as `open transaction`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenTransaction => "open transaction",
            Self::NotAuthorized => "not authorized",
            Self::RowsDelivered => "rows delivered",
            Self::WroteElsewhere => "wrote elsewhere",
            Self::Unclassified => "unclassified",
            Self::MayBeApplied => "may be applied",
            Self::GivenUpBelow => "given up below",
            Self::NoRule => "no rule",
            Self::RetriesUsedUp => "retries used up",
            Self::BreaksConnection => "breaks its connection",
            Self::Deadline => "deadline",
            Self::Budget => "budget",
            Self::Cancelled => "cancelled",
            Self::NotReady => "not ready",
            Self::TurnedAway => "turned away",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
