//! SeaORM: `Db` and `Tx` are its connections, and sqlx does the work underneath.

mod connection;
mod database;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sea_orm::DbErr;
use sqlx::Pool;
use tower::BoxError;

pub use database::SeaOrmDatabase;

use crate::db::{Db, DbBuilder};
use crate::dialect::Dialect;
use crate::engine::TextRows;
use crate::failure::Error;
use crate::service::Driver;

/// A [`Db`] for SeaORM, on sqlx's `Postgres`, `MySql` or `Sqlite`. Entities and active models take
/// `&db` and `tx` where they took a `DatabaseConnection` and a `DatabaseTransaction`.
///
/// ```
/// # mod tag {
/// #     use sea_orm::entity::prelude::*;
/// #     #[derive(Clone, Debug, DeriveEntityModel)] #[sea_orm(table_name = "tags")]
/// #     pub struct Model { #[sea_orm(primary_key)] pub id: i32, pub name: String }
/// #     #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)] pub enum Relation {}
/// #     impl ActiveModelBehavior for ActiveModel {}
/// # }
/// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), sea_orm::DbErr> {
/// use sea_orm::{ActiveModelTrait, ConnectionTrait, EntityTrait, Set, sqlx::Sqlite};
/// use tower_db_retry::SeaOrmDb;
///
/// let db = SeaOrmDb::<Sqlite>::connect("sqlite::memory:").await?;
/// db.execute_unprepared("create table tags (id integer primary key, name text)").await?;
///
/// let new = tag::ActiveModel { name: Set("sale".into()), ..Default::default() };
/// let stored = db.transaction(async |tx| new.clone().insert(tx).await).await?;
/// assert!(tag::Entity::find_by_id(stored.id).one(&db).await?.is_some());
/// # Ok::<_, sea_orm::DbErr>(()) }
/// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
/// ```
///
/// # What differs from SeaORM's own connection
///
/// - There is no `TransactionTrait`: neither its `FnOnce` closure nor the code between its `begin`
///   and `commit` can run again. Use [`Db::transaction`] and [`Tx::savepoint`](crate::Tx::savepoint).
///   Migrations, and the nested saves and deletes of `ActiveModelEx`, need SeaORM's own connection.
/// - An error's [`outcome`](Error::outcome) covers one statement. Without `RETURNING`, as on MySQL,
///   an active model's `insert` and `update` write and then read, and the read can fail with the
///   write stored. In a transaction the outcome covers both.
/// - A stream on a `Tx` reads all its rows first, so that the body can use `tx` between them.
pub type SeaOrmDb<DB> = Db<SeaOrm<DB>>;

/// The [`Driver`] of a [`SeaOrmDb`]. Its calls fail with `DbErr`, from which `Error::from` and
/// [`Error::find`] get the [`Error`].
pub struct SeaOrm<DB>(PhantomData<fn() -> DB>);

impl<DB: SeaOrmDatabase> Driver for SeaOrm<DB> {
    const DIALECT: Dialect = DB::DIALECT;
    const STARTUP_SETTINGS: &'static [&'static str] = DB::STARTUP_SETTINGS;
    const LOGS_NOTICES: bool = DB::LOGS_NOTICES;
    const SURVIVES_DROP: bool = DB::SURVIVES_DROP;
    type Connection = <DB as Driver>::Connection;
    type Options = DB::Options;
    type Error = DbErr;

    fn options(url: &str) -> Result<Self::Options, BoxError> {
        DB::options(url)
    }

    fn address(options: &Self::Options) -> Option<String> {
        DB::address(options)
    }

    fn port(options: &Self::Options) -> Option<u16> {
        DB::port(options)
    }

    fn database(options: &Self::Options) -> Option<String> {
        DB::database(options)
    }

    fn connect(
        options: &Self::Options,
    ) -> impl Future<Output = Result<Self::Connection, Error>> + Send {
        DB::connect(options)
    }

    fn batch(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = Result<TextRows, Error>> + Send {
        DB::batch(connection, sql)
    }

    fn ping(connection: &mut Self::Connection) -> impl Future<Output = Result<(), Error>> + Send {
        DB::ping(connection)
    }

    fn batch_prepared(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = Result<Option<TextRows>, Error>> + Send {
        DB::batch_prepared(connection, sql)
    }

    fn forget_statements(
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        DB::forget_statements(connection)
    }

    fn interrupter(
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<Option<Arc<AtomicBool>>, Error>> + Send {
        DB::interrupter(connection)
    }

    fn close(connection: Self::Connection) -> impl Future<Output = ()> + Send {
        DB::close(connection)
    }
}

// Under sqlx's names, these would make a plain `Db::from_pool(pool)` ambiguous.
impl<DB: SeaOrmDatabase> Db<SeaOrm<DB>> {
    /// [`Db::from_pool`] for SeaORM. A `DatabaseConnection` gives its pool from
    /// `get_postgres_connection_pool` and the like.
    ///
    /// ```
    /// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), sea_orm::DbErr> {
    /// use sea_orm::{ConnectionTrait, Database};
    /// use tower_db_retry::SeaOrmDb;
    ///
    /// let for_migrations = Database::connect("sqlite::memory:").await?;
    /// for_migrations.execute_unprepared("create table tags (name text)").await?;
    ///
    /// let db = SeaOrmDb::from_sqlx_pool(for_migrations.get_sqlite_connection_pool().clone());
    /// db.execute_unprepared("insert into tags values ('sale')").await?;
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
    /// ```
    pub fn from_sqlx_pool(pool: Pool<DB>) -> Self {
        Self::builder().build_with_sqlx_pool(pool).expect("the default settings are valid")
    }
}

impl<DB: SeaOrmDatabase> DbBuilder<SeaOrm<DB>> {
    /// [`Db::from_sqlx_pool`], with these settings.
    pub fn build_with_sqlx_pool(self, pool: Pool<DB>) -> Result<SeaOrmDb<DB>, DbErr> {
        Ok(self.build_over(Box::new(pool))?)
    }
}

impl<DB: SeaOrmDatabase> fmt::Debug for SeaOrm<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SeaOrm").field(&DB::DIALECT).finish()
    }
}
