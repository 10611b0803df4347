//! All that a server's connection string asks for, in terms that any driver can use.

use super::address::{Address, addresses};
use super::names::{self, Key, TlsKey};
use super::pair::{Pair, only};
use super::startup;
use super::syntax::{Form, Parts, Plus, decode};
use super::tls::Tls;

pub(crate) struct Demands<'a> {
    pub addresses: Vec<Address>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: Tls,
    /// PostgreSQL's `options`, with the schema and other settings added.
    pub options: String,
    pub pairs: Vec<Pair<'a>>,
}

impl<'a> Demands<'a> {
    pub fn of_postgres(text: &'a str, plus: Plus) -> Result<Self, String> {
        let parts = Parts::of_server(text, plus)?;
        if matches!(parts.form, Form::Url(url) if !url.is_postgres()) {
            return Err("this driver's URLs start with `postgres:`".into());
        }
        let demands = Self::read(parts)?;
        demands.refuse(Key::Socket, "give the socket's directory as `host`")?;
        demands.refuse(Key::Tls(TlsKey::ServerName), "give the name as `host`, with `hostaddr`")?;
        Ok(Self { options: startup::options(&demands.pairs)?, ..demands })
    }

    pub fn of_mysql(text: &'a str) -> Result<Self, String> {
        let mut parts = Parts::of_server(text, Plus::Space)?;
        if !matches!(parts.form, Form::Url(url) if url.is_mysql()) {
            return Err("this driver's URLs start with `mysql:`".into());
        }
        for pair in &mut parts.pairs {
            // MySQL's schemas are its databases.
            if matches!(pair.key, Some(Key::Schema | Key::SearchPath)) {
                pair.key = Some(Key::Database);
            }
        }
        let demands = Self::read(parts)?;
        for key in [Key::Options, Key::Setting, Key::HostAddr] {
            demands.refuse(key, "it is for PostgreSQL")?;
        }
        Ok(demands)
    }

    fn read(parts: Parts<'a>) -> Result<Self, String> {
        parts.pairs.iter().try_for_each(check)?;
        let (login, path) = match parts.form {
            Form::Url(url) => (url.login.unwrap_or(""), url.path.trim_start_matches('/')),
            _ => ("", ""),
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let in_url = |text: &str| match decode(text)? {
            text if text.contains('\0') => Err("the URL holds a NUL character".to_owned()),
            text => Ok(Some(text).filter(|text| !text.is_empty())),
        };
        let database = in_url(path)?;
        if let Some((pair, database)) = only(&parts.pairs, Key::Database)?.zip(database.as_ref())
            && pair.value != *database
        {
            return Err(format!("{} conflicts with the URL's database", pair.label()));
        }
        let given = |key| Ok::<_, String>(only(&parts.pairs, key)?.map(|pair| pair.value.clone()));
        Ok(Self {
            addresses: addresses(&parts)?,
            user: given(Key::User)?.or(in_url(user)?),
            password: given(Key::Password)?.or(in_url(password)?),
            database: given(Key::Database)?.or(database),
            tls: Tls::read(&parts.pairs)?,
            options: String::new(),
            pairs: parts.pairs,
        })
    }

    pub fn get(&self, key: Key) -> Result<Option<&Pair<'a>>, String> {
        only(&self.pairs, key)
    }

    /// Fails if `key` has a value.
    pub fn refuse(&self, key: Key, why: &str) -> Result<(), String> {
        match self.pairs.iter().find(|pair| pair.key == Some(key) && !pair.value.is_empty()) {
            Some(pair) => Err(pair.unsupported(why)),
            None => Ok(()),
        }
    }

    pub fn statement_cache_capacity(&self) -> Result<Option<usize>, String> {
        let pair = self.get(Key::StatementCache)?;
        pair.map(|pair| pair.value.parse().map_err(|_| pair.expected("a count"))).transpose()
    }
}

fn check(pair: &Pair<'_>) -> Result<(), String> {
    check_separators(pair)?;
    match pair.key {
        Some(Key::ReadOnly) if pair.flag()? => Err(pair.unsupported("use a read-only role")),
        Some(_) => Ok(()),
        None => check_unknown(pair),
    }
}

/// In `a=1?sslmode=require`, the demand is part of a value.
pub(crate) fn check_separators(pair: &Pair<'_>) -> Result<(), String> {
    let typed = pair.source.split_once('=').map_or("", |(_, value)| value.trim_start());
    if pair.key == Some(Key::Password) || typed.starts_with('\'') {
        return Ok(());
    }
    let pieces = typed.split(['?', ';']).skip(usize::from(pair.key == Some(Key::Options)));
    let mut inner_names = pieces.filter_map(|piece| Some(piece.split_once('=')?.0));
    if inner_names.any(|name| names::resemblance(name).is_some()) {
        return Err(format!("{} runs on into another; check the separators", pair.label()));
    }
    Ok(())
}

fn check_unknown(pair: &Pair<'_>) -> Result<(), String> {
    let label = pair.label();
    match names::resemblance(&pair.name) {
        Some(word) => {
            Err(format!("{label} is unknown, and too much like `{word}` to be ignored safely"))
        }
        None if pair.follows_password => Err(format!(
            "{label} is unknown, and may be the end of the password; \
             escape the password, or put it last"
        )),
        None => {
            tracing::warn!("ignoring {label} of the connection string");
            Ok(())
        }
    }
}
