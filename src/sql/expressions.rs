//! Watches the tokens of one statement for calls, locks and changes to the session.

use super::Summary;
use super::calls::{Callee, Clause, Levels, Position};
use super::lexer::Lexer;
use super::lexer::Token::{self, *};
use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};

pub(super) struct Expressions {
    first: Token,
    position: Position,
    /// The tokens here are expressions that run now, and not a list of columns or options.
    pub runs: bool,
    /// Any MySQL user variable here may be assigned, as in `CALL p(@out)`.
    pub assigns_variables: bool,
    /// The statement stores its result in the session: in a temporary object or in variables.
    pub stores_in_session: bool,
    /// The levels of parentheses that hold the arguments of a `set_config`.
    in_set_config: Levels,
    /// Items of the outermost select list, less those that only change the session.
    other_items: usize,
    /// There is a `FROM`, a `WHERE` or the like outside parentheses.
    has_clauses: bool,
    /// Something is written or locked, apart from the session.
    does_work: bool,
    changes_session: bool,
    calls_routine: bool,
    sets_locally: bool,
    no_wait: bool,
    pub changes_rows: bool,
}

impl Expressions {
    #[inline]
    pub fn new(first: Token) -> Self {
        Self {
            first,
            position: Position::new(),
            runs: first.starts_query() || matches!(first, Set | Call | Do | Execute | If | While),
            assigns_variables: false,
            stores_in_session: false,
            in_set_config: Levels::default(),
            other_items: 1,
            has_clauses: false,
            does_work: false,
            changes_session: false,
            calls_routine: false,
            sets_locally: false,
            no_wait: false,
            changes_rows: false,
        }
    }

    /// Whether something seen so far is more than a read.
    pub fn has_effects(&self) -> bool {
        self.does_work || self.changes_session || self.stores_in_session || self.sets_locally
    }

    /// Adds what was seen to the summary of the text.
    #[inline]
    pub fn report(&self, summary: &mut Summary, dialect: Dialect) {
        let selects_only_changes = self.other_items == 0 && !self.has_clauses;
        summary.only_changes_session |= !self.does_work
            && matches!(self.first, Select | Do | Create)
            && (self.stores_in_session || (self.first != Create && selects_only_changes));
        summary.changes_session |= self.changes_session || self.stores_in_session;
        // SQLite's functions live in the application, and it has no procedures.
        summary.calls_routine |= self.calls_routine && dialect != Sqlite;
        summary.sets_locally |= self.sets_locally;
        summary.no_wait |= self.no_wait;
        summary.changes_rows |= self.changes_rows && self.first.starts_query();
    }

    #[inline(always)]
    pub fn see(&mut self, lexer: &Lexer) {
        let last = self.position.recent[0].token;
        match lexer.token {
            OpenParen if self.runs && (self.first, last) != (Copy, Copy) => self.see_call(lexer),
            Equals if self.first == Declare => self.runs = true,
            CloseParen if self.in_set_config.get(lexer.depth + 1) => self.end_set_config(lexer),
            Comma => self.other_items += usize::from(lexer.depth == 0),
            Assign => self.see_assignment(lexer),
            Variable if lexer.dialect == MySql => self.see_variable(lexer),
            Name | Number
                if matches!(self.position.clause(lexer.depth), Clause::Locking | Clause::Hints) =>
            {
                self.see_lock_option(lexer);
            }
            token if token.is_keyword() => self.see_keyword(lexer),
            _ => {}
        }
        if last == Into {
            self.see_target(lexer);
        }
        self.position.pass(lexer);
    }

