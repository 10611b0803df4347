//! The log events of retries, and their counters.

use std::sync::Arc;
use std::time::Duration;

use tracing::Level;

use super::series::Series;
use super::{POOL_NAME, TARGET};
use crate::context;
use crate::dialect::Dialect;
use crate::failure::{Failure, Outcome, Reason, Stop};

/// Whose attempt an event is about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Labels<'a> {
    /// `None` for a login.
    pub dialect: Option<Dialect>,
    pub request_id: Option<&'a str>,
    /// Ours, the same for all of a transaction's attempts.
    pub transaction_id: Option<u64>,
    pub commit_in_doubt: bool,
}

impl Labels<'_> {
    pub const LOGIN: Self = Self::new(None);

    pub const fn new(dialect: Option<Dialect>) -> Self {
        Self { dialect, request_id: None, transaction_id: None, commit_in_doubt: false }
    }

    fn phase(&self) -> &'static str {
        match (self.dialect, self.transaction_id) {
            (None, _) => "connect",
            (_, None) => "statement",
            (_, Some(_)) => "transaction",
        }
    }
}

fn pool_name() -> Option<Arc<str>> {
    context::pool().map(|pool| pool.name().clone())
}

/// Counts one event, under the name of the pool that it is about, if there is one.
macro_rules! count {
    ($name:literal $(, $label:literal => $value:expr)*) => {
        Series::new($name, &[$(($label, Some($value)),)* (POOL_NAME, pool_name().as_deref())]).count(1)
    };
}

/// A layer counts an attempt before it knows the pool, and must not allocate.
#[inline]
pub(crate) fn attempt(dialect: Dialect) {
    #[cfg(feature = "metrics")]
    {
        use metrics::counter;
        // Only literal labels make a key that needs no allocation.
        let attempts = match dialect {
            Dialect::Postgres => counter!("db_retry_attempts_total", "system" => "postgresql"),
            Dialect::MySql => counter!("db_retry_attempts_total", "system" => "mysql"),
            Dialect::Sqlite => counter!("db_retry_attempts_total", "system" => "sqlite"),
            Dialect::MsSql => {
                counter!("db_retry_attempts_total", "system" => "microsoft.sql_server")
            }
        };
        attempts.increment(1);
    }
    #[cfg(not(feature = "metrics"))]
    let _ = dialect;
}

pub(crate) fn budget(granted: bool) {
    count!("db_retry_budget_total", "result" => if granted { "granted" } else { "denied" });
}

macro_rules! attempt_event {
    ($level:expr, $labels:expr, $attempt:expr, $maximum:expr, $failure:expr, $($rest:tt)+) => {
        tracing::event!(
            target: TARGET,
            $level,
            pool = pool_name().as_deref(),
            phase = $labels.phase(),
            attempt = $attempt,
            max_attempts = $maximum.filter(|&maximum| maximum < u32::MAX),
            reason = reason_name($failure),
            code = $failure.and_then(|failure| failure.code).map(display),
            transaction_id = $labels.transaction_id,
            request_id = $labels.request_id,
            commit_in_doubt = $labels.commit_in_doubt,
            $($rest)+
        )
    };
}

/// An [`attempt_event`] whose level is known only at run time. tracing needs a constant.
macro_rules! attempt_event_at {
    ($level:expr, $($rest:tt)+) => {
        match $level {
            Level::WARN => attempt_event!(Level::WARN, $($rest)+),
            Level::INFO => attempt_event!(Level::INFO, $($rest)+),
            _ => attempt_event!(Level::DEBUG, $($rest)+),
        }
    };
}

fn reason_name(failure: Option<Failure>) -> &'static str {
    failure.map_or(Reason::Other, |failure| failure.reason).name()
}

pub(crate) fn retry(
    labels: Labels<'_>,
    attempt: u32,
    maximum: Option<u32>,
    failure: Option<Failure>,
    wait: Duration,
) {
    count!("db_retry_retries_total", "phase" => labels.phase(), "reason" => reason_name(failure));
    let wait_ms = wait.as_secs_f64() * 1e3;
    // Every caller that waits out an outage comes by ten times a second. The breaker tells the story.
    let is_routine = maximum == Some(u32::MAX) && labels.dialect.is_none();
    let level = if is_routine { Level::DEBUG } else { Level::INFO };
    attempt_event_at!(level, labels, attempt, maximum, failure, wait_ms, "retrying");
}

pub(crate) fn stop(
    labels: Labels<'_>,
    attempt: u32,
    maximum: Option<u32>,
    failure: Option<Failure>,
    stop: Stop,
    outcome: Outcome,
) {
    let in_doubt = outcome == Outcome::Unknown;
    count!("db_retry_give_ups_total", "phase" => labels.phase(), "stop" => stop.name());
    if in_doubt {
        count!("db_retry_unknown_outcomes_total", "phase" => labels.phase());
    }
    let level = match (stop, failure.map(|failure| failure.reason)) {
        _ if in_doubt || attempt > 1 => Level::WARN,
        // A constraint violation is the application's news, and can be frequent.
        (Stop::NoRule, Some(Reason::Other)) => Level::DEBUG,
        _ => Level::INFO,
    };
    let (stop, outcome) = (stop.name(), outcome.name());
    attempt_event_at!(level, labels, attempt, maximum, failure, stop, outcome, "not retrying");
}

pub(crate) fn commit_check(
    labels: Labels<'_>,
    attempt: u32,
    failure: Failure,
    check: &'static str,
    found: &'static str,
) {
    count!("db_retry_commit_checks_total", "check" => check, "found" => found);
    attempt_event!(
        Level::WARN,
        labels,
        attempt,
        None::<u32>,
        Some(failure),
        check,
        found,
        "commit check"
    );
}

pub(crate) fn breaker(state: &'static str, cause: Option<Failure>) {
    count!("db_retry_breaker_changes_total", "state" => state);
    let (reason, code) =
        (cause.map(|cause| cause.reason.name()), cause.and_then(|cause| cause.code));
    tracing::warn!(
        target: TARGET,
        pool = pool_name().as_deref(),
        state,
        reason,
        code = code.map(display),
        "database availability changed"
    );
}

pub(super) fn dropped_in_doubt(labels: Labels<'_>) {
    count!("db_retry_unknown_outcomes_total", "phase" => labels.phase());
    tracing::warn!(
        target: TARGET,
        pool = pool_name().as_deref(),
        phase = labels.phase(),
        transaction_id = labels.transaction_id,
        request_id = labels.request_id,
        outcome = Outcome::Unknown.name(),
        "a call was dropped while its write was in doubt"
    );
}
