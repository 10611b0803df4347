//! The contention gate and contention keys, through `Db`. All the suite's transactions share one call site.

use std::cell::Cell;

use futures::future::{join_all, try_join_all};
use sqlx::{Postgres, Sqlite};
use tokio::sync::{Barrier, Notify};
use tower_db_retry::TxOptions;

use crate::harness::*;

/// A `Db` whose gate has closed to one at a time.
async fn contended(f: &Fixture) -> Db {
    contended_with(f, Setup::default()).await
}

async fn contended_with(f: &Fixture, setup: Setup) -> Db {
    let db = f.db_with(Setup { rules: "none", ..setup }).await;
    for _ in 0..100 {
        let conflict = "do $$ begin raise exception using errcode = '40001'; end $$";
        not_applied(db.transaction(async |tx| tx.script(conflict).await).await);
    }
    db
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn bodies_that_wait_for_one_another_all_get_in() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let (db, barrier, most_queued) = (contended(f).await, Barrier::new(6), Cell::new(0));
        let meet = async |tx: &mut Tx| {
            most_queued.set(most_queued.get().max(db.inner.stats().queued));
            barrier.wait().await;
            tx.execute("insert into t values (1)").await
        };
        try_join_all((0..6).map(|_| db.transaction(meet))).await.unwrap();
        assert!(most_queued.get() > 0, "the gate should have been closed");
        assert_eq!(f.stored().await.len(), 6);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn neither_a_slow_body_nor_cancelled_waiters_hold_the_rest() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let (db, started) = (contended(f).await, Notify::new());
        let insert = async |tx: &mut Tx| tx.execute("insert into t values (1)").await;
        let slow = db.transaction(async |_| {
            started.notify_one();
            std::future::pending().await
        });
        let others = async {
            started.notified().await;
            let mut cancelled = Box::pin(join_all((0..10).map(|_| db.transaction(insert))));
            assert!(futures::poll!(&mut cancelled).is_pending());
            assert_eq!(db.inner.stats().queued, 10);
            drop(cancelled);
            assert_eq!((db.inner.stats().queued, db.inner.stats().calls), (0, 1));
            try_join_all((0..50).map(|_| db.transaction(insert))).await.unwrap();
        };
        tokio::select! { _ = slow => unreachable!(), () = others => {} }
        assert_eq!(f.stored().await.len(), 50);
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

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn with_the_gate_off_conflicts_queue_nothing() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let db = contended_with(f, Setup { no_gate: true, ..Setup::default() }).await;
        let mut calls = Box::pin(join_all((0..10).map(|_| db.transaction(async |_| Ok(0)))));
        assert!(futures::poll!(&mut calls).is_pending());
        assert_eq!((db.inner.stats().queued, db.inner.stats().calls), (0, 10));
    })
    .await;
}
