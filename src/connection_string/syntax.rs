//! Cuts a URL, or libpq's `key=value` string, into its parts, and puts them together again.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::names::{self, Key};
use super::pair::Pair;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(crate) struct Parts<'a> {
    pub form: Form<'a>,
    pub pairs: Vec<Pair<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Form<'a> {
    Url(Url<'a>),
    Keywords,
    /// All that comes before the `?`, left whole, as SQLite's file name is.
    Opaque(&'a str),
}

/// What comes before the `?`, still percent-encoded.
#[derive(Clone, Copy)]
pub(crate) struct Url<'a> {
    pub scheme: &'a str,
    pub login: Option<&'a str>,
    pub hosts: &'a str,
    /// With its `/`.
    pub path: &'a str,
}

/// What `+` means in a query: a space to sqlx, and itself to libpq and tokio-postgres.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Plus {
    Space,
    Itself,
}

impl<'a> Parts<'a> {
    pub fn of_server(text: &'a str, plus: Plus) -> Result<Self, String> {
        let text = trim(text);
        let Some((scheme, rest)) = split_scheme(text) else {
            let pairs = keywords(text).filter(|pairs| !pairs.is_empty());
            let pairs = pairs.ok_or("expected a URL, or PostgreSQL's `key=value` pairs")?;
            return Self::new(Form::Keywords, pairs);
        };
        if rest.contains(char::is_control) {
            return Err("the URL holds a line break or another control character".into());
        }
        let (login, rest) = split_login(rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // Vitess has databases such as `shop@replica`, so `@` alone is no mistake.
        let may_be_login = login.is_none() && hosts.contains(':');
        if path.split_once('@').is_some_and(|(_, after)| may_be_login || after.contains(['/', ':']))
        {
            return Err("the URL is ambiguous; percent-encode `/` and `@` in the password".into());
        }
        Self::new(Form::Url(Url { scheme, login, hosts, path }), query_pairs(query, plus)?)
    }

    pub fn of_file(text: &'a str) -> Result<Self, String> {
        let text = trim(text);
        let (file, query) = text.split_once('?').unwrap_or((text, ""));
        Self::new(Form::Opaque(file), query_pairs(query, Plus::Space)?)
    }

    fn new(form: Form<'a>, found: Vec<Found<'a>>) -> Result<Self, String> {
        let last_at_sign = found.iter().rposition(|(_, _, source)| source.contains('@'));
        let last_at_sign = last_at_sign.filter(|_| matches!(form, Form::Url(_)));
        let (mut pairs, mut follows_password) = (Vec::new(), false);
        for (index, (name, value, source)) in found.into_iter().enumerate() {
            let key = names::key(&name);
            let precedes_at_sign = last_at_sign.is_some_and(|last| index <= last);
            let position = index + 1;
            let pair =
                Pair { name, value, source, key, position, follows_password, precedes_at_sign };
            // The protocols end a string at NUL, and would read what follows as another setting.
            if pair.name.contains('\0') || pair.value.contains('\0') {
                return Err(pair.expected("no NUL character"));
            }
            follows_password |= key == Some(Key::Password);
            pairs.push(pair);
        }
        Ok(Self { form, pairs })
    }

    /// The pairs as they were typed, but for those with one of `keys`.
    pub fn sources_without(&self, keys: &[Key]) -> Vec<String> {
        let kept =
            self.pairs.iter().filter(|pair| !pair.key.is_some_and(|key| keys.contains(&key)));
        kept.map(|pair| pair.source.to_owned()).collect()
    }
}

impl Form<'_> {
    pub fn pair(self, name: &str, value: &str) -> String {
        match self {
            Self::Keywords => {
                format!("{name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
            }
            _ => format!("{name}={}", encode(value)),
        }
    }

    pub fn join(self, pairs: &[String]) -> String {
        let base = match self {
            Self::Keywords => return pairs.join(" "),
            Self::Opaque(base) => base.to_owned(),
            Self::Url(Url { scheme, login: None, hosts, path }) => {
                format!("{scheme}://{hosts}{path}")
            }
            Self::Url(Url { scheme, login: Some(login), hosts, path }) => {
                format!("{scheme}://{login}@{hosts}{path}")
            }
        };
        if pairs.is_empty() { base } else { format!("{base}?{}", pairs.join("&")) }
    }
}

impl Url<'_> {
    /// The scheme in lower case, without JDBC's prefix or the name of SQLAlchemy's driver.
    pub fn product(&self) -> String {
        let scheme = self.scheme.to_ascii_lowercase();
        let scheme = scheme.trim_start_matches("jdbc:");
        match scheme.split_once('+') {
            Some((product, driver)) if names::resemblance(driver).is_none() => product.to_owned(),
            _ => scheme.to_owned(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.product().as_str(), "postgres" | "postgresql" | "postgis")
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self.product().as_str(), "mysql" | "mariadb" | "mysql2" | "trilogy")
    }
}

