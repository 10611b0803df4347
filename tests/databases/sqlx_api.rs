//! What sqlx's users expect to keep working.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures::{StreamExt, TryStreamExt};
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqlitePoolOptions};
use sqlx::{Executor, Postgres, SqlSafeStr, Statement};
use tower::ServiceBuilder;
use tower::util::MapRequestLayer;
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{
    Attempt, Classify, Effect, Error, ErrorKind, LiveSettings, Outcome, PgDb, Reason, Rules,
    SqliteDb, Stop,
};

use crate::harness::{Backend, NO_ROWS, full_text, millis, run_case};

const DUPLICATE: &str = "insert into uniq values (1), (1)";
const MANY: &str = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 5000) select n from c";

async fn with_tables(db: SqliteDb) -> SqliteDb {
    sqlx::raw_sql("create table t (n int); create table uniq (n int primary key)")
        .execute(&db)
        .await
        .unwrap();
    db
}

async fn memory() -> SqliteDb {
    with_tables(SqliteDb::connect("sqlite::memory:").await.unwrap()).await
}

fn pool_of_one(folder: &tempfile::TempDir) -> sqlx::SqlitePool {
    let file = SqliteConnectOptions::new().filename(folder.path().join("test.db"));
    SqlitePoolOptions::new().max_connections(1).connect_lazy_with(file.create_if_missing(true))
}

/// Drops `call` once it is woken after that many polls, when SQLite's worker has acted on what
/// was sent. Gives its output if it finished first.
async fn drop_after<T>(polls: u32, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut left) = (Box::pin(call), 0..polls);
    std::future::poll_fn(|cx| match left.next() {
        Some(_) => call.as_mut().poll(cx).map(Some),
        None => None.into(),
    })
    .await
}

async fn stored(db: &SqliteDb) -> Vec<i64> {
    sqlx::query_scalar("select n from t").fetch_all(db).await.unwrap()
}

#[tokio::test]
async fn a_server_error_keeps_its_variant_its_downcasts_and_our_report() {
    let error = sqlx::query(DUPLICATE).execute(&memory().await).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("UNIQUE constraint failed: uniq.n [database error (1555); not applied]"),
        "{error}"
    );
    assert_eq!(error.classify().unwrap().effect, Effect::Undone);
    let boxed: tower::BoxError = error.into();
    assert_eq!(Error::find(boxed.as_ref()).unwrap().stop(), Some(Stop::NoRule));

    let server = boxed.downcast::<sqlx::Error>().unwrap().into_database_error().unwrap();
    assert!(server.is_unique_violation() && server.code().unwrap() == "1555");
    assert!(
        server.try_downcast_ref::<SqliteError>().is_some()
            && server.try_downcast::<SqliteError>().is_ok()
    );
}

#[derive(Debug)]
enum AppError {
    Taken,
    Database(sqlx::Error),
}

impl From<sqlx::Error> for AppError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

struct Repository {
    db: SqliteDb,
    table_is_for: String,
}

impl Repository {
    async fn add(&self, name: &str, owned: String) -> Result<usize, AppError> {
        self.db
            .transaction(async |tx| {
                let length = name.len() + self.table_is_for.len() + owned.into_bytes().len();
                tx.savepoint(async |tx| {
                    sqlx::query("insert into uniq values (1)")
                        .execute(tx)
                        .await
                        .map_err(|_| AppError::Taken)
                })
                .await?;
                Ok(length)
            })
            .await
    }
}

#[tokio::test]
async fn a_body_borrows_consumes_and_spawns_and_its_own_error_comes_back() {
    let repository = Arc::new(Repository { db: memory().await, table_is_for: "a".into() });
    let add = || {
        let repository = repository.clone();
        tokio::spawn(async move { repository.add("bc", "def".into()).await })
    };
    assert_eq!(add().await.unwrap().unwrap(), 6);
    assert!(matches!(add().await.unwrap(), Err(AppError::Taken)));
}

#[tokio::test]
async fn the_bodys_own_error_carries_the_whole_calls_story() {
    let db = memory().await.with_rules("19:2,0+0".parse().unwrap());
    let result = db.transaction(async |tx| Ok(sqlx::query(DUPLICATE).execute(tx).await?)).await;
    let Err(AppError::Database(error)) = result else { panic!("{result:?}") };
    assert_eq!(Error::from(error).attempts(), 3);

    let swallowed = db
        .transaction(async |tx| {
            Ok::<_, sqlx::Error>(sqlx::query(DUPLICATE).execute(tx).await.is_ok())
        })
        .await;
    assert!(swallowed.unwrap_err().as_database_error().unwrap().is_unique_violation());
}

