//! Tests on real databases. Those that need a server are ignored by plain `cargo test`;
//! `scripts/test` starts the servers and runs them all.

mod adapters;
mod conformance;
mod failures;
mod gate;
mod harness;
mod http;
mod pooler;
mod sqlx_api;
