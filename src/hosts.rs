//! Turns a string that names several hosts into one string for each.

mod pool;
#[cfg(test)]
mod tests;

pub(crate) use pool::{PoolSettings, take_pool_settings};

use crate::connection_string::address::{Address, addresses};
use crate::connection_string::names::Key;
use crate::connection_string::pair::{Pair, flag};
use crate::connection_string::startup;
use crate::connection_string::syntax::{Form, Parts, Plus, Url, encode};
use crate::dialect::Dialect;
use crate::rules::spelling::fold;

/// Which servers will do: libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Target {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// One connection string for each host, in the order to try them. There is at least one.
pub(crate) fn split(
    connection_string: &str,
    dialect: Dialect,
) -> Result<(Vec<String>, Target), String> {
    let unchanged = || Ok((vec![connection_string.to_owned()], Target::Any));
    if !matches!(dialect, Dialect::Postgres | Dialect::MySql) {
        return unchanged();
    }
    // What cannot be read is the driver's to reject. It may have a syntax of its own.
    let Ok(parts) = Parts::of_server(connection_string, Plus::Itself) else { return unchanged() };
    if !asks_for_a_choice(&parts) {
        return unchanged();
    }
    let target = agreed(&parts.pairs, Key::Target, target)?.unwrap_or_default();
    let mut addresses = addresses(&parts)?;
    if agreed(&parts.pairs, Key::LoadBalance, is_random)? == Some(true) {
        fastrand::shuffle(&mut addresses);
    }
    let ours = [Key::Host, Key::HostAddr, Key::Port, Key::Target, Key::LoadBalance];
    let rest = parts.sources_without(&ours);
    Ok((addresses.iter().map(|address| for_host(parts.form, address, &rest)).collect(), target))
}

/// PostgreSQL's schemas, and the string without them. A pooler refuses them in a login, or drops them.
pub(crate) fn take_search_path(connection_string: &str) -> Result<(Vec<String>, String), String> {
    let parts = Parts::of_server(connection_string, Plus::Space).ok();
    let schemas = parts.as_ref().map(|parts| startup::search_path(&parts.pairs)).transpose()?;
    Ok(match parts.zip(schemas.filter(|schemas| !schemas.is_empty())) {
        Some((parts, schemas)) => {
            (schemas, parts.form.join(&parts.sources_without(&[Key::Schema, Key::SearchPath])))
        }
        None => (Vec::new(), connection_string.to_owned()),
    })
}

fn asks_for_a_choice(parts: &Parts<'_>) -> bool {
    matches!(parts.form, Form::Url(url) if url.hosts.contains(','))
        || parts.pairs.iter().filter(|pair| pair.key == Some(Key::Host)).count() > 1
        || parts.pairs.iter().any(|pair| match pair.key {
            Some(Key::Host | Key::HostAddr | Key::Port) => pair.value.contains(','),
            key => matches!(key, Some(Key::Target | Key::LoadBalance)),
        })
}

/// What the pairs for `key` mean, if they all mean the same.
fn agreed<T: PartialEq>(
    pairs: &[Pair<'_>],
    key: Key,
    read: impl Fn(&Pair<'_>) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let mut found = pairs.iter().filter(|pair| pair.key == Some(key));
    let Some(first) = found.next() else { return Ok(None) };
    let meaning = read(first)?;
    for other in found {
        if read(other)? != meaning {
            return Err(other.conflicts_with(first));
        }
    }
    Ok(Some(meaning))
}

fn target(pair: &Pair<'_>) -> Result<Target, String> {
    Ok(match fold(&pair.value).as_str() {
        "any" => Target::Any,
        "readwrite" => Target::ReadWrite,
        "readonly" => Target::ReadOnly,
        "primary" | "master" => Target::Primary,
        "standby" | "secondary" | "slave" => Target::Standby,
        "preferstandby" | "prefersecondary" | "preferslave" => Target::PreferStandby,
        _ => {
            let known =
                "`any`, `read-write`, `read-only`, `primary`, `standby` or `prefer-standby`";
            return Err(pair.expected(known));
        }
    })
}

fn is_random(pair: &Pair<'_>) -> Result<bool, String> {
    match fold(&pair.value).as_str() {
        "random" => Ok(true),
        "disable" => Ok(false),
        other => flag(other).ok_or_else(|| pair.expected("`random` or `disable`")),
    }
}

fn for_host(form: Form<'_>, address: &Address, rest: &[String]) -> String {
    let Address { host, hostaddr, port } = address;
    let mut pairs = Vec::from_iter(hostaddr.map(|ip| form.pair("hostaddr", &ip.to_string())));
    let Form::Url(url) = form else {
        pairs.extend((!host.is_empty()).then(|| form.pair("host", host)));
        pairs.extend(port.map(|port| format!("port={port}")));
        return form.join(&[&pairs, rest].concat());
    };
    let mut hosts = if host.contains(':') && !address.is_socket() {
        format!("[{}]", host.replace('%', "%25"))
    } else {
        encode(host)
    };
    hosts.extend(port.map(|port| format!(":{port}")));
    Form::Url(Url { hosts: &hosts, ..url }).join(&[&pairs, rest].concat())
}
