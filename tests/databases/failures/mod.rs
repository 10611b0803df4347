//! Crashes, restarts and failovers, each on servers of its own.

mod cluster;
mod failover;
mod hosts;
mod load;
mod restart;
mod soak;
mod transaction_id;

use sqlx::{MySql, Postgres};

use crate::harness::*;

async fn own_postgres() -> (Server, Fixture) {
    let server = Server::postgres().await;
    let fixture = Fixture::on(Backend::of::<Postgres>(), server.url()).await;
    (server, fixture)
}

async fn own_mysql() -> (Server, Fixture) {
    let server = Server::mysql().await;
    let fixture = Fixture::on(Backend::of::<MySql>(), server.url()).await;
    (server, fixture)
}
