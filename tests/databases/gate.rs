//! The losers' queue, our own lock timeout and contention keys, through `Db`. All the suite's transactions share one call site.

use std::cell::Cell;

use futures::future::{join_all, try_join_all};
use sqlx::{Postgres, Sqlite};
use tokio::sync::{Barrier, Notify};
use tower_db_retry::TxOptions;

use crate::harness::*;

const CONFLICT: &str = "do $$ begin raise exception using errcode = '40001'; end $$";
const DEADLOCK: &str = "do $$ begin raise exception using errcode = '40P01'; end $$";

/// A `Db` whose losers rerun one at a time.
async fn contended(f: &Fixture, setup: Setup) -> Db {
    let db = f.db_with(Setup { rules: "serialization:5,0+0", ..setup }).await;
    not_applied(db.transaction(async |tx| tx.script(CONFLICT).await).await);
    db
}

/// Loses its first run, and then runs `rerun`.
async fn loser(db: &Db, rerun: impl AsyncFn(&mut Tx) -> Result<i64>) -> Result<i64> {
    let runs = Runs::default();
    db.transaction(
        async |tx| if runs.is_first() { tx.script(CONFLICT).await } else { rerun(tx).await },
    )
    .await
}

async fn insert(tx: &mut Tx) -> Result<i64> {
    tx.execute("insert into t values (1)").await
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn losers_queue_unless_that_is_off_and_those_that_wait_for_one_another_all_get_in() {
    for no_gate in [false, true] {
        run_case(Backend::of::<Postgres>(), async |f| {
            let db = contended(f, Setup { no_gate, ..Setup::default() }).await;
            let (barrier, most_queued) = (Barrier::new(6), Cell::new(0));
            let meet = async |tx: &mut Tx| {
                barrier.wait().await;
                insert(tx).await
            };
            let watch = async {
                loop {
                    most_queued.set(most_queued.get().max(db.inner.stats().queued));
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                done = try_join_all((0..6).map(|_| loser(&db, meet))) => drop(done.unwrap()),
                () = watch => {}
            }
            assert_eq!((most_queued.get() == 0, f.stored().await.len()), (no_gate, 6));
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_first_attempt_never_queues_and_neither_a_slow_loser_nor_cancelled_ones_hold_the_rest() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let (db, started) = (contended(f, Setup::default()).await, Notify::new());
        let slow = loser(&db, async |_| {
            started.notify_one();
            std::future::pending().await
        });
        let others = async {
            started.notified().await;
            let mut firsts = Box::pin(try_join_all((0..10).map(|_| db.transaction(insert))));
            assert!(futures::poll!(&mut firsts).is_pending());
            assert_eq!(db.inner.stats().queued, 0);
            firsts.await.unwrap();

            let never = async |_: &mut Tx| std::future::pending().await;
            tokio::select! {
                _ = join_all((0..10).map(|_| loser(&db, never))) => unreachable!(),
                () = eventually("losers queue", async || db.inner.stats().queued > 0) => {}
            }
            assert_eq!((db.inner.stats().queued, db.inner.stats().calls), (0, 1));
            try_join_all((0..20).map(|_| loser(&db, insert))).await.unwrap();
        };
        tokio::select! { _ = slow => unreachable!(), () = others => {} }
        assert_eq!(f.stored().await.len(), 30);
    })
    .await;
}

const LOCK_TIMEOUT: &str = "select setting::bigint from pg_settings where name = 'lock_timeout'";

/// A `Db` that has just met a deadlock.
async fn cautious(f: &Fixture, setup: Setup) -> Db {
    let (db, runs) = (f.db_with(setup).await, Runs::default());
    db.transaction(async |tx| if runs.is_first() { tx.script(DEADLOCK).await } else { Ok(0) })
        .await
        .ok();
    db
}

async fn lock_timeout(db: &Db) -> i64 {
    db.transaction(async |tx| Ok(tx.first(LOCK_TIMEOUT).await?.unwrap())).await.unwrap()
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn our_lock_timeout_spends_no_count_and_lets_an_honest_wait_finish() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let (db, runs) = (cautious(f, Setup::rules("deadlock:1,0+0")).await, Runs::default());
        assert!((1..100).contains(&lock_timeout(&db).await));
        assert_eq!(db.first(LOCK_TIMEOUT).await.unwrap(), Some(0));

        let (mut rival, is_patient) = (f.rival().await, Notify::new());
        let wait = db.transaction(async |tx| {
            runs.is_first();
            if tx.first(LOCK_TIMEOUT).await? == Some(0) {
                is_patient.notify_one();
            }
            insert(tx).await?;
            tx.execute("update accounts set n = n + 1 where id = 2").await
        });
        let release = async {
            is_patient.notified().await;
            rival.run("rollback").await
        };
        tokio::join!(wait, release).0.unwrap();
        assert!(runs.count() > 2);
        assert_eq!((db.retries().len(), f.stored().await), (1, vec![1]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_run_that_was_waiting_before_the_deadlock_lets_go_of_its_locks() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let (db, runs, reran) = (f.db().await, Runs::default(), Notify::new());
        let mut rival = f.rival().await;
        let wait = db.transaction(async |tx| {
            if !runs.is_first() {
                reran.notify_one();
            }
            insert(tx).await?;
            tx.execute("update accounts set n = n + 1 where id = 2").await
        });
        let others = async {
            f.until_blocked().await;
            let victim = Runs::default();
            db.transaction(
                async |tx| if victim.is_first() { tx.script(DEADLOCK).await } else { Ok(0) },
            )
            .await
            .unwrap();
            reran.notified().await;
            rival.run("rollback").await
        };
        tokio::join!(wait, others).0.unwrap();
        assert_eq!((db.retries().len(), f.stored().await), (1, vec![1]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn our_lock_timeout_is_never_longer_than_the_users_nor_used_where_a_deadlock_is_not_rerun() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let own = Setup { session_sql: Some("set lock_timeout = 3".into()), ..Setup::default() };
        assert_eq!(lock_timeout(&cautious(f, own).await).await, 3);
        assert_eq!(lock_timeout(&cautious(f, Setup::rules("serialization:3")).await).await, 0);
    })
    .await;
}

#[tokio::test]
async fn equal_contention_keys_never_run_together() {
    run_case(Backend::of::<Sqlite>(), async |f| {
        let (db, held) = (f.db().await, [const { Cell::new(false) }; 3]);
        let call = async |number: usize| {
            // Both orders occur, which would deadlock if keys were taken as given.
            let keys = [number % 3, (number + 1 + number / 3 % 2) % 3];
            let options = TxOptions::default()
                .contention_key(keys[0])
                .contention_key(keys[1])
                .contention_key(keys[0]);
            db.transaction_with(options, async |tx| {
                assert!(keys.iter().all(|key| !held[*key].replace(true)));
                tx.execute("insert into t values (1)").await?;
                keys.iter().for_each(|key| held[*key].set(false));
                Ok(0)
            })
            .await
        };
        try_join_all((0..30).map(call)).await.unwrap();
        assert_eq!((f.stored().await.len(), db.retries().len()), (30, 0));
    })
    .await;
}
