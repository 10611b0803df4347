//! Must not compile. `scripts/check-package` looks for each `says:` text in the compiler's errors.

use tower::{Layer, service_fn};
use tower_db_retry::{Db, IdempotencyKey, RetryLayer, SqliteDb, Statement};

async fn habits(db: SqliteDb) -> sqlx::Result<()> {
    // says: write `db.transaction(async |tx| { .. }).await`
    let tx = db.begin().await?;
    // says: return `Ok` to commit
    tx.commit().await?;
    // says: take `db.raw_connection()`
    db.acquire().await?;
    // says: pass `&db` or `tx` to the driver's own query method
    db.run(&"select 1").await?;
    Ok(())
}

async fn a_body_that_cannot_rerun(db: SqliteDb, once: tokio::sync::oneshot::Sender<()>) {
    // says: a transaction's body may run more than once
    let _: sqlx::Result<_> = db.transaction(async move |_| Ok(once.send(()))).await;
}

async fn a_key_that_is_tied_to_no_caller(db: SqliteDb, key: IdempotencyKey) {
    // says: one user could get another's result
    // says: write `key.scope(caller)`
    let _: sqlx::Result<_> = db.idempotent(key, &5, async |_| Ok(())).await;
}

// The manual quotes the compiler's words for the next two, so that a search finds the fix.

async fn a_body_with_no_error_type(db: SqliteDb) -> sqlx::Result<()> {
    // says: type annotations needed
    db.transaction(async |tx| {
        sqlx::query("delete from carts").execute(tx).await?;
        Ok(())
    })
    .await?;
    Ok(())
}

async fn a_closure_that_returns_an_async_block(db: SqliteDb) -> sqlx::Result<()> {
    // says: implementation of `AsyncFnOnce` is not general enough
    db.transaction(|tx| async move {
        sqlx::query("delete from carts").execute(tx).await?;
        Ok(())
    })
    .await
}

// says: turn on its feature of tower-db-retry
fn a_missing_driver(_: Db<String>) {}

fn needs_a_service<R>(_: impl tower::Service<R>) {}

fn the_wrong_request_or_error() {
    // says: on an axum route, use `RouteRetryLayer`
    let _: axum::Router = axum::Router::new().layer(RetryLayer::default());
    // says: implement `tower_db_retry::Classify`
    let unreadable = service_fn(async |_: Statement| Err::<(), _>(std::fmt::Error));
    needs_a_service::<Statement>(RetryLayer::default().layer(unreadable));
}

fn main() {}
