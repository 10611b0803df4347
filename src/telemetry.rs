//! The spans, events and metrics of calls. Nothing here is given SQL text to keep, a value or a
//! driver's message, and every metric label comes from a fixed set.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use crate::dialect::Dialect;
use crate::failure::{Failure, Outcome, Reason, Stop};
use crate::sql;

const TARGET: &str = "tower_db_retry";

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

#[cfg(feature = "metrics")]
macro_rules! count {
    ($($name_and_labels:tt)+) => { metrics::counter!($($name_and_labels)+).increment(1) };
}

#[cfg(not(feature = "metrics"))]
macro_rules! count {
    ($name:literal $(, $label:literal => $value:expr)*) => {{ $(let _ = $value;)* }};
}

macro_rules! call_span {
    ($level:expr, $dialect:expr, $operation:expr, $address:expr) => {
        tracing::span!(
            target: TARGET,
            $level,
            "db.call",
            otel.kind = "client",
            db.system.name = $dialect.system_name(),
            db.operation.name = $operation,
            server.address = $address,
            db.response.status_code = Empty,
            "error.type" = Empty,
        )
    };
}

/// At debug level, so that a success under a usual subscriber allocates nothing.
#[inline]
pub(crate) fn layer_span<'a>(
    dialect: Dialect,
    sql: impl FnOnce() -> Option<&'a str>,
) -> Option<Box<Span>> {
    #[cold]
    fn if_enabled(dialect: Dialect, sql: Option<&str>) -> Option<Box<Span>> {
        let span = call_span!(
            Level::DEBUG,
            dialect,
            sql.map(|sql| operation_name(sql, dialect)),
            None::<&str>
        );
        (!span.is_disabled()).then(|| Box::new(span))
    }
    if LevelFilter::current() >= Level::DEBUG { if_enabled(dialect, sql()) } else { None }
}

/// `sql` is `None` for a transaction.
fn db_span(dialect: Dialect, sql: Option<&str>, address: Option<&str>) -> Span {
    if LevelFilter::current() < Level::INFO {
        return Span::none();
    }
    let operation = || sql.map_or("TRANSACTION", |sql| operation_name(sql, dialect));
    call_span!(Level::INFO, dialect, operation(), address)
}

/// A first word that is not a keyword could be anything, so only known ones are shown.
fn operation_name(sql: &str, dialect: Dialect) -> &'static str {
    const KNOWN: [&str; 20] = [
        "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "VALUES", "CALL",
        "EXEC", "EXECUTE", "DO", "CREATE", "ALTER", "DROP", "TRUNCATE", "BEGIN", "COMMIT",
        "ROLLBACK", "SHOW",
    ];
    let first = sql::first_keyword(sql, dialect).unwrap_or_default();
    KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(first)).unwrap_or("OTHER")
}

#[inline]
pub(crate) fn attempt(dialect: Dialect) {
    // Only literal labels make a key that needs no allocation.
    match dialect {
        Dialect::Postgres => count!("db_retry_attempts_total", "system" => "postgresql"),
        Dialect::MySql => count!("db_retry_attempts_total", "system" => "mysql"),
        Dialect::Sqlite => count!("db_retry_attempts_total", "system" => "sqlite"),
        Dialect::MsSql => count!("db_retry_attempts_total", "system" => "microsoft.sql_server"),
    }
}

pub(crate) fn budget(granted: bool) {
    count!("db_retry_budget_total", "result" => if granted { "granted" } else { "denied" });
}

macro_rules! attempt_event {
    ($level:expr, $labels:expr, $attempt:expr, $maximum:expr, $failure:expr, $($rest:tt)+) => {
        tracing::event!(
            target: TARGET,
            $level,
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
    let span = Span::current();
    if labels.dialect.is_some() && span.metadata().is_some_and(|span| span.target() == TARGET) {
        span.record("error.type", reason_name(failure));
        span.record(
            "db.response.status_code",
            failure.and_then(|failure| failure.code).map(display),
        );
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
    tracing::warn!(target: TARGET, state, reason, code = code.map(display), "database availability changed");
}

/// A level that rises and falls. Changes are relative, so several `Db`s add up.
#[inline]
pub(crate) fn gauge(name: &'static str, change: i8) {
    #[cfg(feature = "metrics")]
    metrics::gauge!(name).increment(f64::from(change));
    #[cfg(not(feature = "metrics"))]
    let _ = (name, change);
}

/// Owns one call's span, and reports the call if it is dropped while its work is in doubt.
pub(crate) struct Observer {
    span: Span,
    dialect: Dialect,
    request_id: Option<Arc<str>>,
    transaction_id: Option<u64>,
    is_in_doubt: AtomicBool,
}

impl Observer {
    pub fn of_db(
        dialect: Dialect,
        sql: Option<&str>,
        address: Option<&str>,
        request_id: Option<Arc<str>>,
        transaction_id: Option<u64>,
    ) -> Self {
        let span = db_span(dialect, sql, address);
        Self { span, dialect, request_id, transaction_id, is_in_doubt: false.into() }
    }

    /// The retry layer above has the span.
    pub fn of_service(dialect: Dialect, request_id: Option<Arc<str>>) -> Self {
        Self {
            span: Span::none(),
            dialect,
            request_id,
            transaction_id: None,
            is_in_doubt: false.into(),
        }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn labels(&self) -> Labels<'_> {
        let (request_id, transaction_id) = (self.request_id.as_deref(), self.transaction_id);
        Labels { request_id, transaction_id, ..Labels::new(Some(self.dialect)) }
    }

    /// What would be true if the call were dropped now.
    pub fn set_outcome(&self, outcome: Outcome) {
        self.is_in_doubt.store(outcome == Outcome::Unknown, Relaxed);
    }

    /// The caller is about to be told.
    pub fn finish(&self) {
        self.set_outcome(Outcome::NotApplied);
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if *self.is_in_doubt.get_mut() {
            let (_entered, labels) = (self.span.enter(), self.labels());
            count!("db_retry_unknown_outcomes_total", "phase" => labels.phase());
            tracing::warn!(
                target: TARGET,
                phase = labels.phase(),
                transaction_id = labels.transaction_id,
                request_id = labels.request_id,
                outcome = Outcome::Unknown.name(),
                "a call was dropped while its write was in doubt"
            );
        }
    }
}
