//! The properties that are ours: their names, and the values that each takes.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Settings;
use crate::rules::connect::Pace;
use crate::rules::error::Mistake;
use crate::rules::spelling::{fold, is_near_miss};
use crate::rules::{ConfigError, ConnectRules};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Property {
    RetryExec,
    RetryConn,
    ConnectRetryCount,
    ConnectRetryInterval,
    LoginTimeout,
    QueryTimeout,
}

impl Property {
    const ALL: [Self; 6] = [
        Self::RetryExec,
        Self::RetryConn,
        Self::ConnectRetryCount,
        Self::ConnectRetryInterval,
        Self::LoginTimeout,
        Self::QueryTimeout,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::RetryExec => "retryExec",
            Self::RetryConn => "retryConn",
            Self::ConnectRetryCount => "connectRetryCount",
            Self::ConnectRetryInterval => "connectRetryInterval",
            Self::LoginTimeout => "loginTimeout",
            Self::QueryTimeout => "queryTimeout",
        }
    }

    pub(super) fn holds_rules(self) -> bool {
        matches!(self, Self::RetryExec | Self::RetryConn)
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let name = fold(name);
        Self::ALL.into_iter().find(|property| property.name().eq_ignore_ascii_case(&name))
    }

    /// ADO.NET's own names for the timeouts. Elsewhere they belong to the driver, as
    /// PostgreSQL's `connect_timeout` does.
    pub(super) fn ado_net_synonym(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "connect timeout" | "connection timeout" | "timeout" => Some(Self::LoginTimeout),
            "command timeout" => Some(Self::QueryTimeout),
            _ => None,
        }
    }

    /// Like [`named`](Self::named), but refuses a near miss, which would leave retries off unnoticed.
    pub(super) fn recognize(name: &str) -> Result<Option<Self>, ConfigError> {
        if let Some(property) = Self::named(name) {
            return Ok(Some(property));
        }
        let folded = fold(name);
        let resembles = |property: &Self| {
            is_near_miss(&folded, property.name())
                || (property.holds_rules() && folded.starts_with(&property.name().to_lowercase()))
        };
        let Some(meant) = Self::ALL.into_iter().find(resembles) else { return Ok(None) };
        // With its `=` missing, a name runs on into text that is not ours to show.
        let is_name_part = |next: &char| next.is_alphanumeric() || "_-.".contains(*next);
        let typed: String = name
            .chars()
            .skip_while(|next| !is_name_part(next))
            .take_while(is_name_part)
            .take(30)
            .collect();
        let problem = format!("unknown property `{typed}`; did you mean `{}=`?", meant.name());
        Err(ConfigError::new(problem, None))
    }

    pub(super) fn set(self, settings: &mut Settings, value: &str) -> Result<(), ConfigError> {
        self.store(settings, value.trim()).map_err(|error| error.inside(self.name()))
    }

    fn store(self, settings: &mut Settings, value: &str) -> Result<(), ConfigError> {
        let number = |range, expected, jdbc_key| whole_number(value, range, expected, jdbc_key);
        let seconds = |number: u32| Duration::from_secs(number.into());
        let connect = &mut settings.connect_rules;
        match self {
            Self::RetryExec => settings.rules = value.parse()?,
            Self::RetryConn => connect.list = value.parse::<ConnectRules>()?.list,
            Self::ConnectRetryCount => {
                let expected = "a count from 0 to 255";
                connect.retries = number(0..=255, expected, "R_invalidConnectRetryCount")?;
            }
            Self::ConnectRetryInterval => {
                let expected = "whole seconds from 1 to 60";
                let interval = number(1..=60, expected, "R_invalidConnectRetryInterval")?;
                connect.pace = interval.map(seconds).map(Pace::Interval);
            }
            Self::LoginTimeout => {
                let expected = "whole seconds from 0 to 65535";
                let timeout = number(0..=65535, expected, "R_invalidTimeOut")?;
                connect.login_timeout = timeout.map(seconds).map(ConnectRules::zero_as_default);
            }
            Self::QueryTimeout => {
                let expected = "whole seconds, or 0 or -1 for no timeout";
                let timeout = number(-1..=i32::MAX, expected, "R_invalidQueryTimeout")?;
                settings.query_timeout = timeout.map(seconds);
            }
        }
        Ok(())
    }
}

/// `None` for a blank value. A negative number that the range allows comes out as zero.
fn whole_number(
    value: &str,
    range: RangeInclusive<i32>,
    expected: &'static str,
    jdbc_key: &'static str,
) -> Result<Option<u32>, ConfigError> {
    match value.parse() {
        Ok(number) if range.contains(&number) => Ok(Some(u32::try_from(number).unwrap_or(0))),
        _ if value.is_empty() => Ok(None),
        _ => Err(Mistake::new(value, expected, Some(jdbc_key)).within(value)),
    }
}
