//! The retry providers of Microsoft.Data.SqlClient, with its option names, ranges and jitter.
//!
//! A [`Provider`] converts into [`Rules`] for commands, and into [`ConnectRules`] for connections.
//!
//! ```
//! use std::time::Duration;
//! use tower_db_retry::sqlclient::{BASELINE_TRANSIENT_ERRORS, Provider, RetryOptions};
//! use tower_db_retry::{Code, ConnectRules, Rules};
//!
//! let mut options = RetryOptions::default();
//! options.number_of_tries = 5;
//! options.delta_time = Duration::from_secs(2);
//! options.max_time_interval = Duration::from_secs(30);
//! options.transient_errors = [BASELINE_TRANSIENT_ERRORS, &[12345]].concat();
//! let provider = Provider::exponential(options)?;
//!
//! let commands = Rules::from(provider.clone());
//! assert!(commands.find(&Code::mssql(12345).into(), None).is_some());
//! assert_eq!(ConnectRules::from(provider).retries(), 4);
//! # Ok::<(), tower_db_retry::ConfigError>(())
//! ```

use std::time::Duration;

use super::connect::ConnectList;
use crate::backoff::{Backoff, Curve, Growth};
use crate::rules::{ConfigError, ConnectRules, Rule, Rules};

/// The error numbers that a provider retries unless told otherwise.
pub const BASELINE_TRANSIENT_ERRORS: &[i32] = &[
    233, 997, 1204, 1205, 1222, 4060, 4221, 10060, 10928, 10929, 40143, 40197, 40501, 40540, 40613,
    42108, 42109, 49918, 49919, 49920,
];

const LONGEST_INTERVAL: Duration = Duration::from_secs(120);

/// SqlClient's `SqlRetryLogicOption`. Start from the default, and set the fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryOptions {
    /// All attempts, the first included: 1 to 60. The default is 1.
    pub number_of_tries: u32,
    /// The step of the schedule, up to 120 s. Each use draws from 80% to 120% of it.
    pub delta_time: Duration,
    /// The shortest wait, up to 120 s.
    pub min_time_interval: Duration,
    /// The longest wait, up to 120 s. Zero, the default, stands for 120 s.
    pub max_time_interval: Duration,
    /// The error numbers to retry. The default is [`BASELINE_TRANSIENT_ERRORS`].
    pub transient_errors: Vec<i32>,
}

impl Default for RetryOptions {
    fn default() -> Self {
        Self {
            number_of_tries: 1,
            delta_time: Duration::ZERO,
            min_time_interval: Duration::ZERO,
            max_time_interval: Duration::ZERO,
            transient_errors: BASELINE_TRANSIENT_ERRORS.to_vec(),
        }
    }
}

impl RetryOptions {
    fn cap(&self) -> Duration {
        if self.max_time_interval.is_zero() { LONGEST_INTERVAL } else { self.max_time_interval }
    }

    fn check(&self) -> Result<(), ConfigError> {
        let refuse = |name, problem| Err(ConfigError::new(problem, None).inside(name));
        let tries = self.number_of_tries;
        if !(1..=60).contains(&tries) {
            return refuse("number_of_tries", format!("expected 1 to 60, not {tries}"));
        }
        for (name, value, limit) in [
            ("delta_time", self.delta_time, LONGEST_INTERVAL),
            ("max_time_interval", self.max_time_interval, LONGEST_INTERVAL),
            ("min_time_interval", self.min_time_interval, self.cap()),
        ] {
            if value > limit {
                return refuse(name, format!("expected at most {limit:?}, not {value:?}"));
            }
        }
        Ok(())
    }
}

/// One of the providers that `SqlConfigurableRetryFactory` creates.
///
/// A constructor that takes options fails if one of them is out of its range.
#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    rule: Rule,
}

impl Provider {
    /// Waits about `delta_time` before every retry, whatever the minimum and the maximum.
    pub fn fixed(options: RetryOptions) -> Result<Self, ConfigError> {
        Self::new(Curve::Fixed, options)
    }

    /// Waits about `delta_time` longer before each retry than before the last.
    pub fn incremental(options: RetryOptions) -> Result<Self, ConfigError> {
        Self::new(Curve::Incremental, options)
    }

    /// Waits `min_time_interval` plus about 1, 3, 7, 15, ... times `delta_time`.
    pub fn exponential(options: RetryOptions) -> Result<Self, ConfigError> {
        Self::new(Curve::Exponential, options)
    }

    /// Makes one attempt.
    pub fn none() -> Self {
        Self { rule: Rule::new(0, Backoff::fixed(Duration::ZERO)) }
    }

    /// The provider's schedule, for use in a rule with other codes or reasons.
    pub fn backoff(&self) -> &Backoff {
        self.rule.backoff()
    }

    fn new(curve: Curve, options: RetryOptions) -> Result<Self, ConfigError> {
        options.check()?;
        let (min, cap) = match curve {
            Curve::Fixed => (Duration::ZERO, Duration::MAX),
            Curve::Incremental | Curve::Exponential => (options.min_time_interval, options.cap()),
        };
        let backoff =
            Backoff::new(Growth::Drawn { curve, delta: options.delta_time, min }).cap(cap);
        let rule = Rule::new(options.number_of_tries - 1, backoff);
        Ok(Self { rule: rule.on_numbers(options.transient_errors) })
    }
}

impl From<Provider> for Rules {
    fn from(Provider { rule }: Provider) -> Self {
        if rule.triggers.is_empty() { Self::none() } else { rule.into() }
    }
}

/// The provider's errors replace the built-in list.
impl From<Provider> for ConnectRules {
    fn from(Provider { rule }: Provider) -> Self {
        let list = ConnectList { triggers: rule.triggers.into(), keeps_built_in: false };
        Self { list: Some(list), ..Self::default() }.with_backoff(rule.retries, rule.backoff)
    }
}
