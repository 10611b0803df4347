//! Following the SQL that passes. When in doubt, a transaction is open.

use tower::ServiceExt;
use tower_db_retry::Dialect::{self, *};
use tower_db_retry::{Request, Statement};

use crate::support::*;

/// Whether a read that loses a deadlock now goes without its retry.
async fn vetoes<R: Request>(service: &Stack<R>, mock: &Mock, read: R) -> bool {
    mock.push(DEADLOCK);
    service.clone().oneshot(read).await.is_err()
}

/// Sends each statement, which succeeds, and checks whether a transaction is then open.
async fn follow(dialect: Dialect, steps: &[(&'static str, bool)]) {
    async fn with<R: Request + Send + 'static>(
        request: impl Fn(&'static str) -> R,
        steps: &[(&'static str, bool)],
    ) {
        // The probe is a statement too, so it comes only at the end of each run.
        for (last, &(_, is_open)) in steps.iter().enumerate() {
            for driver in both!(EVERYTHING) {
                let mock = Mock::always(Reply::Done);
                let service = driver.over(mock.clone());
                for (sql, _) in &steps[..=last] {
                    service.clone().oneshot(request(sql)).await.unwrap();
                }
                let seen = vetoes(&service, &mock, request("select 1")).await;
                assert_eq!(seen, is_open, "{:?}", &steps[..=last]);
            }
        }
    }
    with(|sql| Statement::new(dialect, sql), steps).await;
    with(|sql| Query(dialect, Some(sql)), steps).await;
}

/// Sends each request, gives up on it after a second, and checks the state after the last.
async fn after(steps: &[(Statement, Reply)], is_open: bool) {
    for driver in both!("deadlock:1,1ms:select") {
        let mock = Mock::always(Reply::Done);
        let service = driver.over(mock.clone());
        for (request, reply) in steps {
            mock.push(reply.clone());
            tokio::time::timeout(ms(1000), service.clone().oneshot(request.clone())).await.ok();
        }
        let sql: Vec<_> = steps.iter().map(|(request, _)| request.text()).collect();
        assert_eq!(vetoes(&service, &mock, read()).await, is_open, "{sql:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn postgres_transactions_are_followed() {
    follow(
        Postgres,
        &[
            ("select 'begin'", false),
            ("BEGIN", true),
            ("savepoint s", true),
            ("rollback to savepoint s", true),
            ("release s", true),
            ("commit and chain", true),
            ("end", false),
            ("begin; delete from t; commit", false),
            ("rollback", false),
            ("select 1; start transaction", true),
            ("abort", false),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn mysql_autocommit_and_procedures_are_followed() {
    follow(
        MySql,
        &[
            ("set autocommit = 0", true),
            ("set autocommit = off", true),
            ("commit", true),
            ("delete from t", true),
            ("set autocommit = 1", false),
            ("call p()", true),
            ("call q()", true),
            ("commit", false),
            ("/*! begin */", true),
            ("set autocommit = 1", true),
            ("rollback", false),
            ("xa start 'x'", true),
            ("xa end 'x'", true),
            ("xa commit 'x' one phase", false),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn sqlite_savepoints_open_a_transaction() {
    follow(
        Sqlite,
        &[
            ("savepoint a", true),
            ("savepoint b", true),
            ("release b", true),
            ("rollback to a", true),
            ("release a", false),
            ("begin immediate", true),
            ("savepoint a", true),
            ("release a", true),
            ("savepoint b", true),
            ("commit", false),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn sql_server_transactions_nest() {
    follow(
        MsSql,
        &[
            ("begin try select 1 end try begin catch end catch", false),
            ("begin tran begin tran", true),
            ("delete from t", true),
            ("commit", true),
            ("commit", false),
            ("delete from t begin transaction", true),
            ("rollback", false),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_implicit_sql_server_transaction_outlives_the_setting() {
    let (on, off) = (("set implicit_transactions on", true), "set implicit_transactions off");
    let work = ("delete from t", true);
    follow(MsSql, &[on, work, (off, true), ("commit", false)]).await;
    follow(MsSql, &[on, work, ("commit", true), (off, false)]).await;
    follow(MsSql, &[on, (off, false)]).await;
    follow(MsSql, &[on, ("delete from t set implicit_transactions off", true)]).await;
    follow(MsSql, &[("set implicit_transactions on delete from t", true), (off, true)]).await;
}

#[tokio::test(start_paused = true)]
async fn what_may_have_opened_a_transaction_counts_unless_it_surely_did_nothing() {
    let mysql = |sql| Statement::new(MySql, sql);
    for opener in [pg("begin"), mysql("set autocommit = 0"), Statement::new(Sqlite, "savepoint s")]
    {
        for (reply, is_open) in [
            (LOST.into(), true),
            (Reply::Never, true),
            (Reply::Error(|| "unreadable".into()), true),
            (REFUSED.into(), false),
            (DEADLOCK.into(), false),
        ] {
            after(&[(opener.clone(), reply)], is_open).await;
        }
    }
    for opaque in [pg("begin; delete from t; commit"), mysql("call p()")] {
        after(&[(opaque.clone(), DEADLOCK.into())], true).await;
        after(&[(opaque, REFUSED.into())], false).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_commit_that_succeeded_closes() {
    for reply in [LOST.into(), REFUSED.into(), DEADLOCK.into(), Reply::Never] {
        let steps =
            [(pg("begin"), Reply::Done), (pg("commit"), reply), (pg("rollback"), Reply::Done)];
        after(&steps[..2], true).await;
        after(&steps, false).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_clears_up_after_a_lost_begin() {
    after(&[(pg("begin"), LOST.into()), (pg("rollback"), Reply::Done)], false).await;
}

#[tokio::test(start_paused = true)]
async fn a_declaration_vouches_that_a_procedure_opens_nothing() {
    let call = || Statement::new(MySql, "call p()");
    after(&[(call().atomic(), Reply::Done)], false).await;
    after(&[(call().idempotent(), Reply::Done)], false).await;
    after(&[(pg("begin").idempotent(), Reply::Done)], true).await;
}

#[tokio::test(start_paused = true)]
async fn a_begin_that_was_turned_away_is_retried_and_counted_once() {
    for driver in both!(EVERYTHING) {
        let mock = Mock::new([DEADLOCK, REFUSED]);
        let service = driver.over(mock.clone());
        service.clone().oneshot(pg("begin")).await.unwrap();
        assert!(vetoes(&service, &mock, read()).await);
        service.clone().oneshot(pg("commit")).await.unwrap();
        assert!(!vetoes(&service, &mock, read()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_cannot_close_what_was_opened_after_it_was_sent() {
    for (dialect, closer, opener) in [
        (Postgres, "rollback", "begin"),
        (Sqlite, "commit", "savepoint s"),
        (MySql, "commit", "call p()"),
        (MySql, "set autocommit = 1", "set autocommit = 0"),
    ] {
        for driver in both!(EVERYTHING) {
            let mock = Mock::new([Reply::after(5, Reply::Done)]);
            let service = driver.over(mock.clone());
            let closing = tokio::spawn(service.clone().oneshot(Statement::new(dialect, closer)));
            pass(1).await;
            service.clone().oneshot(Statement::new(dialect, opener)).await.unwrap();
            closing.await.unwrap().unwrap();
            assert!(vetoes(&service, &mock, read()).await, "{opener}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_in_a_declared_sql_server_transaction_leaves_none_open() {
    let work = Statement::new(MsSql, "delete from t").inside_transaction();
    after(&[(work, Reply::Done)], false).await;
}

#[tokio::test(start_paused = true)]
async fn one_clone_cannot_close_what_another_has_open() {
    for (dialect, opener, closer) in [
        (Postgres, "begin", "commit"),
        (Postgres, "begin", "rollback"),
        (MySql, "set autocommit = 0", "set autocommit = 1"),
        (MySql, "call p()", "commit"),
        (Sqlite, "savepoint s", "release s"),
        (MsSql, "begin tran", "rollback"),
    ] {
        for driver in both!(EVERYTHING) {
            let mock = Mock::always(Reply::Done);
            let service = driver.over(mock.clone());
            let (mut first, mut second) = (service.clone(), service.clone());
            let send = async |clone: &mut Stack, sql| {
                clone.oneshot(Statement::new(dialect, sql)).await.unwrap();
                vetoes(&service, &mock, read()).await
            };
            assert!(send(&mut first, opener).await);
            assert!(send(&mut second, closer).await, "{closer}");
            assert!(send(&mut service.clone(), closer).await, "{closer}");
            assert!(send(&mut second, opener).await);
            assert!(send(&mut first, closer).await, "{closer}");
            assert!(send(&mut first, closer).await, "{closer} again");
            assert!(!send(&mut second, closer).await, "{closer}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_dropped_clone_left_open_stays_open_until_another_ends_it() {
    for driver in both!(EVERYTHING) {
        let mock = Mock::always(Reply::Done);
        let mut service = driver.over(mock.clone());
        service.clone().oneshot(pg("begin")).await.unwrap();
        // A clone with a transaction of its own ends that one first.
        for (sql, is_open) in [("begin", true), ("commit", true), ("commit", false)] {
            (&mut service).oneshot(pg(sql)).await.unwrap();
            assert_eq!(vetoes(&service, &mock, read()).await, is_open);
        }
    }
}
