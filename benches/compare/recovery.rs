//! From the server's return until sixteen waiting calls have all finished.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join, join_all, try_join_all};
use sqlx::Postgres;
use sqlx::postgres::PgPoolOptions;
use tower_db_retry::PgDb;
use tower_db_retry::testing::FaultProxy;

use crate::database::{self, Database};
use crate::report::Report;

const CALLS: u64 = 16;

/// A proxy stands for the server, so that the moment of its return is known exactly.
async fn lag_ms(is_ours: bool, outage: Duration) -> f64 {
    let proxy = FaultProxy::start(Postgres::url()).await.unwrap();
    proxy.refuse();
    let db = PgDb::builder().connect_lazy(proxy.url()).unwrap();
    let pool =
        PgPoolOptions::new().max_connections(CALLS as u32).connect_lazy(proxy.url()).unwrap();
    let calls = (0..CALLS)
        .map(|id| if is_ours { Postgres::balance(&db, id) } else { Postgres::balance(&pool, id) });
    let server = async {
        tokio::time::sleep(outage).await;
        proxy.resume().unwrap();
        Instant::now()
    };
    let (results, returned) = tokio::join!(try_join_all(calls), server);
    results.unwrap();
    returned.elapsed().as_secs_f64() * 1e3
}

/// The mean over eight outages, one drawn from each half second between 1 s and 5 s.
async fn mean_lag_ms(is_ours: bool) -> f64 {
    let outages =
        (0..8).map(|half| Duration::from_secs_f64(1.0 + (f64::from(half) + fastrand::f64()) / 2.0));
    join_all(outages.map(|outage| lag_ms(is_ours, outage))).await.iter().sum::<f64>() / 8.0
}

pub async fn lag(report: &Report, name: &str) {
    database::reset::<Postgres>().await;
    // Both sides at once, since they spend the time waiting.
    let both = || join(mean_lag_ms(true), mean_lag_ms(false)).boxed_local();
    let [lags] = report.take_turns([&both]).await;
    let (ours, peer) = (lags.median(|lags| lags.0), lags.median(|lags| lags.1));
    report.less_is_better(&format!("{name}_lag"), ours, peer, "ms");
}