#[tokio::test]
async fn a_decoding_error_after_a_write_does_not_say_not_applied() {
    let db = memory().await;
    let decode = || sqlx::query_scalar::<_, i64>("insert into t values (1) returning 'text'");
    assert_eq!(Error::from(decode().fetch_one(&db).await.unwrap_err()).outcome(), Outcome::Unknown);
    let rolled_back: Result<i64, Error> =
        db.transaction(async |tx| Ok(decode().fetch_one(tx).await?)).await;
    assert_eq!(
        (rolled_back.unwrap_err().outcome(), stored(&db).await),
        (Outcome::NotApplied, vec![1])
    );
}

#[tokio::test]
async fn a_long_stream_arrives_whole_and_in_order() {
    let db = memory().await;
    let rows: Vec<i64> = sqlx::query_scalar::<_, i64>(MANY).fetch(&db).try_collect().await.unwrap();
    assert_eq!(rows, Vec::from_iter(1..=5000));
    let endless = "with recursive c(n) as (select 1 union all select n + 1 from c) select n from c";
    assert_eq!(sqlx::query(endless).fetch(&db).take(3000).count().await, 3000);
    assert_eq!(sqlx::query_scalar::<_, i64>(endless).fetch_one(&db).await.unwrap(), 1);
}

#[tokio::test]
async fn a_stream_dropped_in_a_body_commits_nothing() {
    let db = memory().await;
    let result: Result<(), Error> = db
        .transaction(async |tx| {
            sqlx::query("insert into t values (1)").execute(&mut *tx).await?;
            sqlx::query(MANY).fetch(tx).try_next().await?;
            Ok(())
        })
        .await;
    assert!(result.unwrap_err().to_string().contains("rolled back"));
    assert_eq!(stored(&db).await, NO_ROWS);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_stream_is_not_retried_once_a_row_is_out() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let db = PgDb::connect(&f.url).await.unwrap().with_rules("22012:3,0+0".parse().unwrap());
        for (failing_row, stop, rows) in
            [(3, Stop::RetriesUsedUp, 0), (3000, Stop::RowsDelivered, 2048)]
        {
            let divide = sqlx::query("select 1 / ($1 - n) from generate_series(1, 5000) n")
                .bind(failing_row);
            let mut results: Vec<_> = divide.fetch(&db).collect().await;
            let error = Error::from(results.pop().unwrap().unwrap_err());
            assert_eq!((error.stop(), results.len()), (Some(stop), rows));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_lost_connection_keeps_its_variant_and_its_effect() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let db = PgDb::connect(proxy.url()).await.unwrap();
        proxy.inject(Trigger::sql("insert"), Fault::LoseReply);
        let lost = sqlx::query("insert into t values (1)").execute(&db).await.unwrap_err();
        assert!(
            matches!(lost, sqlx::Error::Io(_)) && lost.to_string().contains("outcome unknown"),
            "{lost}"
        );
        assert_eq!(
            lost.classify().map(|failure| (failure.reason, failure.effect)),
            Some((Reason::Connection, Effect::Unknown))
        );
    })
    .await;
}

#[tokio::test]
async fn statements_prepare_and_describe() {
    let db = memory().await;
    let insert = db.prepare("insert into t values (?)".into_sql_str()).await.unwrap();
    insert.query().bind(4).execute(&db).await.unwrap();
    assert_eq!(db.describe("select n from t".into_sql_str()).await.unwrap().columns().len(), 1);
    assert_eq!(stored(&db).await, [4]);
}

