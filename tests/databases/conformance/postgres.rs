//! What only PostgreSQL does.

use tower_db_retry::testing::{Fault, Trigger};
use tower_db_retry::{Isolation, Reason, Stop, TxOptions};

use crate::harness::*;

pub async fn a_batch_that_commits_and_then_dies_is_not_repeated(f: &Fixture) {
    let db = f.db_with(Setup::rules("57P01,connection:3,0+0")).await;
    let error = unknown(
        db.script(
            "insert into t values (1); commit; select pg_terminate_backend(pg_backend_pid())",
        )
        .await,
    );
    assert_eq!((error.attempts(), f.stored().await), (1, vec![1]));
}

pub async fn a_procedure_that_commits_is_not_repeated(f: &Fixture) {
    let db = f.db().await;
    let block = "do $$ begin insert into t values (1); commit; raise exception using errcode = '40001'; end $$";
    assert_eq!(unknown(db.script(block).await).stop(), Some(Stop::MayBeApplied));
    assert_eq!(f.stored().await, [1]);
}

pub async fn the_caller_sees_40001_and_never_25p02(f: &Fixture) {
    for (rules, expected) in [("none", Err("40001".to_owned())), ("", Ok(2))] {
        let (db, runs) = (f.db_with(Setup::rules(rules)).await, Runs::default());
        let result = db.transaction_with(
            TxOptions::default().isolation(Isolation::RepeatableRead),
            async |tx| {
                tx.all("select n from accounts where id = 1").await?;
                if runs.is_first() {
                    f.run("update accounts set n = n + 1 where id = 1").await;
                }
                tx.savepoint(async |tx| {
                    tx.execute("select n from accounts where id = 1 for update").await
                })
                .await
                .ok();
                Ok(tx.first("select n from accounts where id = 1").await?.unwrap())
            },
        );
        assert_eq!(result.await.map_err(|error| code(&error)), expected);
    }
}

pub async fn write_skew_found_at_commit_is_rerun(f: &Fixture) {
    let (db, both_wrote) = (f.db().await, tokio::sync::Barrier::new(2));
    let go_off_call = async |id: i64| {
        let runs = Runs::default();
        db.transaction_with(TxOptions::serializable(), async |tx| {
            if tx.first("select count(*) from accounts where id <= 2 and n = 0").await? == Some(2) {
                tx.execute(&format!("update accounts set n = 1 where id = {id}")).await?;
            }
            if runs.is_first() {
                both_wrote.wait().await;
            }
            Ok(0)
        })
        .await
    };
    tokio::try_join!(go_off_call(1), go_off_call(2)).unwrap();
    assert_eq!(db.retries()[0].reason, Reason::Serialization);
    assert_eq!(f.numbers("select count(*) from accounts where n = 1").await, [1]);
}

pub async fn a_constraint_checked_at_commit_is_not_applied(f: &Fixture) {
    f.run("create table deferred (n bigint unique deferrable initially deferred)").await;
    let db = f.db().await;
    let error = not_applied(
        db.transaction(async |tx| tx.execute("insert into deferred values (1), (1)").await).await,
    );
    assert_eq!((code(&error), error.attempts()), ("23505".to_owned(), 1));
    not_applied(db.first("insert into deferred values (1), (1) returning n").await);
    assert_eq!(f.numbers("select n from deferred").await, NO_ROWS);
}

pub async fn a_statement_timeout_is_not_retried(f: &Fixture) {
    f.run("create sequence executions").await;
    let db = f
        .db_with(Setup {
            session_sql: Some("set statement_timeout = '300ms'".into()),
            ..Setup::default()
        })
        .await;
    let error = unknown(db.execute("select nextval('executions'), pg_sleep(5)::text").await);
    assert_eq!((code(&error), error.failure().reason), ("57014".to_owned(), Reason::Timeout));
    assert_eq!(f.numbers("select last_value from executions").await, [1]);
}

pub async fn a_stale_prepared_statement_recovers(f: &Fixture) {
    f.run("create table shape (n bigint, other int); insert into shape values (1, 1)").await;
    let db = f.db_with(Setup::one_connection()).await;
    let read = "select n, other from shape";
    assert_eq!(db.all(read).await.unwrap(), [1]);
    f.run("alter table shape alter other type text").await;
    assert_eq!(db.all(read).await.unwrap(), [1]);
    f.run("alter table shape alter other type bigint using 1").await;
    assert_eq!(db.transaction(async |tx| Ok(tx.all(read).await?[0])).await.unwrap(), 1);

    let unsupported = not_applied(db.all("select count(*) from shape for update").await);
    assert_eq!((code(&unsupported), unsupported.attempts()), ("0A000".to_owned(), 1));
}

