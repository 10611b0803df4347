//! The three sides of a feature case, through tokio-postgres.

use std::sync::{Arc, Mutex};

use sqlx::Postgres;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, NoTls, Statement};
use tower_db_retry::TokioPostgres;

use super::sql::{POSTGRES as SQL, POSTGRES_MARKED_UPDATE};
use super::{Call, Feature, id, pooler_tracks_statements, run_slow};
use crate::measure::{Job, job};
use crate::throughput::CLIENTS;
use crate::throughput::Work::{Read, Transaction};

/// With the feature, without it, and a bare connection for each client: no pool could do better.
pub async fn sides(feature: Feature) -> [Job; 3] {
    SQL.set_up::<Postgres>().await;
    let mut idle = Vec::new();
    for _ in 0..CLIENTS {
        idle.push(Plain::connect(feature).await.unwrap());
    }
    let plain = job(Arc::new(Mutex::new(idle)), move |idle, random| async move {
        let connection = idle.lock().unwrap().pop().unwrap();
        let succeeded = connection.call(feature, id(random)).await.is_ok();
        idle.lock().unwrap().push(connection);
        succeeded
    });
    [ours(feature, true).await, ours(feature, false).await, plain]
}

async fn ours(feature: Feature, is_on: bool) -> Job {
    job(feature.db::<TokioPostgres, Postgres>(is_on).await, move |db, random| async move {
        let (db, id) = (feature.handle(db, is_on), id(random));
        match feature.call(&SQL, is_on) {
            Call::Lone(text) => db.query(text, &[&id]).await.is_ok(),
            Call::Transaction(text) => {
                db.transaction(async |tx| tx.query(text, &[&id]).await).await.is_ok()
            }
            Call::SlowThenRead { is_dropped } => {
                run_slow(is_dropped, db.query(SQL.slow, &[&id])).await
                    && db.query(SQL.read, &[&id]).await.is_ok()
            }
        }
    })
}

struct Plain {
    client: Client,
    /// Empty behind a pooler that would lose them.
    prepared: Vec<(&'static str, Statement)>,
}

impl Plain {
    async fn connect(feature: Feature) -> Result<Self, Error> {
        let (client, socket) =
            tokio_postgres::connect(&feature.url::<Postgres>(true), NoTls).await?;
        tokio::spawn(socket);
        let mut prepared = Vec::new();
        if !matches!(feature, Feature::Pooler(_)) || pooler_tracks_statements() {
            for text in [SQL.read, SQL.update, SQL.function, SQL.slow, POSTGRES_MARKED_UPDATE] {
                prepared.push((text, client.prepare(text).await?));
            }
        }
        Ok(Self { client, prepared })
    }

    async fn run(&self, text: &str, id: i64) -> Result<(), Error> {
        match self.prepared.iter().find(|(known, _)| *known == text) {
            Some((_, statement)) => self.client.query(statement, &[&id]).await.map(drop),
            None => self.client.query_typed(text, &[(&id, Type::INT8)]).await.map(drop),
        }
    }

    async fn transaction(&self, begin: &str, text: &str, id: i64) -> Result<(), Error> {
        self.client.batch_execute(begin).await?;
        self.run(text, id).await?;
        self.client.batch_execute("commit").await
    }

    async fn call(&self, feature: Feature, id: i64) -> Result<(), Error> {
        let with_setting = SQL.begin_with_setting;
        match feature {
            Feature::Pooler(Read) => self.run(SQL.read, id).await,
            Feature::Pooler(Transaction) => self.transaction("begin", SQL.update, id).await,
            Feature::Setting(Read) => self.transaction(with_setting, SQL.read, id).await,
            Feature::Setting(Transaction) => self.transaction(with_setting, SQL.update, id).await,
            Feature::Function => {
                self.run(SQL.function, id).await?;
                self.client.batch_execute(SQL.clean_up).await
            }
            Feature::LoneWrite => self.run(POSTGRES_MARKED_UPDATE, id).await,
            Feature::Dropped => {
                assert!(run_slow(true, self.run(SQL.slow, id)).await);
                self.run(SQL.read, id).await
            }
        }
    }
}
