//! The one task-local: what surrounds a call while it is being polled.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::{iter, mem};

use crate::config::Config;
use crate::telemetry::{LayerCall, PoolMetrics};

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Default)]
struct Context {
    route: RefCell<Option<Arc<Route>>>,
    body: RefCell<Option<Arc<Body>>>,
    in_transaction_scope: RefCell<bool>,
    /// A retry layer below the one that is polling has given up.
    gave_up: Cell<bool>,
    /// Lent by the retry layer that is polling.
    layer_call: RefCell<LayerCall>,
    /// The pool that is logging in, or whose `Db` is deciding on a retry.
    pool: RefCell<Option<Arc<PoolMetrics>>>,
}

/// One HTTP request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub config: Option<Arc<Config>>,
    pub request_id: Option<Arc<str>>,
    pub writes: Arc<Writes>,
}

/// The body of a running transaction.
#[derive(Debug)]
pub(crate) struct Body {
    /// The address of its `Db`'s shared state.
    pub db: usize,
    pub outer: Option<Arc<Body>>,
    /// Writes through other `Db`s and services, which a rollback does not undo.
    pub writes: Arc<Writes>,
    pub used_own_db: AtomicBool,
}

impl Body {
    pub fn and_outer(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |body| body.outer.as_deref())
    }
}

/// Counts the calls that may have written. A call is counted before it is sent, and taken off
/// only when it surely stored nothing, so a dropped one stays.
#[derive(Debug, Default)]
pub(crate) struct Writes(AtomicU32);

impl Writes {
    pub fn count(&self) -> u32 {
        self.0.load(SeqCst)
    }
}

/// The counts that one call's write has been added to.
#[derive(Clone, Debug, Default)]
pub(crate) struct CountedWrite(Vec<Arc<Writes>>);

impl CountedWrite {
    pub fn add_to(&mut self, writes: &Arc<Writes>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, writes)) {
            writes.0.fetch_add(1, SeqCst);
            self.0.push(writes.clone());
        }
    }

    /// Adds it to the surrounding request and bodies, and to a request that the call carries.
    pub fn add_to_surroundings(&mut self, carried: Option<&Route>) {
        route().as_deref().into_iter().chain(carried).for_each(|route| self.add_to(&route.writes));
        body().iter().flat_map(|body| body.and_outer()).for_each(|body| self.add_to(&body.writes));
    }

    /// The call surely stored nothing.
    pub fn retract(&mut self) {
        for writes in self.0.drain(..) {
            writes.0.fetch_sub(1, SeqCst);
        }
    }
}

#[inline]
pub(crate) fn route() -> Option<Arc<Route>> {
    CONTEXT.try_with(|context| context.route.borrow().clone()).ok()?
}

pub(crate) fn body() -> Option<Arc<Body>> {
    CONTEXT.try_with(|context| context.body.borrow().clone()).ok()?
}

#[inline]
pub(crate) fn is_in_transaction_scope() -> bool {
    CONTEXT.try_with(|context| *context.in_transaction_scope.borrow()).unwrap_or(false)
}

pub(crate) fn in_route<F: Future>(route: Arc<Route>, work: F) -> impl Future<Output = F::Output> {
    scoped(|context| &context.route, Some(route), work)
}

pub(crate) fn in_body<F: Future>(body: Arc<Body>, work: F) -> impl Future<Output = F::Output> {
    scoped(|context| &context.body, Some(body), work)
}

pub(crate) fn in_transaction_scope<F: Future>(work: F) -> impl Future<Output = F::Output> {
    scoped(|context| &context.in_transaction_scope, true, work)
}

/// Tells the retry layer that is polling this one, if there is one.
pub(crate) fn give_up() {
    CONTEXT.try_with(|context| context.gave_up.set(true)).ok();
}

/// Also says whether a retry layer gave up during `poll`.
#[inline]
pub(crate) fn watch_for_give_up<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    with_context(|context| {
        let earlier = context.gave_up.replace(false);
        (poll(), context.gave_up.replace(earlier))
    })
}

/// Lends `call` to the services that `poll` reaches, unless a layer above has lent the same one.
#[inline]
pub(crate) fn in_layer_call<T>(call: &mut LayerCall, poll: impl FnOnce() -> T) -> T {
    with_context(|context| {
        let is_lent = context.layer_call.borrow().is_same_call(call);
        let _swapped = (!is_lent).then(|| Swapped::new(&context.layer_call, call));
        poll()
    })
}

pub(crate) fn with_layer_call<T>(work: impl FnOnce(&mut LayerCall) -> Option<T>) -> Option<T> {
    CONTEXT.try_with(|context| work(&mut context.layer_call.borrow_mut())).ok()?
}

/// The pool that an event is about.
pub(crate) fn pool() -> Option<Arc<PoolMetrics>> {
    let pool = CONTEXT.try_with(|context| context.pool.borrow().clone()).ok()?;
    pool.or_else(|| with_layer_call(|call| call.pool()))
}

pub(crate) fn for_pool<T>(pool: &Arc<PoolMetrics>, work: impl FnOnce() -> T) -> T {
    let mut pool = Some(pool.clone());
    with_context(|context| {
        let _swapped = Swapped::new(&context.pool, &mut pool);
        work()
    })
}

/// Puts `value` in `field` during each poll of `work`.
async fn scoped<T, F: Future>(
    field: fn(&Context) -> &RefCell<T>,
    mut value: T,
    work: F,
) -> F::Output {
    let mut work = pin!(work);
    poll_fn(|cx| {
        with_context(|context| {
            let _swapped = Swapped::new(field(context), &mut value);
            work.as_mut().poll(cx)
        })
    })
    .await
}

/// Swaps back after a panic too.
struct Swapped<'a, T>(&'a RefCell<T>, &'a mut T);

impl<'a, T> Swapped<'a, T> {
    #[inline]
    fn new(field: &'a RefCell<T>, value: &'a mut T) -> Self {
        mem::swap(&mut *field.borrow_mut(), value);
        Self(field, value)
    }
}

impl<T> Drop for Swapped<'_, T> {
    #[inline]
    fn drop(&mut self) {
        mem::swap(&mut *self.0.borrow_mut(), self.1);
    }
}

#[inline]
fn with_context<T>(work: impl FnOnce(&Context) -> T) -> T {
    if CONTEXT.try_with(|_| ()).is_ok() {
        CONTEXT.with(work)
    } else {
        CONTEXT.sync_scope(Context::default(), || CONTEXT.with(work))
    }
}