/// The code is a standby's, and the cause is not.
pub async fn a_transaction_that_makes_itself_read_only_does_not_loop(f: &Fixture) {
    let db = f.db().await;
    let result = db.transaction(async |tx| {
        tx.execute("set transaction read only").await?;
        tx.execute("insert into t values (1)").await
    });
    let error = not_applied(result.await);
    assert_eq!((code(&error), error.attempts()), ("25006".to_owned(), 1));
}

pub async fn a_session_ended_in_a_body_reruns_it(f: &Fixture) {
    let (db, runs) = (f.db().await, Runs::default());
    db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        if runs.is_first() {
            tx.execute("select pg_terminate_backend(pg_backend_pid())").await?;
        }
        Ok(0)
    })
    .await
    .unwrap();
    assert_eq!((runs.count(), f.stored().await), (2, vec![1]));
}

pub async fn an_error_in_a_late_row_of_a_read_is_retried(f: &Fixture) {
    f.run(
        "create sequence calls; create function third_fails_once() returns bigint language plpgsql as $$ begin \
         if nextval('calls') = 3 then raise exception using errcode = '40001'; end if; return 7; end $$; \
         create view flaky as select third_fails_once() as n from accounts",
    )
    .await;
    let db = f.db().await;
    assert_eq!(db.all("select n from flaky").await.unwrap(), [7; 4]);
    assert_eq!(db.retries().len(), 1);
}

pub async fn a_body_that_changes_the_search_path_still_uses_the_one_ledger(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::ledger()).await;
    f.run("create schema tenant; create table tenant.db_retry_ledger (like db_retry_ledger including all)").await;
    let body = async |tx: &mut Tx| {
        tx.execute("set local search_path = tenant")
            .await
            .and(tx.execute("insert into public.t values (1)").await)
    };
    proxy.inject(Trigger::commit(), Fault::LoseReply);
    db.transaction(body).await.unwrap();
    for is_repeat in [false, true] {
        assert_eq!(db.idempotent("a", 0, body).await.unwrap(), (0, is_repeat));
    }
    assert_eq!(f.stored().await, [1, 1]);
}

pub async fn a_dropped_call_does_not_keep_its_backend_waiting(f: &Fixture) {
    let (db, mut rival) = (f.db().await, f.rival().await);
    tokio::select! {
        _ = db.execute("update accounts set n = 1 where id = 2") => unreachable!(),
        () = f.until_blocked() => {}
    }
    let waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    eventually("the backend gives up", async || f.numbers(waiting).await == [0]).await;
    rival.run("rollback").await;
    assert_eq!(f.numbers("select n from accounts where id = 2").await, [0]);
}

/// A transaction takes its id with BEGIN, which its body must not notice.
pub async fn taking_the_id_early_changes_nothing(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::default()).await;
    let insert = async |tx: &mut Tx| tx.execute("insert into t values (1)").await;
    let early_ids = || proxy.seen(Trigger::sql("; select pg_current_xact_id()"));
    db.transaction(insert).await.unwrap();
    for fault in [Fault::LoseReply, Fault::CutBefore, Fault::DeliverLate(millis(100))] {
        proxy.inject(Trigger::commit(), fault);
        db.transaction(insert).await.unwrap();
    }
    assert_eq!((early_ids(), f.stored().await.len()), (5, 4));

    let sees_a_row_from_just_before_its_first_query = async |tx: &mut Tx| {
        f.run("insert into uniq values (1)").await;
        assert_eq!(tx.all("select n from uniq").await?, [1]);
        insert(tx).await
    };
    db.transaction_with(TxOptions::serializable(), sees_a_row_from_just_before_its_first_query)
        .await
        .unwrap();
    assert_eq!(early_ids(), 6);

    let sets_its_level = async |tx: &mut Tx| {
        tx.execute("set transaction isolation level repeatable read").await?;
        insert(tx).await
    };
    db.transaction(sets_its_level).await.unwrap();
    not_applied(db.transaction(async |_| Err(declined())).await);
    db.transaction(async |_| Ok(0)).await.unwrap();
    db.transaction(async |tx| Ok(tx.all("select n from t").await?[0])).await.unwrap();
    assert_eq!(
        (early_ids(), f.stored().await.len()),
        (7, 6),
        "a site that last only read takes none"
    );
}

/// On PostgreSQL, once a call site has written, its BEGIN goes out with the first statement.
pub async fn a_first_statement_dropped_during_its_begin_commits_nothing(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    db.transaction(async |tx| tx.execute("insert into t values (1)").await).await.unwrap();
    let result = db.transaction(async |tx| {
        let stall = proxy.inject(Trigger::begin(), Fault::Stall);
        tokio::select! {
            _ = tx.execute("insert into t values (2)") => panic!("BEGIN was not put off"),
            () = stall.fired() => {}
        }
        tx.execute("insert into t values (3)").await.or(Ok(0))
    });
    not_applied(result.await);
    db.execute("insert into t values (4)").await.unwrap();
    assert_eq!(f.stored().await, [1, 4]);
}
