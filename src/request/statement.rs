use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::{Envelope, GiveUps, Request, Value};
use crate::context;
use crate::dialect::Dialect;
use crate::sql::{self, Summary};

/// A SQL statement and its parameters, as a [`Request`] that is cheap to clone.
///
/// ```
/// use tower_db_retry::{Dialect, Statement};
///
/// let read = Statement::new(Dialect::Postgres, "select name from users where id = $1").bind(7);
/// let write = Statement::new(Dialect::Postgres, "delete from carts").idempotent();
/// assert_eq!(read.values(), [7.into()]);
/// ```
pub struct Statement<P = ()> {
    text: Arc<Text<P>>,
    envelope: Envelope,
    idempotent: bool,
    atomic: bool,
    in_transaction: bool,
}

struct Text<P> {
    sql: Cow<'static, str>,
    dialect: Dialect,
    summary: Summary,
    values: Vec<Value>,
    params: P,
    give_ups: GiveUps,
}

impl Clone for Text<()> {
    fn clone(&self) -> Self {
        let (sql, values) = (self.sql.clone(), self.values.clone());
        Self { sql, values, give_ups: GiveUps::default(), ..*self }
    }
}

impl Statement {
    /// A statement with no parameters yet.
    pub fn new(dialect: Dialect, sql: impl Into<Cow<'static, str>>) -> Self {
        Self::with_params(dialect, sql, ())
    }

    /// Binds the next parameter: `$1`, `?` or `@P1`, as the database writes it.
    #[must_use]
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.text).values.push(value.into());
        self
    }

    /// Has [`DbService`](crate::DbService) run it under a session setting, as
    /// [`Db::with_setting`](crate::Db::with_setting) does.
    #[cfg(feature = "db")]
    #[must_use]
    pub fn with_setting(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.envelope.add_setting(name.into(), value.to_string());
        self
    }
}

impl<P> Statement<P> {
    /// A statement for a service of your own, with parameters in whatever form that takes.
    pub fn with_params(dialect: Dialect, sql: impl Into<Cow<'static, str>>, params: P) -> Self {
        let sql = sql.into();
        let (summary, give_ups) = (sql::analyze(&sql, dialect), GiveUps::default());
        Self {
            text: Arc::new(Text { sql, dialect, summary, values: Vec::new(), params, give_ups }),
            envelope: Envelope { route: context::route(), ..Envelope::default() },
            idempotent: false,
            atomic: false,
            in_transaction: context::is_in_transaction_scope(),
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
    #[inline]
    pub fn text(&self) -> &str {
        if self.envelope.is_withdrawn() { "SELECT 1" } else { &self.text.sql }
    }

    /// The values given to [`bind`](Statement::bind).
    pub fn values(&self) -> &[Value] {
        if self.envelope.is_withdrawn() { &[] } else { &self.text.values }
    }

    /// The parameters given to [`with_params`](Self::with_params).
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
        (!self.envelope.is_withdrawn()).then_some(&self.text.summary)
    }

    fn envelope(&self) -> Option<&Envelope> {
        Some(&self.envelope)
    }

    fn envelope_mut(&mut self) -> Option<&mut Envelope> {
        Some(&mut self.envelope)
    }

    fn give_ups(&self) -> Option<&GiveUps> {
        Some(&self.text.give_ups)
    }

    fn can_be_withdrawn(&self) -> bool {
        size_of::<P>() == 0
    }
}

impl<P> Clone for Statement<P> {
    #[inline]
    fn clone(&self) -> Self {
        Self { text: self.text.clone(), envelope: self.envelope.clone(), ..*self }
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
