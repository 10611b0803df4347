//! Builds the `options` of PostgreSQL's login, which the server splits like a command line.

use super::names::{self, Key};
use super::pair::Pair;

/// Empty if no parameter needs it.
pub(super) fn options(pairs: &[Pair<'_>]) -> Result<String, String> {
    let mut words = Vec::new();
    let written: Vec<_> = pairs.iter().filter(|pair| pair.key == Some(Key::Options)).collect();
    for pair in written.iter().filter(|pair| !pair.value.is_empty()) {
        // It would join the next setting to this one.
        if pair.value.chars().rev().take_while(|last| *last == '\\').count() % 2 == 1 {
            return Err(pair.expected("no `\\` at its end"));
        }
        words.push(pair.value.clone());
    }
    let mut set = Vec::<(String, String, &Pair<'_>)>::new();
    for pair in pairs {
        let Some((name, value)) = setting(pair)? else { continue };
        let assignment = format!("{name}=");
        if let Some(other) = written.iter().find(|other| {
            let text = other.value.to_lowercase().replace("-c", " ").replace('-', "_");
            text.split(' ').any(|word| word.trim_start_matches('_').starts_with(&assignment))
        }) {
            return Err(pair.conflicts_with(other));
        }
        match set.iter().find(|(known, ..)| *known == name) {
            Some((_, old, other)) if *old != value && other.value != pair.value => {
                return Err(pair.conflicts_with(other));
            }
            Some(_) => {}
            None => {
                words.push(format!("-c {}", escape(&(assignment + &value))));
                set.push((name, value, pair));
            }
        }
    }
    Ok(words.join(" "))
}

/// The schemas that the parameters name, in order.
pub(crate) fn search_path(pairs: &[Pair<'_>]) -> Result<Vec<String>, String> {
    let is_path = |pair: &&Pair<'_>| matches!(pair.key, Some(Key::Schema | Key::SearchPath));
    let Some((_, list)) = pairs.iter().find(is_path).map(setting).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let mut is_quoted = false;
    let names = list.split(|next| {
        is_quoted ^= next == '"';
        next == ',' && !is_quoted
    });
    let read = |name: &str| match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => name.to_ascii_lowercase(),
    };
    Ok(names.map(str::trim).map(read).collect())
}

fn setting(pair: &Pair<'_>) -> Result<Option<(String, String)>, String> {
    let (name, value) = match (pair.key, names::setting(&pair.name)) {
        (Some(Key::Schema | Key::SearchPath), _) if pair.value.is_empty() => {
            return Err(pair.expected("a schema's name"));
        }
        (Some(Key::Schema), _) => {
            ("search_path", format!("\"{}\"", pair.value.replace('"', "\"\"")))
        }
        (Some(Key::SearchPath), _) => ("search_path", pair.value.clone()),
        (_, Some(name)) => (name, pair.value.clone()),
        _ => return Ok(None),
    };
    Ok(Some((name.to_lowercase(), value)))
}

/// sqlx's own escaping misses tabs and line breaks, where the server splits too.
fn escape(word: &str) -> String {
    let mut escaped = String::new();
    for next in word.chars() {
        if next.is_whitespace() || next == '\\' {
            escaped.push('\\');
        }
        escaped.push(next);
    }
    escaped
}
