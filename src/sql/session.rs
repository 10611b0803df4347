//! The statements that set up a session on PostgreSQL, MySQL and SQLite.

use super::Kind;
use super::lexer::Token::*;
use super::script::Script;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Global,
    Session,
}

impl Script<'_> {
    pub fn postgres_set(&mut self) -> Kind {
        let first = self.lexer.token;
        let lasts_for_transaction = match first {
            // `SET local.flag` names a custom setting.
            Local | Constraints | Transaction => self.lexer.peek() != Member,
            Session => self.lexer.peek() == Transaction,
            _ => false,
        };
        if lasts_for_transaction {
            self.summary.sets_locally |= first == Local;
        } else {
            self.sets_session();
        }
        self.lexer.skip_statement();
        Kind::Write
    }

    /// The rest of a `PREPARE`, whose statement does not run now.
    pub fn postgres_prepare(&mut self) -> Kind {
        self.sets_session();
        self.lexer.skip_statement();
        Kind::Write
    }

    /// The rest of a `DECLARE`.
    pub fn postgres_cursor(&mut self) -> Kind {
        self.lexer.seek(|lexer| matches!(lexer.token, With | For));
        if self.lexer.token == With {
            self.sets_session();
        }
        self.expressions.runs = true;
        Kind::Write
    }

    pub fn sqlite_pragma(&mut self) -> Kind {
        const OF_CONNECTION: &str = "
            analysis_limit automatic_index busy_timeout cache_size cache_spill case_sensitive_like
            cell_size_check checkpoint_fullfsync count_changes empty_result_callbacks foreign_keys
            full_column_names fullfsync ignore_check_constraints journal_size_limit
            legacy_alter_table locking_mode max_page_count mmap_size query_only read_uncommitted
            recursive_triggers reverse_unordered_selects secure_delete short_column_names
            synchronous temp_store threads trusted_schema wal_autocheckpoint writable_schema";
        let lexer = &mut self.lexer;
        let mut name = lexer.lexeme();
        while !lexer.at_statement_end() && !matches!(lexer.token, Equals | OpenParen) {
            name = lexer.lexeme();
            lexer.advance();
        }
        if lexer.at_statement_end() {
            return Kind::Write;
        }
        lexer.advance();
        // Only WAL is kept in the file.
        self.summary.changes_session |= name.spells(lexer, "journal_mode") && !lexer.spells("wal");
        if OF_CONNECTION.split_ascii_whitespace().any(|listed| name.spells(lexer, listed)) {
            self.sets_session();
        }
        Kind::Write
    }

    pub fn mysql_set(&mut self) -> Kind {
        self.mysql_assignments(true);
        Kind::Write
    }

    /// The list after `SET`, which is not `sure` to run inside a compound statement.
    pub fn mysql_assignments(&mut self, sure: bool) {
        if matches!(self.lexer.token, Password | Default) {
            self.summary.commits_implicitly = true;
            return;
        }
        // A scope keyword also covers the plain names later in the list.
        let mut list_reach = Reach::Session;
        loop {
            let is_global = match self.lexer.token {
                Variable => self.eat_scope() == Some(Reach::Global),
                token if token.is_word() => {
                    list_reach = self.eat_scope().unwrap_or(list_reach);
                    list_reach == Reach::Global
                }
                _ => list_reach == Reach::Global,
            };
            if !is_global {
                self.sets_session();
                if self.lexer.spells("autocommit") {
                    let on = self.assigns_true();
                    self.set_autocommit(on, sure);
                }
            }
            if !self.step_to(|lexer| lexer.token == Comma && lexer.depth == 0) {
                return;
            }
            self.lexer.advance_inline();
        }
    }

    /// Moves past `GLOBAL`, `@@session.` or the like.
    #[inline(always)]
    fn eat_scope(&mut self) -> Option<Reach> {
        let lexer = &mut self.lexer;
        let reach = if lexer.span().len() < "local".len() {
            return None;
        } else if lexer.spells("global") || lexer.spells("persist") || lexer.spells("persist_only")
        {
            Reach::Global
        } else if lexer.spells("session") || lexer.spells("local") {
            // Unlike PostgreSQL's, MySQL's `LOCAL` outlasts the transaction.
            Reach::Session
        } else {
            return None;
        };
        lexer.advance();
        lexer.eat(Dot);
        Some(reach)
    }

    /// Whether the name under the cursor is given a literal true and nothing more.
    fn assigns_true(&mut self) -> bool {
        let lexer = &mut self.lexer;
        lexer.advance();
        let is_true = (lexer.eat(Equals) || lexer.eat(Assign))
            && (lexer.spells("on") || lexer.spells("true") || lexer.spells("1"))
            && lexer.token != Variable;
        is_true && matches!(lexer.peek(), Comma | Semicolon | EndOfText)
    }
}
