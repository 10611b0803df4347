//! Idempotency keys, lookups and the ledger's upkeep, on every database.

use futures::future::try_join_all;
use tokio::sync::Notify;
use tower_db_retry::{Dialect, ErrorKind, IdempotencyKey, Isolation, Ledger, TxOptions};

use crate::harness::*;

async fn insert(tx: &mut Tx) -> Result<i64> {
    tx.execute("insert into t values (1)").await?;
    Ok(41)
}

pub async fn a_repeat_gets_the_stored_result(f: &Fixture) {
    let (db, after_restart) = (f.db_with(Setup::ledger()).await, f.db_with(Setup::ledger()).await);
    assert_eq!(db.idempotent("a", 5, insert).await.unwrap(), (41, false));
    assert_eq!(
        after_restart.idempotent("a", 5, async |_| unreachable!()).await.unwrap(),
        (41, true)
    );
    assert_eq!(not_applied(db.idempotent("a", 6, insert).await).kind(), ErrorKind::KeyReused);
    assert_eq!(f.stored().await, [1]);
}

pub async fn a_failed_body_stores_nothing(f: &Fixture) {
    let db = f.db_with(Setup::ledger()).await;
    not_applied(db.idempotent("a", 5, async |tx| insert(tx).await.and(Err(declined()))).await);
    let duplicate = not_applied(
        db.idempotent("a", 5, async |tx| tx.execute("insert into uniq values (1), (1)").await)
            .await,
    );
    assert_eq!(duplicate.kind(), ErrorKind::Database);
    assert_eq!(db.idempotent("a", 6, insert).await.unwrap(), (41, false));
    assert_eq!(f.stored().await, [1]);
}

pub async fn keys_are_exact_scoped_and_always_data(f: &Fixture) {
    let db = f.db_with(Setup::ledger()).await;
    let texts =
        ["key", "KEY", "key ", "k\u{e9}y", "key\0", "'); drop table t; --", "\\", &"x".repeat(255)];
    let scoped = [("key", "a"), ("key", "b"), ("ke", "ya")]
        .map(|(key, scope)| IdempotencyKey::new(key).scope(scope));
    for key in texts.into_iter().map(IdempotencyKey::new).chain(scoped) {
        assert!(!db.idempotent(key.clone(), 0, insert).await.unwrap().1);
        assert!(db.idempotent(key, 0, insert).await.unwrap().1);
    }
    for key in [String::new(), "x".repeat(256)] {
        assert_eq!(not_applied(db.idempotent(key, 0, insert).await).kind(), ErrorKind::InvalidKey);
    }
    assert_eq!(f.stored().await.len(), 11);
}

pub async fn concurrent_repeats_have_one_effect_at_every_level(f: &Fixture) {
    let dbs = [
        f.db_with(Setup::ledger()).await,
        f.db_with(Setup::ledger()).await,
        f.db_with(Setup::ledger()).await,
    ];
    for level in [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable] {
        let calls = dbs.iter().chain(&dbs).map(|db| {
            db.inner.once(
                TxOptions::default().isolation(level),
                format!("{level:?}").into(),
                0,
                &insert,
            )
        });
        let results = try_join_all(calls).await.unwrap();
        assert_eq!(
            results.iter().filter(|result| **result == (41, true)).count(),
            5,
            "{results:?}"
        );
    }
    assert_eq!(f.stored().await, [1, 1, 1]);
}

pub async fn a_repeat_that_waits_too_long_is_busy(f: &Fixture) {
    let setup = Setup { ledger: Some(Ledger::default().key_wait(millis(300))), ..Setup::default() };
    let (db, other_process) = (f.db_with(setup.clone()).await, f.db_with(setup).await);
    let (running, finish) = (Notify::new(), Notify::new());
    let first = db.idempotent("a", 0, async |tx| {
        running.notify_one();
        finish.notified().await;
        insert(tx).await
    });
    let repeats = async {
        running.notified().await;
        for db in [&db, &other_process] {
            assert_eq!(unknown(db.idempotent("a", 0, insert).await).kind(), ErrorKind::KeyBusy);
        }
        let cut_short =
            f.db_with(Setup { attempt_timeout: Some(millis(1000)), ..Setup::ledger() }).await;
        unknown(cut_short.idempotent("a", 0, insert).await);
        finish.notify_one();
    };
    assert_eq!(tokio::join!(first, repeats).0.unwrap(), (41, false));
    assert_eq!(f.stored().await, [1]);
}

pub async fn only_a_duplicate_that_the_lookup_confirms_is_a_success(f: &Fixture) {
    let db = f.db().await;
    let create = async |request: i64, account: i64| {
        let body = async |tx: &mut Tx| {
            tx.execute(&format!("insert into uniq values ({request})")).await?;
            tx.execute(&format!("insert into accounts values ({account}, 0)")).await?;
            insert(tx).await
        };
        let lookup =
            async |tx: &mut Tx| tx.first(&format!("select n from uniq where n = {request}")).await;
        db.transaction_with_lookup(TxOptions::default(), body, lookup).await
    };
    assert_eq!(create(7, 5).await.unwrap(), 41);
    assert_eq!(create(7, 5).await.unwrap(), 7);
    not_applied(create(8, 5).await);
    assert_eq!(f.stored().await, [1]);
}

/// Rows that expired long ago.
async fn fill_with_expired_rows(f: &Fixture) {
    let id = |n: u32| f.bytes(&format!("{n:08x}"));
    let rows: Vec<String> = (0..2100).map(|n| format!("({}, 1, 0)", id(n))).collect();
    // SQL Server takes at most 1,000 rows in one VALUES.
    for rows in rows.chunks(1000).map(|rows| rows.join(", ")) {
        f.run(&format!("insert into db_retry_ledger (id, format, expires_at) values {rows}")).await;
    }
}

