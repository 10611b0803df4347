//! Lends connections, from our own logins or from the user's pool.

mod idle;
mod lease;
mod limits;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep, timeout};

use idle::{Idle, Pooled};
pub(crate) use lease::Lease;
use lease::Slot;
pub(crate) use limits::{Limits, pool_options};

use super::connection::Fitness;
use super::{Availability, Borrowed, BreakerLayer, Connection, Driver, Hooks, Host, Queue};
use crate::engine::{self, Engine};
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::telemetry::PoolMetrics;

/// A snapshot of a [`Db`](crate::Db) or a [`DbService`](crate::DbService), for a health route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Whether the server takes logins and answers.
    pub availability: Availability,
    /// Calls that are running or waiting.
    pub calls: usize,
    /// Transactions that have lost a conflict, and wait for their turn to run again.
    pub queued: usize,
    /// Open connections.
    pub connections: usize,
    /// Open connections that are not lent out.
    pub idle_connections: usize,
}

/// Where the pool's own connections come from.
pub(crate) trait Logins<D: Driver>: Send + Sync {
    fn log_in(&self, request: LoginRequest) -> BoxFuture<'static, Result<Connection<D>, Error>>;

    /// How long a written schedule of logins may take.
    fn time_needed(&self) -> Duration {
        Duration::ZERO
    }

    fn ping_limit(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn breaker(&self) -> Option<&BreakerLayer> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) struct LoginRequest {
    pub waits_for_server: bool,
    pub has_connections: bool,
}

impl LoginRequest {
    /// When the server is full, waiting for one of our connections beats waiting for a new one.
    pub fn should_share(self, failure: Failure) -> bool {
        self.has_connections
            && failure.reason == Reason::Throttled
            && failure.server_wait().is_zero()
    }
}

/// A pool that the user already has.
pub(crate) trait ForeignPool<D: Driver>: Send + Sync {
    fn acquire(&self) -> BoxFuture<'_, Result<Box<dyn Borrowed<D>>, Error>>;

    /// Whether `error` is its wait for a connection running out.
    fn is_timeout(&self, error: &Error) -> bool;

    /// Open and idle connections.
    fn size(&self) -> (usize, usize);

    /// How to log in beside the pool, to ask about its sessions.
    fn options(&self) -> Box<dyn Fn() -> D::Options + Send + Sync>;
}

pub(crate) enum Source<D: Driver> {
    Own(Arc<dyn Logins<D>>),
    Foreign { pool: Box<dyn ForeignPool<D>>, host: Arc<Host<D>>, engine: OnceLock<Arc<dyn Engine>> },
}

impl<D: Driver> Source<D> {
    pub fn foreign(pool: Box<dyn ForeignPool<D>>) -> Self {
        // The pool's options can be replaced, as when its password changes.
        let (current, mut hooks) = (pool.options(), Hooks::default());
        let first = Arc::new(current());
        hooks.before_connect = Some(Arc::new(move |_| Box::pin(std::future::ready(Ok(current())))));
        Self::Foreign { pool, host: Host::new(first, hooks), engine: OnceLock::new() }
    }
}

pub(crate) struct Pool<D: Driver> {
    source: Source<D>,
    pub limits: Limits,
    pub metrics: Arc<PoolMetrics>,
    /// One place for each connection that is lent, being made, or being stopped.
    slots: Queue,
    idle: Idle<D>,
    /// The last login failed, or a connection has gone silent since.
    is_failing: AtomicBool,
    is_closed: AtomicBool,
    has_upkeep: AtomicBool,
}

impl<D: Driver> Pool<D> {
    pub fn new(source: Source<D>, limits: Limits, name: Option<Arc<str>>) -> Arc<Self> {
        let metrics = PoolMetrics::new(D::DIALECT, name);
        if let Source::Foreign { host, .. } = &source {
            metrics.locate(|| Host::endpoint(std::slice::from_ref(host), None));
        }
        let slots = Queue::new(if let Source::Own(_) = source {
            limits.max_connections
        } else {
            usize::MAX
        });
        let (is_failing, is_closed, has_upkeep) = Default::default();
        Arc::new(Self {
            source,
            limits,
            metrics,
            slots,
            idle: Idle::default(),
            is_failing,
            is_closed,
            has_upkeep,
        })
    }

