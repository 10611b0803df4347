//! Lends connections, from our own pool or from the user's.

mod breaker;
mod connector;
mod lease;
mod manager;
mod own;
mod raw;

use std::time::Duration;

use futures::future::BoxFuture;

pub use breaker::Availability;
pub(crate) use connector::AfterConnect;
#[cfg(feature = "sqlx")]
pub(crate) use lease::Borrowed;
pub(crate) use lease::Lease;
pub(crate) use own::OwnPool;
pub use raw::RawConnection;

use super::Driver;
use crate::{Effect, Error, ErrorKind, Failure, Reason};

/// How long each of our waits may last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub max_connections: usize,
    pub max_waiters: usize,
    pub lifetime: Duration,
    pub connect: Option<Duration>,
    pub acquire: Duration,
    pub outage: Duration,
    pub reply: Duration,
    pub commit_check: Duration,
}

/// A pool that the user already has.
pub(crate) trait ForeignPool<D: Driver>: Send + Sync {
    fn acquire(&self) -> BoxFuture<'_, Result<Box<dyn lease::Borrowed<D>>, Error>>;

    /// Open and idle connections.
    fn size(&self) -> (usize, usize);
}

pub(crate) enum Pool<D: Driver> {
    Own(OwnPool<D>),
    Foreign(Box<dyn ForeignPool<D>>),
}

impl<D: Driver> Pool<D> {
    pub async fn acquire(&self, limits: &Limits) -> Result<Lease<D>, Error> {
        let slot = match self {
            Self::Own(pool) => {
                pool.acquire().await.map(lease::Slot::Own).map_err(Error::into_final)
            }
            Self::Foreign(pool) => pool.acquire().await.map(lease::Slot::Foreign),
        };
        let slot = slot.map_err(|error| {
            let is_away = error.failure().reason != Reason::Other;
            let error = if is_away { error.with_kind(ErrorKind::Unavailable) } else { error };
            error.with_effect(Effect::NotSent)
        })?;
        Ok(Lease::new(slot, limits.reply))
    }

    /// What one connection's failure says of the others.
    pub fn learn_from(&self, failure: Failure) {
        if let Self::Own(pool) = self {
            match (failure.reason, failure.effect) {
                (_, Effect::NotSent) => {}
                // The server still answers, but has changed its role or its schema.
                (Reason::Failover | Reason::Connection, Effect::Undone) => pool.evict_all(),
                (_, Effect::Unknown) => pool.suspect_all(),
                _ => {}
            }
        }
    }

    pub fn size(&self) -> (usize, usize) {
        match self {
            Self::Own(pool) => pool.size(),
            Self::Foreign(pool) => pool.size(),
        }
    }

    /// Why logins fail, if they do.
    pub fn outage(&self) -> Option<Error> {
        match self {
            Self::Own(pool) => pool.outage(),
            Self::Foreign(_) => None,
        }
    }

    pub fn availability(&self) -> Availability {
        match self {
            Self::Own(pool) => pool.availability(),
            Self::Foreign(_) => Availability::Up,
        }
    }

    /// The user's pool is theirs to close.
    pub async fn close(&self) {
        if let Self::Own(pool) = self {
            pool.close().await;
        }
    }
}

/// A wait of ours ended before any work was sent.
pub(crate) fn unavailable(message: &'static str) -> Error {
    Error::new(ErrorKind::Unavailable, Failure::new(Reason::Throttled, Effect::NotSent), message)
        .into_final()
}
