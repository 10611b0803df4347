use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::sql::{self, Summary};
use crate::{Dialect, TransactionScope};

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

    /// A stored result of [`sql::analyze`], which spares the layer a look at the text.
    fn summary(&self) -> Option<&Summary> {
        None
    }
}

/// A SQL statement and its parameters, as a [`Request`] that is cheap to clone.
///
/// ```
/// use tower_db_retry::{Dialect, Statement};
///
/// let read = Statement::new(Dialect::Postgres, "select now()");
/// let write = Statement::with_params(Dialect::Postgres, "delete from carts where id = $1", [7]).idempotent();
/// assert_eq!(write.params(), &[7]);
/// ```
pub struct Statement<P = ()> {
    text: Arc<Text<P>>,
    idempotent: bool,
    atomic: bool,
    in_transaction: bool,
}

struct Text<P> {
    sql: Cow<'static, str>,
    dialect: Dialect,
    summary: Summary,
    params: P,
}

impl Statement {
    /// A statement with no parameters.
    pub fn new(dialect: Dialect, sql: impl Into<Cow<'static, str>>) -> Self {
        Self::with_params(dialect, sql, ())
    }
}

impl<P> Statement<P> {
    /// A statement with parameters, in whatever form your service takes.
    pub fn with_params(dialect: Dialect, sql: impl Into<Cow<'static, str>>, params: P) -> Self {
        let sql = sql.into();
        let summary = sql::analyze(&sql, dialect);
        Self {
            text: Arc::new(Text { sql, dialect, summary, params }),
            idempotent: false,
            atomic: false,
            in_transaction: TransactionScope::is_active(),
        }
    }

    /// Declares that it [is idempotent](Request::is_idempotent).
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Declares that it [is atomic](Request::is_atomic).
    #[must_use]
    pub fn atomic(self) -> Self {
        Self { atomic: true, ..self }
    }

    /// Declares that it belongs to an open transaction, so that it runs once.
    #[must_use]
    pub fn inside_transaction(self) -> Self {
        Self { in_transaction: true, ..self }
    }

    /// The SQL text.
    pub fn text(&self) -> &str {
        &self.text.sql
    }

    /// The parameters.
    pub fn params(&self) -> &P {
        &self.text.params
    }
}

impl<P> Request for Statement<P> {
    fn dialect(&self) -> Dialect {
        self.text.dialect
    }

    fn sql(&self) -> Option<&str> {
        Some(self.text())
    }

    fn is_idempotent(&self) -> bool {
        self.idempotent
    }

    fn is_atomic(&self) -> bool {
        self.atomic
    }

    fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    fn summary(&self) -> Option<&Summary> {
        Some(&self.text.summary)
    }
}

impl<P> Clone for Statement<P> {
    fn clone(&self) -> Self {
        Self { text: self.text.clone(), ..*self }
    }
}

/// Shows neither the SQL nor the parameters.
impl<P> fmt::Debug for Statement<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement")
            .field("dialect", &self.text.dialect)
            .field("kind", &self.text.summary.kind)
            .finish_non_exhaustive()
    }
}