    #[inline]
    fn see_keyword(&mut self, lexer: &Lexer) {
        let [last, second, _] = self.position.recent.map(|lexeme| lexeme.token);
        let outermost = lexer.depth == 0;
        let alters = self.first == Alter && lexer.dialect == Postgres;
        match (last, lexer.token) {
            (_, Insert | Update | Delete | Merge | Replace) => {
                let starts_statement = match self.position.clause(lexer.depth) {
                    Clause::WithList => last == CloseParen,
                    Clause::WithBody => last == OpenParen,
                    _ => last == Semicolon,
                };
                self.changes_rows |= starts_statement;
                self.does_work |= starts_statement || (last, lexer.token) == (For, Update);
            }
            (Commit, Drop) if second == On => self.stores_in_session = false,
            (As, Execute) if self.first == Create => self.see_routine(),
            // There it names a privilege.
            (_, Select) if matches!(self.first, Grant | Revoke | Deny) => {}
            (_, Select) | (As, Values | With) => {
                self.runs = true;
                self.has_clauses |= outermost && last != Semicolon;
            }
            (_, From | Where) => {
                self.has_clauses |= outermost;
                self.runs |= self.first == Copy && lexer.token == Where;
            }
            (_, To) if self.first == Copy && outermost => self.runs = false,
            // These are computed for the rows that the table already has.
            (_, Default | Check | Using | As) if alters => self.runs = true,
            (_, Add | Alter | References) if alters => self.runs = false,
            _ => {}
        }
    }

    fn see_routine(&mut self) {
        self.calls_routine = true;
        self.does_work = true;
    }

    #[inline]
    fn see_call(&mut self, lexer: &Lexer) {
        match self.position.callee(lexer) {
            Callee::Harmless => {}
            Callee::Writes => self.does_work = true,
            Callee::Routine => self.see_routine(),
            Callee::SessionRoutine => {
                self.see_routine();
                self.changes_session = true;
            }
            Callee::ChangesSession => self.see_change(lexer.depth == 1),
            Callee::SetConfig => {
                self.in_set_config.set(lexer.depth, true);
                // Too deep to follow, so it may be either kind.
                if !self.in_set_config.get(lexer.depth) {
                    (self.changes_session, self.sets_locally) = (true, true);
                }
            }
        }
    }

    /// A change to the session, which accounts for an item of the select list if `outermost`.
    fn see_change(&mut self, outermost: bool) {
        self.changes_session = true;
        self.other_items = self.other_items.saturating_sub(usize::from(outermost));
    }

    fn end_set_config(&mut self, lexer: &Lexer) {
        self.in_set_config.set(lexer.depth + 1, false);
        let [last, before, _] = self.position.recent;
        let is = |text| before.token == Comma && last.token == Name && last.spells(lexer, text);
        self.sets_locally |= !is("false");
        if !is("true") {
            self.see_change(lexer.depth == 0 && is("false"));
        }
    }

    fn see_assignment(&mut self, lexer: &Lexer) {
        // A variable's name may be quoted, or have a dot in it.
        if let [Variable, ..] | [Quoted | Member, Variable | Member, _] =
            self.position.recent.map(|lexeme| lexeme.token)
        {
            self.see_change(lexer.depth == 0);
        }
    }

    fn see_variable(&mut self, lexer: &Lexer) {
        let name = &lexer.text[lexer.span()];
        if name.starts_with(b"@") && !name.starts_with(b"@@") {
            self.changes_session |= self.assigns_variables;
            self.stores_in_session |= self.position.recent[0].token == Into;
        }
    }

    /// The token after `INTO`.
    fn see_target(&mut self, lexer: &Lexer) {
        let is_select = !matches!(self.position.recent[1].token, Insert | Merge);
        let says_temporary = || match lexer.token {
            Temp | Temporary => true,
            _ => lexer.token.is_word() && matches!(lexer.peek(), Temp | Temporary),
        };
        self.stores_in_session |= lexer.at_temporary_name()
            || (lexer.dialect == Postgres && is_select && says_temporary());
    }

    fn see_lock_option(&mut self, lexer: &Lexer) {
        let last = self.position.recent[0];
        let names_table = match lexer.dialect {
            MsSql => false,
            _ => matches!(last.token, Lock | Table | Tables | Comma) || last.spells(lexer, "of"),
        };
        self.no_wait |= (lexer.spells("nowait") && !names_table)
            || (lexer.spells("0") && last.spells(lexer, "wait"));
    }
}
