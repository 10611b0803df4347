//! Faults for a team's own tests, with no server and no proxy.

use super::call::Earlier;
use crate::failure::{Error, ErrorKind, Failure};

#[derive(Default)]
pub(super) struct Rehearsal {
    pub runs_bodies_twice: bool,
    failures: Vec<(u32, Failure)>,
}

impl Rehearsal {
    /// The scripted failure of the attempt that follows `earlier`.
    #[inline]
    pub fn failure_at(&self, earlier: Earlier) -> Option<Error> {
        let (_, failure) = self
            .failures
            .iter()
            .find(|(attempt, _)| attempt.checked_sub(1) == Some(earlier.attempts))?;
        Some(Error::new(ErrorKind::Database, *failure, "a failure scripted with `fail_attempt`"))
    }
}

#[cfg(feature = "testing")]
impl<D: crate::service::Driver> super::DbBuilder<D> {
    /// For tests: runs the body of every transaction twice, and rolls the first run back. A body
    /// that sends mail or changes a shared value then does so twice, where a test can see it.
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> sqlx::Result<()> {
    /// let db = tower_db_retry::SqliteDb::builder().run_bodies_twice().connect("sqlite::memory:").await?;
    /// let mails_sent = std::cell::Cell::new(0);
    /// db.transaction(async |_| Ok::<_, sqlx::Error>(mails_sent.set(mails_sent.get() + 1))).await?;
    /// assert_eq!(mails_sent.get(), 2); // so this body is not safe to rerun
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
    /// ```
    pub fn run_bodies_twice(mut self) -> Self {
        self.rehearsal.runs_bodies_twice = true;
        self
    }

    /// For tests: attempt `number` of every call fails with `failure`. The first is 1. A statement
    /// fails before it is sent. A transaction fails after its body, and is rolled back. The rules
    /// then decide as if the failure were real.
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] {
    /// use tower_db_retry::{Code, SqliteDb};
    ///
    /// let deadlock = Code::postgres("40P01");
    /// let builder = SqliteDb::builder().fail_attempt(1, deadlock).fail_attempt(2, deadlock);
    /// # }
    /// ```
    pub fn fail_attempt(mut self, number: u32, failure: impl Into<Failure>) -> Self {
        self.rehearsal.failures.push((number, failure.into()));
        self
    }
}
