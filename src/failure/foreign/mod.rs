//! Reads errors of other crates, link by link. The drivers' own classify with or without a `Db`.

#[cfg(any(feature = "sqlx-postgres", feature = "tokio-postgres"))]
mod postgres;
#[cfg(feature = "sea-orm")]
mod sea_orm;
#[cfg(feature = "sqlx")]
#[cfg_attr(not(feature = "full"), allow(unused, reason = "`sea-orm` alone has no database"))]
mod sqlx;
#[cfg(feature = "tiberius")]
mod tiberius;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

use std::error::Error as StdError;
use std::{io, iter, mem};

use tower::BoxError;

use super::{Classify, Downcast, Effect, Error, Failure, Reason, Report};

const READERS: &[Downcast] = &[
    #[cfg(feature = "sqlx")]
    sqlx::classify,
    #[cfg(feature = "tiberius")]
    tiberius::classify,
    #[cfg(feature = "sea-orm")]
    sea_orm::classify,
    #[cfg(feature = "tokio-postgres")]
    tokio_postgres::classify,
];

/// Gives an error that a link holds but does not give as its `source()`.
type Unwrap = for<'a> fn(&'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)>;

const UNWRAPPERS: &[Unwrap] = &[
    #[cfg(feature = "sqlx")]
    sqlx::payload,
    #[cfg(feature = "sea-orm")]
    sea_orm::payload,
];

impl Error {
    /// Wraps a driver's error. One that cannot be classified has an unknown effect.
    pub fn driver(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(error) => {
                let failure = classify_chain(error.as_ref(), &[]).unwrap_or(Failure::UNREADABLE);
                Self::classified(failure, error)
            }
        }
    }

    /// Finds this type inside another error, however deep.
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        chain(error).find_map(<dyn StdError>::downcast_ref)
    }
}

/// The outermost error that can be read decides: it knows most about the phase that failed.
pub(crate) fn classify_chain(
    error: &(dyn StdError + 'static),
    own: &[Downcast],
) -> Option<Failure> {
    if let Some(failure) = chain(error).find_map(|link| own.iter().find_map(|read| read(link))) {
        // What `Db` worked out about the effect outranks a wrapper's reading of the code.
        return Error::find(error).map_or(Some(failure), Error::classify);
    }
    chain(error).find_map(classify_link)
}

/// `source()`, and also the payloads that `source()` skips.
fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    const LONGEST_CHAIN: usize = 64;
    iter::successors(Some(error), |&link| {
        let payload = link.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        payload
            .map(|payload| payload as _)
            .or_else(|| UNWRAPPERS.iter().find_map(|unwrap| unwrap(link)))
            .or(link.source())
    })
    .take(LONGEST_CHAIN)
}

fn classify_link(link: &(dyn StdError + 'static)) -> Option<Failure> {
    if let Some(error) = link.downcast_ref::<Error>() {
        error.classify()
    } else if let Some(failure) = link.downcast_ref::<Failure>() {
        Some(*failure)
    } else if let Some(error) = link.downcast_ref::<io::Error>() {
        error
            .get_ref()
            .and_then(|payload| classify_chain(payload, &[]))
            .or(classify_io(error.kind()))
    } else if link.is::<tower::timeout::error::Elapsed>()
        || link.is::<tokio::time::error::Elapsed>()
    {
        Some(Failure::new(Reason::Timeout, Effect::Unknown))
    } else if link.is::<tower::load_shed::error::Overloaded>() {
        Some(Failure::new(Reason::Throttled, Effect::NotSent))
    } else {
        READERS.iter().find_map(|read| read(link))
    }
}

/// No I/O error proves that nothing was sent. Even "connection refused" can come from a read,
/// when a firewall rejects a retransmission.
fn classify_io(kind: io::ErrorKind) -> Option<Failure> {
    use io::ErrorKind::*;
    let is_network = matches!(
        kind,
        ConnectionRefused
            | ConnectionReset
            | ConnectionAborted
            | NotConnected
            | BrokenPipe
            | UnexpectedEof
            | TimedOut
            | AddrNotAvailable
            | HostUnreachable
            | NetworkUnreachable
            | NetworkDown
    );
    is_network.then_some(Failure::new(Reason::Connection, Effect::Unknown))
}

impl Classify for BoxError {
    fn classify(&self) -> Option<Failure> {
        classify_chain(self.as_ref(), &[])
    }

    fn as_dyn(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.as_ref())
    }

    fn mark_unknown(&mut self) {
        let mut last = Error::driver(mem::replace(self, "".into()));
        // It may be a `Db`'s own error, whose report would outrank a changed effect.
        last.mark_unknown();
        *self = last.into();
    }

    fn mark_given_up(&mut self) {
        if let Some(error) = self.downcast_mut::<Error>() {
            error.mark_given_up();
        } else if let Some(failure) = self.downcast_mut::<Failure>() {
            failure.mark_given_up();
        }
    }

    fn record(&mut self, report: Report) {
        if let Some(error) = self.downcast_mut::<Error>() {
            error.set_report(report);
        }
    }

    fn from_ours(error: Error) -> Option<Self> {
        Some(error.into())
    }
}

/// Lets `?` pass up the error of a stack with a timeout or a buffer in it.
impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        Self::driver(error)
    }
}

impl Classify for io::Error {
    fn classify(&self) -> Option<Failure> {
        classify_chain(self, &[])
    }

    fn as_dyn(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }

    fn mark_unknown(&mut self) {
        let last = mem::replace(self, io::ErrorKind::Other.into());
        *self = Self::new(last.kind(), Error::driver(last).with_effect(Effect::Unknown));
    }
}
