//! Stops connections where they stand, and leaves them open.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{PoisonError, RwLock};
use std::task::Poll;

/// Connections are numbered from 1 as they are accepted. Those up to this number are silent.
#[derive(Default)]
pub(super) struct Silence(RwLock<u64>);

impl Silence {
    pub fn extend_to(&self, connection: u64) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = connection;
    }

    /// Runs `relay` until its connection is silenced, and from then on only keeps it, and so its
    /// sockets, alive.
    pub async fn run<T>(&self, connection: u64, relay: impl Future<Output = T>) -> T {
        let mut relay = pin!(relay);
        poll_fn(|cx| {
            // Held through the poll, so that no byte passes once `extend_to` has returned.
            let last_silent = self.0.read().unwrap_or_else(PoisonError::into_inner);
            if connection <= *last_silent { Poll::Pending } else { relay.as_mut().poll(cx) }
        })
        .await
    }
}
