//! A route's settings and responses, for `Db` and for the layers over `DbService` alike.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Path;
use axum::http::header::{CONTENT_TYPE, LINK, LOCATION, RETRY_AFTER, SET_COOKIE};
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Postgres, Sqlite, SqliteConnection};
use tempfile::TempDir;
use tower::timeout::TimeoutLayer;
use tower::util::{BoxCloneSyncService, MapRequestLayer};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{
    Attempt, AttemptService, Connector, Db, DbService, Dialect, Error, IdempotencyKey, Ledger,
    PgDb, Reason, RetryLayer, RouteRetryLayer, Rules, Settings, SqliteDb, SqlxDriver, Statement,
    StatementDriver, StoredResponse,
};

const WRITE: &str = "insert into t values (1)";
const DUPLICATE: &str = "insert into uniq values (1), (1)";
const SLOW_WRITE: &str = "insert into t
    with recursive c(n) as (select 1 union all select n + 1 from c limit 1000000000)
    select count(*) from c";

/// Far longer than any test needs, and shorter than the 20 s that a `Db` waits out an outage.
const PATIENCE: Duration = Duration::from_secs(15);

/// One way for a handler to run SQL.
type Form = BoxCloneSyncService<String, (), Error>;

/// Every form of the same database, each with `rules` as its own.
fn forms<D: SqlxDriver + StatementDriver>(
    db: Db<D>,
    connector: Connector<D>,
    rules: &Rules,
) -> Vec<(&'static str, Form)>
where
    <D as sqlx::Database>::Arguments: sqlx::IntoArguments<D>,
{
    fn form<S>(dialect: Dialect, stack: S, is_made_in_handler: bool) -> Form
    where
        S: Service<Statement, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    {
        Form::new(service_fn(move |sql: String| {
            let stack = stack.clone().map_err(Error::driver).map_response(drop);
            async move {
                let make = async move { Statement::new(dialect, sql) };
                let statement =
                    if is_made_in_handler { make.await } else { tokio::spawn(make).await.unwrap() };
                stack.oneshot(statement).await
            }
        }))
    }
    let on_db = service_fn(move |sql: String| {
        let db = db.clone();
        async move { Ok(sqlx::query::<D>(AssertSqlSafe(sql)).execute(&db).await.map(drop)?) }
    });
    let (pool, retry) = (|| DbService::pool(connector.clone()), RetryLayer::new(rules.clone()));
    let plain = ServiceBuilder::new().layer(retry.clone());
    let over_buffer = plain.clone().buffer(4);
    let under_buffer = ServiceBuilder::new().buffer(4).layer(retry);
    vec![
        ("Db", Form::new(on_db)),
        ("the layer", form(D::DIALECT, plain.service(pool()), true)),
        ("over a buffer", form(D::DIALECT, over_buffer.service(pool()), true)),
        ("under a buffer", form(D::DIALECT, under_buffer.service(pool()), true)),
        ("a statement made elsewhere", form(D::DIALECT, under_buffer.service(pool()), false)),
    ]
}

/// A SQLite file, and a plain connection that looks at it and can hold its write lock.
struct Fixture {
    url: String,
    rival: SqliteConnection,
    _directory: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}?mode=rwc", directory.path().join("db").display());
        let rival = SqliteConnection::connect(&url).await.unwrap();
        let mut fixture = Self { url, rival, _directory: directory };
        fixture.run("create table t (n int); create table uniq (n int primary key)").await;
        fixture
    }

    async fn run(&mut self, sql: &'static str) {
        sqlx::raw_sql(sql).execute(&mut self.rival).await.unwrap();
    }

    /// Empties the table too.
    async fn take_rows(&mut self) -> Vec<i64> {
        let take = sqlx::query_scalar("delete from t returning n");
        take.fetch_all(&mut self.rival).await.unwrap()
    }

    /// On their own they make two attempts at a locked table, and report the lock at once.
    async fn forms(&self) -> Vec<(&'static str, Form)> {
        let rules: Rules = "lock_timeout:1,0+0".parse().unwrap();
        let options = self.url.parse::<sqlx::sqlite::SqliteConnectOptions>().unwrap();
        let options = options.busy_timeout(Duration::ZERO);
        let db = SqliteDb::builder().settings(rules.clone()).connect_with(options.clone());
        forms(db.await.unwrap(), Connector::<Sqlite>::with_options(options), &rules)
    }

    async fn with_ledger(&self) -> SqliteDb {
        let db = SqliteDb::builder().ledger(Ledger::default()).connect(&self.url).await.unwrap();
        db.create_ledger().await.unwrap();
        db
    }
}

