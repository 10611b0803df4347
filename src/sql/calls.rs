//! Tells a call from the other things that put a word before `(`: syntax, aliases and types.

use super::builtins::{self, Word};
use super::lexer::Token::*;
use super::lexer::{Lexeme, Lexer};
use crate::dialect::Dialect::{MsSql, MySql, Postgres};

/// What an opening parenthesis starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callee {
    /// No call, or a call of a built-in with no side effect.
    Harmless,
    /// A built-in that may write, and leaves nothing on the session.
    Writes,
    /// A built-in that leaves something on the session.
    ChangesSession,
    /// PostgreSQL's `set_config`, whose last argument says how long the setting lasts.
    SetConfig,
    /// The user's own function.
    Routine,
    /// A function in some schema, named like a built-in that changes the session.
    SessionRoutine,
}

/// The part of a statement that one level of parentheses has reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clause {
    Other,
    /// A `WITH` list that is still naming its queries.
    WithList,
    /// The start of one of those queries.
    WithBody,
    /// An `INSERT` before its rows.
    InsertTarget,
    Tables,
    Grouping,
    /// `FOR UPDATE` or the like.
    Locking,
    /// T-SQL's `WITH (..)` after a table.
    Hints,
}

/// One flag for each level of parentheses. Levels past the 64th always read as unset.
#[derive(Default)]
pub(super) struct Levels(u64);

impl Levels {
    pub fn get(&self, depth: usize) -> bool {
        depth < 64 && self.0 >> depth & 1 == 1
    }

    pub fn set(&mut self, depth: usize, value: bool) {
        if depth < 64 {
            self.0 = self.0 & !(1 << depth) | u64::from(value) << depth;
        }
    }
}

/// Where in a statement the cursor is.
pub(super) struct Position {
    /// The tokens before the cursor, the latest first.
    pub recent: [Lexeme; 3],
    /// The token before the latest name, with all of its qualifiers.
    before_name: Lexeme,
    /// By depth. Deeper levels read as [`Clause::Other`], where the most words are calls.
    clauses: [Clause; 64],
    /// Where an alias may follow the closing parenthesis. A call follows `DISTINCT ON (..)`.
    takes_alias: Levels,
    /// The statement has an `INSERT` or a `MERGE`.
    inserts: bool,
}

impl Position {
    pub fn new() -> Self {
        Self {
            recent: [Lexeme::NONE; 3],
            before_name: Lexeme::NONE,
            clauses: [Clause::Other; 64],
            takes_alias: Levels::default(),
            inserts: false,
        }
    }

    pub fn clause(&self, depth: usize) -> Clause {
        self.clauses.get(depth).copied().unwrap_or(Clause::Other)
    }

    fn enter(&mut self, depth: usize, clause: Clause) {
        if let Some(slot) = self.clauses.get_mut(depth) {
            *slot = clause;
        }
    }

    /// Moves past the lexer's token.
    #[inline(always)]
    pub fn pass(&mut self, lexer: &Lexer) {
        let [last, second, _] = self.recent;
        let token = lexer.token;
        if !matches!(token, Member | Dot) && last.token != Dot {
            self.before_name = last;
        }
        if token.is_keyword() {
            self.pass_keyword(lexer);
        } else if token == OpenParen {
            self.pass_parenthesis(lexer);
        }
        self.recent = [lexer.lexeme(), last, second];
    }

    #[inline]
    fn pass_keyword(&mut self, lexer: &Lexer) {
        let (last, clause) = (self.recent[0].token, self.clause(lexer.depth));
        let next = match (last, lexer.token) {
            // Elsewhere it is `WITH TIME ZONE`, `WITH ORDINALITY` or the like.
            (Semicolon | OpenParen | As, With) => Clause::WithList,
            (_, With) if clause == Clause::InsertTarget => Clause::WithList,
            (For, Update | Share | No | Key) | (Lock, In) | (Semicolon, Lock) => Clause::Locking,
            (Key, Update) | (_, Table) if clause == Clause::Locking => return,
            (Semicolon, Replace) | (_, Insert | Merge) => {
                self.inserts = true;
                Clause::InsertTarget
            }
            (_, From) => Clause::Tables,
            (Group, By) => Clause::Grouping,
            (_, Select | Values | Table | Update | Delete | Set)
            | (_, Where | Order | For | Returning) => Clause::Other,
            _ => return,
        };
        self.enter(lexer.depth, next);
    }

