//! The rule language, schedules and settings, through the public API.

mod cases;
mod connection_strings;
mod files;
mod fuzz;
mod language;
mod reload;
mod schedules;
mod slips;
mod sqlclient;

use std::time::Duration;

use tower_db_retry::{Rule, Rules};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn rules(text: &str) -> Rules {
    text.parse().unwrap()
}

/// The rule's first 100 waits.
fn waits_ms(rule: &Rule) -> Vec<u128> {
    let count = rule.retries().min(100) as usize;
    rule.backoff().waits(0).take(count).map(|wait| wait.as_millis()).collect()
}
