//! The T-SQL procedures and cursors that leave something on the session.

use super::boundary::may_start_statement;
use crate::sql::lexer::Token::*;
use crate::sql::script::Script;

impl Script<'_> {
    /// A call, with the cursor on the procedure's name or on the `@status =` before it.
    pub(super) fn tsql_procedure(&mut self) {
        self.summary.calls_routine = true;
        let lexer = &mut self.lexer;
        if lexer.eat(Variable) && !lexer.eat(Equals) {
            return;
        }
        while matches!(lexer.token, Name | Quoted | Member | Dot)
            && (lexer.token == Dot || matches!(lexer.peek(), Member | Dot))
        {
            lexer.advance();
        }
        if lexer.spells("sp_set_session_context") || lexer.spells("sp_setapprole") {
            self.sets_session();
        } else if lexer.spells("sp_getapplock") {
            self.tsql_application_lock();
        }
    }

    /// The lock's owner is the third argument, and is the transaction unless given.
    fn tsql_application_lock(&mut self) {
        let mut commas = 0;
        loop {
            self.lexer.advance();
            let lexer = &mut self.lexer;
            if lexer.at_statement_end() || may_start_statement(lexer.token) {
                return;
            }
            let is_named = lexer.token == Variable && lexer.peek() == Equals;
            if is_named && lexer.spells("@lockowner") {
                lexer.advance();
                lexer.advance();
                break;
            }
            if !is_named && lexer.previous == Comma && commas == 2 {
                break;
            }
            commas += usize::from(lexer.token == Comma);
        }
        if self.lexer.spells("n") {
            self.lexer.advance();
        }
        if self.lexer.spells("session") {
            self.sets_session();
        }
        self.summary.changes_session |= !self.lexer.spells("transaction");
    }

    /// The rest of a `DECLARE`. A cursor with a plain name is global unless it says otherwise.
    pub(super) fn tsql_declare(&mut self) {
        if self.lexer.token != Variable {
            let mut ahead = self.lexer.clone();
            ahead.advance();
            ahead.advance();
            self.summary.changes_session |= ahead.token != Local;
        }
    }
}
