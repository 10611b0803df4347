//! Deadlocks, timeouts and lost connections, on PostgreSQL and MySQL.

use tower_db_retry::testing::{Fault, Trigger};
use tower_db_retry::{ErrorKind, Reason, Stop, TxOptions};

use crate::harness::*;

/// The body carries on. MariaDB is back in autocommit by then.
pub async fn nothing_is_sent_after_a_deadlock_and_the_whole_body_reruns(f: &Fixture) {
    let (db, runs) = (f.db_with(Setup::rules("1213,40P01:3")).await, Runs::default());
    db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        if runs.is_first() {
            f.lose_deadlock(tx).await.unwrap_err();
        }
        tx.execute("insert into t values (2)").await.ok();
        Ok(0)
    })
    .await
    .unwrap();
    assert_eq!(
        (runs.count(), db.retries()[0].reason, f.stored().await),
        (2, Reason::Deadlock, vec![1, 2])
    );
}

pub async fn a_savepoint_cannot_swallow_a_deadlock(f: &Fixture) {
    let (db, outer, inner) = (f.db().await, Runs::default(), Runs::default());
    db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        let is_first = outer.is_first();
        let nested = tx.savepoint(async |tx| {
            inner.is_first();
            if is_first {
                f.lose_deadlock(tx).await
            } else {
                tx.execute("insert into t values (2)").await
            }
        });
        if let Err(error) = nested.await {
            assert_eq!(code(&error), f.pick("40P01", "1213", ""));
        }
        Ok(0)
    })
    .await
    .unwrap();
    assert_eq!((outer.count(), inner.count(), f.stored().await), (2, 2, vec![1, 2]));
}

pub async fn a_write_that_times_out_is_sent_once(f: &Fixture) {
    let by_layer = Setup { attempt_timeout: Some(millis(500)), ..Setup::rules("timeout:3,0+0") };
    let by_property = Setup { properties: &["queryTimeout=1"], ..Setup::rules("timeout:3,0+0") };
    for setup in [by_layer, by_property] {
        let (db, proxy) = f.proxied(setup).await;
        let delayed = proxy.inject(f.commit_of("insert into t"), Fault::DelayReply(millis(5000)));
        let error = unknown(db.execute("insert into t values (1)").await);
        assert_eq!(
            (error.failure().reason, error.stop()),
            (Reason::Timeout, Some(Stop::MayBeApplied))
        );
        assert_eq!((delayed.count(), proxy.seen(Trigger::sql("insert into t"))), (1, 1));
    }
    assert_eq!(f.stored().await, [1, 1]);
}

pub async fn a_transaction_that_times_out_before_commit_reruns(f: &Fixture) {
    let (db, proxy) = f
        .proxied(Setup { attempt_timeout: Some(millis(1000)), ..Setup::rules("timeout:3,0+0") })
        .await;
    proxy.inject(Trigger::sql("values (2)"), Fault::Stall);
    db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        tx.execute("insert into t values (2)").await
    })
    .await
    .unwrap();
    assert_eq!((db.retries()[0].reason, f.stored().await), (Reason::Timeout, vec![1, 2]));
}

pub async fn a_reply_that_was_not_read_never_reaches_the_next_call(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    let delayed = proxy.inject(Trigger::sql("from accounts"), Fault::DelayReply(millis(300)));
    tokio::select! {
        _ = db.all("select a.id from accounts a, accounts b, accounts c, accounts d, accounts e") => unreachable!(),
        () = delayed.fired() => {}
    }
    assert_eq!(db.all("select id + 41 from accounts where id = 1").await.unwrap(), [42]);
}

pub async fn a_lost_reply_repeats_a_read_and_not_a_write(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::default()).await;
    proxy.inject(Trigger::sql("from accounts"), Fault::LoseReply);
    assert_eq!(db.all("select id from accounts order by id").await.unwrap(), [1, 2, 3, 4]);

    proxy.inject(f.commit_of("insert into t"), Fault::LoseReply);
    assert_eq!(
        unknown(db.execute("insert into t values (1)").await).stop(),
        Some(Stop::MayBeApplied)
    );
    assert_eq!(f.stored().await, [1]);

    proxy.inject(Trigger::sql("update t"), Fault::LoseReply);
    db.assume_idempotent().execute("update t set n = 5").await.unwrap();
    assert_eq!((proxy.seen(Trigger::sql("update t")), f.stored().await), (2, vec![5]));
}

