//! One call's span and timer, from its first attempt until it ends or is dropped.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use super::TARGET;
use super::events::{self, Labels};
use super::operation::Operation;
use super::pool::PoolMetrics;
use super::series::Stopwatch;
use crate::context;
use crate::dialect::Dialect;
use crate::failure::{Code, Failure, Outcome, Reason};
use crate::request::Request;

/// A macro, because tracing needs a constant level.
macro_rules! call_span {
    ($level:expr, $dialect:expr, $operation:expr, $endpoint:expr) => {{
        let (operation, endpoint): (Option<&str>, Option<&super::endpoint::Endpoint>) =
            ($operation, $endpoint);
        tracing::span!(
            target: TARGET,
            $level,
            "db.call",
            otel.name = span_name($dialect, operation, endpoint.and_then(|at| at.target())),
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = $dialect.system_name(),
            db.operation.name = operation,
            db.namespace = endpoint.and_then(|at| at.database.as_deref()),
            server.address = endpoint.and_then(|at| at.address.as_deref()),
            // tracing-opentelemetry makes text of an unsigned number.
            server.port = endpoint.and_then(|at| at.port).map(i64::from),
            db.client.connection.pool.name = Empty,
            db.response.status_code = Empty,
            "error.type" = Empty,
        )
    }};
}

fn span_name(dialect: Dialect, operation: Option<&str>, target: Option<&str>) -> String {
    match (operation, target) {
        (Some(operation), Some(target)) => format!("{operation} {target}"),
        _ => operation.or(target).unwrap_or(dialect.system_name()).to_owned(),
    }
}

/// Owns one call's span and timer, and reports the call if it is dropped.
pub(crate) struct Observer {
    span: Span,
    dialect: Dialect,
    operation: Operation,
    transaction_id: Option<u64>,
    /// A retry layer may be over anything, so its call has none until a `DbService` is reached.
    on_pool: OnceLock<OnPool>,
    span_has_endpoint: bool,
    is_in_doubt: AtomicBool,
    has_ended: AtomicBool,
}

struct OnPool {
    pool: Arc<PoolMetrics>,
    request_id: Option<Arc<str>>,
    began: Stopwatch,
}

impl Observer {
    /// For what is no call, and must leave no trace.
    pub fn none(dialect: Dialect) -> Self {
        let observer = Self::new(Span::none(), dialect, Operation::OTHER);
        observer.has_ended.store(true, Relaxed);
        observer
    }

    /// `sql` is `None` for a transaction.
    pub fn start(
        pool: &Arc<PoolMetrics>,
        dialect: Dialect,
        sql: Option<&str>,
        request_id: Option<Arc<str>>,
        transaction_id: Option<u64>,
    ) -> Self {
        let may_trace = LevelFilter::current() >= Level::INFO;
        let operation = match sql {
            None => Operation::TRANSACTION,
            Some(sql) if may_trace || cfg!(feature = "metrics") => Operation::of(sql, dialect),
            Some(_) => Operation::OTHER,
        };
        let (mut observer, endpoint) =
            (Self::new(Span::none(), dialect, operation), pool.endpoint());
        if may_trace {
            observer.span = call_span!(Level::INFO, dialect, Some(operation.name()), endpoint);
            observer.span.record(super::POOL_NAME, endpoint.map(|_| &**pool.name()));
        }
        (observer.transaction_id, observer.span_has_endpoint) =
            (transaction_id, endpoint.is_some());
        observer.join(pool, request_id);
        observer
    }

    /// For one attempt at a `DbService`. If a retry layer is polling it as part of `call`, the layer
    /// keeps the observer for the later attempts. If not, the service must finish it, and gets `true`.
    pub fn of_attempt(
        pool: &Arc<PoolMetrics>,
        dialect: Dialect,
        sql: &str,
        request_id: Option<Arc<str>>,
        call: u64,
    ) -> (Arc<Self>, bool) {
        let start = || Arc::new(Self::start(pool, dialect, Some(sql), request_id.clone(), None));
        let of_layer = context::with_layer_call(|layer| {
            (call != 0 && layer.id == call)
                .then(|| layer.observer.get_or_insert_with(start).clone())
        });
        match of_layer.filter(|observer| observer.join(pool, request_id.clone())) {
            Some(observer) => (observer, false),
            None => (start(), true),
        }
    }

    fn new(span: Span, dialect: Dialect, operation: Operation) -> Self {
        Self {
            span,
            dialect,
            operation,
            transaction_id: None,
            on_pool: OnceLock::new(),
            span_has_endpoint: false,
            is_in_doubt: false.into(),
            has_ended: false.into(),
        }
    }

