//! What holds on every database, in SQL that they all take.

use futures::FutureExt;
use futures::future::join_all;
use tower_db_retry::{ErrorKind, Stop, TransactionScope, TxOptions};

use crate::harness::*;

pub async fn statements_and_transactions_store_their_rows(f: &Fixture) {
    let db = f.db().await;
    db.execute("insert into t values (1)").await.unwrap();
    let seen = db.transaction(async |tx| {
        tx.execute("insert into t values (2)").await?;
        Ok(tx.all("select n from t").await?.iter().sum())
    });
    assert_eq!(seen.await.unwrap(), 3);
    assert_eq!(db.all("select n from t order by n").await.unwrap(), [1, 2]);
    assert_eq!(db.first("select n from t order by n").await.unwrap(), Some(1));
    assert_eq!(db.first("select n from t where n = 9").await.unwrap(), None);
    assert_eq!(f.stored().await, [1, 2]);
}

pub async fn a_bodys_own_error_rolls_back_and_comes_back(f: &Fixture) {
    let (db, runs) = (f.db_with(Setup::one_connection()).await, Runs::default());
    let result = db.transaction(async |tx| {
        runs.is_first();
        tx.execute("insert into t values (1)").await?;
        Err(declined())
    });
    assert!(full_text(&not_applied(result.await)).contains("the application says no"));
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!((runs.count(), f.stored().await), (1, vec![2]));
}

pub async fn a_unique_violation_runs_once(f: &Fixture) {
    let db = f.db().await;
    db.execute("insert into uniq values (1)").await.unwrap();
    let alone = not_applied(db.execute("insert into uniq values (1)").await);
    let inside = not_applied(
        db.transaction(async |tx| tx.execute("insert into uniq values (1)").await).await,
    );
    for error in [alone, inside] {
        assert_eq!((error.attempts(), error.stop()), (1, Some(Stop::NoRule)));
    }
}

pub async fn a_swallowed_error_commits_nothing(f: &Fixture) {
    let db = f.db().await;
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        let first = code(&tx.execute("insert into uniq values (1), (1)").await.unwrap_err());
        let later = tx.execute("insert into t values (2)").await.unwrap_err();
        assert_eq!(code(&later), first);
        Ok(0)
    });
    let error = not_applied(result.await);
    assert!(
        full_text(&error).to_lowercase().contains("uniq") || full_text(&error).contains("PRIMARY"),
        "{error}"
    );
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn a_statement_dropped_half_way_commits_nothing(f: &Fixture) {
    let (db, finished) = (f.db_with(Setup::one_connection()).await, std::cell::Cell::new(false));
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        let slow = "update t set n = (select count(*) from accounts a, accounts b, accounts c, accounts d, \
                    accounts e, accounts f, accounts g, accounts h, accounts i, accounts j)";
        finished.set(tx.execute(slow).now_or_never().is_some());
        Ok(0)
    });
    let result = result.await;
    assert!(!finished.get(), "the statement should outlast one poll");
    assert_eq!(not_applied(result).kind(), ErrorKind::Misuse);
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!(f.stored().await, [2]);
}

pub async fn a_savepoint_recovers_from_an_ordinary_error(f: &Fixture) {
    let db = f.db().await;
    db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        let failed = tx.savepoint(async |tx| {
            tx.execute("insert into t values (2)").await?;
            tx.savepoint(async |tx| tx.execute("insert into t values (3)").await).await?;
            tx.execute("insert into uniq values (1), (1)").await
        });
        failed.await.unwrap_err();
        let swallowed = tx.savepoint(async |tx| {
            tx.execute("insert into t values (4)").await?;
            Ok(tx.execute("insert into uniq values (1), (1)").await.unwrap_or(0))
        });
        swallowed.await.unwrap_err();
        tx.savepoint(async |tx| tx.execute("insert into t values (5)").await.and(Err(declined())))
            .await
            .unwrap_err();
        tx.savepoint(async |tx| tx.execute("insert into t values (6)").await).await
    })
    .await
    .unwrap();
    assert_eq!(f.stored().await, [1, 6]);
}

