//! `ConnectRetryLayer`, and `ConnectPolicy` under tower's `Retry`.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use tower::retry::Retry;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_db_retry::Stop::*;
use tower_db_retry::{
    Backoff, ConnectPolicy, ConnectRetryLayer, ConnectRules, Failure, LiveSettings,
};

use crate::support::*;

fn connectors<S>(rules: &ConnectRules, inner: S) -> [Stack<()>; 2]
where
    S: Service<(), Response = (), Error = BoxError, Future: Send> + Clone + Send + Sync + 'static,
{
    [
        Stack::new(ConnectRetryLayer::new(rules.clone()).layer(inner.clone())),
        Stack::new(Retry::new(ConnectPolicy::new(rules.clone()), inner)),
    ]
}

fn retries(count: u8) -> ConnectRules {
    ConnectRules::default().with_retry_count(count)
}

/// Checks the waits between logins that all fail, and that none follows the last.
async fn check(rules: ConnectRules, error: Failure, waits: &[u128], stop: tower_db_retry::Stop) {
    for driver in 0..2 {
        let (log, mock) = (Log::start(), Mock::always(error));
        let connector = connectors(&rules, mock.clone())[driver].clone();
        pass(60_000).await;
        let began = Instant::now();
        assert_eq!(failure(connector.oneshot(()).await), error);
        assert_eq!((&mock.gaps()[..], log.last("stop")), (waits, stop.to_string()), "{rules:?}");
        assert_eq!(began.elapsed().as_millis(), waits.iter().sum());
        assert_eq!((&*log.last("phase"), &*log.last("outcome")), ("connect", "not_applied"));
    }
}

async fn log_in(address: SocketAddr) -> Result<(), BoxError> {
    TcpStream::connect(address).await?.read_u8().await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_first_retry_is_at_once_and_the_others_an_interval_apart() {
    check(ConnectRules::default(), LOST, &[0], RetriesUsedUp).await;
    check(retries(0), LOST, &[], RetriesUsedUp).await;
    check(retries(3), LOST, &[0, 10_000, 10_000], RetriesUsedUp).await;
    let quick = retries(2).with_retry_interval(ms(1000)).unwrap();
    check(quick, REFUSED, &[0, 1000], RetriesUsedUp).await;
}

#[tokio::test(start_paused = true)]
async fn retries_stop_when_the_next_wait_would_pass_the_login_timeout() {
    check(retries(255), LOST, &[0, 10_000, 10_000], Deadline).await;
    check(retries(255).with_login_timeout(ms(15_000)), LOST, &[0, 10_000], Deadline).await;
}

#[tokio::test(start_paused = true)]
async fn a_backoff_runs_whole_unless_a_login_timeout_is_set() {
    let rules = ConnectRules::default().with_backoff(2, Backoff::exponential(ms(20_000), 2.0));
    check(rules.clone(), LOST, &[20_000, 40_000], RetriesUsedUp).await;
    check(rules.with_login_timeout(ms(30_000)), LOST, &[20_000], Deadline).await;
}

#[tokio::test(start_paused = true)]
async fn a_list_adds_to_the_built_in_one_or_replaces_it() {
    let rules = |text: &str| text.parse::<ConnectRules>().unwrap();
    check(rules("+50000"), mssql(50000), &[0], RetriesUsedUp).await;
    check(rules("+50000"), mssql(40613), &[0], RetriesUsedUp).await;
    check(rules("+50000"), mssql(18456), &[], NoRule).await;
    check(rules("50000"), mssql(40613), &[], NoRule).await;
    check(rules("50000"), REFUSED, &[], NoRule).await;
}

#[tokio::test(start_paused = true)]
async fn a_deadline_or_the_hook_ends_the_logins_early() {
    let layer = || ConnectRetryLayer::new(retries(9));
    for (layer, logins) in [
        (layer().deadline(ms(5000)), 2),
        (layer().deadline(ms(500_000)), 4),
        (layer().on_retry(|_| ControlFlow::Break(())), 1),
    ] {
        let mock = Mock::always(LOST);
        layer.layer(mock.clone()).oneshot(()).await.unwrap_err();
        assert_eq!(mock.calls(), logins);
    }
    let mock = Mock::always(LOST);
    let policy = ConnectPolicy::new(retries(9)).deadline(ms(5000));
    Retry::new(policy, mock.clone()).oneshot(()).await.unwrap_err();
    assert_eq!(mock.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_login_that_hangs_is_retried_under_a_timeout() {
    let mock = Mock::new([Reply::Never, Reply::Done, Reply::Never]);
    for connector in connectors(&retries(1), tower::timeout::Timeout::new(mock.clone(), ms(50))) {
        connector.oneshot(()).await.unwrap();
    }
    assert_eq!(mock.gaps(), [50, 0, 50]);
}

#[tokio::test(start_paused = true)]
async fn the_login_timeout_ends_the_wait_for_readiness() {
    let (log, mock, began) = (Log::start(), Mock::always(LOST), Instant::now());
    let [mut connector, _] = connectors(&retries(1), mock.clone());
    let call = connector.ready().await.unwrap().call(());
    mock.set_readiness(Poll::Pending);
    assert_eq!((failure(call.await), began.elapsed()), (LOST, ms(30_000)));
    assert_eq!((mock.calls(), log.last("stop")), stopped(1, Deadline));
}

#[tokio::test(start_paused = true)]
async fn a_login_in_flight_keeps_its_rules() {
    let (live, mock) = (LiveSettings::new(retries(0).into()), Mock::always(Reply::after(5, LOST)));
    for connector in [
        Stack::new(ConnectRetryLayer::live(live.clone()).layer(mock.clone())),
        Stack::new(Retry::new(ConnectPolicy::live(live.clone()), mock.clone())),
    ] {
        let earlier = mock.calls();
        live.set(retries(3).into());
        let call = tokio::spawn(connector.clone().oneshot(()));
        pass(1).await;
        live.set(retries(0).into());
        call.await.unwrap().unwrap_err();
        connector.oneshot(()).await.unwrap_err();
        assert_eq!(mock.calls() - earlier, 4 + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_with_no_listener_is_tried_three_times_and_the_refusal_comes_back() {
    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let connects = Arc::new(AtomicUsize::new(0));
    let counter = connects.clone();
    let connect = service_fn(move |()| {
        counter.fetch_add(1, SeqCst);
        log_in(address)
    });
    for connector in connectors(&retries(2), connect) {
        let error = connector.oneshot(()).await.unwrap_err().downcast::<io::Error>().unwrap();
        assert_eq!((error.kind(), connects.swap(0, SeqCst)), (io::ErrorKind::ConnectionRefused, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_hangs_up_sees_one_login_more_than_the_count() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let accepts = Arc::new(AtomicUsize::new(0));
    let counter = accepts.clone();
    tokio::spawn(async move {
        while let Ok(_connection) = listener.accept().await {
            counter.fetch_add(1, SeqCst);
        }
    });
    for (count, expected) in [(0, 1), (1, 2), (3, 4)] {
        // Paused time leaps to any timer while a socket is awaited, so keep the limit far away.
        let rules = retries(count).with_login_timeout(ms(3_600_000));
        for connector in connectors(&rules, service_fn(move |()| log_in(address))) {
            connector.oneshot(()).await.unwrap_err();
            assert_eq!(accepts.swap(0, SeqCst), expected);
        }
    }
}
