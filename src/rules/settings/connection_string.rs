//! Finds our properties in a JDBC URL, an ADO.NET string or a URL's query.
//!
//! Any part of these strings may be a secret, so an error names a position and quotes nothing.

use percent_encoding::percent_decode_str;

use super::{Property, Settings};
use crate::rules::ConfigError;

const JDBC_SCHEME: &str = "jdbc:sqlserver://";

/// The settings in `text`, and `text` without them.
pub(super) fn split(text: &str) -> Result<(Settings, String), ConfigError> {
    match PropertyList::new(text) {
        Some(list) => split_property_list(list),
        None => split_url(text),
    }
}

pub(super) fn properties(text: &str) -> Result<Vec<(String, String)>, ConfigError> {
    let mut list = PropertyList::new(text)
        .ok_or_else(|| malformed("expected `jdbc:sqlserver://...` or an ADO.NET string"))?;
    let mut pairs = Vec::new();
    if let Some(server) = list.server() {
        pairs.push(("server".to_owned(), server.to_owned()));
    }
    while let Some(pair) = list.next_pair()? {
        pairs.push((pair.name.to_owned(), pair.value));
    }
    Ok(pairs)
}

fn split_url(url: &str) -> Result<(Settings, String), ConfigError> {
    let mut settings = Settings::default();
    let Some((base, query)) = url.split_once('?') else { return Ok((settings, url.to_owned())) };
    let (query, fragment) = query.split_at(query.find('#').unwrap_or(query.len()));
    // Not form decoding: that would turn the `+` of `3,5+5` into a space.
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        match Property::recognize(&decode(name))? {
            Some(property) => property.set(&mut settings, &decode(value))?,
            None => kept.push(pair),
        }
    }
    let mark = if kept.is_empty() { "" } else { "?" };
    Ok((settings, format!("{base}{mark}{}{fragment}", kept.join("&"))))
}

fn split_property_list(mut list: PropertyList<'_>) -> Result<(Settings, String), ConfigError> {
    let mut settings = Settings::default();
    let mut kept = Vec::from_iter(list.jdbc_address);
    while let Some(pair) = list.next_pair()? {
        let synonym = Property::ado_net_synonym(pair.name).filter(|_| !list.is_jdbc());
        match synonym.or(Property::recognize(pair.name)?) {
            Some(property) => property.set(&mut settings, &pair.value)?,
            None => kept.push(pair.source),
        }
    }
    Ok((settings, kept.join(";")))
}

struct Pair<'a> {
    name: &'a str,
    value: String,
    /// The whole pair as it was typed.
    source: &'a str,
}

/// The `name=value;name=value` of a JDBC URL or an ADO.NET string.
struct PropertyList<'a> {
    /// All that comes before the first `;` of a JDBC URL.
    jdbc_address: Option<&'a str>,
    rest: &'a str,
    pairs_read: usize,
}

