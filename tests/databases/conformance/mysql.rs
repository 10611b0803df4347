//! What only MySQL and MariaDB do.

use tower_db_retry::testing::{Fault, Trigger};
use tower_db_retry::{ErrorKind, Stop};

use crate::harness::*;

pub async fn a_snapshot_conflict_reruns_by_its_number(f: &Fixture) {
    let is_mariadb = f.run("select version()").await[0].contains("MariaDB");
    let session_sql = is_mariadb.then(|| "set innodb_snapshot_isolation = on".into());
    let (db, runs) =
        (f.db_with(Setup { session_sql, ..Setup::rules("1020:1") }).await, Runs::default());
    db.transaction(async |tx| {
        tx.all("select n from accounts where id = 1").await?;
        if runs.is_first() {
            f.run("update accounts set n = n + 10 where id = 1").await;
        }
        tx.execute("update accounts set n = n + 1 where id = 1").await
    })
    .await
    .unwrap();
    // MySQL has no such check, and updates the newest row.
    assert_eq!(runs.count(), if is_mariadb { 2 } else { 1 });
    assert_eq!(f.numbers("select n from accounts where id = 1").await, [11]);
}

pub async fn a_statement_that_commits_implicitly_is_refused_in_a_body(f: &Fixture) {
    let db = f.db().await;
    for sql in [
        "create table extra (n int)",
        "lock tables t write",
        "/*! drop table ballast */",
        "set autocommit = 1",
    ] {
        let result = db.transaction(async |tx| {
            tx.execute("insert into t values (1)").await.and(tx.script(sql).await)
        });
        assert_eq!(not_applied(result.await).kind(), ErrorKind::Misuse, "{sql}");
    }
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn a_procedure_that_commits_in_a_body_is_in_doubt(f: &Fixture) {
    f.run("create procedure sneaky() begin commit; start transaction; end").await;
    let db = f.db().await;
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        tx.script("call sneaky()").await.ok();
        tx.execute("insert into t values (2)").await
    });
    assert_eq!((unknown(result.await).attempts(), f.stored().await), (1, vec![1]));
}

pub async fn a_procedure_that_commits_and_then_deadlocks_is_not_rerun(f: &Fixture) {
    f.run("create procedure risky() update accounts set n = n + 1 where id = 2").await;
    let db = f.db().await;
    // From outside, this looks the same as a procedure that committed first.
    let result = db.transaction(async |tx| {
        f.as_deadlock_victim(tx, async |tx| tx.script("call risky()").await).await
    });
    let error = unknown(result.await);
    assert_eq!((code(&error), error.stop()), ("1213".to_owned(), Some(Stop::MayBeApplied)));
}

pub async fn a_procedure_that_dirties_the_session_costs_its_connection(f: &Fixture) {
    f.run("create procedure opens() start transaction").await;
    f.run("create procedure by_hand() set autocommit = 0").await;
    f.run("create procedure harmless() insert into t values (0)").await;
    let db = f.db_with(Setup::one_connection()).await;
    db.script("call harmless()").await.unwrap();
    for call in ["call opens()", "call by_hand()"] {
        assert_eq!(unknown(db.script(call).await).kind(), ErrorKind::Misuse);
        db.execute("insert into t values (1)").await.unwrap();
    }
    assert_eq!(f.stored().await, [0, 1, 1]);
}

pub async fn a_write_to_a_table_without_transactions_is_not_repeated(f: &Fixture) {
    f.run("create table plain (n bigint) engine = MyISAM").await;
    // InnoDB spares a deadlocked transaction that wrote to such a table, unless both did.
    f.run("create table echo (n bigint) engine = MyISAM").await;
    f.run("create trigger echoes after insert on ballast for each row insert into echo values (0)")
        .await;
    let db = f.db_with(Setup { max_connections: Some(1), ..f.impatient() }).await;
    let insert = "insert into plain values (1)";
    unknown(db.transaction(async |tx| tx.execute(insert).await.and(Err(declined()))).await);
    unknown(
        db.transaction(async |tx| {
            tx.savepoint(async |tx| tx.execute(insert).await.and(Err(declined()))).await.or(Ok(0))
        })
        .await,
    );
    let deadlocked =
        db.transaction(async |tx| tx.execute(insert).await.and(f.lose_deadlock(tx).await));
    assert_eq!(unknown(deadlocked.await).attempts(), 1);
    assert_eq!(f.numbers("select count(*) from plain").await, [3]);

    let mut rival = f.rival().await;
    let copy = "insert into plain select id from accounts order by id for update";
    assert_eq!(unknown(db.execute(copy).await).attempts(), 1);
    rival.run("rollback").await;
    assert_eq!(f.numbers("select count(*) from plain").await, [4]);
    not_applied(
        db.transaction(async |tx| {
            tx.execute("insert into t values (1)").await.and(Err(declined()))
        })
        .await,
    );
}

