use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tower_db_retry::ErrorKind;
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};

use super::*;

/// One session under a `RetryLayer`, and the number of retries that it has made.
struct Session<D: Numbers> {
    service: BoxCloneService<Statement, tower_db_retry::Reply<<D as StatementDriver>::Row>, Error>,
    retries: Arc<AtomicU32>,
}

impl<D: Numbers> Session<D> {
    fn new(url: &str) -> Self {
        let retries = Arc::new(AtomicU32::new(0));
        let counted = retries.clone();
        let retry =
            RetryLayer::new("connection,lock_timeout:2,0+0".parse().unwrap()).on_retry(move |_| {
                counted.fetch_add(1, SeqCst);
                ControlFlow::Continue(())
            });
        let session = DbService::session(Connector::<D>::new(url).unwrap());
        Self {
            service: BoxCloneService::new(ServiceBuilder::new().layer(retry).service(session)),
            retries,
        }
    }

    async fn send(&self, sql: &str) -> Result<u64> {
        self.run(Statement::new(D::DIALECT, sql.to_owned())).await
    }

    async fn run(&self, statement: Statement) -> Result<u64> {
        Ok(self.service.clone().oneshot(statement).await?.rows_affected)
    }
}

async fn stores_bound_values_and_rolls_back<D: Numbers>(f: &Fixture) {
    let session = Session::<D>::new(&f.url);
    let insert = |n: i64| {
        Statement::new(
            f.dialect,
            f.pick(
                "insert into t values ($1)",
                "insert into t values (?)",
                "insert into t values (?)",
            ),
        )
        .bind(n)
    };
    for (n, end) in [(1, "commit"), (2, "rollback")] {
        session.send("begin").await.unwrap();
        assert_eq!(session.run(insert(n)).await.unwrap(), 1);
        session.send(end).await.unwrap();
    }
    session.run(insert(3)).await.unwrap();

    // A COMMIT after a failure never says `Ok`.
    session.send("begin").await.unwrap();
    session.run(insert(4)).await.unwrap();
    session.send("insert into uniq values (1), (1)").await.unwrap_err();
    not_applied(session.send("commit").await);
    session.run(insert(5)).await.unwrap();
    assert_eq!(f.stored().await, [1, 3, 5]);
}

async fn retries_only_outside_a_transaction<D: Numbers>(f: &Fixture) {
    let proxy = FaultProxy::start(&f.url).await.unwrap();
    let (session, read) = (Session::<D>::new(proxy.url()), "select n from accounts");
    for (before, after, retries) in
        [(&["begin", "insert into t values (1)"][..], "rollback", 0), (&[], "select 1", 1)]
    {
        for sql in before {
            session.send(sql).await.unwrap();
        }
        proxy.inject(Trigger::sql(read), Fault::LoseReply);
        assert_eq!(session.send(read).await.is_ok(), retries > 0);
        if retries == 0 {
            // On a new connection this would commit by itself.
            not_applied(session.send("insert into t values (2)").await);
        }
        session.send(after).await.unwrap();
        assert_eq!(session.retries.load(SeqCst), retries);
    }
    session.send("begin").await.unwrap();
    session.send("insert into t values (3)").await.unwrap();
    proxy.inject(Trigger::commit(), Fault::LoseReply);
    unknown(session.send("commit").await);
    assert_eq!(f.stored().await, [3]);
}

async fn stops_a_dropped_statement<D: Numbers>(f: &Fixture) {
    let (session, mut rival) = (Session::<D>::new(&f.url), f.rival().await);
    let update = "update accounts set n = 1 where id = 2";
    tokio::select! { _ = session.send(update) => unreachable!(), () = f.until_blocked() => {} }
    eventually("it stops", async || f.running(update).await == 0).await;
    rival.run("rollback").await;
    assert_eq!(f.numbers("select n from accounts where id = 2").await, [0]);
}

async fn on_a_server<D: Numbers>(backend: Backend) {
    run_case(backend, stores_bound_values_and_rolls_back::<D>).await;
    run_case(backend, retries_only_outside_a_transaction::<D>).await;
    run_case(backend, stops_a_dropped_statement::<D>).await;
}

#[tokio::test]
async fn sqlite() {
    run_case(Backend::of::<Sqlite>(), stores_bound_values_and_rolls_back::<Sqlite>).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn postgres() {
    for path in [Path::Direct, Path::PgBouncer] {
        on_a_server::<Postgres>(Backend::of::<Postgres>().through(path)).await;
        on_a_server::<TokioPostgres>(Backend::of::<Postgres>().through(path)).await;
    }
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn mysql() {
    on_a_server::<MySql>(Backend::of::<MySql>()).await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn a_commit_after_a_procedure_rolled_back_is_not_ok() {
    run_case(Backend::of::<MySql>(), async |f| {
        f.run("create procedure give_up() rollback").await;
        let session = Session::<MySql>::new(&f.url);
        session.send("begin").await.unwrap();
        session.send("insert into t values (1)").await.unwrap();
        unknown(session.send("call give_up()").await);
        session.send("commit").await.unwrap_err();
        assert_eq!(f.stored().await, NO_ROWS);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server; run scripts/test"]
async fn behind_a_pooler_a_session_leaves_nothing() {
    run_case(Backend::of::<Postgres>().through(Path::PgBouncer), async |f| {
        let session = Session::<Postgres>::new(&f.url);
        let whole = not_applied(session.send("begin; set app.tenant = 'a'; commit").await);
        assert_eq!(whole.kind(), ErrorKind::Misuse);
        for sql in ["begin", "set app.tenant = 'a'", "insert into t values (1)", "commit"] {
            session.send(sql).await.unwrap();
        }
        let read = "select coalesce(current_setting('app.tenant', true), '')";
        assert_eq!(f.backend.session(&f.url).await.run(read).await, [""]);
        assert_eq!(f.stored().await, [1]);
    })
    .await;
}