#[tokio::test]
async fn migrations_run_on_a_raw_connection() {
    let (db, folder) =
        (SqliteDb::connect("sqlite::memory:").await.unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(
        folder.path().join("1_start.sql"),
        "create table t (n int); insert into t values (9)",
    )
    .unwrap();
    let migrator = sqlx::migrate::Migrator::new(folder.path()).await.unwrap();
    let moved = db.clone();
    tokio::spawn(async move { moved.migrate(&migrator).await }).await.unwrap().unwrap();
    assert_eq!(stored(&db).await, [9]);
}

#[tokio::test]
async fn an_in_memory_database_outlives_a_dropped_transaction() {
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .connect_with(SqliteConnectOptions::new())
        .await
        .unwrap();
    let own = SqliteDb::builder().connect_with(SqliteConnectOptions::new()).await.unwrap();
    let named = SqliteDb::connect("sqlite://named?mode=memory").await.unwrap();
    for db in [SqliteDb::from_pool(pool), own, named] {
        let (db, inserted) = (with_tables(db).await, tokio::sync::Notify::new());
        let half = db.transaction(async |tx| {
            sqlx::query("insert into t values (1)").execute(tx).await?;
            inserted.notify_one();
            std::future::pending::<sqlx::Result<()>>().await
        });
        tokio::select! { _ = half => unreachable!(), () = inserted.notified() => {} }
        assert_eq!(stored(&db).await, NO_ROWS);
    }
}

#[tokio::test]
async fn layers_see_each_attempt_and_a_transaction_as_one_request() {
    let seen = Arc::new(AtomicU32::new(0));
    let count = {
        let seen = seen.clone();
        MapRequestLayer::new(move |attempt: Attempt| {
            seen.fetch_add(attempt.number() * u32::from(attempt.is_transaction()), SeqCst);
            attempt
        })
    };
    let limits =
        ServiceBuilder::new().buffer(8).rate_limit(1000, millis(1000)).concurrency_limit(1);
    let builder = SqliteDb::builder()
        .settings("19:2,0+0".parse::<Rules>().unwrap())
        .layer(limits)
        .layer(count);
    let db = with_tables(builder.connect("sqlite::memory:").await.unwrap()).await;
    let result = db.transaction(async |tx| {
        sqlx::query("insert into t values (1)").execute(&mut *tx).await?;
        sqlx::query(DUPLICATE).execute(tx).await
    });
    result.await.unwrap_err();
    assert_eq!((seen.load(SeqCst), stored(&db).await), (1 + 2 + 3, vec![]));
}

#[tokio::test]
async fn a_layer_that_turns_an_attempt_away_has_sent_nothing() {
    let shed = ServiceBuilder::new().load_shed().concurrency_limit(0);
    let db = SqliteDb::builder()
        .settings(Rules::none())
        .layer(shed)
        .connect("sqlite::memory:")
        .await
        .unwrap();
    let error = Error::from(sqlx::query("create table t (n int)").execute(&db).await.unwrap_err());
    assert_eq!((error.failure().reason, error.outcome()), (Reason::Throttled, Outcome::NotApplied));
    db.raw_connection().await.unwrap().execute("create table t (n int)").await.unwrap();
}

#[tokio::test]
async fn rules_come_from_the_url_and_can_be_swapped() {
    let attempts = async |db: &SqliteDb| {
        Error::from(sqlx::query(DUPLICATE).execute(db).await.unwrap_err()).attempts()
    };
    let live = LiveSettings::default();
    let connect = async |url| {
        with_tables(SqliteDb::builder().settings(live.clone()).connect(url).await.unwrap()).await
    };
    let (follows, overridden) =
        (connect("sqlite::memory:").await, connect("sqlite::memory:?retryExec=19:1,0+0").await);
    assert_eq!((attempts(&follows).await, attempts(&overridden).await), (1, 2));
    live.set("19:3,0+0".parse::<Rules>().unwrap().into());
    assert_eq!((attempts(&follows).await, attempts(&overridden).await), (4, 2));

    let error = Error::from(
        PgDb::connect("postgres://u:hunter2@127.0.0.1/d?retryExec=deadlok:3").await.unwrap_err(),
    );
    let other_scheme = SqliteDb::connect("postgres://u:hunter2@127.0.0.1/d").await.unwrap_err();
    assert!(other_scheme.to_string().contains("start with `sqlite:`"), "{other_scheme}");
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("deadlock"), "{error}");
    assert!(!full_text(&error).contains("hunter2"));
    assert_eq!(
        Error::from(
            SqliteDb::builder().max_connections(0).connect_lazy("sqlite::memory:").unwrap_err()
        )
        .kind(),
        ErrorKind::Config
    );
}

