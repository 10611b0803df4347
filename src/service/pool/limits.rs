use std::time::Duration;

use crate::failure::{Error, ErrorKind};
use crate::hosts::PoolSettings;

const LARGEST_POOL: usize = 65_536;

/// A pool's size, and how long each of its waits may last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub max_connections: usize,
    pub min_connections: usize,
    pub max_waiters: usize,
    pub lifetime: Duration,
    pub idle: Duration,
    pub acquire: Duration,
    pub reply: Duration,
    pub silence: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            max_connections: 16,
            min_connections: 0,
            max_waiters: 16_384,
            lifetime: seconds(30 * 60),
            idle: seconds(4 * 60),
            acquire: seconds(30),
            reply: seconds(30),
            silence: seconds(8),
        }
    }
}

impl Limits {
    pub fn validate(&self) -> Result<(), Error> {
        let message = if !(1..=LARGEST_POOL).contains(&self.max_connections) {
            format!("max_connections must be from 1 to {LARGEST_POOL}")
        } else if self.min_connections > self.max_connections {
            "min_connections must not be above max_connections".into()
        } else {
            return Ok(());
        };
        Err(Error::refused(ErrorKind::Config, message))
    }

    pub fn overridden_by(self, written: &PoolSettings) -> Self {
        Self {
            max_connections: written
                .max_connections
                .map_or(self.max_connections, |count| count as usize),
            acquire: written.acquire_timeout.unwrap_or(self.acquire),
            ..self
        }
    }

    pub(super) fn upkeep_interval(&self) -> Duration {
        let longest = Duration::from_secs(if self.min_connections > 0 { 1 } else { 15 });
        (self.idle.min(self.lifetime) / 4).clamp(Duration::from_millis(25), longest)
    }
}

/// The builder methods of a pool. The type provides `fn with_limits(self, impl FnOnce(&mut Limits)) -> Self`.
macro_rules! pool_options {
    () => {
        pool_options! {
            /// The most connections to hold. The default is 16. While a statement is slow or is
            /// being cancelled, one more is opened to ask the server about it.
            max_connections(connections: u32) => max_connections = connections as usize;
            /// How many connections to keep open, from the first login on. The default is none.
            min_connections(connections: u32) => min_connections = connections as usize;
            /// How many calls may wait beyond those that have a connection. More fail at once. The
            /// default is 16,384.
            max_waiters(calls: usize) => max_waiters = calls;
            /// The age at which a connection is closed, so that the pool follows DNS and frees the
            /// server's caches. Each goes up to a tenth earlier, at random. The default is 30 minutes.
            max_lifetime(age: std::time::Duration) => lifetime = age;
            /// How long a connection may sit unused before it is closed. The default is 4 minutes,
            /// so that a serverless database can sleep.
            idle_timeout(limit: std::time::Duration) => idle = limit;
            /// The limit on the answer to BEGIN, COMMIT and our other statements. The default is 30 s.
            reply_timeout(limit: std::time::Duration) => reply = limit;
            /// How soon a connection that has gone silent is given up. It does not limit a statement
            /// that the server is still at work on. The default is 8 s, and zero turns the check off.
            silence_timeout(limit: std::time::Duration) => silence = limit;
        }
    };
    ($($(#[$doc:meta])+ $name:ident($argument:ident: $kind:ty) => $field:ident = $value:expr;)+) => {$(
        $(#[$doc])+
        #[must_use = "this returns the changed value"]
        pub fn $name(self, $argument: $kind) -> Self {
            self.with_limits(|limits| limits.$field = $value)
        }
    )+};
}
pub(crate) use pool_options;
