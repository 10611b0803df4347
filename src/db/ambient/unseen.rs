//! Writes made with no route in sight, counted by task.
//!
//! Without a `RouteRetryLayer`, a handler can write through `State` and then fail on the extracted
//! `Db`. Its response must not say "not applied". Tasks share counters, which errs towards "unknown".

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static COUNTERS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

fn own_counter() -> &'static AtomicU32 {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(tokio::task::try_id());
    &COUNTERS[hash as usize % COUNTERS.len()]
}

pub fn announce() {
    own_counter().fetch_add(1, SeqCst);
}

#[derive(Clone, Copy, Debug)]
pub struct Mark(&'static AtomicU32, u32);

impl Mark {
    pub fn now() -> Self {
        let counter = own_counter();
        Self(counter, counter.load(SeqCst))
    }

    pub fn has_moved(self) -> bool {
        self.0.load(SeqCst) != self.1
    }
}
