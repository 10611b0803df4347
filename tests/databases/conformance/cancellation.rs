//! Drops a call at each stage, and looks for what it left behind.

use futures::future::LocalBoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tower_db_retry::TxOptions;
use tower_db_retry::testing::{Fault, FaultProxy, Trigger};

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Key,
    Acquire,
    Connect,
    Begin,
    Body,
    Commit,
    Check,
    Rollback,
    Wait,
}

/// Resolves once the call is held at `stage`.
fn hold_at<'a>(stage: Stage, db: &'a Db, proxy: &FaultProxy) -> LocalBoxFuture<'a, ()> {
    let insert = || Trigger::sql("insert into t values");
    let stalled = match stage {
        Stage::Key | Stage::Acquire => {
            return Box::pin(eventually("it queues", async || db.inner.stats().calls == 2));
        }
        Stage::Wait => {
            proxy.inject(insert(), Fault::CutBefore);
            return Box::pin(db.retried());
        }
        Stage::Connect => Trigger::connect(),
        Stage::Begin => Trigger::begin(),
        Stage::Body => insert(),
        Stage::Commit => Trigger::commit(),
        Stage::Rollback => Trigger::rollback(),
        Stage::Check => {
            proxy.inject(Trigger::commit(), Fault::CutBefore);
            Trigger::sql("expires_at, fingerprint) values")
        }
    };
    let stall = proxy.inject(stalled, Fault::Stall);
    Box::pin(async move { stall.fired().await })
}

/// The gate's stage is in `gate.rs`.
pub async fn a_call_dropped_at_any_stage_leaks_nothing(f: &Fixture) {
    use Stage::*;
    let keyed = || TxOptions::default().contention_key(1);
    let tasks = Handle::current().metrics().num_alive_tasks();
    for stage in [Key, Acquire, Connect, Begin, Body, Commit, Check, Rollback, Wait] {
        let proxy = FaultProxy::start(&f.url).await.unwrap();
        let setup = Setup {
            max_connections: Some(1),
            rules: "connection:1,60",
            lazy: true,
            ..Setup::ledger()
        };
        let db = f.db_at(proxy.url(), setup).await;
        let (holding, runs) = (Notify::new(), Runs::default());

        let holder = async {
            if matches!(stage, Key | Acquire) {
                let options = if stage == Key { keyed() } else { TxOptions::default() };
                db.transaction_with(options, async |_| {
                    holding.notify_one();
                    std::future::pending().await
                })
                .await
                .ok();
            }
            holding.notify_one();
            std::future::pending::<()>().await;
        };
        let call = async {
            holding.notified().await;
            db.transaction_with(keyed(), async |tx| {
                runs.is_first();
                tx.execute("insert into t values (1)").await?;
                if stage == Rollback { Err(declined()) } else { Ok(0) }
            })
            .await
        };
        tokio::select! {
            () = hold_at(stage, &db, &proxy) => {}
            () = holder => unreachable!(),
            result = call => panic!("{stage:?}: the call ended with {result:?}"),
        }

        let stats = db.inner.stats();
        assert_eq!((stats.calls, stats.queued), (0, 0), "{stage:?}");
        f.until_no_transaction_is_open().await;
        assert!(runs.count() <= 1, "{stage:?}");

        db.transaction_with(keyed(), async |tx| tx.execute("insert into t values (2)").await)
            .await
            .unwrap();
        assert_eq!(f.stored().await, [2], "{stage:?}");
        f.run("delete from t").await;
        drop(db);
        eventually("no connection is left", async || proxy.open_connections() == 0).await;
    }
    eventually("no task is left", async || Handle::current().metrics().num_alive_tasks() <= tasks)
        .await;
}

/// After opaque SQL, `Db` asks whether the session is clean. No answer must count as "no".
pub async fn a_session_whose_check_is_lost_or_dropped_is_not_lent_again(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::one_connection()).await;
    let check = || Trigger::sql(f.pick("statement_timestamp", "savepoint db_retry_0", ""));
    let batch = "insert into t values (1); insert into t values (2)";
    proxy.inject(check(), Fault::CutBefore);
    assert_eq!(unknown(db.script(batch).await).attempts(), 1);
    assert_eq!(db.inner.stats().connections, 0);

    let stall = proxy.inject(check(), Fault::Stall);
    tokio::select! { _ = db.script(batch) => unreachable!(), () = stall.fired() => {} }
    eventually("it is closed", async || db.inner.stats().connections == 0).await;
    db.execute("insert into t values (3)").await.unwrap();
    assert_eq!(f.stored().await, [1, 1, 2, 2, 3]);
}
