//! A `Db` over the user's own sqlx pool.

use futures::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};

use super::SqlxDriver;
use crate::db::{Db, DbBuilder};
use crate::dialect::Dialect;
use crate::failure::Error;
use crate::service::{Borrowed, Driver, ForeignPool};

impl<DB: SqlxDriver> Db<DB> {
    /// Retries over a pool that you already have, with the default settings.
    ///
    /// The pool keeps its own size, timeouts, pings and statement log, and does its own
    /// connecting. [`Db::connect`] is faster, and says why a connect failed.
    pub fn from_pool(pool: Pool<DB>) -> Self {
        Self::builder().build_with_pool(pool).expect("the default settings are valid")
    }
}

impl<DB: SqlxDriver> DbBuilder<DB> {
    /// [`Db::from_pool`], with these settings. Those for connecting and for the pool's size
    /// and waits are the pool's own, and are not used.
    pub fn build_with_pool(self, pool: Pool<DB>) -> Result<Db<DB>, sqlx::Error> {
        Ok(self.build_over(Box::new(pool))?)
    }
}

/// Any driver that runs on sqlx's connections can borrow from its pool.
impl<D, DB> ForeignPool<D> for Pool<DB>
where
    D: Driver<Connection = <DB as Database>::Connection, Options = DB::Options>,
    DB: SqlxDriver,
{
    fn acquire(&self) -> BoxFuture<'_, Result<Box<dyn Borrowed<D>>, Error>> {
        Box::pin(async {
            let pool = (D::DIALECT == Dialect::Sqlite).then(|| self.clone());
            Ok(Box::new(Loan { connection: Some(Pool::acquire(self).await?), pool }) as _)
        })
    }

    fn is_timeout(&self, error: &Error) -> bool {
        let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
        matches!(cause, Some(sqlx::Error::PoolTimedOut))
    }

    fn size(&self) -> (usize, usize) {
        (Pool::size(self) as usize, self.num_idle())
    }

    fn options(&self) -> Box<dyn Fn() -> D::Options + Send + Sync> {
        let pool = self.clone();
        Box::new(move || pool.connect_options().as_ref().clone().into())
    }
}

struct Loan<DB: Database> {
    connection: Option<PoolConnection<DB>>,
    /// Set if the database may be in memory, where it ends with its last connection.
    pool: Option<Pool<DB>>,
}

impl<D: Driver<Connection = DB::Connection>, DB: Database> Borrowed<D> for Loan<DB> {
    fn get(&self) -> &DB::Connection {
        self.connection.as_ref().expect("it is taken last")
    }

    fn get_mut(&mut self) -> &mut DB::Connection {
        self.connection.as_mut().expect("it is taken last")
    }

    fn give_back(mut self: Box<Self>) {
        self.connection = None;
    }
}

impl<DB: Database> Drop for Loan<DB> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take().map(PoolConnection::detach) else { return };
        if let (Some(pool), Ok(runtime)) = (self.pool.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { drop((pool.acquire().await, connection)) });
        }
    }
}
