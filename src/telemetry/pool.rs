//! One pool's name, and the metrics that carry it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};

use super::POOL_NAME;
use super::endpoint::Endpoint;
use super::operation::Operation;
use super::series::{Raised, Series, Stopwatch, Timer, describe_seconds};
use crate::context;
use crate::dialect::Dialect;
use crate::failure::Code;
use crate::lock::lock;

const DURATION: &str = "db.client.operation.duration";
const CREATE_TIME: &str = "db.client.connection.create_time";
const WAIT_TIME: &str = "db.client.connection.wait_time";
const USE_TIME: &str = "db.client.connection.use_time";
const QUEUE_TIME: &str = "db_retry_queue_wait_seconds";

pub(crate) struct PoolMetrics {
    dialect: Dialect,
    given_name: Option<Arc<str>>,
    /// A `DbService` cannot see through its connector's layers, and learns this at its first login.
    located: OnceLock<Named>,
    unlocated: OnceLock<Named>,
    /// The gauges of its size, from its first use until it closes.
    limits: Mutex<Option<Vec<Raised>>>,
}

/// The series that calls use are made once, so that a call allocates nothing for them.
struct Named {
    name: Arc<str>,
    endpoint: Endpoint,
    in_flight: Series,
    idle: Series,
    used: Series,
    pending: Series,
    wait_time: Series,
    use_time: Series,
    successes: [OnceLock<Series>; Operation::COUNT],
}

/// What a call can wait in before it asks for a connection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueueKind {
    CallSite,
    Key,
    Session,
}

/// Counts and times a lent connection.
pub(crate) struct InUse {
    _count: Raised,
    _timer: Timer,
}

impl PoolMetrics {
    pub fn new(dialect: Dialect, given_name: Option<Arc<str>>) -> Arc<Self> {
        let (located, unlocated, limits) = Default::default();
        Arc::new(Self { dialect, given_name, located, unlocated, limits })
    }

    pub fn given_name(&self) -> Option<Arc<str>> {
        self.given_name.clone()
    }