    /// No failure here has sent any work.
    pub async fn acquire(self: &Arc<Self>, waits_for_server: bool) -> Result<Lease<D>, Error> {
        let mut slot = Slot::try_take(self);
        // Most calls find a connection at once, and need no timer.
        if let Some(pooled) = slot.as_ref().and_then(|_| self.idle.take_trusted()) {
            self.metrics.lent_at_once();
            return Ok(Lease::new(slot.take().expect("seen above"), pooled));
        }
        let wait = Box::pin(self.acquire_slowly(slot, waits_for_server));
        self.metrics.wait_for_connection(wait).await.map_err(|error| {
            let is_away = error.failure().reason != Reason::Other;
            let error = if is_away { error.with_kind(ErrorKind::Unavailable) } else { error };
            error.with_effect(Effect::NotSent)
        })
    }

    /// On a connection that another user of the pool left in a transaction, a write would say `Ok`
    /// and never commit.
    pub async fn acquire_in_autocommit(
        self: &Arc<Self>,
        waits_for_server: bool,
    ) -> Result<Lease<D>, Error> {
        let mut tries_left = None;
        while tries_left != Some(0) {
            let mut lease = self.acquire(waits_for_server).await?;
            if !lease.is_borrowed() || Box::pin(lease.check_borrowed()).await {
                return Ok(lease);
            }
            lease.retire();
            tries_left = Some(tries_left.map_or(self.stats().connections, |left| left - 1));
        }
        let message = "the pool's connections are not in autocommit; turn it on in the pool's `after_connect`";
        Err(Error::refused(ErrorKind::Config, message))
    }

    async fn acquire_slowly(
        self: &Arc<Self>,
        slot: Option<Slot<D>>,
        waits_for_server: bool,
    ) -> Result<Lease<D>, Error> {
        let logins = match &self.source {
            Source::Own(logins) => logins,
            Source::Foreign { pool, host, engine: known } => {
                let found = known.get();
                let engine = found.cloned().unwrap_or_else(|| engine::assumed(D::DIALECT));
                let borrowed = pool.acquire().await.inspect_err(|error| {
                    if pool.is_timeout(error) {
                        self.metrics.timed_out();
                    }
                });
                let connection = Connection::borrowed(borrowed?, host.clone(), engine);
                let slot = slot.expect("the user's pool has no limit of ours");
                let mut lease = Lease::new(slot, Pooled::borrowed(connection));
                self.is_failing.store(false, Relaxed);
                if found.is_none() {
                    lease.identify().await?;
                    known.get_or_init(|| lease.engine());
                }
                return Ok(lease);
            }
        };
        self.limits.validate()?;
        if slot.is_none() && self.slots.waiting() >= self.limits.max_waiters {
            return Err(Error::unavailable("too many calls are waiting for the database"));
        }
        let limit = self.limits.acquire.max(logins.time_needed());
        let lent = timeout(limit, self.lend(logins.as_ref(), slot, waits_for_server)).await;
        lent.unwrap_or_else(|_| {
            self.metrics.timed_out();
            Err(self.late("no pooled connection came free in time"))
        })
    }

