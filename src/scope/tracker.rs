use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use tokio::sync::Notify;

use crate::sql::TxEffect;

/// Follows the SQL that passes through one service and its clones.
///
/// What may open a transaction is counted before it is sent, and taken back only on proof. So
/// a lost reply or a dropped future leaves the tracker open.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    is_open: AtomicBool,
    open: Mutex<Open>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Open {
    transactions: u32,
    savepoints: u32,
    /// Procedure calls and other statements that may have begun one without saying so.
    hidden: u32,
    autocommit_off: u32,
}

/// A statement that the tracker was told of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Announced {
    effect: TxEffect,
    /// A statement can only close what was open when it was sent.
    earlier: Open,
}

/// What is known for sure about a statement that was announced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sent {
    RanWhole,
    DidNothing,
}

impl Tracker {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    /// Call before the statement is sent.
    #[cold]
    pub fn announce(&self, effect: TxEffect) -> Announced {
        self.update(|open| {
            let earlier = *open;
            open.add(effect, 1);
            Announced { effect, earlier }
        })
    }

    #[cold]
    pub fn settle(&self, announced: Announced, sent: Sent) {
        self.update(|open| {
            open.add(announced.effect, -1);
            if sent == Sent::RanWhole {
                open.apply(announced);
            }
        });
    }

    /// Call before SQL Server is sent any work. With implicit transactions on, the work begins
    /// one, and turning them off again does not end it.
    #[cold]
    pub fn announce_implicit(&self, effect: TxEffect) {
        self.update(|open| {
            if open.autocommit_off > 0 || effect.autocommit == Some(false) {
                open.hidden = open.hidden.saturating_add(1);
            }
        });
    }

    pub async fn closed(&self) {
        loop {
            let changed = self.changed.notified();
            if !self.is_open() {
                return;
            }
            changed.await;
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Open) -> T) -> T {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut open);
        self.is_open.store(*open != Open::default(), Ordering::Release);
        drop(open);
        self.changed.notify_waiters();
        result
    }
}

impl Open {
    /// Counts everything that the statement might open, or takes that back. SQLite's `SAVEPOINT`
    /// counts as a transaction until it is known to have run.
    fn add(&mut self, effect: TxEffect, sign: i32) {
        for (count, might_open) in [
            (&mut self.transactions, effect.begins),
            (&mut self.hidden, effect.may_open),
            (&mut self.autocommit_off, effect.autocommit == Some(false)),
        ] {
            *count = count.saturating_add_signed(sign * i32::from(might_open));
        }
    }

    fn apply(&mut self, Announced { effect, earlier }: Announced) {
        if effect.ends_outer > 0 {
            let ended = earlier.transactions.min(effect.ends_outer.into());
            self.transactions = self.transactions.saturating_sub(ended);
            self.savepoints = self.savepoints.saturating_sub(earlier.savepoints);
            self.hidden = self.hidden.saturating_sub(earlier.hidden);
        }
        self.transactions = self.transactions.saturating_add(effect.left_open.into());
        self.savepoints = self.savepoints.saturating_add_signed(effect.savepoints.into());
        self.hidden = self.hidden.saturating_add(effect.may_open.into());
        self.autocommit_off = match effect.autocommit {
            Some(true) => self.autocommit_off.saturating_sub(earlier.autocommit_off),
            Some(false) => self.autocommit_off.saturating_add(1),
            None => self.autocommit_off,
        };
    }
}
