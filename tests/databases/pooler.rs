//! What only a transaction pooler can show. The conformance suite runs through PgBouncer too.

use futures::future::try_join_all;
use sqlx::{PgPool, Postgres};
use tower_db_retry::{ErrorKind, PgDb, TokioPostgresDb};

use crate::harness::*;

const INSERT: &str = "insert into t values ($1)";
const SELECT: &str = "select $1::bigint";

fn pooled() -> Backend {
    Backend::of::<Postgres>().through(Path::PgBouncer)
}

/// Even numbers are inserted and odd ones selected, so that a statement that is bound to another
/// client's text shows in the table.
async fn stores_just_the_even_numbers(
    f: &Fixture,
    call: impl AsyncFn(i64, &'static str, bool) -> Result<()>,
) {
    let calls = (0..300).map(|n| call(n, if n % 2 == 0 { INSERT } else { SELECT }, n % 4 < 2));
    try_join_all(calls).await.unwrap();
    assert_eq!(f.stored().await, Vec::from_iter((0..300).step_by(2)));
    f.run("delete from t").await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn bound_calls_never_run_one_anothers_statements() {
    run_case(pooled(), async |f| {
        let own = PgDb::connect(&f.url).await.unwrap();
        for db in [own, PgDb::from_pool(PgPool::connect(&f.url).await.unwrap())] {
            stores_just_the_even_numbers(f, async |n, sql, is_lone| {
                let query = || sqlx::query(sql).bind(n);
                match is_lone {
                    true => query().execute(&db).await?,
                    false => db.transaction(async |tx| query().execute(tx).await).await?,
                };
                Ok(())
            })
            .await;
        }
        let db = TokioPostgresDb::connect(&f.url).await.unwrap();
        stores_just_the_even_numbers(f, async |n, sql, is_lone| {
            match is_lone {
                true => db.execute(sql, &[&n]).await?,
                false => db.transaction(async |tx| tx.execute(sql, &[&n]).await).await?,
            };
            Ok(())
        })
        .await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn nothing_of_ours_or_the_users_stays_on_the_poolers_session() {
    run_case(pooled(), async |f| {
        let state = "select name || setting from pg_settings where name !~ 'application_name|plpgsql' \
            union all select statement from pg_prepared_statements \
            union all select nullif(current_setting('app.tenant', true), '') order by 1";
        // With one client at a time, PgBouncer has one session.
        let mut other = f.backend.session(&f.url).await;
        let before = other.run(state).await;
        let db = f.db_with(Setup::ledger()).await;
        db.all("select n from t").await.unwrap();
        db.with_setting("app.tenant", "a").execute("insert into t values (1)").await.unwrap();
        db.transaction(async |tx| tx.script("set app.tenant = 'acme'").await).await.unwrap();
        assert_eq!(other.run(state).await, before);

        f.run("create procedure pick() language plpgsql as $$ begin set app.tenant = 'b'; commit; end $$").await;
        assert_eq!(not_applied(db.script("call pick()").await).kind(), ErrorKind::Misuse);
        db.script("vacuum t").await.unwrap();
        assert_eq!(other.run(state).await, before);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_wrong_password_gets_one_login() {
    run_case(pooled(), async |f| {
        let proxy =
            tower_db_retry::testing::FaultProxy::start(as_user(&f.url, "admin")).await.unwrap();
        let db = f.db_at(proxy.url(), Setup { lazy: true, ..Setup::default() }).await;
        not_applied(db.all("select n from t").await);
        assert_eq!(proxy.accepted(), 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_schema_in_the_url_is_honoured() {
    run_case(pooled(), async |f| {
        f.run("create schema shop; create table shop.t (n bigint)").await;
        let setup = Setup { properties: &["schema=shop"], ..Setup::default() };
        let db = f
            .backend
            .connect(&f.url, setup)
            .await
            .unwrap_or_else(|error| panic!("{}", full_text(&error)));
        db.execute("insert into t values (1)").await.unwrap();
        assert_eq!(
            f.backend.session(&f.url).await.run("select current_schema()::text").await,
            ["public"]
        );
        assert_eq!((f.numbers("select n from shop.t").await, f.stored().await), (vec![1], vec![]));
    })
    .await;
}
