//! What surrounds a call: an HTTP request with its route's rules, and the bodies of transactions.

pub(crate) mod unseen;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use crate::failure::Witness;
use crate::policy::Config;

tokio::task_local! {
    pub(crate) static ROUTE: Route;
    pub(super) static BODY: Arc<Body>;
}

/// Counts the calls that may have written. A call is counted before it is sent, and taken off
/// only when it surely stored nothing, so a dropped one stays.
#[derive(Debug, Default)]
pub(crate) struct Writes(AtomicU32);

impl Writes {
    pub fn announce(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub fn retract(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn any(&self) -> bool {
        self.0.load(SeqCst) > 0
    }
}

/// One HTTP request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub config: Option<Arc<Config>>,
    pub request_id: Option<Arc<str>>,
    pub writes: Arc<Writes>,
    /// Set when no layer made the request ambient, so that only the extracted `Db` knows of it.
    pub unseen: Option<unseen::Mark>,
}

impl Route {
    pub fn into_witness(self) -> Witness {
        Arc::new(move || self.may_have_written())
    }

    pub fn may_have_written(&self) -> bool {
        self.writes.any() || self.unseen.is_some_and(unseen::Mark::has_moved)
    }
}

/// The body of a running transaction.
#[derive(Debug)]
pub(super) struct Body {
    /// The address of its `Db`'s shared state.
    pub db: usize,
    pub outer: Option<Arc<Body>>,
    /// Writes through other `Db`s, which a rollback does not undo.
    pub writes: Arc<Writes>,
    pub used_own_db: AtomicBool,
}
