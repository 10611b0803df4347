//! Errors that point at a mistake without repeating a secret.

use std::fmt;

use super::spelling::is_near_miss;

/// The JDBC driver's message key for a mistake, where it has one.
pub(super) type JdbcKey = Option<&'static str>;

pub(super) const INVALID_NUMBER: JdbcKey = Some("R_invalidParameterNumber");
pub(super) const INVALID_FORMAT: JdbcKey = Some("R_InvalidRuleFormat");

pub(super) const MAX_TEXT_BYTES: usize = 1 << 20;

/// Characters shown of the token, and on each side of it.
const EXCERPT_REACH: usize = 50;

/// A rule or a setting that cannot be used.
///
/// It shows the value at fault, and never the rest of a connection string or a file.
///
/// ```
/// let error = "1205:three".parse::<tower_db_retry::Rules>().unwrap_err();
/// assert_eq!(error.jdbc_key(), Some("R_invalidParameterNumber"));
/// assert_eq!(
///     error.to_string(),
///     "expected a retry count from 0 to 4294967295 (R_invalidParameterNumber)
///   1205:three
///        ^^^^^"
/// );
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    problem: String,
    jdbc_key: JdbcKey,
    excerpt: Option<String>,
}

impl ConfigError {
    /// The key of the JDBC driver's message for this kind of mistake, such as
    /// `R_InvalidRuleFormat`, if it has one.
    pub fn jdbc_key(&self) -> Option<&'static str> {
        self.jdbc_key
    }

    pub(super) fn new(problem: impl Into<String>, jdbc_key: JdbcKey) -> Self {
        Self { problem: problem.into(), jdbc_key, excerpt: None }
    }

    /// Says where the mistake is: in which property, line or file.
    pub(super) fn inside(mut self, place: impl fmt::Display) -> Self {
        self.problem = format!("{place}: {}", self.problem);
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        if let Some(key) = self.jdbc_key {
            write!(f, " ({key})")?;
        }
        self.excerpt.as_ref().map_or(Ok(()), |excerpt| write!(f, "\n{excerpt}"))
    }
}

// `unwrap` and a `main` that returns an error print `Debug`, and the pointer must line up there too.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}

pub(super) fn check_size(bytes: usize) -> Result<(), ConfigError> {
    if bytes > MAX_TEXT_BYTES {
        return Err(ConfigError::new("the text is over the limit of 1 MiB", None));
    }
    Ok(())
}

/// A token that a parser did not expect. It is a slice of the text, which gives its position.
pub(super) struct Mistake<'a> {
    token: &'a str,
    expected: &'static str,
    jdbc_key: JdbcKey,
    suggestion: Option<&'static str>,
}

impl<'a> Mistake<'a> {
    pub(super) fn new(token: &'a str, expected: &'static str, jdbc_key: JdbcKey) -> Self {
        Self { token, expected, jdbc_key, suggestion: None }
    }

    pub(super) fn suggesting(mut self, words: impl IntoIterator<Item = &'static str>) -> Self {
        let mut other_words = words.into_iter().filter(|word| *word != self.token);
        self.suggestion = other_words.find(|word| is_near_miss(self.token, word));
        self
    }

    /// The error for this mistake in `text`, which the token was cut from.
    pub(super) fn within(self, text: &str) -> ConfigError {
        let shown = before_foreign_text(text);
        let mut problem = format!("expected {}", self.expected);
        if let Some(word) = self.suggestion {
            problem += &format!("; did you mean `{word}`?");
        } else if shown.len() < text.len() {
            problem += "; the value runs into what looks like a connection string, not shown here";
        }
        let start = self.token.as_ptr().addr().saturating_sub(text.as_ptr().addr());
        let (before, rest) = shown.split_at(shown.floor_char_boundary(start));
        let (token, after) = rest.split_at(rest.floor_char_boundary(self.token.len()));
        let excerpt = (!shown.is_empty()).then(|| excerpt(before, token, after));
        ConfigError { problem, jdbc_key: self.jdbc_key, excerpt }
    }
}

/// A lost brace or separator lets a value swallow its neighbours, a password among them.
/// No value of ours holds these marks, so the text is cut before the word with the first.
fn before_foreign_text(text: &str) -> &str {
    let Some(mark) = ["=", "@", "://"].iter().filter_map(|mark| text.find(mark)).min() else {
        return text;
    };
    let before_mark = text[..mark].trim_end();
    &text[..before_mark.rfind([';', '&', ' ', '\n']).unwrap_or(0)]
}

fn excerpt(before: &str, token: &str, after: &str) -> String {
    let cut = before.char_indices().nth_back(EXCERPT_REACH).map(|(at, _)| at);
    let before = cut.map_or_else(|| before.to_owned(), |at| format!("…{}", &before[at..]));
    let clip = |text: &str| match text.char_indices().nth(EXCERPT_REACH) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.to_owned(),
    };
    let (token, after) = (clip(token), clip(after));
    let line = format!("{before}{token}{after}").replace(char::is_control, " ");
    let indent = " ".repeat(before.chars().count());
    format!("  {line}\n  {indent}{}", "^".repeat(token.chars().count().max(1)))
}
