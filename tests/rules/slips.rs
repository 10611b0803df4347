//! Slips of the pen: a stray comma, and a wait without its unit.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use tower_db_retry::ConnectRules;

use crate::rules;

#[test]
fn a_stray_comma_changes_nothing() {
    for text in [
        "1205,1222:3,1:select,,update",
        "1205,1222:3,1:,select, ,update, ,",
        ",1205,,1222, :3,1:select,update",
        "1205,1222:3,1,:select,update",
    ] {
        assert_eq!(rules(text), rules("1205,1222:3,1:select,update"), "{text}");
    }
    let connect = |text: &str| text.parse::<ConnectRules>().unwrap();
    for text in ["+4060,,40613", ",+4060,40613, ,", "+,4060,40613"] {
        assert_eq!(connect(text), connect("+4060,40613"), "{text}");
    }
}

#[test]
fn a_list_of_only_commas_is_refused() {
    for text in [",,:3", "1205:3:,"] {
        assert!(text.parse::<tower_db_retry::Rules>().is_err(), "{text}");
    }
    for text in [",", "+", "+,"] {
        assert!(text.parse::<ConnectRules>().is_err(), "{text}");
    }
}

fn logged_by_parsing(text: &str) -> String {
    // With only one subscriber alive, tracing lets another test's thread turn the warning off.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(file.clone()).finish();
    tracing::subscriber::with_default(subscriber, || rules(text));
    let mut log = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut log).unwrap();
    log
}

#[test]
fn a_long_bare_wait_on_a_conflict_is_kept_with_a_warning() {
    for text in [
        "serialization:3,100",
        "default;2714,deadlock:3,100*2",
        "lock_timeout:3,0+100",
        "40P01:3,100",
        "40001:3,100",
        "1213:3,100",
        "517:3,100",
    ] {
        let log = logged_by_parsing(text);
        assert!(log.contains("WARN tower_db_retry: ") && log.contains("`100ms`"), "{text}: {log}");
    }
    let parsed = rules("serialization:3,100");
    let first_wait = parsed.iter().next().unwrap().backoff().waits(0).next();
    assert_eq!(first_wait, Some(Duration::from_secs(100)));
    assert_eq!(parsed, rules(&parsed.to_string()));
}

#[test]
fn waits_that_look_meant_get_no_warning() {
    for text in [
        "{1205:3,5+5};{1222:2,2}",
        "1205,1222:4,2*2:insert,update,delete,merge",
        "serialization:3,100s",
        "serialization:3,100ms",
        "serialization:0,100",
        "deadlock:9,1*2 cap 60",
        "connection,2714,57P01:3,100",
    ] {
        assert_eq!(logged_by_parsing(text), "", "{text}");
    }
}