#[derive(Debug, PartialEq)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Bytes,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    #[track_caller]
    fn assert_problem(&self, status: u16, outcome: &str, context: &str) {
        let said = (self.status, self.json()["outcome"].clone());
        assert_eq!(said, (status, outcome.into()), "{context}: {self:?}");
        assert_eq!(self.headers[CONTENT_TYPE], "application/problem+json", "{context}");
        assert_eq!(self.headers.contains_key(RETRY_AFTER), status == 503, "{context}");
    }
}

/// Every request has the same key.
async fn send(app: &Router, uri: &str) -> Answer {
    let request = Request::post(uri).header("idempotency-key", "k").body(Body::empty()).unwrap();
    let response = tokio::time::timeout(PATIENCE, app.clone().oneshot(request)).await;
    let (parts, body) = response.expect("no answer in time").unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    Answer { status: parts.status.as_u16(), headers: parts.headers, body }
}

async fn ask(route: MethodRouter) -> Answer {
    send(&Router::new().route("/", route), "/").await
}

/// Runs the statements in turn, and answers with the last one's result.
fn runs(form: &Form, statements: &'static [&'static str]) -> MethodRouter {
    let form = form.clone();
    post(async move || {
        let mut last = Ok(());
        for sql in statements {
            last = form.clone().oneshot(sql.to_string()).await;
        }
        last
    })
}

/// Answers with the number of attempts at a write that fails.
fn counts_attempts(form: &Form) -> MethodRouter {
    let form = form.clone();
    post(async move || Json(form.oneshot(WRITE.into()).await.unwrap_err().attempts()))
}

fn retries(count: u32) -> RouteRetryLayer {
    RouteRetryLayer::new(format!("lock_timeout:{count},0+0").parse().unwrap())
}

fn watched(route: MethodRouter) -> MethodRouter {
    route.layer(RouteRetryLayer::default())
}

#[tokio::test]
async fn a_routes_rules_govern_whatever_its_handler_calls() {
    let mut fixture = Fixture::new().await;
    let forms = fixture.forms().await;
    fixture.run("begin immediate").await;
    for (name, form) in forms {
        assert_eq!(ask(counts_attempts(&form)).await.json(), 2, "{name}");
        for (layer, attempts) in [
            (retries(4), 5),
            (RouteRetryLayer::disabled(), 1),
            (retries(4).authorized_keywords(["select"]), 1),
            (RouteRetryLayer::default(), 2),
        ] {
            assert_eq!(ask(counts_attempts(&form).layer(layer)).await.json(), attempts, "{name}");
        }
    }
    fixture.run("commit").await;
    assert!(fixture.take_rows().await.is_empty());
}