    async fn lend(
        self: &Arc<Self>,
        logins: &dyn Logins<D>,
        mut slot: Option<Slot<D>>,
        waits_for_server: bool,
    ) -> Result<Lease<D>, Error> {
        const SHARE_PAUSE: Duration = Duration::from_millis(10);
        let (began, mut next_login) = (Instant::now(), Instant::now());
        loop {
            let slot = match slot.take() {
                Some(slot) => slot,
                None => self.wait_for_slot(began, waits_for_server).await?,
            };
            if self.is_closed.load(Relaxed) {
                return Err(Error::unavailable("the Db is closed"));
            }
            if let Some(pooled) = self.idle.take_checked(logins.ping_limit()).await {
                return Ok(Lease::new(slot, pooled));
            }
            let request = LoginRequest { waits_for_server, has_connections: self.idle.open() > 0 };
            if request.has_connections && Instant::now() < next_login {
                sleep(SHARE_PAUSE).await;
                continue;
            }
            match self.log_in(logins, request).await {
                Ok(pooled) => return Ok(Lease::new(slot, pooled)),
                Err(error) if request.should_share(error.failure()) => {
                    next_login = Instant::now() + SHARE_PAUSE * 10
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// During an outage the slots are held by calls that wait for the server.
    async fn wait_for_slot(
        self: &Arc<Self>,
        began: Instant,
        waits_for_server: bool,
    ) -> Result<Slot<D>, Error> {
        let mut slot = std::pin::pin!(Slot::take(self, began));
        if waits_for_server {
            return Ok(slot.await);
        }
        loop {
            if let Ok(slot) = timeout(Duration::from_millis(100), slot.as_mut()).await {
                return Ok(slot);
            }
            if let Some(cause) =
                self.outage().filter(|cause| cause.failure().reason != Reason::Throttled)
            {
                return Err(cause);
            }
        }
    }

    async fn log_in(
        self: &Arc<Self>,
        logins: &dyn Logins<D>,
        request: LoginRequest,
    ) -> Result<Box<Pooled<D>>, Error> {
        let result = self.observed_login(logins, request).await;
        let is_away = |error: &Error| error.failure().reason.is_transient_at_login();
        self.is_failing.store(result.as_ref().is_err_and(is_away), Relaxed);
        let pooled = self.idle.adopt(result?, self.limits.lifetime, &self.metrics);
        if !self.has_upkeep.swap(true, Relaxed) {
            tokio::spawn(Self::keep_up(Arc::downgrade(self)));
        }
        Ok(pooled)
    }

    fn observed_login(
        &self,
        logins: &dyn Logins<D>,
        request: LoginRequest,
    ) -> impl Future<Output = Result<Connection<D>, Error>> {
        self.metrics.log_in(logins.log_in(request), |made: Option<&Connection<D>>| {
            // For a connector that ran in another task.
            made.inspect(|connection| self.metrics.locate(|| connection.endpoint()));
            self.metrics.show_limits(self.limits.min_connections, self.limits.max_connections);
        })
    }

    /// Closes connections that are too old or not needed, and opens up to `min_connections`.
    async fn keep_up(pool: std::sync::Weak<Self>) {
        while let Some(pool) = pool.upgrade().filter(|pool| !pool.is_closed.load(Relaxed)) {
            let (Source::Own(logins), limits) = (&pool.source, pool.limits) else { return };
            say_goodbye(
                pool.idle.take_expired(limits.idle, limits.min_connections),
                logins.ping_limit(),
            )
            .await;
            while pool.idle.open() < limits.min_connections.min(limits.max_connections)
                && let Some(slot) = Slot::try_take(&pool)
            {
                let request = LoginRequest { waits_for_server: false, has_connections: true };
                let Ok(pooled) = Box::pin(pool.observed_login(logins.as_ref(), request)).await
                else {
                    break;
                };
                drop(Lease::new(slot, pool.idle.adopt(pooled, limits.lifetime, &pool.metrics)));
            }
            drop(pool);
            sleep(limits.upkeep_interval()).await;
        }
    }

    /// What one connection's end says of the others.
    fn learn_from(&self, fitness: Fitness) {
        match fitness {
            Fitness::Fit | Fitness::Retired => {}
            Fitness::Lost => self.idle.suspect_all(),
            Fitness::Outdated => self.idle.evict_all_unless_recent(),
            Fitness::Silent => {
                self.is_failing.store(true, Relaxed);
                self.idle.evict_idle();
            }
        }
    }

    /// For after a change of schema, which leaves prepared statements out of date.
    pub fn renew_connections(&self) {
        self.idle.evict_all();
    }

    fn breaker(&self) -> Option<&BreakerLayer> {
        if let Source::Own(logins) = &self.source { logins.breaker() } else { None }
    }

    /// Why logins fail, if they do.
    fn outage(&self) -> Option<Error> {
        self.breaker()?.cause().map(Error::into_final)
    }

    /// The error for a wait that ran out: the outage, if there is one.
    pub fn late(&self, message: &'static str) -> Error {
        self.outage().unwrap_or_else(|| Error::unavailable(message))
    }

    /// The error for an attempt that a layer or the deadline ended before it had a connection.
    pub fn cut_short(&self, error: Error) -> Error {
        match error.observed().past_deadline {
            true => self.late("the deadline passed while the call waited its turn"),
            false => error.with_effect(Effect::NotSent),
        }
    }

    pub fn stats(&self) -> Stats {
        let (connections, idle_connections) = match &self.source {
            Source::Own(_) => (self.idle.open(), self.idle.len()),
            Source::Foreign { pool, .. } => pool.size(),
        };
        let availability = match self.breaker().map_or(Availability::Up, BreakerLayer::availability)
        {
            Availability::Up if self.is_failing.load(Relaxed) => Availability::Waiting,
            availability => availability,
        };
        let calls = self.slots.inside() + self.slots.waiting();
        Stats { availability, calls, queued: 0, connections, idle_connections }
    }

    /// The user's pool is theirs to close.
    pub async fn close(&self) {
        if let Source::Own(logins) = &self.source {
            self.is_closed.store(true, Relaxed);
            self.metrics.closed();
            say_goodbye(self.idle.take_all(), logins.ping_limit()).await;
        }
    }
}

async fn say_goodbye<D: Driver>(connections: Vec<Connection<D>>, limit: Duration) {
    timeout(limit, join_all(connections.into_iter().map(Connection::close))).await.ok();
}
