use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Config, NoTls, Socket};

use super::TokioPostgresConnection;
use crate::failure::{Error, ErrorKind};

/// Logs in. It hides the type of the TLS connector, so that `Db`'s type does not depend on it.
type Connector = Arc<
    dyn Fn(&TokioPostgresOptions) -> BoxFuture<'_, Result<TokioPostgresConnection, Error>>
        + Send
        + Sync,
>;

/// How a [`TokioPostgresDb`](crate::TokioPostgresDb) connects. It comes from the connection string,
/// or from tokio-postgres's `Config` through [`connect_with`](crate::DbBuilder::connect_with).
///
/// ```no_run
/// # async fn example() -> Result<(), tower_db_retry::Error> {
/// # let connector = tokio_postgres::NoTls;
/// let db = tower_db_retry::TokioPostgresDb::builder()
///     .map_options(move |options| options.tls(connector))
///     .connect("postgres://app@db/shop?sslmode=require")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct TokioPostgresOptions {
    pub(super) config: Config,
    tls: Option<Connector>,
    statement_cache_capacity: usize,
}

impl TokioPostgresOptions {
    /// Connects through `connector`, such as one from `tokio-postgres-rustls` or
    /// `postgres-native-tls`. Without one, `sslmode=require` is an error.
    pub fn tls<T>(self, connector: T) -> Self
    where
        T: MakeTlsConnect<
                Socket,
                Stream: Send,
                TlsConnect: TlsConnect<Socket, Future: Send> + Send,
            >,
        T: Clone + Send + Sync + 'static,
    {
        let tls: Connector = Arc::new(move |options| Box::pin(options.log_in(connector.clone())));
        Self { tls: Some(tls), ..self }
    }

    /// Changes the driver's own settings, as a `before_connect` hook does to supply a password.
    ///
    /// ```
    /// let builder = tower_db_retry::TokioPostgresDb::builder().before_connect(|options| async move {
    ///     Ok(options.configure(|config| config.password("a fresh token")))
    /// });
    /// ```
    pub fn configure(mut self, change: impl FnOnce(&mut Config) -> &mut Config) -> Self {
        change(&mut self.config);
        self
    }

    /// How many prepared statements each connection keeps on the server. The default is 100.
    ///
    /// With 0, statements run unnamed, as they do by themselves behind a pooler that needs
    /// it. A connection asks for a statement's types on its first use, and
    /// after that it takes one round trip.
    pub fn statement_cache_capacity(self, statements: usize) -> Self {
        Self { statement_cache_capacity: statements, ..self }
    }

    pub(super) async fn connect(&self) -> Result<TokioPostgresConnection, Error> {
        match (&self.tls, self.config.get_ssl_mode()) {
            (Some(tls), _) => tls(self).await,
            (None, SslMode::Disable | SslMode::Prefer) => self.log_in(NoTls).await,
            (None, _) => Err(Error::refused(
                ErrorKind::Config,
                "`sslmode` requires TLS; give a connector to `TokioPostgresOptions::tls`",
            )),
        }
    }

    async fn log_in<T>(&self, tls: T) -> Result<TokioPostgresConnection, Error>
    where
        T: MakeTlsConnect<Socket, Stream: Send + 'static>,
    {
        let (client, socket) = self.config.connect(tls).await?;
        Ok(TokioPostgresConnection::new(client, socket, self.statement_cache_capacity))
    }
}

impl From<Config> for TokioPostgresOptions {
    fn from(mut config: Config) -> Self {
        // What becomes of it at login helps to tell a pooler from a server.
        if config.get_application_name().is_none() {
            config.application_name("tower-db-retry");
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(30));
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(Duration::from_secs(5));
        }
        Self { config, tls: None, statement_cache_capacity: 100 }
    }
}

impl fmt::Debug for TokioPostgresOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioPostgresOptions")
            .field("hosts", &self.config.get_hosts())
            .field("tls", &self.tls.is_some())
            .field("statement_cache_capacity", &self.statement_cache_capacity)
            .finish_non_exhaustive()
    }
}
