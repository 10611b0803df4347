use std::time::Duration;

use crate::dialect::Dialect;
use crate::engine;
use crate::failure::{Error, ErrorKind};

const SHORTEST_RETENTION: Duration = Duration::from_secs(3600);
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A table through which a lost COMMIT can be settled on any database, on a cluster and
/// across restarts. It also backs [`Db::idempotent`](crate::Db::idempotent).
///
/// ```
/// use std::time::Duration;
/// use tower_db_retry::{Dialect, Ledger};
///
/// let ledger = Ledger::default().retention(Duration::from_secs(7 * 24 * 3600));
/// println!("{}", ledger.ddl(Dialect::Postgres)?); // for a migration
/// # Ok::<_, tower_db_retry::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Ledger {
    pub(super) table: std::sync::Arc<str>,
    pub(in crate::db) retention: Duration,
    pub(in crate::db) key_wait: Duration,
}

impl Default for Ledger {
    /// The table `db_retry_ledger`, rows kept for a day, and a 10 s wait for a busy key.
    fn default() -> Self {
        Self {
            table: "db_retry_ledger".into(),
            retention: Duration::from_secs(24 * 3600),
            key_wait: Duration::from_secs(10),
        }
    }
}

impl Ledger {
    /// Names the table: letters, digits and `_`, after an optional `schema.`.
    pub fn table(self, name: &str) -> Self {
        Self { table: name.into(), ..self }
    }

    /// How long an idempotency key is remembered. At least an hour.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: retention.min(LONGEST_RETENTION), ..self }
    }

    /// How long a repeat waits for a running call with its key, before [`ErrorKind::KeyBusy`].
    pub fn key_wait(self, key_wait: Duration) -> Self {
        Self { key_wait, ..self }
    }

    /// The statements that create the table if it is missing.
    pub fn ddl(&self, dialect: Dialect) -> Result<String, Error> {
        self.validate()?;
        Ok(engine::ledger(dialect).ddl(&self.table))
    }

    pub(in crate::db) fn validate(&self) -> Result<(), Error> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.len() <= 56
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let message = if !self.table.splitn(2, '.').all(is_name) {
            "the ledger's table name must be up to 56 letters, digits and `_`, after an optional `schema.`"
        } else if self.retention < SHORTEST_RETENTION {
            "the ledger's retention must be at least an hour"
        } else {
            return Ok(());
        };
        Err(Error::refused(ErrorKind::Config, message))
    }
}
