//! Every fault point around COMMIT, under every check.

use tower_db_retry::testing::{Fault, FaultProxy, Trigger};
use tower_db_retry::{Dialect, ErrorKind, Reason, Stop, TxOptions};

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Check {
    TransactionId,
    Ledger,
    Lookup,
    IdempotencyKey,
}

impl Check {
    fn all(f: &Fixture) -> impl Iterator<Item = Self> {
        let by_id = (f.dialect == Dialect::Postgres).then_some(Self::TransactionId);
        by_id.into_iter().chain([Self::Ledger, Self::Lookup, Self::IdempotencyKey])
    }

    fn setup(self) -> Setup {
        match self {
            Self::TransactionId => Setup::default(),
            Self::Ledger | Self::IdempotencyKey => Setup::ledger(),
            Self::Lookup => no_check(),
        }
    }

    /// What the check sends to find out.
    fn question(self) -> Trigger {
        match self {
            Self::TransactionId => Trigger::sql("pg_xact_status('"),
            Self::Ledger | Self::IdempotencyKey => Trigger::sql("expires_at, fingerprint) values"),
            Self::Lookup => Trigger::sql("from uniq"),
        }
    }

    /// Stores `n` in `t`, and returns it.
    async fn write(self, db: &Db, n: i64, runs: &Runs) -> Result<i64> {
        let body = async |tx: &mut Tx| {
            runs.is_first();
            tx.execute(&format!("insert into t values ({n})")).await?;
            if self == Self::Lookup {
                tx.execute(&format!("insert into uniq values ({n})")).await?;
            }
            Ok(n)
        };
        let lookup =
            async |tx: &mut Tx| tx.first(&format!("select n from uniq where n = {n}")).await;
        match self {
            Self::Lookup => {
                db.transaction_with_lookup(
                    TxOptions::default().guarded_by_unique_key(),
                    body,
                    lookup,
                )
                .await
            }
            Self::IdempotencyKey => {
                db.idempotent(n.to_string(), n, body).await.map(|(value, _)| value)
            }
            _ => db.transaction(body).await,
        }
    }
}

fn no_check() -> Setup {
    Setup { no_transaction_id_check: true, ..Setup::default() }
}

/// Under each check, the call succeeds and `t` gains one row. `runs` is how often the body runs.
async fn lands_once(
    f: &Fixture,
    runs: std::ops::RangeInclusive<u32>,
    faults: impl Fn(Check) -> Vec<(Trigger, Fault)>,
) {
    let mut expected = Vec::new();
    for (n, check) in (1..).zip(Check::all(f)) {
        let ((db, proxy), counted) = (f.proxied(check.setup()).await, Runs::default());
        let injected: Vec<_> = faults(check)
            .into_iter()
            .map(|(trigger, fault)| proxy.inject(trigger, fault))
            .collect();
        let written = check.write(&db, n, &counted).await;
        assert_eq!(written.unwrap_or_else(|error| panic!("{check:?}: {}", full_text(&error))), n);
        assert!(injected.iter().all(|fault| fault.count() > 0), "{check:?}: a fault did not fire");
        assert!(runs.contains(&counted.count()), "{check:?}: {} runs", counted.count());
        f.until_no_transaction_is_open().await;
        expected.push(n);
        assert_eq!(f.stored().await, expected, "{check:?}");
    }
}

fn write() -> Trigger {
    Trigger::sql("insert into t values")
}

pub async fn cut_before_a_write(f: &Fixture) {
    lands_once(f, 2..=2, |_| vec![(write(), Fault::CutBefore)]).await;
}

pub async fn cut_during_a_write(f: &Fixture) {
    lands_once(f, 2..=2, |_| vec![(write(), Fault::CutDuring)]).await;
}

pub async fn cut_before_commit(f: &Fixture) {
    lands_once(f, 2..=2, |_| vec![(Trigger::commit(), Fault::CutBefore)]).await;
}

pub async fn cut_during_commit(f: &Fixture) {
    lands_once(f, 1..=2, |_| vec![(Trigger::commit(), Fault::CutDuring)]).await;
}

pub async fn commit_reply_lost(f: &Fixture) {
    lands_once(f, 1..=1, |_| vec![(Trigger::commit(), Fault::LoseReply)]).await;
}

/// The case that "look it up, then retry" gets wrong. The lookup does rerun, into the unique key.
pub async fn commit_delivered_late(f: &Fixture) {
    lands_once(f, 1..=2, |_| vec![(Trigger::commit(), Fault::DeliverLate(millis(150)))]).await;
}

