//! The state that the readers of each kind of statement share.

use super::Summary;
use super::expressions::Expressions;
use super::lexer::{Lexer, Token};

/// A text being read. Each method that handles a statement consumes all of it.
///
/// Moving with the methods here shows each token to `expressions`. Moving the lexer itself does
/// not, which suits text that does not run now, such as a routine's body.
pub(super) struct Script<'a> {
    pub lexer: Lexer<'a>,
    pub expressions: Expressions,
    pub summary: Summary,
}

impl Script<'_> {
    /// Call this with the cursor on a statement's first token.
    #[inline]
    pub fn start_statement(&mut self) {
        self.expressions = Expressions::new(self.lexer.token);
    }

    #[inline(always)]
    pub fn step(&mut self) {
        self.expressions.see(&self.lexer);
        self.lexer.advance_inline();
    }

    /// Steps to the first token that is `wanted`, or else to the end of the statement.
    pub fn step_to(&mut self, wanted: impl Fn(&Lexer) -> bool) -> bool {
        while !self.lexer.at_statement_end() {
            if wanted(&self.lexer) {
                return true;
            }
            self.step();
        }
        false
    }

    /// Records a statement that is there only to change the session.
    pub fn sets_session(&mut self) {
        self.summary.changes_session = true;
        self.summary.only_changes_session = true;
    }

    /// Whether the object that a `CREATE` is about to name is temporary by that name.
    pub fn names_temporary_object(&self) -> bool {
        // Enough for `VIRTUAL TABLE IF NOT EXISTS temp.t`.
        const LONGEST_HEAD: usize = 8;
        let mut ahead = self.lexer.clone();
        for _ in 0..LONGEST_HEAD {
            if ahead.at_temporary_name() {
                return true;
            }
            if ahead.at_statement_end()
                || matches!(ahead.advance(), Token::As | Token::On | Token::OpenParen)
            {
                break;
            }
        }
        false
    }
}
