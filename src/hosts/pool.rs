//! Takes the pool's settings out of a connection string, since no driver has a use for them.

use std::time::Duration;

use super::agreed;
use crate::connection_string::names::Key;
use crate::connection_string::pair::Pair;
use crate::connection_string::syntax::{Form, Parts, Plus, split_scheme, trim};
use crate::rules::spelling::fold;

/// The pool sets aside room for each connection when it is made.
const MOST_CONNECTIONS: u32 = 100_000;

/// Elsewhere 0 means "no limit". Every wait of ours is bounded, so it is read as `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PoolSettings {
    pub max_connections: Option<u32>,
    pub acquire_timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
}

/// The settings in the string, and the string without them.
pub(crate) fn take_pool_settings(text: &str) -> Result<(PoolSettings, String), String> {
    const KEYS: [Key; 3] = [Key::MaxConnections, Key::AcquireTimeout, Key::ConnectTimeout];
    let is_ours = |pair: &Pair<'_>| pair.key.is_some_and(|key| KEYS.contains(&key));
    let Some(parts) = parts(text).filter(|parts| parts.pairs.iter().any(is_ours)) else {
        return Ok((PoolSettings::default(), trim(text).to_owned()));
    };
    let is_mysql = matches!(parts.form, Form::Url(url) if url.is_mysql());
    let time = |key| agreed(&parts.pairs, key, |pair| duration(pair, is_mysql));
    let settings = PoolSettings {
        max_connections: agreed(&parts.pairs, Key::MaxConnections, count)?.filter(|n| *n > 0),
        acquire_timeout: time(Key::AcquireTimeout)?.filter(|time| !time.is_zero()),
        connect_timeout: time(Key::ConnectTimeout)?.filter(|time| !time.is_zero()),
    };
    Ok((settings, parts.form.join(&parts.sources_without(&KEYS))))
}

/// `None` for SQL Server's strings, and for what is the driver's to reject.
fn parts(text: &str) -> Option<Parts<'_>> {
    let lower = trim(text).to_ascii_lowercase();
    if ["sqlite:", "jdbc:sqlite:", "file:"].iter().any(|scheme| lower.starts_with(scheme)) {
        return Parts::of_file(text).ok();
    }
    let is_property_list = match split_scheme(&lower) {
        Some((scheme, _)) => scheme.ends_with("sqlserver"),
        None => lower.split('=').nth(1).is_some_and(|first_value| first_value.contains(';')),
    };
    Parts::of_server(text, Plus::Itself).ok().filter(|_| !is_property_list)
}

fn count(pair: &Pair<'_>) -> Result<u32, String> {
    let count = pair.value.parse().ok().filter(|count| *count <= MOST_CONNECTIONS);
    count.ok_or_else(|| pair.expected(&format!("a count up to {MOST_CONNECTIONS}")))
}

fn duration(pair: &Pair<'_>, is_mysql: bool) -> Result<Duration, String> {
    // MySQL's JDBC and node drivers count `connectTimeout` in milliseconds. pgJDBC does not.
    let in_millis = fold(&pair.name).ends_with("millis")
        || (is_mysql && pair.name.eq_ignore_ascii_case("connectTimeout"));
    let number = pair.value.trim_end_matches(char::is_alphabetic);
    let per_second = match &pair.value[number.len()..] {
        "" if in_millis => Some(1000.0),
        "ms" => Some(1000.0),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(1.0 / 60.0),
        _ => None,
    };
    let seconds = number.parse::<f64>().ok().zip(per_second).map(|(count, rate)| count / rate);
    let seconds = seconds.filter(|seconds| (0.0..=f64::from(u32::MAX)).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| pair.expected("a time, such as `5s`"))
}
