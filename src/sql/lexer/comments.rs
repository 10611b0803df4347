//! Comments. Each function returns a token only when there was no comment to skip after all.

use super::{Lexer, Mode, Token};
use crate::dialect::Dialect;

impl Lexer<'_> {
    #[inline]
    pub(super) fn after_two_dashes(&mut self) -> Option<Token> {
        // To MySQL, `1--1` is a subtraction.
        let spaced = matches!(self.byte_at(self.position + 1), 0..=b' ' | 0x7F);
        if self.dialect == Dialect::MySql && !spaced {
            return Some(Token::Symbol);
        }
        self.line_comment()
    }

    #[inline]
    pub(super) fn line_comment(&mut self) -> Option<Token> {
        let other_end = match self.dialect {
            Dialect::Postgres => b'\r',
            Dialect::MsSql if !self.mode.has(Mode::IGNORES_CARRIAGE_RETURN) => b'\r',
            Dialect::MsSql | Dialect::MySql | Dialect::Sqlite => b'\n',
        };
        self.position = self.find(self.position, b'\n', other_end).unwrap_or(self.text.len());
        if self.dialect == Dialect::MsSql
            && self.byte_at(self.position) == b'\r'
            && self.byte_at(self.position + 1) != b'\n'
        {
            self.depends_on = self.depends_on.with(Mode::IGNORES_CARRIAGE_RETURN);
        }
        None
    }

    pub(super) fn block_comment(&mut self) -> Option<Token> {
        self.position += 1;
        if self.dialect == Dialect::MySql && self.enter_executable_comment() {
            return None;
        }
        let nests = matches!(self.dialect, Dialect::Postgres | Dialect::MsSql);
        let mut depth = 1_usize;
        let mut from = self.position;
        while let Some(index) = self.find(from, b'*', if nests { b'/' } else { b'*' }) {
            from = index + 2;
            match (self.text[index], self.byte_at(index + 1)) {
                (b'*', b'/') if depth == 1 => {
                    self.position = from;
                    return None;
                }
                (b'*', b'/') => depth -= 1,
                (b'/', b'*') => depth += 1,
                _ => from -= 1,
            }
        }
        Some(self.give_up())
    }

    /// MySQL runs what is inside `/*! .. */`, and MariaDB also what is inside `/*M! .. */`.
    fn enter_executable_comment(&mut self) -> bool {
        let (marker_end, mariadb_only) = match self.text[self.position..] {
            [b'!', ..] => (self.position + 1, false),
            [b'M', b'!', ..] => (self.position + 2, true),
            _ => return false,
        };
        let digits =
            self.text[marker_end..].iter().take(6).take_while(|byte| byte.is_ascii_digit());
        let version_len = Some(digits.count()).filter(|&len| len >= 5);
        if mariadb_only || version_len.is_some() {
            if self.mode.has(Mode::SKIPS_VERSIONED) {
                return false;
            }
            self.depends_on = self.depends_on.with(Mode::SKIPS_VERSIONED);
        }
        self.position = marker_end + version_len.unwrap_or(0);
        self.in_executable_comment = true;
        true
    }
}
