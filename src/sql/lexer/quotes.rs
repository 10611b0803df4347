//! Strings and quoted names.

use super::{Lexer, Mode, Token};
use crate::dialect::Dialect;

impl Lexer<'_> {
    /// Text in which a backslash means nothing. A doubled `close` stands for itself.
    #[inline]
    pub(super) fn quoted(&mut self, close: u8) -> Token {
        while let Some(index) = self.find(self.position, close, close) {
            self.position = index + 1;
            if self.byte_at(self.position) != close
                || (close == b']' && self.dialect == Dialect::Sqlite)
            {
                return Token::Quoted;
            }
            self.position += 1;
        }
        self.give_up()
    }

    /// An ordinary string, in which the server's mode may decide what a backslash means.
    #[inline]
    pub(super) fn string(&mut self, quote: u8) -> Token {
        let rule = if quote == b'"' { Mode::ANSI_QUOTES } else { Mode::OTHER_BACKSLASH };
        match self.dialect {
            Dialect::Postgres => self.backslashed(quote, self.mode.has(rule), rule),
            Dialect::MySql => self.backslashed(quote, !self.mode.has(rule), rule),
            Dialect::Sqlite | Dialect::MsSql => self.quoted(quote),
        }
    }

    /// PostgreSQL's `E'..'`, which a string on a later line continues.
    pub(super) fn escape_string(&mut self) -> Token {
        loop {
            self.position += 1;
            let token = self.backslashed(b'\'', true, Mode::USUAL);
            let next = self.skip_while(self.position, |byte| byte.is_ascii_whitespace());
            let gap = &self.text[self.position..next];
            if self.byte_at(next) != b'\'' || !gap.iter().any(|byte| matches!(byte, b'\n' | b'\r'))
            {
                return token;
            }
            self.position = next;
        }
    }

    #[inline]
    fn backslashed(&mut self, quote: u8, escapes: bool, rule: Mode) -> Token {
        let mut from = self.position;
        while let Some(index) = self.find(from, quote, b'\\') {
            let before_quote = self.byte_at(index + 1) == quote;
            from = index + 2;
            if self.text[index] == quote {
                if !before_quote {
                    self.position = index + 1;
                    return Token::Quoted;
                }
            } else if before_quote {
                self.depends_on = self.depends_on.with(rule);
                from -= usize::from(!escapes);
            }
        }
        self.give_up()
    }

    /// PostgreSQL's `$1` or `$tag$..$tag$`.
    pub(super) fn after_dollar(&mut self) -> Token {
        if self.byte_at(self.position).is_ascii_digit() {
            self.position = self.skip_while(self.position, |byte| byte.is_ascii_digit());
            return Token::Variable;
        }
        let in_tag = |byte| byte != b'$' && self.alphabet.in_word[usize::from(byte)];
        let tag_end = self.skip_while(self.position, in_tag);
        if self.byte_at(tag_end) != b'$' {
            return Token::Symbol;
        }
        let tag = &self.text[self.position..=tag_end];
        let mut from = tag_end + 1;
        // A tag has no `$` inside, so a failed comparison never passes the next candidate.
        while let Some(index) = self.find(from, b'$', b'$') {
            from = index + 1;
            if tag.iter().zip(from..).all(|(&byte, index)| self.byte_at(index) == byte) {
                self.position = from + tag.len();
                return Token::Quoted;
            }
        }
        self.give_up()
    }
}
