use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tower::retry::Policy;

use super::decide::{Facts, Offer};
use super::given_up::Since;
use super::session::Session;
use super::{Config, Pilot, Verdict, policy_options};
use crate::sql::Kind;
use crate::telemetry::Labels;
use crate::{Classify, ConnectRules, Effect, Failure, LiveSettings, Settings, Stop};

/// Decides which failed logins to try again. It implements tower's [`Policy`], for any target
/// type that is `Clone`. [`ConnectRetryLayer`](crate::ConnectRetryLayer) drives it.
///
/// ```
/// use tower::{ServiceBuilder, service_fn};
/// use tower_db_retry::ConnectPolicy;
///
/// let connector = ServiceBuilder::new()
///     .retry(ConnectPolicy::new("+4060".parse()?))
///     .service(service_fn(tokio::net::TcpStream::connect::<&'static str>));
/// # Ok::<_, tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConnectPolicy {
    config: Arc<Config>,
    session: Session,
    /// With no count or interval written, retry without a wait for this long. The service paces it.
    ride_out: Option<Duration>,
    attempt_began: Since,
}

impl ConnectPolicy {
    /// Retries the errors in `rules`, at their count and pace.
    pub fn new(rules: ConnectRules) -> Self {
        Self::from_config(Config::fixed(rules))
    }

    /// Retries by rules that can change. A call keeps those that it began with.
    pub fn live(settings: LiveSettings) -> Self {
        Self::from_config(Config::live(settings))
    }

    policy_options!(limits, errors);

    pub(crate) fn from_config(config: Config) -> Self {
        Self {
            config: Arc::new(config),
            session: Session::default(),
            ride_out: None,
            attempt_began: Since::default(),
        }
    }

    pub(crate) fn riding_out(self, limit: Duration) -> Self {
        Self { ride_out: Some(limit), ..self }
    }

    fn config_mut(&mut self) -> &mut Config {
        Arc::make_mut(&mut self.config)
    }

    /// The policy for one call, ready for its first attempt.
    pub(crate) fn for_call(&self) -> Self {
        let mut policy = Self { session: Session::start(&self.config), ..self.clone() };
        let rules = policy.rules();
        let limit = match self.ride_out.filter(|_| !rules.is_paced()) {
            Some(limit) => rules.written_login_timeout().or(Some(limit)),
            None => rules.login_timeout(),
        };
        if let Some(limit) = limit {
            policy.session.limit_time(limit);
        }
        policy
    }

    fn rules(&self) -> ConnectRules {
        self.session
            .settings(&self.config)
            .map(Settings::connect_rules)
            .cloned()
            .unwrap_or_default()
    }

    fn offer(&mut self, failure: Failure) -> Option<Offer> {
        let (rules, time_left) = (self.rules(), self.session.time_left());
        let history = self.session.history_mut();
        let retries_made = history.attempts;
        let (retries_allowed, wait) = if self.ride_out.is_some() && !rules.is_paced() {
            let is_away = failure.reason.is_transient_at_login();
            (rules.matches(&failure) || (is_away && rules.keeps_built_in())).then_some(())?;
            (u32::MAX, failure.server_wait())
        } else {
            rules.matches(&failure).then_some(())?;
            (rules.retries(), rules.wait(retries_made, history.last_wait, &mut history.rng))
        };
        Some(Offer { retries_made, retries_allowed, wait, time_left })
    }
}

impl Default for ConnectPolicy {
    /// The JDBC driver's defaults: its list of errors, and one retry, at once.
    fn default() -> Self {
        Self::new(ConnectRules::default())
    }
}

impl<R, E: Classify> Pilot<R, E> for ConnectPolicy {
    fn failed(&mut self, _: &mut R, error: &E, given_up_below: bool) -> Verdict {
        let failure = self.config.classify(error, given_up_below);
        let offer = failure.and_then(|failure| self.offer(failure));
        // Whatever the code, a failed login has sent no work.
        let failure = failure.map(|failure| failure.with_effect(Effect::NotSent));
        self.session.conclude(&self.config, &Facts::new(failure, Kind::Read), offer, Labels::LOGIN)
    }

    fn abandoned(&mut self, _: &R, stop: Stop) {
        self.session.abandoned(&self.config, stop, Labels::LOGIN);
    }
}

impl<R: Clone, T, E: Classify> Policy<R, T, E> for ConnectPolicy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, target: &mut R, result: &mut Result<T, E>) -> Option<Self::Future> {
        let given_up_below = self.attempt_began.another_gave_up(&self.config);
        let wait = self.failed(target, result.as_ref().err()?, given_up_below).retry?;
        Some(Box::pin(wait.elapse()))
    }

    fn clone_request(&mut self, target: &R) -> Option<R> {
        if self.session.history().is_none() {
            *self = self.for_call();
        }
        self.attempt_began = Since::now();
        Some(target.clone())
    }
}