    /// The first answer stands.
    pub fn locate(&self, endpoint: impl FnOnce() -> Endpoint) {
        self.located.get_or_init(|| self.name_after(endpoint()));
    }

    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        self.located.get().map(|named| &named.endpoint)
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.named().name
    }

    fn named(&self) -> &Named {
        let unlocated = || self.unlocated.get_or_init(|| self.name_after(Endpoint::default()));
        self.located.get().unwrap_or_else(unlocated)
    }

    fn name_after(&self, endpoint: Endpoint) -> Named {
        describe_seconds(DURATION, "A call, with its waits and retries");
        describe_seconds(CREATE_TIME, "A login that succeeded, with its retries");
        describe_seconds(WAIT_TIME, "A wait for a pooled connection");
        describe_seconds(USE_TIME, "From lending a connection to its return");
        describe_seconds(QUEUE_TIME, "A wait behind other calls");
        let name = self.given_name().or_else(|| endpoint.pool_name().map(Arc::from));
        let name = name.unwrap_or_else(|| self.dialect.system_name().into());
        let pool = (POOL_NAME, Some(&*name));
        let count = |state| {
            let state = ("db.client.connection.state", Some(state));
            Series::new("db.client.connection.count", &[pool, state])
        };
        Named {
            in_flight: Series::new("db_retry_calls_in_flight", &[pool]),
            idle: count("idle"),
            used: count("used"),
            pending: Series::new("db.client.connection.pending_requests", &[pool]),
            wait_time: Series::new(WAIT_TIME, &[pool]),
            use_time: Series::new(USE_TIME, &[pool]),
            successes: Default::default(),
            endpoint,
            name,
        }
    }

    fn series(&self, name: &'static str) -> Series {
        Series::new(name, &[(POOL_NAME, Some(self.name()))])
    }

    /// Gives this pool's name to the events and counters of `work`.
    pub fn labelling<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        context::for_pool(self, work)
    }

    pub fn call_in_flight(&self) -> Raised {
        self.named().in_flight.raise(1)
    }

    pub fn open_connection(&self) -> Raised {
        self.series("db_retry_pool_connections").raise(1)
    }

    pub fn idle_connection(&self) -> Raised {
        self.named().idle.raise(1)
    }

    pub fn used_connection(&self) -> InUse {
        let named = self.named();
        InUse { _count: named.used.raise(1), _timer: named.use_time.time() }
    }

    /// Not done when the pool is made, since a `DbService` makes one for each builder method.
    pub fn show_limits(&self, min: usize, max: usize) {
        if self.endpoint().is_none() {
            return;
        }
        lock(&self.limits).get_or_insert_with(|| {
            // An alert on a counter's rise misses the event that creates the counter.
            self.series("db.client.connection.timeouts").count(0);
            vec![
                self.series("db.client.connection.max").raise(max),
                self.series("db.client.connection.idle.max").raise(max),
                self.series("db.client.connection.idle.min").raise(min),
            ]
        });
    }

    pub fn closed(&self) {
        *lock(&self.limits) = Some(Vec::new());
    }

    pub fn timed_out(&self) {
        self.series("db.client.connection.timeouts").count(1);
    }

    pub fn lent_at_once(&self) {
        self.named().wait_time.record_zero();
    }

    /// Times `wait` however it ends.
    pub async fn wait_for_connection<F: Future>(&self, wait: F) -> F::Output {
        struct Timed<'a>(&'a PoolMetrics, Stopwatch);

        impl Drop for Timed<'_> {
            fn drop(&mut self) {
                self.0.named().wait_time.record(&self.1);
            }
        }

        let _timed = Timed(self, Stopwatch::start());
        while_pending(wait, || self.named().pending.raise(1)).await
    }

    /// Times `wait` however it ends, unless it is over at once.
    pub async fn wait_in<F: Future>(&self, kind: QueueKind, wait: F) -> F::Output {
        let queue = match kind {
            QueueKind::CallSite => "call_site",
            QueueKind::Key => "key",
            QueueKind::Session => "session",
        };
        while_pending(wait, || {
            let labels = [(POOL_NAME, Some(&**self.name())), ("queue", Some(queue))];
            let queued = || self.series("db_retry_gate_queued").raise(1);
            (Series::new(QUEUE_TIME, &labels).time(), (kind == QueueKind::CallSite).then(queued))
        })
        .await
    }

    /// Runs `login` under this pool's name, and times it if it succeeds. `polled` runs after each
    /// poll, by when a connector has said where it connects to.
    pub async fn log_in<C, E>(
        self: &Arc<Self>,
        login: impl Future<Output = Result<C, E>>,
        polled: impl Fn(Option<&C>),
    ) -> Result<C, E> {
        let (mut login, began) = (pin!(login), Stopwatch::start());
        let connection = poll_fn(|cx| {
            let poll = self.labelling(|| login.as_mut().poll(cx));
            polled(if let std::task::Poll::Ready(Ok(made)) = &poll { Some(made) } else { None });
            poll
        })
        .await?;
        self.series(CREATE_TIME).record(&began);
        Ok(connection)
    }

    /// `error` is the call's `error.type`, and the server's code.
    pub(super) fn call_ended(
        &self,
        operation: Operation,
        began: &Stopwatch,
        error: Option<(&'static str, Option<Code>)>,
    ) {
        let Named { name, endpoint, successes, .. } = self.named();
        let series = || {
            let port = endpoint.port.map(|port| port.to_string());
            let code = error.and_then(|(_, code)| code).map(|code| code.to_string());
            Series::new(
                DURATION,
                &[
                    (POOL_NAME, Some(name)),
                    ("db.system.name", Some(self.dialect.system_name())),
                    ("db.operation.name", Some(operation.name())),
                    ("db.namespace", endpoint.database.as_deref()),
                    ("server.address", endpoint.address.as_deref()),
                    ("server.port", port.as_deref()),
                    ("error.type", error.map(|(kind, _)| kind)),
                    ("db.response.status_code", code.as_deref()),
                ],
            )
        };
        match error {
            None => successes[operation.index()].get_or_init(series).record(began),
            Some(_) => series().record(began),
        }
    }
}

/// Holds a guard from the moment that `work` first has to wait.
async fn while_pending<F: Future, G>(work: F, guard: impl Fn() -> G) -> F::Output {
    let (mut work, mut held) = (pin!(work), None);
    poll_fn(|cx| {
        let poll = work.as_mut().poll(cx);
        if poll.is_pending() {
            held.get_or_insert_with(&guard);
        }
        poll
    })
    .await
}
