//! Crashes, restarts and failovers, each on servers of its own.

mod cluster;
mod failover;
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

/// `url`, for a user whose password is their name.
fn as_user(url: &str, user: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap();
    format!("{scheme}://{user}:{user}@{}", rest.split_once('@').unwrap().1)
}
