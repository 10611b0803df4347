//! Replies that hold no error and yet are no success.

use tower_db_retry::{Error, ErrorKind, MsSql, Reason, Tx, TxOptions};

use crate::server::Fault;
use crate::server::wire::{DONE_ERROR, DONE_MORE, DONE_SRVERROR};
use crate::support::*;

const INSERT: &str = "insert into t values (1)";
const NOT_HARDENED: &str = "Remote harden of transaction 'user_transaction' \
    (ID 0x00000000001ab3c4 0000:0012ab34) started at Jan  2 2027  2:16PM in database 'shop' \
    at LSN (42:504:3) failed.";
/// Not Microsoft's wording: only the values are the same in every language.
const TRANSLATED: &str =
    "Fehler bei 'INSERT' (ID 0x00000000001ab3c4 0000:0012ab34), LSN (42:504:3).";

/// Each fault, the reason to give for it, and whether the statement took effect.
const FAULTS: [(Fault, Reason, bool); 11] = [
    (Fault::KilledBefore(DONE_ERROR), Reason::Connection, false),
    (Fault::KilledBefore(DONE_SRVERROR), Reason::Connection, false),
    (Fault::KilledAfter(DONE_ERROR), Reason::Connection, true),
    (Fault::KilledAfter(DONE_ERROR | DONE_SRVERROR), Reason::Connection, true),
    (Fault::KilledAfter(DONE_MORE), Reason::Connection, true),
    (Fault::ErrorThenKilled(1222, DONE_SRVERROR), Reason::Connection, false),
    (Fault::LostWithWarning(3303, NOT_HARDENED), Reason::Failover, false),
    (Fault::LostWithWarning(3303, TRANSLATED), Reason::Failover, false),
    (Fault::Info(3303, NOT_HARDENED), Reason::Failover, true),
    // Under trace flag 3923 the warning is an error.
    (Fault::LateError(3303), Reason::Failover, true),
    (Fault::Fatal(3303), Reason::Failover, true),
];

async fn insert(tx: &mut Tx<MsSql>) -> Result<(), Error> {
    tx.execute(INSERT, &[]).await.map(drop)
}

#[tokio::test]
async fn a_write_is_unknown_and_its_connection_is_closed() {
    for (fault, reason, applied) in FAULTS {
        for method in ["execute", "query", "batch"] {
            let (server, db) = start("").await;
            server.fail("insert", 1, fault);
            let error = unknown(match method {
                "execute" => db.execute(INSERT, &[]).await.map(drop),
                "query" => db.query(INSERT, &[]).await.map(drop),
                _ => db.batch(INSERT).await.map(drop),
            });
            assert_eq!(error.failure().reason, reason, "{fault:?}");
            assert_eq!((server.received("insert"), server.stored().len()), (1, applied.into()));
            db.execute(INSERT, &[]).await.unwrap();
            assert_eq!(server.logins(), 2, "{fault:?}");
        }
    }
}

#[tokio::test]
async fn a_commit_is_unknown() {
    for (fault, _, applied) in FAULTS {
        // With a level, another statement follows COMMIT in its batch.
        for options in [TxOptions::default(), TxOptions::serializable()] {
            let (server, db) = start("").await;
            server.fail("commit", 1, fault);
            let error = unknown(db.transaction_with(options, insert).await);
            assert_eq!(error.kind(), ErrorKind::CommitUnknown, "{fault:?}");
            assert_eq!((server.received("commit"), server.stored().len()), (1, applied.into()));
        }
    }
}

#[tokio::test]
async fn the_ledger_settles_the_commit() {
    for (fault, ..) in FAULTS {
        let (server, db) = with_ledger().await;
        server.fail("commit", 1, fault);
        db.transaction(insert).await.unwrap();
        assert_eq!(server.stored(), [1], "{fault:?}");
    }
}

#[tokio::test]
async fn a_body_that_is_killed_runs_again() {
    let (server, db) = start("").await;
    server.fail("insert", 1, Fault::KilledBefore(DONE_ERROR));
    db.transaction(insert).await.unwrap();
    assert_eq!((server.received("insert"), server.stored()), (2, vec![1]));
}

#[tokio::test]
async fn half_a_result_is_read_again() {
    for fault in [DONE_ERROR, DONE_SRVERROR, DONE_MORE]
        .map(Fault::KilledAfter)
        .into_iter()
        .chain([Fault::NoDone])
    {
        let (server, db) = start("").await;
        db.execute(INSERT, &[]).await.unwrap();
        server.fail("select n", 1, fault);
        let rows = db.query("select n from t", &[]).await.unwrap();
        assert_eq!((texts(&rows), server.logins()), (vec!["1"], 2), "{fault:?}");
    }
}

#[tokio::test]
async fn other_messages_are_no_failure() {
    for text in [
        "Null value is eliminated by an aggregate or other SET operation.",
        "Done with status BitFlags<DoneStatus>(0b10, Error)",
        "Copied up to LSN 0x0000002a000001f80003",
    ] {
        let (server, db) = start("").await;
        server.fail("insert", 1, Fault::Info(0, text));
        db.execute(INSERT, &[]).await.unwrap();
    }
}

/// Also fails if a new tiberius words its events otherwise, which would cost a round trip each.
#[tokio::test]
async fn the_proof_adds_nothing_to_what_is_sent_or_returned() {
    let (server, db) = start("").await;
    let before = server.received("");
    assert_eq!(db.execute("insert into t values (1)", &[]).await.unwrap().rows_affected(), [1]);
    assert_eq!(texts(&db.query("select n from t", &[]).await.unwrap()), ["1"]);
    assert!(db.batch("update t set n = 1 -- all").await.unwrap().is_empty());
    assert_eq!(server.received(""), before + 3);
}

#[tokio::test]
async fn a_fault_is_charged_to_its_own_call() {
    let (server, db) = start("").await;
    server.fail("insert into t values (3)", 1, Fault::Info(3303, NOT_HARDENED));
    let db = &db;
    let calls =
        (0..8).map(|n| async move { db.execute("insert into t values (@P1)", &[&n]).await });
    let results = futures::future::join_all(calls).await;
    assert!(results.iter().map(Result::is_err).eq((0..8).map(|n| n == 3)));
}
