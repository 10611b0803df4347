//! The other drivers beside their bare selves, on point reads and one-UPDATE transactions.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, Statement, TransactionTrait};
use sqlx::Postgres;
use sqlx::pool::PoolOptions;
use tower_db_retry::{SeaOrmDb, TokioPostgresDb};

use crate::database::{self, Database, ROWS};
use crate::measure::{Job, job};
use crate::report::Report;
use crate::throughput::{CLIENTS, rates};

const READ: &str = "select balance from bench_accounts where id = $1";
const UPDATE: &str = "update bench_accounts set balance = balance + 1 where id = $1";

fn id(random: u64) -> i64 {
    (random % ROWS) as i64
}

async fn tokio_postgres(is_read: bool) -> Job {
    job(TokioPostgresDb::connect(&Postgres::url()).await.unwrap(), move |db, random| async move {
        match is_read {
            true => db.query_one(READ, &[&id(random)]).await.is_ok(),
            false => {
                db.transaction(async |tx| tx.execute(UPDATE, &[&id(random)]).await).await.is_ok()
            }
        }
    })
}

/// A connection for each client, with its statement prepared: no pool could do better.
async fn bare_tokio_postgres(is_read: bool) -> Job {
    let mut idle = Vec::new();
    for _ in 0..CLIENTS {
        let (client, socket) =
            tokio_postgres::connect(&Postgres::url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(socket);
        let statement = client.prepare(if is_read { READ } else { UPDATE }).await.unwrap();
        idle.push((client, statement));
    }
    job(Arc::new(Mutex::new(idle)), move |idle, random| async move {
        let (mut client, statement) = idle.lock().unwrap().pop().unwrap();
        if is_read {
            client.query_one(&statement, &[&id(random)]).await.unwrap();
        } else {
            let tx = client.transaction().await.unwrap();
            tx.execute(&statement, &[&id(random)]).await.unwrap();
            tx.commit().await.unwrap();
        }
        idle.lock().unwrap().push((client, statement));
        true
    })
}

fn statement(sql: &str, random: u64) -> Statement {
    Statement::from_sql_and_values(DbBackend::Postgres, sql, [id(random).into()])
}

async fn sea_orm(is_read: bool) -> Job {
    job(
        SeaOrmDb::<Postgres>::connect(&Postgres::url()).await.unwrap(),
        move |db, random| async move {
            match is_read {
                true => db.query_one_raw(statement(READ, random)).await.is_ok(),
                false => db
                    .transaction(async |tx| tx.execute_raw(statement(UPDATE, random)).await)
                    .await
                    .is_ok(),
            }
        },
    )
}

async fn bare_sea_orm(is_read: bool) -> Job {
    let pool = database::pool(PoolOptions::<Postgres>::new(), &Postgres::url(), CLIENTS).await;
    job(sea_orm::DatabaseConnection::from(pool), move |db, random| {
        async move {
            if is_read {
                return db.query_one_raw(statement(READ, random)).await.map(drop);
            }
            let tx = db.begin().await?;
            tx.execute_raw(statement(UPDATE, random)).await?;
            tx.commit().await
        }
        .map(|result: Result<(), DbErr>| result.is_ok())
    })
}

pub async fn beside_themselves(report: &Report, name: &str) {
    for (work, is_read) in [("reads", true), ("transactions", false)] {
        database::reset::<Postgres>().await;
        let jobs = [
            tokio_postgres(is_read).await,
            bare_tokio_postgres(is_read).await,
            sea_orm(is_read).await,
            bare_sea_orm(is_read).await,
        ];
        let rates = rates(report, CLIENTS, jobs).await;
        for (driver, pair) in ["tokio_postgres", "sea_orm"].into_iter().zip(rates.chunks(2)) {
            report.more_is_better(&format!("{name}_{driver}_{work}"), pair[0], pair[1], "/s");
        }
    }
}
