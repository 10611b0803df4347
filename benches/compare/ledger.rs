//! What the commit checks cost, in time and in rows.

use futures::{StreamExt, stream};
use tower_db_retry::{Db, Dialect, Ledger};

use crate::database::{self, Database, ROWS};
use crate::measure::{Job, job};
use crate::report::Report;
use crate::throughput::{CLIENTS, Work, rates};
use crate::tuning;

pub async fn empty<DB: Database>(table: &str) -> Ledger {
    let ledger = Ledger::default().table(table);
    let create = ledger.ddl(DB::DIALECT).unwrap();
    database::script::<DB>(&format!("drop table if exists {table}; {create}")).await;
    ledger
}

async fn filled<DB: Database>(rows: u64) -> Ledger {
    let table = format!("bench_ledger_{rows}");
    let ledger = empty::<DB>(&table).await;
    let select = match DB::DIALECT {
        Dialect::Postgres => {
            format!("select sha256(n::text::bytea), 1, 4e9 from generate_series(1, {rows}) n")
        }
        _ => format!("select unhex(sha2(seq, 256)), 1, 4e9 from seq_1_to_{rows}"),
    };
    let fill = format!("insert into {table} (id, format, expires_at) {select} order by 1");
    database::script::<DB>(&fill).await;
    ledger
}

/// A one-UPDATE transaction under a new key each time.
pub fn idempotent<DB: Database>(db: Db<DB>) -> Job {
    job(db, |db, random: u64| async move {
        db.idempotent(random.to_string(), &random, async |tx| DB::add(tx, random % ROWS, 1).await)
            .await
            .is_ok()
    })
}

/// One-UPDATE transactions with each check, beside the same with none.
pub async fn costs<DB: Database>(report: &Report, name: &str) {
    database::reset::<DB>().await;
    let small = filled::<DB>(10_000).await;
    let large = filled::<DB>((1e6 * tuning::scale()) as u64).await;
    let (url, builder) = (DB::url(), Db::<DB>::builder);
    let db = |builder| database::db(builder, &url, CLIENTS);
    let jobs = [
        Work::Transaction.ours(db(builder().transaction_id_check(false)).await),
        Work::Transaction.ours(db(builder()).await),
        Work::Transaction.ours(db(builder().ledger(small)).await),
        Work::Transaction.ours(db(builder().ledger(large.clone())).await),
        idempotent(db(builder().ledger(large)).await),
    ];
    let [none, checked @ ..] = rates(report, CLIENTS, jobs).await;
    let checks = ["default", "ledger_10k", "ledger_1m", "idempotent_1m"];
    for (check, rate) in checks.into_iter().zip(checked) {
        report.more_is_better(&format!("{name}_{check}"), rate, none, "/s, against no check");
    }
}

/// How many rows a million transactions without a key leave behind.
pub async fn growth<DB: Database>(_: &Report, name: &str) {
    database::reset::<DB>().await;
    let builder = Db::<DB>::builder().ledger(empty::<DB>("bench_ledger").await);
    let db = database::db(builder, &DB::url(), CLIENTS).await;
    let (count, transaction) = ((1e6 * tuning::scale()) as u64, Work::Transaction.ours(db.clone()));
    stream::iter(0..count)
        .map(|number| tokio::spawn(transaction(number)))
        .buffer_unordered(CLIENTS)
        .for_each(async |committed| assert!(committed.unwrap()))
        .await;
    let rows = DB::number(&db, "select count(*) from bench_ledger").await.unwrap();
    println!("{name}: {rows} rows in the ledger after {count} transactions");
}
