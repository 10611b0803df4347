//! What a piece of SQL does, as far as a retry needs to know.
//!
//! Whether a statement may run again depends on whether it writes, whether an error undoes all of
//! it, and whether it leaves a transaction open. The first word tells none of these: a `SELECT`
//! can call a function that charges a card, and a `BEGIN` can follow it. So [`analyze`] reads the
//! whole text under its dialect's rules for strings, quoting and comments. When unsure it answers
//! [`Kind::Opaque`].
//!
//! Only the text is known here. A write hidden in a view, an operator or a function that shadows a
//! built-in goes unseen, and so does a table whose storage engine cannot roll back.

mod builtins;
mod calls;
mod compound;
#[cfg(any(feature = "sqlx-postgres", feature = "tokio-postgres"))]
pub(crate) mod copy;
mod ddl;
mod expressions;
mod lexer;
mod plain_read;
mod reading;
mod script;
mod session;
mod statement;
mod summary;
#[cfg(test)]
mod tests;
mod transaction;
mod tsql;

pub(crate) use summary::TxEffect;
pub use summary::{Kind, Scope, Summary};

use crate::dialect::Dialect;
use lexer::{Lexer, Mode, Token};

/// Classifies `sql`, in linear time and without allocating.
///
/// ```
/// use tower_db_retry::Dialect;
/// use tower_db_retry::sql::{Kind, analyze};
///
/// let kind = |sql| analyze(sql, Dialect::Postgres).kind;
/// assert_eq!(kind("select count(*) from orders"), Kind::Read);
/// assert_eq!(kind("select charge_card(7)"), Kind::Write);
/// assert_eq!(kind("delete from carts; delete from orders"), Kind::Opaque);
/// ```
pub fn analyze(sql: &str, dialect: Dialect) -> Summary {
    let usual = reading::read(sql, dialect, Mode::USUAL);
    // Nearly all text reads the same on every server. The rest is read again for each way it can.
    Mode::alternatives(dialect, usual.depends_on)
        .fold(usual.summary, |summary, mode| reading::read(sql, dialect, mode).weaken(summary))
}

/// The first word of `sql` as written, past a byte order mark, whitespace, comments, `(` and `;`.
///
/// Reads no further than that word. `None` if the text is empty or starts with something else.
///
/// ```
/// use tower_db_retry::Dialect;
/// use tower_db_retry::sql::first_keyword;
///
/// assert_eq!(first_keyword("/* report */ (Select 1)", Dialect::MsSql), Some("Select"));
/// assert_eq!(first_keyword("-- nothing", Dialect::MsSql), None);
/// ```
pub fn first_keyword(sql: &str, dialect: Dialect) -> Option<&str> {
    let mut lexer = Lexer::new(sql, dialect, Mode::USUAL);
    while matches!(lexer.token, Token::OpenParen | Token::Semicolon) {
        lexer.advance();
    }
    sql.get(lexer.span()).filter(|_| lexer.token.is_word())
}

/// Whether the text starts with a query, a change to rows or a `COPY`, which fixes a transaction's snapshot.
pub(crate) fn takes_snapshot(sql: &str, dialect: Dialect) -> bool {
    let first = Lexer::new(sql, dialect, Mode::USUAL).token;
    first.starts_query() || first == Token::Copy
}

/// Whether nothing follows the first semicolon, if there is one.
pub(crate) fn is_one_statement(sql: &str, dialect: Dialect) -> bool {
    let mut lexer = Lexer::new(sql, dialect, Mode::USUAL);
    // T-SQL needs no semicolons. No transaction control of its own is longer than this.
    let mut words_left = if dialect == Dialect::MsSql { 2 } else { usize::MAX };
    while !lexer.at_statement_end() && words_left > 0 {
        lexer.advance();
        words_left -= 1;
    }
    while lexer.eat(Token::Semicolon) {}
    lexer.token == Token::EndOfText
}

/// The same as `analyze(sql, dialect).tx`, without lexing all of an ordinary statement.
#[inline]
pub(crate) fn transaction_effect(sql: &str, dialect: Dialect) -> TxEffect {
    if is_ordinary(sql, dialect) { TxEffect::default() } else { analyze(sql, dialect).tx }
}

/// Whether a quick look shows that the text leaves transactions alone.
#[inline]
fn is_ordinary(sql: &str, dialect: Dialect) -> bool {
    match dialect {
        Dialect::MsSql => !tsql::may_control_transactions(sql.as_bytes()),
        _ => is_one_query(sql, dialect),
    }
}

/// Whether the text is one query or change to rows, in a dialect that needs `;` between statements.
#[inline]
fn is_one_query(sql: &str, dialect: Dialect) -> bool {
    let lexer = Lexer::new(sql, dialect, Mode::USUAL);
    let text = sql.as_bytes().trim_ascii_end();
    lexer.token.starts_query()
        && lexer.depends_on == Mode::USUAL
        && memchr::memchr(b';', text.strip_suffix(b";").unwrap_or(text)).is_none()
}
