use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::failure::Error;
use crate::lock::lock;

type Queue = Arc<tokio::sync::Mutex<()>>;

/// A fair queue for each key in use. A key that nobody holds or awaits takes no memory.
#[derive(Default)]
pub(in crate::db) struct KeyedQueues(Mutex<HashMap<u64, (Queue, usize)>>);

/// A place in one key's queue, and then its turn.
pub(in crate::db) struct Turn<'a> {
    queues: &'a KeyedQueues,
    key: u64,
    guard: Option<OwnedMutexGuard<()>>,
}

impl KeyedQueues {
    pub async fn lock(&self, keys: &[u64], limit: Duration) -> Result<Vec<Turn<'_>>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        // One order for everyone, so that callers with several keys cannot deadlock.
        let mut keys = keys.to_vec();
        keys.sort_unstable();
        keys.dedup();
        let lock_all = async {
            let mut turns = Vec::with_capacity(keys.len());
            for key in keys {
                let queue = self.join(key);
                let mut turn = Turn { queues: self, key, guard: None };
                turn.guard = Some(queue.lock_owned().await);
                turns.push(turn);
            }
            turns
        };
        timeout(limit, lock_all)
            .await
            .map_err(|_| Error::unavailable("a contention key did not come free in time"))
    }

    fn join(&self, key: u64) -> Queue {
        let mut queues = self.queues();
        let (queue, members) = queues.entry(key).or_default();
        *members += 1;
        queue.clone()
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<u64, (Queue, usize)>> {
        lock(&self.0)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let mut queues = self.queues.queues();
        let Some((_, members)) = queues.get_mut(&self.key) else { return };
        *members -= 1;
        if *members == 0 {
            queues.remove(&self.key);
            let wanted = 2 * queues.len().max(64);
            if queues.capacity() > 4 * wanted {
                queues.shrink_to(wanted);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn memory_returns_when_keys_are_released_or_their_waiters_give_up() {
        let queues = KeyedQueues::default();
        let keys: Vec<u64> = (0..10_000).collect();
        let held = queues.lock(&keys, Duration::from_secs(1)).await.unwrap();
        assert!(queues.lock(&[7, 20_000], Duration::from_secs(1)).await.is_err());
        drop(held);
        let left = queues.queues();
        assert!(left.is_empty() && left.capacity() <= 512, "{}", left.capacity());
    }
}
