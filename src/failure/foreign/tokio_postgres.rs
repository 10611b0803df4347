//! Reads `tokio_postgres::Error`.

use std::error::Error as StdError;
use std::io;

use tokio_postgres::error::{DbError, Severity};

use super::classify_io;
use crate::failure::{Classify, Effect, Error, Failure, Reason, classify_chain};

pub(super) fn classify(link: &(dyn StdError + 'static)) -> Option<Failure> {
    if let Some(server) = link.downcast_ref::<DbError>() {
        // A pooler or an old server may send only the severity's display name.
        let ends_session = match server.parsed_severity() {
            Some(severity) => matches!(severity, Severity::Fatal | Severity::Panic),
            None => matches!(server.severity(), "FATAL" | "PANIC"),
        };
        let sqlstate = server.code().code();
        return Some(super::postgres::failure(sqlstate, server.routine(), ends_session));
    }
    let error = link.downcast_ref::<tokio_postgres::Error>()?;
    let lost = Failure::new(Reason::Connection, Effect::Unknown);
    if error.is_closed() {
        return Some(lost);
    }
    match error.source()?.downcast_ref::<io::Error>()?.kind() {
        // A rejected certificate, a failed password exchange, or a message that could not be coded.
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::Other => None,
        // The rest are a failed name lookup, a missing socket file, and a server in the wrong role.
        kind => classify_io(kind).or(Some(lost)),
    }
}

impl Classify for tokio_postgres::Error {
    fn classify(&self) -> Option<Failure> {
        classify_chain(self, &[])
    }

    fn as_dyn(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }
}

/// For `?` on `Row::try_get` and the like. The driver's error is the `source()`.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::driver(error)
    }
}
