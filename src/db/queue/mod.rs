//! Conflicts are queued, not slept on: by call site, and by a key that the caller gives.

mod keyed;
mod limit;
mod site;

pub(super) use keyed::{KeyedQueues, Turn};
pub(super) use site::{Permit, Site, Sites};
