pub mod facade;
mod fixture;
#[path = "../../support/server.rs"]
mod server;

use std::cell::Cell;
use std::time::Duration;

pub use facade::{Db, Result, Setup, Tx};
pub use fixture::{Backend, Fixture, Path, as_user, with_database};
pub use server::{Cluster, Server};
use tower_db_retry::{Error, Outcome};

pub const NO_ROWS: [i64; 0] = [];

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs one case on a fresh database. A hang fails it.
pub async fn run_case(backend: Backend, case: impl AsyncFnOnce(&Fixture)) {
    let fixture = Fixture::new(backend).await;
    tokio::time::timeout(Duration::from_secs(120), Box::pin(case(&fixture)))
        .await
        .expect("the case hung");
    fixture.remove().await;
}

/// Waits for a state of a server, which offers no way to be told of it.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// Counts a body's runs.
#[derive(Default)]
pub struct Runs(Cell<u32>);

impl Runs {
    /// Counts this run, and says whether it is the first.
    pub fn is_first(&self) -> bool {
        self.0.replace(self.0.get() + 1) == 0
    }

    pub fn count(&self) -> u32 {
        self.0.get()
    }
}

/// An error of the application's own.
pub fn declined() -> Error {
    Error::driver("the application says no")
}

pub fn code(error: &Error) -> String {
    error.failure().code.map(|code| code.to_string()).unwrap_or_default()
}

pub fn full_text(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[track_caller]
pub fn failed_with<T: std::fmt::Debug>(outcome: Outcome, result: Result<T>) -> Error {
    let error = result.expect_err("the call should fail");
    assert_eq!(error.outcome(), outcome, "{}", full_text(&error));
    error
}

#[track_caller]
pub fn not_applied<T: std::fmt::Debug>(result: Result<T>) -> Error {
    failed_with(Outcome::NotApplied, result)
}

#[track_caller]
pub fn unknown<T: std::fmt::Debug>(result: Result<T>) -> Error {
    failed_with(Outcome::Unknown, result)
}
