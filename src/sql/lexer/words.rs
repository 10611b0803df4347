//! Words, numbers and variables.

use super::{Lexer, Token};
use crate::dialect::Dialect;

/// The length of the non-ASCII space that `text` starts with, if it does.
fn wide_space(text: &[u8]) -> Option<usize> {
    match text {
        [0xC2, 0x85 | 0xA0, ..] => Some(2),
        [0xE1, 0x9A, 0x80, ..]
        | [0xE2, 0x80, 0x80..=0x8B | 0xA8 | 0xA9 | 0xAF, ..]
        | [0xE2, 0x81, 0x9F, ..]
        | [0xE3, 0x80, 0x80, ..]
        | [0xEF, 0xBB, 0xBF, ..] => Some(3),
        _ => None,
    }
}

impl Lexer<'_> {
    #[inline(always)]
    fn word_end(&self, mut index: usize) -> usize {
        while let Some(&byte) = self.text.get(index) {
            if !self.alphabet.in_word[usize::from(byte)]
                && (byte.is_ascii() || wide_space(&self.text[index..]).is_some())
            {
                break;
            }
            index += 1;
        }
        index
    }

    #[inline(always)]
    pub(super) fn word(&mut self) -> Token {
        self.position = self.word_end(self.position);
        if self.position - self.start > 1 {
            Token::of_word(&self.text[self.span()])
        } else if self.byte_at(self.position) == b'\''
            && self.dialect == Dialect::Postgres
            && self.text[self.start].eq_ignore_ascii_case(&b'e')
        {
            self.escape_string()
        } else {
            Token::Name
        }
    }

    pub(super) fn after_wide_character(&mut self) -> Option<Token> {
        let Some(len) = wide_space(&self.text[self.start..]) else { return Some(self.word()) };
        self.position = self.start + len;
        None
    }

    #[inline(always)]
    pub(super) fn after_dot(&mut self) -> Token {
        match self.byte_at(self.position) {
            b'0'..=b'9' if !self.dot_qualifies_digits() => {
                self.position = self.start;
                self.number()
            }
            byte if byte.is_ascii_alphanumeric() || byte == b'_' => {
                self.position = self.word_end(self.position);
                Token::Member
            }
            _ => Token::Dot,
        }
    }

    /// To MySQL `t.5x` is a column, and `t .5x` has a number in it.
    fn dot_qualifies_digits(&self) -> bool {
        self.dialect == Dialect::MySql
            && self.token.is_word()
            && self.alphabet.in_word[usize::from(self.text[self.start - 1])]
    }

    /// A number ends where the server ends it, since a keyword may follow with no space.
    #[inline(always)]
    pub(super) fn number(&mut self) -> Token {
        let integer_end = self.digits_end(self.position);
        self.position = integer_end;
        let next = self.byte_at(integer_end);
        if next == b'.' || self.alphabet.in_word[usize::from(next)] {
            return self.number_after_integer();
        }
        Token::Number
    }

    fn number_after_integer(&mut self) -> Token {
        let tsql = self.dialect == Dialect::MsSql;
        let integer_end = self.position;
        if tsql && matches!(self.text[self.start..=integer_end], [b'0', b'x' | b'X']) {
            self.position = self.skip_while(integer_end + 1, |byte| byte.is_ascii_hexdigit());
            return Token::Number;
        }
        if self.byte_at(self.position) == b'.' {
            self.position = self.digits_end(self.position + 1);
        }
        if matches!(self.byte_at(self.position), b'e' | b'E') {
            let signed = matches!(self.byte_at(self.position + 1), b'+' | b'-');
            let exponent = self.position + 1 + usize::from(signed);
            if self.byte_at(exponent).is_ascii_digit() {
                self.position = self.digits_end(exponent);
            } else if tsql {
                self.position += 1;
            }
        }
        // A MySQL name may start with digits.
        if self.dialect == Dialect::MySql && self.position == integer_end {
            self.position = self.word_end(integer_end);
            return Token::Name;
        }
        Token::Number
    }

    #[inline(always)]
    fn digits_end(&self, index: usize) -> usize {
        self.skip_while(index, |byte| byte.is_ascii_digit())
    }

    #[inline]
    pub(super) fn variable(&mut self) -> Token {
        self.position = self.word_end(self.skip_while(self.position, |byte| byte == b'@'));
        Token::Variable
    }

    /// SQLite takes a Tcl array index, quotes and all, as part of a parameter's name.
    #[inline(always)]
    pub(super) fn sqlite_parameter(&mut self) -> Token {
        self.position = self.word_end(self.position);
        if self.byte_at(self.position) == b'(' {
            let end = self.skip_while(self.position, |byte| byte != b')' && byte > b' ');
            if self.byte_at(end) != b')' {
                return self.give_up();
            }
            self.position = end + 1;
        }
        Token::Variable
    }
}
