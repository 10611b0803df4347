//! What each feature costs through each driver, beside the same work without the feature and
//! beside the plain driver doing the equivalent.

mod sql;
mod with_sqlx;
mod with_tokio_postgres;

use std::fmt::Debug;
use std::time::Duration;

use sqlx::{MySql, Postgres};
use tower_db_retry::{Db, Driver};

use crate::database::{self, Database, ROWS};
use crate::ledger;
use crate::report::Report;
use crate::throughput::Work::{self, Read, Transaction};
use crate::throughput::{CLIENTS, rates};
use sql::Sql;

/// Half of the time that [`Sql::slow`] takes.
const HALF_WAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Pooler(Work),
    Setting(Work),
    /// A call of a user's function, after which the session is cleaned.
    Function,
    /// A lone write, with the ledger on.
    LoneWrite,
    /// A slow statement that is dropped half-way, and then a read.
    Dropped,
}

pub const FEATURES: [(&str, Feature); 7] = [
    ("pooler_reads", Feature::Pooler(Read)),
    ("pooler_transactions", Feature::Pooler(Transaction)),
    ("setting_reads", Feature::Setting(Read)),
    ("setting_transactions", Feature::Setting(Transaction)),
    ("function", Feature::Function),
    ("lone_writes", Feature::LoneWrite),
    ("dropped", Feature::Dropped),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    SqlxPostgres,
    SqlxMySql,
    TokioPostgres,
}

pub const LIBRARIES: [(&str, Library); 3] = [
    ("sqlx_postgres", Library::SqlxPostgres),
    ("sqlx_mysql", Library::SqlxMySql),
    ("tokio_postgres", Library::TokioPostgres),
];

/// What one of our two sides does in each call.
#[derive(Clone, Copy)]
enum Call {
    Lone(&'static str),
    Transaction(&'static str),
    SlowThenRead { is_dropped: bool },
}

impl Feature {
    pub fn works_with(self, library: Library) -> bool {
        !matches!((self, library), (Self::Pooler(_), Library::SqlxMySql))
    }

    fn call(self, sql: &Sql, is_on: bool) -> Call {
        match self {
            Self::Function if is_on => Call::Lone(sql.function),
            Self::Function | Self::Pooler(Read) | Self::Setting(Read) => Call::Lone(sql.read),
            Self::Pooler(Transaction) | Self::Setting(Transaction) => Call::Transaction(sql.update),
            Self::LoneWrite => Call::Lone(sql.update),
            Self::Dropped => Call::SlowThenRead { is_dropped: is_on },
        }
    }

    fn url<DB: Database>(self, is_on: bool) -> String {
        match self {
            Self::Pooler(_) if is_on => database::server("PGBOUNCER_URL"),
            _ => DB::url(),
        }
    }

    async fn db<D: Driver<Error: Debug>, DB: Database>(self, is_on: bool) -> Db<D> {
        let mut builder = Db::<D>::builder().max_connections(CLIENTS as u32);
        if is_on && self == Self::LoneWrite {
            builder = builder.ledger(ledger::empty::<DB>("bench_ledger").await);
        }
        builder.connect(&self.url::<DB>(is_on)).await.unwrap()
    }

    /// The handle for one call: a service sets its tenant for each request.
    fn handle<D: Driver>(self, db: Db<D>, is_on: bool) -> Db<D> {
        match self {
            Self::Setting(_) if is_on => db.with_setting("app.tenant", "a"),
            _ => db,
        }
    }
}

fn id(random: u64) -> i64 {
    (random % ROWS) as i64
}

/// Whether the plain driver may keep its prepared statements behind this PgBouncer.
fn pooler_tracks_statements() -> bool {
    std::env::var_os("PGBOUNCER_TRACKS_STATEMENTS").is_some()
}

/// Whether `work` ended well, or was dropped half-way as it should be.
async fn run_slow<T, E>(is_dropped: bool, work: impl Future<Output = Result<T, E>>) -> bool {
    match is_dropped {
        true => !matches!(tokio::time::timeout(HALF_WAY, work).await, Ok(Err(_))),
        false => work.await.is_ok(),
    }
}

pub async fn cost(report: &Report, name: &str, feature: Feature, library: Library) {
    let jobs = match library {
        Library::SqlxPostgres => with_sqlx::sides::<Postgres>(feature, &sql::POSTGRES).await,
        Library::SqlxMySql => with_sqlx::sides::<MySql>(feature, &sql::MYSQL).await,
        Library::TokioPostgres => with_tokio_postgres::sides(feature).await,
    };
    let [with, without, plain] = rates(report, CLIENTS, jobs).await;
    report.more_is_better(&format!("{name}_vs_without"), with, without, "/s");
    report.more_is_better(&format!("{name}_vs_plain"), with, plain, "/s");
}
