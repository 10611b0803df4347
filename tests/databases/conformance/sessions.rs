//! Nothing of one call stays on its session.

use tower_db_retry::testing::{Fault, Trigger};
use tower_db_retry::{Dialect, ErrorKind};

use crate::harness::*;

/// A setting's name, and a query that gives its value, or 0.
fn tenant(f: &Fixture) -> (&'static str, &'static str) {
    f.pick(
        (
            "app.tenant",
            "select coalesce(nullif(current_setting('app.tenant', true), ''), '0')::bigint",
        ),
        ("tenant", "select cast(coalesce(@tenant, 0) as signed)"),
        ("", ""),
    )
}

fn set_tenant(f: &Fixture, to: i64) -> String {
    f.pick(format!("set app.tenant = {to}"), format!("set @tenant = {to}"), String::new())
}

async fn create_function(f: &Fixture, name: &str, statement: &str) {
    let head = format!("create function {name}() returns bigint");
    let body = format!("begin {statement}; return 1; end");
    let sql =
        f.pick(format!("{head} language plpgsql as $$ {body} $$"), format!("{head} {body}"), head);
    f.run(&sql).await;
}

pub async fn state_reaches_no_other_borrower_and_costs_no_login(f: &Fixture) {
    let (_, read) = tenant(f);
    create_function(f, "pick_tenant", &set_tenant(f, 7)).await;
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    let by_query = f.pick(
        "select set_config('app.tenant', id::text, false) from accounts where id = 3",
        "select @tenant := id from accounts where id = 3",
        "",
    );
    for sql in [by_query, "select pick_tenant()", "insert into t select pick_tenant()"] {
        db.execute(sql).await.unwrap();
        assert_eq!(db.first(read).await.unwrap(), Some(0), "{sql}");
        let inside = db.transaction(async |tx| {
            tx.execute(sql).await?;
            Ok(tx.first(read).await?.unwrap())
        });
        assert_ne!(inside.await.unwrap(), 0, "{sql}");
        assert_eq!(db.first(read).await.unwrap(), Some(0), "in a body: {sql}");
    }
    assert_eq!((proxy.accepted(), f.stored().await), (1, vec![1, 1]));
}

pub async fn a_statement_that_only_sets_state_is_refused(f: &Fixture) {
    let db = f.db().await;
    for sql in f.pick(
        [
            "select set_config('app.tenant', '1', false)",
            "select pg_advisory_lock(1)",
            "listen news",
        ],
        ["set @tenant = 1", "select get_lock('a', 0)", "use mysql"],
        [""; 3],
    ) {
        let error = not_applied(db.script(sql).await);
        assert!(
            error.kind() == ErrorKind::Misuse && error.to_string().contains("with_setting"),
            "{sql}"
        );
    }
}

pub async fn locks_and_temporary_tables_end_with_their_call(f: &Fixture) {
    let (name, db) = (&f.name, f.db_with(Setup::one_connection()).await);
    let (lock, is_free) = f.pick(
        ("perform pg_advisory_lock(5)".into(), "select pg_try_advisory_lock(5)::int".into()),
        (format!("do get_lock('{name}', 0)"), format!("select is_free_lock('{name}')")),
        Default::default(),
    );
    create_function(f, "take_lock", &lock).await;
    create_function(f, "make_table", "create temporary table mine (n bigint)").await;
    db.execute("select take_lock()").await.unwrap();
    assert_eq!(f.numbers(&is_free).await, [1]);
    for _ in 0..2 {
        db.transaction(async |tx| tx.execute("select make_table()").await).await.unwrap();
        not_applied(db.all("select n from mine").await);
    }
}

pub async fn a_system_setting_that_a_function_changes_is_undone(f: &Fixture) {
    let (set, read) = f.pick(
        ("set work_mem = 77", "select setting::bigint from pg_settings where name = 'work_mem'"),
        ("set session max_sort_length = 77", "select cast(@@max_sort_length as signed)"),
        ("", ""),
    );
    create_function(f, "tune", set).await;
    let db = f.db_with(Setup::one_connection()).await;
    db.execute("select tune()").await.unwrap();
    assert_ne!(db.first(read).await.unwrap(), Some(77));
}