#[tokio::test]
async fn a_routes_attempt_layer_sees_each_attempt_and_the_write_is_stored_once() {
    let mut fixture = Fixture::new().await;
    for (name, form) in fixture.forms().await {
        let (seen, lock_is_free) =
            (Arc::new(Mutex::new(Vec::new())), Arc::new(tokio::sync::Barrier::new(2)));
        let (log, barrier) = (seen.clone(), lock_is_free.clone());
        let record = MapRequestLayer::new(move |attempt: Attempt| {
            log.lock().unwrap().push(format!(
                "{} {}",
                attempt.keyword().unwrap(),
                attempt.number()
            ));
            attempt
        });
        let hold_the_third = tower::layer::layer_fn(move |inner: AttemptService| {
            let barrier = barrier.clone();
            service_fn(move |attempt: Attempt| {
                let (inner, barrier) = (inner.clone(), barrier.clone());
                async move {
                    if attempt.number() == 3 {
                        barrier.wait().await;
                        barrier.wait().await;
                    }
                    inner.oneshot(attempt).await
                }
            })
        });
        let layer = retries(4).attempt_layer(record).attempt_layer(hold_the_third);

        fixture.run("begin immediate").await;
        let release = tokio::time::timeout(PATIENCE, async {
            lock_is_free.wait().await;
            fixture.run("commit").await;
            lock_is_free.wait().await;
        });
        let (answer, _) = tokio::join!(ask(runs(&form, &[WRITE]).layer(layer)), release);
        assert_eq!(answer.status, 200, "{name}");
        assert_eq!(*seen.lock().unwrap(), ["insert 1", "insert 2", "insert 3"], "{name}");
        assert_eq!(fixture.take_rows().await, [1], "{name}");
    }
}

#[tokio::test]
async fn a_routes_timeouts_stop_a_statement_on_the_server() {
    let mut fixture = Fixture::new().await;
    let limit = Duration::from_millis(200);
    let written = Settings::default().with_query_timeout(limit).unwrap();
    for (name, form) in fixture.forms().await {
        for (kind, layer) in [
            ("query_timeout", RouteRetryLayer::default().query_timeout(limit)),
            (
                "queryTimeout",
                RouteRetryLayer::live(written.clone().with_rules(Rules::none()).into()),
            ),
            ("attempt_layer", RouteRetryLayer::default().attempt_layer(TimeoutLayer::new(limit))),
            ("deadline", RouteRetryLayer::default().deadline(limit)),
        ] {
            let form = form.clone();
            let handler = post(async move || {
                let error = form.oneshot(SLOW_WRITE.into()).await.unwrap_err();
                assert_eq!(error.failure().reason, Reason::Timeout, "{name}, {kind}: {error}");
                error
            });
            let answer = ask(handler.layer(layer)).await;
            // The write may have finished just as it was being stopped.
            answer.assert_problem(500, "unknown", &format!("{name}, {kind}"));
            // This needs the write lock, which the statement would hold if it were still running.
            assert!(fixture.take_rows().await.is_empty(), "{name}, {kind}");
        }
    }
}

#[tokio::test]
async fn every_write_counts_in_the_outcome() {
    let mut fixture = Fixture::new().await;
    for (name, form) in fixture.forms().await {
        let stored_nothing = runs(&form, &["select n from t", DUPLICATE, DUPLICATE]);
        ask(watched(stored_nothing)).await.assert_problem(500, "not_applied", name);
        assert!(fixture.take_rows().await.is_empty(), "{name}");

        ask(watched(runs(&form, &[WRITE, DUPLICATE]))).await.assert_problem(500, "unknown", name);
        assert_eq!(fixture.take_rows().await, [1], "{name}");
    }
}

#[tokio::test]
async fn a_write_through_one_form_counts_in_the_error_of_another() {
    let mut fixture = Fixture::new().await;
    let forms = fixture.forms().await;
    for (index, (name, writer)) in forms.iter().cloned().enumerate() {
        let (_, failer) = forms[(index + 1) % forms.len()].clone();
        let handler = post(async move || {
            writer.oneshot(WRITE.into()).await?;
            failer.oneshot(DUPLICATE.into()).await
        });
        ask(watched(handler)).await.assert_problem(500, "unknown", name);
        assert_eq!(fixture.take_rows().await, [1], "{name}");
    }
}

#[tokio::test]
async fn with_no_route_layer_the_outcome_is_unknown() {
    let mut fixture = Fixture::new().await;
    for (name, form) in fixture.forms().await {
        ask(runs(&form, &[DUPLICATE])).await.assert_problem(500, "unknown", name);
        ask(runs(&form, &[WRITE, DUPLICATE])).await.assert_problem(500, "unknown", name);
        assert_eq!(fixture.take_rows().await, [1], "{name}");
    }
}

