//! Driver connections in deadpool, over the connect retry layer and the breaker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use deadpool::managed::{self, Object, PoolError, QueueMode};
use futures::future::join_all;
use tokio::time::timeout;

use super::breaker::{Availability, Breaker};
use super::connector::{AfterConnect, Connector};
use super::manager::{Manager, Source};
use super::{Limits, unavailable};
use crate::db::Driver;
use crate::{Error, LiveSettings};

pub(crate) struct OwnPool<D: Driver> {
    pool: managed::Pool<Manager<D>>,
    connector: Arc<Connector<D>>,
}

impl<D: Driver> OwnPool<D> {
    pub fn new(
        options: D::Options,
        after_connect: Option<AfterConnect<D>>,
        settings: LiveSettings,
        limits: Limits,
    ) -> Result<Self, Error> {
        let connector = Arc::new(Connector {
            options,
            after_connect,
            settings,
            limits,
            breaker: Breaker::default(),
            open: Arc::default(),
            is_impatient: false.into(),
        });
        let manager = Manager::new(connector.clone(), connector.open.clone(), limits.lifetime);
        // Last in, first out keeps a few connections busy enough to need no ping.
        let pool = managed::Pool::builder(manager)
            .max_size(limits.max_connections)
            .queue_mode(QueueMode::Lifo);
        Ok(Self { pool: pool.build().map_err(Error::driver)?, connector })
    }

    pub fn set_impatient(&self, is_impatient: bool) {
        self.connector.is_impatient.store(is_impatient, Relaxed);
    }

    pub(super) async fn acquire(&self) -> Result<Object<Manager<D>>, Error> {
        let connector = &self.connector;
        let get = async {
            loop {
                return match self.pool.get().await {
                    Ok(pooled) => Ok(pooled),
                    Err(PoolError::Backend(error)) if connector.should_share(error.failure()) => {
                        continue;
                    }
                    Err(PoolError::Backend(error)) => Err(error),
                    Err(_) => Err(unavailable("the Db is closed")),
                };
            }
        };
        let mut get = std::pin::pin!(get);
        // Most calls find a connection at once, and need no timer.
        if let std::task::Poll::Ready(result) =
            std::future::poll_fn(|cx| get.as_mut().poll(cx).into()).await
        {
            return result;
        }
        timeout(connector.acquire_limit(), get).await.unwrap_or_else(|_| {
            Err(self
                .outage()
                .unwrap_or_else(|| unavailable("no pooled connection came free in time")))
        })
    }

    pub fn suspect_all(&self) {
        self.pool.manager().suspect_all();
    }

    pub fn renew_all(&self) {
        self.pool.manager().renew_all();
    }

    pub fn evict_all(&self) {
        self.pool.manager().evict_all();
    }

    pub fn size(&self) -> (usize, usize) {
        let status = self.pool.status();
        (status.size, status.available)
    }

    pub fn outage(&self) -> Option<Error> {
        self.connector.breaker.cause()
    }

    pub fn availability(&self) -> Availability {
        self.connector.breaker.availability()
    }

    pub async fn close(&self) {
        let idle = self.pool.retain(|_, _| false).removed;
        self.pool.close();
        let goodbyes = join_all(idle.into_iter().map(|pooled| D::close(pooled.connection)));
        timeout(self.connector.connect_limit(), goodbyes).await.ok();
    }
}
