//! Each database's codes, against how the servers were seen or are documented to fail.

use tower_db_retry::Effect::{Undone, Unknown};
use tower_db_retry::Reason::*;
use tower_db_retry::{Code, Effect, Failure, Reason, RetryPolicy};

use crate::support::*;

fn check<T: Copy>(code: fn(T) -> Code, table: &[(Reason, Effect, &[T])]) {
    for &(reason, effect, codes) in table {
        for code in codes.iter().copied().map(code) {
            let failure = Failure::from(code);
            assert_eq!(failure, Failure::new(reason, effect).with_code(code));

            let is_transient = !matches!(reason, Timeout | Other);
            let is_retried = |request| RetryPolicy::default().decide(&request, failure).is_ok();
            assert_eq!(is_retried(read()), is_transient, "{code:?}");
            assert_eq!(is_retried(write()), is_transient && effect == Undone, "{code:?}");
        }
    }
}

#[test]
fn postgres_codes_give_their_reason_and_effect() {
    check(
        Code::postgres,
        &[
            (Deadlock, Undone, &["40P01", "40p01"]),
            (Serialization, Undone, &["40001"]),
            (LockTimeout, Undone, &["55P03"]),
            (Timeout, Undone, &["57014"]),
            (Failover, Undone, &["25006"]),
            (Throttled, Undone, &["53300"]),
            (Connection, Undone, &["57P03"]),
            (Connection, Unknown, &["57P01", "57P02", "25P03", "08006", "08P01"]),
            (Other, Unknown, &["40003", "58030", "XX000", "garbled"]),
            (Other, Undone, &["23505", "42601", "22012", "28P01", "25P02", "0A000", "42P07"]),
        ],
    );
}

#[test]
fn mysql_codes_give_their_reason_and_effect_by_number() {
    check(
        |number| Code::mysql(number, "HY000"),
        &[
            (Deadlock, Undone, &[1213]),
            (Serialization, Undone, &[1020, 1412]),
            (Serialization, Unknown, &[3101]),
            (LockTimeout, Undone, &[1205]),
            (Timeout, Undone, &[1969, 1317]),
            (Failover, Undone, &[1290]),
            (Failover, Unknown, &[3032, 3781, 3799]),
            (Throttled, Undone, &[1040, 1226]),
            (Connection, Unknown, &[1927, 1053, 2006, 2013]),
            (Other, Unknown, &[1180, 1196, 3100, 4082]),
            (Other, Undone, &[1792, 1062, 1064, 1045, 1305]),
        ],
    );
}

#[test]
fn sqlite_codes_give_their_reason_and_effect_extended_or_not() {
    check(
        Code::sqlite,
        &[
            (Serialization, Undone, &[517]),
            (LockTimeout, Undone, &[5, 261, 6, 262]),
            (Timeout, Undone, &[9]),
            (Other, Unknown, &[7, 10, 13, 1034]),
            (Other, Undone, &[1, 19, 2067]),
        ],
    );
}

#[test]
fn sql_server_codes_give_their_reason_and_effect() {
    check(
        Code::mssql,
        &[
            (Deadlock, Undone, &[1205]),
            (Serialization, Undone, &[3947, 3960, 3961, 41301, 41302, 41305, 41325, 41839]),
            (LockTimeout, Undone, &[1222]),
            (Timeout, Unknown, &[-2]),
            (Failover, Undone, &[4060, 3906, 952, 976, 988]),
            (Failover, Unknown, &[615, 40197, 40613]),
            (Throttled, Unknown, &[40501]),
            (Throttled, Undone, &[10928, 10936, 49918, 49920]),
            (Connection, Unknown, &[64, 233, 10054]),
            (Other, Unknown, &[266, 3609, 40549, 40553]),
            (Other, Undone, &[2627, 2714, 102, 18456]),
        ],
    );
}
