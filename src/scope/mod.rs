//! Is a transaction open? The request can say so, or an ambient scope, or the SQL that passed.

mod ambient;
mod tracker;

pub use ambient::TransactionScope;
pub(crate) use tracker::{Announced, SenderId, Sent, Tracker};
