//! Silent connections, statements that nobody waits for, and the pool's upkeep.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::sync::Barrier;
use tokio::time::timeout;
use tower_db_retry::testing::{Fault, Trigger};
use tower_db_retry::{Availability, Reason, TxOptions};

use crate::harness::*;

const SILENCE: Duration = Duration::from_millis(1200);

fn watchful(setup: Setup) -> Setup {
    Setup { silence_timeout: Some(SILENCE), connect_timeout: Some(millis(2000)), ..setup }
}

async fn open_connections(db: &Db, count: usize) {
    let all_open = Barrier::new(count);
    let hold = async |_: &mut Tx| {
        all_open.wait().await;
        Ok(0)
    };
    try_join_all((0..count).map(|_| db.transaction(hold))).await.unwrap();
}

pub async fn reads_recover_when_every_connection_goes_silent(f: &Fixture) {
    let (db, proxy) =
        f.proxied(watchful(Setup { max_connections: Some(4), ..Setup::default() })).await;
    open_connections(&db, 4).await;
    proxy.silence_all();
    let reads = try_join_all((0..8).map(|_| db.first("select count(*) from accounts")));
    assert_eq!(reads.await.unwrap(), [Some(4); 8]);
    assert_eq!(db.inner.stats().availability, Availability::Up);
}

pub async fn silence_is_decided_as_any_lost_connection_is(f: &Fixture) {
    let (db, proxy) = f.proxied(watchful(Setup::default())).await;
    proxy.inject(Trigger::sql("insert into t values (1)"), Fault::SilenceReply);
    assert_eq!(unknown(db.execute("insert into t values (1)").await).attempts(), 1);
    f.until_no_transaction_is_open().await;
    f.run("delete from t").await;

    // The rerun needs the lock that the silent session holds.
    let (db, proxy) = f.proxied(watchful(Setup::ledger())).await;
    let faults = [
        (Trigger::begin(), Fault::Silence),
        (Trigger::sql("insert into t values (2)"), Fault::Silence),
        (Trigger::commit(), Fault::Silence),
        (Trigger::commit(), Fault::SilenceReply),
    ];
    for (trigger, fault) in faults {
        let silenced = proxy.inject(trigger, fault);
        db.transaction_with(TxOptions::default().contention_key(1), async |tx| {
            tx.execute("update accounts set n = n + 1 where id = 1").await?;
            tx.execute("insert into t values (2)").await
        })
        .await
        .unwrap();
        assert_eq!(silenced.count(), 1);
    }
    assert_eq!(f.numbers("select n from accounts where id = 1").await, [4]);
    assert_eq!(f.stored().await, [2; 4]);
}

/// As a role that sees only its own sessions, with the pool full.
pub async fn a_slow_statement_on_a_healthy_server_is_left_alone(f: &Fixture) {
    let user = &f.name;
    f.run(&f.pick(
        format!("alter database {user} set role = pg_read_all_data"),
        format!("create user {user} identified by '{user}'; grant all on {user}.* to {user}"),
        String::new(),
    ))
    .await;
    let url = f.pick(f.url.clone(), as_user(&f.url, user), String::new());
    let db = f.db_at(&url, watchful(Setup { rules: "none", ..Setup::one_connection() })).await;
    let slow =
        f.pick("select 0::bigint from pg_sleep(2.5)", "select cast(sleep(2.5) as signed)", "");
    assert_eq!(db.first(slow).await.unwrap(), Some(0));
    f.run(&f.pick("select 1".into(), format!("drop user {user}"), String::new())).await;
}

pub async fn dropped_statements_are_stopped_and_their_connections_kept(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup { max_connections: Some(4), ..Setup::default() }).await;
    open_connections(&db, 4).await;
    let mut rival = f.rival().await;
    let update = "update accounts set n = n + 1 where id = 2";
    for _ in 0..4 {
        let calls = join_all((0..8).map(|_| db.execute(update)));
        let most = async {
            loop {
                assert!(f.running(update).await <= 4);
            }
        };
        timeout(millis(200), futures::future::join(calls, most)).await.unwrap_err();
    }
    eventually("none is running", async || f.running(update).await == 0).await;
    open_connections(&db, 4).await;
    rival.run("rollback").await;
    assert_eq!(f.numbers("select n from accounts where id = 2").await, [0]);
    // One more asked the server to stop them.
    assert!(proxy.accepted() <= 8, "{} logins", proxy.accepted());
}

pub async fn a_timeout_or_a_deadline_stops_a_running_statement(f: &Fixture) {
    let limit = Some(millis(300));
    let mut rival = f.rival().await;
    let update = "update accounts set n = n + 1 where id = 2";
    for setup in [
        Setup { query_timeout: limit, ..Setup::one_connection() },
        Setup { deadline: limit, ..Setup::one_connection() },
    ] {
        let db = f.db_with(setup).await;
        assert_eq!(unknown(db.execute(update).await).failure().reason, Reason::Timeout);
        eventually("it stops", async || f.running(update).await == 0).await;
        not_applied(db.transaction(async |tx| tx.execute(update).await).await);
        eventually("it stops", async || f.running(update).await == 0).await;
    }
    rival.run("rollback").await;
    assert_eq!(f.numbers("select n from accounts where id = 2").await, [0]);
}

pub async fn a_timeout_fires_while_rows_keep_arriving(f: &Fixture) {
    let db = f.db_with(Setup { query_timeout: Some(millis(300)), ..Setup::one_connection() }).await;
    f.run(&format!("insert into ballast values (0){}", ", (0)".repeat(999))).await;
    let endless = "select a.n from ballast a, ballast b, ballast c, ballast d";
    assert_eq!(not_applied(db.execute(endless).await).failure().reason, Reason::Timeout);
    eventually("it stops", async || f.running(endless).await == 0).await;
    assert_eq!(db.first("select count(*) from accounts").await.unwrap(), Some(4));
}

pub async fn the_pool_keeps_its_minimum_and_closes_what_is_idle_or_old(f: &Fixture) {
    let setup =
        Setup { min_connections: Some(2), idle_timeout: Some(millis(200)), ..Setup::default() };
    let (db, proxy) = f.proxied(setup).await;
    eventually("the minimum is open", async || proxy.open_connections() == 2).await;
    open_connections(&db, 5).await;
    eventually("the rest close", async || proxy.open_connections() == 2).await;

    let (db, proxy) =
        f.proxied(Setup { max_lifetime: Some(millis(200)), ..Setup::default() }).await;
    eventually("an idle one closes at its age", async || proxy.open_connections() == 0).await;
    assert_eq!(db.all("select n from t").await.unwrap(), NO_ROWS);
}
