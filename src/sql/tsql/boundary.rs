//! Finds where a T-SQL statement ends, which no semicolon has to mark.

use crate::sql::builtins::{self, Word};
use crate::sql::lexer::Token::{self, *};
use crate::sql::lexer::{Lexeme, Lexer};

/// Whether `token` is a reserved word that can start a statement. The server asks for a semicolon
/// before any other.
#[inline(always)]
pub(super) fn may_start_statement(token: Token) -> bool {
    matches!(token, Select | Insert | Update | Delete | Merge | Set | Exec | Execute | Declare)
        || matches!(token, Begin | Commit | Rollback | Save | If | Else | While | End | Goto)
        || matches!(token, Return | Break | Continue | Print | Raiserror | Waitfor | Use)
        || matches!(token, Create | Alter | Drop | Truncate | Add | Grant | Revoke | Deny)
        || matches!(token, Open | Close | Fetch | Deallocate | Readtext | Writetext | Updatetext)
        || matches!(token, Backup | Restore | Bulk | Checkpoint | Dbcc | Kill | Reconfigure)
        || matches!(token, Revert | Setuser | Shutdown)
}

/// A part of the statement that is still to come, and could be taken for another statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    Nothing,
    /// The statement after a `WITH` list.
    Body,
    /// The rows of an `INSERT`, or the query of a view.
    Rows,
    /// The `SET` of an `UPDATE`.
    Assignments,
    /// What an `ALTER` does.
    Action,
    /// What a `DROP` drops. Given several, it drops those that it can.
    OneName,
}

pub(super) struct Boundary {
    awaits: Awaits,
    open_cases: usize,
    /// The last two tokens outside parentheses, the latest first.
    outer: [Token; 2],
    latest_outer: Lexeme,
    /// The tokens since `outer` are all opening parentheses.
    only_opened: bool,
    /// What was read as one statement runs as several.
    pub is_batch: bool,
}

impl Boundary {
    pub fn new(awaits: Awaits) -> Self {
        Self {
            awaits,
            open_cases: 0,
            outer: [Semicolon; 2],
            latest_outer: Lexeme::NONE,
            only_opened: true,
            is_batch: false,
        }
    }

    /// Whether the statement ends before this token. Must see each one after the first.
    #[inline(always)]
    pub fn is_at(&mut self, lexer: &Lexer) -> bool {
        let token = lexer.token;
        if lexer.at_statement_end() {
            return true;
        }
        if lexer.depth > 0 {
            if token == Select && self.only_opened {
                self.note_subquery(lexer);
            }
            self.only_opened &= token == OpenParen;
            return false;
        }
        if token != Name && token.is_word() && !self.continues_with(lexer) {
            return true;
        }
        self.is_batch |= token == Comma && self.awaits == Awaits::OneName;
        self.outer = [token, self.outer[0]];
        self.latest_outer = lexer.lexeme();
        self.only_opened = true;
        false
    }

    /// `(SELECT` right after a complete value is the next statement.
    fn note_subquery(&mut self, lexer: &Lexer) {
        if self.awaits == Awaits::Rows && self.outer[0] != Top {
            self.awaits = Awaits::Nothing;
            return;
        }
        self.is_batch |= match self.outer {
            [_, Top] => false,
            [Number | Quoted | Variable | CloseParen, _] => true,
            // With more parentheses it is an argument.
            [Member, _] => lexer.depth == 1,
            [last, _] if last.is_word() => {
                lexer.depth == 1
                    && builtins::look_up(self.latest_outer.bare(lexer), lexer.dialect)
                        == Word::Unknown
            }
            _ => false,
        };
    }

    #[inline]
    fn continues_with(&mut self, lexer: &Lexer) -> bool {
        let (token, previous) = (lexer.token, lexer.previous);
        self.awaits = match (self.awaits, token) {
            (Awaits::Body, Insert) => Awaits::Rows,
            (Awaits::Body, Update) => Awaits::Assignments,
            (Awaits::Body, Select | Delete | Merge)
            | (Awaits::Rows, Select | Values)
            | (Awaits::Assignments, Set)
            | (Awaits::Action, Add) => Awaits::Nothing,
            (Awaits::Action, Alter | Drop) if matches!(lexer.peek(), Column | Constraint) => {
                Awaits::Nothing
            }
            (_, Case) => {
                self.open_cases += 1;
                return true;
            }
            (_, Else | End) if self.open_cases > 0 => {
                self.open_cases -= usize::from(token == End);
                return true;
            }
            _ => return !may_start_statement(token) || is_clause(previous, lexer),
        };
        true
    }
}

/// Whether a word that can start a statement is, after `previous`, only a clause of one.
#[inline]
fn is_clause(previous: Token, lexer: &Lexer) -> bool {
    match (previous, lexer.token) {
        (Union | All | Except | Intersect, Select)
        | (Then, Insert | Update | Delete)
        | (For, Update)
        | (Row | Rows, Fetch)
        | (With, Rollback | Grant) => true,
        // A `MERGE` action, or a foreign key's.
        (Update | Delete, Set) => true,
        (On, Update | Delete) => matches!(lexer.peek(), Cascade | No | Set),
        (_, Merge) => lexer.peek() == Join,
        // `DROP TABLE IF EXISTS t`, as opposed to `IF EXISTS (..)`.
        (_, If) if previous.is_word() && !may_start_statement(previous) => {
            let mut ahead = lexer.clone();
            ahead.advance();
            ahead.eat(Exists) && ahead.token != OpenParen
        }
        _ => false,
    }
}
