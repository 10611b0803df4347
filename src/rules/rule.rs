use std::time::Duration;

use super::ConfigError;
use super::error::{INVALID_FORMAT, INVALID_NUMBER, Mistake};
use super::trigger::Trigger;
use crate::backoff::Backoff;
use crate::failure::{Failure, Reason};

/// JDBC's documented examples wait up to 5 s, and a conflict is usually over in milliseconds.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(10);

/// One rule: the failures that it covers, how often to retry them, and the waits between.
///
/// ```
/// use std::time::Duration;
/// use tower_db_retry::{Backoff, Reason, Rule};
///
/// let rule = Rule::new(3, Backoff::exponential(Duration::from_millis(10), 2.0))
///     .on_reasons([Reason::Deadlock])
///     .on_numbers([1222])
///     .only_keywords(["select", "update"])?;
/// assert_eq!(rule.to_string(), "deadlock,1222:3,10ms*2:select,update");
/// # Ok::<(), tower_db_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rule {
    pub(super) triggers: Vec<Trigger>,
    pub(super) retries: u32,
    pub(super) backoff: Backoff,
    /// In lower case. Empty means no filter.
    pub(super) keywords: Vec<String>,
    /// The longest wait that the rule's text gave with no unit.
    pub(super) longest_bare_wait: Duration,
}

/// Rules that act alike are equal, however their waits were written.
impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        let Self { triggers, retries, backoff, keywords, longest_bare_wait: _ } = self;
        (triggers, retries, backoff, keywords)
            == (&other.triggers, &other.retries, &other.backoff, &other.keywords)
    }
}

impl Rule {
    /// A rule that allows `retries` attempts after the first. It covers no failure until
    /// one of the `on_` methods names some.
    pub const fn new(retries: u32, backoff: Backoff) -> Self {
        Self {
            triggers: Vec::new(),
            retries,
            backoff,
            keywords: Vec::new(),
            longest_bare_wait: Duration::ZERO,
        }
    }

    /// Also covers failures with these reasons.
    ///
    /// [`Reason::Other`] and [`Reason::CommitUnknown`] are left out: name an ordinary error
    /// by its code, and settle a lost COMMIT with a commit check.
    #[must_use]
    pub fn on_reasons(mut self, reasons: impl IntoIterator<Item = Reason>) -> Self {
        self.triggers.extend(reasons.into_iter().filter_map(Trigger::reason));
        self
    }

    /// Also covers these error numbers, whichever kind of server sends them.
    #[must_use]
    pub fn on_numbers(mut self, numbers: impl IntoIterator<Item = i32>) -> Self {
        self.triggers.extend(numbers.into_iter().map(Trigger::number));
        self
    }

    /// Also covers these SQLSTATEs, such as `40P01`.
    ///
    /// # Errors
    ///
    /// If one is not five letters and digits, with a digit among them.
    pub fn on_sqlstates(
        mut self,
        sqlstates: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        for sqlstate in sqlstates {
            let text = sqlstate.as_ref();
            let mistake = Mistake::new(text, "a SQLSTATE, such as `40P01`", INVALID_NUMBER);
            self.triggers.push(Trigger::sqlstate(text).ok_or_else(|| mistake.within(text))?);
        }
        Ok(self)
    }

    /// Limits the rule to statements that start with one of these keywords, in any case.
    ///
    /// # Errors
    ///
    /// If there are none, or one is not a single word.
    pub fn only_keywords(
        mut self,
        keywords: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let parse = |text: &str| keyword(text).map_err(|mistake| mistake.within(text));
        self.keywords =
            keywords.into_iter().map(|word| parse(word.as_ref())).collect::<Result<_, _>>()?;
        if self.keywords.is_empty() {
            return Err(ConfigError::new("expected at least one keyword", INVALID_FORMAT));
        }
        Ok(self)
    }

    /// How many attempts may follow the first.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// The waits between attempts.
    pub fn backoff(&self) -> &Backoff {
        &self.backoff
    }

    /// What looks like a slip in the rule's text: a wait of 10 or more with no unit, on a conflict.
    /// Parsing logs the same message.
    ///
    /// ```
    /// let rules: tower_db_retry::Rules = "serialization:3,100".parse()?;
    /// assert!(rules.iter().any(|rule| rule.warning().is_some()));
    /// # Ok::<(), tower_db_retry::ConfigError>(())
    /// ```
    pub fn warning(&self) -> Option<String> {
        let is_suspicious = self.retries > 0
            && self.longest_bare_wait >= SUSPICIOUS_WAIT
            && self.triggers.iter().any(|trigger| trigger.covers_conflict());
        let number = self.longest_bare_wait.as_secs_f64();
        is_suspicious.then(|| {
            format!(
                "`{number}` means {number} seconds, a long wait after a conflict; \
                 write `{number}ms` for milliseconds, or `{number}s` to keep it"
            )
        })
    }

    pub(super) fn matches(&self, failure: &Failure, keyword: Option<&str>) -> bool {
        let is_listed = |word| self.keywords.iter().any(|listed| listed.eq_ignore_ascii_case(word));
        self.triggers.iter().any(|trigger| trigger.matches(failure))
            && (self.keywords.is_empty() || keyword.is_some_and(is_listed))
    }
}

pub(super) fn keyword(token: &str) -> Result<String, Mistake<'_>> {
    let is_word = token.starts_with(|first: char| first.is_ascii_alphabetic())
        && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let expected = "one SQL keyword, such as `select`, with `,` before the next";
    is_word.then(|| token.to_ascii_lowercase()).ok_or(Mistake::new(token, expected, INVALID_FORMAT))
}
