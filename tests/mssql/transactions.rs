//! Transactions, savepoints and lost COMMITs.

use tower_db_retry::{Error, ErrorKind, MsSql, Tx, TxOptions};

use crate::server::Fault;
use crate::support::*;

async fn insert(tx: &mut Tx<MsSql>, n: i32) -> Result<i32, Error> {
    tx.execute("insert into t values (@P1)", &[&n]).await.map(|_| n)
}

async fn insert_two(tx: &mut Tx<MsSql>) -> Result<i32, Error> {
    Ok(insert(tx, 1).await? + insert(tx, 2).await?)
}

#[tokio::test]
async fn a_conflict_reruns_the_whole_body() {
    for (at, code) in
        [("insert into t values (2)", 1205), ("insert into t values (2)", 1222), ("commit", 41305)]
    {
        let (server, db) = start("").await;
        server.fail(at, 1, Fault::Error(code));
        assert_eq!(db.transaction(insert_two).await.unwrap(), 3);
        assert_eq!((server.received("insert"), server.stored()), (4, vec![1, 2]), "{code}");
    }
}

#[tokio::test]
async fn a_body_that_borrows_its_values_can_be_spawned() {
    let (server, db) = start("").await;
    let task = tokio::spawn(async move {
        let text = String::from("5");
        db.query("select n from t", &[&text]).await?;
        db.transaction(async |tx| {
            tx.execute("insert into t values (@P1)", &[&text]).await?;
            let rows = tx.query("select n from t", &[]).await?;
            Ok::<_, Error>(rows[0].try_get::<&str, _>(0)? == Some(&text))
        })
        .await
    });
    assert!(task.await.unwrap().unwrap());
    assert_eq!(server.stored(), [5]);
}

/// The server is back in autocommit after a deadlock, so anything more would be stored alone.
#[tokio::test]
async fn nothing_is_sent_after_a_swallowed_deadlock() {
    let (server, db) = start("retryExec={1205:0}").await;
    server.fail("insert into t values (2)", 1, Fault::Error(1205));
    let result = db.transaction(async |tx| {
        insert_two(tx).await.ok();
        insert(tx, 3).await.or(Ok(0))
    });
    assert_eq!(number(&not_applied(result.await)), Some(1205));
    assert_eq!((server.received("insert"), server.received("commit")), (2, 0));
    assert_eq!(server.stored(), NO_ROWS);
}

#[tokio::test]
async fn a_savepoint_undoes_only_its_own_work() {
    let (server, db) = start("").await;
    server.fail("insert into t values (5)", 1, Fault::Error(2627));
    db.transaction(async |tx| {
        insert(tx, 1).await?;
        tx.savepoint(async |tx| insert(tx, 2).await).await?;
        let failed = tx.savepoint(async |tx| {
            insert(tx, 3).await?;
            tx.savepoint(async |tx| insert(tx, 4).await).await?;
            insert(tx, 5).await
        });
        assert_eq!(number(&failed.await.unwrap_err()), Some(2627));
        insert(tx, 6).await
    })
    .await
    .unwrap();
    assert_eq!(server.stored(), [1, 2, 6]);
}

#[tokio::test]
async fn a_savepoint_cannot_swallow_an_error_that_ended_the_transaction() {
    let body = async |tx: &mut Tx<MsSql>| {
        insert(tx, 1).await?;
        tx.savepoint(async |tx| insert(tx, 2).await).await.ok();
        insert(tx, 3).await
    };
    let (server, db) = start("").await;
    server.fail("insert into t values (2)", 1, Fault::Abort(245));
    assert_eq!(number(&not_applied(db.transaction(body).await)), Some(245));
    assert_eq!(server.stored(), NO_ROWS);

    server.fail("insert into t values (2)", 1, Fault::Error(1205));
    db.transaction(body).await.unwrap();
    assert_eq!(server.stored(), [1, 2, 3]);
}

#[tokio::test]
async fn a_batch_that_fails_half_way_rolls_back_and_reruns() {
    let (server, db) = start("").await;
    server.fail("update", 1, Fault::Error(1222));
    let batch = "update t set n = 0; insert into t values (1)";
    db.transaction(async |tx| tx.batch(batch).await).await.unwrap();
    assert_eq!((server.received("insert"), server.stored()), (2, vec![1]));
}

#[tokio::test]
async fn a_procedure_that_commits_leaves_the_outcome_unknown() {
    let (server, db) = start("").await;
    let result = db.transaction(async |tx| {
        insert(tx, 1).await?;
        tx.batch("exec commits_and_begins").await?;
        insert(tx, 2).await
    });
    unknown(result.await);
    assert_eq!(server.stored(), [1]);
}

#[tokio::test]
async fn the_isolation_level_does_not_reach_the_next_borrower() {
    let (server, db) = start("").await;
    server.fail("insert", 1, Fault::Error(1205));
    db.transaction_with(TxOptions::serializable(), insert_two).await.unwrap();
    let level = "select transaction_isolation_level from sys.dm_exec_sessions";
    assert_eq!(texts(&db.query(level, &[]).await.unwrap()), ["2"]);
    assert_eq!(server.received("set transaction isolation level serializable"), 2);
    assert_eq!(server.logins(), 1);
}

#[tokio::test]
async fn an_error_that_follows_a_commit_in_its_batch_causes_no_rerun() {
    let (server, db) = start("retryExec={701:3}").await;
    server.fail("set transaction isolation level read committed", 1, Fault::Error(701));
    unknown(db.transaction_with(TxOptions::serializable(), insert_two).await);
    assert_eq!(server.stored(), [1, 2]);
}

#[tokio::test]
async fn with_no_ledger_a_lost_commit_is_unknown() {
    for (fault, stored) in [
        (Fault::CutAfter, vec![1, 2]),
        (Fault::Fatal(1222), vec![1, 2]),
        (Fault::CutBefore, vec![]),
    ] {
        let (server, db) = start("").await;
        server.fail("commit", 1, fault);
        assert_eq!(unknown(db.transaction(insert_two).await).kind(), ErrorKind::CommitUnknown);
        assert_eq!((server.received("commit"), server.stored()), (1, stored));
    }
}

#[tokio::test]
async fn the_ledger_settles_a_lost_commit() {
    for (fault, commits) in [(Fault::CutAfter, 1), (Fault::Silence, 1), (Fault::CutBefore, 2)] {
        let (server, db) = with_ledger().await;
        server.fail("commit", 1, fault);
        assert_eq!(db.transaction(insert_two).await.unwrap(), 3);
        assert_eq!((server.received("commit"), server.stored()), (commits, vec![1, 2]));
    }
}

#[tokio::test]
async fn a_body_does_not_run_when_its_begin_failed_and_the_batch_went_on() {
    let (server, db) = with_ledger().await;
    server.fail("begin transaction", 1, Fault::Error(701));
    not_applied(db.transaction(insert_two).await);
    assert_eq!(server.received("insert into t"), 0);
}

#[tokio::test]
async fn an_idempotent_call_survives_a_lost_reply_and_replays() {
    let (server, db) = with_ledger().await;
    server.fail("commit", 1, Fault::CutAfter);
    for is_repeat in [false, true] {
        let result = db.idempotent("order-1", &0, insert_two).await.unwrap();
        assert_eq!((result.value, result.replayed), (3, is_repeat));
    }
    assert_eq!(server.stored(), [1, 2]);
}
