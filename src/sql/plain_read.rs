//! Decides, token by token, whether a query's clauses leave it a plain read.

use super::lexer::Lexer;
use super::lexer::Token::{self, *};
use crate::dialect::Dialect::{MsSql, MySql};

pub(super) struct ReadCheck {
    before_previous: Token,
    /// The depth at which T-SQL's `@x =` assigns instead of comparing.
    select_list_depth: Option<usize>,
}

impl ReadCheck {
    pub fn new() -> Self {
        Self { before_previous: Semicolon, select_list_depth: None }
    }

    /// Must see every token of the statement in order, until it first answers no.
    #[inline(always)]
    pub fn accepts(&mut self, lexer: &Lexer) -> bool {
        let accepted = if lexer.token.is_keyword() {
            self.accepts_keyword(lexer)
        } else {
            !matches!(lexer.token, Equals | Assign | Member) || !self.assigns(lexer)
        };
        self.before_previous = lexer.previous;
        accepted
    }

    #[inline]
    fn accepts_keyword(&mut self, lexer: &Lexer) -> bool {
        let depth = lexer.depth;
        match lexer.token {
            // A `MERGE` has one of these too, or an `INSERT`.
            Into | Update | Delete => return false,
            Insert => return lexer.dialect == MySql && lexer.peek() == OpenParen,
            Share => return !matches!(lexer.previous, For | Key | In),
            For => return (self.before_previous, lexer.previous) != (Next, Value),
            Updlock | Xlock | Holdlock | Tablock | Tablockx => return lexer.dialect != MsSql,
            Select | Values | Table
                if self.select_list_depth.is_none_or(|outer| depth <= outer) =>
            {
                self.select_list_depth = Some(depth);
            }
            From | Where | Case if self.select_list_depth == Some(depth) => {
                self.select_list_depth = None;
            }
            _ => {}
        }
        true
    }

    #[inline]
    fn assigns(&self, lexer: &Lexer) -> bool {
        match (lexer.token, lexer.dialect) {
            (Assign, _) => true,
            // MariaDB's Oracle mode advances a sequence with `name.nextval`.
            (Member, MySql) => lexer.spells("nextval"),
            (Equals, MsSql) if self.select_list_depth == Some(lexer.depth) => {
                matches!((self.before_previous, lexer.previous), (_, Variable) | (Variable, Symbol))
            }
            _ => false,
        }
    }
}
