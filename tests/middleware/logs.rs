//! What tracing shows, and what it must not.

use tower::{Layer, ServiceExt};
use tower_db_retry::{Dialect, Request, RetryLayer, Statement};

use crate::support::*;

#[derive(Clone)]
struct Tagged;

impl Request for Tagged {
    fn dialect(&self) -> Dialect {
        Dialect::MsSql
    }

    fn sql(&self) -> Option<&str> {
        Some("update t set a = 1")
    }

    fn request_id(&self) -> Option<&str> {
        Some("r7")
    }
}

#[tokio::test(start_paused = true)]
async fn each_retry_and_the_stop_is_an_event() {
    for driver in both!("1205:2,10ms*2") {
        let log = Log::start();
        driver.over(Mock::always(mssql(1205))).oneshot(Tagged).await.unwrap_err();
        let events: Vec<_> =
            log.lines().into_iter().filter(|line| line.contains("level=")).collect();
        let shared = "code=1205 commit_in_doubt=false";
        let about = "phase=statement reason=deadlock request_id=r7";
        let retry = format!("{shared} level=INFO max_attempts=3 message=retrying {about}");
        assert_eq!(
            events,
            [
                format!("attempt=1 {retry} wait_ms=10.0"),
                format!("attempt=2 {retry} wait_ms=20.0"),
                format!(
                    "attempt=3 {shared} level=WARN max_attempts=3 message=not retrying \
                 outcome=not_applied {about} stop=retries used up"
                ),
            ]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_failure_is_a_warning_only_if_its_outcome_is_unknown() {
    for driver in both!("none") {
        for (request, failure, expected) in [
            (write(), DEADLOCK, ["INFO", "not_applied"]),
            (write(), mssql(2627), ["DEBUG", "not_applied"]),
            (read(), LOST, ["INFO", "not_applied"]),
            (write(), LOST, ["WARN", "unknown"]),
            (batch(), DEADLOCK, ["WARN", "unknown"]),
        ] {
            let log = Log::start();
            driver.over(Mock::always(failure)).oneshot(request).await.unwrap_err();
            assert_eq!([log.last("level"), log.last("outcome")], expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_span_has_opentelemetrys_names_and_a_success_logs_no_event() {
    let log = Log::start();
    let service = RetryLayer::default().layer(Mock::new([Reply::Done, mssql(2627).into()]));
    service.clone().oneshot(Tagged).await.unwrap();
    assert_eq!(
        log.lines(),
        ["db.operation.name=UPDATE db.system.name=microsoft.sql_server otel.kind=client \
          otel.name=UPDATE"]
    );
    service.oneshot(Tagged).await.unwrap_err();
    assert_eq!([log.last("error.type"), log.last("db.response.status_code")], ["other", "2627"]);
    assert_eq!(log.last("otel.status_code"), "ERROR");
}

#[tokio::test(start_paused = true)]
async fn no_sql_value_or_error_text_is_logged() {
    for sql in ["update hunter2 set a = 'hunter2'", "hunter2 1"] {
        for driver in both!(EVERYTHING) {
            let log = Log::start();
            let request = Statement::with_params(Dialect::MsSql, sql, "hunter2").idempotent();
            let mock = Mock::new([DEADLOCK.into(), Reply::Error(|| "duplicate hunter2".into())]);
            driver.over(mock).oneshot(request.clone()).await.unwrap_err();
            let shown = format!("{:?} {request:?} {driver:?}", log.lines());
            assert!(
                ["not retrying", "dialect: MsSql", "deadline"]
                    .iter()
                    .all(|part| shown.contains(part)),
                "{shown}"
            );
            assert_eq!(log.lines().iter().find(|line| line.contains("request_id")), None);
            assert!(!shown.to_lowercase().contains("hunter2"), "{shown}");
        }
    }
}
