//! `BreakerLayer`, with no `Db` around it.

use futures::future::join_all;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_db_retry::{
    Backoff, Breaker, BreakerLayer, Code, ConnectRetryLayer, ConnectRules, ErrorKind, Failure,
    Outcome,
};

use crate::support::*;

fn breaker(mock: &Mock) -> Breaker<Mock> {
    BreakerLayer::new(ms(1000)).layer(mock.clone())
}

/// Whether each of a burst of logins succeeded.
async fn burst(breaker: &Breaker<Mock>, callers: usize) -> Vec<bool> {
    join_all((0..callers).map(|_| async { breaker.clone().oneshot(()).await.is_ok() })).await
}

/// Fails one login after another until the limit has passed.
async fn open(breaker: &Breaker<Mock>) {
    for _ in 0..11 {
        breaker.clone().oneshot(()).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn logins_to_a_healthy_server_run_side_by_side() {
    let (mock, began) = (Mock::always(Reply::after(5, Reply::Done)), Instant::now());
    assert_eq!(burst(&breaker(&mock), 20).await, [true; 20]);
    assert_eq!((mock.calls(), began.elapsed()), (20, ms(5)));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_one_login_probes_for_all_and_all_get_its_cause() {
    let mock = Mock::always(REFUSED);
    let breaker = breaker(&mock);
    breaker.clone().oneshot(()).await.unwrap_err();
    for _ in 0..3 {
        for result in join_all((0..20).map(|_| breaker.clone().oneshot(()))).await {
            let error = result.unwrap_err();
            assert_eq!((error.kind(), error.failure()), (ErrorKind::Unavailable, REFUSED));
            assert_eq!(error.outcome(), Outcome::NotApplied);
            assert_eq!(std::error::Error::source(&error).unwrap().to_string(), REFUSED.to_string());
        }
    }
    assert_eq!(mock.gaps(), [100; 3]);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_logins_fail_at_once_until_a_probe_succeeds() {
    let mock = Mock::new([REFUSED; 11]);
    let breaker = breaker(&mock);
    open(&breaker).await;
    let opened = Instant::now();
    assert_eq!(burst(&breaker, 20).await, [false; 20]);
    assert_eq!((mock.calls(), opened.elapsed()), (11, ms(0)));

    pass(100).await;
    mock.push(Reply::after(5, Reply::Done));
    assert_eq!(burst(&breaker, 20).await, [true; 20]);
}

/// With the breaker open, nobody has probed for a while when the burst comes.
#[tokio::test(start_paused = true)]
async fn a_burst_that_finds_the_server_back_after_a_lull_all_gets_in() {
    let mock = Mock::new([REFUSED; 11]);
    let breaker = breaker(&mock);
    open(&breaker).await;
    pass(60_000).await;
    mock.push(Reply::after(5, Reply::Done));
    assert_eq!(burst(&breaker, 20).await, [true; 20]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_layer_above_is_paced_and_then_stopped() {
    let (mock, began) = (Mock::always(REFUSED), Instant::now());
    let rules = ConnectRules::default().with_backoff(1000, Backoff::exponential(ms(0), 1.0));
    ConnectRetryLayer::new(rules).layer(breaker(&mock)).oneshot(()).await.unwrap_err();
    assert_eq!((mock.gaps(), began.elapsed()), (vec![100; 10], ms(1000)));
}

#[tokio::test(start_paused = true)]
async fn a_refused_password_is_an_answer_and_ends_the_outage() {
    let refusal = Failure::from(Code::postgres("28P01"));
    let mock = Mock::new([REFUSED, refusal]);
    let breaker = breaker(&mock);
    breaker.clone().oneshot(()).await.unwrap_err();
    assert_eq!(breaker.clone().oneshot(()).await.unwrap_err().failure(), refusal);
    breaker.oneshot(()).await.unwrap();
    assert_eq!(mock.gaps(), [100, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_full_server_is_paced_and_never_opens_it() {
    let mock = Mock::always(Failure::from(Code::postgres("53300")));
    let breaker = breaker(&mock);
    open(&breaker).await;
    open(&breaker).await;
    assert_eq!(mock.gaps(), [100; 21]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_leaves_the_turn_to_the_next() {
    let mock = Mock::new([REFUSED.into(), Reply::Never]);
    let breaker = breaker(&mock);
    breaker.clone().oneshot(()).await.unwrap_err();
    let dropped = tokio::time::timeout(ms(500), breaker.clone().oneshot(()));
    let (dropped, next) = tokio::join!(dropped, breaker.oneshot(()));
    assert!(dropped.is_err() && next.is_ok());
}
