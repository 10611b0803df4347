use std::convert::Infallible;
use std::error::Error as StdError;

use super::{Effect, Error, Failure, Report};

/// An error that can say what [`Failure`] it stands for.
///
/// The drivers' errors, [`BoxError`](tower::BoxError) and [`io::Error`](std::io::Error) implement it. For your own type:
///
/// ```
/// use tower_db_retry::{Classify, Code, Effect, Failure, Reason};
///
/// enum MyError {
///     Server(i32),
///     ReplyLost,
///     BadInput,
/// }
///
/// impl Classify for MyError {
///     fn classify(&self) -> Option<Failure> {
///         match self {
///             Self::Server(number) => Some(Code::mssql(*number).into()),
///             Self::ReplyLost => Some(Failure::new(Reason::Connection, Effect::Unknown)),
///             Self::BadInput => None,
///         }
///     }
/// }
/// ```
///
/// A timeout or a buffer below the retry boxes your error. Name its type with
/// [`RetryLayer::recognize`](crate::RetryLayer::recognize), or have its `source()` lead to a
/// driver's error or a [`Failure`].
#[diagnostic::on_unimplemented(
    message = "the retry layer cannot tell what a `{Self}` means",
    note = "implement `tower_db_retry::Classify` for it; if it is a driver's error, turn on that driver's feature"
)]
pub trait Classify {
    /// What failed, or `None` if that cannot be told. `None` is never retried.
    fn classify(&self) -> Option<Failure>;

    /// The error as a trait object, for types that may hide another one.
    fn as_dyn(&self) -> Option<&(dyn StdError + 'static)> {
        None
    }

    /// Records that an earlier attempt may have been applied.
    ///
    /// Only tower's own `Retry` needs this, and only for requests declared idempotent. It
    /// always returns the last error, where [`RetryLayer`](crate::RetryLayer) returns the one in doubt.
    fn mark_unknown(&mut self) {}

    /// Records that a retry layer has given up, so that a layer above it does not start again.
    /// Pass the call on to the [`Failure`] that your error holds.
    ///
    /// Only stacked layers need this, and only if the request is not a
    /// [`Statement`](crate::Statement) and either a spawned task lies between them or the outer
    /// one is tower's own `Retry`.
    fn mark_given_up(&mut self) {}

    #[doc(hidden)]
    fn ours(&self) -> Option<&Error> {
        Error::find(self.as_dyn()?)
    }

    #[doc(hidden)]
    fn record(&mut self, _report: Report) {}

    #[doc(hidden)]
    fn from_ours(_error: Error) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

/// Reads one error of a chain, if it is of a type that the user named.
pub(crate) type Downcast = fn(&(dyn StdError + 'static)) -> Option<Failure>;

pub(crate) fn downcast<E: Classify + StdError + 'static>(
    error: &(dyn StdError + 'static),
) -> Option<Failure> {
    // The type's own "cannot tell" must end the search: its source may be a failure
    // from a step after the write.
    Some(error.downcast_ref::<E>()?.classify().unwrap_or(Failure::UNREADABLE))
}

impl Classify for Failure {
    fn classify(&self) -> Option<Failure> {
        Some(*self)
    }

    fn mark_unknown(&mut self) {
        self.effect = Effect::Unknown;
    }

    fn mark_given_up(&mut self) {
        self.is_final = true;
    }

    fn from_ours(error: Error) -> Option<Self> {
        Some(error.failure())
    }
}

impl Classify for Infallible {
    fn classify(&self) -> Option<Failure> {
        match *self {}
    }
}
