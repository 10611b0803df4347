//! Tower's `Retry` sends the request once its wait ends, even if a transaction has begun meanwhile.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use tokio::time::Instant;
use tower::{BoxError, ServiceExt};
use tower_db_retry::{Classify, Dialect, Error, Failure, Outcome, Request, Stop};

use crate::support::*;

/// The text that reached the mock.
#[derive(Clone, Default)]
struct Sent(Arc<Mutex<Vec<String>>>);

impl Sent {
    fn over<R: Request + Send + 'static>(&self, mock: &Mock) -> Stack<R> {
        let sent = self.clone();
        Stack::new(mock.clone().map_request(move |request: R| {
            sent.0.lock().unwrap().extend(request.sql().map(str::to_owned));
            request
        }))
    }

    fn inserts(&self) -> usize {
        self.0.lock().unwrap().iter().filter(|sql| sql.starts_with("insert")).count()
    }
}

fn how_it_ended(result: Result<(), BoxError>) -> (Failure, Outcome, Option<Stop>) {
    let error = Error::from(result.unwrap_err());
    (error.failure(), error.outcome(), error.stop())
}

const NOT_RESENT: (Failure, Outcome, Option<Stop>) =
    (DEADLOCK, Outcome::NotApplied, Some(Stop::OpenTransaction));

#[tokio::test(start_paused = true)]
async fn a_transaction_that_stays_open_ends_the_call_with_its_failure() {
    let ([_, unlimited], [_, hurried]) = (both!(EVERYTHING), both!(EVERYTHING, deadline(ms(500))));
    for (towers, limit) in [(unlimited, 30_010), (hurried, 500)] {
        let (sent, mock, began) = (Sent::default(), Mock::new([DEADLOCK]), Instant::now());
        let service = towers.over(sent.over(&mock));
        let call = tokio::spawn(service.clone().oneshot(write()));
        pass(1).await;
        service.oneshot(pg("begin")).await.unwrap();
        assert_eq!(how_it_ended(call.await.unwrap()), NOT_RESENT);
        assert_eq!((sent.inserts(), began.elapsed()), (1, ms(limit)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_doubt_outlasts_the_retry_that_was_not_sent() {
    let [_, towers] = both!(EVERYTHING);
    let service = towers.over(Mock::new([LOST, REFUSED]));
    let call = tokio::spawn(service.clone().oneshot(write().idempotent()));
    pass(15).await;
    service.oneshot(pg("begin")).await.unwrap();
    assert_eq!(how_it_ended(call.await.unwrap()).1, Outcome::Unknown);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_begun_while_the_retry_awaits_readiness_is_not_joined() {
    let [_, towers] = both!(EVERYTHING);
    let (sent, mock) = (Sent::default(), Mock::new([DEADLOCK]));
    let service = towers.over(sent.over(&mock));
    let call = tokio::spawn(service.clone().oneshot(write()));
    pass(1).await;
    mock.set_readiness(Poll::Pending);
    pass(100).await;
    mock.set_readiness(Poll::Ready(Ok(())));
    service.oneshot(pg("begin")).await.unwrap();
    let result = call.await.unwrap();
    assert_eq!(sent.inserts(), 1);
    assert_eq!(how_it_ended(result), NOT_RESENT);
}

#[tokio::test(start_paused = true)]
async fn the_drivers_status_is_asked_again_after_the_wait() {
    let is_open = Arc::new(AtomicBool::new(false));
    let status = || {
        let is_open = is_open.clone();
        move || is_open.load(SeqCst)
    };
    let [_, towers] = both!(EVERYTHING, transaction_status(status()));
    let (sent, mock) = (Sent::default(), Mock::new([DEADLOCK]));
    let call = tokio::spawn(towers.over(sent.over(&mock)).oneshot(write()));
    pass(1).await;
    is_open.store(true, SeqCst);
    let result = call.await.unwrap();
    assert_eq!(sent.inserts(), 1);
    assert_eq!(how_it_ended(result), NOT_RESENT);
}

#[tokio::test(start_paused = true)]
async fn a_layer_below_lets_the_harmless_stand_in_pass() {
    struct Own(Option<Failure>);

    impl Classify for Own {
        fn classify(&self) -> Option<Failure> {
            self.0
        }
    }

    let ([_, outer], [_, inner]) = (both!(EVERYTHING), both!("connection:1"));
    let (sent, mock) = (Sent::default(), Mock::new([DEADLOCK]));
    let below = inner.over(sent.over(&mock).map_err(|error| Own(error.classify())));
    let service = outer.over(below.map_err(|own| BoxError::from(own.0.unwrap())));
    let call = tokio::spawn(service.clone().oneshot(write()));
    pass(1).await;
    service.oneshot(pg("begin")).await.unwrap();
    assert_eq!((how_it_ended(call.await.unwrap()), sent.inserts()), (NOT_RESENT, 1));
}

/// It cannot be made harmless, so to wait is the only way to keep it out of the transaction.
#[tokio::test(start_paused = true)]
async fn a_request_of_the_users_own_waits_for_the_transactions_end() {
    let [_, towers] = both!(EVERYTHING);
    let (sent, mock) = (Sent::default(), Mock::new([DEADLOCK]));
    let service = towers.over(sent.over(&mock));
    let send = |sql| service.clone().oneshot(Query(Dialect::Postgres, Some(sql)));
    let call = tokio::spawn(send("insert into t values (1)"));
    pass(1).await;
    send("begin").await.unwrap();
    pass(3_600_000).await;
    assert_eq!(sent.inserts(), 1);
    send("commit").await.unwrap();
    call.await.unwrap().unwrap();
    assert_eq!(sent.inserts(), 2);
}