pub async fn a_savepoint_dropped_half_way_commits_nothing(f: &Fixture) {
    let (db, inserted) = (f.db().await, tokio::sync::Notify::new());
    let result = db.transaction(async |tx| {
        let half = tx.savepoint(async |tx| {
            tx.execute("insert into t values (1)").await?;
            inserted.notify_one();
            std::future::pending().await
        });
        tokio::select! { _ = half => {}, () = inserted.notified() => {} }
        tx.execute("insert into t values (2)").await
    });
    assert_eq!(not_applied(result.await).kind(), ErrorKind::Misuse);
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn transaction_control_on_the_db_is_refused(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let begin = if f.dialect == tower_db_retry::Dialect::MySql {
        "start transaction"
    } else {
        "begin transaction"
    };
    for sql in [begin, &format!("insert into t values (9); {begin}"), "commit", "rollback"] {
        let error = not_applied(db.script(sql).await);
        assert!(
            error.kind() == ErrorKind::Misuse && error.to_string().contains("Db::transaction"),
            "{error}"
        );
    }
    db.execute("insert into t values (1)").await.unwrap();
    assert_eq!(f.stored().await, [1]);
}

pub async fn transaction_control_in_a_body_is_refused(f: &Fixture) {
    let db = f.db().await;
    for sql in ["commit", "rollback", "select 1; commit"] {
        let result = db.transaction(async |tx| {
            tx.execute("insert into t values (1)").await?;
            tx.script(sql).await.ok();
            Ok(0)
        });
        assert_eq!(not_applied(result.await).kind(), ErrorKind::Misuse, "{sql}");
    }
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn a_batch_in_a_body_commits_with_it(f: &Fixture) {
    let db = f.db().await;
    let batch = "insert into t values (1); insert into t values (2)";
    not_applied(db.transaction(async |tx| tx.script(batch).await.and(Err(declined()))).await);
    not_applied(
        db.transaction(async |tx| {
            tx.script(&format!("{batch}; insert into uniq values (1), (1)")).await
        })
        .await,
    );
    db.transaction(async |tx| tx.script(batch).await).await.unwrap();
    assert_eq!(f.stored().await, [1, 2]);
}

pub async fn a_failed_batch_leaves_no_transaction_for_the_next_borrower(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let begin = if f.dialect == tower_db_retry::Dialect::MySql {
        "start transaction"
    } else {
        "begin transaction"
    };
    unknown(db.script(&format!("{begin}; insert into uniq values (1), (1); commit")).await);
    db.execute("insert into t values (1)").await.unwrap();
    assert_eq!(f.stored().await, [1]);
}

pub async fn the_same_db_is_refused_inside_its_body(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        let statement = db.execute("insert into t values (2)").await.unwrap_err();
        let nested = db.transaction(async |_| Ok(0)).await.unwrap_err();
        assert!(statement.to_string().contains("`tx`") && nested.kind() == ErrorKind::Misuse);
        Ok(0)
    });
    assert_eq!(not_applied(result.await).kind(), ErrorKind::Misuse);
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn a_read_only_transaction_rejects_writes_at_once(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let read_only = || TxOptions::default().read_only();
    let error = not_applied(
        db.transaction_with(read_only(), async |tx| tx.execute("insert into t values (1)").await)
            .await,
    );
    assert_eq!(error.attempts(), 1);
    let accounts = db.transaction_with(read_only(), async |tx| {
        Ok(tx.all("select id from accounts").await?.len() as i64)
    });
    assert_eq!(accounts.await.unwrap(), 4);
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!(f.stored().await, [2]);
}

pub async fn a_dropped_transaction_leaves_nothing_behind(f: &Fixture) {
    let (db, inserted) = (f.db_with(Setup::one_connection()).await, tokio::sync::Notify::new());
    for options in [TxOptions::default().read_only(), TxOptions::default()] {
        let half = db.transaction_with(options, async |tx| {
            tx.execute("insert into t values (1)").await.ok();
            inserted.notify_one();
            std::future::pending().await
        });
        tokio::select! { _ = half => unreachable!(), () = inserted.notified() => {} }
    }
    db.execute("insert into t values (2)").await.unwrap();
    assert_eq!((f.stored().await, db.inner.stats().calls), (vec![2], 0));
}

pub async fn a_written_rule_fires_on_any_server_error(f: &Fixture) {
    let db = f.db_with(Setup::rules("23505,1062,19,2627:2,0+0:insert")).await;
    let error = not_applied(db.execute("insert into uniq values (1), (1)").await);
    assert_eq!(
        (error.attempts(), error.failures().len(), error.stop()),
        (3, 3, Some(Stop::RetriesUsedUp))
    );
    assert!(
        error.to_string().ends_with("not applied; stopped after 3 attempts: retries used up"),
        "{error}"
    );

    let result = db.transaction(async |tx| {
        tx.execute("insert into uniq values (1), (2)").await?;
        tx.execute("update uniq set n = 3").await
    });
    assert_eq!(
        not_applied(result.await).stop(),
        Some(Stop::NoRule),
        "the filter looks at the statement that failed"
    );
    let in_scope = TransactionScope::run(db.execute("insert into uniq values (1), (1)")).await;
    assert_eq!(not_applied(in_scope).stop(), Some(Stop::OpenTransaction));
}

pub async fn authorized_sql_must_allow_every_statement(f: &Fixture) {
    let db = f
        .db_with(Setup { forbidden_word: Some("ballast"), ..Setup::rules("23505,1062,19,2627:1") })
        .await;
    for (first, attempts) in
        [("insert into t values (1)", 2), ("insert into ballast values (1)", 1)]
    {
        let result = db.transaction(async |tx| {
            tx.execute(first).await?;
            tx.execute("insert into uniq values (1), (1)").await
        });
        assert_eq!(not_applied(result.await).attempts(), attempts);
    }
    let error = not_applied(db.execute("insert into uniq values (1), (1) /* ballast */").await);
    assert_eq!(error.stop(), Some(Stop::NotAuthorized));
}

pub async fn conflicting_transfers_all_land_once(f: &Fixture) {
    let db = f.db().await;
    let client = async |client: i64| {
        for round in 0..10 {
            let (from, to) = (1 + (client + round) % 4, 1 + (client + round + 1 + client % 3) % 4);
            let transfer = db.transaction_with(TxOptions::serializable(), async |tx| {
                for (id, change) in [(from, -from), (to, from)] {
                    let balance = tx
                        .first(&format!("select n from accounts where id = {id}"))
                        .await?
                        .unwrap();
                    tx.execute(&format!(
                        "update accounts set n = {} where id = {id}",
                        balance + change
                    ))
                    .await?;
                }
                tx.execute(&format!("insert into t values ({})", client * 10 + round)).await
            });
            transfer.await.unwrap();
        }
    };
    join_all((0..16).map(client)).await;
    assert_eq!(f.stored().await, Vec::from_iter(0..160));
    assert_eq!(f.numbers("select n from accounts").await.iter().sum::<i64>(), 0);
    assert!(!db.retries().is_empty(), "the transfers should conflict");
}

pub async fn close_lets_calls_finish_and_turns_new_ones_away(f: &Fixture) {
    let (db, begun, closing) =
        (f.db().await, tokio::sync::Notify::new(), tokio::sync::Notify::new());
    let running = db.transaction(async |tx| {
        begun.notify_one();
        closing.notified().await;
        tx.execute("insert into t values (1)").await
    });
    let close = async {
        begun.notified().await;
        let mut close = db.inner.close();
        assert!((&mut close).now_or_never().is_none());
        assert_eq!(
            not_applied(db.execute("insert into t values (2)").await).kind(),
            ErrorKind::Unavailable
        );
        closing.notify_one();
        close.await
    };
    let (running, drained) = tokio::join!(running, close);
    assert!(running.is_ok() && drained);
    assert_eq!(f.stored().await, [1]);
}

pub async fn sql_with_a_nul_fails_at_once(f: &Fixture) {
    let (db, sql) = (f.db().await, "insert into t values (1) \0 , (2)");
    db.execute(sql).await.unwrap_err();
    db.transaction(async |tx| tx.execute(sql).await).await.unwrap_err();
    assert_eq!(f.stored().await, NO_ROWS);
}
