//! The routes, and their database work.

use std::ops::ControlFlow;
use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tower::{BoxError, ServiceBuilder};
use tower_db_retry::{IdempotencyKey, Ledger, RetryEvent, RouteRetryLayer, TxOptions};
use tower_http::timeout::TimeoutLayer;

use super::{Database, SQL};

type Db = tower_db_retry::Db<Database>;
type Tx = tower_db_retry::Tx<Database>;

pub async fn build(
    url: &str,
    on_retry: impl Fn(&RetryEvent<'_>) -> ControlFlow<()> + Send + Sync + 'static,
) -> Result<Router, BoxError> {
    let db = Db::connect(url).await?;
    // One `Db` with the ledger could serve every route. There are two so that `/transfers`
    // shows the default settings.
    let db_with_ledger =
        Db::builder().max_connections(8).ledger(Ledger::default()).connect(url).await?;
    create_tables(&db, &db_with_ledger).await?;
    tokio::spawn(prune_hourly(db_with_ledger.clone()));

    // A balance is worth a few quick retries, and not worth a long wait.
    let read_quickly = ServiceBuilder::new()
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_secs(25)))
        .layer(RouteRetryLayer::new(
            "connection,failover,lock_timeout,deadlock:5,10ms*2:select".parse()?,
        ));

    Ok(Router::new()
        .route("/transfers", post(transfer))
        .route("/accounts/{id}", get(account).layer(read_quickly))
        .with_state(db)
        .route("/orders", post(order).with_state(db_with_ledger))
        .layer(RouteRetryLayer::default().on_retry(on_retry)))
}

#[derive(Deserialize)]
struct Transfer {
    from: i64,
    to: i64,
    amount: i64,
}

/// The body reruns whole on a conflict, so it touches nothing but `tx`.
async fn transfer(db: Db, Json(transfer): Json<Transfer>) -> Result<StatusCode, AppError> {
    if transfer.amount < 0 {
        return Err(AppError::BadAmount);
    }
    db.transaction_with(TxOptions::serializable(), async |tx| {
        add_to_balance(tx, transfer.from, -transfer.amount).await?;
        add_to_balance(tx, transfer.to, transfer.amount).await?;
        let record = sqlx::query(SQL.record_transfer)
            .bind(transfer.from)
            .bind(transfer.to)
            .bind(transfer.amount);
        record.execute(tx).await?;
        Ok(StatusCode::CREATED)
    })
    .await
}

async fn add_to_balance(tx: &mut Tx, id: i64, amount: i64) -> Result<(), AppError> {
    let balance: Option<i64> =
        sqlx::query_scalar(SQL.balance).bind(id).fetch_optional(&mut *tx).await?;
    let balance =
        balance.ok_or(AppError::NoSuchAccount)?.checked_add(amount).ok_or(AppError::BadAmount)?;
    sqlx::query(SQL.set_balance).bind(balance).bind(id).execute(tx).await?;
    Ok(())
}

#[derive(Serialize)]
struct Account {
    id: i64,
    balance: i64,
}

async fn account(db: Db, Path(id): Path<i64>) -> Result<Json<Account>, AppError> {
    let balance = sqlx::query_scalar(SQL.balance).bind(id).fetch_optional(&db).await?;
    Ok(Json(Account { id, balance: balance.ok_or(AppError::NoSuchAccount)? }))
}

#[derive(Serialize, Deserialize)]
struct NewOrder {
    user_id: i64,
    amount: i64,
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    user_id: i64,
    amount: i64,
}

/// A real service takes the key's scope from its authentication, not from the request's body.
async fn order(
    db: Db,
    key: IdempotencyKey,
    Json(new): Json<NewOrder>,
) -> Result<Response, AppError> {
    if new.amount < 0 {
        return Err(AppError::BadAmount);
    }
    let order = db.idempotent(key.scope(new.user_id), &new, async |tx| {
        sqlx::query(SQL.create_order).bind(new.user_id).bind(new.amount).execute(&mut *tx).await?;
        let id = sqlx::query_scalar(SQL.last_id).fetch_one(&mut *tx).await?;
        sqlx::query(SQL.record_payment).bind(id).bind(new.amount).execute(tx).await?;
        Ok::<_, sqlx::Error>(Order { id, user_id: new.user_id, amount: new.amount })
    });
    let order = order.await?;
    let replayed = [("idempotent-replayed", order.replayed.to_string())];
    Ok((StatusCode::CREATED, replayed, Json(order.value)).into_response())
}

enum AppError {
    NoSuchAccount,
    BadAmount,
    Database(sqlx::Error),
}

impl From<sqlx::Error> for AppError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::NoSuchAccount => (StatusCode::NOT_FOUND, "no such account").into_response(),
            Self::BadAmount => {
                (StatusCode::UNPROCESSABLE_ENTITY, "the amount is negative or too large")
                    .into_response()
            }
            // A problem document that says whether the request was applied.
            Self::Database(error) => tower_db_retry::Error::from(error).into_response(),
        }
    }
}

async fn create_tables(db: &Db, db_with_ledger: &Db) -> Result<(), BoxError> {
    // Two copies that start together race to create the same things. The loser tries again.
    let racing = "23505,42P07,42710,1062,1555,deadlock,serialization,lock_timeout:10,50ms";
    let [db, db_with_ledger] =
        [db.with_rules(racing.parse()?), db_with_ledger.with_rules(racing.parse()?)];
    sqlx::raw_sql(SQL.schema).execute(&db.assume_idempotent()).await?;
    sqlx::raw_sql(SQL.order_schema).execute(&db_with_ledger.assume_idempotent()).await?;
    db_with_ledger.create_ledger().await?;
    db.transaction(async |tx| {
        if sqlx::query("select id from accounts limit 1").fetch_optional(&mut *tx).await?.is_none()
        {
            for id in 1..=100_i64 {
                sqlx::query(SQL.open_account).bind(id).execute(&mut *tx).await?;
            }
        }
        Ok(())
    })
    .await
}

async fn prune_hourly(db: Db) {
    let mut hours = tokio::time::interval(Duration::from_secs(3600));
    loop {
        hours.tick().await;
        if let Err(error) = db.prune_ledger().await {
            tracing::warn!(%error, "could not prune the ledger");
        }
    }
}
