//! One small adapter for each driver, behind its feature.

#[cfg(any(feature = "sqlx-postgres", feature = "tokio-postgres"))]
mod copy;
#[cfg(feature = "sea-orm")]
pub(crate) mod sea_orm;
#[cfg(feature = "sqlx")]
#[cfg_attr(not(feature = "full"), allow(unused, reason = "`sea-orm` alone has no database"))]
pub(crate) mod sqlx;
#[cfg(feature = "tiberius")]
pub(crate) mod tiberius;
#[cfg(feature = "tokio-postgres")]
pub(crate) mod tokio_postgres;
