//! MariaDB's compound statements: `BEGIN NOT ATOMIC`, `IF`, `WHILE` and the rest.

use super::Kind;
use super::lexer::Token::*;
use super::script::Script;

impl Script<'_> {
    /// Reads to the end of the text. Branches are not followed, so whatever can open a transaction
    /// counts, and nothing surely ends one.
    pub fn compound(&mut self) -> Kind {
        self.summary.calls_routine = true;
        self.expressions.runs = true;
        while self.lexer.token != EndOfText {
            let before = self.lexer.previous;
            self.expressions.assigns_variables &= before != Semicolon;
            self.expressions.assigns_variables |= self.may_assign_any_variable();
            self.step();
            let (word, next) = (self.lexer.previous, self.lexer.token);
            let starts_statement =
                matches!(before, Semicolon | Begin | Atomic | Then | Else | Do | Loop | Repeat);
            match (word, next) {
                (Call | Execute, _) => self.summary.tx.may_open = true,
                (Start, Transaction)
                | (Xa, Start | Begin)
                | (Begin, Work | Semicolon | EndOfText) => {
                    self.begin();
                }
                (_, Chain) if word != No && matches!(before, Commit | Rollback | Work) => {
                    self.begin();
                }
                (Commit | Rollback | Savepoint | Xa, _) => self.summary.controls_transaction = true,
                (Set, Statement) => {}
                (Set, _) if starts_statement => self.mysql_assignments(false),
                // A handler's statement follows its condition, which can end in any word.
                _ if self.lexer.spells("autocommit")
                    && matches!(word, Set | Session | Variable) =>
                {
                    self.set_autocommit(false, false);
                }
                (Create | Alter | Drop, _) => self.summary.commits_implicitly |= next != Temporary,
                (Temporary, _) => self.summary.changes_session = true,
                _ if starts_statement => self.note_mysql_administration(word),
                _ => {}
            }
        }
        self.summary.only_changes_session = false;
        Kind::Opaque
    }
}
