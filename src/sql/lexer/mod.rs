//! Splits SQL into tokens, one at a time.

mod alphabet;
mod comments;
mod mode;
mod quotes;
mod token;
mod words;

pub(super) use mode::Mode;
pub(super) use token::Token;

use std::ops::Range;

use crate::dialect::Dialect;
use alphabet::Alphabet;

/// A token and its place in the text.
#[derive(Clone, Copy)]
pub(super) struct Lexeme {
    pub token: Token,
    start: usize,
    end: usize,
}

impl Lexeme {
    /// What comes before a statement's first token.
    pub const NONE: Self = Self { token: Token::Semicolon, start: 0, end: 0 };

    /// The text without quotes, `@@` or a leading dot.
    #[inline(always)]
    pub fn bare<'a>(self, lexer: &Lexer<'a>) -> &'a [u8] {
        match (self.token, &lexer.text[self.start..self.end]) {
            (Token::Quoted, [_, bare @ .., _])
            | (Token::Variable, [b'@', b'@', bare @ ..])
            | (Token::Member, [_, bare @ ..])
            | (_, bare) => bare,
        }
    }

    #[inline(always)]
    pub fn spells(self, lexer: &Lexer, expected: &str) -> bool {
        self.bare(lexer).eq_ignore_ascii_case(expected.as_bytes())
    }
}

