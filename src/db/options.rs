use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use super::commit::Key;
use crate::engine::{Isolation, Mode};

/// How to run a transaction. The default is the server's isolation level, read-write.
///
/// ```
/// use tower_db_retry::TxOptions;
///
/// let (from, to) = (1, 2);
/// let transfer = TxOptions::serializable().contention_key(from).contention_key(to);
/// let report = TxOptions::default().read_only();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TxOptions {
    pub(super) mode: Mode,
    pub(super) guarded: bool,
    pub(super) contention_keys: Vec<u64>,
    pub(super) key: Option<Arc<Key>>,
}

impl TxOptions {
    /// Short for the [`Isolation::Serializable`] level.
    pub fn serializable() -> Self {
        Self::default().isolation(Isolation::Serializable)
    }

    /// Sets the isolation level.
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { mode: Mode { isolation: Some(isolation), ..self.mode }, ..self }
    }

    /// Rejects writes. SQL Server has no such mode, so there only plain reads are sent.
    pub fn read_only(self) -> Self {
        Self { mode: Mode { read_only: true, ..self.mode }, ..self }
    }

    /// On SQLite, takes the write lock at the start (`BEGIN IMMEDIATE`). Elsewhere it does nothing.
    pub fn immediate(self) -> Self {
        Self { mode: Mode { immediate: true, ..self.mode }, ..self }
    }

    /// Queues behind this `Db`'s other transactions with an equal key, such as an account's id.
    /// Give several keys to wait for them all; their order does not matter.
    pub fn contention_key(mut self, key: impl Hash) -> Self {
        self.contention_keys.push(BuildHasherDefault::<DefaultHasher>::default().hash_one(key));
        self
    }

    /// Your word that a unique key makes a second commit of this work fail. It lets
    /// [`transaction_with_lookup`](crate::Db::transaction_with_lookup) rerun the body after a
    /// lost COMMIT when the lookup finds nothing.
    pub fn guarded_by_unique_key(self) -> Self {
        Self { guarded: true, ..self }
    }
}
