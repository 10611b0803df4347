//! One address, and how to log in to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;
use tower::BoxError;

use super::Driver;
use super::monitor::Monitor;
use crate::failure::{Effect, Error};
use crate::lock::lock;
use crate::telemetry::Endpoint;

/// How long a host that failed is tried last.
const SUSPICION: Duration = Duration::from_secs(30);

type BeforeConnect<O> = Arc<dyn Fn(&O) -> BoxFuture<'static, Result<O, BoxError>> + Send + Sync>;
type AfterConnect<C> =
    Arc<dyn for<'c> Fn(&'c mut C) -> BoxFuture<'c, Result<(), BoxError>> + Send + Sync>;

/// What goes with each login.
pub(crate) struct Hooks<D: Driver> {
    pub search_path: Arc<[String]>,
    pub before_connect: Option<BeforeConnect<D::Options>>,
    pub after_connect: Option<AfterConnect<D::Connection>>,
}

pub(crate) struct Host<D: Driver> {
    pub options: Arc<D::Options>,
    pub hooks: Hooks<D>,
    pub(super) monitor: Monitor<D>,
    failed_at: Mutex<Option<Instant>>,
}

impl<D: Driver> Host<D> {
    pub fn new(options: Arc<D::Options>, hooks: Hooks<D>) -> Arc<Self> {
        Arc::new(Self { options, hooks, monitor: Monitor::default(), failed_at: Mutex::default() })
    }

    /// The driver's own login, with none of our set-up.
    pub async fn connect(&self) -> Result<D::Connection, Error> {
        let Some(hook) = &self.hooks.before_connect else { return D::connect(&self.options).await };
        let options = hook(&self.options).await.map_err(|cause| {
            Error::driver(cause)
                .with_effect(Effect::NotSent)
                .with_message("the before_connect hook failed")
        })?;
        D::connect(&options).await
    }

    pub fn endpoint(hosts: &[Arc<Self>], role: Option<&'static str>) -> Endpoint {
        let addresses = hosts
            .iter()
            .filter_map(|host| Some((D::address(&host.options)?, D::port(&host.options))));
        Endpoint::new(addresses, hosts.first().and_then(|host| D::database(&host.options)), role)
    }

    pub fn set_suspect(&self, is_suspect: bool) {
        *lock(&self.failed_at) = is_suspect.then(Instant::now);
    }

    pub fn is_suspect(&self) -> bool {
        lock(&self.failed_at).is_some_and(|failed| failed.elapsed() < SUSPICION)
    }
}

impl<D: Driver> Hooks<D> {
    pub fn sets_sessions_up(&self) -> bool {
        self.after_connect.is_some() || !self.search_path.is_empty()
    }
}

impl<D: Driver> Default for Hooks<D> {
    fn default() -> Self {
        Self { search_path: Arc::default(), before_connect: None, after_connect: None }
    }
}

impl<D: Driver> Clone for Hooks<D> {
    fn clone(&self) -> Self {
        Self {
            search_path: self.search_path.clone(),
            before_connect: self.before_connect.clone(),
            after_connect: self.after_connect.clone(),
        }
    }
}
