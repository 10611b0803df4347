//! The real tiberius client against a scripted TDS server.

mod classify;
mod completion;
mod connection_strings;
mod jdbc_examples;
mod ledger;
mod logins;
mod secrets;
mod server;
mod service;
mod sessions;
mod statements;
mod support;
mod tls;
mod transactions;
