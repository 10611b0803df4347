use sea_orm::{DbBackend, ExecResult, QueryResult, Values};

use crate::drivers::sqlx::SqlxDriver;

/// The sqlx databases that a [`SeaOrmDb`](crate::SeaOrmDb) runs on: each one whose `sqlx-*`
/// feature is on. Use it as the bound in code that serves several.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a database that `SeaOrmDb` can run on",
    note = "use sqlx's `Postgres`, `MySql` or `Sqlite`, with its `sqlx-*` feature of tower-db-retry"
)]
pub trait SeaOrmDatabase:
    SqlxDriver<Row: Into<QueryResult>, QueryResult: Into<ExecResult>>
{
    #[doc(hidden)]
    const BACKEND: DbBackend;

    #[doc(hidden)]
    fn arguments(values: Values) -> Self::Arguments;
}

macro_rules! databases {
    ($($feature:literal => $name:ident),+) => {$(
        #[cfg(feature = $feature)]
        impl SeaOrmDatabase for sqlx::$name {
            const BACKEND: DbBackend = DbBackend::$name;

            fn arguments(values: Values) -> Self::Arguments {
                sqlx::IntoArguments::<Self>::into_arguments(sea_query_sqlx::SqlxValues(values))
            }
        }
    )+};
}

databases!("sqlx-postgres" => Postgres, "sqlx-mysql" => MySql, "sqlx-sqlite" => Sqlite);
