//! The stack that a `Db` logs in through: the connect retry layer, the breaker and the connector.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tower::ServiceExt;
use tower_layer::Layer;

use crate::failure::Error;
use crate::layer::ConnectRetry;
use crate::policy::{ConnectPolicy, LoginPlan};
use crate::rules::{ConnectRules, LiveSettings};
use crate::service::{BreakerLayer, Connection, Connector, Driver, LoginRequest, Logins};

pub(super) struct DbLogins<D: Driver> {
    connector: Connector<D>,
    breaker: BreakerLayer,
    settings: LiveSettings,
    outage_timeout: Duration,
}

impl<D: Driver> DbLogins<D> {
    pub fn new(connector: Connector<D>, settings: LiveSettings, outage_timeout: Duration) -> Self {
        Self { connector, breaker: BreakerLayer::new(outage_timeout), settings, outage_timeout }
    }

    fn connector(&self, rules: &ConnectRules) -> Connector<D> {
        let mut connector = self.connector.clone();
        connector.connect_timeout = connector.connect_timeout.or(rules.written_login_timeout());
        connector
    }
}

impl<D: Driver> Logins<D> for DbLogins<D> {
    fn log_in(&self, request: LoginRequest) -> BoxFuture<'static, Result<Connection<D>, Error>> {
        let settings = self.settings.current();
        let rules = settings.connect_rules();
        let plan =
            LoginPlan::choose(rules, request.waits_for_server.then_some(self.outage_timeout));
        let inner = self.breaker.with_plan(plan).layer(self.connector(rules)).map_err(
            move |error: Error| {
                if request.should_share(error.failure()) { error.into_final() } else { error }
            },
        );
        let policy = ConnectPolicy::live(self.settings.clone()).with_plan(plan);
        // The statement's rules must not multiply the logins.
        ConnectRetry { inner, policy }.oneshot(()).map_err(Error::into_final).boxed()
    }

    fn time_needed(&self) -> Duration {
        let settings = self.settings.current();
        let rules = settings.connect_rules();
        // Twice one draw of the waits leaves room for their jitter.
        let waits = || {
            rules
                .waits(0)
                .take(256)
                .fold(Duration::ZERO, Duration::saturating_add)
                .saturating_mul(2)
        };
        let logins = match rules.is_paced() {
            true => Some(rules.login_timeout().unwrap_or_else(waits)),
            false => rules.written_login_timeout(),
        };
        logins.map_or(Duration::ZERO, |logins| logins.saturating_add(self.ping_limit()))
    }

    fn ping_limit(&self) -> Duration {
        self.connector(self.settings.current().connect_rules()).time_limit()
    }

    fn breaker(&self) -> Option<&BreakerLayer> {
        Some(&self.breaker)
    }
}
