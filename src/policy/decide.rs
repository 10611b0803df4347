use std::time::Duration;

use crate::failure::{Effect, Failure, Outcome, Stop};
use crate::sql::Kind;

/// Everything that the vetoes look at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub failure: Option<Failure>,
    /// A whole transaction is atomic, so it counts as a single write.
    pub kind: Kind,
    pub in_transaction: bool,
    pub authorized: bool,
    pub rows_delivered: bool,
    pub wrote_elsewhere: bool,
    pub idempotent: bool,
    pub atomic: bool,
    pub past_deadline: bool,
    /// It does not stop a retry, but if there is none, nobody knows what an earlier call did.
    pub key_unread: bool,
}

/// What the matching rule allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RuleMatch {
    pub retries_made: u32,
    pub retries_allowed: u32,
    pub keeps_breaking_connections: bool,
    pub wait: Duration,
    pub time_left: Option<Duration>,
}

/// How long to wait before the next attempt, or why there is none. No rule overrides a veto.
pub(super) fn decide(facts: &Facts, rule: Option<RuleMatch>) -> Result<Duration, Stop> {
    let stop_if = |condition: bool, stop: Stop| if condition { Err(stop) } else { Ok(()) };

    stop_if(facts.in_transaction, Stop::OpenTransaction)?;
    stop_if(!facts.authorized, Stop::NotAuthorized)?;
    stop_if(facts.rows_delivered, Stop::RowsDelivered)?;
    stop_if(facts.wrote_elsewhere, Stop::WroteElsewhere)?;
    let failure = facts.failure.ok_or(Stop::Unclassified)?;
    stop_if(facts.outcome() == Outcome::Unknown && !facts.idempotent, Stop::MayBeApplied)?;
    stop_if(failure.is_final, Stop::GivenUpBelow)?;
    stop_if(facts.past_deadline, Stop::Deadline)?;

    let rule = rule.ok_or(Stop::NoRule)?;
    stop_if(rule.retries_made >= rule.retries_allowed, Stop::RetriesUsedUp)?;
    stop_if(rule.keeps_breaking_connections, Stop::BreaksConnection)?;
    stop_if(rule.time_left.is_some_and(|left| rule.wait >= left), Stop::Deadline)?;
    Ok(rule.wait)
}

impl Facts {
    /// Work of this kind, with nothing declared and no veto.
    pub fn new(failure: Option<Failure>, kind: Kind) -> Self {
        Self {
            failure,
            kind,
            in_transaction: false,
            authorized: true,
            rows_delivered: false,
            wrote_elsewhere: false,
            idempotent: false,
            atomic: false,
            past_deadline: false,
            key_unread: false,
        }
    }

    /// What this one attempt did to the database.
    pub fn outcome(&self) -> Outcome {
        outcome(self.failure, self.kind, self.atomic)
    }
}

pub(crate) fn outcome(failure: Option<Failure>, kind: Kind, atomic: bool) -> Outcome {
    match (failure.map_or(Effect::Unknown, |failure| failure.effect), kind) {
        (Effect::NotSent, _) | (_, Kind::Read) | (Effect::Undone, Kind::Write) => {
            Outcome::NotApplied
        }
        (Effect::Undone, Kind::Opaque) if atomic => Outcome::NotApplied,
        // The server undid the statement that failed, not those before it.
        (Effect::Undone, Kind::Opaque) | (Effect::Unknown, _) => Outcome::Unknown,
    }
}