pub async fn no_completion_type_loses_a_write_or_a_connection(f: &Fixture) {
    for completion in ["chain", "release"] {
        let session_sql = Some(format!("set completion_type = '{completion}'"));
        let db = f.db_with(Setup { session_sql, ..Setup::one_connection() }).await;
        let session = db.first("select cast(connection_id() as signed)").await.unwrap();
        db.transaction(async |tx| tx.execute("insert into t values (1)").await).await.unwrap();
        db.execute("insert into t values (2)").await.unwrap();
        db.transaction(async |_| Err(declined())).await.unwrap_err();
        assert_eq!(db.first("select cast(connection_id() as signed)").await.unwrap(), session);
    }
    assert_eq!(f.stored().await, [1, 1, 2, 2]);
}

pub async fn a_lookup_does_not_mistake_half_a_transaction_for_the_whole(f: &Fixture) {
    f.run("create procedure half() begin commit; insert into uniq values (1); end").await;
    let body = async |tx: &mut Tx| {
        tx.execute("insert into uniq values (1)").await?;
        tx.script("call half()").await?;
        tx.execute("insert into t values (1)").await
    };
    let lookup = async |tx: &mut Tx| tx.first("select n from uniq").await;
    unknown(
        f.db()
            .await
            .transaction_with_lookup(tower_db_retry::TxOptions::default(), body, lookup)
            .await,
    );
    assert_eq!((f.numbers("select n from uniq").await, f.stored().await), (vec![1], vec![]));
}

/// After an error, `Db` asks MySQL whether rows stayed in a table without transactions.
pub async fn a_failure_whose_warnings_are_not_heard_is_in_doubt(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::rules("1062,connection:3,0+0")).await;
    let (duplicate, warnings) =
        ("insert into uniq values (1), (1)", || Trigger::sql("show warnings"));
    proxy.inject(warnings(), Fault::LoseReply);
    assert_eq!(unknown(db.execute(duplicate).await).attempts(), 1);

    let stall = proxy.inject(warnings(), Fault::Stall);
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        tokio::select! { _ = tx.execute(duplicate) => unreachable!(), () = stall.fired() => Ok(0) }
    });
    assert_eq!((unknown(result.await).attempts(), f.stored().await), (1, vec![]));
}

pub async fn rows_that_a_table_without_transactions_keeps_are_not_called_undone(f: &Fixture) {
    for engine in ["MyISAM", "MEMORY"] {
        f.run(&format!("drop table if exists plain; create table plain (n bigint primary key) engine = {engine}")).await;
        let (db, proxy) = f.proxied(Setup::default()).await;
        unknown(db.execute("insert into plain values (1), (2), (2)").await);
        not_applied(db.execute("insert into uniq values (1), (2), (2)").await);

        proxy.inject(Trigger::sql("insert into t"), Fault::CutBefore);
        let cut = db.transaction(async |tx| {
            tx.execute("update plain set n = n + 10").await?;
            tx.execute("insert into t values (1)").await
        });
        assert_eq!(unknown(cut.await).attempts(), 1);
        assert_eq!(f.numbers("select n from plain order by n").await, [11, 12]);
    }
}

pub async fn a_call_dropped_after_a_failed_batch_leaves_no_transaction(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    let delayed = proxy.inject(Trigger::sql("show warnings"), Fault::DelayReply(millis(5)));
    tokio::select! {
        _ = db.script("begin; insert into t values (1); insert into uniq values (1), (1); commit") => unreachable!(),
        () = delayed.fired() => {}
    }
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!(f.stored().await, [2]);
}

pub async fn a_statement_over_max_allowed_packet_stops_after_a_few_runs(f: &Fixture) {
    let limit = f.numbers("select @@max_allowed_packet").await[0] as usize;
    let (db, runs) = (f.db().await, Runs::default());
    let sql = format!("insert into t values (length('{}'))", "x".repeat(limit + 1024));
    let body = async |tx: &mut Tx| {
        runs.is_first();
        tx.execute(&sql).await
    };
    let error = not_applied(db.transaction(body).await);
    assert!(runs.count() <= 3 && full_text(&error).contains("max_allowed_packet"), "{error}");
    assert_eq!(f.stored().await, NO_ROWS);
}
