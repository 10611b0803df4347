//! The state that the readers of each kind of statement share.

use super::Summary;
use super::lexer::Lexer;

/// A text being read. Each method that handles a statement consumes all of it.
pub(super) struct Script<'a> {
    pub lexer: Lexer<'a>,
    pub summary: Summary,
}
