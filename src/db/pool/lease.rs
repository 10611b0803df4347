use std::time::Duration;

use deadpool::managed::Object;

use super::manager::Manager;
use crate::db::driver::TextRows;
use crate::db::{Driver, Operation};
use crate::{Dialect, Effect, Error, ErrorKind, Failure, Reason};

/// A connection from the user's pool.
pub(crate) trait Borrowed<D: Driver>: Send {
    fn get(&self) -> &D::Connection;

    fn get_mut(&mut self) -> &mut D::Connection;

    /// Keeps the session's state from the next borrower. Plain dropping returns it as it is.
    fn discard(self: Box<Self>, restore: &'static str);
}

pub(super) enum Slot<D: Driver> {
    Own(Object<Manager<D>>),
    Foreign(Box<dyn Borrowed<D>>),
    /// A connection that is not in a pool yet.
    New(D::Connection),
}

/// A lent connection. It goes back to the pool only if it is known to be clean, so a future
/// that is dropped at any point leaves nothing for the next borrower.
pub(crate) struct Lease<D: Driver> {
    slot: Option<Slot<D>>,
    pub reply_limit: Duration,
    /// A reply is outstanding, or the session is gone.
    pub broken: bool,
    pub in_transaction: bool,
    /// It works, but must not be lent again.
    pub retired: bool,
    /// Undoes, after the transaction, what beginning it set on the session.
    pub restore: &'static str,
}

impl<D: Driver> Lease<D> {
    pub(super) fn new(slot: Slot<D>, reply_limit: Duration) -> Self {
        Self {
            slot: Some(slot),
            reply_limit,
            broken: false,
            in_transaction: false,
            retired: false,
            restore: "",
        }
    }

    pub(super) fn into_new_connection(mut self) -> Option<D::Connection> {
        match self.slot.take()? {
            Slot::New(connection) => Some(connection),
            _ => None,
        }
    }

    /// Ends the lease early. It is broken from then on.
    pub fn give_back(&mut self) {
        let is_clean = !(self.broken || self.in_transaction || self.retired);
        self.broken = true;
        match self.slot.take() {
            Some(Slot::Own(mut pooled)) if is_clean => pooled.returned(),
            Some(Slot::Own(pooled)) => drop(Object::take(pooled)),
            Some(Slot::Foreign(borrowed)) if !is_clean => borrowed.discard(self.restore),
            _ => {}
        }
    }

    /// Whether it came from the pool unchecked, and so may have died there.
    pub fn may_be_stale(&self) -> bool {
        matches!(&self.slot, Some(Slot::Own(pooled)) if !pooled.just_checked)
    }

    /// Whether others use its pool, and may have left a transaction open on it.
    pub fn is_shared(&self) -> bool {
        matches!(self.slot, Some(Slot::Foreign(_)))
    }

    pub(super) fn connection_ref(&self) -> &D::Connection {
        match self.slot.as_ref().expect("nothing is sent on a broken lease") {
            Slot::Own(pooled) => &pooled.connection,
            Slot::Foreign(borrowed) => borrowed.get(),
            Slot::New(connection) => connection,
        }
    }

    pub(super) fn connection(&mut self) -> &mut D::Connection {
        match self.slot.as_mut().expect("nothing is sent on a broken lease") {
            Slot::Own(pooled) => &mut pooled.connection,
            Slot::Foreign(borrowed) => borrowed.get_mut(),
            Slot::New(connection) => connection,
        }
    }

    /// Sends one of our own statements.
    pub async fn batch(&mut self, sql: &str) -> Result<TextRows, Error> {
        self.broken = true;
        let result = within::<D, _>(Some(self.reply_limit), D::batch(self.connection(), sql)).await;
        self.answered(result)
    }

    /// Sends one of the user's.
    pub async fn run<O: Operation<D>>(
        &mut self,
        operation: &O,
        plain_read: bool,
        limit: Option<Duration>,
    ) -> Result<O::Output, Error> {
        // PostgreSQL's protocol cannot carry one, and sqlx's SQLite thread spins on it for ever.
        if matches!(D::DIALECT, Dialect::Postgres | Dialect::Sqlite)
            && operation.sql().contains('\0')
        {
            return Err(Error::refused(ErrorKind::Misuse, "the SQL holds a NUL character"));
        }
        self.broken = true;
        let result = within::<D, _>(limit, operation.run(self.connection(), plain_read)).await;
        self.answered(result)
    }

    fn answered<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        // On an open session, a driver cannot know that a failed write to the socket sent nothing.
        let result =
            result.map_err(|error| match (error.failure().reason, error.failure().effect) {
                (Reason::Connection, Effect::NotSent) => error.with_effect(Effect::Unknown),
                _ => error,
            });
        let failure = result.as_ref().err().map(Error::failure);
        self.broken = failure.is_some_and(|failure| failure.effect == Effect::Unknown);
        self.retired |= failure.is_some_and(|failure| failure.reason.is_outage());
        result
    }
}

impl<D: Driver> Drop for Lease<D> {
    fn drop(&mut self) {
        self.give_back();
    }
}

async fn within<D: Driver, T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(limit) = limit else { return work.await };
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let failure = Failure::client_timeout(D::DIALECT);
        Err(Error::new(
            ErrorKind::Database,
            failure,
            format!("no answer from the server in {limit:?}"),
        ))
    })
}
