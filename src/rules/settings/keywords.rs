//! Finds our properties in PostgreSQL's `key=value key='a value'` strings.

use super::{Property, Settings, connection_string};
use crate::rules::ConfigError;

impl Settings {
    /// The settings in a PostgreSQL URL or keyword string, and the string without them. The text
    /// alone does not tell a keyword string from an ADO.NET one.
    pub(crate) fn split_postgres_string(text: &str) -> Result<(Self, String), ConfigError> {
        if text.matches([':', '=']).next() == Some(":") {
            return connection_string::split(text);
        }
        let (mut settings, mut kept, mut rest) = (Self::default(), String::new(), text);
        while let Some((name, value, after)) = first_pair(rest) {
            match Property::recognize(name)? {
                Some(property) => property.set(&mut settings, &value)?,
                None => kept += &rest[..rest.len() - after.len()],
            }
            rest = after;
        }
        // What is not a pair is the driver's to reject.
        Ok((settings, kept + rest))
    }
}

/// The name, the value without its quotes and escapes, and the text that follows.
fn first_pair(text: &str) -> Option<(&str, String, &str)> {
    let (name, rest) = text.split_once('=')?;
    let rest = rest.trim_start();
    let quoted = rest.strip_prefix('\'');
    let (mut characters, mut value) = (quoted.unwrap_or(rest).chars(), String::new());
    loop {
        let here = characters.as_str();
        match (characters.next(), quoted.is_some()) {
            (Some('\''), true) => return Some((name.trim(), value, characters.as_str())),
            (None, true) => return None,
            (next, false) if next.is_none_or(char::is_whitespace) => {
                return Some((name.trim(), value, here));
            }
            (Some('\\'), _) => value.extend(characters.next()),
            (next, _) => value.extend(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::Settings;

    #[test]
    fn the_driver_gets_its_own_keywords_as_typed() {
        for (text, rest) in [
            ("host='h' password='a;b \\' queryTimeout=x'", None),
            ("host=::1 password=é\\ ;b", None),
            ("host=h password='open", None),
            ("host=h retryExec = '40001:3;40P01:2' user=u", Some("host=h user=u")),
            ("postgres://h?queryTimeout=5", Some("postgres://h")),
        ] {
            assert_eq!(Settings::split_postgres_string(text).unwrap().1, rest.unwrap_or(text));
        }
    }
}
