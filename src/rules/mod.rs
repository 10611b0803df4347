//! Which failures to retry and how often: the rule language, and the places that settings come from.

mod connect;
mod error;
mod language;
mod rule;
mod settings;
pub(crate) mod spelling;
pub mod sqlclient;
mod trigger;

use std::sync::Arc;

pub use connect::ConnectRules;
pub use error::ConfigError;
pub use rule::Rule;
pub use settings::{LiveSettings, Settings};

use crate::failure::Failure;

/// The rules for statements and transactions: the JDBC driver's `retryExec`.
///
/// Parse them from text, or collect them from [`Rule`]s. The default, like blank text,
/// means that nothing was written, so the built-in rules apply.
///
/// ```
/// use tower_db_retry::{Code, Failure, Rules};
///
/// let rules: Rules = "{1205,1222:3,2*2:select,update};{2714:2,500ms}".parse()?;
/// let deadlock = Failure::from(Code::mssql(1205));
/// assert_eq!(rules.find(&deadlock, Some("UPDATE")).map(|rule| rule.retries()), Some(3));
/// assert_eq!(rules.find(&deadlock, Some("DELETE")), None);
/// # Ok::<(), tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    written: Option<Arc<[Rule]>>,
    /// The text began with `default`.
    adds_to_built_in: bool,
}

impl Rules {
    /// Rules that retry nothing, written `none`. Unlike the default, they turn the built-in
    /// rules off.
    pub fn none() -> Self {
        Self { written: Some(Arc::default()), adds_to_built_in: false }
    }

    /// Whether nothing was written. This is false for [`Rules::none`].
    fn is_blank(&self) -> bool {
        self.written.is_none()
    }

    /// Keeps the built-in rules for the failures that none of these matches. It is written as a
    /// first rule, `default`.
    ///
    /// ```
    /// let rules: tower_db_retry::Rules = "deadlock:8,5ms*2".parse()?;
    /// assert_eq!(rules.over_built_in().to_string(), "default;deadlock:8,5ms*2");
    /// # Ok::<(), tower_db_retry::ConfigError>(())
    /// ```
    #[must_use]
    pub fn over_built_in(self) -> Self {
        Self { written: Some(self.written.unwrap_or_default()), adds_to_built_in: true }
    }

    /// Whether the built-in rules apply where no written one matches.
    pub fn keeps_built_in(&self) -> bool {
        self.is_blank() || self.adds_to_built_in
    }

    /// The last rule that matches both the failure and the statement's first keyword.
    ///
    /// The keyword may be in any case. Without one, only rules that have no filter match.
    pub fn find(&self, failure: &Failure, keyword: Option<&str>) -> Option<&Rule> {
        self.iter().rfind(|rule| rule.matches(failure, keyword))
    }

    /// The rules in the order written.
    pub fn iter(&self) -> std::slice::Iter<'_, Rule> {
        self.written.as_deref().unwrap_or_default().iter()
    }

    /// Gives every rule [full jitter](crate::Backoff::full_jitter).
    ///
    /// ```
    /// let rules: tower_db_retry::Rules = "deadlock:8,5ms*2".parse()?;
    /// assert_eq!(rules.with_jitter().to_string(), "deadlock:8,5ms*2 jitter");
    /// # Ok::<(), tower_db_retry::ConfigError>(())
    /// ```
    #[must_use]
    pub fn with_jitter(self) -> Self {
        let jittered =
            |rule: &Rule| Rule { backoff: rule.backoff.clone().full_jitter(), ..rule.clone() };
        Self { written: self.written.map(|rules| rules.iter().map(jittered).collect()), ..self }
    }
}

/// No rules at all give the default, not [`Rules::none`].
impl FromIterator<Rule> for Rules {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        let rules: Arc<[Rule]> = rules.into_iter().collect();
        Self { written: (!rules.is_empty()).then_some(rules), adds_to_built_in: false }
    }
}

impl From<Rule> for Rules {
    fn from(rule: Rule) -> Self {
        Self::from_iter([rule])
    }
}

impl<'a> IntoIterator for &'a Rules {
    type Item = &'a Rule;
    type IntoIter = std::slice::Iter<'a, Rule>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
