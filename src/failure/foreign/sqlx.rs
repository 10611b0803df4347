//! Reads `sqlx::Error`, and carries our [`Error`] inside it.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io, mem};

use sqlx::error::DatabaseError;
use tower::BoxError;

use super::{chain, classify_io};
use crate::failure::{Classify, Code, Effect, Error, ErrorKind, Failure, Reason, classify_chain};

pub(super) fn classify(link: &(dyn StdError + 'static)) -> Option<Failure> {
    let (reason, effect) = match link.downcast_ref::<sqlx::Error>() {
        None => return classify_server(link),
        Some(_) if Error::find(link).is_some() => return None,
        Some(sqlx::Error::Io(error)) => match classify_io(error.kind()) {
            Some(failure) => return Some(failure),
            // A rejected certificate.
            None if error.kind() == io::ErrorKind::InvalidData => return None,
            // A failed name lookup or a missing socket file.
            None => (Reason::Connection, Effect::Unknown),
        },
        Some(sqlx::Error::WorkerCrashed) => (Reason::Connection, Effect::Unknown),
        Some(sqlx::Error::PoolTimedOut) => (Reason::Timeout, Effect::NotSent),
        Some(sqlx::Error::PoolClosed) => (Reason::Other, Effect::NotSent),
        Some(_) => return None,
    };
    Some(Failure::new(reason, effect))
}

fn classify_server(link: &(dyn StdError + 'static)) -> Option<Failure> {
    #[cfg(feature = "sqlx-postgres")]
    if let Some(error) = link.downcast_ref::<sqlx::postgres::PgDatabaseError>() {
        let ends_session = matches!(
            error.severity(),
            sqlx::postgres::PgSeverity::Fatal | sqlx::postgres::PgSeverity::Panic
        );
        return Some(super::postgres::failure(error.code(), error.routine(), ends_session));
    }
    #[cfg(feature = "sqlx-mysql")]
    if let Some(error) = link.downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(Code::mysql(error.number(), error.code().unwrap_or_default()).into());
    }
    #[cfg(feature = "sqlx-sqlite")]
    if let Some(error) = link.downcast_ref::<sqlx::sqlite::SqliteError>() {
        return Some(Code::sqlite(error.code()?.parse().ok()?).into());
    }
    None
}

pub(super) fn payload<'a>(
    link: &'a (dyn StdError + 'static),
) -> Option<&'a (dyn StdError + 'static)> {
    match link.downcast_ref::<Carrier>() {
        Some(carrier) => Some(&carrier.error),
        None => Some(link.downcast_ref::<Box<dyn DatabaseError>>()?.as_ref()),
    }
}

impl Classify for sqlx::Error {
    fn classify(&self) -> Option<Failure> {
        classify_chain(self, &[])
    }

    fn mark_unknown(&mut self) {
        let mut error = Error::from(mem::replace(self, Self::PoolClosed));
        error.mark_unknown();
        *self = error.into();
    }
}

/// Takes out the [`Error`] that a `Db` put in, or else wraps the error as it is.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Configuration, Database, Encode, Io, Tls};
        let boxed: BoxError = match error {
            Database(server) if (server.as_ref() as &dyn StdError).is::<Carrier>() => {
                server as Box<dyn StdError + Send + Sync>
            }
            Io(io) => io.downcast::<Carrier>().map_or_else(|io| Io(io).into(), BoxError::from),
            Configuration(payload) | Tls(payload) | Encode(payload) if payload.is::<Carrier>() => {
                payload
            }
            other => other.into(),
        };
        boxed.downcast::<Carrier>().map_or_else(Self::driver, |carrier| carrier.error)
    }
}

/// Keeps the variant that sqlx would have returned, if it can hold another error, so that
/// existing `match`es still work.
impl From<Error> for sqlx::Error {
    fn from(error: Error) -> Self {
        let driver = error.source().and_then(<dyn StdError>::downcast_ref);
        let variant: fn(Carrier) -> Self = match (driver, error.kind()) {
            (Some(Self::Database(_)), _) => Self::database,
            (Some(Self::Tls(_)), _) => |carrier| Self::Tls(carrier.into()),
            (Some(Self::Encode(_)), _) => |carrier| Self::Encode(carrier.into()),
            (Some(Self::Io(_)), _)
            | (_, ErrorKind::Database | ErrorKind::Unavailable | ErrorKind::CommitUnknown) => {
                Carrier::into_io
            }
            _ => Self::config,
        };
        let message = match driver {
            Some(Self::Database(server)) => server.message().to_owned(),
            _ => cause(&error).map(ToString::to_string).unwrap_or_default(),
        };
        variant(Carrier { error, message })
    }
}

/// The error whose words a [`Carrier`] prints, without sqlx's own prefix.
fn cause(error: &Error) -> Option<&(dyn StdError + 'static)> {
    use sqlx::Error::{Database, Encode, Io, Tls};
    let source = error.source()?;
    // Calls that waited for one login share its error.
    let shared = source.downcast_ref::<Arc<dyn StdError + Send + Sync>>();
    let source = shared.map_or(source, |shared| shared.as_ref());
    match source.downcast_ref() {
        Some(Database(_) | Encode(_) | Io(_) | Tls(_)) => source.source(),
        _ => Some(source),
    }
}

/// Stands in for the driver's error, which `error` owns. Downcasts reach the server's.
struct Carrier {
    error: Error,
    /// The driver's own words, which sqlx's users expect to see printed.
    message: String,
}

impl Carrier {
    fn into_io(self) -> sqlx::Error {
        let cause = chain(&self.error).find_map(<dyn StdError>::downcast_ref).map(io::Error::kind);
        let kind = match self.error.failure().reason {
            Reason::Timeout => io::ErrorKind::TimedOut,
            _ => cause.unwrap_or(io::ErrorKind::Other),
        };
        io::Error::new(kind, self).into()
    }

    fn server(&self) -> Option<&dyn DatabaseError> {
        self.error.source()?.downcast_ref::<sqlx::Error>()?.as_database_error()
    }
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message.as_str() {
            "" => self.error.fmt(f),
            message => write!(f, "{message} [{}]", self.error),
        }
    }
}

/// Leaves out the server's detail, which repeats the row's values.
impl fmt::Debug for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("DbError");
        fields.field("message", &self.to_string());
        for (name, value) in [("table", self.table()), ("constraint", self.constraint())] {
            if let Some(value) = value {
                fields.field(name, &value);
            }
        }
        fields.finish_non_exhaustive()
    }
}

impl StdError for Carrier {
    /// Goes past what `Display` has shown, so that a printed chain does not repeat it.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        cause(&self.error)?.source()
    }
}

impl DatabaseError for Carrier {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        self.server()?.code()
    }

    fn constraint(&self) -> Option<&str> {
        self.server()?.constraint()
    }

    fn table(&self) -> Option<&str> {
        self.server()?.table()
    }

    fn kind(&self) -> sqlx::error::ErrorKind {
        self.server().map_or(sqlx::error::ErrorKind::Other, DatabaseError::kind)
    }

    fn as_error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        self.server().map_or(self, DatabaseError::as_error)
    }

    fn as_error_mut(&mut self) -> &mut (dyn StdError + Send + Sync + 'static) {
        self
    }

    fn into_error(mut self: Box<Self>) -> BoxError {
        let source = self.error.take_source().and_then(|source| source.downcast().ok());
        match source.and_then(|error: Box<sqlx::Error>| error.into_database_error()) {
            Some(server) => server.into_error(),
            None => self,
        }
    }
}
