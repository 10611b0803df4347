use std::collections::HashSet;
use std::time::Duration;

use super::{PoolSettings, Target, split, take_pool_settings};
use crate::dialect::Dialect;

#[test]
fn each_host_gets_a_string() {
    for (text, strings, target) in [
        (
            "postgres://u:p,q@a:5432,b,[::1]:5433/db?target_session_attrs=read-write&x=a+b",
            "postgres://u:p,q@a:5432/db?x=a+b|postgres://u:p,q@b/db?x=a+b|\
             postgres://u:p,q@[::1]:5433/db?x=a+b",
            Target::ReadWrite,
        ),
        ("postgres:///d?host=a,/s&port=1,2", "postgres://a:1/d|postgres://%2Fs:2/d", Target::Any),
        ("postgres://?host=a:1&host=b:2", "postgres://a:1|postgres://b:2", Target::Any),
        ("postgres://a,b?port=1\n", "postgres://a:1|postgres://b:1", Target::Any),
        ("postgres://a/d?Target-Session-Attrs=STANDBY", "postgres://a/d", Target::Standby),
        (
            "jdbc:postgresql://a,b/d?targetServerType=preferSecondary",
            "jdbc:postgresql://a/d|jdbc:postgresql://b/d",
            Target::PreferStandby,
        ),
        (
            "host=a,b port=1, password='x host=c' target_session_attrs=primary",
            "host='a' port=1 password='x host=c'|host='b' password='x host=c'",
            Target::Primary,
        ),
        ("hostaddr=10.0.0.1,::1", "hostaddr='10.0.0.1'|hostaddr='::1'", Target::Any),
        (
            "postgres://a,b?hostaddr=10.0.0.1,10.0.0.2",
            "postgres://a?hostaddr=10.0.0.1|postgres://b?hostaddr=10.0.0.2",
            Target::Any,
        ),
        (
            "mysql://u@a:1,b:2/d?target_session_attrs=read-only",
            "mysql://u@a:1/d|mysql://u@b:2/d",
            Target::ReadOnly,
        ),
    ] {
        let dialect = if text.starts_with("mysql") { Dialect::MySql } else { Dialect::Postgres };
        let found = split(text, dialect).unwrap();
        assert_eq!((found.0.join("|").as_str(), found.1), (strings, target));
    }
}

#[test]
fn other_strings_are_unchanged() {
    for (text, dialect) in [
        (" postgres://u:a,b@h/d?x=1,2\n", Dialect::Postgres),
        ("host = h  password='a,b'", Dialect::Postgres),
        ("not a string", Dialect::MySql),
        ("sqlite://a,b?target_session_attrs=any", Dialect::Sqlite),
        ("host=a,1433", Dialect::MsSql),
    ] {
        assert_eq!(split(text, dialect).unwrap(), (vec![text.to_owned()], Target::Any));
    }
}

#[test]
fn mistakes_are_refused_and_not_quoted() {
    for text in [
        "host=a,b port=1,2,3",
        "host=a,b hostaddr=10.0.0.1",
        "host=a host=b",
        "postgres://a:1,b?port=2",
        "postgres://a,b?host=c",
        "postgres://a:hunter2,b",
        "postgres://a?target_session_attrs=hunter2",
        "postgres://a?target_session_attrs=primary&targetServerType=secondary",
        "postgres://a,b?load_balance_hosts=hunter2",
    ] {
        assert!(!split(text, Dialect::Postgres).unwrap_err().contains("hunter2"));
    }
}

#[test]
fn random_balancing_gives_every_order() {
    let order =
        |_| split("postgres://a,b,c?load_balance_hosts=random", Dialect::Postgres).unwrap().0;
    assert_eq!((0..500).map(order).collect::<HashSet<_>>().len(), 6);
}

#[test]
fn pool_settings_are_taken_out() {
    let settings = |max_connections, acquire: Option<u64>, connect: Option<u64>| PoolSettings {
        max_connections,
        acquire_timeout: acquire.map(Duration::from_millis),
        connect_timeout: connect.map(Duration::from_millis),
    };
    for (text, expected, rest) in [
        (
            "postgres://a,b/d?schema=s&connection_limit=3&pool_timeout=2&connectTimeout=1",
            settings(Some(3), Some(2000), Some(1000)),
            "postgres://a,b/d?schema=s",
        ),
        ("mysql://h?connectTimeout=500", settings(None, None, Some(500)), "mysql://h"),
        (
            "mysql://h?connect_timeout=5&pool_timeout=0",
            settings(None, None, Some(5000)),
            "mysql://h",
        ),
        ("host=h pool_max_conns=4 user='a b'", settings(Some(4), None, None), "host=h user='a b'"),
        ("\u{feff}sqlite::memory:?pool=1\n", settings(Some(1), None, None), "sqlite::memory:"),
        ("Server=h;Pwd=a pool=5", PoolSettings::default(), "Server=h;Pwd=a pool=5"),
    ] {
        assert_eq!(take_pool_settings(text).unwrap(), (expected, rest.to_owned()));
    }
    for query in
        ["pool=-1", "pool=9999999", "pool=1&pool_size=2", "pool_timeout=1e99", "pool_timeout=NaN"]
    {
        assert!(
            take_pool_settings(&format!("postgres://h?{query}")).unwrap_err().contains("`pool")
        );
    }
}