/// Drops what a file or a shell leaves around the string.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|next: char| next.is_whitespace() || next == '\u{feff}')
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "a `%` escape is not UTF-8; write `%` itself as `%25`")?.into_owned())
}

pub(crate) fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let is_scheme_part = |next: char| next.is_ascii_alphanumeric() || "+-._:".contains(next);
    text.split_once("://").filter(|(scheme, _)| scheme.chars().all(is_scheme_part))
}

fn split_login(text: &str) -> (Option<&str>, &str) {
    let authority = |text: &str| text.find(['/', '?']).unwrap_or(text.len());
    let head = &text[..authority(text)];
    // Where no port follows the `:`, a password does, and it holds a `/` or a `?`.
    let is_cut_short = !head.contains(['@', '['])
        && head
            .split(',')
            .filter_map(|host| host.split_once(':'))
            .any(|(_, port)| port.parse::<u16>().is_err());
    let start = if is_cut_short { text.find('@').unwrap_or(0) } else { 0 };
    match text[..start + authority(&text[start..])].rfind('@') {
        Some(at) => (Some(&text[..at]), &text[at + 1..]),
        None => (None, text),
    }
}

/// A name, a value, and the text that they came from.
type Found<'a> = (String, String, &'a str);

/// As in libpq, `#` is an ordinary character: a fragment would hide the parameters after it.
fn query_pairs(query: &str, plus: Plus) -> Result<Vec<Found<'_>>, String> {
    let read = |text: &str| match plus {
        Plus::Space => decode(&text.replace('+', " ")),
        Plus::Itself => decode(text),
    };
    let sources = query.split('&').filter(|source| !source.is_empty());
    sources
        .map(|source| {
            let (name, value) = source.split_once('=').unwrap_or((source, ""));
            Ok((read(name)?, read(value)?, source))
        })
        .collect()
}

fn keywords(mut text: &str) -> Option<Vec<Found<'_>>> {
    let mut found = Vec::new();
    while !text.is_empty() {
        let (name, rest) = text.split_once('=')?;
        let name = name.trim_end();
        if name.is_empty()
            || name.contains(|next: char| next.is_whitespace() || ";:".contains(next))
        {
            return None;
        }
        let (value, rest) = keyword_value(rest.trim_start())?;
        found.push((name.to_owned(), value, &text[..text.len() - rest.len()]));
        text = rest.trim_start();
    }
    Some(found)
}

/// The value without its quotes and escapes, and the text that follows.
fn keyword_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut characters, mut value) = (quoted.unwrap_or(text).chars(), String::new());
    loop {
        let here = characters.as_str();
        match (characters.next(), quoted.is_some()) {
            (Some('\''), true) => return Some((value, characters.as_str())),
            (None, true) => return None,
            (next, false) if next.is_none_or(char::is_whitespace) => return Some((value, here)),
            (Some('\\'), _) => value.extend(characters.next()),
            (next, _) => value.extend(next),
        }
    }
}
