use std::fmt;
use std::marker::PhantomData;

use sha2::{Digest, Sha256};

use crate::failure::{Error, ErrorKind};

const LONGEST_KEY: usize = 255;

/// A caller's key for one piece of work, and the scope in which it is theirs.
///
/// A key is any text of 1 to 255 bytes, and case matters. Only its hash is stored.
///
/// ```
/// use tower_db_retry::IdempotencyKey;
///
/// let key = IdempotencyKey::new("8e03978e").scope("create-order").scope("tenant-42");
/// ```
///
/// With the `axum` feature, `IdempotencyKey` is an extractor for the `Idempotency-Key` header,
/// scoped to the request's method and path. Any client can send any key, so say whose it is with
/// [`scope`](Self::scope) before you use it. That gives an `IdempotencyKey<Scoped>`.
#[must_use]
pub struct IdempotencyKey<S = Unscoped> {
    hash: Sha256,
    length: usize,
    query: [u8; 32],
    state: PhantomData<S>,
}

/// Marks an [`IdempotencyKey`] that came from a client, and is not yet tied to a caller.
#[derive(Debug)]
pub enum Unscoped {}

/// Marks an [`IdempotencyKey`] that is ready to use.
#[derive(Debug)]
pub enum Scoped {}

/// A key that [`Db::idempotent`](crate::Db::idempotent) takes.
#[diagnostic::on_unimplemented(
    message = "this idempotency key is not tied to a caller, so one user could get another's result",
    label = "write `key.scope(caller)`, with the id of the logged-in user or tenant",
    note = "if all callers are meant to share their keys, write `key.shared_by_all()`",
    note = "a function that takes a key after `.scope(caller)` names it `IdempotencyKey<Scoped>`"
)]
pub trait IntoIdempotencyKey {
    /// The key, with its scopes.
    fn into_key(self) -> IdempotencyKey<Scoped>;
}

impl IdempotencyKey<Scoped> {
    /// A key of your own making, with no scope yet.
    pub fn new(key: impl AsRef<str>) -> Self {
        let (length, query) = (key.as_ref().len(), Sha256::digest("").into());
        Self { hash: Sha256::new(), length, query, state: PhantomData }.scope(key.as_ref())
    }

    /// The ledger's key, and the hash of the query string.
    pub(super) fn into_hashes(self) -> ([u8; 32], [u8; 32]) {
        (self.hash.finalize().into(), self.query)
    }

    /// A repeat with another query string is another request, and is refused.
    #[cfg(feature = "axum")]
    pub(crate) fn sent_by_client(self, query: &str) -> IdempotencyKey {
        Self { query: Sha256::digest(query).into(), ..self }.in_state()
    }
}

impl<S> IdempotencyKey<S> {
    /// Narrows the key to an operation, a tenant or a user. Equal keys in different scopes never meet.
    ///
    /// Use the user's id, not their token: a token that is refreshed would make a repeat look new.
    pub fn scope(mut self, scope: impl fmt::Display) -> IdempotencyKey<Scoped> {
        let scope = scope.to_string();
        // The length keeps ("ab", "c") apart from ("a", "bc").
        self.hash.update((scope.len() as u64).to_be_bytes());
        self.hash.update(scope);
        self.in_state()
    }

    /// Your word that whoever sends this key may have its result, as with one trusted client.
    pub fn shared_by_all(self) -> IdempotencyKey<Scoped> {
        self.in_state()
    }

    fn in_state<T>(self) -> IdempotencyKey<T> {
        IdempotencyKey {
            hash: self.hash,
            length: self.length,
            query: self.query,
            state: PhantomData,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if (1..=LONGEST_KEY).contains(&self.length) {
            return Ok(());
        }
        let message = format!(
            "an idempotency key must have 1 to {LONGEST_KEY} bytes, and this one has {}",
            self.length
        );
        Err(Error::refused(ErrorKind::InvalidKey, message))
    }
}

#[diagnostic::do_not_recommend]
impl<K: Into<IdempotencyKey<Scoped>>> IntoIdempotencyKey for K {
    fn into_key(self) -> IdempotencyKey<Scoped> {
        self.into()
    }
}

impl From<&str> for IdempotencyKey<Scoped> {
    fn from(key: &str) -> Self {
        Self::new(key)
    }
}

impl From<String> for IdempotencyKey<Scoped> {
    fn from(key: String) -> Self {
        Self::new(key)
    }
}

impl<S> Clone for IdempotencyKey<S> {
    fn clone(&self) -> Self {
        Self { hash: self.hash.clone(), ..*self }
    }
}

impl<S> fmt::Debug for IdempotencyKey<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyKey").finish_non_exhaustive()
    }
}
