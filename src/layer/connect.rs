use std::task::{Context, Poll};

use tower::Service;
use tower_layer::Layer;

use super::future::{ResponseFuture, Retrying, inner_accessors};
use crate::config::{Config, policy_options};
use crate::failure::Classify;
use crate::policy::ConnectPolicy;
use crate::rules::{ConnectRules, LiveSettings};
use crate::telemetry::LayerCall;

/// Retries the logins of a connector: any service from a target to a connection.
///
/// The login timeout ends the retries. To cut short a login that hangs, put a timeout inside.
///
/// ```
/// use std::time::Duration;
/// use tower::{ServiceBuilder, service_fn};
/// use tower_db_retry::ConnectRetryLayer;
///
/// let connector = ServiceBuilder::new()
///     .layer(ConnectRetryLayer::new("+4060".parse()?))
///     .timeout(Duration::from_secs(5))
///     .service(service_fn(tokio::net::TcpStream::connect::<&'static str>));
/// # Ok::<_, tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConnectRetryLayer {
    config: Config,
}

impl ConnectRetryLayer {
    /// Retries the errors in `rules`, at their count and pace.
    pub fn new(rules: ConnectRules) -> Self {
        Self { config: Config::fixed(rules) }
    }

    /// Retries by rules that can change. A call keeps those that it began with.
    pub fn live(settings: LiveSettings) -> Self {
        Self { config: Config::live(settings) }
    }

    policy_options!(limits, errors);

    fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }
}

impl Default for ConnectRetryLayer {
    /// The JDBC driver's defaults: its list of errors, and one retry, at once.
    fn default() -> Self {
        Self::new(ConnectRules::default())
    }
}

impl<S> Layer<S> for ConnectRetryLayer {
    type Service = ConnectRetry<S>;

    fn layer(&self, inner: S) -> ConnectRetry<S> {
        ConnectRetry { inner, policy: ConnectPolicy::from_config(self.config.clone()) }
    }
}

/// The service that [`ConnectRetryLayer`] makes.
#[derive(Clone, Debug)]
pub struct ConnectRetry<S> {
    pub(crate) inner: S,
    pub(crate) policy: ConnectPolicy,
}

impl<S> ConnectRetry<S> {
    inner_accessors!();
}

impl<S, R> Service<R> for ConnectRetry<S>
where
    S: Service<R> + Clone,
    S::Error: Classify,
    R: Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<ConnectPolicy, S, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, target: R) -> Self::Future {
        let policy = self.policy.for_call();
        let first = self.inner.call(target.clone());
        let retrying = Retrying::new(first, policy, self.inner.clone(), target);
        ResponseFuture { retrying, call: LayerCall::default() }
    }
}
