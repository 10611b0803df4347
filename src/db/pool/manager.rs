//! Decides which pooled connections are lent as they are, pinged first, or replaced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout};

use crate::db::Driver;
use crate::{Error, telemetry};

/// A connection that sat idle this long is pinged before it is lent.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
/// A server that stays read-only must not cost a whole pool of logins for each write.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

/// Where new connections come from.
pub(super) trait Source<D: Driver>: Send + Sync {
    fn log_in(self: Arc<Self>) -> BoxFuture<'static, Result<D::Connection, Error>>;

    /// The limit on one login or ping.
    fn connect_limit(&self) -> Duration;
}

pub(super) struct Manager<D: Driver> {
    source: Arc<dyn Source<D>>,
    open: Arc<AtomicUsize>,
    lifetime: Duration,
    created: Instant,
    /// Rises when a connection is lost. One that was last checked before that is pinged.
    losses: AtomicU64,
    /// Connections made before this many microseconds after `created` are not lent again.
    evicted_before: AtomicU64,
}

pub(super) struct Pooled<D: Driver> {
    pub connection: D::Connection,
    pub just_checked: bool,
    made: Instant,
    idle_since: Instant,
    losses_when_checked: u64,
    _counted: Counted,
}

struct Counted(Arc<AtomicUsize>);

impl<D: Driver> Manager<D> {
    /// Keeps the number of open connections in `open`.
    pub fn new(source: Arc<dyn Source<D>>, open: Arc<AtomicUsize>, lifetime: Duration) -> Self {
        let (losses, evicted_before) = Default::default();
        Self { source, open, lifetime, created: Instant::now(), losses, evicted_before }
    }

    pub fn suspect_all(&self) {
        self.losses.fetch_add(1, Relaxed);
    }

    fn micros_at(&self, instant: Instant) -> u64 {
        u64::try_from((instant - self.created).as_micros()).unwrap_or(u64::MAX)
    }

    /// [`evict_all`](Self::evict_all), however recent the last time was.
    pub fn renew_all(&self) {
        self.evicted_before.fetch_max(self.micros_at(Instant::now()) + 1, Relaxed);
    }

    pub fn evict_all(&self) {
        let (now, interval) = (Instant::now(), EVICTION_INTERVAL.as_micros() as u64);
        let now = self.micros_at(now) + 1;
        let due = |last: u64| (last == 0 || now >= last + interval).then_some(now);
        self.evicted_before.fetch_update(Relaxed, Relaxed, due).ok();
    }
}

impl<D: Driver> managed::Manager for Manager<D> {
    type Type = Pooled<D>;
    type Error = Error;

    async fn create(&self) -> Result<Pooled<D>, Error> {
        let connection = self.source.clone().log_in().await?;
        let now = Instant::now();
        Ok(Pooled {
            connection,
            just_checked: true,
            made: now,
            idle_since: now,
            losses_when_checked: self.losses.load(Relaxed),
            _counted: Counted::new(self.open.clone()),
        })
    }

    async fn recycle(&self, pooled: &mut Pooled<D>, _: &Metrics) -> RecycleResult<Error> {
        let (now, losses) = (Instant::now(), self.losses.load(Relaxed));
        if now - pooled.made > self.lifetime
            || self.micros_at(pooled.made) < self.evicted_before.load(Relaxed)
        {
            return Err(RecycleError::message("outdated"));
        }
        if D::is_closed(&pooled.connection) {
            self.suspect_all();
            return Err(RecycleError::message("closed"));
        }
        pooled.just_checked =
            now - pooled.idle_since > TRUSTED_IDLE || pooled.losses_when_checked != losses;
        if !pooled.just_checked {
            return Ok(());
        }
        pooled.losses_when_checked = losses;
        match Box::pin(timeout(self.source.connect_limit(), D::ping(&mut pooled.connection))).await
        {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => {
                self.suspect_all();
                Err(RecycleError::Backend(error))
            }
            // The others would each take as long to find out.
            Err(_) => {
                self.evict_all();
                Err(RecycleError::message("silent"))
            }
        }
    }
}

impl<D: Driver> Pooled<D> {
    pub fn returned(&mut self) {
        self.idle_since = Instant::now();
    }
}

impl Counted {
    fn new(open: Arc<AtomicUsize>) -> Self {
        open.fetch_add(1, Relaxed);
        telemetry::gauge("db_retry_pool_connections", 1);
        Self(open)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
        telemetry::gauge("db_retry_pool_connections", -1);
    }
}
