//! Reads `DbErr`, and carries our [`Error`] in the `sqlx::Error` that it holds.

use std::error::Error as StdError;
use std::mem;
use std::sync::Arc;

use sea_orm::{ConnAcquireErr, DbErr, RuntimeErr};

use crate::failure::{Classify, Effect, Error, ErrorKind, Failure, Reason, classify_chain};

pub(super) fn classify(link: &(dyn StdError + 'static)) -> Option<Failure> {
    let reason = match link.downcast_ref::<ConnAcquireErr>()? {
        ConnAcquireErr::Timeout => Reason::Timeout,
        ConnAcquireErr::ConnectionClosed => Reason::Other,
    };
    Some(Failure::new(reason, Effect::NotSent))
}

pub(super) fn payload<'a>(
    link: &'a (dyn StdError + 'static),
) -> Option<&'a (dyn StdError + 'static)> {
    match link.downcast_ref::<RuntimeErr>()? {
        RuntimeErr::SqlxError(error) => Some(error.as_ref()),
        _ => None,
    }
}

impl Classify for DbErr {
    fn classify(&self) -> Option<Failure> {
        classify_chain(self, &[])
    }

    fn as_dyn(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }

    fn mark_unknown(&mut self) {
        let mut error = Error::from(mem::replace(self, Self::RecordNotInserted));
        error.mark_unknown();
        *self = error.into();
    }
}

/// Takes out the [`Error`] that a `Db` put in, or else wraps the error as it is.
impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        use RuntimeErr::SqlxError;
        let (variant, shared): (fn(RuntimeErr) -> DbErr, _) = match error {
            DbErr::Conn(SqlxError(shared)) => (DbErr::Conn, shared),
            DbErr::Exec(SqlxError(shared)) => (DbErr::Exec, shared),
            DbErr::Query(SqlxError(shared)) => (DbErr::Query, shared),
            other => return Self::driver(other),
        };
        match Arc::try_unwrap(shared) {
            Ok(error) => error.into(),
            // A clone of the `DbErr` keeps the original.
            Err(shared) => match Self::find(shared.as_ref()) {
                Some(ours) => ours.snapshot().to_error(),
                None => Self::driver(variant(SqlxError(shared))),
            },
        }
    }
}

/// `Conn` if no connection could be had, else `Exec`. `DbErr::sql_err` sees the server's error.
impl From<Error> for DbErr {
    fn from(error: Error) -> Self {
        let variant = match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Config => Self::Conn,
            _ => Self::Exec,
        };
        variant(RuntimeErr::SqlxError(Arc::new(error.into())))
    }
}
