//! Tests of what only the crate can see.

mod edges;
mod effects;
mod flags;
mod fuzz;
mod session;
