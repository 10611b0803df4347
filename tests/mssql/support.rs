use std::error::Error as StdError;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tiberius::Row;
use tower_db_retry::{DbBuilder, Error, Ledger, MsSql, MsSqlDb, Outcome};

use crate::server::Server;

pub const NO_ROWS: [i32; 0] = [];

/// Moves the clock on. It runs otherwise: a paused one would jump whenever a socket is awaited.
pub fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).now_or_never();
    tokio::time::resume();
}

/// The waits before retries, in seconds.
#[derive(Clone, Default)]
pub struct Waits(Arc<Mutex<Vec<u64>>>);

impl Waits {
    /// A builder whose waits are recorded here, and then skipped.
    pub fn builder(&self) -> DbBuilder<MsSql> {
        let waits = self.clone();
        MsSqlDb::builder().on_retry(move |event| {
            let wait = event.wait;
            waits.0.lock().unwrap().push(wait.as_secs());
            tokio::spawn(async move { skip(wait) });
            ControlFlow::Continue(())
        })
    }

    pub fn take(&self) -> Vec<u64> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub async fn start(properties: &str) -> (Server, MsSqlDb) {
    let server = Server::start().await;
    let db = Waits::default().builder().connect(&server.url(properties)).await.unwrap();
    (server, db)
}

pub async fn with_ledger() -> (Server, MsSqlDb) {
    let server = Server::start().await;
    let db = Waits::default().builder().ledger(Ledger::default()).connect(&server.url("")).await;
    let db = db.unwrap();
    db.create_ledger().await.unwrap();
    (server, db)
}

pub fn texts(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| row.get(0).unwrap()).collect()
}

pub fn number(error: &Error) -> Option<i32> {
    error.failure().code?.number()
}

pub fn full_text(error: &(dyn StdError + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(|error| format!("{error} {error:?}\n")).collect()
}

#[track_caller]
fn failed<T>(outcome: Outcome, result: Result<T, Error>) -> Error {
    let error = result.err().expect("the call should fail");
    assert_eq!(error.outcome(), outcome, "{}", full_text(&error));
    error
}

#[track_caller]
pub fn not_applied<T>(result: Result<T, Error>) -> Error {
    failed(Outcome::NotApplied, result)
}

#[track_caller]
pub fn unknown<T>(result: Result<T, Error>) -> Error {
    failed(Outcome::Unknown, result)
}
