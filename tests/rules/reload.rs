use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::Handle;
use tower_db_retry::{LiveSettings, Settings};

use crate::rules;

struct Watched {
    live: LiveSettings,
    path: PathBuf,
    _folder: TempDir,
}

impl Watched {
    fn new(contents: Option<&str>, overrides: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mssql-jdbc.properties");
        if let Some(contents) = contents {
            fs::write(&path, contents).unwrap();
        }
        let overrides = Settings::from_connection_string(overrides).unwrap();
        Self { live: LiveSettings::watch(&path, overrides).unwrap(), path, _folder: folder }
    }

    fn write(&self, contents: &str) {
        fs::write(&self.path, contents).unwrap();
    }

    /// The clock is paused, so this takes no real time.
    async fn expect_after(&self, seconds: u64, expected: &str) {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        assert_eq!(self.live.current().rules(), &rules(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_arrives_after_the_period_and_spares_a_call_in_flight() {
    let file = Watched::new(Some("retryExec=1205:1"), "");
    let in_flight = file.live.current();
    file.write("retryExec=1205:2");
    file.expect_after(29, "1205:1").await;
    file.expect_after(4, "1205:2").await;
    assert_eq!(in_flight.rules(), &rules("1205:1"));
}

#[tokio::test(start_paused = true)]
async fn a_file_cut_where_it_still_parses_is_never_applied() {
    let file = Watched::new(Some("retryExec=1205:1"), "");
    file.write("retryExec=1205:3");
    file.expect_after(31, "1205:1").await;
    file.write("retryExec=1205:3:select");
    file.expect_after(2, "1205:1").await;
    file.expect_after(2, "1205:3:select").await;
}

#[tokio::test(start_paused = true)]
async fn a_broken_empty_or_vanished_file_keeps_the_last_good_rules() {
    let file = Watched::new(Some("retryExec=1205:1"), "queryTimeout=5");
    for contents in ["retryExec=1205:", "", "\r\n", "\0\0\0", "retryExec=1205:1,6"] {
        file.write(contents);
        file.expect_after(100, "1205:1").await;
    }
    fs::remove_file(&file.path).unwrap();
    file.expect_after(100, "1205:1").await;
    file.write("retryExec=");
    file.expect_after(100, "").await;
}

#[tokio::test(start_paused = true)]
async fn a_file_may_appear_later_and_overrides_still_win() {
    let file = Watched::new(None, "connectRetryCount=7");
    file.write("retryExec=1205:1\nconnectRetryCount=2");
    file.expect_after(33, "1205:1").await;
    assert_eq!(file.live.current().connect_rules().retries(), 7);
}

#[tokio::test(start_paused = true)]
async fn rules_set_in_code_last_until_the_file_changes() {
    let file = Watched::new(Some("retryExec=1205:1"), "");
    file.live.clone().set(rules("none").into());
    file.expect_after(100, "none").await;
    file.write("retryExec=1205:2");
    file.expect_after(100, "1205:2").await;
}

#[tokio::test(start_paused = true)]
async fn the_watcher_ends_with_the_last_handle() {
    let tasks = async || {
        tokio::task::yield_now().await;
        Handle::current().metrics().num_alive_tasks()
    };
    let file = Watched::new(None, "");
    let clone = file.live.clone();
    drop(file);
    assert_eq!(tasks().await, 1);
    drop(clone);
    assert_eq!(tasks().await, 0);
}

#[test]
fn watching_needs_no_runtime() {
    let file = Watched::new(Some("retryExec=1205:1"), "");
    assert_eq!(file.live.current().rules(), &rules("1205:1"));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_period_brings_a_change_sooner() {
    let mut file = Watched::new(Some("retryExec=1205:1"), "");
    file.live =
        LiveSettings::watch_every(&file.path, Settings::default(), Duration::from_secs(1)).unwrap();
    file.write("retryExec=1205:2");
    file.expect_after(3, "1205:2").await;
}
