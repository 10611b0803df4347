//! Runs the conformance suite through each driver.

mod db_service;
mod sea_orm;
mod sqlx;
mod tiberius;
mod tokio_postgres;
