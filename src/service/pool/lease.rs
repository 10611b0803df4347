use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Pool, Pooled};
use crate::attempt::until;
use crate::service::connection::{Fitness, Patience};
use crate::service::{Connection, Driver};
use crate::telemetry::InUse;

/// The right to one of the pool's connections.
pub(super) struct Slot<D: Driver>(Arc<Pool<D>>);

impl<D: Driver> Slot<D> {
    pub fn try_take(pool: &Arc<Pool<D>>) -> Option<Self> {
        pool.slots.try_enter().then(|| Self(pool.clone()))
    }

    pub async fn take(pool: &Arc<Pool<D>>, began: Instant) -> Self {
        pool.slots.enter(began).await;
        Self(pool.clone())
    }
}

impl<D: Driver> Drop for Slot<D> {
    fn drop(&mut self) {
        self.0.slots.leave();
    }
}

/// A lent connection. If it is dropped in any state but a clean one, a task takes it over and
/// holds its slot until the server has stopped and the session is clean or gone.
pub(crate) struct Lease<D: Driver>(Option<Lent<D>>);

struct Lent<D: Driver> {
    pooled: Box<Pooled<D>>,
    in_use: Option<InUse>,
    // Last, so that the connection has gone before its slot comes free.
    slot: Slot<D>,
}

impl<D: Driver> Lease<D> {
    pub(super) fn new(slot: Slot<D>, mut pooled: Box<Pooled<D>>) -> Self {
        let limits = &slot.0.limits;
        let silence = Some(limits.silence).filter(|silence| !silence.is_zero());
        pooled.connection.patience = Patience { reply: Some(limits.reply), silence };
        pooled.counted_as_idle = None;
        Self(Some(Lent { pooled, in_use: Some(slot.0.metrics.used_connection()), slot }))
    }

    fn lent(&self) -> &Lent<D> {
        self.0.as_ref().expect("only `drop` takes it")
    }

    /// Whether it came from the pool unchecked, and has turned out to be dead.
    pub fn was_stale(&self) -> bool {
        self.lent().pooled.may_be_stale && self.is_lost()
    }

    /// Cleans the session before the caller goes on, so that its locks are free by then.
    pub async fn release(mut self, deadline: Option<Instant>) {
        if !self.is_clean() && self.is_usable() {
            Box::pin(until(deadline, self.clean())).await;
        }
    }
}

impl<D: Driver> Lent<D> {
    fn is_reusable(&self) -> bool {
        self.pooled.connection.is_clean() && self.pooled.connection.fitness() == Fitness::Fit
    }

    fn put_back(mut self) {
        self.in_use = None;
        let pool = &self.slot.0;
        if self.pooled.connection.is_borrowed() {
            self.pooled.connection.give_back();
        } else if !pool.is_closed.load(Relaxed) {
            self.pooled.counted_as_idle = Some(pool.metrics.idle_connection());
            pool.idle.put_back(self.pooled, pool.limits.max_connections);
        }
    }

    async fn recover(mut self) {
        let known = self.pooled.connection.fitness();
        self.pooled.connection.recover().await;
        if self.is_reusable() {
            return self.put_back();
        }
        self.in_use = None;
        let Self { pooled, slot, .. } = self;
        if pooled.connection.fitness() > known {
            slot.0.learn_from(pooled.connection.fitness());
        }
        drop(pooled.counted);
        pooled.connection.abandon().await;
    }
}

impl<D: Driver> Drop for Lease<D> {
    fn drop(&mut self) {
        let Some(lent) = self.0.take() else { return };
        if lent.is_reusable() {
            return lent.put_back();
        }
        let connection = &lent.pooled.connection;
        lent.slot.0.learn_from(connection.fitness());
        match Handle::try_current() {
            Ok(runtime) if connection.is_lost() => connection.end_orphan_later(&runtime),
            Ok(runtime) if !connection.is_clean() => drop(runtime.spawn(lent.recover())),
            _ => {}
        }
    }
}

impl<D: Driver> Deref for Lease<D> {
    type Target = Connection<D>;

    fn deref(&self) -> &Connection<D> {
        &self.lent().pooled.connection
    }
}

impl<D: Driver> DerefMut for Lease<D> {
    fn deref_mut(&mut self) -> &mut Connection<D> {
        &mut self.0.as_mut().expect("only `drop` takes it").pooled.connection
    }
}
