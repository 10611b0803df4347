use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use tower::BoxError;

use super::{Classify, Effect, Failure, Observed, Outcome, Reason, Stop};
use crate::lock::lock;

/// A failed call: what failed, whether the work was applied, and what was tried.
///
/// Where an interface fixes the error type, as sqlx's does, this travels inside that type.
/// Get it back with `Error::from` or [`Error::find`]. The driver's error is its `source()`.
///
/// ```
/// use tower_db_retry::{Error, Outcome};
///
/// fn is_safe_to_repeat(error: &(dyn std::error::Error + 'static)) -> bool {
///     Error::find(error).is_some_and(|error| error.outcome() == Outcome::NotApplied)
/// }
/// ```
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    failure: Failure,
    message: Option<Cow<'static, str>>,
    source: Option<Arc<BoxError>>,
    observed: Observed,
    shared: Arc<Shared>,
}

/// What an error has in common with its snapshot. A transaction's runner cannot look inside the
/// body's own error type, so this is how the call's report gets there.
#[derive(Default)]
struct Shared {
    report: OnceLock<Report>,
    /// The snapshot's hold on the driver's error.
    source: Mutex<Option<Arc<BoxError>>>,
}

/// How a call ended.
#[derive(Clone)]
pub struct Report {
    pub(crate) outcome: Outcome,
    pub(crate) attempts: u32,
    pub(crate) failures: Vec<Failure>,
    pub(crate) stop: Option<Stop>,
    /// No layer above may retry it.
    pub(crate) is_final: bool,
}

/// The broad kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server, the driver or one of your layers failed. See [`Error::failure`].
    Database,
    /// No connection could be had: the server is away, or the pool is busy or closed.
    Unavailable,
    /// A COMMIT got no answer, and no check could tell what became of it.
    CommitUnknown,
    /// The call was refused because it would break a guarantee. The message says what to do.
    Misuse,
    /// The connection string or a setting is wrong.
    Config,
    /// An idempotency key is missing, empty or too long.
    InvalidKey,
    /// The idempotency key was used before with another input.
    KeyReused,
    /// Another call with this idempotency key is still running.
    KeyBusy,
    /// The work under this idempotency key was applied, but its stored result cannot be read.
    ResultUnreadable,
}

impl Error {
    /// Wraps a driver's error whose meaning the caller has worked out.
    pub fn classified(failure: Failure, error: impl Into<BoxError>) -> Self {
        Self::bare(ErrorKind::Database, failure).with_source(error)
    }

    /// The broad kind.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The code and the reason.
    pub fn failure(&self) -> Failure {
        self.0.failure
    }

    /// Whether the call, over all its attempts, may have changed the database.
    pub fn outcome(&self) -> Outcome {
        self.report().map_or(self.0.failure.effect.outcome(), |report| report.outcome)
    }

    /// How many attempts the call made.
    pub fn attempts(&self) -> u32 {
        self.report().map_or(1, |report| report.attempts)
    }

    /// Each attempt's failure in order, up to the first 256.
    pub fn failures(&self) -> &[Failure] {
        self.report().map_or(std::slice::from_ref(&self.0.failure), |report| &report.failures)
    }

    /// Why there was no further attempt.
    pub fn stop(&self) -> Option<Stop> {
        self.report()?.stop
    }
}

impl Error {
    fn bare(kind: ErrorKind, failure: Failure) -> Self {
        let (observed, shared) = Default::default();
        Self(Box::new(Inner { kind, failure, message: None, source: None, observed, shared }))
    }

    /// An error of our own. `message` must hold no SQL and no value.
    pub(crate) fn new(
        kind: ErrorKind,
        failure: Failure,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self::bare(kind, failure).with_message(message)
    }

    /// Work that we declined to send.
    pub(crate) fn refused(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(kind, Failure::new(Reason::Other, Effect::NotSent), message)
    }

    /// A wait of ours ended before any work was sent.
    pub(crate) fn unavailable(message: &'static str) -> Self {
        let failure = Failure::new(Reason::Throttled, Effect::NotSent);
        Self::new(ErrorKind::Unavailable, failure, message).into_final()
    }

    pub(crate) fn kept_changes() -> Self {
        let message =
            "the rollback left changes that it cannot undo, as in a table that has no transactions";
        Self::refused(ErrorKind::Misuse, message).with_effect(Effect::Unknown)
    }

    pub(crate) fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(Arc::new(source.into()));
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_reason(mut self, reason: Reason) -> Self {
        self.0.failure.reason = reason;
        self
    }

    pub(crate) fn with_effect(mut self, effect: Effect) -> Self {
        self.0.failure.effect = effect;
        self
    }

    pub(crate) fn with_message(mut self, message: impl Into<Cow<'static, str>>) -> Self {
        self.0.message = Some(message.into());
        self
    }

    pub(crate) fn into_final(mut self) -> Self {
        self.0.failure.is_final = true;
        self
    }

