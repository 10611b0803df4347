//! Retry layers over retry layers do not multiply attempts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tower::buffer::Buffer;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_db_retry::Stop::*;
use tower_db_retry::{
    Classify, ConnectPolicy, ConnectRetryLayer, ConnectRules, Dialect, Failure, Request, Statement,
    Stop,
};

use crate::support::*;

type Wrap = Box<dyn Fn(Stack) -> Stack>;

fn statement_layers(rules: &str) -> Vec<Wrap> {
    both!(rules).map(|driver| Box::new(move |inner| driver.over(inner)) as Wrap).into()
}

fn connect_layers() -> Vec<Wrap> {
    let rules = || ConnectRules::default().with_retry_count(2);
    vec![
        Box::new(move |inner| Stack::new(ConnectRetryLayer::new(rules()).layer(inner))),
        Box::new(move |inner| {
            Stack::new(tower::retry::Retry::new(ConnectPolicy::new(rules()), inner))
        }),
    ]
}

async fn check(
    (outers, inners): (Vec<Wrap>, Vec<Wrap>),
    (request, failure): (Statement, Failure),
    (attempts, stop): (usize, Stop),
) {
    for outer in &outers {
        for (inner, is_buffered) in inners.iter().flat_map(|inner| [(inner, false), (inner, true)])
        {
            let (log, mock) = (Log::start(), Mock::always(Reply::after(1, failure)));
            let mut below = inner(Stack::new(mock.clone()));
            if is_buffered {
                below = Stack::new(Buffer::new(below, 4));
            }
            outer(below).oneshot(request.clone()).await.unwrap_err();
            assert_eq!((mock.calls(), log.last("stop")), stopped(attempts, stop));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_inner_layer_gave_up_on_is_final_for_every_kind_of_outer_layer() {
    let all = || statement_layers(EVERYTHING).into_iter().chain(connect_layers()).collect();
    check((all(), all()), (write(), REFUSED), (3, GivenUpBelow)).await;
}

#[tokio::test(start_paused = true)]
async fn the_outer_layer_takes_up_what_the_inner_one_has_no_rule_for() {
    for inners in [statement_layers("connection:5"), connect_layers()] {
        let layers = (statement_layers(EVERYTHING), inners);
        check(layers, (write(), DEADLOCK), (3, RetriesUsedUp)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_veto_or_a_count_of_zero_binds_the_outer_layer() {
    let layers = (statement_layers(EVERYTHING), statement_layers("deadlock:0"));
    check(layers, (write(), DEADLOCK), (1, GivenUpBelow)).await;
    check((connect_layers(), statement_layers(EVERYTHING)), (write(), LOST), (1, GivenUpBelow))
        .await;
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_that_retried_has_given_up_whatever_its_last_failure() {
    for outer in both!(EVERYTHING) {
        for inner in both!("connection:5") {
            let mock = Mock::new([REFUSED, DEADLOCK]);
            let result = outer.over(inner.over(mock.clone())).oneshot(write()).await;
            assert_eq!((failure(result), mock.calls()), (DEADLOCK, 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_calls_give_up_does_not_stop_its_neighbour_in_the_same_task() {
    for driver in both!(EVERYTHING) {
        let service = driver.over(Mock::new([Reply::after(5, DEADLOCK), Reply::after(1, LOST)]));
        let send = || service.clone().oneshot(write());
        let (slow, quick) = tokio::join!(send(), send());
        assert_eq!((slow.is_ok(), failure(quick)), (true, LOST));
    }
}

#[tokio::test(start_paused = true)]
async fn a_give_up_elsewhere_or_earlier_stops_nothing() {
    for driver in both!(EVERYTHING) {
        let [other, _] = both!(EVERYTHING);
        let slow = driver.over(Mock::new([Reply::after(5, DEADLOCK)]));
        let slow = tokio::spawn(slow.oneshot(write()));
        pass(1).await;
        other.fail(write(), LOST).await;
        slow.await.unwrap().unwrap();
        driver.over(Mock::new([DEADLOCK])).oneshot(write()).await.unwrap();
    }
}

/// An error of the user's own that takes no mark.
#[derive(Debug)]
struct Unmarked(Failure);

impl Classify for Unmarked {
    fn classify(&self) -> Option<Failure> {
        Some(self.0)
    }
}

#[derive(Debug)]
struct Marked(Failure);

impl Classify for Marked {
    fn classify(&self) -> Option<Failure> {
        Some(self.0)
    }

    fn mark_given_up(&mut self) {
        self.0.mark_given_up();
    }
}

/// The attempts that `calls` clones of `request`, sent together, make through `drivers`.
async fn attempts<R, E>(
    drivers: &[&Driver],
    is_spawned: bool,
    (request, calls): (R, usize),
    error: fn(Failure) -> E,
) -> usize
where
    R: Request + Send + 'static,
    E: Classify + Send + 'static,
{
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let mut service = BoxCloneSyncService::new(service_fn(move |_: R| {
        counter.fetch_add(1, SeqCst);
        async move { Err::<(), E>(error(DEADLOCK)) }
    }));
    for driver in drivers.iter().rev() {
        if is_spawned {
            let below = service;
            service = BoxCloneSyncService::new(service_fn(move |request| {
                let task = tokio::spawn(below.clone().oneshot(request));
                async { task.await.unwrap() }
            }));
        }
        service = driver.over(service);
    }
    futures::future::join_all((0..calls).map(|_| service.clone().oneshot(request.clone()))).await;
    made.load(SeqCst)
}

fn own_request() -> (Query, usize) {
    (Query(Dialect::Postgres, Some("delete from t")), 1)
}

#[tokio::test(start_paused = true)]
async fn a_statement_carries_the_give_up_across_a_spawn_whatever_the_error() {
    let [ours, towers] = &both!(EVERYTHING);
    for drivers in [[ours, ours], [ours, towers], [towers, ours], [towers, towers]] {
        for is_spawned in [false, true] {
            assert_eq!(attempts(&drivers, is_spawned, (write(), 1), Unmarked).await, 3);
        }
    }
    assert_eq!(attempts(&[towers, ours, towers], true, (write(), 1), Unmarked).await, 3);
}

#[tokio::test(start_paused = true)]
async fn each_clone_of_a_statement_has_its_own_give_up() {
    let [ours, towers] = &both!(EVERYTHING);
    let [no_rule, _] = &both!("connection:5");
    for outer in [ours, towers] {
        let statement = write();
        assert_eq!(attempts(&[outer, ours], true, (statement.clone(), 5), Unmarked).await, 15);
        assert_eq!(attempts(&[outer, no_rule], true, (statement, 5), Unmarked).await, 15);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_takes_the_mark_carries_it_across_a_spawn_whatever_the_request() {
    let [ours, towers] = &both!(EVERYTHING);
    for drivers in [[ours, ours], [ours, towers], [towers, ours], [towers, towers]] {
        for is_spawned in [false, true] {
            assert_eq!(attempts(&drivers, is_spawned, own_request(), Marked).await, 3);
            assert_eq!(attempts(&drivers, is_spawned, own_request(), |failure| failure).await, 3);
            assert_eq!(
                attempts(&drivers, is_spawned, own_request(), tower::BoxError::from).await,
                3
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn our_layer_needs_no_mark_in_one_task_or_through_a_buffer() {
    let [ours, towers] = &both!(EVERYTHING);
    for inner in [ours, towers] {
        assert_eq!(attempts(&[ours, inner], false, own_request(), Unmarked).await, 3);

        let reset = || std::io::Error::from(std::io::ErrorKind::ConnectionReset).into();
        let mock = Mock::always(Reply::Error(reset));
        let service = ours.over(Buffer::new(inner.over(mock.clone()), 4));
        service.oneshot(Query(Dialect::Postgres, Some("select 1"))).await.unwrap_err();
        assert_eq!(mock.calls(), 3);
    }
}
