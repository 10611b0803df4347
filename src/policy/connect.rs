use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tower::retry::Policy;

use super::call::CallState;
use super::decide::{Facts, RuleMatch};
use super::{RetryHooks, Verdict};
use crate::backoff::Backoff;
use crate::config::{Config, policy_options};
use crate::context;
use crate::failure::{Classify, Effect, Failure, Stop};
use crate::rules::{ConnectRules, LiveSettings, Settings};
use crate::sql::Kind;
use crate::telemetry::Labels;

/// What one login does when it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoginPlan {
    /// One more try, at once.
    FailFast,
    /// The count and the pace of the rules, to the letter.
    Schedule,
    /// Keeps trying for this long. The breaker paces the logins of all callers together.
    WaitForServer(Duration),
}

impl LoginPlan {
    /// `patience` is how long the caller would wait for an absent server, if at all.
    pub fn choose(rules: &ConnectRules, patience: Option<Duration>) -> Self {
        match patience {
            _ if rules.is_paced() => Self::Schedule,
            Some(limit) => Self::WaitForServer(rules.written_login_timeout().unwrap_or(limit)),
            None => Self::FailFast,
        }
    }
}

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
    plan: LoginPlan,
    state: CallState,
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
        Self { config: Arc::new(config), plan: LoginPlan::Schedule, state: CallState::default() }
    }

    pub(crate) fn with_plan(self, plan: LoginPlan) -> Self {
        Self { plan, ..self }
    }

    fn config_mut(&mut self) -> &mut Config {
        Arc::make_mut(&mut self.config)
    }

    /// The policy for one call, ready for its first attempt.
    pub(crate) fn for_call(&self) -> Self {
        let mut policy = Self { state: CallState::start(&self.config), ..self.clone() };
        let limit = match self.plan {
            LoginPlan::WaitForServer(limit) => Some(limit),
            LoginPlan::FailFast | LoginPlan::Schedule => policy.rules().login_timeout(),
        };
        if let Some(limit) = limit {
            policy.state.limit_time(limit);
        }
        policy
    }

    fn rules(&self) -> ConnectRules {
        self.state.settings(&self.config).map(Settings::connect_rules).cloned().unwrap_or_default()
    }

    fn match_rule(&mut self, failure: Failure) -> Option<RuleMatch> {
        /// More could lock the account.
        const RETRIES_OF_A_PASSWORD: u32 = 2;
        const PACE: Backoff =
            Backoff::exponential(Duration::from_millis(100), 2.0).cap(Duration::from_secs(2));

        let (rules, time_left) = (self.rules(), self.state.time_left());
        let history = self.state.history_mut();
        let (retries_made, is_away) = (history.attempts, failure.reason.is_transient_at_login());
        let is_waiting = matches!(self.plan, LoginPlan::WaitForServer(_));
        (rules.matches(&failure) || (is_waiting && is_away && rules.keeps_built_in()))
            .then_some(())?;
        let (previous, rng) = (history.last_wait, &mut history.rng);
        let (retries_allowed, wait) = if !is_waiting {
            (rules.retries(), rules.wait(retries_made, previous, rng))
        } else if is_away {
            (u32::MAX, failure.server_wait())
        } else {
            // The server answered, so the breaker does not pace this.
            let most = if may_be_a_password(failure) { RETRIES_OF_A_PASSWORD } else { u32::MAX };
            (most, PACE.wait(retries_made, previous, rng))
        };
        let keeps_breaking_connections = false;
        Some(RuleMatch {
            retries_made,
            retries_allowed,
            keeps_breaking_connections,
            wait,
            time_left,
        })
    }
}

/// PgBouncer has one code for every refusal, so any of them may be of a password.
fn may_be_a_password(failure: Failure) -> bool {
    failure.is_refused_password() || failure.has_sqlstate("08P01")
}

impl Default for ConnectPolicy {
    /// The JDBC driver's defaults: its list of errors, and one retry, at once.
    fn default() -> Self {
        Self::new(ConnectRules::default())
    }
}

impl<R, E: Classify> RetryHooks<R, E> for ConnectPolicy {
    fn failed(&mut self, _: &mut R, error: &E, given_up_below: bool) -> Verdict {
        let failure = self.config.classify(error, given_up_below);
        let rule = failure.and_then(|failure| self.match_rule(failure));
        // Whatever the code, a failed login has sent no work.
        let failure = failure.map(|failure| failure.with_effect(Effect::NotSent));
        self.state.conclude(&self.config, &Facts::new(failure, Kind::Read), rule, Labels::LOGIN)
    }

    fn abandoned(&mut self, _: &R, stop: Stop) {
        self.state.abandoned(stop, Labels::LOGIN);
    }

    fn gave_up(&mut self, _: &R, error: &mut E) {
        if self.state.binds_outer_layers() {
            context::give_up();
            error.mark_given_up();
        }
    }
}

impl<R: Clone, T, E: Classify> Policy<R, T, E> for ConnectPolicy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, target: &mut R, result: &mut Result<T, E>) -> Option<Self::Future> {
        let error = result.as_mut().err()?;
        let Some(wait) = self.failed(target, error, false).retry else {
            self.gave_up(target, error);
            return None;
        };
        Some(Box::pin(wait.elapse()))
    }

    fn clone_request(&mut self, target: &R) -> Option<R> {
        if !self.state.has_failed() {
            *self = self.for_call();
        }
        Some(target.clone())
    }
}