pub async fn cut_during_the_check(f: &Fixture) {
    for fault in [Fault::LoseReply, Fault::CutBefore] {
        lands_once(f, 1..=2, |check| {
            vec![(Trigger::commit(), fault), (check.question().times(2), Fault::LoseReply)]
        })
        .await;
        f.run("delete from t; delete from uniq; delete from db_retry_ledger").await;
    }
}

pub async fn cut_during_the_rerun(f: &Fixture) {
    // The lookup's own transaction sends a COMMIT too.
    let last_commit = |check| Trigger::commit().skip(u64::from(check == Check::Lookup));
    lands_once(f, 3..=3, |check| {
        vec![
            (Trigger::commit(), Fault::CutBefore),
            (write().skip(1), Fault::CutDuring),
            (last_commit(check), Fault::LoseReply),
        ]
    })
    .await;
}

pub async fn a_check_whose_first_two_connects_fail(f: &Fixture) {
    lands_once(f, 1..=1, |_| {
        vec![(Trigger::commit(), Fault::LoseReply), (Trigger::connect().times(2), Fault::CutBefore)]
    })
    .await;
}

async fn is_unknown_and_not_rerun(call: impl Future<Output = Result<i64>>, runs: &Runs) {
    let error = unknown(call.await);
    assert_eq!(
        (error.kind(), error.failure().reason),
        (ErrorKind::CommitUnknown, Reason::CommitUnknown)
    );
    assert_eq!((runs.count(), error.stop()), (1, Some(Stop::MayBeApplied)));
}

pub async fn a_check_that_never_connects(f: &Fixture) {
    for (n, check) in (1..).zip(Check::all(f)) {
        let (db, proxy) =
            f.proxied(Setup { check_timeout: Some(millis(300)), ..check.setup() }).await;
        proxy.inject(Trigger::commit(), Fault::LoseReply);
        proxy.inject(Trigger::connect().always(), Fault::CutBefore);
        let runs = Runs::default();
        is_unknown_and_not_rerun(check.write(&db, n, &runs), &runs).await;
        assert_eq!(f.stored().await, Vec::from_iter(1..=n));
    }
}

pub async fn with_no_check_a_lost_commit_is_unknown(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup { rules: "connection,timeout:5", ..no_check() }).await;
    proxy.inject(Trigger::commit(), Fault::LoseReply);
    let runs = Runs::default();
    is_unknown_and_not_rerun(Check::TransactionId.write(&db, 1, &runs), &runs).await;
    assert_eq!(f.stored().await, [1]);
}

/// A lock timeout on the ledger's key, or "in progress", is no answer.
pub async fn a_commit_later_than_the_checks_patience_is_unknown(f: &Fixture) {
    // On PostgreSQL the ledger's row goes with COMMIT, so the fence need not wait.
    let must_wait = |check: &Check| {
        *check != Check::Lookup
            && (f.dialect != Dialect::Postgres || *check == Check::TransactionId)
    };
    for (n, check) in (1..).zip(Check::all(f).filter(must_wait)) {
        let setup = Setup {
            check_timeout: Some(millis(1300)),
            session_sql: f.impatient().session_sql,
            ..check.setup()
        };
        let ((db, proxy), runs) = (f.proxied(setup).await, Runs::default());
        let late = proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(2500)));
        is_unknown_and_not_rerun(check.write(&db, n, &runs), &runs).await;
        late.finished().await;
        assert_eq!(f.stored().await, Vec::from_iter(1..=n));
    }
}

pub async fn a_timeout_during_commit_is_settled(f: &Fixture) {
    let limit = Some(millis(700));
    let mut n = 0;
    for check in Check::all(f).take(2) {
        for (setup, fault) in [
            (Setup { attempt_timeout: limit, ..check.setup() }, Fault::DelayReply(millis(5000))),
            (Setup { reply_timeout: limit, ..check.setup() }, Fault::Stall),
        ] {
            let (db, proxy) = f.proxied(Setup { rules: "timeout:1", ..setup }).await;
            proxy.inject(Trigger::commit(), fault);
            n += 1;
            assert_eq!(check.write(&db, n, &Runs::default()).await.unwrap(), n);
            assert_eq!(f.stored().await, Vec::from_iter(1..=n));
        }
    }
}

pub async fn a_commit_that_surely_failed_is_left_to_the_rules(f: &Fixture) {
    for check in Check::all(f).filter(|check| *check != Check::Lookup) {
        let (db, proxy) = f.proxied(Setup { rules: "none", ..check.setup() }).await;
        proxy.inject(Trigger::commit(), Fault::CutBefore);
        assert_eq!(
            not_applied(check.write(&db, 1, &Runs::default()).await).stop(),
            Some(Stop::NoRule)
        );
    }
    assert_eq!(f.stored().await, NO_ROWS);
}

