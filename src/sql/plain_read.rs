//! Decides, token by token, whether a query is still a plain read.

use super::builtins;
use super::lexer::Lexer;
use super::lexer::Token::{self, *};
use crate::Dialect::{MsSql, MySql};

/// One flag for each level of parentheses. Levels past the 64th always read as unset.
#[derive(Default)]
struct Levels(u64);

impl Levels {
    fn get(&self, depth: usize) -> bool {
        depth < 64 && self.0 >> depth & 1 == 1
    }

    fn set(&mut self, depth: usize, value: bool) {
        if depth < 64 {
            self.0 = self.0 & !(1 << depth) | u64::from(value) << depth;
        }
    }
}

pub(super) struct ReadCheck {
    /// Where the latest word starts.
    word_start: Option<usize>,
    before_previous: Token,
    /// Where a `WITH` list is still naming its queries.
    in_with_list: Levels,
    /// Where an alias may follow the closing parenthesis. A call follows `DISTINCT ON (..)`.
    takes_alias: Levels,
    /// The depth at which T-SQL's `@x =` assigns instead of comparing.
    select_list_depth: Option<usize>,
}

impl ReadCheck {
    pub fn new() -> Self {
        Self {
            word_start: None,
            before_previous: Semicolon,
            in_with_list: Levels::default(),
            takes_alias: Levels::default(),
            select_list_depth: None,
        }
    }

    /// Must see every token of the statement in order, until it first answers no.
    #[inline(always)]
    pub fn accepts(&mut self, lexer: &Lexer) -> bool {
        let token = lexer.token;
        let accepted = if token.is_word() {
            let accepted = token == Name || self.accepts_keyword(lexer);
            self.word_start = Some(lexer.start);
            accepted
        } else if token == OpenParen {
            self.accepts_parenthesis(lexer)
        } else {
            !matches!(token, Equals | Assign | Member) || !self.assigns(lexer)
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
            // Elsewhere it is `WITH TIME ZONE`, `WITH ORDINALITY` or the like.
            With if lexer.previous == OpenParen || self.word_start.is_none() => {
                self.in_with_list.set(depth, true);
            }
            Order => self.in_with_list.set(depth, false),
            Select | Values | Table => {
                self.in_with_list.set(depth, false);
                if self.select_list_depth.is_none_or(|outer| depth <= outer) {
                    self.select_list_depth = Some(depth);
                }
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

    #[inline(always)]
    fn accepts_parenthesis(&mut self, lexer: &Lexer) -> bool {
        let (name, depth) = (lexer.previous, lexer.depth);
        let accepted = match name {
            Member => false,
            Quoted => self.cannot_be_call(depth),
            _ if !name.is_word() => true,
            _ => {
                self.before_previous != Dot
                    && (self.word_start.is_some_and(|start| builtins::is_harmless(lexer, start))
                        || self.cannot_be_call(depth))
            }
        };
        self.in_with_list.set(depth, false);
        self.takes_alias.set(depth, !matches!(name, On | Top));
        accepted
    }

    /// Whether the name before the parenthesis that opens `depth` stands where no call can: it is
    /// an alias, a type, or a clause such as `FILTER`.
    fn cannot_be_call(&self, depth: usize) -> bool {
        match self.before_previous {
            As | Cast | Ordinality | Fetch | Tablesample => true,
            With | Recursive | Comma => self.in_with_list.get(depth - 1),
            CloseParen => self.takes_alias.get(depth),
            _ => false,
        }
    }
}
