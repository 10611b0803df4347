//! The comparisons, by name. Every key starts with the name of the group that reports it.

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use sqlx::{MySql, Postgres, Sqlite};

use crate::contention::{deadlocks, goodput, goodput_and_latency, neighbours, overload};
use crate::report::Report;
use crate::throughput::Work::{Read, Transaction};
use crate::throughput::{beside_bare_connections, beside_the_pool, from_pool};
use crate::transfers::{Transfers, Variant};
use crate::{distance, layer, ledger, recovery, service};

type Run = Box<dyn Fn(&Report) -> LocalBoxFuture<'_, ()>>;

pub struct Group {
    pub name: String,
    pub is_headline: bool,
    pub run: Run,
}

/// A group that calls `$run` with the report, its own name and any further arguments.
macro_rules! group {
    ($name:expr, $run:expr $(, $argument:expr)*) => {{
        let name = String::from($name);
        Group {
            name: name.clone(),
            is_headline: false,
            run: Box::new(move |report| {
                let name = name.clone();
                async move { $run(report, &name $(, $argument)*).await }.boxed_local()
            }),
        }
    }};
}

const HOT: Transfers = Transfers::over(4);
const WARM: Transfers = Transfers::over(30);
const COLD: Transfers = Transfers::over(10_000);

fn headline() -> Vec<Group> {
    vec![
        group!("neighbour", neighbours),
        group!("overload", overload, HOT),
        group!("hot", goodput_and_latency::<Postgres>, HOT),
        group!("warm", goodput_and_latency::<Postgres>, WARM),
        group!("cold", goodput, COLD),
        group!("deadlock", deadlocks, 30),
        group!("deadlock_4_rows", deadlocks, 4),
        group!("reads", beside_the_pool::<Postgres>, Read, 16),
        group!("transactions", beside_the_pool::<Postgres>, Transaction, 16),
        group!("reads_rtt", distance::plain, Read),
        group!("transactions_rtt", distance::plain, Transaction),
        group!("idempotent_rtt", distance::idempotent),
        group!("service_reads", service::reads),
        group!("from_pool_transactions", from_pool, Transaction),
        group!("recovery", recovery::lag),
        group!("layer", layer::first_try_success),
    ]
}

fn further() -> Vec<Group> {
    let on_postgres =
        |name: &str, load: Transfers| group!(name, goodput_and_latency::<Postgres>, load);
    vec![
        group!("one_client_reads", beside_the_pool::<Postgres>, Read, 1),
        group!("one_client_transactions", beside_the_pool::<Postgres>, Transaction, 1),
        group!("ceiling_reads", beside_bare_connections, Read),
        group!("ceiling_transactions", beside_bare_connections, Transaction),
        group!("from_pool_reads", from_pool, Read),
        group!("mariadb_reads", beside_the_pool::<MySql>, Read, 16),
        group!("mariadb_transactions", beside_the_pool::<MySql>, Transaction, 16),
        group!("mariadb_hot", goodput_and_latency::<MySql>, HOT),
        group!("mariadb_warm", goodput_and_latency::<MySql>, WARM),
        group!("mariadb_cold", goodput_and_latency::<MySql>, COLD),
        group!("sqlite_reads", beside_the_pool::<Sqlite>, Read, 16),
        group!("sqlite_transactions", beside_the_pool::<Sqlite>, Transaction, 16),
        group!("sqlite_hot", goodput_and_latency::<Sqlite>, HOT),
        on_postgres("keyed_hot", HOT.with(Variant::Keyed)),
        on_postgres("mixed", COLD.with(Variant::Mixed)),
        on_postgres("four_processes", HOT.with(Variant::Processes)),
        on_postgres("open_below", HOT.with(Variant::Arrivals(250))),
        on_postgres("open_above", HOT.with(Variant::Arrivals(800))),
        #[cfg(all(feature = "tokio-postgres", feature = "sea-orm"))]
        group!("drivers", crate::drivers::beside_themselves),
        group!("check_cost_postgres", ledger::costs::<Postgres>),
        group!("check_cost_mariadb", ledger::costs::<MySql>),
        group!("ledger_rows_postgres", ledger::growth::<Postgres>),
        group!("ledger_rows_mariadb", ledger::growth::<MySql>),
    ]
}

#[cfg(feature = "tokio-postgres")]
fn features() -> Vec<Group> {
    use crate::features::{FEATURES, LIBRARIES, cost};

    let mut groups = Vec::new();
    for (what, feature) in FEATURES {
        for (how, library) in LIBRARIES {
            if feature.works_with(library) {
                groups.push(group!(format!("features_{what}_{how}"), cost, feature, library));
            }
        }
    }
    groups
}

pub fn all() -> Vec<Group> {
    let headline = headline().into_iter().map(|group| Group { is_headline: true, ..group });
    let groups = headline.chain(further());
    #[cfg(feature = "tokio-postgres")]
    let groups = groups.chain(features());
    groups.collect()
}

/// The group of that name, or else those whose names start so, or else the one with that key.
pub fn named<'a>(groups: &'a [Group], wanted: &str) -> Vec<&'a str> {
    let names = groups.iter().map(|group| &*group.name);
    let longer: Vec<_> = names.clone().filter(|name| name.starts_with(wanted)).collect();
    if longer.is_empty() || longer.contains(&wanted) {
        Vec::from_iter(names.filter(|name| wanted.starts_with(name)).max_by_key(|name| name.len()))
    } else {
        longer
    }
}
