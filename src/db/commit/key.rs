//! An idempotency key's row in the ledger.

use std::fmt;
use std::time::Duration;

use super::OpenLedger;
use super::ledger::{bytes, send};
use crate::engine::{KEY_FORMAT, value};
use crate::failure::{Effect, Error, ErrorKind, Failure, Reason};
use crate::service::{Connection, Driver};

pub(in crate::db) struct Key {
    pub id: [u8; 32],
    /// The hash of the input.
    pub input: [u8; 32],
    /// The hash of the HTTP request's query string, which may be empty.
    pub query: [u8; 32],
    /// How long to wait for another call with this key.
    pub wait: Duration,
}

/// What an earlier call stored under a key.
pub(in crate::db) struct KeyRow {
    is_known_format: bool,
    /// The first release put 16 random bytes here.
    query: Option<[u8; 32]>,
    input: Option<Vec<u8>>,
    result: Vec<u8>,
}

impl Key {
    pub fn claim(&self, ledger: &OpenLedger) -> String {
        ledger.sql.claim_key(
            ledger.table(),
            [&self.id, &self.query, &self.input],
            ledger.settings.retention,
        )
    }

    pub fn store(&self, ledger: &OpenLedger, result: &[u8]) -> String {
        ledger.sql.store_result(ledger.table(), &self.id, result)
    }

    pub async fn read<D: Driver>(
        &self,
        ledger: &OpenLedger,
        connection: &mut Connection<D>,
    ) -> Result<Option<KeyRow>, Error> {
        let rows = send(connection, ledger.sql.select(ledger.table(), &self.id)).await?;
        Ok(value(&rows, 0).map(|format| KeyRow {
            is_known_format: format == KEY_FORMAT,
            query: bytes(&rows, 1).and_then(|query| query.try_into().ok()),
            input: bytes(&rows, 2),
            result: bytes(&rows, 3).unwrap_or_default(),
        }))
    }

    /// The stored result, if it is this caller's to have.
    pub fn result_in(&self, row: KeyRow) -> Result<Vec<u8>, Error> {
        if !row.is_known_format {
            let message =
                "this key's work was applied, but its result is in the format of a newer release";
            return Err(
                Error::refused(ErrorKind::ResultUnreadable, message).with_effect(Effect::Unknown)
            );
        }
        if row.input.is_none_or(|input| input != self.input)
            || row.query.is_some_and(|query| query != self.query)
        {
            let message = "this idempotency key was used with another input or query string";
            return Err(Error::refused(ErrorKind::KeyReused, message));
        }
        Ok(row.result)
    }
}

/// The other call may yet commit, so the work's outcome is unknown.
pub(in crate::db) fn key_busy() -> Error {
    let failure = Failure::new(Reason::Other, Effect::Unknown);
    Error::new(
        ErrorKind::KeyBusy,
        failure,
        "another call with this idempotency key is still running",
    )
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
