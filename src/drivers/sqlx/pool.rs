//! A `Db` over the user's own sqlx pool.

use futures::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};

use super::SqlxDriver;
use super::reply::check_worker_lives;
use crate::db::{Borrowed, ForeignPool};
use crate::{Db, DbBuilder, Dialect, Driver, Error};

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
impl<D: Driver<Connection = DB::Connection>, DB: Database> ForeignPool<D> for Pool<DB> {
    fn acquire(&self) -> BoxFuture<'_, Result<Box<dyn Borrowed<D>>, Error>> {
        Box::pin(async { Ok(Box::new(Pool::acquire(self).await?) as _) })
    }

    fn size(&self) -> (usize, usize) {
        (Pool::size(self) as usize, self.num_idle())
    }
}

impl<D: Driver<Connection = DB::Connection>, DB: Database> Borrowed<D> for PoolConnection<DB> {
    fn get(&self) -> &DB::Connection {
        self
    }

    fn get_mut(&mut self) -> &mut DB::Connection {
        self
    }

    fn discard(mut self: Box<Self>, restore: &'static str) {
        match tokio::runtime::Handle::try_current() {
            // Closing the connection could end an in-memory database. SQLite's worker takes
            // commands in order, so these come after whatever was left running.
            Ok(runtime) if D::DIALECT == Dialect::Sqlite => drop(runtime.spawn(async move {
                let is_clean = check_worker_lives(&mut **self).await.is_ok()
                    && (D::batch(&mut self, &format!("ROLLBACK{restore}")).await.is_ok()
                        || D::batch(&mut self, &format!("BEGIN; ROLLBACK{restore}")).await.is_ok());
                if !is_clean {
                    drop(self.detach());
                }
            })),
            _ => drop(self.detach()),
        }
    }
}
