use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::Notify;

use crate::lock::lock;
use crate::sql::TxEffect;

/// One clone of a service.
pub(crate) type SenderId = u64;

/// Holds what clones that have been dropped left open. Any clone may close that.
const DROPPED: SenderId = 0;

/// Follows the SQL that passes through one service and its clones.
///
/// What may open a transaction is counted before it is sent, and taken back only on proof. So
/// a lost reply or a dropped future leaves the tracker open. Two clones may be two sessions, so
/// while the clone that opened something lives, no other can close it.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    is_open: AtomicBool,
    last_sender: AtomicU64,
    senders: Mutex<BTreeMap<SenderId, Open>>,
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
    sender: SenderId,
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

    #[cold]
    pub fn add_sender(&self) -> SenderId {
        let sender = self.last_sender.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&self.senders).insert(sender, Open::default());
        sender
    }

    #[cold]
    pub fn remove_sender(&self, sender: SenderId) {
        self.update(|senders| {
            let left = senders.remove(&sender).unwrap_or_default();
            senders.entry(DROPPED).or_default().merge(left);
        });
    }

    /// Call before the statement is sent.
    #[cold]
    pub fn announce(&self, sender: SenderId, effect: TxEffect) -> Announced {
        self.update(|senders| {
            let closes =
                effect.ends_outer > 0 || effect.savepoints < 0 || effect.autocommit == Some(true);
            let has_own = *of(senders, sender) != Open::default();
            let inherits = closes && !has_own && *of(senders, DROPPED) != Open::default();
            let sender = if inherits { DROPPED } else { sender };
            let open = of(senders, sender);
            let earlier = *open;
            open.add(effect, 1);
            Announced { sender, effect, earlier }
        })
    }

    #[cold]
    pub fn settle(&self, announced: Announced, sent: Sent) {
        self.update(|senders| {
            let open = of(senders, announced.sender);
            open.add(announced.effect, -1);
            if sent == Sent::RanWhole {
                open.apply(announced);
            }
        });
    }

    /// Call before SQL Server is sent any work. With implicit transactions on, the work begins
    /// one, and turning them off again does not end it.
    #[cold]
    pub fn announce_implicit(&self, sender: SenderId, effect: TxEffect) {
        self.update(|senders| {
            if effect.autocommit == Some(false) || of(senders, sender).autocommit_off > 0 {
                of(senders, sender).merge(Open { hidden: 1, ..Open::default() });
            } else if of(senders, DROPPED).autocommit_off > 0 {
                of(senders, DROPPED).merge(Open { hidden: 1, ..Open::default() });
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

    fn update<T>(&self, change: impl FnOnce(&mut BTreeMap<SenderId, Open>) -> T) -> T {
        let mut senders = lock(&self.senders);
        let result = change(&mut senders);
        let is_open = senders.values().any(|open| *open != Open::default());
        self.is_open.store(is_open, Ordering::Release);
        drop(senders);
        self.changed.notify_waiters();
        result
    }
}

fn of(senders: &mut BTreeMap<SenderId, Open>, sender: SenderId) -> &mut Open {
    let key = if senders.contains_key(&sender) { sender } else { DROPPED };
    senders.entry(key).or_default()
}

impl Open {
    fn merge(&mut self, other: Self) {
        self.transactions = self.transactions.saturating_add(other.transactions);
        self.savepoints = self.savepoints.saturating_add(other.savepoints);
        self.hidden = self.hidden.saturating_add(other.hidden);
        self.autocommit_off = self.autocommit_off.saturating_add(other.autocommit_off);
    }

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

    fn apply(&mut self, Announced { effect, earlier, .. }: Announced) {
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
