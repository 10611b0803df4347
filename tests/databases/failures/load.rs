//! Busy clients, and a check of every answer that they got against the database.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tower_db_retry::{ErrorKind, Outcome};

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    Ok,
    NotApplied,
    CommitUnknown,
    OtherUnknown,
    Dropped,
}

impl Answer {
    pub fn of(result: &Result<i64>) -> Self {
        match result {
            Ok(_) => Self::Ok,
            Err(error) if error.outcome() == Outcome::NotApplied => Self::NotApplied,
            Err(error) if error.kind() == ErrorKind::CommitUnknown => Self::CommitUnknown,
            Err(_) => Self::OtherUnknown,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Audit {
    pub duplicates: usize,
    pub false_ok: usize,
    pub false_not_applied: usize,
    pub ok: usize,
    pub not_applied: usize,
    pub unknown: usize,
    pub dropped: usize,
}

impl Audit {
    pub fn new(answers: &[(i64, Answer)], stored: &[i64]) -> Self {
        let mut copies = HashMap::<i64, usize>::new();
        stored.iter().for_each(|n| *copies.entry(*n).or_default() += 1);
        let mut audit = Self { duplicates: stored.len() - copies.len(), ..Self::default() };
        for (n, answer) in answers {
            let is_stored = copies.contains_key(n);
            audit.false_ok += usize::from(*answer == Answer::Ok && !is_stored);
            audit.false_not_applied += usize::from(*answer == Answer::NotApplied && is_stored);
            *match answer {
                Answer::Ok => &mut audit.ok,
                Answer::NotApplied => &mut audit.not_applied,
                Answer::CommitUnknown => &mut audit.unknown,
                Answer::Dropped => &mut audit.dropped,
                Answer::OtherUnknown => panic!("transaction {n} is in doubt, though not at COMMIT"),
            } += 1;
        }
        audit
    }

    #[track_caller]
    pub fn assert_is_truthful(&self) {
        assert_eq!((self.duplicates, self.false_ok, self.false_not_applied), (0, 0, 0), "{self:?}");
        assert!(self.ok > 0, "{self:?}");
    }
}

/// Sixteen clients that read, and write numbered rows.
#[derive(Default)]
pub struct Load {
    next: Cell<i64>,
    answers: RefCell<Vec<(i64, Answer)>>,
    is_stopping: Cell<bool>,
}

impl Load {
    /// Runs the clients while `events` happen. No read may fail.
    pub async fn during(&self, db: &Db, events: impl Future<Output = ()>) -> Vec<(i64, Answer)> {
        let client = async |_| {
            while !self.is_stopping.get() {
                // Plain text, which any PgBouncer can pass.
                db.script("select n from accounts")
                    .await
                    .unwrap_or_else(|error| panic!("{}", full_text(&error)));
                let n = self.next.replace(self.next.get() + 1);
                let result = db
                    .transaction(async |tx| tx.script(&format!("insert into t values ({n})")).await)
                    .await;
                self.answers.borrow_mut().push((n, Answer::of(&result)));
            }
        };
        let events = async {
            self.progress().await;
            events.await;
            self.progress().await;
            self.is_stopping.set(true);
        };
        tokio::join!(join_all((0..16).map(client)), events);
        self.answers.take()
    }

    /// Waits for a hundred more transactions.
    pub async fn progress(&self) {
        let target = self.answers.borrow().len() + 100;
        eventually("the clients make progress", async || self.answers.borrow().len() >= target)
            .await;
    }
}

/// A number from the environment, such as a soak's length.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}