/// A cursor that rests on one token.
#[derive(Clone)]
pub(super) struct Lexer<'a> {
    pub text: &'a [u8],
    pub dialect: Dialect,
    pub token: Token,
    /// Where the token starts in `text`.
    pub start: usize,
    pub previous: Token,
    /// Parentheses that are open after the current token.
    pub depth: usize,
    /// The text read so far is a syntax error: something is unterminated, unbalanced or stray.
    pub malformed: bool,
    /// The rules under which the text read so far would split differently.
    pub depends_on: Mode,
    mode: Mode,
    alphabet: &'static Alphabet,
    position: usize,
    in_executable_comment: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, dialect: Dialect, mode: Mode) -> Self {
        let mut lexer = Self {
            text: sql.as_bytes(),
            dialect,
            token: Token::Semicolon,
            previous: Token::Semicolon,
            depth: 0,
            malformed: false,
            depends_on: Mode::USUAL,
            mode,
            alphabet: Alphabet::of(dialect),
            start: 0,
            position: sql.len() - sql.strip_prefix('\u{feff}').unwrap_or(sql).len(),
            in_executable_comment: false,
        };
        lexer.advance();
        lexer
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.position
    }

    #[inline(always)]
    pub fn lexeme(&self) -> Lexeme {
        Lexeme { token: self.token, start: self.start, end: self.position }
    }

    /// Whether the token spells `expected`, apart from case, quotes, `@@` and a leading dot.
    #[inline(always)]
    pub fn spells(&self, expected: &str) -> bool {
        self.lexeme().spells(self, expected)
    }

    /// Whether a name starts here that only this session can see: `#t`, `temp.t` or `pg_temp.t`.
    pub fn at_temporary_name(&self) -> bool {
        let is_schema =
            |name| self.spells(name) && matches!(self.peek(), Token::Member | Token::Dot);
        match self.dialect {
            Dialect::Postgres => is_schema("pg_temp"),
            Dialect::Sqlite => is_schema("temp"),
            Dialect::MsSql => self.lexeme().bare(self).starts_with(b"#") || is_schema("tempdb"),
            Dialect::MySql => false,
        }
    }

    pub fn at_statement_end(&self) -> bool {
        matches!(self.token, Token::Semicolon | Token::EndOfText)
    }

    /// Moves to the next token and returns the one it leaves.
    #[inline(never)]
    pub fn advance(&mut self) -> Token {
        self.advance_inline();
        self.previous
    }

    /// [`advance`](Self::advance) for the few loops that most of a long text passes through.
    #[inline(always)]
    pub fn advance_inline(&mut self) {
        self.previous = self.token;
        self.token = loop {
            if let Some(token) = self.scan() {
                break token;
            }
        };
    }

    /// Moves past the token if it is `expected`.
    pub fn eat(&mut self, expected: Token) -> bool {
        self.token == expected && self.advance() == expected
    }

    pub fn peek(&self) -> Token {
        let mut ahead = self.clone();
        ahead.advance();
        ahead.token
    }

    /// Moves to the first token that is `wanted`, or else to the end of the statement.
    pub fn seek(&mut self, wanted: impl Fn(&Self) -> bool) -> bool {
        while !self.at_statement_end() {
            if wanted(self) {
                return true;
            }
            self.advance_inline();
        }
        false
    }

    pub fn skip_statement(&mut self) {
        while !self.at_statement_end() {
            self.advance_inline();
        }
    }

    /// Consumes a token, or else some whitespace or a comment.
    #[inline(always)]
    fn scan(&mut self) -> Option<Token> {
        let mut start = self.position;
        let byte = loop {
            match self.text.get(start) {
                Some(1..=b' ') => start += 1,
                Some(&byte) => break byte,
                None => {
                    (self.start, self.position) = (start, start);
                    self.malformed |= self.depth > 0 || self.in_executable_comment;
                    return Some(Token::EndOfText);
                }
            }
        };
        (self.start, self.position) = (start, start + 1);
        if byte.is_ascii_alphabetic() {
            return Some(self.word());
        }
        if let Some(token) = self.alphabet.punctuation[usize::from(byte)] {
            return Some(token);
        }
        Some(match byte {
            b'(' => {
                self.depth += 1;
                Token::OpenParen
            }
            b')' => {
                self.malformed |= self.depth == 0;
                self.depth = self.depth.saturating_sub(1);
                Token::CloseParen
            }
            b';' => {
                self.malformed |= self.depth > 0;
                self.depth = 0;
                Token::Semicolon
            }
            b'0'..=b'9' => self.number(),
            b'.' => self.after_dot(),
            _ => return self.scan_by_dialect(byte),
        })
    }

    #[inline(always)]
    fn scan_by_dialect(&mut self, byte: u8) -> Option<Token> {
        use Dialect::{MsSql, MySql, Postgres, Sqlite};

        let next = self.byte_at(self.position);
        Some(match (byte, self.dialect) {
            (b'\'', _) | (b'"', MySql) => self.string(byte),
            (b'"', _) | (b'`', MySql | Sqlite) => self.quoted(byte),
            (b'[', Sqlite | MsSql) => self.quoted(b']'),
            (b'-', _) if next == b'-' => return self.after_two_dashes(),
            (b'#', MySql) => return self.line_comment(),
            (b'/', _) if next == b'*' => return self.block_comment(),
            (b'*', MySql) if next == b'/' && self.in_executable_comment => {
                self.in_executable_comment = false;
                self.position += 1;
                return None;
            }
            (b'$', Postgres) => self.after_dollar(),
            (b'$' | b'@' | b':' | b'#', Sqlite) => self.sqlite_parameter(),
            (b'@', MySql | MsSql) => self.variable(),
            (b':', _) if next == b':' => self.second_byte_of(Token::Cast),
            (b':', MySql) if next == b'=' => self.second_byte_of(Token::Assign),
            // MySQL's `\N` is NULL.
            (b'\\', MySql) if next == b'N' => self.second_byte_of(Token::Number),
            (b'\\', Postgres | MySql | Sqlite) => {
                self.malformed = true;
                Token::Symbol
            }
            (0, _) => self.give_up(),
            (0x80.., MsSql) => return self.after_wide_character(),
            (b'_' | 0x80.., _) | (b'$', MySql) | (b'#', MsSql) => self.word(),
            _ => Token::Symbol,
        })
    }

    fn second_byte_of(&mut self, token: Token) -> Token {
        self.position += 1;
        token
    }

    /// Ends the text here, because what follows cannot be split.
    #[cold]
    fn give_up(&mut self) -> Token {
        self.malformed = true;
        self.position = self.text.len();
        Token::EndOfText
    }

    /// The byte at `index`, or zero past the end.
    #[inline(always)]
    fn byte_at(&self, index: usize) -> u8 {
        self.text.get(index).copied().unwrap_or(0)
    }

    /// The first index from `index` on whose byte is not `accepted`.
    #[inline(always)]
    fn skip_while(&self, mut index: usize, accepted: impl Fn(u8) -> bool) -> usize {
        while self.text.get(index).is_some_and(|&byte| accepted(byte)) {
            index += 1;
        }
        index
    }

    /// The first index from `from` on that holds either byte.
    #[inline(always)]
    fn find(&self, from: usize, one: u8, other: u8) -> Option<usize> {
        // A call to `memchr` costs more than it saves on a match this near.
        const NEAR: usize = 8;
        for index in from..from + NEAR {
            let byte = *self.text.get(index)?;
            if byte == one || byte == other {
                return Some(index);
            }
        }
        memchr::memchr2(one, other, &self.text[from + NEAR..]).map(|offset| from + NEAR + offset)
    }
}