const KEYS: &str = "select count(*) from db_retry_ledger where format = 1";

pub async fn prune_removes_only_what_has_expired(f: &Fixture) {
    // A `Db` that has committed would prune by itself, so none of those is kept.
    let fresh = async || f.db_with(Setup::ledger()).await;
    fresh().await.idempotent("old", 0, insert).await.unwrap();
    f.run("update db_retry_ledger set expires_at = expires_at - 86460 where format = 1").await;
    fresh().await.idempotent("new", 0, insert).await.unwrap();
    fill_with_expired_rows(f).await;

    let db = fresh().await;
    assert_eq!(db.inner.prune_ledger().await.unwrap(), 2101);
    assert_eq!(f.numbers(KEYS).await, [1]);
    assert!(db.idempotent("new", 0, insert).await.unwrap().1);
    assert!(!db.idempotent("old", 0, insert).await.unwrap().1);
}

pub async fn expired_rows_go_in_the_background(f: &Fixture) {
    let db = f.db_with(Setup::ledger()).await;
    fill_with_expired_rows(f).await;
    db.idempotent("new", 0, insert).await.unwrap();
    eventually("only the new key is left", async || {
        tokio::time::sleep(millis(100)).await;
        db.first(KEYS).await.unwrap() == Some(1)
    })
    .await;
    assert!(db.idempotent("new", 0, insert).await.unwrap().1);
}

pub async fn the_ledger_grows_with_connections_and_not_transactions(f: &Fixture) {
    let db = f.db_with(Setup { max_connections: Some(4), ..Setup::ledger() }).await;
    try_join_all((0..60).map(|_| db.transaction(insert))).await.unwrap();
    let rows = f.numbers("select count(*) from db_retry_ledger").await[0];
    assert!(rows <= 4, "{rows} rows");
    assert_eq!(f.stored().await.len(), 60);
}

/// See the README beside the fixtures.
pub async fn a_table_written_by_the_first_release_opens_whole(f: &Fixture) {
    f.run(match f.dialect {
        Dialect::Postgres => include_str!("../../fixtures/ledger-format-1/postgres.sql"),
        Dialect::MySql => include_str!("../../fixtures/ledger-format-1/mysql.sql"),
        Dialect::Sqlite => include_str!("../../fixtures/ledger-format-1/sqlite.sql"),
        // No such table was written on a real SQL Server.
        _ => return a_row_in_format_1_replays(f).await,
    })
    .await;
    let db = f.db_with(Setup::ledger()).await;
    let key = IdempotencyKey::new;
    for (key, result) in [
        (key("order-1").scope("user-1"), 101),
        (key("order-1").scope("user-2"), 102),
        (key("order-4").scope("POST").scope("/orders").scope("user-1"), 104),
    ] {
        assert_eq!(db.idempotent(key, 5, insert).await.unwrap(), (result, true));
    }
    // Its result is not a number.
    let error = unknown(db.idempotent("order-3", 7, insert).await);
    assert_eq!(error.kind(), ErrorKind::ResultUnreadable);
    db.transaction(insert).await.unwrap();
    assert_eq!(db.inner.prune_ledger().await.unwrap(), 0);
    assert_eq!((f.numbers(KEYS).await, f.stored().await), (vec![8], vec![1]));
}

pub async fn a_missing_ledger_is_named_and_can_be_created(f: &Fixture) {
    let named = Setup { ledger: Some(Ledger::default().table("my_keys")), ..Setup::default() };
    let db = f.backend.connect(&f.url, named).await.unwrap();
    assert!(db.idempotent("a", 0, insert).await.unwrap_err().to_string().contains("create_ledger"));
    try_join_all((0..4).map(|_| db.inner.create_ledger())).await.unwrap();
    db.idempotent("a", 0, insert).await.unwrap();
    assert_eq!(
        (f.numbers("select count(*) from my_keys where format = 1").await, f.stored().await),
        (vec![1], vec![1])
    );

    assert_eq!(
        not_applied(f.db().await.idempotent("a", 0, insert).await).kind(),
        ErrorKind::Config
    );
    for ledger in [
        Ledger::default().table("t; drop table t"),
        Ledger::default().table(""),
        Ledger::default().retention(millis(1)),
    ] {
        let refused =
            f.backend.connect(&f.url, Setup { ledger: Some(ledger), ..Setup::default() }).await;
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::Config);
    }
}

/// Users' ledgers outlive releases. This row is format 1, written out in full.
pub async fn a_row_in_format_1_replays(f: &Fixture) {
    let db = f.db_with(Setup::ledger()).await;
    let bytes = |hex: &str| f.bytes(hex);
    let (id, input, result) = (
        bytes("f1e4b881f219abd2993ab84d0e746cb1b13998df98350bafff0e1a099bbce269"),
        bytes("ef2d127de37b942baad06145e54b0c619a1f22327b2ebbcfbec78f5564afe39d"),
        bytes("3432"),
    );
    let columns = "id, format, expires_at, fingerprint, result";
    f.run(&format!(
        "insert into db_retry_ledger ({columns}) values ({id}, 1, 0, {input}, {result})"
    ))
    .await;
    let key = || IdempotencyKey::new("order-1").scope("tenant");
    assert_eq!(db.idempotent(key(), 5, insert).await.unwrap(), (42, true));

    f.run("update db_retry_ledger set format = 2").await;
    assert!(unknown(db.idempotent(key(), 5, insert).await).to_string().contains("newer release"));
    assert_eq!(f.stored().await, NO_ROWS);
}
