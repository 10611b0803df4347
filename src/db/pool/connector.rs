//! Logins: the connect retry layer, then the breaker, then the session's set-up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt, service_fn};

use super::Limits;
use super::breaker::Breaker;
use super::lease::{Lease, Slot};
use super::manager::Source;
use crate::db::Driver;
use crate::{
    ConnectPolicy, ConnectRetry, Dialect, Effect, Error, ErrorKind, Failure, LiveSettings, Reason,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type AfterConnect<D> = Box<
    dyn for<'c> Fn(&'c mut <D as Driver>::Connection) -> BoxFuture<'c, Result<(), BoxError>>
        + Send
        + Sync,
>;

pub(super) struct Connector<D: Driver> {
    pub options: D::Options,
    pub after_connect: Option<AfterConnect<D>>,
    pub settings: LiveSettings,
    pub limits: Limits,
    pub breaker: Breaker,
    pub open: Arc<AtomicUsize>,
    /// Set while `Db::connect` logs in, which by default does not wait out an outage.
    pub is_impatient: AtomicBool,
}

impl<D: Driver> Source<D> for Connector<D> {
    fn log_in(self: Arc<Self>) -> BoxFuture<'static, Result<D::Connection, Error>> {
        let mut policy = ConnectPolicy::live(self.settings.clone());
        if !self.is_impatient.load(Relaxed) {
            policy = policy.riding_out(self.limits.outage);
        }
        let inner = service_fn(move |()| self.clone().connect().boxed());
        ConnectRetry { inner, policy }.oneshot(()).boxed()
    }

    fn connect_limit(&self) -> Duration {
        let written = || self.settings.current().connect_rules().written_login_timeout();
        self.limits.connect.or_else(written).unwrap_or(CONNECT_TIMEOUT)
    }
}

impl<D: Driver> Connector<D> {
    async fn connect(self: Arc<Self>) -> Result<D::Connection, Error> {
        let settings = self.settings.current();
        let rules = settings.connect_rules();
        // A written count and interval are followed to the letter, so the breaker stays closed.
        let outage_limit = (!rules.is_paced())
            .then(|| rules.written_login_timeout().unwrap_or(self.limits.outage));
        let login = async {
            timeout(self.connect_limit(), self.open_session()).await.unwrap_or_else(|elapsed| {
                let mut failure = Failure::new(Reason::Timeout, Effect::NotSent);
                failure.code = (D::DIALECT == Dialect::MsSql).then(|| crate::Code::mssql(10060));
                Err(Error::classified(failure, elapsed))
            })
        };
        let result = self.breaker.connect(outage_limit, login).await;
        result.map_err(
            |error| if self.should_share(error.failure()) { error.into_final() } else { error },
        )
    }

    async fn open_session(&self) -> Result<D::Connection, Error> {
        let mut lease =
            Lease::<D>::new(Slot::New(D::connect(&self.options).await?), self.limits.reply);
        lease.prepare_session().await?;
        if let Some(after_connect) = &self.after_connect {
            after_connect(lease.connection()).await.map_err(Error::driver)?;
            if !lease.is_in_autocommit().await? {
                let message = "the after_connect hook left a transaction open, or autocommit off";
                return Err(Error::refused(ErrorKind::Config, message));
            }
        }
        Ok(lease.into_new_connection().expect("made above"))
    }

    /// When the server is full, waiting for one of our connections beats waiting for a new one.
    pub fn should_share(&self, failure: Failure) -> bool {
        failure.reason == Reason::Throttled
            && failure.server_wait().is_zero()
            && self.open.load(Relaxed) > 0
    }

    /// Leaves room for a written login schedule to run its course.
    pub fn acquire_limit(&self) -> Duration {
        let settings = self.settings.current();
        let rules = settings.connect_rules();
        let logins = match rules.login_timeout() {
            _ if !rules.is_paced() => rules.written_login_timeout(),
            Some(limit) => Some(limit),
            // Twice one draw of the waits leaves room for their jitter.
            None => Some(
                rules
                    .waits(0)
                    .take(256)
                    .fold(Duration::ZERO, Duration::saturating_add)
                    .saturating_mul(2),
            ),
        };
        logins.map_or(self.limits.acquire, |logins| {
            self.limits.acquire.max(logins.saturating_add(self.connect_limit()))
        })
    }
}
