//! What only SQLite does.

use tower_db_retry::TxOptions;

use crate::harness::*;

pub async fn a_stale_snapshot_reruns_with_a_fresh_read(f: &Fixture) {
    f.run("pragma journal_mode = wal").await;
    let (db, runs) = (f.db().await, Runs::default());
    db.transaction(async |tx| {
        let seen = tx.first("select n from accounts where id = 1").await?.unwrap();
        if runs.is_first() {
            f.run("update accounts set n = 10 where id = 1").await;
        }
        tx.execute(&format!("update accounts set n = {} where id = 1", seen + 1)).await
    })
    .await
    .unwrap();
    assert_eq!(db.retries()[0].code.unwrap().number(), Some(517));
    assert_eq!(f.numbers("select n from accounts where id = 1").await, [11]);
}

/// A reader in the way fails a COMMIT, and `RETURNING` after its row.
pub async fn busy_at_commit_stores_one_row(f: &Fixture) {
    for in_transaction in [true, false] {
        let (db, mut reader) = (f.db_with(f.impatient()).await, f.session().await);
        reader.run("begin; select * from accounts").await;
        let insert = "insert into t values (1) returning n";
        let write = async {
            match in_transaction {
                true => db.transaction(async |tx| Ok(tx.first(insert).await?.unwrap())).await,
                false => db.first(insert).await.map(Option::unwrap),
            }
        };
        let (written, _) = tokio::join!(write, async {
            db.retried().await;
            reader.run("rollback").await
        });
        assert_eq!(written.unwrap(), 1);
    }
    assert_eq!(f.stored().await, [1, 1]);
}

pub async fn begin_immediate_waits_before_the_body_runs(f: &Fixture) {
    let (db, mut rival, runs) = (f.db_with(f.impatient()).await, f.rival().await, Runs::default());
    let write = db.transaction_with(TxOptions::default().immediate(), async |tx| {
        runs.is_first();
        tx.execute("insert into t values (1)").await
    });
    let (written, _) = tokio::join!(write, async {
        db.retried().await;
        rival.run("rollback").await
    });
    assert_eq!((written.unwrap(), runs.count(), f.stored().await), (0, 1, vec![1]));
}

pub async fn a_conflict_clause_that_ends_the_transaction_commits_nothing(f: &Fixture) {
    let db = f.db_with(Setup::one_connection()).await;
    let result = db.transaction(async |tx| {
        tx.execute("insert into t values (1)").await?;
        tx.savepoint(async |tx| tx.execute("insert or rollback into uniq values (1), (1)").await)
            .await
            .unwrap_err();
        tx.execute("insert into t values (2)").await
    });
    assert_eq!(code(&not_applied(result.await)), "1555");
    assert_eq!(f.stored().await, NO_ROWS);

    unknown(db.execute("insert or fail into uniq values (1), (1)").await);
    not_applied(db.execute("savepoint opens_one").await);
    assert_eq!(f.numbers("select n from uniq").await, [1]);
}

pub async fn a_deferred_foreign_key_fails_the_call(f: &Fixture) {
    f.run("create table child (n bigint references uniq deferrable initially deferred)").await;
    let db = f.db_with(Setup::one_connection()).await;
    not_applied(db.first("insert into child values (1) returning n").await);
    not_applied(db.transaction(async |tx| tx.execute("insert into child values (1)").await).await);
    db.execute("insert into t values (1)").await.unwrap();
    assert_eq!((f.numbers("select n from child").await, f.stored().await), (vec![], vec![1]));
}

pub async fn an_in_memory_database_is_one_database(f: &Fixture) {
    let (db, other) = (
        f.db_at("sqlite::memory:", Setup::default()).await,
        f.db_at("sqlite::memory:", Setup::default()).await,
    );
    db.execute("create table kept (n bigint)").await.unwrap();
    // This closes the only pooled connection.
    db.script("select 1; select nonsense").await.unwrap_err();
    let insert = || {
        db.transaction(async |tx| {
            tx.all("select n from kept").await.and(tx.execute("insert into kept values (1)").await)
        })
    };
    futures::future::try_join_all((0..16).map(|_| insert())).await.unwrap();
    assert_eq!(db.all("select count(*) from kept").await.unwrap(), [16]);
    other.all("select n from kept").await.unwrap_err();
}

pub async fn rows_that_a_fail_clause_keeps_are_not_called_undone(f: &Fixture) {
    f.run("create table lenient (n bigint unique on conflict fail)").await;
    let db = f.db_with(Setup::one_connection()).await;
    unknown(db.execute("insert into lenient values (1), (2), (2)").await);
    not_applied(db.execute("insert into uniq values (1), (2), (2)").await);
    not_applied(db.execute("pragma foreign_keys = off").await);
    assert_eq!(f.numbers("select n from lenient").await, [1, 2]);
}

pub async fn rows_that_a_trigger_wrote_before_a_fail_are_not_called_undone(f: &Fixture) {
    let attach = r#"attach ':memory:' as "a""b"; create table "a""b".t (n bigint)"#;
    let db = f.db_with(Setup { session_sql: Some(attach.into()), ..Setup::one_connection() }).await;
    for (table, (schema, clause, step, kept)) in (0..).zip([
        ("main", "", "select raise(abort, 'fail');", 0),
        ("main", "", "select RAISE ( FAIL, 'no');", 1),
        // The trigger above is not what fails this one.
        ("main", "not null", "", 0),
        (r#""a""b""#, "not null on conflict\nfail", "", 1),
    ]) {
        let (table, log) = (format!("guarded{table}"), format!("{schema}.t"));
        db.execute(&format!("create table {schema}.{table} (fail bigint {clause})")).await.unwrap();
        let trigger =
            format!("before insert on {table} begin insert into t values (1); {step} end");
        db.execute(&format!("create trigger {schema}.on_{table} {trigger}")).await.unwrap();
        db.execute(&format!("delete from {log}")).await.unwrap();

        let result = db.execute(&format!("insert into {table} values (null)")).await;
        let error = if kept > 0 { unknown(result) } else { not_applied(result) };
        assert_eq!(db.all(&format!("select n from {log}")).await.unwrap().len(), kept, "{error}");
    }
}

/// sqlx's worker thread panics on the new column, and its reply just ends.
pub async fn a_column_added_by_another_connection_gives_no_false_answer(f: &Fixture) {
    f.run("insert into t values (7)").await;
    let db = f.db_with(Setup::one_connection()).await;
    let add_column = async |name: &str| {
        db.all("select n from t").await.unwrap();
        f.run(&format!("alter table t add column {name} bigint")).await;
    };
    add_column("a").await;
    assert_eq!(db.all("select * from t").await.unwrap(), [7]);
    add_column("b").await;
    assert_eq!(db.first("select * from t").await.unwrap(), Some(7));

    add_column("c").await;
    let insert = "insert into t (n) values (8) returning *";
    let inserted = db.transaction(async |tx| Ok(tx.first(insert).await?.unwrap_or(-1)));
    assert_eq!((inserted.await.unwrap(), f.stored().await), (8, vec![7, 8]));

    add_column("d").await;
    unknown(db.execute(insert).await);

    db.execute("-- nothing to run").await.unwrap();
    assert_eq!(db.first("select * from t where n = 0").await.unwrap(), None);
}