/// Gives the first form's answer, having checked that the others give the same.
async fn common_answer(forms: &[(&str, Form)], statements: &'static [&'static str]) -> Answer {
    let expected = ask(watched(runs(&forms[0].1, statements))).await;
    for (name, form) in &forms[1..] {
        assert_eq!(ask(watched(runs(form, statements))).await, expected, "{name}: {statements:?}");
    }
    expected
}

#[tokio::test]
async fn the_services_errors_become_the_same_responses_as_dbs() {
    let mut fixture = Fixture::new().await;
    let forms = fixture.forms().await;
    for statements in [&[DUPLICATE], &["select n from missing"], &["begin"]] {
        common_answer(&forms, statements).await.assert_problem(500, "not_applied", statements[0]);
    }
    fixture.run("begin immediate").await;
    common_answer(&forms, &[WRITE]).await.assert_problem(503, "not_applied", "a conflict");
    fixture.run("commit").await;
    assert!(fixture.take_rows().await.is_empty());
}

/// Stores one row for `user`, and answers with its id.
async fn pay(db: SqliteDb, key: IdempotencyKey, Path(user): Path<i64>) -> Result<String, Error> {
    let paid = db.idempotent(key.scope(user), &(), async |tx| {
        let insert = sqlx::query("insert into t values (?)").bind(user);
        insert.execute(tx).await.map(|done| done.last_insert_rowid())
    });
    Ok(paid.await?.value.to_string())
}

#[tokio::test]
async fn the_same_key_with_another_query_string_is_refused() {
    let mut fixture = Fixture::new().await;
    let app =
        Router::new().route("/{user}", watched(post(pay).with_state(fixture.with_ledger().await)));
    let first = send(&app, "/7?coupon=a").await;
    assert_eq!(first.status, 200);
    for other in ["/7?coupon=b", "/7"] {
        send(&app, other).await.assert_problem(422, "not_applied", other);
    }
    assert_eq!(send(&app, "/7?coupon=a").await, first);
    assert_eq!(fixture.take_rows().await, [7]);
}

#[tokio::test]
async fn two_users_with_one_key_each_get_their_own_result() {
    let mut fixture = Fixture::new().await;
    let db = fixture.with_ledger().await;
    // The path is the same for both, so only the scope tells them apart.
    let as_user = |user| {
        post(async move |db: SqliteDb, key: IdempotencyKey| pay(db, key, Path(user)).await)
            .with_state(db.clone())
    };
    for (user, id) in [(7, "1"), (8, "2"), (7, "1"), (8, "2")] {
        assert_eq!(ask(as_user(user)).await.body, id);
    }
    assert_eq!(fixture.take_rows().await, [7, 8]);
}

/// Writes a row, and stores `respond`'s response with its `Location` and `Link` headers.
fn stores(
    db: &SqliteDb,
    respond: impl Fn() -> Response + Clone + Send + Sync + 'static,
) -> MethodRouter {
    let handler = async move |db: SqliteDb, key: IdempotencyKey| {
        db.idempotent(key.scope("ann"), &(), async |tx| {
            sqlx::query(WRITE).execute(tx).await?;
            StoredResponse::new(respond(), [LOCATION, LINK]).await
        })
        .await
    };
    watched(post(handler).with_state(db.clone()))
}

