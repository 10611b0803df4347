use std::task::{Context, Poll};

use tower::Service;
use tower_layer::Layer;

use super::future::{ResponseFuture, Retrying, inner_accessors};
use crate::config::{Config, policy_options};
use crate::failure::Classify;
use crate::policy::RetryPolicy;
use crate::request::Request;
use crate::rules::{LiveSettings, Rules};
use crate::telemetry::LayerCall;

/// Retries the statements sent to any tower service, when that is safe.
///
/// The service must be `Clone` (put a `buffer` over one that is not), its request a
/// [`Request`], and its error [`Classify`]. The error type passes through.
///
/// ```
/// use std::time::Duration;
/// use tower::{ServiceBuilder, ServiceExt, service_fn};
/// use tower_db_retry::{Dialect, Failure, RetryLayer, Statement};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// # let database = service_fn(|_: Statement| async { Ok::<_, Failure>(1) });
/// let service = ServiceBuilder::new()
///     .timeout(Duration::from_secs(30))
///     .layer(
///         RetryLayer::new("1205,1222:3,2*2:select,update".parse()?)
///             .authorized_sql(|sql| !sql.contains("audit_log")),
///     )
///     .buffer(64)
///     .rate_limit(500, Duration::from_secs(1))
///     .service(database);
///
/// service.oneshot(Statement::new(Dialect::MsSql, "update stock set n = n - 1")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RetryLayer {
    config: Config,
}

impl RetryLayer {
    /// Retries by `rules`, or by the built-in rules if they are empty.
    pub fn new(rules: Rules) -> Self {
        Self { config: Config::fixed(rules).with_default_budget() }
    }

    /// Retries by rules that can change. A call keeps those that it began with.
    pub fn live(settings: LiveSettings) -> Self {
        Self { config: Config::live(settings).with_default_budget() }
    }

    policy_options!(statements, limits, errors, status);

    fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }
}

impl Default for RetryLayer {
    /// The built-in rules.
    fn default() -> Self {
        Self::new(Rules::default())
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = Retry<S>;

    fn layer(&self, inner: S) -> Retry<S> {
        Retry { inner, policy: RetryPolicy::from_config(self.config.clone()) }
    }
}

/// The service that [`RetryLayer`] makes. While any clone has a transaction open, none retries.
#[derive(Clone, Debug)]
pub struct Retry<S> {
    inner: S,
    policy: RetryPolicy,
}

impl<S> Retry<S> {
    inner_accessors!();
}

impl<S, R> Service<R> for Retry<S>
where
    S: Service<R> + Clone,
    S::Error: Classify,
    R: Request,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<RetryPolicy, S, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: R) -> Self::Future {
        let policy = self.policy.for_call(&mut request);
        let call = LayerCall::start(&request);
        let first = self.inner.call(request.clone());
        ResponseFuture { retrying: Retrying::new(first, policy, self.inner.clone(), request), call }
    }
}
