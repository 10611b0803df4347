//! One `name=value`, and what an error may say about it.

use super::names::Key;

pub(crate) struct Pair<'a> {
    pub name: String,
    pub value: String,
    /// The whole pair as it was typed.
    pub source: &'a str,
    pub key: Option<Key>,
    /// Counted from 1.
    pub position: usize,
    /// An unescaped `&` or space in the password would have made this pair out of its tail.
    pub follows_password: bool,
    /// An unescaped `?` in the login would have made this pair out of the password's tail.
    pub precedes_at_sign: bool,
}

impl Pair<'_> {
    /// The name, or the position where the name could be part of a password.
    pub fn label(&self) -> String {
        let is_plain = self.source.contains('=')
            && self.name.len() <= 40
            && self.name.chars().all(|next| next.is_ascii_alphanumeric() || "_-.[]".contains(next));
        let is_safe = is_plain && !self.follows_password && !self.precedes_at_sign;
        if is_safe || self.key.is_some_and(|key| key != Key::Setting) {
            format!("the parameter `{}`", self.name)
        } else {
            format!("parameter number {}", self.position)
        }
    }

    pub fn expected(&self, what: &str) -> String {
        format!("{} takes {what}", self.label())
    }

    pub fn unsupported(&self, why: &str) -> String {
        format!("{} cannot be honoured: {why}", self.label())
    }

    pub fn conflicts_with(&self, other: &Self) -> String {
        format!("{} conflicts with {}", self.label(), other.label())
    }

    pub fn flag(&self) -> Result<bool, String> {
        flag(&self.value).ok_or_else(|| self.expected("`true` or `false`"))
    }
}

pub(crate) fn flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The pair for `key`. It may be repeated, under any spelling, but only with the same value.
pub(crate) fn only<'p, 'a>(
    pairs: &'p [Pair<'a>],
    key: Key,
) -> Result<Option<&'p Pair<'a>>, String> {
    let mut found = pairs.iter().filter(|pair| pair.key == Some(key));
    let Some(first) = found.next() else { return Ok(None) };
    match found.find(|other| other.value != first.value) {
        Some(other) => Err(other.conflicts_with(first)),
        None => Ok(Some(first)),
    }
}
