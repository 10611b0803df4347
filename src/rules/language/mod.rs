//! Reads `retryExec` and `retryConn`.

mod display;
mod timing;

use std::str::FromStr;

use super::connect::ConnectList;
use super::error::{INVALID_FORMAT, Mistake, check_size};
use super::rule::keyword;
use super::trigger::Trigger;
use super::{ConfigError, ConnectRules, Rule, Rules};
use timing::Timing;

/// The word for an empty list, whether of rules or of codes.
const NONE: &str = "none";
/// As the first rule, stands for the built-in ones.
const DEFAULT: &str = "default";

type Parsed<'a, T> = Result<T, Mistake<'a>>;

impl FromStr for Rules {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        check_size(text.len())?;
        let rules = statement_rules(text).map_err(|mistake| mistake.within(text))?;
        for rule in &rules {
            if let Some(warning) = rule.warning() {
                tracing::warn!(target: "tower_db_retry", %rule, "{warning}");
            }
        }
        Ok(rules)
    }
}

impl FromStr for ConnectRules {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        check_size(text.len())?;
        let list = connect_list(text).map_err(|mistake| mistake.within(text))?;
        Ok(Self { list, ..Self::default() })
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Rules {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Rules {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for ConnectRules {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

fn statement_rules<'a>(text: &'a str) -> Parsed<'a, Rules> {
    let read =
        |rules: &[&'a str]| rules.iter().copied().map(statement_rule).collect::<Result<Rules, _>>();
    match split_rules(text)?.as_slice() {
        [only] if only.eq_ignore_ascii_case(NONE) => Ok(Rules::none()),
        [first, rules @ ..] if first.eq_ignore_ascii_case(DEFAULT) => {
            read(rules).map(Rules::over_built_in)
        }
        rules => read(rules),
    }
}

fn statement_rule(text: &str) -> Parsed<'_, Rule> {
    if text.eq_ignore_ascii_case(DEFAULT) {
        return Err(Mistake::new(text, "`default` only as the first rule", INVALID_FORMAT));
    }
    let mut sections = text.splitn(4, ':').map(str::trim);
    let (codes, timing, filter) = (sections.next(), sections.next(), sections.next());
    if let Some(extra) = sections.next() {
        let expected = "at most three sections, `codes:timing:keywords`, and `;` between rules";
        return Err(Mistake::new(extra, expected, INVALID_FORMAT));
    }
    let triggers = match codes.unwrap_or(text) {
        codes if codes.eq_ignore_ascii_case(NONE) => Vec::new(),
        codes => list_items(codes).map(Trigger::parse).collect::<Result<_, _>>()?,
    };
    let Some(timing) = timing else {
        let expected = "`:` and a retry count after the codes, as in `1205:3`";
        return Err(Mistake::new(&text[text.len()..], expected, INVALID_FORMAT));
    };
    let Timing { retries, backoff, longest_bare_wait } = timing::parse(timing)?;
    let keywords = match filter {
        None | Some("") => Vec::new(),
        Some(filter) => list_items(filter).map(keyword).collect::<Result<_, _>>()?,
    };
    Ok(Rule { triggers, retries, backoff, keywords, longest_bare_wait })
}

fn connect_list(text: &str) -> Parsed<'_, Option<ConnectList>> {
    let rules = split_rules(text)?;
    let mut keeps_built_in = true;
    let mut triggers = Vec::new();
    match rules.as_slice() {
        [] => return Ok(None),
        [only] if only.eq_ignore_ascii_case(NONE) => keeps_built_in = false,
        rules => {
            for rule in rules {
                if let Some(colon) = rule.find(':') {
                    let expected = "only codes: connectRetryCount and connectRetryInterval \
                                    set the timing of a connection rule";
                    return Err(Mistake::new(&rule[colon..], expected, INVALID_FORMAT));
                }
                let codes = rule.trim_start_matches(is_gap).strip_prefix('+');
                keeps_built_in &= codes.is_some();
                let after_lone_plus = codes.filter(|codes| codes.trim_start().starts_with(','));
                for item in list_items(after_lone_plus.unwrap_or(rule)) {
                    triggers.push(Trigger::parse(item.strip_prefix('+').unwrap_or(item).trim())?);
                }
            }
        }
    }
    Ok(Some(ConnectList { triggers: triggers.into(), keeps_built_in }))
}

/// The rules of a list, without blank ones and without the braces around one or several.
fn split_rules(text: &str) -> Parsed<'_, Vec<&str>> {
    let mut rules = Vec::new();
    let mut open_braces = 0_usize;
    for piece in text.split(';') {
        let mut rule = piece.trim();
        while let Some(inner) = rule.strip_prefix('{') {
            open_braces += 1;
            rule = inner.trim_start();
        }
        while let Some(inner) = rule.strip_suffix('}') {
            let unopened = Mistake::new(&rule[inner.len()..], "a `{` before this", INVALID_FORMAT);
            open_braces = open_braces.checked_sub(1).ok_or(unopened)?;
            rule = inner.trim_end();
        }
        if let Some(brace) = rule.matches(['{', '}']).next() {
            let expected = "braces only around whole rules, and `;` between rules";
            return Err(Mistake::new(brace, expected, INVALID_FORMAT));
        }
        if !rule.is_empty() {
            rules.push(rule);
        }
    }
    if open_braces > 0 {
        return Err(Mistake::new(&text[text.len()..], "a closing `}`", INVALID_FORMAT));
    }
    Ok(rules)
}

/// Stray commas are skipped, as in JDBC. A list with nothing else in it comes out as one empty
/// item, which no parser accepts.
fn list_items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.trim_matches(is_gap);
    items.split(',').map(str::trim).filter(|item| !item.is_empty() || items.is_empty())
}

fn is_gap(character: char) -> bool {
    character == ',' || character.is_whitespace()
}
