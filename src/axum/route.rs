use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{HeaderMap, Request};
use tower::{BoxError, Service};
use tower_layer::Layer;

use crate::attempt::{self, Attempt, AttemptService};
use crate::config::{Config, policy_options};
use crate::context::{self, Route};
use crate::rules::{LiveSettings, Rules};

/// Configures the database calls that a route makes. It never reruns a handler.
///
/// It governs every [`Db`](crate::Db), [`RetryLayer`](crate::RetryLayer) and
/// [`DbService`](crate::DbService) that the handler calls, through a buffer too. The extracted `Db`,
/// and a [`Statement`](crate::Statement) made in the handler, carry it into a spawned task. Where layers nest, the innermost setting wins, and every
/// `authorized_sql` predicate applies. The default changes nothing, and only watches the
/// request's writes for the response's `outcome`.
///
/// ```
/// use axum::{Router, routing::{get, post}};
/// use tower_db_retry::RouteRetryLayer;
///
/// # async fn create() {} async fn report() {}
/// let app: Router = Router::new()
///     .route("/orders", post(create).layer(RouteRetryLayer::new("default;deadlock,serialization:8,5ms*2".parse()?)))
///     .route("/report", get(report).layer(RouteRetryLayer::disabled()))
///     .layer(RouteRetryLayer::default());
/// # Ok::<_, tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct RouteRetryLayer {
    config: Option<Arc<Config>>,
}

impl RouteRetryLayer {
    /// Retries by `rules`, or by the built-in rules if they are empty. Start them with `default`
    /// to keep the built-in retries of outages.
    pub fn new(rules: Rules) -> Self {
        Self { config: Some(Arc::new(Config::fixed(rules))) }
    }

    /// Retries by rules that can change.
    pub fn live(settings: LiveSettings) -> Self {
        Self { config: Some(Arc::new(Config::live(settings))) }
    }

    /// Each statement and transaction gets one attempt. A lost COMMIT is still settled.
    pub fn disabled() -> Self {
        Self::new(Rules::none())
    }

    policy_options!(statements, limits, query_timeout);

    /// Passes each attempt that this route makes on a `Db` or a `DbService` through `layer`, such
    /// as a timeout. The first layer added is the outermost. A rate limit is not `Clone`, so give it
    /// in one `ServiceBuilder` under a buffer; the route's requests then share it.
    #[must_use = "this returns the changed value"]
    pub fn attempt_layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<AttemptService>,
        L::Service: Service<Attempt, Response = (), Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        self.config_mut().layers.push(attempt::service(layer));
        self
    }

    fn config_mut(&mut self) -> &mut Config {
        Arc::make_mut(self.config.get_or_insert_default())
    }
}

impl<S> Layer<S> for RouteRetryLayer {
    type Service = RouteRetry<S>;

    fn layer(&self, inner: S) -> RouteRetry<S> {
        RouteRetry { inner, config: self.config.clone() }
    }
}

/// The service that [`RouteRetryLayer`] makes.
#[derive(Clone, Debug)]
pub struct RouteRetry<S> {
    inner: S,
    config: Option<Arc<Config>>,
}

impl<S, B> Service<Request<B>> for RouteRetry<S>
where
    S: Service<Request<B>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let mut route: Route = request
            .extensions_mut()
            .remove::<Arc<Route>>()
            .map(Arc::unwrap_or_clone)
            .unwrap_or_default();
        route.request_id = route.request_id.or_else(|| request_id(request.headers()));
        route.config = match (&self.config, route.config) {
            (Some(inner), Some(outer)) => Some(Arc::new(inner.inside(&outer))),
            (inner, outer) => inner.clone().or(outer),
        };
        let route = Arc::new(route);
        request.extensions_mut().insert(route.clone());
        Box::pin(context::in_route(route, self.inner.call(request)))
    }
}

pub(super) fn request_id(headers: &HeaderMap) -> Option<Arc<str>> {
    const LONGEST: usize = 128;
    headers.get("x-request-id")?.to_str().ok().filter(|id| id.len() <= LONGEST).map(Arc::from)
}
