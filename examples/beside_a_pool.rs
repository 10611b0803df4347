//! Libraries that want a `PgPool`, such as session stores, job queues and `PgListener`, beside `Db`.
//!
//! Give them a small sqlx pool of their own. They keep their connections and session state as long
//! as they like, and take none of `Db`'s. The server must allow the two pools' sizes together.
//!
//! `Db` cannot see what goes through that pool. It is not retried, and does not count in an HTTP
//! error's `outcome`. Never write through it in a transaction's body, which may run twice.
//!
//! ```sh
//! DATABASE_URL=postgres://user:password@localhost/scratch \
//!     cargo run --example beside_a_pool --features sqlx-postgres
//! ```

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::time::timeout;
use tower::BoxError;
use tower_db_retry::PgDb;

const NOTIFY: &str = "select pg_notify('example_jobs', $1)";
const LOSE_A_CONFLICT: &str = "do $$ begin raise serialization_failure; end $$";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url =
        std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a scratch database")?;
    let options: PgConnectOptions = url.parse()?;
    let db = PgDb::builder().max_connections(8).connect_with(options.clone()).await?;
    let pool = PgPoolOptions::new().max_connections(2).connect_with(options).await?;

    // LISTEN needs a session of its own: behind a transaction pooler, point `pool` at the server.
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.listen("example_jobs").await?;

    // What must happen once goes through `tx`, so that a run that is rolled back takes it along.
    let runs = AtomicU32::new(0);
    db.transaction(async |tx| {
        let run = runs.fetch_add(1, Relaxed) + 1;
        sqlx::query(NOTIFY).bind(format!("run {run}")).execute(&mut *tx).await?;
        if run == 1 {
            sqlx::query(LOSE_A_CONFLICT).execute(tx).await?;
        }
        Ok::<_, sqlx::Error>(())
    })
    .await?;

    let first = timeout(Duration::from_secs(10), listener.recv()).await??;
    println!("the body ran {runs:?} times, and the listener first heard from {}", first.payload());
    assert_eq!(first.payload(), "run 2");

    drop(listener);
    tokio::join!(db.close(), pool.close());
    Ok(())
}
