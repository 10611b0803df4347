//! What operators see, and what they must never see.
//!
//! A subscriber and a recorder are process-wide, so this is one test in a binary of its own.

use std::io;
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::{Router, routing::post};
use metrics_util::debugging::DebuggingRecorder;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tower::ServiceExt;
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{Error, IdempotencyKey, Ledger, MySqlDb, PgDb, RouteRetryLayer, Settings};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

const MARKER: &str = "s3cr3t";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn duplicate(db: PgDb) -> Result<(), Error> {
    let insert = "insert into secrets values ('s3cr3t-literal'), ($1), ($1)";
    db.transaction(async |tx| {
        Ok(sqlx::query(insert).bind("s3cr3t-bound").execute(tx).await.map(drop)?)
    })
    .await
}

/// Fails in each way with markers planted, and returns the HTTP bodies and `Debug` texts.
async fn fail_in_every_way(url: &str) -> Vec<String> {
    let proxy = FaultProxy::start(url).await.unwrap();
    let builder = PgDb::builder().ledger(Ledger::default());
    let mut shown = vec![format!("{builder:?}")];
    let db = builder.connect(proxy.url()).await.unwrap();
    db.create_ledger().await.unwrap();
    sqlx::raw_sql("create table secrets (s text primary key)").execute(&db).await.unwrap();

    let app = Router::new()
        .route("/", post(duplicate))
        .layer(RouteRetryLayer::new("23505:1,5ms".parse().unwrap()));
    let request =
        Request::post("/").header("x-request-id", "request-7").body(Body::empty()).unwrap();
    let response = app.with_state(db.clone()).oneshot(request).await.unwrap();
    shown.push(
        String::from_utf8(to_bytes(response.into_body(), 4096).await.unwrap().into()).unwrap(),
    );

    proxy.inject(Trigger::commit(), Fault::LoseReply);
    let key = IdempotencyKey::new("s3cr3t-key");
    shown.push(format!("{key:?}"));
    db.idempotent(key, "s3cr3t-input", async |_| Ok::<_, Error>("s3cr3t-result".to_owned()))
        .await
        .unwrap();

    // sqlx would log the first at WARN as a notice, and the second as slow.
    sqlx::raw_sql("do $$ begin raise warning 's3cr3t-notice'; end $$").execute(&db).await.unwrap();
    sqlx::query("select 's3cr3t-slow', pg_sleep(1.1)::text").execute(&db).await.unwrap();
    proxy.inject(Trigger::sql("s3cr3t-read"), Fault::LoseReply);
    sqlx::query("select 's3cr3t-read'").execute(&db).await.unwrap();
    proxy.inject(Trigger::sql("s3cr3t-lost"), Fault::LoseReply);
    proxy.inject(Trigger::connect().times(2), Fault::CutBefore);
    for sql in [
        "insert into secrets values ('s3cr3t-lost')",
        "s3cr3t nonsense",
        "select 's3cr3t-cast'::int",
    ] {
        let error = Error::from(sqlx::query(sql).execute(&db).await.unwrap_err());
        shown.push(format!("{error} {error:?}"));
    }

    // Enough conflicts to close the gate, and then calls that queue at it.
    let once = db.with_rules(tower_db_retry::Rules::none());
    let run = async |sql| once.transaction(async |tx| sqlx::raw_sql(sql).execute(tx).await).await;
    for _ in 0..100 {
        run("do $$ begin raise exception using errcode = '40001'; end $$").await.unwrap_err();
    }
    futures::future::try_join_all((0..4).map(|_| run("select 1"))).await.unwrap();

    let wrong_password = |url: &str| url.replacen('@', "s3cr3t-password@", 1);
    let mysql = std::env::var("MYSQL_URL").expect("MYSQL_URL is not set; run scripts/test");
    let with_rules = format!("{}?retryExec=40001:3", wrong_password(url));
    shown.push(format!("{:?}", Settings::from_connection_string(&with_rules).unwrap()));
    shown.push(format!("{:?}", PgDb::builder().connect_lazy(&with_rules).unwrap()));
    for error in [
        PgDb::connect(&format!("{url}?sslpassword=s3cr3t")).await.unwrap_err(),
        PgDb::connect(&with_rules).await.unwrap_err(),
        MySqlDb::connect(&wrong_password(&mysql)).await.unwrap_err(),
    ] {
        shown.push(format!("{error} {error:?}"));
    }
    db.close().await;
    sqlx::query("select 1").execute(&db.with_request_id("request-8")).await.unwrap_err();
    shown
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn logs_and_metrics_tell_what_happened_and_no_secret() {
    let server = std::env::var("POSTGRES_URL").expect("POSTGRES_URL is not set; run scripts/test");
    let mut admin = PgConnection::connect(&server).await.unwrap();
    let name = format!("retry_test_{:016x}", fastrand::u64(..));
    sqlx::raw_sql(AssertSqlSafe(format!("create database {name}")))
        .execute(&mut admin)
        .await
        .unwrap();

    let (log, recorder) = (Log::default(), DebuggingRecorder::new());
    let metrics = recorder.snapshotter();
    recorder.install().unwrap();
    let writer = log.clone();
    let format = tracing_subscriber::fmt::layer()
        .with_writer(move || writer.clone())
        .with_span_events(FmtSpan::CLOSE);
    let levels =
        Targets::new().with_default(Level::INFO).with_target("tower_db_retry", Level::TRACE);
    tracing_subscriber::registry().with(format).with(levels).init();

    let shown = fail_in_every_way(&format!("{}/{name}", server.rsplit_once('/').unwrap().0)).await;
    sqlx::raw_sql(AssertSqlSafe(format!("drop database {name} with (force)")))
        .execute(&mut admin)
        .await
        .unwrap();
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let metrics = metrics.snapshot().into_vec();
    let metrics: Vec<String> =
        metrics.iter().map(|(key, _, _, value)| format!("{} {value:?}", key.key())).collect();

    for text in shown.iter().chain(&metrics).chain([&log]) {
        assert!(!text.to_lowercase().contains(MARKER), "{text}");
    }
    let expect_line = |lines: &mut dyn Iterator<Item = &str>, parts: &[&str]| {
        let lines: Vec<&str> = lines.collect();
        assert!(
            lines.iter().any(|line| parts.iter().all(|part| line.contains(part))),
            "{parts:?} in\n{}",
            lines.join("\n")
        );
    };
    for parts in [
        &[
            "retrying",
            "attempt=1",
            "max_attempts=2",
            "code=23505",
            "wait_ms=5",
            "transaction_id=",
            "request_id=\"request-7\"",
        ][..],
        &["not retrying", "attempt=2", "stop=\"retries used up\"", "outcome=\"not_applied\""],
        &[
            "not retrying",
            "reason=\"connection\"",
            "stop=\"may be applied\"",
            "outcome=\"unknown\"",
        ],
        &["commit check", "commit_in_doubt=true", "check=\"ledger\"", "found=\"committed\""],
        &[
            "close",
            "db.system.name=\"postgresql\"",
            "db.operation.name=\"TRANSACTION\"",
            "server.address=\"127.0.0.1\"",
            "db.response.status_code=23505",
            "error.type",
        ],
        &["not retrying", "stop=\"turned away\"", "request_id=\"request-8\""],
        &["availability", "state=\"waiting\""],
    ] {
        expect_line(&mut log.lines(), parts);
    }
    for parts in [
        &["db_retry_attempts_total", "postgresql"][..],
        &["db_retry_retries_total", "transaction", "Counter(1)"],
        &["db_retry_give_ups_total", "retries used up", "Counter(1)"],
        &["db_retry_unknown_outcomes_total", "Counter(2)"],
        &["db_retry_commit_checks_total", "committed", "Counter(1)"],
        &["db_retry_breaker_changes_total", "up"],
        &["db_retry_budget_total", "granted", "Counter(1)"],
        &["db_retry_pool_connections", "Gauge(0.0)"],
        &["db_retry_gate_queued", "Gauge(0.0)"],
        &["db_retry_calls_in_flight", "Gauge(0.0)"],
    ] {
        expect_line(&mut metrics.iter().map(String::as_str), parts);
    }
}
