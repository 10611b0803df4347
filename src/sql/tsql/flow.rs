//! Follows T-SQL's control flow far enough to tell whether a `COMMIT` or `ROLLBACK` surely runs.

use crate::sql::TxEffect;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Block {
    Plain,
    Try,
    Catch,
}

#[derive(Default)]
pub(in crate::sql) struct Flow {
    /// The next statement or block belongs to an `IF`, `ELSE` or `WHILE`.
    branches: bool,
    /// A `RETURN` or `GOTO` may skip everything from here on.
    jumped: bool,
    depth: usize,
    /// The outermost open block that may not run to its end, and its depth.
    doubtful: Option<(Block, usize)>,
    /// The outermost such block inside that one, by depth.
    inner_doubtful: Option<usize>,
    /// A `TRY` was seen, so an error may skip statements without failing the text.
    catches_errors: bool,
    /// Transactions begun since the last change of flow, which a `COMMIT` here pairs with.
    begun_in_line: u8,
    /// `COMMIT`s in the outermost `TRY`. They count once its `CATCH` rolls back or rethrows.
    commits_in_try: u8,
    /// The last statement was a `COMMIT` that surely ran.
    pub(super) just_committed: bool,
    /// Some statement has been read.
    pub(super) has_started: bool,
}

impl Flow {
    pub(super) fn is_sure(&self) -> bool {
        self.directly_in().is_some_and(|block| block.is_none())
    }

    /// The doubtful block, if any, whose running is the only condition on the current statement.
    fn directly_in(&self) -> Option<Option<Block>> {
        let direct = !self.branches && !self.jumped && self.inner_doubtful.is_none();
        direct.then_some(self.doubtful.map(|(block, _)| block))
    }

    pub(super) fn branch(&mut self) {
        self.branches = true;
    }

    pub(super) fn end_statement(&mut self) {
        self.branches = false;
    }

    pub(super) fn jump(&mut self) {
        self.jumped = true;
        self.break_line();
    }

    pub(super) fn break_line(&mut self) {
        self.begun_in_line = 0;
    }

    pub(super) fn enter(&mut self, block: Block) {
        self.depth += 1;
        self.catches_errors |= block == Block::Try;
        if self.branches || block != Block::Plain {
            if self.doubtful.is_none() {
                let block = if self.branches { Block::Plain } else { block };
                self.doubtful = Some((block, self.depth));
            } else {
                self.inner_doubtful.get_or_insert(self.depth);
            }
        }
        self.break_line();
    }

    pub(super) fn leave(&mut self) {
        self.inner_doubtful.take_if(|depth| *depth == self.depth);
        if let Some((Block::Catch, _)) = self.doubtful.take_if(|(_, depth)| *depth == self.depth) {
            self.commits_in_try = 0;
        }
        self.depth = self.depth.saturating_sub(1);
        self.break_line();
    }

    pub(super) fn begin(&mut self, tx: &mut TxEffect) {
        tx.open_nested();
        self.commits_in_try = 0;
        self.begun_in_line = self.begun_in_line.saturating_add(u8::from(!self.branches));
    }

    pub(super) fn commit(&mut self, tx: &mut TxEffect) {
        let paired = self.begun_in_line > 0 && !self.branches && !self.catches_errors;
        if paired || self.is_sure() {
            self.begun_in_line = self.begun_in_line.saturating_sub(1);
            tx.close_nested();
        } else if self.directly_in() == Some(Some(Block::Try)) {
            self.commits_in_try = self.commits_in_try.saturating_add(1);
        }
    }

    pub(super) fn rollback(&mut self, tx: &mut TxEffect) {
        if self.is_sure() {
            tx.close();
        }
        self.break_line();
        self.handle_error(tx);
    }

    /// A `ROLLBACK` or `THROW`. In the `CATCH`, it leaves no way to succeed with the `TRY`'s
    /// transaction open.
    pub(super) fn handle_error(&mut self, tx: &mut TxEffect) {
        if self.directly_in() == Some(Some(Block::Catch)) {
            (0..std::mem::take(&mut self.commits_in_try)).for_each(|_| tx.close_nested());
        }
    }
}
