use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use tower::BoxError;

use super::{Classify, Effect, Failure, Reason, Stop};

/// A failed `Db` call: what failed, whether the work was applied, and what was tried.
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
    source: Option<BoxError>,
    /// An earlier attempt may have been applied.
    follows_doubt: bool,
    shared: Arc<Shared>,
}

/// Links an error that a transaction's body was given to the runner, which cannot look
/// inside the body's own error type.
#[derive(Default)]
struct Shared {
    report: OnceLock<Report>,
    /// The driver's error, handed back when the body drops it.
    dropped: Mutex<Option<BoxError>>,
}

/// Says whether any call of one HTTP request may have written, so far.
pub(crate) type Witness = Arc<dyn Fn() -> bool + Send + Sync>;

/// How a call ended.
#[derive(Clone)]
pub(crate) struct Report {
    pub outcome: Outcome,
    pub attempts: u32,
    pub failures: Vec<Failure>,
    pub stop: Option<Stop>,
    /// `None` if the call was not part of a watched HTTP request.
    pub request_wrote: Option<Witness>,
}

/// Whether a failed call changed the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// Nothing was stored. Repeating the call is safe.
    NotApplied,
    /// The work, or part of it, may be stored.
    Unknown,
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
}

impl Error {
    /// Wraps a driver's error whose meaning the caller has worked out.
    pub fn classified(failure: Failure, error: impl Into<BoxError>) -> Self {
        Self(Box::new(Inner {
            kind: ErrorKind::Database,
            failure,
            message: None,
            source: Some(error.into()),
            follows_doubt: false,
            shared: Arc::default(),
        }))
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
        match self.report() {
            Some(report) => report.outcome,
            None if self.0.failure.effect == Effect::Unknown => Outcome::Unknown,
            None => Outcome::NotApplied,
        }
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

    pub(crate) fn with_effect(mut self, effect: Effect) -> Self {
        self.0.failure.effect = effect;
        self
    }

    /// The driver's error, if no retry layer has had anything to say of it.
    pub(crate) fn bare_source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source().filter(|_| self.report().is_none() && !self.0.follows_doubt)
    }

    pub(crate) fn report(&self) -> Option<&Report> {
        self.0.shared.report.get()
    }
}

impl Error {
    /// An error of our own. `message` must hold no SQL and no value.
    pub(crate) fn new(
        kind: ErrorKind,
        failure: Failure,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        let message = Some(message.into());
        Self(Box::new(Inner {
            kind,
            failure,
            message,
            source: None,
            follows_doubt: false,
            shared: Arc::default(),
        }))
    }

    /// Work that we declined to send.
    pub(crate) fn refused(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(kind, Failure::new(Reason::Other, Effect::NotSent), message)
    }

    pub(crate) fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into());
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

    pub(crate) fn with_message(mut self, message: impl Into<Cow<'static, str>>) -> Self {
        self.0.message = Some(message.into());
        self
    }

    pub(crate) fn into_final(mut self) -> Self {
        self.0.failure.is_final = true;
        self
    }

    /// The first report stands.
    pub(crate) fn set_report(&self, report: Report) {
        self.0.shared.report.get_or_init(|| report);
    }

    pub(crate) fn receipt(&self) -> Receipt {
        let Inner { kind, failure, message, source, shared, .. } = &*self.0;
        Receipt {
            kind: *kind,
            failure: *failure,
            message: message.clone(),
            source_text: source.as_ref().map(ToString::to_string),
            shared: shared.clone(),
        }
    }

    pub(crate) fn take_source(&mut self) -> Option<BoxError> {
        self.0.source.take()
    }
}

/// What a transaction keeps of an error that it gave to its body.
pub(crate) struct Receipt {
    kind: ErrorKind,
    pub failure: Failure,
    message: Option<Cow<'static, str>>,
    source_text: Option<String>,
    shared: Arc<Shared>,
}

impl Receipt {
    /// The same error again: with the driver's own if the body dropped it, else with its text.
    pub fn reissue(&self) -> Error {
        let dropped = self.shared.dropped.lock().ok().and_then(|mut slot| slot.take());
        Error(Box::new(Inner {
            kind: self.kind,
            failure: self.failure,
            message: self.message.clone(),
            source: dropped.or_else(|| self.source_text.clone().map(BoxError::from)),
            follows_doubt: false,
            shared: self.shared.clone(),
        }))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let (Some(source), Ok(mut slot)) = (self.source.take(), self.shared.dropped.lock()) {
            slot.get_or_insert(source);
        }
    }
}

impl Classify for Error {
    fn classify(&self) -> Option<Failure> {
        let mut failure = self.0.failure;
        if let Some(report) = self.report() {
            failure.is_final = true;
            failure.effect = match report.outcome {
                Outcome::Unknown => Effect::Unknown,
                Outcome::NotApplied => failure.effect.min(Effect::Undone),
            };
        }
        Some(failure)
    }

    fn mark_unknown(&mut self) {
        self.0.follows_doubt = true;
        self.0.failure.effect = Effect::Unknown;
        if let Some(report) = self.report() {
            let report = Report { outcome: Outcome::Unknown, ..report.clone() }.into();
            self.0.shared = Arc::new(Shared { report, dropped: Mutex::default() });
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.message, self.0.failure.code) {
            (Some(message), Some(code)) => write!(f, "{message} ({code})")?,
            (Some(message), None) => f.write_str(message)?,
            (None, _) => self.0.failure.fmt(f)?,
        }
        let Some(report) = self.report() else { return Ok(()) };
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
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl Outcome {
    /// The name used in logs and HTTP responses: `not_applied` or `unknown`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotApplied => "not_applied",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotApplied => "not applied",
            Self::Unknown => "outcome unknown",
        })
    }
}
