//! Route rules, extractors and responses.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::error_handling::HandleErrorLayer;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tower::{ServiceBuilder, ServiceExt};
use tower_db_retry::{Error, IdempotencyKey, Ledger, RouteRetryLayer, Rules, SqliteDb};

use crate::harness::millis;

async fn database() -> SqliteDb {
    let builder = SqliteDb::builder().ledger(Ledger::default().key_wait(millis(200)));
    let db = builder.connect("sqlite::memory:").await.unwrap();
    db.create_ledger().await.unwrap();
    sqlx::raw_sql("create table t (n int); create table uniq (n int primary key)")
        .execute(&db)
        .await
        .unwrap();
    db
}

struct Reply {
    status: u16,
    headers: axum::http::HeaderMap,
    json: Value,
}

async fn send(app: &Router, path: &str, keys: &[&str], body: Value) -> Reply {
    let request = keys.iter().fold(Request::post(path), |request, key| {
        request.header("Idempotency-Key", key.as_bytes())
    });
    let request = request
        .header("content-type", "application/json")
        .body(Body::from(body.to_string()))
        .unwrap();
    let (parts, body) = app.clone().oneshot(request).await.unwrap().into_parts();
    let json = serde_json::from_slice(&to_bytes(body, 1 << 16).await.unwrap()).unwrap_or_default();
    Reply { status: parts.status.as_u16(), headers: parts.headers, json }
}

async fn attempts(db: &SqliteDb) -> Json<u32> {
    Json(
        Error::from(sqlx::query("insert into uniq values (1), (1)").execute(db).await.unwrap_err())
            .attempts(),
    )
}

fn retries(count: u32) -> RouteRetryLayer {
    RouteRetryLayer::new(format!("19:{count},0+0").parse().unwrap())
}

#[tokio::test]
async fn the_innermost_setting_wins_however_the_db_is_reached() {
    let extracted = || post(async |db: SqliteDb| attempts(&db).await);
    let spawned =
        post(async |db: SqliteDb| tokio::spawn(async move { attempts(&db).await }).await.unwrap());
    let stacked = ServiceBuilder::new()
        .layer(tower_http::timeout::TimeoutLayer::with_status_code(
            StatusCode::GATEWAY_TIMEOUT,
            millis(60_000),
        ))
        .layer(HandleErrorLayer::new(async |_| StatusCode::GATEWAY_TIMEOUT))
        .timeout(millis(60_000))
        .layer(retries(6))
        .buffer(4)
        .rate_limit(100, millis(1000));
    let app = Router::new()
        .route("/router", extracted())
        .route("/route", extracted().layer(retries(3)))
        .route(
            "/state",
            post(async |State(db): State<SqliteDb>| attempts(&db).await).layer(retries(4)),
        )
        .route("/spawned", spawned.layer(retries(5)))
        .route("/stacked", extracted().layer(stacked))
        .route("/disabled", extracted().layer(RouteRetryLayer::disabled()))
        .route(
            "/live",
            extracted().layer(RouteRetryLayer::live("19:8,0+0".parse::<Rules>().unwrap().into())),
        )
        .route(
            "/hurried",
            extracted()
                .layer(RouteRetryLayer::new("19:1,60".parse().unwrap()).deadline(millis(30_000))),
        )
        .route("/inherits", extracted().layer(RouteRetryLayer::default()))
        .route(
            "/hooked",
            extracted().layer(RouteRetryLayer::default().on_retry(|_| ControlFlow::Break(()))),
        )
        .route(
            "/vetoed",
            extracted()
                .layer::<_, std::convert::Infallible>(retries(3))
                .layer(RouteRetryLayer::default().authorized_keywords(["select"])),
        )
        .route(
            "/handle",
            post(async |db: SqliteDb| attempts(&db.with_rules("19:7,0+0".parse().unwrap())).await),
        )
        .layer(retries(2))
        .route("/none", extracted())
        .with_state(database().await);
    let expected = [
        ("router", 3),
        ("route", 4),
        ("state", 5),
        ("spawned", 6),
        ("stacked", 7),
        ("disabled", 1),
        ("live", 9),
        ("hurried", 1),
        ("inherits", 3),
        ("hooked", 1),
        ("vetoed", 1),
        ("handle", 8),
        ("none", 1),
    ];
    for (path, attempts) in expected {
        assert_eq!(
            send(&app, &format!("/{path}"), &[], Value::Null).await.json,
            attempts,
            "{path}"
        );
    }
}

async fn run(db: &SqliteDb, sql: &'static str) -> Result<(), Error> {
    Ok(sqlx::query(sql).execute(db).await.map(drop)?)
}

/// Fails as a passing fault would, having sent nothing.
async fn fail(db: &SqliteDb) -> Result<(), Error> {
    db.close().await;
    run(db, "insert into t values (2)").await
}

const WRITE: &str = "insert into t values (1)";

async fn outcome(handler: MethodRouter<SqliteDb>, has_layer: bool) -> (u16, Value, bool) {
    let handler = if has_layer { handler.layer(RouteRetryLayer::default()) } else { handler };
    let reply = send(
        &Router::new().route("/", handler).with_state(database().await),
        "/",
        &[],
        Value::Null,
    )
    .await;
    assert_eq!(reply.headers["content-type"], "application/problem+json");
    assert_eq!(reply.json["status"], reply.status);
    (reply.status, reply.json["outcome"].clone(), reply.headers.contains_key("retry-after"))
}