pub async fn a_read_only_transaction_reruns_with_no_check(f: &Fixture) {
    let (db, proxy) = f.proxied(no_check()).await;
    proxy.inject(Trigger::commit(), Fault::LoseReply);
    let read = db.transaction_with(TxOptions::default().read_only(), async |tx| {
        Ok(tx.all("select id from accounts").await?.len() as i64)
    });
    assert_eq!((read.await.unwrap(), db.retries().len()), (4, 1));
}

pub async fn a_lost_commit_that_another_call_overtook_gets_its_result(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup { rules: "none", ..Setup::ledger() }).await;
    let (other_process, held) =
        (f.db_with(Setup::ledger()).await, proxy.inject(Trigger::commit(), Fault::Stall));
    let overtake = async {
        held.fired().await;
        proxy.refuse();
        proxy.cut_all();
        other_process
            .idempotent("a", 0, async |tx| tx.execute("insert into t values (2)").await.map(|_| 2))
            .await
            .unwrap();
        proxy.resume().unwrap();
    };
    let ours =
        db.idempotent("a", 0, async |tx| tx.execute("insert into t values (1)").await.map(|_| 1));
    assert_eq!((tokio::join!(ours, overtake).0.unwrap(), f.stored().await), ((2, true), vec![2]));
}

async fn look_in_t(tx: &mut Tx) -> Result<Option<i64>> {
    tx.first("select n from t").await
}

pub async fn with_no_unique_key_an_absent_row_allows_no_rerun(f: &Fixture) {
    let (db, proxy): (Db, FaultProxy) =
        f.proxied(Setup { check_timeout: Some(millis(1500)), ..no_check() }).await;
    let runs = Runs::default();
    let body = async |tx: &mut Tx| {
        runs.is_first();
        tx.execute("insert into t values (7)").await
    };
    proxy.inject(Trigger::commit(), Fault::CutBefore);
    is_unknown_and_not_rerun(
        db.transaction_with_lookup(TxOptions::default(), body, look_in_t),
        &runs,
    )
    .await;

    proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(150)));
    assert_eq!(db.transaction_with_lookup(TxOptions::default(), body, look_in_t).await.unwrap(), 7);
    assert_eq!((runs.count(), f.stored().await), (2, vec![7]));
}

pub async fn a_rerun_that_declines_keeps_the_doubt(f: &Fixture) {
    let ((db, proxy), runs) = (f.proxied(no_check()).await, Runs::default());
    let late = proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(1500)));
    let body = async |tx: &mut Tx| {
        if runs.is_first() { tx.execute("insert into t values (7)").await } else { Err(declined()) }
    };
    let result = db
        .transaction_with_lookup(TxOptions::default().guarded_by_unique_key(), body, look_in_t)
        .await;
    assert_eq!(unknown(result).kind(), ErrorKind::CommitUnknown);
    late.finished().await;
    assert_eq!(f.stored().await, [7]);
}

/// It arrives long after the check, or after the check's own reply was lost.
pub async fn a_fenced_commit_never_lands(f: &Fixture) {
    for (n, check) in (1..).zip([Check::Ledger, Check::IdempotencyKey]) {
        let (db, proxy) = f.proxied(check.setup()).await;
        let late = proxy.inject(Trigger::commit(), Fault::DeliverLate(millis(400)));
        proxy.inject(check.question(), Fault::LoseReply);
        assert_eq!(check.write(&db, n, &Runs::default()).await.unwrap(), n);
        late.finished().await;
        f.until_no_transaction_is_open().await;
        assert_eq!(f.stored().await, Vec::from_iter(1..=n));
    }
}

pub async fn with_the_ledger_a_lone_write_is_settled(f: &Fixture) {
    let (db, proxy) = f.proxied(Setup::ledger()).await;
    let faults =
        [Fault::CutBefore, Fault::CutDuring, Fault::LoseReply, Fault::DeliverLate(millis(50))];
    let mut n = 0;
    for (trigger, fault) in
        [write(), Trigger::commit()].iter().flat_map(|at| faults.map(|fault| (at, fault)))
    {
        let injected = proxy.inject(trigger.clone(), fault);
        n += 1;
        db.execute(&format!("insert into t values ({n})")).await.unwrap();
        injected.finished().await;
    }
    f.until_no_transaction_is_open().await;
    assert_eq!(f.stored().await, Vec::from_iter(1..=n));
}
