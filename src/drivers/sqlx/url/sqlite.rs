use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;

use super::FromUrl;
use crate::connection_string::demands::check_separators;
use crate::connection_string::names::Key;
use crate::connection_string::pair::{Pair, flag};
use crate::connection_string::syntax::{Form, Parts, split_scheme};
use crate::rules::spelling::fold;

impl FromUrl for SqliteConnectOptions {
    fn read(text: &str) -> Result<Self, String> {
        let Parts { form: Form::Opaque(file), pairs } = Parts::of_file(text)? else {
            unreachable!("`of_file` gives a file")
        };
        let settings: Vec<_> = pairs.iter().map(setting).collect();
        let (mut flags, mut pragmas) = (Vec::new(), Vec::new());
        let url = sqlx_url(file)?;
        let form = Form::Opaque(&url);
        for (index, (name, value, pair)) in settings.iter().enumerate() {
            check_separators(pair)?;
            let differs = |(other, old, _): &&(_, _, _)| other == name && old != value;
            if let Some((.., other)) = settings[..index].iter().find(differs) {
                return Err(pair.conflicts_with(other));
            }
            match (name.as_str(), value.as_str()) {
                ("mode", "ro" | "rw" | "rwc" | "memory") | ("cache", "private" | "shared") => {
                    flags.push(form.pair(name, value))
                }
                ("mode", _) => return Err(pair.expected("`ro`, `rw`, `rwc` or `memory`")),
                ("cache", _) => return Err(pair.expected("`private` or `shared`")),
                ("immutable", _) => flags.push(form.pair(name, &pair.flag()?.to_string())),
                ("vfs", _) => flags.push(form.pair(name, &pair.value)),
                _ => pragmas.push((name, value, pair)),
            }
        }
        let options = form.join(&flags).parse().map_err(|_| "the file's name is not UTF-8")?;
        pragmas.into_iter().try_fold(options, |options, (name, value, pair)| {
            with_pragma(options, name, value, pair)
        })
    }
}

/// sqlx would take another scheme, or its own in capitals, for part of a file's name.
fn sqlx_url(file: &str) -> Result<String, String> {
    for scheme in ["jdbc:sqlite:", "sqlite:"] {
        if file.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)) {
            return Ok(format!("sqlite:{}", &file[scheme.len()..]));
        }
    }
    match split_scheme(file) {
        Some((scheme, _)) if scheme != "file" => {
            Err("this driver's URLs start with `sqlite:`".into())
        }
        _ => Ok(file.to_owned()),
    }
}

/// The folded name and the value in lower case. Go also writes `_pragma=name(value)`.
fn setting<'p, 'a>(pair: &'p Pair<'a>) -> (String, String, &'p Pair<'a>) {
    let (name, value) = (fold(&pair.name), pair.value.to_lowercase());
    match value.trim_end_matches(')').split_once(['(', '=']) {
        Some((inner, value)) if name == "pragma" => (fold(inner), value.trim().to_owned(), pair),
        _ => (name, value, pair),
    }
}

/// sqlx pastes a pragma's value into SQL, so each goes through a setter that has a type.
fn with_pragma(
    options: SqliteConnectOptions,
    name: &str,
    value: &str,
    pair: &Pair<'_>,
) -> Result<SqliteConnectOptions, String> {
    let changed = match name {
        "foreignkeys" | "fk" => flag(value).map(|on| options.foreign_keys(on)),
        "journalmode" | "journal" => value.parse().ok().map(|mode| options.journal_mode(mode)),
        "synchronous" | "sync" => value.parse().ok().map(|level| options.synchronous(level)),
        "busytimeout" => (value.parse::<i32>().ok())
            .and_then(|millis| millis.try_into().ok())
            .map(|millis| options.busy_timeout(Duration::from_millis(millis))),
        "uri" | "checksamethread" => Some(options),
        _ => match pair.key {
            Some(
                Key::Harmless
                | Key::ApplicationName
                | Key::MaxConnections
                | Key::AcquireTimeout
                | Key::ConnectTimeout,
            ) => Some(options),
            _ => return Err(pair.unsupported("the SQLite driver has no such setting")),
        },
    };
    changed.ok_or_else(|| format!("{} has a value that is not understood", pair.label()))
}
