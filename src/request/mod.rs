//! What a retry layer sends.

mod envelope;
mod statement;
mod value;

#[cfg(feature = "db")]
pub(crate) use envelope::Setting;
pub(crate) use envelope::{Envelope, GiveUps};
pub use statement::Statement;
pub use value::Value;

use crate::dialect::Dialect;
use crate::sql::Summary;

/// A request that [`RetryLayer`](crate::RetryLayer) can send again. It is cloned before each
/// attempt, so make that cheap. [`Statement`] is a ready-made one.
///
/// ```
/// use std::sync::Arc;
/// use tower_db_retry::{Dialect, Request};
///
/// #[derive(Clone)]
/// struct Query(Arc<str>);
///
/// impl Request for Query {
///     fn dialect(&self) -> Dialect {
///         Dialect::Postgres
///     }
///
///     fn sql(&self) -> Option<&str> {
///         Some(&self.0)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the retry layer cannot tell whether a `{Self}` is safe to repeat",
    note = "use `tower_db_retry::Statement`, or implement `tower_db_retry::Request` for your type",
    note = "on an axum route, use `RouteRetryLayer`, which retries the handler's database calls"
)]
pub trait Request: Clone {
    /// How to read the SQL.
    fn dialect(&self) -> Dialect;

    /// The SQL text. Without it the request is opaque, matches only rules with no keyword
    /// filter, and passes no `authorized_sql` predicate.
    fn sql(&self) -> Option<&str>;

    /// Your word that running it twice does no harm, and that it leaves no transaction open.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Your word that a server error undoes all of it, though it is a batch or a procedure,
    /// and that it leaves no transaction open.
    fn is_atomic(&self) -> bool {
        false
    }

    /// Whether it belongs to an open transaction.
    fn in_transaction(&self) -> bool {
        false
    }

    /// Your id for the request, for the logs.
    fn request_id(&self) -> Option<&str> {
        None
    }

    /// A stored result of [`sql::analyze`](crate::sql::analyze), which spares the layer a look at the text.
    fn summary(&self) -> Option<&Summary> {
        None
    }

    #[doc(hidden)]
    fn envelope(&self) -> Option<&Envelope> {
        None
    }

    #[doc(hidden)]
    fn envelope_mut(&mut self) -> Option<&mut Envelope> {
        None
    }

    #[doc(hidden)]
    fn give_ups(&self) -> Option<&GiveUps> {
        None
    }

    /// Whether [`Envelope::withdrawn`] would turn it into a statement that does nothing.
    #[doc(hidden)]
    fn can_be_withdrawn(&self) -> bool {
        false
    }
}