    #[inline]
    fn pass_parenthesis(&mut self, lexer: &Lexer) {
        let (last, depth) = (self.recent[0], lexer.depth);
        let clause = match (self.clause(depth - 1), last.token) {
            (_, With) if lexer.dialect == MsSql => Clause::Hints,
            (Clause::WithList, As | Materialized) => Clause::WithBody,
            (Clause::Grouping, Name) if last.spells(lexer, "sets") => Clause::Grouping,
            (Clause::Tables, From | Join | Comma | OpenParen) => Clause::Tables,
            _ => Clause::Other,
        };
        self.enter(depth, clause);
        self.takes_alias.set(depth, !matches!(last.token, On | Top));
    }

    /// What the parenthesis under the cursor starts. Ask before passing it.
    #[inline]
    pub fn callee(&self, lexer: &Lexer) -> Callee {
        let [name, before, _] = self.recent;
        if !(name.token.is_word() || matches!(name.token, Quoted | Member)) {
            return Callee::Harmless;
        }
        let is_qualified = name.token == Member || before.token == Dot;
        if self.names_table_or_type(lexer) || (!is_qualified && self.names_alias(lexer)) {
            return Callee::Harmless;
        }
        let word = builtins::look_up(name.bare(lexer), lexer.dialect);
        let schema = self.recent[if name.token == Member { 1 } else { 2 }];
        let is_built_in =
            !is_qualified || (lexer.dialect == Postgres && schema.spells(lexer, "pg_catalog"));
        let is_plain = !is_qualified && name.token != Quoted;
        match word {
            Word::Reserved | Word::Harmless if is_plain => Callee::Harmless,
            Word::Unreserved if is_plain && self.is_syntax(lexer) => Callee::Harmless,
            Word::Harmless if is_built_in && is_qualified => Callee::Writes,
            Word::Writes if is_built_in => Callee::Writes,
            Word::ChangesSession if is_built_in => Callee::ChangesSession,
            Word::SetConfig if is_built_in => Callee::SetConfig,
            Word::ChangesSession | Word::SetConfig => Callee::SessionRoutine,
            _ => Callee::Routine,
        }
    }

    fn names_table_or_type(&self, lexer: &Lexer) -> bool {
        match self.before_name.token {
            As | Cast | Into | Insert | Replace => true,
            // MySQL's `INTO` is optional after these.
            Name if lexer.dialect == MySql && self.inserts => {
                let modifiers = ["ignore", "delayed", "low_priority", "high_priority"];
                modifiers.iter().any(|word| self.before_name.spells(lexer, word))
            }
            _ => false,
        }
    }

    /// Whether the name stands where no call can: it is an alias, or a clause such as `FILTER`.
    fn names_alias(&self, lexer: &Lexer) -> bool {
        match self.recent[1].token {
            Ordinality | Fetch | Tablesample => true,
            With | Recursive | Comma => self.clause(lexer.depth - 1) == Clause::WithList,
            CloseParen => self.takes_alias.get(lexer.depth),
            _ => false,
        }
    }

    /// Whether an unreserved word before the parenthesis stands where it is syntax.
    fn is_syntax(&self, lexer: &Lexer) -> bool {
        let [word, before, earlier] = self.recent;
        let clause = self.clause(lexer.depth - 1);
        let starts_table =
            clause == Clause::Tables && matches!(before.token, From | Join | Comma | OpenParen);
        let is = |text| word.spells(lexer, text);
        match word.token {
            // Without a schema, T-SQL calls a user's function only as a table.
            _ if lexer.dialect == MsSql => {
                !(starts_table || before.spells(lexer, "apply") || before.spells(lexer, "using"))
            }
            By => matches!(before.token, Group | Order) || before.spells(lexer, "partition"),
            Materialized => (earlier.token, before.token) == (As, Not),
            Set => before.token == Update || self.follows_value(lexer),
            Insert => self.inserts && before.token == Then,
            _ if is("conflict") => self.inserts && before.token == On,
            _ if is("rollup") || is("cube") => {
                let is_quantifier = before.token == All || before.spells(lexer, "distinct");
                clause == Clause::Grouping
                    && (matches!(before.token, By | Comma | OpenParen)
                        || (is_quantifier && earlier.token == By))
            }
            _ if is("lateral") || is("json_table") => starts_table,
            _ => self.follows_value(lexer),
        }
    }

    /// Whether a whole value or name ends before the word, as in `a NOT LIKE (`. No call can
    /// start there.
    fn follows_value(&self, lexer: &Lexer) -> bool {
        let before = self.recent[if self.recent[1].token == Not { 2 } else { 1 }];
        match before.token {
            Quoted | Member | Number | Variable => true,
            CloseParen => self.takes_alias.get(lexer.depth),
            Symbol => before.spells(lexer, "]"),
            token => token.is_word() && !builtins::precedes_value(before.bare(lexer)),
        }
    }
}
