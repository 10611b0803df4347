//! The real tiberius client against a scripted TDS server.

mod classify;
mod completion;
mod connection_strings;
mod jdbc_examples;
mod logins;
mod secrets;
mod server;
mod statements;
mod support;
mod tls;
mod transactions;