#[tokio::test]
async fn an_idempotent_result_that_could_not_be_replayed_is_rolled_back() {
    let db =
        SqliteDb::builder().ledger(Default::default()).connect("sqlite::memory:").await.unwrap();
    db.create_ledger().await.unwrap();
    let db = with_tables(db).await;
    let returning = async |key: &str, value: (f64, String)| {
        let body = async |tx: &mut tower_db_retry::Tx<_>| {
            sqlx::query("insert into t values (1)").execute(tx).await?;
            Ok::<_, Error>(value)
        };
        let input: std::collections::HashMap<u32, u32> = (0..20).map(|n| (n, n)).collect();
        db.idempotent(key, &input, body).await
    };
    for unfit in [(f64::NAN, String::new()), (0.0, "x".repeat(1 << 20))] {
        assert_eq!(returning("a", unfit).await.unwrap_err().outcome(), Outcome::NotApplied);
    }
    let exact = (0.1 + 0.2, "'\"\0".to_owned());
    returning("a", exact.clone()).await.unwrap();
    assert_eq!(returning("a", (0.0, String::new())).await.unwrap().value, exact);
    assert_eq!(stored(&db).await, [1]);
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_transaction_leaked_by_another_user_of_the_pool_swallows_no_write() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let pool =
            sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&f.url).await.unwrap();
        pool.execute("begin; insert into t values (1)").await.unwrap();
        PgDb::from_pool(pool).execute("insert into t values (2)").await.unwrap();
        assert_eq!(f.stored().await, [2]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_missing_parameter_is_not_taken_for_a_lost_connection() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let db = PgDb::connect(&f.url).await.unwrap();
        let error = Error::from(
            sqlx::query("select $1::int, $2::int").bind(1).execute(&db).await.unwrap_err(),
        );
        assert_eq!(
            (error.failure().to_string(), error.attempts()),
            ("database error (08P01)".into(), 1)
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_lost_commit_is_settled_over_the_users_pool() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let db = PgDb::from_pool(sqlx::PgPool::connect(proxy.url()).await.unwrap());
        for fault in [Fault::CutBefore, Fault::LoseReply, Fault::DeliverLate(millis(100))] {
            proxy.inject(Trigger::commit(), fault);
            db.transaction(async |tx| tx.execute("insert into t values (1)").await).await.unwrap();
        }
        assert_eq!(f.stored().await, [1, 1, 1]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_deadline_ends_a_commit_check_and_the_wait_for_a_server() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let patient =
            PgDb::builder().outage_timeout(millis(600_000)).acquire_timeout(millis(600_000));
        let db = patient.deadline(millis(1000)).connect(proxy.url()).await.unwrap();
        let insert = async |tx: &mut tower_db_retry::Tx<Postgres>| {
            tx.execute("insert into t values (1)").await
        };
        let late = proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(2500)));
        let error = Error::from(db.transaction(insert).await.unwrap_err());
        assert_eq!(error.outcome(), Outcome::Unknown);
        late.finished().await;

        proxy.refuse();
        proxy.cut_all();
        for result in [db.transaction(insert).await, db.execute("insert into t values (2)").await] {
            let error = Error::from(result.unwrap_err());
            assert!(
                error.outcome() == Outcome::NotApplied && full_text(&error).contains("refused"),
                "{error}"
            );
        }
        assert_eq!(f.stored().await, [1]);
    })
    .await;
}

#[tokio::test]
async fn a_printed_chain_repeats_the_servers_words_no_more_than_sqlx_does() {
    let plain = SqlitePoolOptions::new().connect("sqlite::memory:").await.unwrap();
    let repeats = |result: sqlx::Result<_>| {
        full_text(&result.unwrap_err()).matches("no such table: absent").count()
    };
    let query = || sqlx::query("delete from absent");
    assert_eq!(
        repeats(query().execute(&memory().await).await),
        repeats(query().execute(&plain).await)
    );
}

#[tokio::test]
async fn every_spelling_of_memory_is_one_database() {
    for url in ["sqlite::memory:", "sqlite:file::memory:", "sqlite:file::memory:?cache=shared"] {
        let db = with_tables(SqliteDb::connect(url).await.unwrap()).await;
        // This closes the only pooled connection.
        drop(db.raw_connection().await.unwrap());
        assert_eq!(stored(&db).await, NO_ROWS, "{url}");
    }
}

#[tokio::test]
async fn a_read_only_transaction_dropped_at_any_poll_leaves_the_users_pool_writable() {
    // sqlx closes a connection when its acquire is dropped, which would end a database in memory.
    let folder = tempfile::tempdir().unwrap();
    let db = with_tables(SqliteDb::from_pool(pool_of_one(&folder))).await;
    for polls in (1..12).cycle().take(66) {
        let options = tower_db_retry::TxOptions::default().read_only();
        drop_after(polls, db.transaction_with(options, async |_| Ok::<_, sqlx::Error>(()))).await;
        sqlx::query("insert into t values (1)").execute(&db).await.unwrap();
    }
    assert_eq!(stored(&db).await.len(), 66);
}