pub async fn a_write_behind_a_view_is_not_repeated(f: &Fixture) {
    f.run(f.pick(
        "create function bump() returns bigint language sql as 'insert into t values (1) returning n'",
        "create function bump() returns bigint modifies sql data begin insert into t values (1); return 1; end",
        "",
    ))
    .await;
    f.run("create view innocent as select bump() as n").await;
    let (db, proxy) = f.proxied(Setup::default()).await;
    proxy.inject(f.commit_of("innocent"), Fault::LoseReply);
    unknown(db.all("select n from innocent").await);
    assert_eq!(f.stored().await, [1]);
}

pub async fn a_later_refusal_does_not_hide_an_earlier_unknown(f: &Fixture) {
    let setup = Setup { properties: &["connectRetryCount=0"], ..Setup::rules("connection:2,0+0") };
    let (db, proxy) = f.proxied(setup).await;
    proxy.inject(f.commit_of("insert into t"), Fault::LoseReply);
    proxy.inject(Trigger::connect().always(), Fault::CutBefore);
    let error = unknown(db.assume_idempotent().execute("insert into t values (1)").await);
    assert_eq!((error.attempts(), f.stored().await), (2, vec![1]));
}

pub async fn a_batch_in_a_body_that_loses_its_reply_is_in_doubt(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::default()).await;
    proxy.inject(Trigger::sql("values (2)"), Fault::LoseReply);
    let result = db.transaction(async |tx| {
        tx.script("insert into t values (1); insert into t values (2)").await.or(Err(declined()))
    });
    assert_eq!(unknown(result.await).attempts(), 1);
}

pub async fn a_session_setting_does_not_reach_the_next_borrower(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let (set, read) = f.pick(
        (
            "set lock_timeout = 77",
            "select setting::bigint from pg_settings where name = 'lock_timeout'",
        ),
        ("set innodb_lock_wait_timeout = 77", "select cast(@@innodb_lock_wait_timeout as signed)"),
        ("", ""),
    );
    assert_eq!(not_applied(db.script(set).await).kind(), ErrorKind::Misuse);
    let inside = db
        .transaction(async |tx| tx.script(set).await.and(tx.first(read).await).map(Option::unwrap));
    assert_eq!(inside.await.unwrap(), 77);
    assert_ne!(db.first(read).await.unwrap(), Some(77));

    // Behind a pooler, the hook runs inside each transaction.
    let control = if f.backend.path == Path::PgBouncer { "commit" } else { "begin" };
    let leaky = Setup { session_sql: Some(control.into()), lazy: true, ..Setup::default() };
    let error = not_applied(f.db_with(leaky).await.execute("insert into t values (1)").await);
    assert_eq!((error.kind(), f.stored().await), (ErrorKind::Config, vec![]));
}

pub async fn stale_connections_do_not_use_up_the_count(f: &Fixture) {
    let db = f.db_with(Setup { max_connections: Some(8), ..Setup::rules("none") }).await;
    let all_open = tokio::sync::Barrier::new(8);
    let fill = || {
        futures::future::try_join_all((0..8).map(|_| {
            db.transaction(async |_| {
                all_open.wait().await;
                Ok(0)
            })
        }))
    };
    fill().await.unwrap();
    // The second time, the call site is known to write, and on PostgreSQL puts its BEGIN off.
    for _ in 0..2 {
        f.kill_sessions().await;
        db.transaction(async |tx| tx.execute("insert into t values (1)").await).await.unwrap();
    }

    fill().await.unwrap();
    f.kill_sessions().await;
    // This read finds the loss, unless it was slow enough to earn a ping. Either way no write does.
    db.all("select n from t").await.ok();
    futures::future::try_join_all((0..8).map(|_| db.execute("insert into t values (2)")))
        .await
        .unwrap();
    assert_eq!(f.stored().await, [1, 1, 2, 2, 2, 2, 2, 2, 2, 2]);
}

pub async fn dropping_a_call_during_begin_leaks_no_transaction(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    let delayed = proxy.inject(Trigger::begin(), Fault::DelayReply(millis(200)));
    tokio::select! {
        _ = db.transaction_with(TxOptions::serializable(), async |_| Ok(0)) => unreachable!(),
        () = delayed.fired() => {}
    }
    db.execute("insert into t values (1)").await.unwrap();
    assert_eq!(f.stored().await, [1]);
    f.until_no_transaction_is_open().await;
}
