//! Round trips are the limit on speed, so their number is asserted.

use std::cell::Cell;

use tower_db_retry::testing::FaultProxy;

use crate::harness::*;

/// The fewest of three warm runs: the pool pings a connection that a slow machine left idle.
async fn count<T>(proxy: &FaultProxy, call: impl AsyncFn() -> Result<T>) -> u64 {
    let mut fewest = u64::MAX;
    call().await.unwrap();
    for _ in 0..3 {
        let before = proxy.round_trips();
        call().await.unwrap();
        fewest = fewest.min(proxy.round_trips() - before);
    }
    fewest
}

pub async fn one_for_a_lone_statement_and_two_more_than_its_statements_for_a_transaction(
    f: &Fixture,
) {
    let read = "select n from accounts where id = 1";
    let two_statements = async |tx: &mut Tx| {
        tx.first(read).await?;
        tx.execute("insert into t values (1)").await
    };
    for setup in [Setup::default(), Setup::ledger()] {
        let (has_ledger, (db, proxy)) = (setup.ledger.is_some(), f.proxied(setup).await);
        assert_eq!(count(&proxy, async || db.first(read).await).await, 1);
        let write = count(&proxy, async || db.execute("insert into t values (1)").await).await;
        assert_eq!(write, if has_ledger { 3 } else { 1 });
        assert_eq!(count(&proxy, async || db.transaction(two_statements).await).await, 4);
        let only_reads = async || db.transaction(async |tx| tx.execute(read).await).await;
        assert_eq!(count(&proxy, only_reads).await, 3);
        if has_ledger {
            let keys = Cell::new(0);
            let key = || keys.replace(keys.get() + 1).to_string();
            assert_eq!(
                count(&proxy, async || db.idempotent(key(), 0, two_statements).await).await,
                4
            );
        }
    }
}

pub async fn one_more_for_a_call_of_the_users_function(f: &Fixture) {
    f.run(f.pick(
        "create function one() returns bigint return 1",
        "create function one() returns bigint deterministic return 1",
        "",
    ))
    .await;
    let (db, proxy) = f.proxied(Setup::default()).await;
    assert_eq!(count(&proxy, async || db.first("select one()").await).await, 2);
}