#[tokio::test]
async fn a_repeat_gets_the_status_the_body_and_only_the_chosen_headers() {
    let mut fixture = Fixture::new().await;
    let route = stores(&fixture.with_ledger().await, || {
        let headers = AppendHeaders([
            (LOCATION, HeaderValue::from_bytes(b"/caf\xe9").unwrap()),
            (LINK, HeaderValue::from_static("</a>")),
            (LINK, HeaderValue::from_static("</b>")),
            (SET_COOKIE, HeaderValue::from_static("session=secret")),
        ]);
        (StatusCode::CREATED, headers, Json("caf\u{e9}")).into_response()
    });
    let mut expected = ask(route.clone()).await;
    assert_eq!((expected.status, expected.json()), (201, "caf\u{e9}".into()));
    assert_eq!(expected.headers.remove(SET_COOKIE).unwrap(), "session=secret");
    assert_eq!(expected.headers.insert("idempotent-replayed", "true".parse().unwrap()), None);
    assert_eq!(ask(route).await, expected);
    assert_eq!(fixture.take_rows().await, [1]);

    // Later releases must read this form.
    let stored = sqlx::query_scalar(
        "select cast(result as text) from db_retry_ledger where result is not null",
    );
    let stored: String = stored.fetch_one(&mut fixture.rival).await.unwrap();
    let form = serde_json::json!({
        "status": 201,
        "headers": [
            ["content-type", "application/json"],
            ["location", { "hex": "2f636166e9" }],
            ["link", "</a>"],
            ["link", "</b>"],
        ],
        "body": "\"caf\u{e9}\"",
    });
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap(), form);
}

const LARGEST_BODY: usize = 256 << 10;

#[tokio::test]
async fn any_bytes_up_to_the_limit_are_replayed() {
    for (byte, length) in [(0, 0), (0, LARGEST_BODY), (b'"', LARGEST_BODY), (0xff, LARGEST_BODY)] {
        let mut fixture = Fixture::new().await;
        let route =
            stores(&fixture.with_ledger().await, move || vec![byte; length].into_response());
        for _ in 0..2 {
            assert!(ask(route.clone()).await.body == vec![byte; length], "{length} of {byte}");
        }
        assert_eq!(fixture.take_rows().await, [1]);
    }
}

#[tokio::test]
async fn a_response_that_cannot_be_stored_rolls_the_work_back() {
    let mut fixture = Fixture::new().await;
    let db = fixture.with_ledger().await;
    let too_long = || vec![0; LARGEST_BODY + 1].into_response();
    let endless = || {
        let chunks = futures::stream::repeat_with(|| Ok::<_, BoxError>(vec![0; 4096]));
        Body::from_stream(chunks).into_response()
    };
    let broken =
        || Body::from_stream(futures::stream::iter([Err::<Bytes, _>("broken")])).into_response();
    for (respond, says) in
        [(too_long as fn() -> Response, "256 KiB"), (endless, "256 KiB"), (broken, "not be read")]
    {
        let error = StoredResponse::new(respond(), []).await.unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
        ask(stores(&db, respond)).await.assert_problem(500, "not_applied", says);
        assert!(fixture.take_rows().await.is_empty());
    }
    assert_eq!(ask(stores(&db, || "fits".into_response())).await.body, "fits", "the key is free");
}

#[tokio::test]
async fn a_result_that_no_longer_fits_its_type_is_answered_as_applied() {
    let mut fixture = Fixture::new().await;
    let db = fixture.with_ledger().await;
    let before_the_deploy = post(async |db: SqliteDb, key: IdempotencyKey| {
        let write = db.idempotent(key.scope("ann"), &(), async |tx| {
            sqlx::query(WRITE).execute(tx).await.map(|done| done.rows_affected())
        });
        write.await.map(drop).map_err(Error::from)
    });
    assert_eq!(ask(before_the_deploy.with_state(db.clone())).await.status, 200);

    let answer = ask(stores(&db, || "new".into_response())).await;
    answer.assert_problem(500, "unknown", "never `not_applied`");
    assert!(answer.json()["detail"].as_str().unwrap().contains("was applied"), "{answer:?}");
    assert_eq!(fixture.take_rows().await, [1]);
}

/// A database of its own on PostgreSQL, behind the fault proxy.
struct Proxied {
    proxy: FaultProxy,
    direct: sqlx::PgConnection,
    name: String,
}

impl Proxied {
    async fn new() -> Self {
        let name = format!("routes_{:x}", fastrand::u64(..));
        Self::administer(format!("create database {name}")).await;
        let server = std::env::var("POSTGRES_URL").unwrap();
        let (address, query) = server.split_at(server.find('?').unwrap_or(server.len()));
        let host = address.split('/').take(3).collect::<Vec<_>>().join("/");
        let url = format!("{host}/{name}{query}");
        let mut direct = sqlx::PgConnection::connect(&url).await.unwrap();
        sqlx::raw_sql("create table t (n int)").execute(&mut direct).await.unwrap();
        Self { proxy: FaultProxy::start(&url).await.unwrap(), direct, name }
    }

