//! Walks a text statement by statement, and reconciles its readings under different modes.

use super::expressions::Expressions;
use super::lexer::{Lexer, Mode, Token};
use super::script::Script;
use super::tsql::Flow;
use super::{Kind, Summary};
use crate::dialect::Dialect;

/// What a text means to a server in one mode.
pub(super) struct Reading {
    pub summary: Summary,
    pub depends_on: Mode,
    is_empty: bool,
    malformed: bool,
}

pub(super) fn read(sql: &str, dialect: Dialect, mode: Mode) -> Reading {
    let summary = Summary::empty();
    let lexer = Lexer::new(sql, dialect, mode);
    let mut script = Script { lexer, expressions: Expressions::new(Token::EndOfText), summary };
    let mut flow = Flow::default();
    let mut well_formed = summary;
    let mut text_kind = None;
    let mut is_batch = false;
    loop {
        while script.lexer.token == Token::Semicolon {
            script.lexer.advance_inline();
        }
        if script.lexer.token == Token::EndOfText {
            break;
        }
        let kind = match dialect {
            Dialect::MsSql => script.tsql_statement(&mut flow),
            _ => script.statement(),
        };
        script.expressions.report(&mut script.summary, dialect);
        // In an unusual mode most text is a syntax error, and the server stops there.
        if mode != Mode::USUAL {
            if script.lexer.malformed {
                script.summary = well_formed;
                break;
            }
            well_formed = script.summary;
        }
        is_batch = text_kind.is_some();
        text_kind = Some(if is_batch { Kind::Opaque } else { kind });
    }
    let Script { lexer, mut summary, .. } = script;
    let is_understood = !(lexer.malformed && mode == Mode::USUAL);
    if is_understood {
        summary.kind = text_kind.unwrap_or(Kind::Opaque);
    }
    summary.only_changes_session &= is_understood && !is_batch;
    summary.changes_rows &= summary.kind == Kind::Write;
    let is_empty = text_kind.is_none();
    Reading { summary, depends_on: lexer.depends_on, is_empty, malformed: lexer.malformed }
}

impl Reading {
    /// Cuts `summary` down to what also holds if this reading is the server's.
    pub fn weaken(&self, mut summary: Summary) -> Summary {
        let other = self.summary;
        if !self.is_empty && other.kind != Kind::Read && other.kind != summary.kind {
            summary.kind = Kind::Opaque;
        }
        summary.controls_transaction |= other.controls_transaction;
        summary.commits_implicitly |= other.commits_implicitly;
        summary.changes_session |= other.changes_session;
        summary.calls_routine |= other.calls_routine;
        summary.sets_locally |= other.sets_locally;
        if !self.is_empty {
            summary.only_changes_session &= other.only_changes_session;
            summary.no_wait &= other.no_wait;
            summary.changes_rows &= other.changes_rows;
        }

        let tx = &mut summary.tx;
        // A malformed reading fails, and `begins` already says what a failure may leave open.
        if !(self.malformed && tx.begins) {
            tx.left_open = tx.left_open.max(other.tx.left_open);
        }
        if !self.malformed {
            tx.ends_outer = tx.ends_outer.min(other.tx.ends_outer);
        }
        tx.begins |= other.tx.begins;
        tx.may_open |= other.tx.may_open;
        tx.autocommit = match (tx.autocommit, other.tx.autocommit) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (_, None) if !self.malformed => None,
            (usual, _) => usual,
        };
        summary
    }
}
