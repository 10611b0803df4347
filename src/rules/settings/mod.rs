//! Settings, and the places that they come from.

mod connection_string;
mod file;
mod keywords;
mod live;
mod property;
mod watcher;

use std::path::Path;
use std::time::Duration;

pub use live::LiveSettings;
use property::Property;

use super::error::check_size;
use super::{ConfigError, ConnectRules, Rules};

/// The retry properties of a connection string or a file: `retryExec`, `retryConn`,
/// `connectRetryCount`, `connectRetryInterval`, `loginTimeout` and `queryTimeout`.
///
/// It keeps nothing else of its source, so it is safe to log.
///
/// ```
/// use tower_db_retry::Settings;
///
/// let url = "jdbc:sqlserver://server;password=secret;retryExec={1205:3,2*2};connectRetryCount=5";
/// let settings = Settings::from_connection_string(url)?
///     .or(Settings::from_file("mssql-jdbc.properties")?)?;
/// assert_eq!(settings.rules().to_string(), "1205:3,2s*2");
/// assert_eq!(settings.connect_rules().retries(), 5);
/// # Ok::<(), tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    rules: Rules,
    connect_rules: ConnectRules,
    /// Zero is a timeout that was turned off, which still hides a fallback's.
    query_timeout: Option<Duration>,
}

impl Settings {
    /// Reads a JDBC URL, an ADO.NET string, or the query of a URL such as `postgres://...`
    /// or `sqlite:...`.
    ///
    /// # Errors
    ///
    /// If the string is malformed, or as for [`from_pairs`](Self::from_pairs).
    pub fn from_connection_string(text: &str) -> Result<Self, ConfigError> {
        Self::split_connection_string(text).map(|(settings, _)| settings)
    }

    /// Reads names and values. Names ignore case, and those of other properties are skipped.
    /// A repeated name keeps its last value, and a blank value is not set.
    ///
    /// ```
    /// let pairs = [("user", "app"), ("retryExec", "1205:3"), ("queryTimeout", "10")];
    /// let settings = tower_db_retry::Settings::from_pairs(pairs)?;
    /// assert_eq!(settings.query_timeout(), Some(std::time::Duration::from_secs(10)));
    /// # Ok::<(), tower_db_retry::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a value is invalid, a name is a near miss such as `retryExec2`, or a rule can wait
    /// longer than `queryTimeout`.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, ConfigError> {
        let mut settings = Self::default();
        for (name, value) in pairs {
            if let Some(property) = Property::recognize(name.as_ref())? {
                property.set(&mut settings, value.as_ref())?;
            }
        }
        settings.checked()
    }

    /// Reads a file such as `mssql-jdbc.properties` once. A missing file sets nothing.
    /// [`LiveSettings::watch`] follows a file's changes.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is over 1 MiB, or as for [`from_pairs`](Self::from_pairs).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        file::parse(path, &file::read(path)?.unwrap_or_default())
    }

    /// Takes each property that is not set here from `fallback`.
    ///
    /// # Errors
    ///
    /// If a rule of the result can wait longer than its `queryTimeout`.
    pub fn or(self, fallback: Self) -> Result<Self, ConfigError> {
        Self {
            rules: if self.rules.is_blank() { fallback.rules } else { self.rules },
            connect_rules: self.connect_rules.or(fallback.connect_rules),
            query_timeout: self.query_timeout.or(fallback.query_timeout),
        }
        .checked()
    }

    /// The rules for statements and transactions.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The rules for connecting, with their pacing.
    pub fn connect_rules(&self) -> &ConnectRules {
        &self.connect_rules
    }

    /// `queryTimeout`, if it is positive.
    pub fn query_timeout(&self) -> Option<Duration> {
        self.query_timeout.filter(|timeout| !timeout.is_zero())
    }

    /// Replaces the rules for statements and transactions.
    #[must_use]
    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Sets `queryTimeout`, the limit on each statement of a `Db`. A rule that can wait longer is an error.
    pub fn with_query_timeout(self, limit: Duration) -> Result<Self, ConfigError> {
        Self { query_timeout: Some(limit), ..self }.or(Self::default())
    }

    /// Replaces the rules for connecting, their pacing included.
    #[must_use]
    pub fn with_connect_rules(self, connect_rules: ConnectRules) -> Self {
        Self { connect_rules, ..self }
    }

    /// The settings, and the string without them: a driver may refuse names that it does not know.
    pub(crate) fn split_connection_string(text: &str) -> Result<(Self, String), ConfigError> {
        check_size(text.len())?;
        let (settings, rest) = connection_string::split(text.trim())?;
        Ok((settings.checked()?, rest))
    }

    /// Every unescaped pair of a JDBC URL or an ADO.NET string, in order, with names as typed.
    /// The `host\instance:port` of a JDBC URL comes first, as `server`.
    pub(crate) fn connection_properties(text: &str) -> Result<Vec<(String, String)>, ConfigError> {
        check_size(text.len())?;
        connection_string::properties(text.trim())
    }

    fn checked(self) -> Result<Self, ConfigError> {
        let Some(timeout) = self.query_timeout() else { return Ok(self) };
        for (index, rule) in self.rules.iter().enumerate() {
            let wait = rule.backoff().longest_wait(rule.retries());
            if wait > timeout {
                let problem = format!(
                    "retryExec: rule {} can wait {wait:?}, longer than the queryTimeout of \
                     {timeout:?}; shorten its waits or raise the timeout",
                    index + 1
                );
                return Err(ConfigError::new(problem, Some("R_InvalidRetryInterval")));
            }
        }
        Ok(self)
    }
}

impl From<Rules> for Settings {
    fn from(rules: Rules) -> Self {
        Self::default().with_rules(rules)
    }
}

impl From<ConnectRules> for Settings {
    fn from(connect_rules: ConnectRules) -> Self {
        Self::default().with_connect_rules(connect_rules)
    }
}