    async fn administer(sql: String) {
        let url = std::env::var("POSTGRES_URL").expect("set POSTGRES_URL");
        let mut admin = sqlx::PgConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut admin).await.unwrap();
    }

    fn go_down(&self) {
        self.proxy.refuse();
        self.proxy.cut_all();
    }

    fn forms(&self, rules: Rules) -> Vec<(&'static str, Form)> {
        let db = PgDb::builder().settings(rules.clone()).outage_timeout(Duration::from_millis(100));
        let connector = Connector::<Postgres>::new(self.proxy.url()).unwrap();
        forms(db.connect_lazy(self.proxy.url()).unwrap(), connector, &rules)
    }

    /// Drops the database, and says how many rows it held.
    async fn finish(mut self) -> i64 {
        let count = sqlx::query_scalar("select count(*) from t").fetch_one(&mut self.direct).await;
        Self::administer(format!("drop database {} with (force)", self.name)).await;
        count.unwrap()
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_keyed_repeat_during_an_outage_is_unknown_and_safe_to_repeat() {
    let server = Proxied::new().await;
    let db = PgDb::builder().ledger(Ledger::default()).outage_timeout(Duration::from_millis(200));
    let db = db.connect(server.proxy.url()).await.unwrap();
    db.create_ledger().await.unwrap();
    let pay = post(async |db: PgDb, key: IdempotencyKey| {
        db.idempotent(key.scope("ann"), &(), async |tx| {
            sqlx::query(WRITE).execute(tx).await?;
            StoredResponse::new("paid", []).await
        })
        .await
    });
    let pay: MethodRouter = pay.with_state(db);
    assert_eq!(ask(watched(pay.clone())).await.body, "paid");

    server.go_down();
    for (name, route) in [
        ("watched", watched(pay.clone())),
        ("disabled", pay.clone().layer(RouteRetryLayer::disabled())),
        ("no layer", pay.clone()),
    ] {
        ask(route).await.assert_problem(503, "unknown", name);
    }

    // As a client would, until the breaker has seen the server again.
    server.proxy.resume().unwrap();
    let repeat = async {
        loop {
            match ask(watched(pay.clone())).await {
                answer if answer.status == 503 => answer.assert_problem(503, "unknown", "back"),
                answer => break answer,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let replay = tokio::time::timeout(PATIENCE, repeat).await.unwrap();
    assert_eq!(replay.body, "paid");
    assert_eq!(replay.headers["idempotent-replayed"], "true");
    assert_eq!(server.finish().await, 1);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_route_with_retries_disabled_does_not_wait_for_an_absent_server() {
    let server = Proxied::new().await;
    let url = server.proxy.url();
    let (db, connector) =
        (PgDb::builder().connect_lazy(url).unwrap(), Connector::new(url).unwrap());
    server.go_down();
    for (name, form) in forms(db, connector, &Rules::default()) {
        let answer = ask(runs(&form, &[WRITE]).layer(RouteRetryLayer::disabled())).await;
        answer.assert_problem(503, "not_applied", name);
    }
    assert_eq!(server.finish().await, 0);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn the_services_network_errors_become_the_same_responses_as_dbs() {
    let server = Proxied::new().await;
    let forms = server.forms("connection:2,0+0".parse().unwrap());
    let lost = server.proxy.inject(Trigger::sql("insert into t").always(), Fault::LoseReply);
    common_answer(&forms, &[WRITE]).await.assert_problem(500, "unknown", "a lost reply");
    assert_eq!(lost.count(), forms.len() as u64);

    server.go_down();
    common_answer(&forms, &[WRITE]).await.assert_problem(503, "not_applied", "a refused login");
    assert_eq!(server.finish().await, forms.len() as i64);
}
