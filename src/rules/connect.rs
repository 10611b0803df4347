use std::sync::Arc;
use std::time::Duration;

use super::ConfigError;
use super::trigger::Trigger;
use crate::backoff::Backoff;
use crate::dialect::Dialect;
use crate::failure::Failure;

const JDBC_TRANSIENT_ERRORS: [i32; 20] = [
    64, 233, 4060, 4221, 10053, 10054, 10928, 10929, 40020, 40143, 40166, 40197, 40501, 40540,
    40613, 42108, 42109, 49918, 49919, 49920,
];
const DEFAULT_RETRIES: u32 = 1;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Which failures to connect are retried, and at what pace: the JDBC driver's `retryConn`,
/// `connectRetryCount`, `connectRetryInterval` and `loginTimeout`.
///
/// The text form holds the list alone. With `+` it adds to the built-in list, and without
/// it replaces that list.
///
/// ```
/// use std::time::Duration;
/// use tower_db_retry::{Code, ConnectRules};
///
/// let rules = "+50000".parse::<ConnectRules>()?
///     .with_retry_count(3)
///     .with_retry_interval(Duration::from_secs(5))?;
/// assert!(rules.matches(&Code::mssql(50000).into()));
/// assert!(rules.matches(&Code::mssql(40613).into()));
/// assert!(!rules.matches(&Code::mssql(18456).into()));
/// # Ok::<(), tower_db_retry::ConfigError>(())
/// ```
// `None` is a property that was not set, which another source may still fill.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConnectRules {
    pub(super) list: Option<ConnectList>,
    pub(super) retries: Option<u32>,
    pub(super) pace: Option<Pace>,
    pub(super) login_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ConnectList {
    pub(super) triggers: Arc<[Trigger]>,
    pub(super) keeps_built_in: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Pace {
    /// The first retry at once, and the others this far apart.
    Interval(Duration),
    Backoff(Backoff),
}

impl ConnectRules {
    /// Sets `connectRetryCount`, the number of attempts after the first. The default is 1.
    #[must_use]
    pub fn with_retry_count(mut self, count: u8) -> Self {
        self.retries = Some(count.into());
        self
    }

    /// Sets `connectRetryInterval`, the wait before every retry but the first. The default is 10 s.
    ///
    /// # Errors
    ///
    /// If it is not from 1 to 60 seconds. [`with_backoff`](Self::with_backoff) has no such limits.
    pub fn with_retry_interval(mut self, interval: Duration) -> Result<Self, ConfigError> {
        if !(Duration::from_secs(1)..=Duration::from_secs(60)).contains(&interval) {
            let problem = format!("expected an interval from 1 to 60 seconds, not {interval:?}");
            return Err(ConfigError::new(problem, Some("R_invalidConnectRetryInterval")));
        }
        self.pace = Some(Pace::Interval(interval));
        Ok(self)
    }

    /// Sets `loginTimeout`, the limit on all attempts and waits together. Zero stands for
    /// the default of 30 s, as it does in JDBC.
    #[must_use]
    pub fn with_login_timeout(mut self, timeout: Duration) -> Self {
        self.login_timeout = Some(Self::zero_as_default(timeout));
        self
    }

    /// Paces retries by a schedule, in place of the count and the interval. The whole schedule
    /// runs unless a login timeout is set as well.
    #[must_use]
    pub fn with_backoff(mut self, retries: u32, backoff: Backoff) -> Self {
        self.retries = Some(retries);
        self.pace = Some(Pace::Backoff(backoff));
        self
    }

    /// Whether this failure to connect is one to retry.
    ///
    /// For a SQL Server code, the built-in list is the JDBC driver's. For any other failure it
    /// is the reasons `connection`, `failover`, `throttled` and `timeout`.
    pub fn matches(&self, failure: &Failure) -> bool {
        let mut written = self.list.iter().flat_map(|list| list.triggers.iter());
        written.any(|trigger| trigger.matches(failure))
            || (self.keeps_built_in() && is_built_in(failure))
    }

    /// How many attempts may follow the first.
    pub fn retries(&self) -> u32 {
        self.retries.unwrap_or(DEFAULT_RETRIES)
    }

    /// The limit on all attempts and waits together. It is 30 s unless set, except that a
    /// [backoff](Self::with_backoff) or a SqlClient provider has none unless set.
    pub fn login_timeout(&self) -> Option<Duration> {
        match self.pace {
            Some(Pace::Backoff(_)) => self.login_timeout,
            _ => self.login_timeout.or(Some(DEFAULT_LOGIN_TIMEOUT)),
        }
    }

    /// The waits before each of the [`retries`](Self::retries), whatever the login timeout.
    /// The same seed gives the same jitter.
    ///
    /// ```
    /// let rules = tower_db_retry::ConnectRules::default().with_retry_count(3);
    /// assert!(rules.waits(0).map(|wait| wait.as_secs()).eq([0, 10, 10]));
    /// ```
    pub fn waits(&self, seed: u64) -> impl Iterator<Item = Duration> {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..self.retries()).scan(Duration::ZERO, move |wait, retry| {
            *wait = self.wait(retry, *wait, &mut rng);
            Some(*wait)
        })
    }

    /// The wait before retry number `retry`, counted from 0.
    pub(crate) fn wait(&self, retry: u32, previous: Duration, rng: &mut fastrand::Rng) -> Duration {
        match &self.pace {
            Some(Pace::Backoff(backoff)) => backoff.wait(retry, previous, rng),
            _ if retry == 0 => Duration::ZERO,
            Some(Pace::Interval(interval)) => *interval,
            None => DEFAULT_INTERVAL,
        }
    }

    /// Whether the user set a count, an interval, a backoff or a provider.
    pub(crate) fn is_paced(&self) -> bool {
        self.retries.is_some() || self.pace.is_some()
    }

    pub(crate) fn written_login_timeout(&self) -> Option<Duration> {
        self.login_timeout
    }

    pub(crate) fn keeps_built_in(&self) -> bool {
        self.list.as_ref().is_none_or(|list| list.keeps_built_in)
    }

    pub(super) fn zero_as_default(login_timeout: Duration) -> Duration {
        if login_timeout.is_zero() { DEFAULT_LOGIN_TIMEOUT } else { login_timeout }
    }

    pub(super) fn or(self, fallback: Self) -> Self {
        Self {
            list: self.list.or(fallback.list),
            retries: self.retries.or(fallback.retries),
            pace: self.pace.or(fallback.pace),
            login_timeout: self.login_timeout.or(fallback.login_timeout),
        }
    }
}

fn is_built_in(failure: &Failure) -> bool {
    match failure.code.filter(|code| code.dialect() == Dialect::MsSql) {
        Some(code) => code.number().is_some_and(|number| JDBC_TRANSIENT_ERRORS.contains(&number)),
        None => failure.reason.is_transient_at_login(),
    }
}
