//! Decides which idle connections are lent as they are, pinged first, or closed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::attempt::after;
use crate::lock::lock;
use crate::service::{Connection, Driver};
use crate::telemetry::{PoolMetrics, Raised};

/// A connection that sat idle this long is pinged before it is lent.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
/// A server that stays read-only must not cost a whole pool of logins for each write.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Idle<D: Driver> {
    state: Mutex<State<D>>,
    /// Lent connections too.
    open: Arc<AtomicUsize>,
}

struct State<D: Driver> {
    /// Last in, first out keeps a few connections busy enough to need no ping.
    #[allow(clippy::vec_box, reason = "each moves to a lease and back, and is large")]
    connections: Vec<Box<Pooled<D>>>,
    /// Rises when a connection is lost. One that was last checked before that is pinged.
    losses: u64,
    /// Connections from before this are not lent again.
    evicted_at: Option<Instant>,
}

pub(super) struct Pooled<D: Driver> {
    pub connection: Connection<D>,
    /// Whether it was lent unchecked, and so may have died in the pool.
    pub may_be_stale: bool,
    made: Instant,
    expires: Option<Instant>,
    idle_since: Instant,
    losses_when_checked: u64,
    pub counted: Option<Counted>,
    pub counted_as_idle: Option<Raised>,
}

pub(super) struct Counted {
    open: Arc<AtomicUsize>,
    _gauge: Raised,
}

impl<D: Driver> Pooled<D> {
    pub fn borrowed(connection: Connection<D>) -> Box<Self> {
        let now = Instant::now();
        Box::new(Self {
            connection,
            may_be_stale: false,
            made: now,
            expires: None,
            idle_since: now,
            losses_when_checked: 0,
            counted: None,
            counted_as_idle: None,
        })
    }

    fn is_outdated(&self, now: Instant, evicted_at: Option<Instant>) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
            || evicted_at.is_some_and(|evicted| self.made <= evicted)
    }
}

impl<D: Driver> Idle<D> {
    pub fn adopt(
        &self,
        connection: Connection<D>,
        lifetime: Duration,
        metrics: &PoolMetrics,
    ) -> Box<Pooled<D>> {
        let mut pooled = Pooled::borrowed(connection);
        // Connections that were made together must not all end together.
        pooled.expires = after(lifetime - (lifetime / 10).mul_f64(fastrand::f64()));
        pooled.losses_when_checked = lock(&self.state).losses;
        self.open.fetch_add(1, Relaxed);
        pooled.counted =
            Some(Counted { open: self.open.clone(), _gauge: metrics.open_connection() });
        pooled
    }

    /// The newest connection, if it needs no check.
    pub fn take_trusted(&self) -> Option<Box<Pooled<D>>> {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        let State { connections, losses, evicted_at } = &mut *state;
        let mut pooled = connections.pop_if(|pooled| {
            !pooled.is_outdated(now, *evicted_at)
                && now - pooled.idle_since <= TRUSTED_IDLE
                && pooled.losses_when_checked == *losses
                && !D::is_closed(pooled.connection.driver_ref())
        })?;
        pooled.may_be_stale = true;
        Some(pooled)
    }

    pub async fn take_checked(&self, ping_limit: Duration) -> Option<Box<Pooled<D>>> {
        loop {
            if let Some(pooled) = self.take_trusted() {
                return Some(pooled);
            }
            let (mut pooled, losses, evicted_at) = {
                let mut state = lock(&self.state);
                (state.connections.pop()?, state.losses, state.evicted_at)
            };
            if pooled.is_outdated(Instant::now(), evicted_at) {
                continue;
            }
            (pooled.may_be_stale, pooled.losses_when_checked) = (false, losses);
            match timeout(ping_limit, D::ping(pooled.connection.driver())).await {
                Ok(Ok(())) => return Some(pooled),
                Ok(Err(_)) => self.suspect_all(),
                Err(_) => {
                    pooled.connection.suspect_host();
                    self.evict_idle();
                }
            }
        }
    }

    pub fn put_back(&self, mut pooled: Box<Pooled<D>>, max_connections: usize) {
        pooled.idle_since = Instant::now();
        // The upkeep's login can race with those of callers.
        if self.open() <= max_connections {
            lock(&self.state).connections.push(pooled);
        }
    }

    /// Those past their lifetime, and those unused for `idle_limit` while more than `keep` are open.
    pub fn take_expired(&self, idle_limit: Duration, keep: usize) -> Vec<Connection<D>> {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        let (evicted_at, mut spare) = (state.evicted_at, self.open().saturating_sub(keep));
        let expired = state.connections.extract_if(.., |pooled| {
            let is_expired = pooled.is_outdated(now, evicted_at)
                || (spare > 0 && now - pooled.idle_since >= idle_limit);
            spare = spare.saturating_sub(is_expired.into());
            is_expired
        });
        expired.map(|pooled| pooled.connection).collect()
    }

    pub fn take_all(&self) -> Vec<Connection<D>> {
        lock(&self.state).connections.drain(..).map(|pooled| pooled.connection).collect()
    }

    pub fn suspect_all(&self) {
        lock(&self.state).losses += 1;
    }

    /// Closes the idle connections. Those that are lent show for themselves whether they work.
    pub fn evict_idle(&self) {
        drop(self.take_all());
    }

    pub fn evict_all(&self) {
        lock(&self.state).evicted_at = Some(Instant::now());
    }

    pub fn evict_all_unless_recent(&self) {
        let evicted_at = &mut lock(&self.state).evicted_at;
        if evicted_at.is_none_or(|evicted| evicted.elapsed() >= EVICTION_INTERVAL) {
            *evicted_at = Some(Instant::now());
        }
    }

    pub fn len(&self) -> usize {
        lock(&self.state).connections.len()
    }

    pub fn open(&self) -> usize {
        self.open.load(Relaxed)
    }
}

impl<D: Driver> Default for Idle<D> {
    fn default() -> Self {
        let state = State { connections: Vec::new(), losses: 0, evicted_at: None };
        Self { state: Mutex::new(state), open: Arc::default() }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Relaxed);
    }
}