    /// False if the call is another pool's, as when a retry goes to a fallback.
    fn join(&self, pool: &Arc<PoolMetrics>, request_id: Option<Arc<str>>) -> bool {
        let start = || OnPool { pool: pool.clone(), request_id, began: Stopwatch::start() };
        Arc::ptr_eq(&self.on_pool.get_or_init(start).pool, pool)
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn labels(&self) -> Labels<'_> {
        let request_id = self.on_pool.get().and_then(|on| on.request_id.as_deref());
        Labels {
            request_id,
            transaction_id: self.transaction_id,
            ..Labels::new(Some(self.dialect))
        }
    }

    /// What would be true if the call were dropped now.
    pub fn outcome(&self) -> Outcome {
        if self.is_in_doubt.load(Relaxed) { Outcome::Unknown } else { Outcome::NotApplied }
    }

    pub fn set_outcome(&self, outcome: Outcome) {
        self.is_in_doubt.store(outcome == Outcome::Unknown, Relaxed);
    }

    /// The caller is about to be told.
    pub fn finish(&self, failure: Option<Failure>) {
        self.end(failure.map(|failure| (failure.reason.name(), failure.code)));
    }

    fn end(&self, error: Option<(&'static str, Option<Code>)>) {
        if self.has_ended.swap(true, Relaxed) {
            return;
        }
        if let Some(OnPool { pool, began, .. }) = self.on_pool.get() {
            pool.call_ended(self.operation, began, error);
            if !self.span_has_endpoint && !self.span.is_disabled() {
                self.add_endpoint(pool);
            }
        }
        if let Some((kind, code)) = error {
            self.span.record("otel.status_code", "ERROR").record("error.type", kind);
            self.span.record("db.response.status_code", code.map(display));
        }
    }

    fn add_endpoint(&self, pool: &PoolMetrics) {
        self.span.record(super::POOL_NAME, &**pool.name());
        let Some(endpoint) = pool.endpoint() else { return };
        let name = span_name(self.dialect, Some(self.operation.name()), endpoint.target());
        self.span
            .record("otel.name", name)
            .record("db.namespace", endpoint.database.as_deref())
            .record("server.address", endpoint.address.as_deref())
            .record("server.port", endpoint.port.map(i64::from));
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if *self.has_ended.get_mut() {
            return;
        }
        if let (Outcome::Unknown, Some(on)) = (self.outcome(), self.on_pool.get()) {
            self.span.in_scope(|| on.pool.labelling(|| events::dropped_in_doubt(self.labels())));
        }
        self.end(Some((if std::thread::panicking() { "panic" } else { "cancelled" }, None)));
    }
}

/// A retry layer's hold on its call's observer.
///
/// The layer must not allocate, and cannot see what it is over. So it lends this to the task while
/// it polls, and a `DbService` below puts an observer in it.
#[derive(Default)]
pub(crate) struct LayerCall {
    /// The envelope's, or zero.
    id: u64,
    observer: Option<Arc<Observer>>,
}

impl LayerCall {
    /// The layer's own span is at debug level, so that a success under a usual subscriber
    /// allocates nothing.
    #[inline]
    pub fn start(request: &impl Request) -> Self {
        #[cold]
        fn if_traced(dialect: Dialect, sql: Option<&str>) -> Option<Arc<Observer>> {
            let operation = sql.map(|sql| Operation::of(sql, dialect));
            let span = call_span!(Level::DEBUG, dialect, operation.map(Operation::name), None);
            let operation = operation.unwrap_or(Operation::OTHER);
            (!span.is_disabled()).then(|| Arc::new(Observer::new(span, dialect, operation)))
        }
        let may_trace = LevelFilter::current() >= Level::DEBUG;
        Self {
            id: request.envelope().map_or(0, |envelope| envelope.call.get()),
            observer: may_trace.then(|| if_traced(request.dialect(), request.sql())).flatten(),
        }
    }

    #[inline]
    pub fn poll<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let _entered = self.observer.as_ref().map(|observer| observer.span().entered());
        if self.id == 0 || !cfg!(feature = "db") {
            return poll();
        }
        context::in_layer_call(self, poll)
    }

    /// Whether both are layers of one stack. Then the outer one keeps the observer.
    #[inline]
    pub fn is_same_call(&self, other: &Self) -> bool {
        self.id == other.id
    }

    pub fn pool(&self) -> Option<Arc<PoolMetrics>> {
        Some(self.observer.as_ref()?.on_pool.get()?.pool.clone())
    }

    /// A failure that could not be classified is `Err(None)`.
    #[inline]
    pub fn finish(&mut self, result: impl FnOnce() -> Result<(), Option<Failure>>) {
        let Some(observer) = self.observer.take() else { return };
        match result() {
            Err(None) => observer.end(Some((Reason::Other.name(), None))),
            result => observer.finish(result.err().flatten()),
        }
    }
}
