//! Work that does not conflict: what the pool costs.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::join_all;
use sqlx::pool::PoolOptions;
use sqlx::{Connection, PgConnection, Pool, Postgres};
use tower_db_retry::Db;

use crate::database::{self, Database, ROWS};
use crate::measure::{Job, closed_loop, job};
use crate::report::Report;
use crate::tuning;

pub const CLIENTS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// One row, by its key.
    Read,
    /// A transaction of one UPDATE.
    Transaction,
}

impl Work {
    pub fn ours<DB: Database>(self, db: Db<DB>) -> Job {
        match self {
            Self::Read => {
                job(
                    db,
                    |db, random: u64| async move { DB::balance(&db, random % ROWS).await.is_ok() },
                )
            }
            Self::Transaction => job(db, |db, random: u64| async move {
                db.transaction(async |tx| DB::add(tx, random % ROWS, 1).await).await.is_ok()
            }),
        }
    }

    pub fn theirs<DB: Database>(self, pool: Pool<DB>) -> Job {
        match self {
            Self::Read => job(pool, |pool, random: u64| async move {
                DB::balance(DB::on_pool(&pool), random % ROWS).await.is_ok()
            }),
            Self::Transaction => job(pool, |pool, random: u64| {
                async move {
                    let mut tx = pool.begin().await?;
                    DB::add(DB::executor(&mut tx), random % ROWS, 1).await?;
                    tx.commit().await
                }
                .map(|result| result.is_ok())
            }),
        }
    }
}

/// Warms every side, and then gives each one's median calls a second.
pub async fn rates<const N: usize>(report: &Report, clients: usize, jobs: [Job; N]) -> [f64; N] {
    join_all(jobs.iter().map(|job| closed_loop(clients, tuning::warm_up(), job.clone()))).await;
    let turns = jobs
        .map(|job| move || closed_loop(clients, tuning::seconds(1.2), job.clone()).boxed_local());
    let sides = report.take_turns(turns.each_ref().map(|turn| turn as _)).await;
    for (index, side) in sides.iter().enumerate().filter(|(_, side)| side.gave_up() > 0) {
        println!("WARNING: {} calls failed on side {} of the next case", side.gave_up(), index + 1);
    }
    sides.map(|side| side.rate())
}

pub async fn beside_the_pool<DB: Database>(
    report: &Report,
    name: &str,
    work: Work,
    clients: usize,
) {
    database::reset::<DB>().await;
    let ours = work.ours(database::db(Db::<DB>::builder(), &DB::url(), clients).await);
    let keys = [format!("{name}_vs_sqlx_default"), format!("{name}_vs_sqlx_tuned")];
    let theirs =
        async |options| work.theirs(database::pool::<DB>(options, &DB::url(), clients).await);
    beside_both_pools(report, keys, clients, ours, theirs).await;
}

/// Beside sqlx's pool as it comes and, if every key is wanted, with no ping on acquire.
pub async fn beside_both_pools<DB: Database>(
    report: &Report,
    [default_key, tuned_key]: [String; 2],
    clients: usize,
    ours: Job,
    theirs: impl AsyncFn(PoolOptions<DB>) -> Job,
) {
    let default = theirs(PoolOptions::new()).await;
    if report.wants_every_key {
        let tuned = theirs(PoolOptions::new().test_before_acquire(false)).await;
        let [ours, default, tuned] = rates(report, clients, [ours, default, tuned]).await;
        report.more_is_better(&default_key, ours, default, "/s");
        report.more_is_better(&tuned_key, ours, tuned, "/s");
    } else {
        let [ours, default] = rates(report, clients, [ours, default]).await;
        report.more_is_better(&default_key, ours, default, "/s");
    }
}

/// The most that any pool could do with sqlx: a connection for each client, and nothing else.
pub async fn beside_bare_connections(report: &Report, name: &str, work: Work) {
    database::reset::<Postgres>().await;
    let mut idle = Vec::new();
    for _ in 0..CLIENTS {
        idle.push(PgConnection::connect(&Postgres::url()).await.unwrap());
    }
    let bare = job(Arc::new(Mutex::new(idle)), move |idle, random: u64| async move {
        let mut connection = idle.lock().unwrap().pop().unwrap();
        if work == Work::Read {
            Postgres::balance(&mut connection, random % ROWS).await.unwrap();
        } else {
            let mut tx = connection.begin().await.unwrap();
            Postgres::add(&mut *tx, random % ROWS, 1).await.unwrap();
            tx.commit().await.unwrap();
        }
        idle.lock().unwrap().push(connection);
        true
    });
    let db = database::db(Db::<Postgres>::builder(), &Postgres::url(), CLIENTS).await;
    let [ours, bare] = rates(report, CLIENTS, [work.ours(db), bare]).await;
    report.more_is_better(name, ours, bare, "/s");
}

/// `Db::from_pool` beside the same kind of pool alone.
pub async fn from_pool(report: &Report, name: &str, work: Work) {
    database::reset::<Postgres>().await;
    let url = Postgres::url();
    let pool = || database::pool(PoolOptions::<Postgres>::new(), &url, CLIENTS);
    let jobs = [work.ours(Db::from_pool(pool().await)), work.theirs(pool().await)];
    let [ours, alone] = rates(report, CLIENTS, jobs).await;
    report.more_is_better(name, ours, alone, "/s");
}
