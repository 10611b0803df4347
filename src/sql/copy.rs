//! Which way a PostgreSQL `COPY` moves its rows.

use super::is_one_statement;
use super::lexer::{Lexer, Mode, Token};
use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    FromClient,
    ToClient,
}

/// `None` unless the text is one `COPY` whose other end is the client.
pub(crate) fn direction(sql: &str) -> Option<Direction> {
    let mut lexer = Lexer::new(sql, Dialect::Postgres, Mode::USUAL);
    if lexer.token != Token::Copy || !is_one_statement(sql, Dialect::Postgres) {
        return None;
    }
    lexer.seek(|lexer| lexer.depth == 0 && matches!(lexer.token, Token::From | Token::To));
    let direction = if lexer.eat(Token::From) {
        Direction::FromClient
    } else {
        lexer.eat(Token::To).then_some(Direction::ToClient)?
    };
    // The server takes either word in either direction.
    (lexer.spells("stdin") || lexer.spells("stdout")).then_some(direction)
}