#[tokio::test]
async fn the_outcome_covers_the_whole_request() {
    let (safe, unknown) = ((503, json!("not_applied"), true), (500, json!("unknown"), false));
    for has_layer in [true, false] {
        let stored_nothing = post(async |db: SqliteDb| {
            run(&db, "select n from t").await?;
            run(&db, "insert into uniq values (1), (1)").await.ok();
            db.transaction(async |tx| {
                sqlx::query(WRITE).execute(tx).await.and(Err::<(), _>(sqlx::Error::RowNotFound))
            })
            .await
            .ok();
            fail(&db).await
        });
        // Only a route's layer sees all that a handler does.
        let if_watched = |answer| if has_layer { answer } else { unknown.clone() };
        assert_eq!(outcome(stored_nothing, has_layer).await, if_watched(safe.clone()));
        let wrote = post(async |db: SqliteDb| run(&db, WRITE).await.and(fail(&db).await));
        assert_eq!(outcome(wrote, has_layer).await, unknown);
        let wrote_through_state = post(async |db: SqliteDb, State(state): State<SqliteDb>| {
            run(&state, WRITE).await.and(fail(&db).await)
        });
        assert_eq!(outcome(wrote_through_state, has_layer).await, unknown);
        let wrote_in_a_task = post(async |db: SqliteDb| {
            let moved = db.clone();
            tokio::spawn(async move { run(&moved, WRITE).await }).await.unwrap()?;
            fail(&db).await
        });
        assert_eq!(outcome(wrote_in_a_task, has_layer).await, unknown);
        let wrote_afterwards = post(async |db: SqliteDb| {
            run(&db, "insert into uniq values (1), (1)").await.and(run(&db, WRITE).await)
        });
        assert_eq!(outcome(wrote_afterwards, has_layer).await, unknown);
        let rejected =
            post(async |db: SqliteDb| run(&db, "insert into uniq values (1), (1)").await);
        assert_eq!(
            outcome(rejected, has_layer).await,
            if_watched((500, json!("not_applied"), false))
        );
    }
    let through_state = || post(async |State(db): State<SqliteDb>| fail(&db).await);
    assert_eq!(outcome(through_state(), true).await, safe);
    assert_eq!(outcome(through_state(), false).await, unknown, "nothing watched this request");
}

#[tokio::test]
async fn the_idempotency_key_follows_the_draft() {
    let (running, finish) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (running.clone(), finish.clone());
    let order = post(async move |db: SqliteDb, key: IdempotencyKey, Json(amount): Json<i64>| {
        let order = db.idempotent(key.shared_by_all(), &amount, async |tx| {
            if amount == 0 {
                signals.0.notify_one();
                signals.1.notified().await;
            }
            Ok::<_, Error>(sqlx::query(WRITE).execute(tx).await?.last_insert_rowid())
        });
        order.await.map(|order| Json(order.value))
    });
    let orders = Router::new().route("/orders", order);
    let app =
        Router::new().nest("/a", orders.clone()).nest("/b", orders).with_state(database().await);
    let post = async |path, keys: &[&str], amount: i64| {
        let reply = send(&app, path, keys, json!(amount)).await;
        (reply.status, reply.json.as_i64())
    };

    for same in [r#"k"1"#, r#""k\"1""#, r#" "k\"1" "#] {
        assert_eq!(post("/a/orders", &[same], 5).await, (200, Some(1)), "{same}");
    }
    assert_eq!(post("/b/orders", &[r#"k"1"#], 5).await, (200, Some(2)));
    assert_eq!(post("/a/orders", &["cl\u{e9}"], 5).await, (200, Some(3)));
    assert_eq!(post("/a/orders", &[r#"k"1"#], 6).await, (422, None));
    let too_long = "x".repeat(256);
    for bad in [&[][..], &[""], &["\"\""], &["\"open"], &["\"a\"b"], &["a", "b"], &[&too_long]] {
        assert_eq!(post("/a/orders", bad, 5).await, (400, None), "{bad:?}");
    }

    let repeat = async {
        running.notified().await;
        let busy = post("/a/orders", &["slow"], 0).await;
        finish.notify_one();
        (busy, post("/a/orders", &["slow"], 0).await)
    };
    let (first, (busy, waited)) = tokio::join!(post("/a/orders", &["slow"], 0), repeat);
    assert_eq!((first, busy, waited), ((200, Some(4)), (409, None), (200, Some(4))));
}

#[tokio::test]
async fn a_missing_row_is_not_applied_unless_the_request_wrote() {
    let fetch = |sql: &'static str| {
        post(async move |db: SqliteDb| {
            sqlx::query(sql).fetch_one(&db).await.map(drop).map_err(Error::from)
        })
    };
    let app = Router::new()
        .route("/read", fetch("select n from uniq"))
        .route(
            "/doubted",
            post(async || {
                let mut error = sqlx::Error::RowNotFound;
                tower_db_retry::Classify::mark_unknown(&mut error);
                Error::from(error)
            }),
        )
        .route("/write", fetch("insert into t values (1)"))
        .layer(RouteRetryLayer::default())
        .with_state(database().await);
    for (path, outcome) in
        [("/read", "not_applied"), ("/write", "unknown"), ("/doubted", "unknown")]
    {
        assert_eq!(send(&app, path, &[], json!(null)).await.json["outcome"], outcome);
    }
}
