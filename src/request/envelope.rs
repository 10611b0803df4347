//! What travels with a request from layer to layer, through buffers and spawned tasks.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::context::Route;
use crate::lock::lock;

/// A session setting's name and value.
pub(crate) type Setting = (String, String);

#[derive(Clone, Default)]
pub struct Envelope {
    /// The HTTP request in which it was made.
    pub(crate) route: Option<Arc<Route>>,
    pub(crate) settings: Option<Arc<[Setting]>>,
    pub(crate) retries_made: u32,
    pub(crate) deadline: Option<Instant>,
    pub(crate) query_timeout: Option<Duration>,
    /// An earlier attempt lost its reply, and is only believed to have been a read.
    pub(crate) force_read_only: bool,
    /// Set if a retry that tower's `Retry` is bound to send must not run after all.
    pub(crate) withdrawn: Option<Arc<AtomicBool>>,
    pub(crate) call: CallId,
}

impl Envelope {
    #[inline]
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.withdrawn.as_ref().is_some_and(|withdrawn| withdrawn.load(Relaxed))
    }

    pub(crate) fn add_setting(&mut self, name: String, value: String) {
        let others = self.settings().iter().filter(|(other, _)| *other != name).cloned();
        let others: Vec<Setting> = others.collect();
        self.settings = Some(others.into_iter().chain([(name, value)]).collect());
    }

    pub(crate) fn settings(&self) -> &[Setting] {
        self.settings.as_deref().unwrap_or_default()
    }
}

/// Tells one call from others that send clones of the same statement. The outermost retry layer
/// sets it, and under tower's `Retry` has only a shared reference to do that with.
#[derive(Default)]
pub(crate) struct CallId(AtomicU64);

impl CallId {
    /// Says whether a layer above has set it already.
    #[inline]
    pub fn set_if_new(&self) -> bool {
        let is_set = self.get() != 0;
        if !is_set {
            self.0.store(fastrand::u64(..) | 1, Relaxed);
        }
        is_set
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Clone for CallId {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

/// The calls that an inner layer gave up on, until the layer above has seen that.
#[derive(Default)]
pub struct GiveUps(Mutex<VecDeque<u64>>);

impl GiveUps {
    pub(crate) fn add(&self, call: u64) {
        /// A layer that was dropped never takes its entry.
        const KEPT: usize = 4096;
        let mut calls = lock(&self.0);
        if calls.len() == KEPT {
            calls.pop_front();
        }
        calls.push_back(call);
    }

    pub(crate) fn take(&self, call: u64) -> bool {
        let mut calls = lock(&self.0);
        calls.iter().rposition(|other| *other == call).and_then(|at| calls.remove(at)).is_some()
    }
}
