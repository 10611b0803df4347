//! The spans, events and metrics of calls. Nothing here is given SQL text to keep, a value or a
//! driver's message.

mod endpoint;
mod events;
mod observer;
mod operation;
mod pool;
#[cfg_attr(not(feature = "metrics"), path = "no_series.rs")]
mod series;

pub(crate) use events::{Labels, attempt, budget, retry, stop};
pub(crate) use observer::LayerCall;
pub(crate) use pool::PoolMetrics;
#[cfg(feature = "db")]
pub(crate) use {
    endpoint::Endpoint,
    events::{breaker, commit_check},
    observer::Observer,
    pool::{InUse, QueueKind},
    series::Raised,
};

const TARGET: &str = "tower_db_retry";
const POOL_NAME: &str = "db.client.connection.pool.name";
