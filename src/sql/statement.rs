//! Tells PostgreSQL, MySQL and SQLite statements apart by their first words.

use super::Kind;
use super::lexer::Token::*;
use super::plain_read::ReadCheck;
use super::script::Script;
use crate::dialect::Dialect::{MySql, Postgres, Sqlite};

impl Script<'_> {
    #[inline]
    pub fn statement(&mut self) -> Kind {
        let is_explained = matches!(self.lexer.token, Explain | Describe | Desc | Analyze);
        let kind = loop {
            if let Some(kind) = self.dispatch() {
                break kind;
            }
        };
        if kind == Kind::Read {
            // What is left of a read is explained or shown, and does not run.
            self.lexer.skip_statement();
        } else {
            self.step_to(|_| false);
        }
        self.expressions.changes_rows &= !is_explained;
        kind
    }

    /// Reads as much of a statement as it takes to classify it. `None` after a prefix that wraps
    /// another statement.
    #[inline]
    fn dispatch(&mut self) -> Option<Kind> {
        while self.lexer.token == OpenParen {
            self.lexer.advance_inline();
        }
        self.start_statement();
        if self.lexer.token.starts_query() {
            return Some(self.query());
        }
        if self.lexer.at_statement_end() || self.lexer.depth > 0 {
            return Some(Kind::Opaque);
        }
        self.expressions.assigns_variables = self.may_assign_any_variable();
        self.step();
        let (first, second) = (self.lexer.previous, self.lexer.token);
        if self.lexer.dialect == MySql && second == Symbol && self.lexer.spells(":") {
            // Only a compound statement has a label.
            return Some(self.compound());
        }
        if first == Name || !first.is_word() {
            return Some(Kind::Opaque);
        }
        Some(match (first, self.lexer.dialect) {
            (Explain, _) | (Describe | Desc, MySql) => return self.explain(false),
            (Analyze, MySql) if !self.at_table_list() => return self.explain(true),
            (Show, Postgres | MySql) => Kind::Read,

            (Begin, MySql) if second != Work && !self.lexer.at_statement_end() => self.compound(),
            (If | Case | Loop | While | Repeat | For | Declare, MySql) => self.compound(),
            (Call | Execute, MySql) => {
                self.summary.tx.may_open = true;
                self.summary.calls_routine = true;
                Kind::Opaque
            }
            (Call | Execute, Postgres) | (Do, Postgres | MySql) => {
                self.summary.calls_routine = true;
                Kind::Opaque
            }

            (Begin, _) => self.begin(),
            (Start, _) if second == Transaction => self.begin(),
            (Commit | Rollback, _) | (End, Postgres | Sqlite) | (Abort, Postgres) => self.finish(),
            (Prepare, Postgres) if second == Transaction => self.prepare_transaction(),
            (Savepoint, _) => self.savepoint(),
            (Release, _) => self.release(),
            (Xa, MySql) => self.xa(),

            (Set, MySql) if second == Statement => {
                self.lexer.seek(|lexer| lexer.token == For && lexer.depth == 0);
                self.lexer.eat(For);
                return None;
            }
            (Set, MySql) => self.mysql_set(),
            (Set, Postgres) => self.postgres_set(),
            (Use, MySql) | (Listen | Unlisten | Reset | Discard | Load, Postgres) => {
                self.sets_session();
                Kind::Write
            }

            (Create | Alter | Drop, _) => self.definition(first),
            (_, MySql) => self.mysql_administration(first),
            (Copy, Postgres) => {
                self.expressions.runs = second == OpenParen;
                if self.step_to(|lexer| lexer.token == Program) {
                    Kind::Opaque
                } else {
                    Kind::Write
                }
            }
            (Prepare, Postgres) => self.postgres_prepare(),
            (Declare, Postgres) => self.postgres_cursor(),
            (Deallocate, Postgres) => {
                self.summary.changes_session = true;
                Kind::Write
            }
            (Refresh, Postgres) if self.lexer.seek(|lexer| lexer.token == Concurrently) => {
                Kind::Opaque
            }
            (Refresh | Truncate | Grant | Revoke | Comment | Lock | Notify | Close, Postgres)
            | (Analyze, Sqlite) => Kind::Write,
            (Pragma, Sqlite) => self.sqlite_pragma(),
            (Attach | Detach, Sqlite) => {
                self.sets_session();
                Kind::Write
            }
            _ => Kind::Opaque,
        })
    }

    /// Whether a MySQL statement starts here that writes to the user variables that it names.
    pub fn may_assign_any_variable(&self) -> bool {
        matches!(self.lexer.token, Call | Execute | Load) || self.lexer.spells("get")
    }

    fn query(&mut self) -> Kind {
        if matches!(self.lexer.token, Select | With | Values | Table) {
            let mut check = ReadCheck::new();
            while check.accepts(&self.lexer) {
                self.step();
                if self.lexer.at_statement_end() {
                    return if self.expressions.has_effects() { Kind::Write } else { Kind::Read };
                }
            }
        }
        // `OR FAIL` keeps the rows that were changed before the error.
        if self.lexer.dialect == Sqlite
            && self.step_to(|lexer| matches!(lexer.token, Insert | Update))
        {
            self.step();
            if self.lexer.token == Or && self.lexer.peek() == Fail {
                return Kind::Opaque;
            }
        }
        Kind::Write
    }

    /// `EXPLAIN` runs its statement only under `ANALYZE`.
    fn explain(&mut self, mut runs: bool) -> Option<Kind> {
        while !self.lexer.at_statement_end() {
            match self.lexer.token {
                Analyze | Analyse => runs = self.lexer.dialect != Sqlite,
                // An option's name may be quoted, and even escaped.
                Quoted => runs |= self.lexer.dialect == Postgres,
                // A trigger's body has semicolons, and an `END` that is no commit.
                Create if self.lexer.dialect == Sqlite => {
                    self.lexer.advance();
                    self.skip_explained_definition();
                    break;
                }
                token
                    if token.starts_query()
                        || matches!(token, Create | Execute | Declare | Refresh) =>
                {
                    return (!runs).then_some(Kind::Read);
                }
                _ => {}
            }
            self.lexer.advance();
        }
        Some(Kind::Read)
    }
}