impl<'a> PropertyList<'a> {
    /// `None` for a URL that keeps its properties in a query.
    fn new(text: &'a str) -> Option<Self> {
        let scheme = text.get(..JDBC_SCHEME.len());
        if scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(JDBC_SCHEME)) {
            let (address, rest) = text.split_once(';').unwrap_or((text, ""));
            return Some(Self { jdbc_address: Some(address), rest, pairs_read: 0 });
        }
        let is_url = text.matches([':', '=', ';']).next() == Some(":");
        (!is_url).then_some(Self { jdbc_address: None, rest: text, pairs_read: 0 })
    }

    fn is_jdbc(&self) -> bool {
        self.jdbc_address.is_some()
    }

    fn server(&self) -> Option<&'a str> {
        Some(self.jdbc_address?[JDBC_SCHEME.len()..].trim()).filter(|server| !server.is_empty())
    }

    fn next_pair(&mut self) -> Result<Option<Pair<'a>>, ConfigError> {
        let start = skip_separators(self.rest);
        if start.is_empty() {
            return Ok(None);
        }
        self.pairs_read += 1;
        let position = self.pairs_read;
        let at_position = |problem| malformed(problem).inside(format_args!("property {position}"));
        let (name, rest) = start
            .split_once('=')
            .filter(|(name, _)| !name.is_empty() && !name.contains(';'))
            .ok_or_else(|| at_position(self.missing_name_hint()))?;
        self.rest = rest.trim_start();
        let property = Property::named(name);
        let value = self.value(property).map_err(|problem| match property {
            Some(property) => malformed(problem).inside(property.name()),
            None => at_position(problem),
        })?;
        let source = &start[..start.len() - self.rest.len()];
        Ok(Some(Pair { name: name.trim_end(), value, source }))
    }

    fn missing_name_hint(&self) -> &'static str {
        if self.is_jdbc() {
            "expected `name=value` in the connection string; put a value that holds `;` in braces"
        } else {
            "expected `name=value` in the connection string; put a value that holds `;` in quotes"
        }
    }

    fn value(&mut self, property: Option<Property>) -> Result<String, &'static str> {
        match self.rest.chars().next() {
            // To ADO.NET a brace is an ordinary character, as in the password `{abc`.
            Some('{') if self.is_jdbc() || property.is_some() => {
                let mut value = self.quoted('}')?;
                // Microsoft documents `retryExec={a};{b}`, although its driver refuses that.
                while property.is_some_and(Property::holds_rules)
                    && skip_separators(self.rest).starts_with('{')
                {
                    self.rest = skip_separators(self.rest);
                    value.push(';');
                    value += &self.quoted('}')?;
                }
                Ok(value)
            }
            Some(quote @ ('"' | '\'')) if !self.is_jdbc() => self.quoted(quote),
            _ => {
                let value;
                (value, self.rest) =
                    self.rest.split_at(self.rest.find(';').unwrap_or(self.rest.len()));
                Ok(value.trim_end().to_owned())
            }
        }
    }

    /// Reads from an opening mark to `close`, which stands for itself when doubled.
    fn quoted(&mut self, close: char) -> Result<String, &'static str> {
        let mut value = String::new();
        let mut rest = &self.rest[1..];
        loop {
            let (part, after) =
                rest.split_once(close).ok_or("expected the value's closing brace or quote")?;
            value += part;
            let Some(after_escape) = after.strip_prefix(close) else {
                self.rest = after.trim_start();
                break;
            };
            value.push(close);
            rest = after_escape;
        }
        if self.rest.is_empty() || self.rest.starts_with(';') {
            Ok(value)
        } else {
            Err("expected `;` after the value's closing brace or quote")
        }
    }
}

fn skip_separators(text: &str) -> &str {
    text.trim_start_matches(|next: char| next == ';' || next.is_whitespace())
}

fn malformed(problem: &str) -> ConfigError {
    ConfigError::new(problem, Some("R_errorConnectionString"))
}

#[cfg(test)]
mod tests {
    use crate::rules::Settings;

    #[test]
    fn the_driver_gets_its_own_properties_as_typed() {
        for (text, rest) in [
            ("sqlite:a.db?retryExec=5:3", "sqlite:a.db"),
            ("mysql://u:p%40@h?a=b+c%20&retryConn=+1&d#e", "mysql://u:p%40@h?a=b+c%20&d#e"),
            ("jdbc:sqlserver://h;retryExec={1:1};{2:2};a={;}}}", "jdbc:sqlserver://h;a={;}}}"),
            ("Server=h;Connect Timeout=5;Pwd='a;b'", "Server=h;Pwd='a;b'"),
        ] {
            assert_eq!(Settings::split_connection_string(text).unwrap().1, rest);
        }
    }

    #[test]
    fn properties_come_unescaped_and_in_order() {
        for (text, expected) in [
            ("jdbc:sqlserver://h\\i:1; a = {é;}}} ;b='c'", "server=h\\i:1|a=é;}|b='c'"),
            ("jdbc:sqlserver://;serverName=h", "serverName=h"),
            ("User ID = u ;Pwd=\"a\"\";b\";c={d};e=", "User ID=u|Pwd=a\";b|c={d}|e="),
        ] {
            let pairs = Settings::connection_properties(text).unwrap();
            let pairs: Vec<_> =
                pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
            assert_eq!(pairs.join("|"), expected);
        }
        assert!(Settings::connection_properties("postgres://h").is_err());
    }
}
