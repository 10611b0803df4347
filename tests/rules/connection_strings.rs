use std::time::Duration;

use tower_db_retry::{ConnectRules, Rules, Settings};

use crate::{ms, rules};

fn settings(text: &str) -> Settings {
    Settings::from_connection_string(text).unwrap()
}

#[test]
fn every_kind_of_string_gives_the_same_settings() {
    let pairs =
        [("retryExec", "1205:3,5+5;1222:2,2*2"), ("retryConn", "+64"), ("loginTimeout", "9")];
    for text in [
        "jdbc:sqlserver://h\\i:1;password={é;}}=};retryExec={1205:3,5+5};{1222:2,2*2};retryConn=+64;loginTimeout=9",
        "Server=tcp:h,1;Pwd='a;''b';Retry Exec=\"1205:3,5+5;1222:2,2*2\";RetryConn={+64};Connect Timeout=9",
        "Pwd={a;RetryExec={1205:3,5+5}; {1222:2,2*2} ;RetryConn=+64;Timeout=9;",
        "postgres://u:p@h/d?retryExec={1205:3,5+5};{1222:2,2*2}&retryConn=+64&loginTimeout=9&connect_timeout=1",
        "mysql://h/d?retry_exec=1205%3A3%2C5%2B5%3B1222%3A2%2C2*2&retry-conn=%2B64&logintimeout=9#x",
        "sqlite::memory:?retryExec=1205:3,5+5;1222:2,2*2&retryConn=+64&loginTimeout=9",
    ] {
        assert_eq!(settings(text), Settings::from_pairs(pairs).unwrap(), "{text}");
    }
}

#[test]
fn other_properties_are_left_alone() {
    for text in [
        "",
        "sqlite:data.db",
        "jdbc:sqlserver://h;lockTimeout=1;socketTimeout=1;cancelQueryTimeout=1;password={;retryExec=1:1}",
        "postgres://h?lock_timeout=1&busy_timeout=1&pool_timeout=1&timeout=1",
    ] {
        assert_eq!(settings(text), Settings::default(), "{text}");
    }
}

#[test]
fn a_near_miss_name_is_an_error() {
    for name in ["retryExec2", "retyrExec", "retryConnection", "conectRetryCount", "queryTimeoutMs"]
    {
        let error = Settings::from_pairs([(name, "1")]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains("did you mean"), "{error}");
    }
}

#[test]
fn no_error_and_no_settings_show_the_rest_of_the_string() {
    for text in [
        "jdbc:sqlserver://hunter2;password=hunter2;retryExec={deadlok:3};user=hunter2",
        "jdbc:sqlserver://h;retryExec={1205:3;password=hunter2",
        "jdbc:sqlserver://h;retryExec={1205:3;password={hunter2}",
        "jdbc:sqlserver://h;retryExec=1205:3 password=hunter2",
        "jdbc:sqlserver://h;loginTimeout=3,password=hunter2",
        "jdbc:sqlserver://h;password=a;hunter2;user=u",
        "jdbc:sqlserver://h;password={a}hunter2",
        "Password='hunter2",
        "RetryConn='+64;Password='hunter2'",
        "postgres://u:hunter2@h?retryExec=1205:3;password=hunter2",
        "postgres://h?retryExec=1205:3%26password%3Dhunter2",
    ] {
        let error = Settings::from_connection_string(text).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
    for misplaced in ["postgres://u:hunter2@h/d", "Pwd=hunter2;a=b", "u:hunter2@h"] {
        assert!(!misplaced.parse::<Rules>().unwrap_err().to_string().contains("hunter2"));
    }
    assert!(!format!("{:?}", settings("Pwd=hunter2;RetryExec=1:1")).contains("hunter2"));
}

#[test]
fn pacing_has_the_jdbc_defaults_and_ranges() {
    let default = ConnectRules::default();
    assert_eq!((default.retries(), default.login_timeout()), (1, Some(ms(30_000))));
    assert_eq!(settings("loginTimeout=0").connect_rules().login_timeout(), Some(ms(30_000)));
    let paced = settings("connectRetryCount=3;connectRetryInterval=2");
    assert!(paced.connect_rules().waits(0).eq([ms(0), ms(2000), ms(2000)]));
    assert!(default.with_retry_interval(ms(999)).is_err());

    for (name, lowest, highest) in [
        ("connectRetryCount", 0, 255),
        ("connectRetryInterval", 1, 60),
        ("loginTimeout", 0, 65535),
        ("queryTimeout", -1, i64::from(i32::MAX)),
    ] {
        let accepts = |value: i64| Settings::from_pairs([(name, value.to_string())]).is_ok();
        let accepted = [lowest - 1, lowest, highest, highest + 1].map(accepts);
        assert_eq!(accepted, [false, true, true, false], "{name}");
    }
}

#[test]
fn a_wait_over_a_positive_query_timeout_fails_on_loading() {
    let load =
        |rule, timeout| Settings::from_pairs([("retryExec", rule), ("queryTimeout", timeout)]);
    assert_eq!(load("1205:3,2*2", "7").unwrap_err().jdbc_key(), Some("R_InvalidRetryInterval"));
    assert!(load("1205:3,8*0.5", "7").is_err());
    assert!(load("1205:4294967295,1*2", "7").is_err());
    for (rule, timeout) in
        [("1205:3,2*2", "8"), ("1205:3,9", "0"), ("1205:3,9", "-1"), ("1205:0,9", "1")]
    {
        assert!(load(rule, timeout).is_ok(), "{rule} {timeout}");
    }
    assert!(settings("queryTimeout=1").or(rules("1205:3").into()).is_err());
}

#[test]
fn the_first_source_wins_property_by_property() {
    let fallback = settings("retryExec=1205:3;retryConn=64;connectRetryCount=9;queryTimeout=5");
    let merged = settings("retryExec=;connectRetryCount=0;queryTimeout=-1").or(fallback.clone());
    assert_eq!(
        merged,
        Ok(settings("retryExec=1205:3;retryConn=64;connectRetryCount=0;queryTimeout=0"))
    );
    let off = settings("retryExec=none").or(fallback).unwrap();
    assert_eq!((off.rules(), off.query_timeout()), (&Rules::none(), Some(Duration::from_secs(5))));
}

#[test]
fn a_query_timeout_set_in_code_is_checked_too() {
    let settings = Settings::from("1205:1,5".parse::<Rules>().unwrap());
    settings.clone().with_query_timeout(Duration::from_secs(4)).unwrap_err();
    let limit = Duration::from_secs(5);
    assert_eq!(settings.with_query_timeout(limit).unwrap().query_timeout(), Some(limit));
}
