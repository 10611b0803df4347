//! Tells PostgreSQL, MySQL and SQLite statements apart by their first words.

use super::Kind;
use super::lexer::Token::{self, *};
use super::plain_read::ReadCheck;
use super::script::Script;
use crate::Dialect::{MySql, Postgres, Sqlite};

/// Whether a statement that starts with `token` is a query or a change to rows.
pub(super) fn starts_query(token: Token) -> bool {
    matches!(token, Select | With | Values | Table | Insert | Update | Delete | Merge | Replace)
}

impl Script<'_> {
    #[inline]
    pub fn statement(&mut self) -> Kind {
        let kind = loop {
            if let Some(kind) = self.dispatch() {
                break kind;
            }
        };
        if !self.lexer.at_statement_end() {
            self.lexer.skip_statement();
        }
        kind
    }

    /// Reads as much of a statement as it takes to classify it. `None` after a prefix that wraps
    /// another statement.
    #[inline]
    fn dispatch(&mut self) -> Option<Kind> {
        while self.lexer.token == OpenParen {
            self.lexer.advance_inline();
        }
        if starts_query(self.lexer.token) {
            return Some(self.query());
        }
        if self.lexer.at_statement_end() || self.lexer.depth > 0 {
            return Some(Kind::Opaque);
        }
        self.lexer.advance_inline();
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
                self.summary.changes_session = true;
                Kind::Write
            }

            (Create | Alter | Drop, _) => self.definition(first),
            (_, MySql) => self.mysql_administration(first),
            (Copy, Postgres) if self.lexer.seek(|lexer| lexer.token == Program) => Kind::Opaque,
            (Refresh, Postgres) if self.lexer.seek(|lexer| lexer.token == Concurrently) => {
                Kind::Opaque
            }
            (Copy | Refresh | Truncate | Grant | Revoke | Comment | Lock | Notify, Postgres)
            | (Prepare | Deallocate | Declare | Close, Postgres)
            | (Analyze, Sqlite) => Kind::Write,
            (Pragma, Sqlite) => self.sqlite_pragma(),
            (Attach | Detach, Sqlite) => {
                self.summary.changes_session = true;
                Kind::Write
            }
            _ => Kind::Opaque,
        })
    }

    fn query(&mut self) -> Kind {
        let lexer = &mut self.lexer;
        if matches!(lexer.token, Select | With | Values | Table) {
            let mut check = ReadCheck::new();
            while check.accepts(lexer) {
                lexer.advance_inline();
                if lexer.at_statement_end() {
                    return Kind::Read;
                }
            }
        }
        // `OR FAIL` keeps the rows that were changed before the error.
        while lexer.dialect == Sqlite && !lexer.at_statement_end() {
            lexer.advance_inline();
            if matches!(lexer.previous, Insert | Update) {
                return if lexer.eat(Or) && lexer.token == Fail {
                    Kind::Opaque
                } else {
                    Kind::Write
                };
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
                    self.definition(Create);
                    break;
                }
                token
                    if starts_query(token)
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
