//! The layer over the service, beside the ready-made `Db`.

use futures::FutureExt;
use sqlx::{Postgres, Row};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_db_retry::{Connector, DbService, Dialect, PgDb, RetryLayer, Statement};

use crate::database::{self, Database, ROWS};
use crate::measure::job;
use crate::report::Report;
use crate::throughput::{CLIENTS, Work, rates};

const READ: &str = "select balance from bench_accounts where id = $1";

pub async fn reads(report: &Report, name: &str) {
    database::reset::<Postgres>().await;
    let url = Postgres::url();
    let connector = Connector::<Postgres>::new(&url).unwrap();
    let service = RetryLayer::default().layer(DbService::pool(connector).max_connections(16));
    let layered = job(service, |mut service, random: u64| {
        async move {
            let read = Statement::new(Dialect::Postgres, READ).bind((random % ROWS) as i64);
            let rows = service.ready().await?.call(read).await?.rows;
            // Decoded, as the other side's row is.
            Ok::<i64, BoxError>(rows[0].try_get(0)?)
        }
        .map(|result| result.is_ok())
    });
    let db = Work::Read.ours(database::db(PgDb::builder(), &url, CLIENTS).await);
    let [layered, db] = rates(report, CLIENTS, [layered, db]).await;
    report.more_is_better(name, layered, db, "/s");
}
