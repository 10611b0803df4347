//! The cost of the bare layer on a first-try success.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tower::retry::Policy;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_db_retry::{Dialect, Failure, Request, RetryLayer, Statement};

use crate::report::{Report, median};
use crate::tuning;

const SQL: &str = "select balance from bench_accounts where id = $1";

/// The least that tower's `Retry` can be given.
#[derive(Clone)]
struct Minimal(u32);

impl<R: Clone, T, E> Policy<R, T, E> for Minimal {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut R, result: &mut Result<T, E>) -> Option<Ready<()>> {
        result.as_ref().err()?;
        self.0 = self.0.checked_sub(1)?;
        Some(ready(()))
    }

    fn clone_request(&mut self, request: &R) -> Option<R> {
        Some(request.clone())
    }
}

/// A user's own request, with no stored analysis of its text.
#[derive(Clone)]
struct Text(Arc<str>);

impl Request for Text {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn sql(&self) -> Option<&str> {
        Some(&self.0)
    }
}

async fn nanoseconds<R: Clone>(mut service: impl Service<R>, request: R) -> f64 {
    const CALLS: u32 = 200_000;
    let mut batches = Vec::new();
    for _ in 0..(15.0 * tuning::scale()).ceil() as u32 {
        let started = Instant::now();
        for _ in 0..CALLS {
            let Ok(ready) = service.ready().await else { unreachable!() };
            assert!(black_box(ready.call(black_box(request.clone())).await).is_ok());
        }
        batches.push(started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
    }
    median(batches)
}

async fn compare<R: Request + Send + Sync + 'static>(report: &Report, name: &str, request: R) {
    let no_op = service_fn(|request: R| {
        ready({
            black_box(request);
            Ok::<_, Failure>(())
        })
    });
    let resilience = || {
        tower_resilience_retry::RetryLayer::builder()
            .max_attempts(3)
            .fixed_backoff(Duration::ZERO)
            .build()
    };
    let [ours, resilience, tower] = report
        .take_turns([
            &|| nanoseconds(RetryLayer::default().layer(no_op), request.clone()).boxed_local(),
            &|| nanoseconds(resilience().layer(no_op), request.clone()).boxed_local(),
            &|| {
                nanoseconds(tower::retry::Retry::new(Minimal(3), no_op), request.clone())
                    .boxed_local()
            },
        ])
        .await
        .map(|side| side.median(|nanoseconds| *nanoseconds));
    report.less_is_better(&format!("{name}_vs_tower_resilience"), ours, resilience, "ns");
    if report.wants_every_key {
        report.less_is_better(&format!("{name}_vs_tower_retry"), ours, tower, "ns");
    }
}

pub async fn first_try_success(report: &Report, name: &str) {
    compare(report, name, Statement::new(Dialect::Postgres, SQL)).await;
    if report.wants_every_key {
        compare(report, &format!("{name}_own_request"), Text(SQL.into())).await;
    }
}
