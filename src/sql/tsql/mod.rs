//! T-SQL statements, which need no semicolons and may depend on `IF`, `WHILE` and `TRY`.

mod boundary;
mod flow;
mod hints;
mod session;

pub(super) use flow::Flow;
pub(super) use hints::may_control_transactions;

use super::Kind;
use super::lexer::Token::{self, *};
use super::plain_read::ReadCheck;
use super::script::Script;
use boundary::{Awaits, Boundary, may_start_statement};
use flow::Block;

impl Script<'_> {
    /// Reads one statement, or one piece of control flow such as `IF ..` or `END`.
    #[inline]
    pub fn tsql_statement(&mut self, flow: &mut Flow) -> Kind {
        let first = self.lexer.token;
        // The first statement of a batch may call a procedure without `EXEC`.
        let starts_text = !flow.has_started;
        flow.has_started = true;
        self.start_statement();
        let kind = match first {
            Name | Quoted if starts_text => {
                self.tsql_procedure();
                if self.lexer.previous == Semicolon {
                    self.step();
                }
                self.skip_tsql(Awaits::Nothing);
                Kind::Opaque
            }
            Select | With | OpenParen => self.tsql_query(),
            If | While | Else => {
                self.lexer.advance();
                if !(first == If && self.eat_transaction_guard()) {
                    flow.branch();
                    if first != Else {
                        self.skip_tsql(Awaits::Nothing);
                    }
                }
                return Kind::Opaque;
            }
            _ => {
                self.step();
                self.tsql_command(first, flow)
            }
        };
        flow.just_committed = first == Commit && flow.is_sure();
        flow.end_statement();
        kind
    }

    fn tsql_query(&mut self) -> Kind {
        let first = self.lexer.token;
        let mut boundary =
            Boundary::new(if first == With { Awaits::Body } else { Awaits::Nothing });
        let mut check = ReadCheck::new();
        let mut is_read = first != OpenParen || matches!(self.lexer.peek(), Select | OpenParen);
        self.expressions.runs = true;
        loop {
            is_read = is_read && check.accepts(&self.lexer);
            self.step();
            if boundary.is_at(&self.lexer) {
                break;
            }
        }
        match (boundary.is_batch, is_read && !self.expressions.has_effects()) {
            (true, _) => Kind::Opaque,
            (false, true) => Kind::Read,
            (false, false) => Kind::Write,
        }
    }

    #[inline]
    fn tsql_command(&mut self, first: Token, flow: &mut Flow) -> Kind {
        let second = self.lexer.token;
        match (first, second) {
            (Insert, _) => return self.skip_tsql(Awaits::Rows),
            (Update, Statistics) => {}
            (Update, _) => return self.skip_tsql(Awaits::Assignments),
            (Delete | Merge | Truncate, _) => return self.skip_tsql(Awaits::Nothing),
            (Create | Alter | Drop, _) => return self.tsql_definition(first),
            (Grant | Revoke | Deny, _) => {
                // The permissions are spelled like statements.
                self.lexer.seek(|lexer| matches!(lexer.token, To | From));
                return self.skip_tsql(Awaits::Nothing);
            }
            (Set, _) => return self.tsql_set(flow),
            (Use, _) => {
                self.sets_session();
                return self.skip_tsql(Awaits::Nothing);
            }
            (Setuser, _) | (Exec | Execute, As) => self.sets_session(),
            (Revert, _) => self.summary.changes_session = true,
            (Open, Name) if self.lexer.peek() == Key => self.sets_session(),
            (Exec | Execute, _) => self.tsql_procedure(),
            (Declare, _) => self.tsql_declare(),

            (Begin, Tran | Transaction | Distributed) => {
                self.summary.controls_transaction = true;
                flow.begin(&mut self.summary.tx);
                return self.skip_tsql(Awaits::Nothing);
            }
            (Commit, _) => {
                self.summary.controls_transaction = true;
                flow.commit(&mut self.summary.tx);
            }
            (Rollback, _) => self.tsql_rollback(flow),
            (Save, _) => self.summary.controls_transaction = true,

            (Begin | End, Dialog | Conversation) => {}
            (Begin | End, _) => {
                self.tsql_block_edge(first, flow);
                return Kind::Opaque;
            }
            (Return | Goto, _) => flow.jump(),
            (Break | Continue, _) => flow.break_line(),
            (Throw, _) => flow.handle_error(&mut self.summary.tx),
            _ => {}
        }
        self.skip_tsql(Awaits::Nothing);
        Kind::Opaque
    }

    /// Moves to the next statement. The answer holds for a statement that is atomic.
    #[inline]
    fn skip_tsql(&mut self, awaits: Awaits) -> Kind {
        if self.lexer.at_statement_end() {
            return Kind::Write;
        }
        let mut boundary = Boundary::new(awaits);
        while !boundary.is_at(&self.lexer) {
            self.step();
        }
        if boundary.is_batch { Kind::Opaque } else { Kind::Write }
    }

    fn tsql_block_edge(&mut self, edge: Token, flow: &mut Flow) {
        let block = if self.lexer.eat(Try) {
            Block::Try
        } else if self.lexer.eat(Catch) {
            Block::Catch
        } else {
            Block::Plain
        };
        if edge == Begin { flow.enter(block) } else { flow.leave() }
    }

    /// Moves past `@@TRANCOUNT > 0` if that is the whole condition. What it guards runs whenever
    /// there is a transaction to end.
    fn eat_transaction_guard(&mut self) -> bool {
        if !matches!(self.lexer.token, Variable | OpenParen) {
            return false;
        }
        let mut ahead = self.lexer.clone();
        let parenthesized = ahead.eat(OpenParen);
        let is_guard = [(Variable, "trancount"), (Symbol, ">"), (Number, "0")]
            .into_iter()
            .all(|(token, text)| ahead.spells(text) && ahead.eat(token))
            && (!parenthesized || ahead.eat(CloseParen))
            && matches!(ahead.token, Commit | Rollback | Begin);
        if is_guard {
            self.lexer = ahead;
        }
        is_guard
    }

    fn tsql_rollback(&mut self, flow: &mut Flow) {
        self.summary.controls_transaction = true;
        let lexer = &mut self.lexer;
        let may_be_named = lexer.eat(Tran) || lexer.eat(Transaction);
        // A name may be a savepoint's, and then the transaction goes on.
        if !may_be_named || lexer.at_statement_end() || may_start_statement(lexer.token) {
            flow.rollback(&mut self.summary.tx);
        }
    }

    fn tsql_set(&mut self, flow: &mut Flow) -> Kind {
        let mut sets_implicit_transactions = false;
        while self.lexer.token.is_word() && !may_start_statement(self.lexer.token) {
            if self.lexer.token != Nocount {
                self.sets_session();
            }
            sets_implicit_transactions |=
                self.lexer.spells("implicit_transactions") || self.lexer.spells("ansi_defaults");
            self.lexer.advance();
            if !self.lexer.eat(Comma) {
                break;
            }
        }
        if sets_implicit_transactions {
            let autocommit = self.lexer.token == Off;
            // Unlike MySQL, SQL Server does not commit when autocommit comes back on.
            if autocommit && self.summary.tx.autocommit == Some(false) && !flow.just_committed {
                flow.begin(&mut self.summary.tx);
            }
            self.set_autocommit(autocommit, flow.is_sure());
        }
        // `ON` before `DELETE` or `UPDATE` would read as a foreign key's action.
        self.lexer.eat(On);
        self.skip_tsql(Awaits::Nothing)
    }

    fn tsql_definition(&mut self, verb: Token) -> Kind {
        if self.lexer.eat(Or) {
            self.lexer.eat(Alter);
        }
        let object = self.lexer.token;
        self.expressions.stores_in_session = verb == Create && self.names_temporary_object();
        let awaits = match (verb, object) {
            // The body is the whole rest of the batch, and does not run now.
            (Create | Alter, Proc | Procedure | Function | Trigger) => {
                while self.lexer.token != EndOfText {
                    self.lexer.skip_statement();
                    self.lexer.eat(Semicolon);
                }
                return Kind::Write;
            }
            (Create | Alter, View) => Awaits::Rows,
            (Alter, _) => Awaits::Action,
            (Drop, _) => Awaits::OneName,
            _ => Awaits::Nothing,
        };
        let kind = self.skip_tsql(awaits);
        // These can fail half-way. A database that could not be dropped is still whole.
        if object == Database && verb != Drop { Kind::Opaque } else { kind }
    }
}
