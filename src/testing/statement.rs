//! Reads just enough SQL to find the statements that begin and end transactions.
//!
//! This is apart from the crate's own lexer on purpose: a test tool must not share its mistakes.

use super::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Control {
    Begin,
    Commit,
    Rollback,
}

/// The SQL that one request runs.
#[derive(Clone)]
pub(super) struct Sql {
    pub lowercase: String,
    /// Each kind at most once.
    pub controls: Vec<Control>,
}

impl Sql {
    pub fn new(text: &[u8], protocol: Protocol) -> Self {
        let lowercase = String::from_utf8_lossy(text).to_lowercase();
        let mut tokens = Tokens { rest: lowercase.as_bytes(), protocol }.peekable();
        let mut controls = Vec::new();
        while tokens.peek().is_some() {
            let mut statement = tokens.by_ref().take_while(|token| *token != b";").fuse();
            let first_words = std::array::from_fn(|_| statement.next().unwrap_or_default());
            statement.for_each(drop);
            controls.extend(control(first_words, protocol).filter(|new| !controls.contains(new)));
        }
        Self { lowercase, controls }
    }

    /// Adds another statement of the same request.
    pub fn append(&mut self, other: &Self) {
        self.lowercase.push_str(";\n");
        self.lowercase.push_str(&other.lowercase);
        for control in &other.controls {
            if !self.controls.contains(control) {
                self.controls.push(*control);
            }
        }
    }
}

fn control(first_words: [&[u8]; 3], protocol: Protocol) -> Option<Control> {
    match (first_words, protocol) {
        ([b"begin", b"not", b"atomic"], _) => None,
        ([b"begin", ..] | [b"start", b"transaction", _], _) => Some(Control::Begin),
        ([b"commit", ..], _) | ([b"end", ..], Protocol::Postgres) => Some(Control::Commit),
        ([b"rollback", b"to", _] | [b"rollback", _, b"to"], _) => None,
        ([b"rollback", ..], _) | ([b"abort", ..], Protocol::Postgres) => Some(Control::Rollback),
        _ => None,
    }
}

/// Words, quoted texts and single symbols, without the spaces and comments between them.
struct Tokens<'a> {
    rest: &'a [u8],
    protocol: Protocol,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let is_mysql = self.protocol == Protocol::MySql;
        loop {
            let text = self.rest.trim_ascii_start();
            let (length, is_comment) = match text {
                [] => return None,
                [b'-', b'-', ..] => (length_through(text, 2, b"\n"), true),
                [b'#', ..] if is_mysql => (length_through(text, 1, b"\n"), true),
                [b'/', b'*', ..] => (length_through(text, 2, b"*/"), true),
                [b'e', b'\'', ..] => (1 + quoted_length(&text[1..], true), false),
                [b'\'' | b'"', ..] => (quoted_length(text, is_mysql), false),
                [b'`', ..] if is_mysql => (quoted_length(text, false), false),
                [b'$', ..] if !is_mysql => (dollar_quoted_length(text), false),
                _ => (text.iter().take_while(|byte| is_in_word(**byte)).count().max(1), false),
            };
            let (token, rest) = text.split_at(length);
            self.rest = rest;
            if !is_comment {
                return Some(token);
            }
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn length_through(text: &[u8], start: usize, end: &[u8]) -> usize {
    memchr::memmem::find(&text[start..], end).map_or(text.len(), |at| start + at + end.len())
}

fn quoted_length(text: &[u8], backslash_escapes: bool) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != text[0] {
        at += if backslash_escapes && text[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// The length of `$tag$ ... $tag$`, or 1 for the `$` of a parameter.
fn dollar_quoted_length(text: &[u8]) -> usize {
    let tag = text[1..].iter().take_while(|byte| is_in_word(**byte) && **byte != b'$').count();
    match text.get(1 + tag) {
        Some(b'$') => length_through(text, tag + 2, &text[..tag + 2]),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::Control::{Begin, Commit, Rollback};
    use super::Protocol::{MySql, Postgres};
    use super::*;

    #[test]
    fn finds_transaction_control_at_the_start_of_any_statement() {
        let cases: &[(Protocol, &str, &[Control])] = &[
            (
                MySql,
                "SET TRANSACTION READ ONLY; START TRANSACTION; INSERT INTO t SET a=1",
                &[Begin],
            ),
            (MySql, "COMMIT AND NO CHAIN NO RELEASE", &[Commit]),
            (MySql, "# why\nbegin;commit;begin;;rollback", &[Begin, Commit, Rollback]),
            (MySql, "BEGIN NOT ATOMIC SELECT 1; END", &[]),
            (MySql, r"select 'it\'s; commit', `a; commit`", &[]),
            (MySql, "ROLLBACK WORK TO SAVEPOINT a", &[]),
            (Postgres, "/* ; begin */ -- ; begin\n End", &[Commit]),
            (Postgres, "ROLLBACK TO a; select committed from commits", &[]),
            (Postgres, r"select $1, '\'; commit", &[Commit]),
            (Postgres, r"select E'\'; commit'", &[]),
            (Postgres, "DO $x$ BEGIN PERFORM 1; COMMIT; END $x$; abort", &[Rollback]),
            (Postgres, r"select e'unfinished\", &[]),
        ];
        for (protocol, text, expected) in cases {
            assert_eq!(Sql::new(text.as_bytes(), *protocol).controls, *expected, "{text}");
        }
    }
}
