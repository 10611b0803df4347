//! The peer under contention: backon over sqlx's pool, and the settings that it may pick from.

use std::fmt;
use std::time::Duration;

use backon::ExponentialBuilder;
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use sqlx::pool::PoolOptions;
use tower_db_retry::{Classify, Reason};

use crate::database::Database;
use crate::tuning;

const WAITS: [(u64, u64); 6] = [(0, 0), (1, 1), (1, 5), (2, 20), (10, 100), (40, 1000)];
const WAITS_WITH_LOCK_TIMEOUT: [(u64, u64); 3] = [(0, 0), (2, 20), (40, 1000)];
const LOCK_TIMEOUTS: [u64; 3] = [2, 10, 50];

/// In milliseconds.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// The first and the longest. The wait doubles, with jitter, and backon never gives up.
    waits: (u64, u64),
    lock_timeout: Option<u64>,
}

impl Setting {
    pub fn candidates() -> Vec<Self> {
        let waits = tuning::fixed_backon().map_or(WAITS.to_vec(), |(waits, _)| vec![waits]);
        waits.into_iter().map(|waits| Self { waits, lock_timeout: None }).collect()
    }

    pub fn candidates_with_lock_timeout() -> Vec<Self> {
        if let Some((waits, lock_timeout)) = tuning::fixed_backon() {
            return vec![Self { waits, lock_timeout: lock_timeout.or(Some(10)) }];
        }
        let with =
            |limit| WAITS_WITH_LOCK_TIMEOUT.map(|waits| Self { waits, lock_timeout: Some(limit) });
        LOCK_TIMEOUTS.into_iter().flat_map(with).collect()
    }

    pub fn backoff(self) -> ExponentialBuilder {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(self.waits.0))
            .with_max_delay(Duration::from_millis(self.waits.1))
            .with_jitter()
            .without_max_times()
    }

    /// The timeout is set at login, so that it costs the peer no round trip.
    pub fn pool_options<DB: Database>(self) -> PoolOptions<DB> {
        let Some(limit) = self.lock_timeout else { return PoolOptions::new() };
        PoolOptions::new().after_connect(move |connection, _| {
            DB::send(DB::executor(connection), AssertSqlSafe(format!("set lock_timeout = {limit}")))
        })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "backon {},{}", self.waits.0, self.waits.1)?;
        self.lock_timeout.map_or(Ok(()), |limit| write!(f, ",{limit}"))
    }
}

pub fn is_conflict(error: &sqlx::Error) -> bool {
    let reason = error.classify().map(|failure| failure.reason);
    matches!(reason, Some(Reason::Serialization | Reason::Deadlock | Reason::LockTimeout))
}
