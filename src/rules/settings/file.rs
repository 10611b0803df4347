//! Reads `mssql-jdbc.properties`.
//!
//! Like the JDBC driver, it looks only at the lines that are ours, so another line's
//! `C:\users` cannot fail the file as it would in a real properties parser.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Property, Settings};
use crate::rules::error::{MAX_TEXT_BYTES, check_size};
use crate::rules::{ConfigError, Rules};

const COMMENT_MARKS: [&str; 5] = ["#", "!", ";", "//", "--"];

/// The file's text, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<String>, ConfigError> {
    let mut bytes = Vec::new();
    let limit = MAX_TEXT_BYTES as u64 + 1;
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(size) => check_size(size).map_err(|error| error.inside(path.display()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            tracing::debug!(path = %path.display(), "no retry settings file");
            return Ok(None);
        }
        Err(error) => {
            let error = ConfigError::new(error.to_string(), Some("R_errorReadingStream"));
            return Err(error.inside(path.display()));
        }
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Some(text.into_owned()))
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Settings, ConfigError> {
    parse_lines(text).map_err(|error| error.inside(path.display()))
}

fn parse_lines(text: &str) -> Result<Settings, ConfigError> {
    if text.contains('\0') {
        let problem = "expected text in UTF-8, or in UTF-16 with a byte-order mark";
        return Err(ConfigError::new(problem, None));
    }
    let mut settings = Settings::default();
    let mut rule_lines = Vec::new();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let at_line = |error: ConfigError| error.inside(format_args!("line {}", index + 1));
        let Some((property, value)) = parse_line(line).map_err(at_line)? else { continue };
        property.set(&mut settings, &value).map_err(at_line)?;
        if property.holds_rules() {
            rule_lines.push((property, value));
        }
    }
    // In the JDBC driver's file, repeated lines of rules add up.
    for property in [Property::RetryExec, Property::RetryConn] {
        let lines = rule_lines.iter().filter(|(named, _)| *named == property);
        let values: Vec<&str> = lines.map(|(_, value)| value.as_str()).collect();
        if values.len() > 1 {
            property.set(&mut settings, &values.join(";"))?;
        }
    }
    settings.checked()
}

fn parse_line(line: &str) -> Result<Option<(Property, String)>, ConfigError> {
    // Joining two files leaves a byte-order mark in the middle.
    let line = line.trim_start_matches('\u{feff}').trim();
    if COMMENT_MARKS.iter().any(|mark| line.starts_with(mark)) {
        return Ok(None);
    }
    let line = line.split_once('#').map_or(line, |(before_comment, _)| before_comment);
    let (name, value) = line.split_once(['=', ':']).unzip();
    match (Property::recognize(name.unwrap_or(line))?, value) {
        // Java's `Properties.store` writes a colon as `\:`.
        (Some(property), Some(value)) => Ok(Some((property, unquote(value).replace("\\:", ":")))),
        (Some(property), None) => {
            Err(ConfigError::new("expected `=` and a value", None).inside(property.name()))
        }
        (None, Some(_)) if line.parse::<Rules>().is_ok() => {
            Err(ConfigError::new("expected `retryExec=` before the rule on this line", None))
        }
        (None, _) => Ok(None),
    }
}

fn unquote(value: &str) -> &str {
    let value = value.trim();
    let between = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    between('"').or_else(|| between('\'')).unwrap_or(value)
}
