//! Reads the connection strings of PostgreSQL, MySQL and SQLite, as many ecosystems spell them.
//!
//! Any part of such a string may belong to a password, so no error quotes a value.

pub(crate) mod address;
pub(crate) mod demands;
pub(crate) mod names;
pub(crate) mod pair;
pub(crate) mod startup;
pub(crate) mod syntax;
pub(crate) mod tls;