    pub(crate) fn into_commit_unknown(self) -> Self {
        self.with_kind(ErrorKind::CommitUnknown)
            .with_reason(Reason::CommitUnknown)
            .with_effect(Effect::Unknown)
            .with_message(
                "COMMIT got no sure answer, and no check could tell whether it took effect",
            )
    }

    pub(crate) fn observed(&self) -> &Observed {
        &self.0.observed
    }

    pub(crate) fn observing(mut self, note: impl FnOnce(&mut Observed)) -> Self {
        note(&mut self.0.observed);
        self
    }

    pub(crate) fn report(&self) -> Option<&Report> {
        self.0.shared.report.get()
    }

    /// A final report stands, except that doubt is never withdrawn.
    pub(crate) fn set_report(&mut self, mut report: Report) {
        if let Some(earlier) = self.report() {
            if earlier.is_final {
                report = Report { outcome: earlier.outcome.max(report.outcome), ..earlier.clone() };
            }
            self.0.shared = Arc::default();
        }
        self.0.shared.report.get_or_init(|| report);
    }

    /// For an error that is only borrowed. An earlier report stands.
    pub(crate) fn offer_report(&self, report: Report) {
        self.0.shared.report.get_or_init(|| report);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let Inner { kind, failure, message, source, observed, shared } = &*self.0;
        lock(&shared.source).clone_from(source);
        Snapshot {
            kind: *kind,
            failure: *failure,
            message: message.clone(),
            source_text: source.as_ref().map(ToString::to_string),
            observed: observed.clone(),
            shared: shared.clone(),
        }
    }

    pub(crate) fn take_source(&mut self) -> Option<BoxError> {
        let source = self.0.source.take()?;
        lock(&self.0.shared.source).take();
        Arc::into_inner(source)
    }
}

/// What a transaction keeps of an error that it gave to its body.
pub(crate) struct Snapshot {
    kind: ErrorKind,
    pub failure: Failure,
    message: Option<Cow<'static, str>>,
    source_text: Option<String>,
    observed: Observed,
    shared: Arc<Shared>,
}

impl Snapshot {
    /// The same error again. The driver's error has one owner, who may take it by value, so while
    /// an earlier copy lives this one has only its text.
    pub fn to_error(&self) -> Error {
        let held = lock(&self.shared.source);
        let unowned = held.as_ref().filter(|source| Arc::strong_count(source) == 1).cloned();
        let text = || self.source_text.clone().map(|text| Arc::new(text.into()));
        Error(Box::new(Inner {
            kind: self.kind,
            failure: self.failure,
            message: self.message.clone(),
            source: unowned.or_else(text),
            observed: self.observed.clone(),
            shared: self.shared.clone(),
        }))
    }
}

impl Classify for Error {
    fn classify(&self) -> Option<Failure> {
        let mut failure = self.0.failure;
        if let Some(report) = self.report().filter(|report| report.is_final) {
            failure.is_final = true;
            failure.effect = match report.outcome {
                Outcome::Unknown => Effect::Unknown,
                Outcome::NotApplied => failure.effect.min(Effect::Undone),
            };
        }
        Some(failure)
    }

    fn mark_unknown(&mut self) {
        self.0.failure.effect = Effect::Unknown;
        let report = self.report().cloned().unwrap_or_else(|| Report::of_one(self.0.failure));
        self.set_report(Report { outcome: Outcome::Unknown, ..report });
    }

    fn mark_given_up(&mut self) {
        self.0.failure.is_final = true;
    }

    fn ours(&self) -> Option<&Error> {
        Some(self)
    }

    fn record(&mut self, report: Report) {
        self.set_report(report);
    }

    fn from_ours(error: Error) -> Option<Self> {
        Some(error)
    }
}

impl Report {
    /// One attempt, which a layer above may yet retry.
    pub(crate) fn of_one(failure: Failure) -> Self {
        let outcome = failure.effect.outcome();
        Self { outcome, attempts: 1, failures: vec![failure], stop: None, is_final: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.message, self.0.failure.code) {
            (Some(message), Some(code)) => write!(f, "{message} ({code})")?,
            (Some(message), None) => f.write_str(message)?,
            (None, _) => self.0.failure.fmt(f)?,
        }
        let has_outcome = self.0.kind != ErrorKind::ResultUnreadable;
        let Some(report) = self.report().filter(|_| has_outcome) else { return Ok(()) };
        write!(f, "; {}", report.outcome)?;
        let stop =
            report.stop.filter(|_| self.0.failure.reason != Reason::Other || report.attempts > 1);
        match (report.attempts, stop) {
            (0, _) | (_, None) => Ok(()),
            (1, Some(stop)) => write!(f, "; not retried: {stop}"),
            (attempts, Some(stop)) => write!(f, "; stopped after {attempts} attempts: {stop}"),
        }
    }
}

/// Leaves out the driver's error, whose text can repeat row values.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("summary", &format_args!("{self}"))
            .finish_non_exhaustive()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source.as_ref() as _)
    }
}