#[tokio::test]
async fn a_connection_past_its_lifetime_is_replaced() {
    for (lifetime, is_kept) in [(millis(60_000), true), (millis(0), false)] {
        let db =
            SqliteDb::builder().max_lifetime(lifetime).connect("sqlite::memory:").await.unwrap();
        sqlx::query("create table t as select 1 as n").execute(&db).await.unwrap();
        sqlx::query("insert into t values (2)").execute(&db).await.unwrap();
        let on_this_connection = sqlx::query_scalar::<_, i64>("select total_changes()");
        assert_eq!(on_this_connection.fetch_one(&db).await.unwrap() > 0, is_kept);
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn connect_waits_for_a_server_that_is_starting_only_if_given_a_limit() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        proxy.inject(Trigger::connect().times(5), Fault::CutBefore);
        let error = PgDb::connect(proxy.url()).await.unwrap_err().to_string();
        assert_eq!(
            (error.matches("error communicating").count(), proxy.accepted()),
            (1, 2),
            "{error}"
        );
        PgDb::builder().acquire_timeout(millis(30_000)).connect(proxy.url()).await.unwrap();
        assert_eq!(proxy.accepted(), 6);
    })
    .await;
}

#[tokio::test]
async fn a_write_right_after_a_migration_sees_the_new_column() {
    let (db, folder) = (memory().await, tempfile::tempdir().unwrap());
    for step in 1..4 {
        let migration = folder.path().join(format!("{step}_add.sql"));
        std::fs::write(migration, format!("alter table t add column c{step} int")).unwrap();
        // Two connections read the schema, so that one is not the migration's own.
        let both = tokio::sync::Barrier::new(2);
        let read = async |tx: &mut tower_db_retry::Tx<sqlx::Sqlite>| {
            both.wait().await;
            tx.execute("select n from t").await
        };
        tokio::try_join!(db.transaction(read), db.transaction(read)).unwrap();
        db.migrate(&sqlx::migrate::Migrator::new(folder.path()).await.unwrap()).await.unwrap();
        let row = sqlx::query("insert into t (n) values (1) returning *").fetch_one(&db).await;
        assert_eq!(sqlx::Row::len(&row.unwrap()), 1 + step);
    }
}

#[tokio::test]
async fn a_worker_that_panics_in_a_body_frees_the_users_pool_and_its_locks() {
    let folder = tempfile::tempdir().unwrap();
    let pool = pool_of_one(&folder);
    let options = SqliteConnectOptions::clone(&pool.connect_options());
    let other = SqliteDb::builder().connect_lazy_with(options).unwrap();
    let db = with_tables(SqliteDb::from_pool(pool)).await;
    for step in 0..20 {
        stored(&db).await;
        other
            .execute(sqlx::AssertSqlSafe(format!("alter table t add column c{step} int")))
            .await
            .unwrap();
        let insert = "insert into t (n) values (1) returning *";
        db.transaction(async |tx| sqlx::query(insert).fetch_one(tx).await).await.unwrap();
    }
    assert_eq!(stored(&db).await.len(), 20);
}

#[tokio::test]
async fn a_write_dropped_while_its_fail_is_looked_into_is_sent_once_and_leaks_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let db = with_tables(SqliteDb::from_pool(pool_of_one(&folder))).await;
    let db = db.with_rules("19:3,0+0".parse().unwrap());
    let guard = "create trigger guard before insert on uniq begin \
                 insert into t values (new.n); select raise(fail, 'no'); end";
    db.execute(guard).await.unwrap();
    for polls in 1.. {
        let insert = sqlx::query("insert into uniq values (?)").bind(polls);
        let Some(result) = drop_after(polls, insert.execute(&db)).await else { continue };
        assert_eq!(Error::from(result.unwrap_err()).outcome(), Outcome::Unknown);
        let kept = stored(&db).await;
        assert!(kept.is_sorted_by(|a, b| a < b) && kept.contains(&polls.into()), "{kept:?}");
        break;
    }
    assert_eq!(db.stats().calls, 0);
}

#[tokio::test]
async fn a_constraint_error_that_cannot_be_looked_into_is_in_doubt() {
    let db = memory().await.with_rules("19:3,0+0".parse().unwrap());
    // It hides the function that the question uses.
    db.execute("create table pragma_database_list (n int)").await.unwrap();
    let error = Error::from(db.execute(DUPLICATE).await.unwrap_err());
    assert_eq!((error.outcome(), error.attempts()), (Outcome::Unknown, 1));
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_login_cut_while_notices_are_turned_off_is_made_again() {
    run_case(Backend::of::<Postgres>(), async |f| {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        proxy.inject(Trigger::sql("client_min_messages"), Fault::CutBefore);
        let db = PgDb::builder().connect_lazy(proxy.url()).unwrap();
        let insert = "insert into t values (1) returning current_setting('client_min_messages')";
        let level: String = sqlx::query_scalar(insert).fetch_one(&db).await.unwrap();
        assert_eq!((&*level, proxy.accepted(), f.stored().await), ("error", 2, vec![1]));
    })
    .await;
}
