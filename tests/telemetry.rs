//! What operators see, and what they must never see.
//!
//! Each test has a subscriber and a recorder of its own, on its one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::{Router, routing::post};
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, Sqlite};
use tokio::time::{sleep, timeout};
use tower::{Layer as _, ServiceBuilder, ServiceExt};
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{
    Code, ConnectRetryLayer, Connector, DbService, Dialect, Driver, Error, IdempotencyKey, Ledger,
    MsSql, MySqlDb, PgDb, RetryLayer, RouteRetryLayer, Settings, SqliteDb, Statement,
    TokioPostgres, TxOptions,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

const DURATION: &str = "db.client.operation.duration";
const UNKNOWN: &str = "db_retry_unknown_outcomes_total";
const DROPPED: &str = "a call was dropped while its write was in doubt";
const PAUSE: Duration = Duration::from_millis(50);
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

/// All that this thread logs and measures.
struct Seen {
    log: Log,
    metrics: Snapshotter,
    /// A snapshot resets every metric, so each one's values are kept here, under `name label=value ..`.
    series: RefCell<BTreeMap<String, Vec<f64>>>,
    _guards: (metrics::LocalRecorderGuard<'static>, tracing::subscriber::DefaultGuard),
}

impl Seen {
    fn at(level: Level) -> Self {
        let (log, recorder) = (Log::default(), &*Box::leak(Box::new(DebuggingRecorder::new())));
        let writer = log.clone();
        let format = tracing_subscriber::fmt::layer()
            .with_writer(move || writer.clone())
            .with_span_events(FmtSpan::CLOSE);
        let levels = Targets::new().with_default(Level::INFO).with_target("tower_db_retry", level);
        let subscriber = tracing_subscriber::registry().with(format).with(levels).set_default();
        let _guards = (metrics::set_default_local_recorder(recorder), subscriber);
        Self { log, metrics: recorder.snapshotter(), series: RefCell::default(), _guards }
    }

    fn text(&self) -> String {
        String::from_utf8(self.log.0.lock().unwrap().clone()).unwrap()
    }

    fn lines(&self, parts: &[&str]) -> usize {
        self.text().lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    }

    #[track_caller]
    fn line(&self, parts: &[&str]) {
        assert!(self.lines(parts) > 0, "{parts:?} in\n{}", self.text());
    }

    #[track_caller]
    fn exactly(&self, count: usize, parts: &[&str]) {
        // sqlx's SQLite thread holds the span too, and may be the one that closes it.
        let started = std::time::Instant::now();
        while self.lines(parts) < count && started.elapsed().as_secs() < 5 {
            std::thread::yield_now();
        }
        assert_eq!(self.lines(parts), count, "{parts:?} in\n{}", self.text());
    }

    fn series(&self) -> BTreeMap<String, Vec<f64>> {
        let mut series = self.series.borrow_mut();
        for (key, _, _, value) in self.metrics.snapshot().into_vec() {
            let labels =
                key.key().labels().map(|label| format!(" {}={}", label.key(), label.value()));
            let values =
                series.entry(format!("{}{}", key.key().name(), labels.collect::<String>()));
            match value {
                DebugValue::Counter(rise) => values.or_default().push(rise as f64),
                DebugValue::Gauge(change) => values.or_default().push(change.0),
                DebugValue::Histogram(all) => {
                    values.or_default().extend(all.iter().map(|one| one.0))
                }
            }
        }
        series.clone()
    }

    /// The samples of every series that has all of `parts`. There must be such a series.
    #[track_caller]
    fn samples(&self, parts: &[&str]) -> Vec<f64> {
        let series = self.series();
        let found = series.iter().filter(|(key, _)| parts.iter().all(|part| key.contains(part)));
        let found: Vec<_> = found.map(|(_, values)| values.clone()).collect();
        assert!(!found.is_empty(), "{parts:?} in {series:#?}");
        found.concat()
    }

    /// A counter's or a gauge's value, or a histogram's sum.
    #[track_caller]
    fn total(&self, parts: &[&str]) -> f64 {
        self.samples(parts).iter().sum()
    }

    fn has(&self, part: &str) -> bool {
        self.series().keys().any(|key| key.contains(part))
    }
}

/// A database of one test's own.
struct Scratch {
    admin: PgConnection,
    name: String,
    url: String,
}

impl Scratch {
    async fn new() -> Self {
        let server =
            std::env::var("POSTGRES_URL").expect("POSTGRES_URL is not set; run scripts/test");
        let mut admin = PgConnection::connect(&server).await.unwrap();
        let name = format!("retry_test_{:016x}", fastrand::u64(..));
        let create = AssertSqlSafe(format!("create database {name}"));
        sqlx::raw_sql(create).execute(&mut admin).await.unwrap();
        Self { admin, url: format!("{}/{name}", server.rsplit_once('/').unwrap().0), name }
    }

    /// A proxy to it, once it has a table `t`.
    async fn proxy(&self) -> FaultProxy {
        let mut connection = PgConnection::connect(&self.url).await.unwrap();
        sqlx::raw_sql("create table t (n int)").execute(&mut connection).await.unwrap();
        FaultProxy::start(&self.url).await.unwrap()
    }

    async fn remove(mut self) {
        let drop = AssertSqlSafe(format!("drop database {} with (force)", self.name));
        sqlx::raw_sql(drop).execute(&mut self.admin).await.unwrap();
    }
}

fn pg(sql: &'static str) -> Statement {
    Statement::new(Dialect::Postgres, sql)
}

fn pg_service(proxy: &FaultProxy) -> DbService<Postgres> {
    DbService::pool(ConnectRetryLayer::default().layer(Connector::new(proxy.url()).unwrap()))
}

/// Drops `call` once the server has the request that `trigger` picks, and its reply is held back.
async fn drop_at(proxy: &FaultProxy, trigger: Trigger, call: impl Future) {
    let injection = proxy.inject(trigger, Fault::DelayReply(PAUSE * 10));
    tokio::select! {
        _ = call => panic!("the call ended first"),
        _ = injection.fired() => {}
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
    // A ledger would settle the lost write.
    db.close().await;
    let db = PgDb::connect(proxy.url()).await.unwrap();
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
    let (scratch, seen) = (Scratch::new().await, Seen::at(Level::TRACE));
    let shown = fail_in_every_way(&scratch.url).await;
    let password = scratch.url.split([':', '@']).nth(2).unwrap().to_lowercase();
    let pool = format!("/{}", scratch.name);
    scratch.remove().await;

    for text in shown.iter().chain(seen.series().keys()).chain([&seen.text()]) {
        let lower = text.to_lowercase();
        // A server of the user's own may have a password that is an ordinary word.
        assert!(
            !lower.contains(MARKER) && (password.len() < 16 || !lower.contains(&password)),
            "{text}"
        );
    }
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
        seen.line(parts);
    }
    assert!(seen.total(&["db_retry_attempts_total", "postgresql"]) > 0.0);
    for (name, label, total) in [
        ("db_retry_retries_total", "transaction", 1.0),
        ("db_retry_give_ups_total", "retries used up", 1.0),
        (UNKNOWN, "statement", 2.0),
        ("db_retry_commit_checks_total", "committed", 1.0),
        ("db_retry_breaker_changes_total", "state=up", 1.0),
        ("db_retry_budget_total", "granted", 1.0),
        ("db_retry_pool_connections", "", 0.0),
        ("db_retry_calls_in_flight", "", 0.0),
    ] {
        assert_eq!(seen.total(&[name, label, &pool]), total, "{name} in\n{}", seen.text());
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_db_call_that_is_dropped_in_doubt_is_an_unknown_outcome() {
    let (scratch, seen) = (Scratch::new().await, Seen::at(Level::INFO));
    let proxy = scratch.proxy().await;
    let db =
        PgDb::builder().pool_name("main").connect(proxy.url()).await.unwrap().with_request_id("r1");
    let insert = || sqlx::raw_sql("insert into t values (1)");
    let transaction = || db.transaction(async |tx| insert().execute(tx).await);

    drop_at(&proxy, Trigger::sql("select 7"), sqlx::raw_sql("select 7").execute(&db)).await;
    drop_at(&proxy, Trigger::sql("insert"), transaction()).await;
    assert!(!seen.has(UNKNOWN) && seen.lines(&[DROPPED]) == 0, "{}", seen.text());

    drop_at(&proxy, Trigger::commit(), transaction()).await;
    drop_at(&proxy, Trigger::sql("insert"), insert().execute(&db)).await;
    for phase in ["transaction", "statement"] {
        let field = format!("phase=\"{phase}\"");
        seen.exactly(
            1,
            &["WARN", "db.call", DROPPED, &field, "pool=\"main\"", "request_id=\"r1\""],
        );
        assert_eq!(seen.total(&[UNKNOWN, phase, "pool.name=main"]), 1.0);
    }
    seen.exactly(4, &["close", "otel.status_code=\"ERROR\"", "error.type=\"cancelled\""]);
    assert_eq!(seen.samples(&[DURATION, "error.type=cancelled"]).len(), 4);
    scratch.remove().await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_service_call_that_is_dropped_in_doubt_is_one_unknown_outcome() {
    let (scratch, seen) = (Scratch::new().await, Seen::at(Level::INFO));
    let proxy = scratch.proxy().await;
    let insert = || pg("insert into t values (1)");
    let pool = |name| pg_service(&proxy).pool_name(name);
    let retry = |service| RetryLayer::default().layer(service);

    drop_at(&proxy, Trigger::sql("select 7"), retry(pool("read")).oneshot(pg("select 7"))).await;
    assert!(!seen.has(UNKNOWN));
    drop_at(&proxy, Trigger::sql("insert"), pool("bare").oneshot(insert())).await;
    drop_at(&proxy, Trigger::sql("insert"), retry(pool("layered")).oneshot(insert())).await;

    let session = DbService::session(Connector::<Postgres>::new(proxy.url()).unwrap());
    let session = retry(session.pool_name("session"));
    for statement in [pg("begin"), insert()] {
        session.clone().oneshot(statement).await.unwrap();
    }
    drop_at(&proxy, Trigger::commit(), session.oneshot(pg("commit"))).await;

    // The doubt of an earlier attempt stays while the layer waits to retry.
    proxy.inject(Trigger::sql("insert"), Fault::LoseReply);
    let patient = RetryLayer::new("connection:1,60s".parse().unwrap()).layer(pool("waiting"));
    tokio::select! {
        _ = patient.oneshot(insert().idempotent()) => panic!("{}", seen.text()),
        () = async { while seen.lines(&["retrying", "waiting"]) == 0 { sleep(PAUSE).await } } => {}
    }

    for name in ["bare", "layered", "session", "waiting"] {
        seen.exactly(1, &["WARN", DROPPED, &format!("pool=\"{name}\"")]);
        let name = format!("pool.name={name}");
        assert_eq!(seen.total(&[UNKNOWN, &name]), 1.0);
        assert_eq!(seen.samples(&[DURATION, &name, "error.type=cancelled"]).len(), 1);
    }

    // A timeout under the layer drops only the attempt, and the layer reports that.
    let timed = pool("timed");
    timed.clone().oneshot(pg("select 1")).await.unwrap();
    proxy.inject(Trigger::sql("insert"), Fault::DelayReply(PAUSE * 60));
    let timed =
        ServiceBuilder::new().layer(RetryLayer::default()).timeout(PAUSE * 10).service(timed);
    timed.oneshot(insert()).await.unwrap_err();
    seen.exactly(1, &["not retrying", "outcome=\"unknown\"", "pool=\"timed\""]);
    assert_eq!(seen.total(&[UNKNOWN, "pool.name=timed"]), 1.0);
    assert_eq!(seen.samples(&[DURATION, "pool.name=timed", "error.type=timeout"]).len(), 1);
    scratch.remove().await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_layer_over_a_service_has_one_span_and_one_duration_for_all_attempts() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy().await;
    let address = proxy.url().split(['@', '/']).nth(3).unwrap();
    let (name, port) = (&scratch.name, address.rsplit_once(':').unwrap().1);
    let pool = format!("pool.name={address}/{name}");
    for level in [Level::INFO, Level::DEBUG] {
        let seen = Seen::at(level);
        let service = ServiceBuilder::new()
            .layer(RetryLayer::new("connection:2,50ms".parse().unwrap()))
            .buffer(4)
            .service(pg_service(&proxy));
        proxy.inject(Trigger::sql("select 7").times(2), Fault::LoseReply);
        service.clone().oneshot(pg("select 7")).await.unwrap();

        seen.exactly(1, &["close"]);
        seen.exactly(0, &["ERROR"]);
        seen.exactly(2, &["db.call", "retrying", &format!("pool=\"{address}/{name}\"")]);
        seen.line(&[
            "close",
            &format!("otel.name=\"SELECT {name}\""),
            &format!("db.namespace=\"{name}\""),
            &format!("server.port={port}"),
            "server.address=\"127.0.0.1\"",
        ]);
        let durations = seen.samples(&[DURATION, &pool, &format!("server.port={port}"), "=SELECT"]);
        assert!(durations.len() == 1 && durations[0] >= 0.1, "{durations:?}");
        assert_eq!(seen.total(&["db_retry_retries_total", &pool]), 2.0);
        assert_eq!(seen.samples(&["connection.create_time", &pool]).len(), 3);
        assert_eq!(seen.total(&["connection.max", &pool]), 16.0);

        service.oneshot(pg("select 1 / 0")).await.unwrap_err();
        seen.exactly(1, &["close", "otel.status_code=\"ERROR\"", "db.response.status_code=22012"]);
        assert_eq!(seen.samples(&[DURATION, "error.type=other", "status_code=22012"]).len(), 1);
        assert!(seen.series().keys().all(|key| key.contains(&pool) || key.contains("attempts")));
    }

    // The name is known though no login has worked.
    let seen = Seen::at(Level::INFO);
    proxy.refuse();
    pg_service(&proxy).oneshot(pg("select 1")).await.unwrap_err();
    assert_eq!(seen.samples(&[DURATION, &pool, "error.type=connection"]).len(), 1);
    scratch.remove().await;
}

#[tokio::test]
async fn each_pool_has_gauges_of_its_own() {
    let seen = Seen::at(Level::INFO);
    let builder = |name, size| SqliteDb::builder().pool_name(name).max_connections(size);
    let primary =
        builder("primary", 1).acquire_timeout(PAUSE * 20).connect("sqlite::memory:").await.unwrap();
    let replica = builder("replica", 3).connect("sqlite::memory:").await.unwrap();
    let gauges = |pool| {
        ["state=idle", "state=used", "connection.max", "db_retry_pool_connections"]
            .map(|part| seen.total(&[part, pool]))
    };
    assert_eq!(gauges("primary"), [1.0, 0.0, 1.0, 1.0]);
    assert_eq!(seen.total(&["connection.timeouts", "primary"]), 0.0);

    let held = primary.raw_connection().await.unwrap();
    assert!(!seen.has(DURATION) && seen.lines(&["db.call"]) == 0);
    let (result, ()) = tokio::join!(sqlx::raw_sql("select 1").execute(&primary), async {
        sleep(PAUSE).await;
        assert_eq!(gauges("primary"), [0.0, 1.0, 1.0, 1.0]);
        assert_eq!(gauges("replica"), [1.0, 0.0, 3.0, 1.0]);
        assert_eq!(seen.total(&["pending_requests", "primary"]), 1.0);
        assert_eq!(seen.total(&["db_retry_calls_in_flight", "primary"]), 1.0);
    });
    result.unwrap_err();
    assert_eq!(seen.total(&["connection.timeouts", "primary"]), 1.0);
    assert_eq!(seen.total(&["connection.timeouts", "replica"]), 0.0);

    timeout(PAUSE, sqlx::raw_sql("select 1").execute(&primary)).await.unwrap_err();
    assert_eq!(seen.total(&["pending_requests"]), 0.0);
    assert_eq!(seen.samples(&["connection.wait_time", "primary"]).len(), 4);
    assert!(seen.total(&["connection.wait_time", "primary"]) >= 1.0);

    drop(held);
    primary.close().await;
    drop(replica);
    sleep(PAUSE * 4).await;
    assert!(seen.total(&["connection.use_time", "primary"]) >= 1.0);
    assert_eq!([gauges("primary"), gauges("replica")], [[0.0; 4]; 2]);

    sqlx::raw_sql("select 1").execute(&primary).await.unwrap_err();
    assert_eq!(seen.samples(&[DURATION, "error.type=throttled"]).len(), 2);
}

#[tokio::test]
async fn a_builders_steps_leave_one_pool() {
    let seen = Seen::at(Level::INFO);
    let service = DbService::pool(Connector::<Sqlite>::new("sqlite::memory:").unwrap());
    let service = service.pool_name("cache").max_connections(2).query_timeout(PAUSE * 200);
    let stacked = RetryLayer::default().layer(RetryLayer::default().layer(service));
    stacked.clone().oneshot(Statement::new(Dialect::Sqlite, "select 1")).await.unwrap();
    assert_eq!(seen.total(&["connection.max"]), 2.0);
    assert_eq!(seen.samples(&[DURATION, "pool.name=cache", "db.namespace=:memory:"]).len(), 1);
    seen.exactly(1, &["close"]);
}

#[tokio::test]
async fn a_users_own_pool_reports_waits_and_timeouts() {
    let seen = Seen::at(Level::INFO);
    let options =
        sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).acquire_timeout(PAUSE * 10);
    let pool = options.connect("sqlite::memory:").await.unwrap();
    let db = SqliteDb::from_pool(pool.clone()).with_rules(tower_db_retry::Rules::none());
    let _held = pool.acquire().await.unwrap();
    sqlx::raw_sql("select 1").execute(&db).await.unwrap_err();
    assert_eq!(seen.total(&["connection.timeouts", "pool.name=:memory:"]), 1.0);
    assert!(seen.total(&["connection.wait_time"]) >= 0.5 && !seen.has("connection.max"));
}

#[tokio::test]
async fn a_wait_for_a_key_is_timed_and_a_bodys_own_error_is_no_failure() {
    let seen = Seen::at(Level::INFO);
    let db = SqliteDb::connect("sqlite::memory:").await.unwrap();
    let run = || {
        db.transaction_with(TxOptions::default().contention_key(7), async |_| {
            sleep(PAUSE).await;
            Err::<(), _>(sqlx::Error::RowNotFound)
        })
    };
    assert!(matches!(tokio::join!(run(), run()), (Err(_), Err(_))));
    let waits = seen.samples(&["db_retry_queue_wait_seconds", "queue=key", "pool.name=:memory:"]);
    assert!(waits.len() == 1 && waits[0] >= 0.04, "{waits:?}");
    assert_eq!(seen.samples(&[DURATION, "=TRANSACTION"]).len(), 2);
    assert!(!seen.has("error.type"));
    seen.exactly(2, &["close", "otel.name=\"TRANSACTION :memory:\""]);
}

#[tokio::test]
async fn a_wait_behind_a_call_sites_other_losers_is_timed() {
    let seen = Seen::at(Level::INFO);
    let conflict = Code::postgres("40001");
    let builder = SqliteDb::builder().fail_attempt(1, conflict).fail_attempt(2, conflict);
    let db = builder.connect("sqlite::memory:").await.unwrap();
    let run = || {
        db.transaction(async |_| {
            sleep(PAUSE / 5).await;
            Ok::<_, sqlx::Error>(())
        })
    };
    futures::future::try_join_all((0..8).map(|_| run())).await.unwrap();
    assert!(seen.total(&["db_retry_queue_wait_seconds", "queue=call_site"]) > 0.0);
    assert_eq!(seen.total(&["db_retry_gate_queued", "pool.name=:memory:"]), 0.0);
    assert_eq!(seen.samples(&[DURATION]).len(), 8);
}

#[test]
fn each_driver_knows_its_port_and_database() {
    fn read<D: Driver>(text: &str) -> (Option<u16>, Option<String>) {
        let options = D::options(text).unwrap();
        (D::port(&options), D::database(&options))
    }
    let shop = || Some("shop".to_owned());
    assert_eq!(read::<Postgres>("postgres://u:p@db:6432/shop"), (Some(6432), shop()));
    assert_eq!(read::<TokioPostgres>("postgres://u:p@db/shop"), (Some(5432), shop()));
    assert_eq!(read::<sqlx::MySql>("mysql://u:p@db/shop"), (Some(3306), shop()));
    assert_eq!(read::<Sqlite>("sqlite://shop?mode=rwc"), (None, shop()));
    assert_eq!(read::<MsSql>("server=db;database=shop;user=u;password=p"), (Some(1433), shop()));
    assert_eq!(read::<MsSql>("server=db\\one;user=u;password=p"), (None, None));
}
