//! The ledger's slots, and the fence that settles a COMMIT which is still on its way.

use std::time::Duration;

use tokio::task::JoinHandle;
use tower_db_retry::{Error, ErrorKind, MsSql, MsSqlDb, Tx};

use crate::server::Fault;
use crate::support::*;

async fn insert(tx: &mut Tx<MsSql>) -> Result<u64, Error> {
    Ok(tx.execute("insert into t values (1)", &[]).await?.total())
}

fn spawn_insert(db: &MsSqlDb) -> JoinHandle<Result<u64, Error>> {
    let db = db.clone();
    tokio::spawn(async move { db.transaction(insert).await })
}

#[tokio::test]
async fn one_slot_serves_one_transaction_after_another() {
    let (server, db) = with_ledger().await;
    for _ in 0..3 {
        db.transaction(insert).await.unwrap();
    }
    assert_eq!((server.slots(), server.stored()), (vec![(Some(3), false)], vec![1; 3]));
    assert_eq!((server.received("insert into db_retry_ledger"), server.logins()), (1, 1));
}

#[tokio::test]
async fn the_fence_waits_for_a_late_commit_and_the_body_runs_once() {
    // A new slot is inserted, and a used one is updated.
    for earlier in [0, 1] {
        let (server, db) = with_ledger().await;
        for _ in 0..earlier {
            db.transaction(insert).await.unwrap();
        }
        let (commit, call) = (server.delay_commit(), spawn_insert(&db));
        server.blocked().await;
        assert_eq!((call.is_finished(), server.stored().len()), (false, earlier));
        commit.send(()).unwrap();
        call.await.unwrap().unwrap();
        let total = earlier + 1;
        assert_eq!((server.received("insert into t"), server.stored().len()), (total, total));
        assert_eq!(server.slots(), [(Some(total as u64), true)]);
    }
}

#[tokio::test]
async fn a_commit_that_never_arrives_is_fenced_and_the_rerun_takes_another_slot() {
    for earlier in [None, Some(1)] {
        let (server, db) = with_ledger().await;
        if earlier.is_some() {
            db.transaction(async |tx| tx.batch("delete from t").await).await.unwrap();
        }
        let (commit, call) = (server.delay_commit(), spawn_insert(&db));
        server.blocked().await;
        assert_eq!(server.received("insert into t"), 1);
        drop(commit);
        call.await.unwrap().unwrap();
        assert_eq!((server.received("insert into t"), server.stored()), (2, vec![1]));
        assert_eq!(server.slots(), [(earlier, true), (Some(1), false)]);
    }
}

#[tokio::test]
async fn a_commit_that_outlasts_the_check_is_unknown_and_is_not_rerun() {
    let (server, db) = with_ledger().await;
    let (commit, call) = (server.delay_commit(), spawn_insert(&db));
    server.blocked().await;
    skip(Duration::from_secs(600));
    assert_eq!(unknown(call.await.unwrap()).kind(), ErrorKind::CommitUnknown);
    commit.send(()).unwrap();
    server.unlocked().await;
    assert_eq!((server.received("insert into t"), server.stored()), (1, vec![1]));
}

#[tokio::test]
async fn a_fence_that_fails_is_sent_again() {
    const FENCE: &str = "update db_retry_ledger set fingerprint";
    for (at_fence, at_commit) in [
        (Fault::Error(1222), Fault::CutAfter),
        (Fault::Error(1222), Fault::CutBefore),
        (Fault::Error(1205), Fault::CutBefore),
        (Fault::CutAfter, Fault::CutAfter),
        (Fault::CutBefore, Fault::CutBefore),
    ] {
        let (server, db) = with_ledger().await;
        server.fail("commit", 1, at_commit);
        server.fail(FENCE, 1, at_fence);
        db.transaction(insert).await.unwrap();
        assert_eq!((server.received(FENCE), server.stored()), (2, vec![1]), "{at_fence:?}");
    }
}

#[tokio::test]
async fn work_is_not_committed_without_its_result() {
    const STORE: &str = "update db_retry_ledger set result";
    let (server, db) = with_ledger().await;
    server.fail(STORE, 1, Fault::Error(1222));
    db.idempotent("first", &0, insert).await.unwrap();
    assert_eq!((server.received("commit"), server.stored()), (1, vec![1]));

    // The filegroup is full.
    server.fail(STORE, 100, Fault::Error(1105));
    assert_eq!(number(&not_applied(db.idempotent("second", &0, insert).await)), Some(1105));
    assert_eq!((server.received("commit"), server.stored()), (1, vec![1]));
}

#[tokio::test]
async fn a_key_is_not_claimed_when_its_begin_failed_and_the_batch_went_on() {
    let (server, db) = with_ledger().await;
    server.fail("begin transaction", 1, Fault::Error(701));
    // The key was not read, so an earlier call may have done the work.
    unknown(db.idempotent("order-1", &0, insert).await);
    assert!(!db.idempotent("order-1", &0, insert).await.unwrap().replayed);
    assert_eq!(server.stored(), [1]);
}
