//! The pace of a `Db`'s logins when no count is written, over a driver that is always turned away.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower::BoxError;
use tower_db_retry::{Code, Db, Dialect, Driver, Error, Outcome, Settings, TextRows};

use crate::support::ms;

enum TurnedAway {}

#[derive(Clone)]
struct Refusal {
    sqlstate: &'static str,
    words: &'static str,
    logins: Arc<Mutex<Vec<Instant>>>,
}

impl Driver for TurnedAway {
    const DIALECT: Dialect = Dialect::Postgres;
    type Connection = ();
    type Options = Refusal;
    type Error = Error;

    fn options(_: &str) -> Result<Refusal, BoxError> {
        unreachable!("the tests give the options")
    }

    fn address(_: &Refusal) -> Option<String> {
        None
    }

    async fn connect(refusal: &Refusal) -> Result<(), Error> {
        let mut logins = refusal.logins.lock().unwrap();
        // Paused time would never pass in a loop with no wait.
        assert!(logins.len() < 1000, "a storm of logins");
        logins.push(Instant::now());
        Err(Error::classified(Code::postgres(refusal.sqlstate).into(), refusal.words))
    }

    async fn batch((): &mut (), _: &str) -> Result<TextRows, Error> {
        unreachable!("no login succeeds")
    }
}

/// The milliseconds between one call's logins, with an outage limit of 20 s.
async fn gaps(retry_conn: &str, sqlstate: &'static str, words: &'static str) -> Vec<u128> {
    let (refusal, began) = (Refusal { sqlstate, words, logins: Arc::default() }, Instant::now());
    let settings = match retry_conn {
        "" => Settings::default(),
        list => Settings::from_connection_string(&format!("retryConn={list}")).unwrap(),
    };
    let builder = Db::<TurnedAway>::builder().settings(settings).outage_timeout(ms(20_000));
    let db = builder.connect_lazy_with(refusal.clone()).unwrap();
    let error = db.transaction(async |tx| tx.savepoint(async |_| Ok::<_, Error>(())).await);
    let error = error.await.unwrap_err();
    assert_eq!(error.failure().code, Some(Code::postgres(sqlstate)));
    assert_eq!(error.outcome(), Outcome::NotApplied);
    assert!(began.elapsed() <= ms(20_100), "{:?}", began.elapsed());
    let logins = refusal.logins.lock().unwrap();
    logins.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_listed_code_is_retried_at_a_slowing_pace_until_the_limit() {
    let expected = [[100, 200, 400, 800, 1600].as_slice(), &[2000; 8]].concat();
    assert_eq!(gaps("+3D000", "3D000", "database does not exist").await, expected);
    assert!(gaps("", "3D000", "database does not exist").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_password_gets_one_login_or_three_if_its_code_is_listed() {
    for (sqlstate, words) in [
        ("28P01", "password authentication failed for user app"),
        ("08P01", "password authentication failed"),
        ("08P01", "SASL authentication failed"),
    ] {
        assert!(gaps("", sqlstate, words).await.is_empty(), "{words}");
        assert!(gaps("+3D000", sqlstate, words).await.is_empty(), "{words}");
        assert_eq!(gaps(&format!("+{sqlstate}"), sqlstate, words).await, [100, 200], "{words}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pooler_whose_server_is_away_is_waited_for() {
    let gaps = gaps("", "08P01", "server login has been failing, try again later").await;
    assert!(gaps.iter().all(|gap| *gap >= 100) && gaps.iter().sum::<u128>() >= 19_000, "{gaps:?}");
}
