//! The three sides of a feature case, through sqlx.

use futures::FutureExt;
use sqlx::Pool;
use sqlx::pool::PoolOptions;

use super::sql::{Mark, Sql};
use super::{Call, Feature, id, pooler_tracks_statements, run_slow};
use crate::database::Database;
use crate::measure::{Job, job};
use crate::throughput::CLIENTS;
use crate::throughput::Work::{Read, Transaction};

/// With the feature, without it, and sqlx's pool.
pub async fn sides<DB: Database>(feature: Feature, sql: &'static Sql) -> [Job; 3] {
    sql.set_up::<DB>().await;
    let options = PoolOptions::<DB>::new().max_connections(CLIENTS as u32);
    let pool = options.connect(&feature.url::<DB>(true)).await.unwrap();
    let may_prepare = pooler_tracks_statements();
    let plain = job(pool, move |pool, random| {
        plain(pool, feature, sql, may_prepare, random).map(|result| result.is_ok())
    });
    [ours::<DB>(feature, sql, true).await, ours::<DB>(feature, sql, false).await, plain]
}

async fn ours<DB: Database>(feature: Feature, sql: &'static Sql, is_on: bool) -> Job {
    job(feature.db::<DB, DB>(is_on).await, move |db, random| async move {
        let (db, id) = (feature.handle(db, is_on), id(random));
        match feature.call(sql, is_on) {
            Call::Lone(text) => DB::run(&db, text, id, true).await.is_ok(),
            Call::Transaction(text) => {
                db.transaction(async |tx| DB::run(tx, text, id, true).await).await.is_ok()
            }
            Call::SlowThenRead { is_dropped } => {
                run_slow(is_dropped, DB::run(&db, sql.slow, id, true)).await
                    && DB::run(&db, sql.read, id, true).await.is_ok()
            }
        }
    })
}

async fn plain<DB: Database>(
    pool: Pool<DB>,
    feature: Feature,
    sql: &'static Sql,
    may_prepare: bool,
    random: u64,
) -> sqlx::Result<()> {
    let id = id(random);
    let lone = |text| DB::run(DB::on_pool(&pool), text, id, true);
    let text_of = |work| if work == Read { sql.read } else { sql.update };
    match feature {
        Feature::Pooler(Read) if may_prepare => lone(sql.read).await,
        // Otherwise only an unnamed statement in a transaction is safe there.
        Feature::Pooler(work) => {
            let mut tx = pool.begin().await?;
            DB::run(DB::executor(&mut tx), text_of(work), id, may_prepare).await?;
            tx.commit().await
        }
        Feature::Setting(work) => {
            let mut connection = pool.acquire().await?;
            let (before, after) = match (sql.session_setting, work) {
                (None, _) => (sql.begin_with_setting, "commit".to_owned()),
                (Some((set, clear)), Read) => (set, clear.to_owned()),
                (Some((_, clear)), Transaction) => {
                    (sql.begin_with_setting, format!("commit; {clear}"))
                }
            };
            DB::send(DB::executor(&mut connection), before).await?;
            DB::run(DB::executor(&mut connection), text_of(work), id, true).await?;
            DB::send(DB::executor(&mut connection), sqlx::AssertSqlSafe(after)).await
        }
        Feature::Function => {
            let mut connection = pool.acquire().await?;
            DB::run(DB::executor(&mut connection), sql.function, id, true).await?;
            DB::send(DB::executor(&mut connection), sql.clean_up).await
        }
        Feature::LoneWrite => match sql.mark {
            Mark::WithUpdate(text) => lone(text).await,
            Mark::Apart(text) => {
                let mut tx = pool.begin().await?;
                DB::run(DB::executor(&mut tx), sql.update, id, true).await?;
                DB::run(DB::executor(&mut tx), text, random as i64, true).await?;
                tx.commit().await
            }
        },
        Feature::Dropped => {
            assert!(run_slow(true, lone(sql.slow)).await);
            lone(sql.read).await
        }
    }
}
