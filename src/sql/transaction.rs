//! Transaction control, and how its effects add up over a text.

use super::lexer::Token::*;
use super::script::Script;
use super::{Kind, TxEffect};
use crate::dialect::Dialect;

impl TxEffect {
    /// A `BEGIN` where transactions do not nest.
    pub(super) fn open(&mut self) {
        self.begins = true;
        self.left_open = 1;
    }

    pub(super) fn open_nested(&mut self) {
        self.begins = true;
        self.left_open = self.left_open.saturating_add(1);
    }

    /// Ends every level at once.
    pub(super) fn close(&mut self) {
        if self.left_open == 0 {
            self.ends_outer = self.ends_outer.max(1);
        }
        self.left_open = 0;
        self.savepoints = 0;
    }

    pub(super) fn close_nested(&mut self) {
        match self.left_open {
            0 => self.ends_outer = self.ends_outer.saturating_add(1),
            // The true count was lost.
            u8::MAX => {}
            _ => self.left_open -= 1,
        }
    }
}

// Whatever ends a transaction is opaque: a failed COMMIT, sent again, says OK with nothing stored.
impl Script<'_> {
    pub fn begin(&mut self) -> Kind {
        self.summary.controls_transaction = true;
        self.summary.tx.open();
        Kind::Write
    }

    /// The rest of `COMMIT`, `ROLLBACK` or a synonym.
    pub fn finish(&mut self) -> Kind {
        self.summary.controls_transaction = true;
        self.lexer.seek(|lexer| match lexer.token {
            Chain => lexer.previous != No,
            token => matches!(token, To | Prepared),
        });
        match self.lexer.token {
            To | Prepared => {}
            Chain => {
                self.summary.tx.close();
                self.summary.tx.open();
            }
            _ => self.summary.tx.close(),
        }
        Kind::Opaque
    }

    pub fn prepare_transaction(&mut self) -> Kind {
        self.lexer.advance();
        // `PREPARE transaction AS ..` only names a statement.
        if matches!(self.lexer.token, As | OpenParen) {
            self.postgres_prepare()
        } else {
            self.finish()
        }
    }

    pub fn savepoint(&mut self) -> Kind {
        self.summary.controls_transaction = true;
        if self.lexer.dialect == Dialect::Sqlite {
            self.summary.tx.begins = true;
            self.summary.tx.savepoints = self.summary.tx.savepoints.saturating_add(1);
        }
        Kind::Write
    }

    pub fn release(&mut self) -> Kind {
        self.summary.controls_transaction = true;
        let savepoints = &mut self.summary.tx.savepoints;
        if self.lexer.dialect == Dialect::Sqlite && *savepoints < i8::MAX {
            *savepoints = savepoints.saturating_sub(1);
        }
        Kind::Opaque
    }

    pub fn xa(&mut self) -> Kind {
        self.summary.controls_transaction = true;
        match self.lexer.token {
            Start | Begin => return self.begin(),
            Commit | Rollback => self.summary.tx.close(),
            _ => {}
        }
        Kind::Opaque
    }

    /// Records a setting. Turning autocommit on counts only if that is `sure` to happen.
    pub fn set_autocommit(&mut self, on: bool, sure: bool) {
        self.summary.controls_transaction = true;
        self.sets_session();
        let tx = &mut self.summary.tx;
        if !on || sure {
            // A failure between the two settings leaves autocommit off.
            tx.begins |= on && tx.autocommit == Some(false);
            tx.autocommit = Some(on);
        }
    }
}