pub async fn state_does_not_reach_a_rerun(f: &Fixture) {
    let (db, runs, (_, read)) =
        (f.db_with(Setup::one_connection()).await, Runs::default(), tenant(f));
    db.transaction(async |tx| {
        let fee = tx.first(read).await?.unwrap() + 10;
        tx.script(&set_tenant(f, fee)).await?;
        tx.execute(&format!("insert into t {read}")).await?;
        if runs.is_first() { f.lose_deadlock(tx).await } else { Ok(0) }
    })
    .await
    .unwrap();
    assert_eq!((runs.count(), f.stored().await), (2, vec![10]));
    assert_eq!(db.first(read).await.unwrap(), Some(0));
}

pub async fn what_after_connect_set_stays(f: &Fixture) {
    let (_, read) = tenant(f);
    create_function(f, "pick_tenant", &set_tenant(f, 7)).await;
    let db =
        f.db_with(Setup { session_sql: Some(set_tenant(f, 4)), ..Setup::one_connection() }).await;
    for sql in ["select 1", "select pick_tenant()"] {
        db.execute(sql).await.unwrap();
        assert_eq!(db.first(read).await.unwrap(), Some(4), "{sql}");
    }
    // Behind a pooler, this one gets the same session.
    assert_eq!(f.db().await.first(read).await.unwrap(), Some(0));
}

pub async fn a_setting_holds_for_its_handle_alone(f: &Fixture) {
    let (name, read) = tenant(f);
    let (db, proxy) = f.proxied(Setup { max_connections: Some(1), ..Setup::ledger() }).await;
    let (seven, store) = (db.with_setting(name, "7"), format!("insert into t {read}"));
    let body = async |tx: &mut Tx| tx.execute(&store).await;
    proxy.inject(Trigger::commit(), Fault::CutBefore);
    seven.transaction(body).await.unwrap();
    seven.execute(&store).await.unwrap();
    assert_eq!(seven.first(read).await.unwrap(), Some(7));
    assert_eq!(db.first(read).await.unwrap(), Some(0));

    let zone = f.pick(("timezone", "UTC"), ("@@time_zone", "+01:00"), ("", ""));
    let (zoned, logins) = (seven.with_setting(zone.0, zone.1), proxy.accepted());
    for is_repeat in [false, true, true] {
        assert_eq!(zoned.idempotent("a", 0, body).await.unwrap(), (0, is_repeat));
    }
    assert_eq!((db.first(read).await.unwrap(), proxy.accepted()), (Some(0), logins));
    assert_eq!(f.stored().await, [7, 7, 7]);
}

pub async fn a_settings_value_stays_data(f: &Fixture) {
    let (db, value) = (f.db().await, "'; drop table t; -- \\' é $$ ?");
    let length = f.pick(
        "select length(current_setting('app.tenant'))::bigint",
        "select cast(char_length(@tenant) as signed)",
        "",
    );
    let seen = db.with_setting(tenant(f).0, value).first(length).await.unwrap();
    assert_eq!(seen, Some(value.chars().count() as i64));
    let error = not_applied(db.with_setting("a = 1; drop table t", "1").first(length).await);
    assert_eq!((error.kind(), f.stored().await), (ErrorKind::Misuse, vec![]));
}

pub async fn a_frozen_clock_or_another_role_does_not_upset_the_ledger(f: &Fixture) {
    let db = f.db_with(Setup { max_connections: Some(1), ..Setup::ledger() }).await;
    if f.dialect == Dialect::Postgres {
        f.run("grant insert on t to pg_monitor").await;
    }
    let change = f.pick("set local role pg_monitor", "set timestamp = 1000", "");
    let body = async |tx: &mut Tx| {
        tx.script(change).await?;
        tx.execute("insert into t values (1)").await
    };
    db.transaction(body).await.unwrap();
    db.idempotent("a", 0, body).await.unwrap();
    assert_eq!(db.inner.prune_ledger().await.unwrap(), 0);
    assert_eq!(db.idempotent("a", 0, body).await.unwrap(), (0, true));
    assert_eq!(f.stored().await, [1, 1]);
}

pub async fn nowait_is_respected(f: &Fixture) {
    let (db, _rival, runs) = (f.db().await, f.rival().await, Runs::default());
    let take = "select n from accounts where id = 2 for update nowait";
    assert_eq!(not_applied(db.all(take).await).attempts(), 1);
    let body = async |tx: &mut Tx| {
        runs.is_first();
        tx.execute(take).await
    };
    not_applied(db.transaction(body).await);
    assert_eq!(runs.count(), 1);
}
