//! A server that is a millisecond away, with more clients than connections.

use std::time::Duration;

use sqlx::Postgres;
use tower_db_retry::{DbBuilder, PgDb};

use crate::database::{self, Database};
use crate::ledger;
use crate::measure::Job;
use crate::relay::Relay;
use crate::report::Report;
use crate::throughput::{Work, beside_both_pools};

const CLIENTS: usize = 64;
const CONNECTIONS: usize = 16;
const ROUND_TRIP: Duration = Duration::from_millis(1);

pub async fn plain(report: &Report, name: &str, work: Work) {
    compare(report, name, PgDb::builder(), |db| work.ours(db), work).await;
}

/// Beside sqlx's transaction, which has no such protection.
pub async fn idempotent(report: &Report, name: &str) {
    let builder = PgDb::builder().ledger(ledger::empty::<Postgres>("bench_ledger").await);
    compare(report, name, builder, ledger::idempotent, Work::Transaction).await;
}

async fn compare(
    report: &Report,
    name: &str,
    builder: DbBuilder<Postgres>,
    our_job: impl FnOnce(PgDb) -> Job,
    their_work: Work,
) {
    database::reset::<Postgres>().await;
    let relay = Relay::start(&Postgres::url(), ROUND_TRIP).await;
    let ours = our_job(database::db(builder, &relay.url, CONNECTIONS).await);
    let theirs = async |options| {
        their_work.theirs(database::pool::<Postgres>(options, &relay.url, CONNECTIONS).await)
    };
    let keys = [name.to_owned(), format!("{name}_vs_sqlx_tuned")];
    beside_both_pools(report, keys, CLIENTS, ours, theirs).await;
    println!("{name}: {relay}");
}
